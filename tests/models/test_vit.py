"""Networks as this machine runs them, against plain transformers."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from sklearn.datasets import load_sample_image
from torch import cosine_similarity

from streetdiff import InputError
from streetdiff.detect import kinds
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pixels import resize
from streetdiff.models import compiler
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.hiera import Hiera
from streetdiff.models.owlvit import OwlVit
from streetdiff.models.runtime import Runtime, imagenet_batch
from streetdiff.models.sam2 import Sam2
from streetdiff.models.siglip import SiglipImages
from streetdiff.models.transformer import dot_products

CPU = torch.device("cpu")
PLAIN = Runtime(CPU)
PAGODA = load_sample_image("china.jpg").copy()
needs_openvino = pytest.mark.skipif(not compiler.is_installed(), reason="needs OpenVINO")
INT8 = pytest.param(Runtime(CPU, "int8", "openvino"), 0.985, marks=needs_openvino, id="int8")
each_runtime = pytest.mark.parametrize(
    ("runtime", "least_cosine"), [pytest.param(PLAIN, 0.9999, id="float32"), INT8]
)


@pytest.mark.parametrize("shape", [(64,), (300, 64), (2, 150, 64)])
def test_dot_products_are_those_of_a_linear_layer(shape):
    torch.manual_seed(0)
    rows, others, bias = torch.randn(shape), torch.randn(64, 90).T, torch.randn(90)
    torch.testing.assert_close(dot_products(rows, others, bias), rows @ others.T + bias)


@each_runtime
def test_dinov2_gives_the_features_of_transformers_at_any_shape(runtime, least_cosine):
    reference = PLAIN.load(transformers.Dinov2Model, DetectorSettings.features)
    network = Dinov2(DetectorSettings.features, runtime)
    for size in ((210, 140), (70, 252)):
        image = resize(PAGODA, size)
        expected = reference(imagenet_batch(image, PLAIN)).last_hidden_state[0, 1:]
        found = torch.from_numpy(network.patches(image)).flatten(0, 1)
        assert cosine_similarity(found, expected).mean() > least_cosine


@each_runtime
def test_owlvit_gives_the_boxes_and_vectors_of_transformers(runtime, least_cosine):
    name, image = DetectorSettings.movers, resize(PAGODA, (768, 768))
    reference = PLAIN.load(transformers.OwlViTForObjectDetection, name, text=False)
    colours = transformers.image_utils.OPENAI_CLIP_MEAN, transformers.image_utils.OPENAI_CLIP_STD
    pixels = (torch.tensor(image) / 255 - torch.tensor(colours[0])) / torch.tensor(colours[1])
    grid, _ = reference.image_embedder(pixels.permute(2, 0, 1)[None])
    phrase = torch.nn.functional.normalize(torch.ones(1, 1, 512), dim=2)
    logits, vectors = reference.class_predictor(grid.flatten(1, 2), phrase)
    centres, sides = reference.box_predictor(grid.flatten(1, 2), grid)[0].split(2, dim=1)
    corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=1).clamp(0, 1)

    found, slack = OwlVit(name, runtime).boxes(image), 1 - least_cosine
    assert cosine_similarity(torch.tensor(found.vectors), vectors[0]).mean() > least_cosine
    assert np.abs(found.corners - corners.numpy()).mean() < slack
    assert np.abs(found.logits(phrase[0].numpy()) - logits[0].numpy()).mean() < 30 * slack


@each_runtime
def test_siglip_gives_the_vectors_of_transformers_for_images_and_patches(runtime, least_cosine):
    image = resize(PAGODA, (224, 224))
    reference = PLAIN.load(transformers.SiglipVisionModel, kinds.MODEL, text=False)
    output = reference(torch.tensor(image).permute(2, 0, 1)[None] / 127.5 - 1)
    pooling = next(one for name, one in reference.named_modules() if name.endswith("head"))
    network = SiglipImages(kinds.MODEL, runtime)
    assert (
        cosine_similarity(torch.tensor(network.embed([image])), output.pooler_output) > least_cosine
    )
    alone = pooling(output.last_hidden_state.transpose(0, 1))
    found = network.patches(image, (14, 14)).flatten(0, 1)
    assert cosine_similarity(found, alone).mean() > least_cosine


@pytest.fixture
def classifier(tmp_path, monkeypatch):
    """A tiny DINOv2 with the largest one's gated layers, saved in shards under a prefix."""
    monkeypatch.setenv("STREETDIFF_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2}
    config = transformers.Dinov2Config(**sizes, use_swiglu_ffn=True, initializer_range=0.2)
    network = transformers.Dinov2ForImageClassification(config).eval().requires_grad_(False)
    network.save_pretrained(tmp_path, max_shard_size="100kB")
    return network


@pytest.mark.parametrize("library", ["torch", pytest.param("openvino", marks=needs_openvino)])
def test_any_dinov2_that_transformers_saved_is_read(classifier, tmp_path, library):
    image = resize(PAGODA, (56, 42))
    expected = classifier.dinov2(imagenet_batch(image, PLAIN)).last_hidden_state[0, 1:]
    found = Dinov2(str(tmp_path), Runtime(CPU, "float32", library)).patches(image)
    np.testing.assert_allclose(found.reshape(12, -1), expected, atol=1e-3)


def test_damaged_or_missing_weights_are_named(classifier, tmp_path):
    shard, image = min(tmp_path.glob("*.safetensors")), resize(PAGODA, (56, 42))
    shard.write_bytes(shard.read_bytes()[:-10])
    with pytest.raises(InputError, match=f"{shard.name} is damaged"):
        Dinov2(str(tmp_path), PLAIN).patches(image)
    shard.unlink()
    with pytest.raises(InputError, match="has no weights named"):
        Dinov2(str(tmp_path), PLAIN).patches(image)


@each_runtime
def test_hiera_gives_the_image_embeddings_of_transformers(runtime, least_cosine):
    name, image = DetectorSettings.segmenter, resize(PAGODA, (448, 448))
    reference = Sam2(name, PLAIN).network
    expected = reference.get_image_embeddings(imagenet_batch(image, PLAIN))
    found = Hiera(name, runtime, reference.config.vision_config.backbone_config).pyramid(image)
    for ours, theirs in zip(found, expected, strict=True):
        assert cosine_similarity(ours, theirs).mean() > least_cosine


@each_runtime
def test_a_sam2_with_the_windows_and_widths_of_the_larger_ones_is_read(
    tmp_path, monkeypatch, runtime, least_cosine
):
    monkeypatch.setenv("STREETDIFF_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
    widths = [8, 16, 32, 64]  # As with 112, the first cannot be in int8.
    backbone = transformers.Sam2HieraDetConfig(
        hidden_size=widths[0],
        embed_dim_per_stage=widths,
        blocks_per_stage=[1, 1, 2, 2],
        window_size_per_stage=[8, 4, 16, 8],
        global_attention_blocks=[3],
        initializer_range=0.2,
    )
    vision = {"backbone_config": backbone, "backbone_channel_list": widths[::-1]}
    transformers.Sam2Model(transformers.Sam2Config(vision_config=vision)).save_pretrained(tmp_path)
    sam, image = Sam2(str(tmp_path), runtime), resize(PAGODA, (512, 512))
    expected = sam.network.get_image_embeddings(imagenet_batch(image, PLAIN))
    for ours, theirs in zip(sam.look_at(image).encoded, expected, strict=True):
        assert cosine_similarity(ours, theirs).mean() > least_cosine


def test_sam2_outlines_a_flower_as_transformers_does_from_a_box_and_from_a_point():
    flower = load_sample_image("flower.jpg").copy()
    box, point = np.array([[165.0, 80, 455, 385]]), np.array([[310.0, 240]])
    plain = Sam2(DetectorSettings.segmenter, PLAIN).network
    encoded = plain.get_image_embeddings(imagenet_batch(resize(flower, (448, 448)), PLAIN))
    scale = 448 / torch.tensor([640, 427] * 2)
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
