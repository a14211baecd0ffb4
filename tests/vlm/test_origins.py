"""Replies belong to one model on one server, and what is private about them stays so."""

import json
from pathlib import Path

import pytest
from support.cards import grey
from support.chat_server import Raw, by_brightness, completion, ratings

from streetdiff.errors import RunStoppedError
from streetdiff.vlm.client import Vlm, without_private
from streetdiff.vlm.perception import score
from streetdiff.vlm.providers import KEY_VARIABLE, Endpoint
from streetdiff.vlm.settings import VlmSettings


def safe(settings, store, *levels):
    return [one.value.scores["safe"] for one in score(Vlm(settings, store), map(grey, levels))]


def test_two_servers_that_share_a_name_keep_separate_replies(serve, store):
    low, high = serve(lambda call: ratings(call, 2)), serve(lambda call: ratings(call, 8))
    assert [safe(one.settings(), store, 0) for one in (low, high) * 2] == [[2], [8]] * 2
    assert (len(low.calls), len(high.calls)) == (1, 1)
    assert Vlm(low.settings(), store).words_key != Vlm(high.settings(), store).words_key


def test_a_server_that_moved_keeps_its_replies(serve, store):
    first, moved = serve(), serve()
    safe(first.settings(), store, 51)
    assert (safe(moved.settings(moved_from=first.url), store, 51), moved.calls) == ([2], [])


@pytest.mark.parametrize(
    ("spec", "first", "second", "same"),
    [
        ("vllm:m", None, "http://127.0.0.1:8000/v1/", True),
        ("vllm:m", None, "http://localhost:8001/v1", False),
        ("m", "https://gate.example/a/v1", "https://gate.example/b/v1", False),
        ("azure:d", "https://a.example", "https://a.example?api-version=2024-10-21", True),
        ("azure:d", "https://a.example", "https://a.example/openai/deployments/other", False),
    ],
)
def test_which_addresses_are_one_server(spec, first, second, same):
    assert (Endpoint.parse(spec, first).server == Endpoint.parse(spec, second).server) is same


@pytest.fixture
def released(store, tmp_path):
    """Puts a reply of the first release in the store. Gives the settings that ask for it."""
    (scale := tmp_path / "scale.toml").write_text("[dimensions.safe]")
    then = json.loads(Path(__file__).with_name("replies_0_1_0.json").read_text())["openai:gpt-4o"]
    store.put(then["key"], then["value"])
    return lambda server: server.settings("openai:gpt-4o", instrument=scale)


def test_a_released_folders_replies_go_to_the_first_server_alone(serve, store, released):
    first, second = serve(), serve()
    for server in (first, second, first):
        safe(released(server), store, 0)
    assert (len(first.calls), len(second.calls)) == (0, 1)


def test_a_mistyped_address_claims_no_replies(serve, store, released):
    wrong, right = serve(lambda call: Raw({}, 404), sees=False), serve()
    with pytest.raises(RunStoppedError):
        safe(released(wrong), store, 0, 51)
    safe(released(right), store, 0, 51)
    assert len(right.calls) == 1


def test_a_changed_model_stops_every_run_until_the_first_version_is_named(serve, store):
    def script(call):
        version = "v1" if call.number < 2 or call.body["model"] == "v1" else "v2"
        return completion(by_brightness(call), model=version)

    server, levels = serve(script), (0, 51, 102, 153, 204)
    for _ in range(2):
        with pytest.raises(RunStoppedError, match=r"from v1, and the server now answers as v2"):
            safe(server.settings(concurrency=1), store, *levels)
    assert len(server.calls) == 4
    assert sorted(safe(server.settings("v1"), store, *levels)) == [0, 2, 4, 6, 8]
    assert len(server.calls) == 4 + 3


def test_no_field_value_address_or_folder_is_described_or_quoted(serve, store, monkeypatch):
    monkeypatch.setenv(KEY_VARIABLE, "sk-live-abcdef123456")
    token = "t0ken" * 5

    def script(call):
        echo = f"Bad: {call.body['metadata']} at {call.path} with sk-live-ab****3456"
        if call.number:
            return Raw({"error": {"message": echo}}, 400)
        return completion(by_brightness(call), model="/home/ann/weights/q.gguf")

    server = serve(script)
    url = server.url.replace("/v1", f"/{token}/v1?tenant=client-nine")
    extra = {"metadata": {"user": "ann@example.org"}}
    vlm = Vlm(VlmSettings("/home/ann/weights/q", url=url, extra=extra, concurrency=1), store)
    _, failed = score(vlm, [grey(0), grey(1)])
    shown = json.dumps([vlm.describe(), failed.cause, vlm.name])
    for private in ("ann@", "/ann", token, "client-nine", "127.0.0.1", "sk-live", "3456"):
        assert private not in shown
    assert (vlm.describe()["generation"]["extra"], vlm.name) == (["metadata"], "q")


def test_a_released_manifest_can_be_made_public():
    fields = {"seed": 0, "user": "ann"}
    released = {
        "model": "local:/home/ann/smol",
        "generation": {"extra": {"user": "ann"}},
        "prompts": {"abc": [{"request_fields": fields}]},
    }
    public = without_private(released)
    assert "ann" not in json.dumps(public)
    assert (public["model"], without_private(public)) == ("local:smol", public)
