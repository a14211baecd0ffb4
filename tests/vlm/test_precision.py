"""A precision of the embedded model is an instrument, and a store of replies keeps its own."""

import json

import pytest

from streetdiff.engine.stage import content_key
from streetdiff.models.hub import checkpoint
from streetdiff.models.precision import at_precision
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score
from streetdiff.vlm.settings import EMBEDDED_MODEL, VlmSettings

RELEASED = "80329eaa31d61f4d"
"""The fingerprint of the twelve scores in every study that release 0.1 made."""


@pytest.fixture(autouse=True)
def unforced(monkeypatch):
    monkeypatch.delenv("STREETDIFF_PRECISION", raising=False)
    monkeypatch.setattr("streetdiff.models.int8.has_vnni", lambda: True)


def opened(store, folder_precision, **settings):
    vlm = Vlm(VlmSettings(**settings), store, device=at_precision("cpu", folder_precision))
    list(score(vlm, []))
    (fingerprint,) = vlm.describe()["prompts"]
    return vlm.backend.precision, fingerprint


def test_each_precision_has_its_own_fingerprint(store, monkeypatch):
    found = {}
    for precision in ("float32", "bfloat16", "int8"):
        monkeypatch.setenv("STREETDIFF_PRECISION", precision)
        found |= [opened(store, precision)]
    assert found["float32"] == RELEASED
    assert len(set(found.values())) == 3


def test_without_vnni_a_new_study_scores_in_float32(store, monkeypatch):
    monkeypatch.setattr("streetdiff.models.int8.has_vnni", lambda: False)
    assert opened(store, "int8") == ("float32", RELEASED)


def test_replies_are_found_again_on_a_machine_of_another_precision(store):
    first = opened(store, "int8")
    assert opened(store, "float32", offline=True) == opened(store, "bfloat16") == first


@pytest.mark.parametrize(("was", "other"), [("float32", "bfloat16"), ("bfloat16", "float32")])
def test_a_released_store_keeps_its_instrument(store, monkeypatch, was, other):
    revision = checkpoint(EMBEDDED_MODEL).revision
    store.put(content_key("revision", EMBEDDED_MODEL), json.dumps(revision))
    store.put("a reply", json.dumps([{"reply": {"served_model": f"{revision[:12]} in {was}"}}]))
    for settings in ({"offline": True}, {}, {}):
        assert opened(store, "int8", **settings) == (was, RELEASED)
    monkeypatch.setenv("STREETDIFF_PRECISION", other)
    assert opened(store, was)[1] != RELEASED
