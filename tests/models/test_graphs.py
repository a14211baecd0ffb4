"""Networks as this machine runs them, against plain transformers, and the cache that holds them."""

import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn.datasets import load_sample_image

from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pixels import resize
from streetdiff.models import compiler
from streetdiff.models.compiler import cache_folder, cached, quantise
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.owlvit import OwlVit
from streetdiff.models.runtime import Runtime, imagenet_batch
from streetdiff.models.sam2 import Sam2

PLAIN = Runtime(torch.device("cpu"))
PAGODA = load_sample_image("china.jpg").copy()
needs_openvino = pytest.mark.skipif(not compiler.is_installed(), reason="needs OpenVINO")


def test_dinov2_gives_the_features_of_transformers_at_any_shape():
    from transformers import Dinov2Model

    reference = PLAIN.load(Dinov2Model, DetectorSettings.features)
    network = Dinov2(DetectorSettings.features, Runtime.choose("cpu"))
    for size in ((210, 140), (70, 252)):
        image = resize(PAGODA, size)
        expected = reference(imagenet_batch(image, PLAIN)).last_hidden_state[0, 1:]
        found = torch.from_numpy(network.patches(image)).flatten(0, 1)
        assert torch.cosine_similarity(found, expected).mean() > 0.98


def test_sam2_outlines_a_flower_as_transformers_does_from_a_box_and_from_a_point():
    flower = load_sample_image("flower.jpg").copy()
    box, point = np.array([[165.0, 80, 455, 385]]), np.array([[310.0, 240]])
    plain = Sam2(DetectorSettings.segmenter, PLAIN)._network
    encoded = plain.get_image_embeddings(imagenet_batch(resize(flower, (512, 512)), PLAIN))
    scale = 512 / torch.tensor([640, 427] * 2)
    prompts = (
        {"input_boxes": torch.tensor(box[None]).float() * scale},
        {"input_points": torch.tensor(point[None, None]).float() * scale[:2]},
    )
    seen = Sam2(DetectorSettings.segmenter, Runtime.choose("cpu")).look_at(flower)
    for prompt, (found,) in zip(prompts, (seen.in_boxes(box), seen.at_points(point)), strict=True):
        output = plain(image_embeddings=encoded, **prompt)
        largest = int((output.pred_masks[0, 0] > 0).sum((1, 2)).argmax())
        logits = torch.nn.functional.interpolate(output.pred_masks[0], (427, 640), mode="bilinear")
        expected, mask = logits[0, largest].numpy() > 0, found[largest].mask
        assert (expected & mask).sum() / (expected | mask).sum() > 0.9
    assert seen.at_points(np.array([])) == []


@needs_openvino
def test_a_second_process_needs_neither_transformers_nor_telemetry():
    script = """
import sys, numpy as np
from streetdiff.models import owlvit, runtime
owlvit.OwlVit("google/owlvit-base-patch32", runtime.Runtime.choose("cpu")).boxes(
    np.zeros((32, 64, 3), np.uint8)
)
print([name for name in ("transformers", "openvino_telemetry") if sys.modules.get(name)])
"""
    if (runtime := Runtime.choose("cpu")).library != "openvino":
        pytest.skip("PyTorch is the faster here")
    OwlVit(DetectorSettings.movers, runtime).boxes(PAGODA[:32, :64])
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_int8_keeps_small_channels_beside_a_huge_one():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(32, 8)).requires_grad_(False)
    scale = torch.tensor([300.0] + [1] * 31)
    network[0].weight /= scale
    typical, other = torch.randn(2, 2000, 32) * scale
    expected = network(other)
    quantise([network], lambda: network(typical))
    assert 0 < (network(other) - expected).norm() / expected.norm() < 0.1


@needs_openvino
def test_int8_as_a_convolution_gives_the_linear_layers_sums_at_any_length(monkeypatch):
    monkeypatch.setattr(compiler, "has_vnni", lambda: False)
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(32, 48)).requires_grad_(False)
    typical, other = torch.randn(2, 50, 32), torch.randn(3, 7, 32)
    quantise([network], lambda: network(typical))
    graph = compiler.converted(network, [typical], [(-1, -1, 32)])
    (found,) = compiler.imported(compiler.exported(graph, "int8"), "int8", threads=1)(other)
    network[0].as_convolution = False
    torch.testing.assert_close(found, network(other), atol=1e-4, rtol=0)


@pytest.fixture
def made(tmp_path, monkeypatch):
    """Caches a value, and counts how often it has been made."""
    monkeypatch.setenv("STREETDIFF_CACHE", str(tmp_path / "cache"))
    times = []

    def make():
        times.append(threading.get_ident())
        time.sleep(0.05)
        return b"compiled"

    def made(key="key"):
        assert cached("network", key, make) == b"compiled"
        return len(times)

    return made


def test_two_at_once_make_it_once_and_another_key_makes_another(made):
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(made, ["key"] * 2)) == [1, 1]
    assert (made(), made("newer")) == (1, 2)


@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:-1] + b"?"])
def test_a_damaged_file_is_made_again(made, damage):
    made()
    (file,) = cache_folder().glob("*.bin")
    file.write_bytes(damage(file.read_bytes()))
    assert (made(), made()) == (2, 2)


def test_a_file_long_unused_is_removed(made):
    made("old")
    (file,) = cache_folder().glob("*.bin")
    os.utime(file, (0, 0))
    made("new")
    assert not file.exists()


def test_a_cache_that_cannot_be_written_costs_only_time(made, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file in the way")
    assert (made(), made()) == (1, 2)
    assert "STREETDIFF_CACHE" in caplog.text
