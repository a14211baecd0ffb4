import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from support.chat_server import ChatServer

from streetdiff import DetectorSettings, InputError
from streetdiff.detect import networks
from streetdiff.detect.default.detector import default_detector
from streetdiff.detect.explain import explain
from streetdiff.detect.langscd.grounding import grounder_for
from streetdiff.detect.masks import iou
from streetdiff.detect.search import LinedUp, search
from streetdiff.engine.store import Store
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.hub import checkpoint
from streetdiff.models.siglip import SiglipImages
from streetdiff.vlm.client import open_vlm

NO_ENTRY, BAKERY = np.s_[235:275, 50:90], np.s_[293:310, 620:735]
BANNER = np.s_[165:312, 124:184]


def is_red(image):
    red, green, blue = image.transpose(2, 0, 1).astype(int)
    return ((red > 140) & (green < 60) & (blue < 70)).mean() > 0.03


def knows_only_the_red_sign(call):
    if call.keys == ["before", "after"]:
        return {"before": [], "after": ["A red road sign."]}
    if call.keys == ["name"]:
        return {"name": "road sign" if is_red(call.images[0]) else "I am sorry " * 5}
    phrases = json.loads(call.prompt.split("\n\n")[-2])
    return {key: 95 * bool("road" in phrases[key] and is_red(call.images[0])) for key in phrases}


@pytest.fixture
def served():
    with ChatServer(knows_only_the_red_sign) as server, Store() as store:
        yield open_vlm(server.settings(), store)


def test_a_served_model_captions_the_pair_and_names_what_it_can(signs, served):
    told, _ = explain(*signs, served, DetectorSettings())
    assert told.captions.only_after == ("a red road sign",)
    assert sorted(found.label for found in told.lasting) == ["road sign", "traffic sign"]
    assert np.array_equal(told.mask(), signs[0].mask())


def test_a_pair_with_no_candidate_costs_no_call(signs, served):
    detection, *photographs = signs
    settings = DetectorSettings(semantic=True, look_for="cranes")
    assert explain(replace(detection, objects=()), *photographs, served, settings)[0].objects == ()
    assert served.calls == 0


@pytest.mark.parametrize(
    "settings",
    [
        DetectorSettings(look_for="scaffolding, road signs"),
        DetectorSettings(semantic=True),
        DetectorSettings(semantic=True, grounder="vlm"),
    ],
)
def test_only_the_change_that_the_words_describe_is_kept(signs, served, settings):
    assert signs[0].mask()[BAKERY].mean() > 0.8
    told, _ = explain(*signs, served, settings)
    assert told.mask()[NO_ENTRY].mean() > 0.7
    assert not told.mask()[BAKERY].any()
    assert all("road sign" in found.label for found in told.objects)


def test_look_for_needs_no_vlm(signs):
    told, _ = explain(*signs, None, DetectorSettings(look_for="scaffolding, traffic sign"))
    assert not told.mask()[BAKERY].any()
    assert told.mask()[NO_ENTRY].mean() > 0.7
    assert {found.label for found in told.objects} == {"traffic sign"}


def test_look_for_finds_what_the_detector_missed_but_not_what_stood_there_already(photo, detector):
    lane, with_banner = photo("lane"), photo("lane_banner")
    banner = np.zeros(with_banner.load().shape[:2], bool)
    banner[BANNER] = True
    missed = replace(detector.detect(lane, with_banner), objects=())
    settings = DetectorSettings(look_for="cranes, banners")
    told, _ = explain(missed, lane, with_banner, None, settings)
    found = [(one.label, one.direction, one.found_by) for one in told.objects]
    assert (told.verdict, found) == ("changed", [("banners", "appeared", "search")])
    assert iou(told.mask() == 1, banner) > 0.5
    twice = LinedUp(missed, with_banner, with_banner, settings)
    assert list(search(twice)) == []


def test_a_search_encodes_no_photograph_that_the_detector_has_seen(photo, monkeypatch):
    settings = DetectorSettings(look_for="cranes, banners")
    shown = photo("lane"), photo("lane_banner")
    detection = default_detector(settings).detect(*shown)
    monkeypatch.delattr(Dinov2, "on_device")
    monkeypatch.delattr(SiglipImages, "patches")
    assert [find.side for find in search(LinedUp(detection, *shown, settings))] == ["after"]


def test_semantic_matching_needs_words(signs):
    with pytest.raises(InputError, match="--vlm cannot be none"):
        explain(*signs, None, DetectorSettings(semantic=True))


@pytest.fixture(scope="module")
def random_grounder(tmp_path_factory):
    """Grounding DINO's real code and tokenizer, around a few random weights."""
    folder = tmp_path_factory.mktemp("grounder")
    small = {"num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 16}
    backbone = transformers.SwinConfig(
        embed_dim=8, depths=[1, 1], num_heads=[1, 1], out_indices=[1, 2]
    )
    config = transformers.GroundingDinoConfig(
        backbone_config=backbone,
        text_config=transformers.BertConfig(hidden_size=16, **small),
        d_model=32,
        encoder_layers=1,
        decoder_layers=2,
        num_queries=6,
        num_feature_levels=2,
    )
    torch.manual_seed(0)
    transformers.GroundingDinoForObjectDetection(config).save_pretrained(folder)
    transformers.GroundingDinoProcessor(
        transformers.GroundingDinoImageProcessor(size={"shortest_edge": 96, "longest_edge": 128}),
        transformers.AutoTokenizer.from_pretrained(
            checkpoint("google-bert/bert-base-uncased").folder
        ),
    ).save_pretrained(folder)
    return str(folder)


def test_grounding_dino_turns_whole_phrases_into_masks(photo, random_grounder):
    phrases = ["No. 10 bus stop", "shop sign"]
    grounder = grounder_for(DetectorSettings(grounder=random_grounder), None)
    within = np.ones((548, 730), bool)
    grounded = grounder.ground(photo("bridge"), phrases, within)
    assert grounded
    assert all(thing.phrase in phrases and thing.mask.shape == within.shape for thing in grounded)


def test_a_box_takes_the_phrase_that_holds_its_strongest_word(photo, random_grounder, monkeypatch):
    finder = networks.phrase_finder(random_grounder, "auto")
    # [CLS] no 10 bus stop . shop sign . [SEP]
    logits = torch.full((1, 3, 256), -9.0)
    logits[0, 0, 4] = logits[0, 1, 6] = logits[0, 2, 5] = 3
    output = transformers.utils.ModelOutput(logits=logits, pred_boxes=torch.full((1, 3, 4), 0.5))
    monkeypatch.setattr(finder.network, "forward", lambda **_: output)
    found = finder.find(
        photo("bridge").load(), ["No. 10 bus stop", "shop sign"], min_confidence=0.3
    )
    assert [seen.label for seen in found] == ["No. 10 bus stop", "shop sign"]
    assert found[0].box == pytest.approx((0.25, 0.25, 0.75, 0.75))
