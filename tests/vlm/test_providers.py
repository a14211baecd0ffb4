"""What each preset sends, and where keys go."""

import pytest
from support.cards import grey
from support.chat_server import Raw, ratings

from streetdiff.engine.store import Store
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score
from streetdiff.vlm.providers import PROVIDERS, Endpoint

SECRET = "sk-test-0123456789abcdef"


@pytest.mark.parametrize(
    ("spec", "fields"),
    [
        ("openai:gpt-4o", {"max_completion_tokens", "temperature", "seed"}),
        ("openai:o4-mini", {"max_completion_tokens", "seed"}),
        ("gemini:gemini-2.5-flash", {"max_tokens", "temperature", "reasoning_effort"}),
        ("gemini:gemini-2.5-pro", {"max_tokens", "temperature"}),
        ("openrouter:qwen/qwen3-vl:free", {"max_tokens", "temperature", "provider"}),
        ("vllm:qwen", {"max_tokens", "temperature", "seed"}),
        ("ollama:qwen2.5vl:7b", {"max_tokens", "temperature", "seed"}),
        ("llamacpp:gemma", {"max_tokens", "temperature", "seed"}),
    ],
)
def test_each_preset_sends_only_what_its_server_takes(serve, store, spec, fields):
    server = serve()
    list(score(Vlm(server.settings(spec), store), [grey(0)]))
    body = server.calls[0].body
    assert body.keys() - {"model", "messages", "response_format"} == fields
    assert body["model"] == spec.partition(":")[2]
    assert body["response_format"]["json_schema"]["strict"]


def test_gpt_4o_image_tokens_match_openais_worked_example():
    assert PROVIDERS["openai"].image_tokens(1024, 1024) == 765


@pytest.mark.parametrize("spec", ["openai:gpt-4o", "gemini:flash", "openrouter:a/b", "qwen:7b"])
def test_a_providers_key_goes_to_no_other_host(serve, store, monkeypatch, spec):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("GEMINI_API_KEY", SECRET)
    monkeypatch.setenv("OPENROUTER_API_KEY", SECRET)
    server = serve()
    list(score(Vlm(server.settings(spec), store), [grey(0)]))
    assert SECRET not in str(server.calls[0].headers)


def test_a_providers_key_is_found_for_its_own_host(monkeypatch):
    with pytest.raises(InputError, match="set OPENAI_API_KEY"):
        Endpoint.parse("openai:gpt-4o", None).key()
    monkeypatch.setenv("OPENAI_API_KEY", f"{SECRET}\n")
    assert Endpoint.parse("openai:gpt-4o", None).key() == SECRET
    assert Endpoint.parse("gpt-4o", "https://api.openai.com/v1/").key() == SECRET
    assert Endpoint.parse("openai:gpt-4o", "http://api.openai.com/v1").key() is None
    assert Endpoint.parse("openai:gpt-4o", "https://api.openai.com.example/v1").key() is None


def test_a_redirect_is_not_followed(serve, store):
    elsewhere = serve()
    server = serve(lambda call: Raw("", 307, {"Location": f"{elsewhere.url}/chat/completions"}))
    with pytest.raises(RunStoppedError):
        list(score(Vlm(server.settings(), store), [grey(0)]))
    assert not elsewhere.calls


def test_a_key_that_the_server_echoes_is_kept_nowhere(serve, tmp_path, monkeypatch, capsys, caplog):
    def echo(call):
        heard = call.headers["authorization"]
        if call.number == 0:
            return Raw({"error": {"message": f"odd header {heard}"}}, 400)
        return ratings(call, 5) | {"safe": {"evidence": heard, "score": 5}}

    monkeypatch.setenv("STREETDIFF_VLM_KEY", SECRET)
    server = serve(echo)
    with Store(tmp_path / "replies.sqlite") as store:
        vlm = Vlm(server.settings(), store)
        outcomes = list(score(vlm, [grey(0), grey(1)]))
    assert server.calls[0].headers["authorization"] == f"Bearer {SECRET}"
    assert (
        SECRET
        not in f"{outcomes} {vlm.describe()} {vlm.backend} {caplog.text} {capsys.readouterr()}"
    )
    assert SECRET.encode() not in (tmp_path / "replies.sqlite").read_bytes()


def test_a_key_in_the_address_is_refused_without_being_repeated():
    with pytest.raises(InputError, match="STREETDIFF_VLM_KEY") as refusal:
        Endpoint.parse("model", f"http://localhost:8000/v1?key={SECRET}")
    assert SECRET not in str(refusal.value)
