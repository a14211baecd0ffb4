"""The cache, the limits and the warnings."""

import io
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from PIL import Image
from support.cards import grey, greys
from support.chat_server import SIGHT_PROBES, by_brightness, ratings

from streetdiff.engine.stage import Done, Failed
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.imagery.pictures import InMemory, PhotoFile
from streetdiff.panel.scores import DIMENSIONS
from streetdiff.vlm.client import Vlm, open_vlm
from streetdiff.vlm.perception import score
from streetdiff.vlm.questions import AsJpeg, stored_exchange
from streetdiff.vlm.settings import VlmSettings

NOISE = np.random.default_rng(0).integers(0, 256, (48, 64, 3), np.uint8)


def test_twelve_scores_with_evidence_in_one_call(serve, store):
    server = serve()
    (outcome,) = score(Vlm(server.settings(), store), [grey(204)])
    assert outcome.value.scores == dict.fromkeys(DIMENSIONS, 8)
    assert outcome.value.evidence["greenery"] == "signs of greenery"
    assert [call.keys for call in server.calls] == [list(DIMENSIONS)]


def test_a_second_run_and_a_repeated_picture_make_no_call(serve, store):
    first = Vlm(serve().settings(), store)
    before = {o.item.name: o.value for o in score(first, greys(3) + greys(3))}
    second = Vlm(first.settings, store)
    assert {o.item.name: o.value for o in score(second, greys(3))} == before
    assert (first.calls, second.calls) == (SIGHT_PROBES + 3, 0)


def test_any_change_to_the_instrument_is_asked_afresh_under_a_new_fingerprint(
    serve, store, tmp_path
):
    server = serve()
    (warm := tmp_path / "warm.toml").write_text("generation.temperature = 0.7")
    (reworded := tmp_path / "reworded.toml").write_text('dimensions.safe.at_0 = "scary"')
    variants = [
        (server.settings(), {}),
        (server.settings("another"), {}),
        (server.settings(instrument=warm), {}),
        (server.settings(instrument=reworded), {}),
        (server.settings(), {"artefact_block": False}),
        (server.settings(), {"order": DIMENSIONS[::-1]}),
    ]
    outcomes = [next(score(Vlm(vlm, store), [grey(0)], **how)) for vlm, how in variants]
    assert len({outcome.value.instrument for outcome in outcomes}) == len(server.calls) == 6


def test_a_replicate_or_new_bytes_are_asked_afresh_of_the_same_instrument(serve, store, tmp_path):
    vlm, path = Vlm(serve().settings(), store), tmp_path / "street.png"
    readings = []
    for level, replicate in [(0, 0), (0, 1), (255, 0)]:
        Image.fromarray(grey(level).pixels).save(path)
        readings.append(next(score(vlm, [PhotoFile(path)], replicate=replicate)).value)
    assert [reading.scores["safe"] for reading in readings] == [0, 0, 10]
    assert len({reading.instrument for reading in readings}) == 1
    assert vlm.calls == SIGHT_PROBES + 3


def test_prompt_and_raw_reply_read_back(serve, store):
    server = serve()
    vlm = Vlm(server.settings(), store)
    (outcome,) = score(vlm, [grey(0)])
    exchange = stored_exchange(store, outcome.key)
    assert exchange.wording.prompt == server.calls[0].prompt
    assert "signs of safe" in exchange.reply.text
    (described,) = vlm.describe()["prompts"][outcome.value.instrument]
    assert described["prompt"] == server.calls[0].prompt


def test_a_budget_stops_after_giving_all_it_has_and_a_rerun_goes_on(serve, store):
    server, pictures, got = serve(), greys(12), []
    list(score(Vlm(server.settings(), store), pictures[-2:]))
    with pytest.raises(RunStoppedError, match="budget of 5"):
        got.extend(score(Vlm(server.settings(max_calls=5), store), pictures))
    assert [type(outcome) for outcome in got] == [Done] * 7
    assert len(list(score(Vlm(server.settings(max_calls=5), store), pictures))) == 12
    assert len(server.calls) == 12


def test_a_garbled_reply_is_asked_for_again(serve, store):
    settings = serve().settings()
    (first,) = score(Vlm(settings, store), [grey(0)])
    store.put(first.key, '[{"task": "perc')
    (again,) = score(Vlm(settings, store), [grey(0)])
    assert (again.fresh, again.value) == (True, first.value)


def test_offline_answers_from_the_cache_alone(serve, store):
    server = serve()
    list(score(Vlm(server.settings("openai:gpt-4o"), store), [grey(0)]))
    vlm = Vlm(server.settings("openai:gpt-4o", offline=True), store)
    assert [type(outcome) for outcome in score(vlm, [grey(0), grey(1)])] == [Done, Failed]
    assert len(server.calls) == 1


