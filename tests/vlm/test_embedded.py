"""The embedded model itself: in this process, and behind `transformers serve`."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
import torch
from sklearn.datasets import load_sample_image
from support.chat_server import SIGHT_PROBES

from streetdiff.engine.stage import Done
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import InMemory
from streetdiff.models.hub import checkpoint
from streetdiff.models.local_vlm import local_vlm
from streetdiff.panel.scores import DIMENSIONS
from streetdiff.vlm.change import name_object, shows
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score, validity_of
from streetdiff.vlm.settings import EMBEDDED_MODEL, VlmSettings

PAGODA = InMemory(load_sample_image("china.jpg").copy(), "pagoda")
FLOWER = InMemory(load_sample_image("flower.jpg").copy(), "flower")


def embedded():
    return local_vlm(EMBEDDED_MODEL, "auto", Vlm(VlmSettings(), Store()).backend.precision)


def test_twelve_scores_encode_the_image_once_and_then_come_from_the_cache(store):
    encodings = []
    encoder = embedded()._network.model.vision_model
    with encoder.register_forward_hook(lambda _, __, out: encodings.append(len(out[0]))):
        (first,) = score(Vlm(VlmSettings(), store), [PAGODA])
        (again,) = score(Vlm(VlmSettings(offline=True), store), [PAGODA])
    scores = first.value.scores
    assert encodings == [1]
    assert again.value == first.value
    assert tuple(scores) == DIMENSIONS
    assert scores["beautiful"] > 5 > scores["depressing"]


def test_a_question_among_others_gets_the_odds_that_transformers_gives_it_alone():
    model = embedded()
    questions = ["Is this a photograph of a large railway station?", "Is this a flower?"]
    together = model.yes_log_odds(FLOWER.pixels, questions)
    with torch.inference_mode():
        logits = model._network(**model._inputs(FLOWER.pixels, questions[1])).logits[0, -1]
    yes, no = (logits[model._tokens(word)[0]].item() for word in (" Yes", " No"))
    assert together[1] == pytest.approx(yes - no, abs=0.3)
    assert together[0] < 0 < together[1]


def test_a_crop_is_named_and_checked_against_words(store):
    vlm = Vlm(VlmSettings(), store)
    assert "flower" in name_object(vlm, FLOWER)
    flower, bus = shows(vlm, FLOWER, ["a flower", "a <image> bus"])
    assert flower > 0.5 > bus


def test_evidence_of_validity_is_lost_when_the_questions_change(store, tmp_path):
    (edited := tmp_path / "mine.toml").write_text('dimensions.safe.local_high = ["Is it lit?"]')
    default = validity_of(Vlm(VlmSettings(dry_run=True), store))
    assert "followed two sets of human safety ratings" in default.measured
    assert not default.failing
    assert not validity_of(Vlm(VlmSettings(dry_run=True, instrument=edited), store)).measured
    smaller = VlmSettings("local:HuggingFaceTB/SmolVLM-256M-Instruct", dry_run=True)
    assert validity_of(Vlm(smaller, store)).failing == {"safe"}


@pytest.fixture
def served(tmp_path):
    """The embedded model behind `transformers serve`, set to read an image as one tile, not 13."""
    folder = tmp_path / "model"
    folder.mkdir()
    for file in checkpoint(EMBEDDED_MODEL).folder.iterdir():
        if file.name == "preprocessor_config.json":
            untiled = json.loads(file.read_text()) | {"do_image_splitting": False}
            (folder / file.name).write_text(json.dumps(untiled))
        else:
            (folder / file.name).symlink_to(file)
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    command = [Path(sys.executable).with_name("transformers"), "serve", folder]
    dtype = str(embedded().runtime.dtype).removeprefix("torch.")
    options = ["--host", "127.0.0.1", "--port", str(port), "--dtype", dtype]
    with subprocess.Popen([*command, *options]) as process:
        try:
            _wait_for(f"http://127.0.0.1:{port}/health", process)
            yield str(folder), f"http://127.0.0.1:{port}/v1"
        finally:
            process.kill()


def _wait_for(url, process):
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        try:
            return httpx.get(url, trust_env=False)
        except httpx.TransportError:
            time.sleep(0.2)
    return pytest.fail("transformers serve did not start")


ONE_SCALE = """
generation.json_scores = false
[dimensions.greenery]
"""


def test_a_real_photograph_is_scored_through_transformers_serve(served, store, tmp_path):
    """This server enforces no schema, and a model this small cannot write JSON unaided."""
    model, url = served
    (instrument := tmp_path / "one.toml").write_text(ONE_SCALE)
    vlm = Vlm(VlmSettings(model, url=url, instrument=instrument, concurrency=1), store)
    (outcome,) = score(vlm, [PAGODA], artefact_block=False)
    assert isinstance(outcome, Done), outcome
    assert 0 <= outcome.value.scores["greenery"] <= 10
    assert vlm.calls == SIGHT_PROBES + 1
