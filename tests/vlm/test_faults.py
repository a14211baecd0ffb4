"""Each way in which a chat server is known to fail."""

import json
import threading
import time
from email.utils import formatdate

import pytest
from support.cards import grey, greys
from support.chat_server import SIGHT_PROBES, ChatServer, Raw, by_brightness, completion, ratings

from streetdiff.engine import running
from streetdiff.engine.stage import Done, Failed
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.vlm import hosted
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
    "cut, in Claude's words": (completion("{}", finish_reason="max_tokens"), "cut short"),
    "cut while thinking": (
        completion(None, finish_reason="length", reasoning_content='{"a": 1}'),
        "cut short",
    ),
    "endless thinking": (completion('<think>Perhaps {"a": 1}'), "never ends"),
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
    "Anthropic's spend limit": (
        error(400, "You have reached your specified API usage limits."),
        "spend limit",
    ),
    "Anthropic's cap": (error(429, type="enforced_spend_limit_reached"), "spend limit"),
    "OpenRouter's limit": (error(403, "Key limit exceeded (total limit)."), "spend limit"),
    "a gateway's budget": (error(400, "Budget has been exceeded! Max budget: 5"), "spend limit"),
    "forbidden model": (error(403, "Project p has no access to gpt-9"), "no access to gpt-9"),
    "country": (error(403, "Country, region, or territory not supported"), "Country, region"),
    "unknown model": (error(404, "model not found"), "no such model"),
    "unknown field": (gemini_error(400, 'Unknown name "stop"'), "Unknown name"),
    "long wait": (Raw({}, 429, {"Retry-After": 3600}), "60 minutes"),
}


@pytest.mark.parametrize("fault", STOPS)
def test_a_hopeless_run_stops_at_once(serve, store, fault):
    response, reason = STOPS[fault]
    server = serve(lambda call: response)
    with pytest.raises(RunStoppedError, match=reason):
        list(score(Vlm(server.settings(concurrency=2), store), greys(30)))
    assert len(server.calls) <= 2


def test_a_server_that_begins_to_reject_everything_in_unknown_words_stops_the_run(serve, store):
    server = serve(lambda call: by_brightness(call) if call.number < 5 else error(400, "Frozen."))
    with pytest.raises(RunStoppedError, match="Frozen"):
        list(score(Vlm(server.settings(concurrency=2), store), greys(100)))
    assert len(server.calls) < 30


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
    assert vlm.calls == SIGHT_PROBES + 2


def test_retries_are_bounded_and_other_pictures_finish(serve, store):
    server = serve(lambda call: by_brightness(call) if call.images[0].any() else error(500))
    outcomes = list(score(Vlm(server.settings(), store), greys(5)))
    assert [outcome.item.name for outcome in outcomes if isinstance(outcome, Failed)] == ["grey 0"]
    assert len(server.calls) == 4 + 4


def test_a_server_that_is_down_stops_the_run(store):
    with ChatServer() as server:
        vlm = Vlm(server.settings(concurrency=2), store)
    with pytest.raises(RunStoppedError, match=r"at 127.0.0.1:\d+: .*connection failed"):
        list(score(vlm, greys(200)))
    assert vlm.calls < 50


def test_a_silent_server_times_out(serve, store):
    server = serve(lambda call: time.sleep(0.5) or by_brightness(call))
    (outcome,) = score(Vlm(server.settings(timeout_s=0.05), store), [grey(0)])
    assert "No reply came within 0.05 s" in outcome.cause


DRESSED = {
    "no opening tag": lambda said, draft: f"Perhaps {draft}. No.\n</think>\n\n{said}",
    "fenced draft": lambda said, draft: f"<think>```json\n{draft}\n```</think>{said}",
    "no tags": lambda said, draft: f"Perhaps {draft}. On reflection:\n{said}",
    "prose after": lambda said, draft: f"{said}\nI hope that helps.",
    "reasoning_content": lambda said, draft: completion(None, reasoning_content=said),
    "reasoning": lambda said, draft: completion("", reasoning=f"{draft}</think>{said}"),
    "both": lambda said, draft: completion(said, reasoning_content=draft),
    "end_turn": lambda said, draft: completion(said, finish_reason="end_turn"),
    "STOP": lambda said, draft: completion(said, finish_reason="STOP"),
    "a tag as evidence": lambda said, draft: said.replace("signs", "</think>"),
}


@pytest.mark.parametrize("dress", DRESSED)
def test_a_right_answer_however_it_is_dressed(serve, store, dress):
    server = serve(lambda call: DRESSED[dress](*(json.dumps(ratings(call, n)) for n in (7, 2))))
    (outcome,) = score(Vlm(server.settings(), store), [grey(0)])
    assert set(outcome.value.scores.values()) == {7}