def test_a_dry_run_counts_what_is_not_cached_and_prices_it(serve, store):
    server = serve()
    list(score(Vlm(server.settings("openai:gpt-4o"), store), [grey(0)]))
    vlm = Vlm(server.settings("openai:gpt-4o", dry_run=True, price_in=2, price_out=10), store)
    list(score(vlm, [grey(0), grey(1), grey(2), grey(2)]))
    found = vlm.estimate
    assert (found.calls, found.cached, len(server.calls)) == (2, 1, 1)
    assert found.input_tokens > 2 * (255 + len(server.calls[0].prompt.split()))
    assert found.cost == pytest.approx((2 * found.input_tokens + 10 * found.output_tokens) / 1e6)


def test_a_run_that_sends_nothing_needs_no_torch_model_or_key():
    script = """
import sys, numpy
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import InMemory
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score
from streetdiff.vlm.settings import VlmSettings
for model in ("local:nobody/nothing", "openai:gpt-4o"):
    for mode in ("dry_run", "offline"):
        vlm = Vlm(VlmSettings(model, **{mode: True}), Store())
        outcomes = list(score(vlm, [InMemory(numpy.zeros((8, 8, 3), "uint8"))]))
        print(len(outcomes), vlm.estimate.calls, "torch" in sys.modules)
"""
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert ran.stdout.splitlines() == ["0 1 False", "1 0 False", "0 3 False", "1 0 False"]


def test_calls_run_side_by_side(serve, store):
    together = threading.Barrier(6, timeout=10)
    server = serve(lambda call: (together.wait(), by_brightness(call))[1])
    outcomes = score(Vlm(server.settings(concurrency=6), store), greys(12))
    assert [type(outcome) for outcome in outcomes] == [Done] * 12


def test_calls_keep_to_the_rate(serve, store):
    server, start = serve(), time.monotonic()
    list(score(Vlm(server.settings(calls_per_minute=600), store), greys(5)))
    assert all(call.at - start >= 0.1 * call.number for call in server.calls)


@pytest.mark.parametrize("sorts", [False, True])
def test_a_server_that_sorts_keys_is_noticed(serve, store, sorts):
    server = serve(lambda call: dict((sorted if sorts else list)(ratings(call, 5).items())))
    vlm = Vlm(server.settings(), store)
    (outcome,) = score(vlm, [grey(0)], order=DIMENSIONS[::-1])
    assert server.calls[0].keys == list(DIMENSIONS[::-1])
    assert outcome.value.in_order is not sorts
    assert any("sorts keys" in warning for warning in vlm.warnings) is sorts


def test_a_constant_score_is_flagged(serve, store):
    server = serve(lambda call: by_brightness(call) | {"lively": {"evidence": "", "score": 5}})
    vlm = Vlm(server.settings(), store)
    list(score(vlm, greys(8)))
    assert "same score for lively." in vlm.warnings[0]


def test_the_model_gets_exactly_the_pixels_of_the_picture(serve, store, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Rotated a quarter turn.
    Image.fromarray(NOISE).save(tmp_path / "plain.jpg")
    Image.fromarray(NOISE).save(tmp_path / "phone.jpg", exif=exif)
    pictures = [
        InMemory(NOISE),
        *(PhotoFile(tmp_path / name) for name in ("plain.jpg", "phone.jpg")),
    ]
    server = serve()
    list(score(Vlm(server.settings(concurrency=1), store), pictures))
    for picture, call in zip(pictures, server.calls, strict=True):
        assert np.array_equal(call.images[0], picture.load())
    assert not Image.open(io.BytesIO(server.calls[2].files[0])).getexif()


def test_a_jpeg_of_stated_quality_arrives_as_that_jpeg(serve, store):
    server, expected = serve(), io.BytesIO()
    Image.fromarray(NOISE).save(expected, "JPEG", quality=30)
    list(score(Vlm(server.settings(), store), [AsJpeg(InMemory(NOISE), 30)]))
    assert server.calls[0].files == [expected.getvalue()]


def test_half_a_jpeg_fails_by_name_and_costs_nothing(serve, store, tmp_path):
    Image.fromarray(NOISE).save(path := tmp_path / "half.jpg")
    path.write_bytes(path.read_bytes()[:1200])
    server = serve()
    (outcome,) = score(Vlm(server.settings(), store), [PhotoFile(path)])
    assert "half.jpg" in outcome.cause
    assert not server.calls + server.probes


def test_none_opens_nothing(store):
    assert open_vlm("none", store) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurrency": 0}, "--concurrency"),
        ({"max_calls": -1}, "--max-calls"),
        ({"price_in": 1}, "--price-out"),
        ({"dry_run": True, "offline": True}, "Choose one"),
        ({"model": "gpt-4o"}, "PROVIDER:MODEL"),
        ({"model": "openai:"}, "name the model"),
        ({"url": "http://localhost:1/v1"}, "--vlm NAME"),
        ({"model": "m", "url": "localhost:8000"}, "such as http"),
    ],
)
def test_unusable_options(store, options, message):
    with pytest.raises(InputError, match=message):
        Vlm(VlmSettings(**options), store)
