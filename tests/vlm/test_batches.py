"""Scores through a Batch API, against a stand-in for each of the two."""

from types import SimpleNamespace

import pytest
from support.batch_server import EXPIRED, BatchServer
from support.cards import grey
from support.chat_server import Raw, by_brightness, completion

from streetdiff.engine.stage import Done
from streetdiff.errors import RunStoppedError
from streetdiff.vlm import batch_apis, batches
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score
from streetdiff.vlm.settings import VlmSettings

LEVELS = (0, 51, 102, 153, 204)
SCORES = {f"grey {level}": level / 25.5 for level in LEVELS}


class KilledError(Exception):
    pass


def die(*_):
    raise KilledError


@pytest.fixture
def server():
    """Whatever a test does, it must end with nothing left on the provider."""
    with BatchServer() as server:
        yield server
    assert server.held == []


@pytest.fixture(params=["openai:gpt-6-luna", "anthropic:claude-sonnet-5-5"])
def model(request):
    return request.param


@pytest.fixture
def run(server, store, model):
    def run(levels=LEVELS, **options):
        run.vlm = Vlm(server.settings(model, **{"batch": True} | options), store)
        return {
            one.item.name: one.value.scores["safe"] if isinstance(one, Done) else one.cause
            for one in score(run.vlm, map(grey, levels))
        }

    return run


@pytest.fixture
def left_pending(server, run, monkeypatch):
    server.running.clear()
    with monkeypatch.context() as patch:
        patch.setattr(batches, "time", SimpleNamespace(sleep=die))
        with pytest.raises(KilledError):
            run()
    server.running.set()


def sizes(server):
    return [len(batch.lines) for batch in server.batches.values()]


def test_batched_scores_are_those_of_single_calls_at_half_the_price(server, run, monkeypatch):
    monkeypatch.setattr(batches, "MAX_REQUESTS", 3)
    costs = []
    for batch in (False, True):
        run([255], batch=False)
        run(dry_run=True, price_in=2, price_out=10, batch=batch)
        costs.append(run.vlm.estimate.cost)
    assert costs[1] == pytest.approx(costs[0] / 2)
    assert run(LEVELS * 2) == SCORES
    assert (sizes(server), run.vlm.calls) == ([3, 2], 5)
    assert (run(batch=False), run.vlm.calls) == (SCORES, 0)


def test_only_what_failed_or_expired_is_submitted_again(server, run):
    faults = {0: EXPIRED, 51: Raw({"error": {}}, 500), 102: Raw({"error": {"message": "bad"}}, 400)}
    server.script = lambda call: faults.pop(call.images[0].max(), None) or by_brightness(call)
    first = run()
    assert "rejected" in first.pop("grey 102")
    assert first.items() < SCORES.items()
    assert run() == SCORES
    assert sizes(server) == [5, 2, 1]


def test_a_request_that_always_expires_is_a_failure(server, run):
    server.script = lambda call: EXPIRED
    assert "expired" in run([0])["grey 0"]
    assert sizes(server) == [1] * batches.ATTEMPTS


@pytest.mark.usefixtures("left_pending")
@pytest.mark.parametrize("batch", [True, False])
def test_a_pending_batch_is_collected_and_not_bought_again(server, run, batch):
    run(dry_run=True)
    assert run.vlm.estimate.calls == 0
    assert run(LEVELS[:2], batch=batch).items() < SCORES.items()
    assert run([*LEVELS, 255], batch=batch) == SCORES | {"grey 255": 10}
    assert len(server.calls) == 6


def test_a_batch_whose_confirmation_was_lost_is_found(server, run):
    server.on_create = lambda response: Raw(None)
    assert (run(), sizes(server)) == (SCORES, [5])


def test_a_batch_that_the_run_died_creating_is_found(server, run, monkeypatch):
    server.on_create = lambda response: Raw({}, 401)
    with monkeypatch.context() as patch:
        patch.setattr(server, "handle_get", lambda *_: Raw({}, 401))
        with pytest.raises(RunStoppedError, match="could not be submitted"):
            run()
    assert (run(), sizes(server)) == (SCORES, [5])