def test_a_draft_is_not_taken_for_an_answer_that_was_cut(serve, store):
    server = serve(
        lambda call: f"{json.dumps(ratings(call, 2))} No: {json.dumps(ratings(call, 7))[:90]}"
    )
    assert isinstance(next(score(Vlm(server.settings(), store), [grey(0)])), Failed)


@pytest.mark.parametrize(
    ("said", "read"),
    [
        ("<think>3 trees, so 5?</think>\n7", 7),
        ("I count 3 trees.</think>7/10", 7),
        ("I count 3 trees.\n\n**7**", 7),
        ("With 3 trees, my answer is 7.", 7),
        ("I count 3", None),
        ("<think>I would say\n7", None),
        ("3\n7", None),
        ("7</think>", None),
    ],
)
def test_a_bare_number_after_thinking(serve, store, tmp_path, said, read):
    (path := tmp_path / "bare.toml").write_text("generation.json_scores = false\n[dimensions.safe]")
    server = serve(lambda call: said)
    (outcome,) = score(Vlm(server.settings(instrument=path), store), [grey(0)])
    assert (outcome.value.scores["safe"] if isinstance(outcome, Done) else None) == read
    assert [call.keys for call in server.probes] == [[], []]


@pytest.mark.parametrize("said", [{"colour": "blue"}, {"colour": "green"}, "I see no image."])
def test_a_model_that_ignores_images_is_caught_before_a_score_is_bought(serve, store, said):
    server = serve(lambda call: said if call.is_sight_probe else ratings(call, 5), sees=False)
    for _ in range(2):
        with pytest.raises(InputError, match="does not see the images"):
            list(score(Vlm(server.settings(), store), greys(9)))
    assert all(call.is_sight_probe and len(call.images) == 1 for call in server.calls)


def test_being_throttled_costs_no_frame_its_attempts(serve, store):
    server = serve(lambda call: by_brightness(call) if call.number % 7 == 6 else error(429))
    outcomes = score(Vlm(server.settings(concurrency=1), store), greys(2))
    assert [type(outcome) for outcome in outcomes] == [Done] * 2


def test_a_server_that_only_throttles_stops_the_run(serve, store):
    server = serve(lambda call: error(429))
    with pytest.raises(RunStoppedError, match="Slowing down did not help"):
        list(score(Vlm(server.settings(concurrency=1), store), greys(9)))


def test_an_outage_after_the_probe_stops_the_run(serve, store):
    server = serve(lambda call: error(500))
    with pytest.raises(RunStoppedError, match="in a row went unanswered"):
        list(score(Vlm(server.settings(concurrency=1), store), greys(30)))
    assert len(server.calls) == 8 * hosted.ATTEMPTS


@pytest.mark.parametrize("status", [400, 413, 422])
def test_a_server_that_rejects_everything_stops_every_run_after_a_few(serve, store, status):
    server = serve(lambda call: error(status, "not today"))
    for _ in range(2):
        server.calls.clear()
        with pytest.raises(RunStoppedError, match="not today"):
            list(score(Vlm(server.settings(concurrency=2), store), greys(60)))
        assert len(server.calls) <= hosted.REJECTIONS + 1


def test_images_that_are_rejected_one_by_one_never_block_a_resume(serve, store):
    def run():
        outcomes = score(Vlm(server.settings(concurrency=1), store), map(grey, range(20)))
        return sum(isinstance(outcome, Done) for outcome in outcomes)

    server = serve(lambda call: by_brightness(call) if call.images[0].max() >= 10 else error(400))
    with pytest.raises(RunStoppedError):
        run()
    assert run() == run() == 10


def test_after_ctrl_c_nothing_is_retried_and_a_reply_that_comes_in_time_is_kept(
    serve, store, monkeypatch
):
    def pictures():
        yield from (grey(0), grey(255))
        both_sent.wait()
        raise KeyboardInterrupt

    def script(call):
        both_sent.wait()
        interrupted.wait(60)
        return by_brightness(call) if call.images[0].any() else error(500)

    def wait(futures, timeout):
        interrupted.set()
        real_wait(futures, 60)

    both_sent, interrupted = threading.Barrier(3, timeout=60), threading.Event()
    server, real_wait = serve(script), running.wait
    list(score(Vlm(serve().settings(moved_from=server.url), store), [grey(9)]))
    with monkeypatch.context() as patch:
        patch.setattr(running, "wait", wait)
        with pytest.raises(KeyboardInterrupt):
            list(score(Vlm(server.settings(), store), pictures()))
    assert len(server.calls) == 2
    assert isinstance(next(score(Vlm(server.settings(offline=True), store), [grey(255)])), Done)
