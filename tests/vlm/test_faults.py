"""Each way in which a chat server is known to fail."""

import json
import time
from email.utils import formatdate

import pytest
from support.cards import grey, greys
from support.chat_server import ChatServer, Raw, by_brightness, completion, ratings

from streetdiff.engine.stage import Done, Failed
from streetdiff.errors import RunStoppedError
from streetdiff.vlm.change import ask_change
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score


def error(status, message="no", **fields):
    return Raw({"error": {"message": message, **fields}}, status)


def gemini_error(status, message, *details):
    return Raw([{"error": {"code": status, "message": message, "details": details}}], status)


FAULTS = {
    "cut": (completion('{"safe": {"evid', finish_reason="length"), "cut short"),
    "spent on thinking": (completion(None, finish_reason="length"), "cut short"),
    "cut unannounced": (completion('{"safe": {"evid'), "not the JSON"),
    "empty": (completion(" "), "empty"),
    "null": (completion(None), "empty"),
    "no choices": (Raw({"choices": []}), "empty"),
    "refusal": (completion(None, refusal="I cannot help."), "refused"),
    "refusal in prose": (completion("Sorry, I can't rate places."), "not the JSON"),
    "filtered": (completion("", finish_reason="content_filter"), "refused"),
    "filtered, no message": (
        Raw({"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
        "refused",
    ),
    "tool call": (completion(None, finish_reason="tool_calls"), "tool_calls"),
    "aborted": (completion("{}", finish_reason="abort"), "abort"),
    "engine error": (completion("{}", finish_reason="error"), "'error'"),
    "repetition": (completion("{}", finish_reason="repetition"), "repetition"),
    "error with 200": (error(200, "model down", code=502), "model down"),
    "error in the choice": (
        Raw({"choices": [{"error": {"code": 503, "message": "gone"}}]}),
        "gone",
    ),
    "moderation": (error(403, "Your input was flagged", code=403), "refused this image"),
    "timeout": (error(408), "408"),
    "full queue": (error(503, "server busy"), "server busy"),
    "bad image": (error(400, "image too large"), "image too large"),
    "a web page": (Raw("<html>Sign in</html>", headers={"Content-Type": "text/html"}), "Sign in"),
    "dropped": (Raw(None), "connection"),
    "other keys": (completion({}), "unusable"),
}


@pytest.mark.parametrize("ask", [score, ask_change])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_a_failure_and_the_next_run_asks_again(serve, store, fault, ask):
    response, cause = FAULTS[fault]
    subjects = [grey(0)] if ask is score else [(grey(0), grey(9))]
    server = serve(lambda call: response)
    (first,) = ask(Vlm(server.settings(), store), subjects)
    assert isinstance(first, Failed)
    assert cause in first.cause

    no_change = {"evidence": "same", "changed": False, "kinds": []}
    server.script = by_brightness if ask is score else lambda call: no_change
    (second,) = ask(Vlm(server.settings(), store), subjects)
    assert second.fresh


def test_a_cut_reply_fails_even_if_it_parses(serve, store):
    server = serve(lambda call: completion(ratings(call, 5), finish_reason="length"))
    assert isinstance(next(score(Vlm(server.settings(), store), [grey(0)])), Failed)


@pytest.mark.parametrize("written", [7, 7.0, "7", "7/10", "7 out of 10"])
def test_scores_as_models_write_them(serve, store, written):
    server = serve(lambda call: f"Here:\n```json\n{json.dumps(ratings(call, written))}\n```")
    (outcome,) = score(Vlm(server.settings(), store), [grey(0)])
    assert set(outcome.value.scores.values()) == {7}


@pytest.mark.parametrize("written", [11, -1, "4/5", "high", None, True, float("nan")])
def test_scores_off_the_scale_are_rejected(serve, store, written):
    server = serve(lambda call: ratings(call, lambda name: written if name == "wealthy" else 5))
    (outcome,) = score(Vlm(server.settings(), store), [grey(0)])
    assert "wealthy.score" in outcome.cause


STOPS = {
    "bad key": (error(401, code="invalid_api_key"), "refused the key"),
    "Gemini's bad key": (gemini_error(400, "API key not valid."), "refused the key"),
    "empty account": (error(429, type="insufficient_quota"), "out of credit"),
    "no credit": (error(402), "out of credit"),
    "no credit with 200": (error(200, code=402), "out of credit"),
    "daily quota": (
        gemini_error(429, "quota", {"quotaId": "RequestsPerDayPerModel"}, {"retryDelay": "26s"}),
        "daily quota",
    ),
    "unknown model": (error(404, "model not found"), "no such model"),
    "unknown field": (gemini_error(400, 'Unknown name "seed"'), "Unknown name"),
    "long wait": (Raw({}, 429, {"Retry-After": 3600}), "60 minutes"),
}


@pytest.mark.parametrize("fault", STOPS)
def test_a_hopeless_run_stops_at_once(serve, store, fault):
    response, reason = STOPS[fault]
    server = serve(lambda call: response)
    with pytest.raises(RunStoppedError, match=reason):
        list(score(Vlm(server.settings(concurrency=2), store), greys(30)))
    assert len(server.calls) <= 2


@pytest.mark.parametrize(
    ("busy", "least_s"),
    [
        (lambda: Raw({}, 429, {"Retry-After": 0.3}), 0.3),
        (lambda: Raw({}, 429, {"retry-after-ms": 300}), 0.3),
        (lambda: Raw({}, 503, {"Retry-After": formatdate(time.time() + 1.4, usegmt=True)}), 0.3),
        (lambda: gemini_error(429, "slow down", {"retryDelay": "0.3s"}), 0.3),
    ],
)
def test_a_retry_waits_as_long_as_the_server_asks(serve, store, busy, least_s):
    server = serve(lambda call: by_brightness(call) if call.number else busy())
    vlm = Vlm(server.settings(), store)
    assert isinstance(next(score(vlm, [grey(0)])), Done)
    assert server.calls[1].at - server.calls[0].at >= least_s
    assert vlm.calls == 2


def test_retries_are_bounded_and_other_pictures_finish(serve, store):
    server = serve(lambda call: by_brightness(call) if call.images[0].any() else error(500))
    outcomes = list(score(Vlm(server.settings(), store), greys(5)))
    assert [outcome.item.name for outcome in outcomes if isinstance(outcome, Failed)] == ["grey 0"]
    assert len(server.calls) == 4 + 4


def test_a_server_that_is_down_stops_the_run(store):
    with ChatServer() as server:
        vlm = Vlm(server.settings(concurrency=2), store)
    with pytest.raises(RunStoppedError, match="in a row went unanswered"):
        list(score(vlm, greys(200)))
    assert vlm.calls < 50


def test_a_silent_server_times_out(serve, store):
    server = serve(lambda call: time.sleep(0.5) or by_brightness(call))
    (outcome,) = score(Vlm(server.settings(timeout_s=0.05), store), [grey(0)])
    assert "No reply came within 0.05 s" in outcome.cause