def test_the_budget_limits_a_batch(server, run):
    run([255])
    with pytest.raises(RunStoppedError, match="budget of 3"):
        run(max_calls=3)
    assert (run(), sizes(server)) == (SCORES, [1, 3, 2])


@pytest.mark.usefixtures("left_pending")
def test_a_batch_that_is_no_longer_wanted_is_deleted_and_its_replies_keep(server, run):
    assert run([255], batch=False) == {"grey 255": 10}
    assert server.held == []
    assert (run(), sizes(server)) == (SCORES, [5])


def test_what_could_not_be_deleted_is_deleted_by_the_next_run(server, run):
    server.refusals = {("DELETE", kind): Raw({}, 503) for kind in ("files", "batches")}
    assert run() == SCORES
    assert server.held
    server.refusals = {}
    assert (run(), sizes(server), server.held) == (SCORES, [5], [])


def test_a_batch_from_a_new_version_stops_the_run_and_is_not_bought_again(server, run, model):
    run([255])
    server.script = lambda call: completion(by_brightness(call), model=f"{model.split(':')[1]}-2")
    with pytest.raises(RunStoppedError, match="The model changed"):
        run()
    renamed = Vlm(server.settings(f"{model}-2", offline=True), run.vlm.backend.store)
    assert [one.value.scores["safe"] for one in score(renamed, [grey(51)])] == [2]


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-5-5"])
def test_another_batch_that_was_taken_for_a_lost_one_is_not_deleted(server, run):
    def someone_elses(response):
        for line in server.batches["batch_0"].lines:
            line["custom_id"] += "-theirs"
        server.on_create = lambda response: response
        return Raw(None)

    server.on_create = someone_elses
    assert (run(), server.held) == (SCORES, ["batch_0"])
    server.batches.clear()


@pytest.mark.parametrize("model", ["openai:gpt-6-luna"])
class TestOpenAisOwn:
    def test_a_pending_upload_is_waited_for_even_across_runs(self, server, run, monkeypatch):
        server.pending_polls = 4
        with monkeypatch.context() as patch:
            patch.setattr(batch_apis, "UPLOAD_WAIT_S", 0)
            with pytest.raises(RunStoppedError, match="still pending"):
                run()
        assert (run(), sizes(server), len(server.uploads)) == (SCORES, [5], 1)

    def test_an_upload_whose_confirmation_was_lost_is_found(self, server, run):
        server.on_upload = lambda response: Raw(None)
        assert (run(), len(server.uploads)) == (SCORES, 1)

    def test_the_upload_of_a_batch_that_is_refused_is_deleted(self, server, run):
        server.refusals["POST", "batches"] = Raw({"error": {"code": "billing_hard_limit"}}, 400)
        with pytest.raises(RunStoppedError, match="out of credit"):
            run()
        assert (len(server.uploads), server.held) == (1, [])

    def test_a_batch_that_fails_as_a_whole_stops_the_run(self, server, run):
        server.failure = "Enqueued token limit reached"
        with pytest.raises(RunStoppedError, match="Enqueued token limit"):
            run()
        server.failure = None
        assert (run(), sizes(server)) == (SCORES, [5, 5])

    def test_a_field_that_a_batch_refuses_is_left_out(self, server, run):
        refusal = Raw({"error": {"message": "Unsupported parameter: 'seed'"}}, 400)
        server.script = lambda call: refusal if "seed" in call.body else by_brightness(call)
        assert (run(), sizes(server)) == (SCORES, [5, 5])


def test_azure_gets_everything_in_batches_beside_its_deployment(server, store):
    url = server.url.replace("/v1", "/openai/deployments/d/chat/completions?api-version=2024-10-21")
    (outcome,) = score(Vlm(VlmSettings("azure:d", url=url, batch=True), store), [grey(255)])
    assert (outcome.value.scores["safe"], sizes(server)) == (10, [2, 1])
    assert server.paths[0] == "/openai/files?api-version=2024-10-21"
    assert server.batches["batch_0"].described["endpoint"] == "/chat/completions"
