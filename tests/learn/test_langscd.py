import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support.labelled import scene
from support.scenes import photograph

from streetdiff.detect.langscd import config
from streetdiff.detect.langscd.backbones import ChangeClip, CrossAttention
from streetdiff.detect.langscd.config import Design, Language
from streetdiff.detect.langscd.correlation import searched
from streetdiff.detect.langscd.enhancer import Enhancer
from streetdiff.detect.langscd.gescf import aligned, unusually_low
from streetdiff.detect.langscd.network import marker_for, text_encoder
from streetdiff.engine.stage import file_digest
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import InMemory

STORED = Path(__file__).with_name("model_format_1")
"""Written by the first release. Never regenerate it: every later release must open it."""


def marks_of(model, *pair):
    return marker_for(str(model), "auto").marks(*pair)["after"]


def iou(first, second):
    return (first & second).sum() / (first | second).sum()


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(STORED, tmp_path / "model")


def edit_config(model, **changes):
    path = model / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize("thing", ["red box", "blue ball"])
def test_a_model_of_format_1_still_marks_what_its_caption_names(thing):
    before, after, masks = scene(1000)
    marked = marks_of(STORED, InMemory(before), InMemory(after), thing).labels
    assert iou(marked > 0, masks[thing]) > 0.6


@pytest.mark.parametrize(("old", "new"), [((50, 300), (40, 900)), ((200, 90), (3, 3))])
def test_photographs_of_any_two_shapes_and_an_empty_caption_give_a_mask(old, new):
    pictures = (InMemory(np.zeros((*shape, 3), np.uint8)) for shape in (old, new))
    assert marks_of(STORED, *pictures, "").labels.shape == new


def test_a_newer_format_is_refused(copy):
    edit_config(copy, format_version=2, design="whatever it has become")
    with pytest.raises(InputError, match=r"model format 2.*Upgrade"):
        config.fingerprint(copy)


def test_a_truncated_model_or_a_folder_of_something_else_is_refused(copy, tmp_path):
    (copy / config.WEIGHTS).write_bytes((STORED / config.WEIGHTS).read_bytes()[:999])
    with pytest.raises(InputError, match="damaged"):
        marker_for(str(copy), "auto")
    with pytest.raises(InputError, match="not a trained model"):
        marker_for(str(tmp_path), "auto")


def test_a_pickle_under_the_weights_name_is_never_run(copy):
    class Trap:
        def __reduce__(self):
            return Path.touch, (copy / "ran",)

    (copy / config.WEIGHTS).write_bytes(pickle.dumps(Trap()))
    edit_config(copy, weights_sha256=file_digest(copy / config.WEIGHTS))
    with pytest.raises(InputError, match="does not fit"):
        marker_for(str(copy), "auto")
    assert not (copy / "ran").exists()


def test_the_fingerprint_follows_the_contents_and_not_the_path(copy):
    assert config.fingerprint(copy) == config.fingerprint(STORED)
    edit_config(copy, threshold=0.9)
    assert config.fingerprint(copy) != config.fingerprint(STORED)


def test_a_model_of_format_1_keeps_the_key_of_its_stored_results():
    written = json.loads((STORED / config.CONFIG).read_text())
    assert list(config.fingerprint(STORED).items())[:-1] == list(written.items())


def test_a_pair_below_the_alarm_is_not_marked_but_keeps_its_probabilities(copy):
    edit_config(copy, alarm=1.1)
    before, after, masks = scene(1000)
    marks = marks_of(copy, InMemory(before), InMemory(after), "red box")
    assert not marks.labels.any()
    assert iou(marks.probs > 0.5, masks["red box"]) > 0.6


def test_the_search_finds_a_patch_that_parallax_moved_and_not_a_new_one():
    old = torch.randn(8, 20, 256, generator=torch.Generator().manual_seed(0))
    new = old.roll(6, dims=1)
    new[4, 10] = -new[4, 10]
    _, found = searched([old], [new])
    # The best cosine in place, within 1, 3 and 10 patches, and anywhere.
    assert (found[2, 14, :5] > 0.99).tolist() == [False, False, False, True, True]
    assert found[4, 10, :5].max() < 0.3
    assert found[2, 14, -3].expm1() == pytest.approx(6)


@torch.no_grad()
def test_changeclips_mask_depends_on_the_caption():
    torch.manual_seed(0)
    network = ChangeClip([16] * 4, 8, 2, Language(width=8, layers=1)).eval()
    (before, after), prompts = torch.randn(2, 4, 1, 16, 3, 5), torch.randn(2, 2, 16)
    first, second = (network(list(before), list(after), [prompt]) for prompt in prompts)
    assert first.shape == (1, 2, 6, 10)
    assert not torch.allclose(first, second, atol=1e-4)


def test_a_panorama_strip_keeps_its_shape():
    design = Design("correlation", "any", 532, keep_aspect=True, width=8)
    assert design.working_size((1024, 224), 14) == (80 * 14, 18 * 14)


@torch.no_grad()
def test_padding_does_not_alter_the_papers_enhancer_and_words_do():
    torch.manual_seed(0)
    bert = text_encoder(Language.text_model, "auto")
    enhancer = Enhancer(Language(), 384, bert.width).eval()
    torch.nn.init.normal_(enhancer.image_out.weight, std=0.05)
    features = torch.randn(1, 384, 4, 5)
    captions = [bert.tokens(text) for text in ("", "a fence", "scaffolding on the corner house")]
    together = enhancer(features.expand(3, -1, -1, -1), captions)
    for caption, batched in zip(captions, together, strict=True):
        assert torch.allclose(enhancer(features, [caption])[0], batched, atol=1e-4)
    assert (together[0] - together[1]).abs().max() > 0.01


@torch.no_grad()
def test_rscds_attention_really_crosses():
    torch.manual_seed(0)
    attend, (own, other, altered) = CrossAttention(8), torch.randn(3, 1, 8, 2, 2)
    assert (attend(own, other) - attend(own, altered)).abs().max() > 0.01


def test_gescf_marks_new_objects_without_training():
    before, after, masks = scene(3, side=256)
    marker = marker_for("gescf", "auto")
    assert (
        iou(
            marker.marks(InMemory(before), InMemory(after))["after"].labels > 0,
            sum(masks.values()) > 0,
        )
        > 0.7
    )


def test_gescf_lays_a_turned_photograph_over_the_other():
    old, new = photograph(0), photograph(6)
    laid, reach = aligned(old, new)
    assert 0.8 < reach.mean() < 0.95
    assert np.abs(laid.astype(int) - new)[reach].mean() < 0.2 * np.abs(old.astype(int) - new).mean()


def test_gescfs_threshold_takes_the_low_tail_and_nothing_of_equal_photographs():
    everywhere = np.ones((100, 100), bool)
    normal = np.random.default_rng(0).normal(0.8, 0.05, (100, 100)).astype(np.float32)
    assert unusually_low(normal, everywhere).mean() == pytest.approx(0.3015, abs=0.01)  # Φ(−0.52)
    assert not unusually_low(np.ones_like(normal), everywhere).any()
