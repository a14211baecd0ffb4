"""What each preset sends, and where keys go."""

import pytest
from support.cards import grey
from support.chat_server import Raw, ratings

from streetdiff.engine.store import Store
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score
from streetdiff.vlm.providers import Endpoint, image_tokens
from streetdiff.vlm.settings import VlmSettings

SECRET = "sk-test-0123456789abcdef"


@pytest.mark.parametrize(
    ("spec", "fields"),
    [
        ("openai:gpt-4o", {"max_completion_tokens", "temperature", "seed"}),
        ("openai:o4-mini", {"max_completion_tokens", "seed"}),
        ("openai:gpt-6-luna", {"max_completion_tokens", "temperature", "reasoning_effort", "seed"}),
        ("openai:gpt-6.3-astra", {"max_completion_tokens", "seed"}),
        ("azure:streets", {"max_completion_tokens", "temperature", "seed"}),
        ("anthropic:claude-sonnet-5-5", {"max_tokens"}),
        ("anthropic:claude-opus-4-7", {"max_tokens"}),
        ("anthropic:claude-haiku-4-5", {"max_tokens", "temperature"}),
        ("openrouter:anthropic/claude-sonnet-5.5", {"max_tokens", "provider"}),
        ("gemini:gemini-3.5-flash", {"max_tokens"}),
        ("gemini:gemini-2.5-flash", {"max_tokens", "temperature", "reasoning_effort"}),
        ("gemini:gemini-2.5-pro", {"max_tokens", "temperature"}),
        ("openrouter:qwen/qwen3-vl:free", {"max_tokens", "temperature", "provider"}),
        ("vllm:qwen", {"max_tokens", "temperature", "seed"}),
        ("ollama:qwen2.5vl:7b", {"max_tokens", "temperature", "seed", "reasoning_effort"}),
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


@pytest.mark.parametrize(
    ("spec", "size", "tokens"),
    [
        ("openai:gpt-4o", (1024, 1024), 765),
        ("openai:gpt-4o-mini", (512, 512), 2833 + 5667),
        ("openai:gpt-4.1-mini", (1024, 1024), 1659),
        ("openai:gpt-5.4", (640, 640), 20 * 20 * 1.2),
        ("openrouter:openai/gpt-6-luna", (640, 640), 20 * 20 * 1.2),
        ("gemini:gemini-2.5-flash", (1024, 768), 2 * 258),
        ("gemini:gemini-3.5-flash", (64, 64), 1120),
        ("anthropic:claude-sonnet-5-5", (960, 540), 35 * 20),
    ],
)
def test_an_image_costs_what_its_models_rule_says(spec, size, tokens):
    assert image_tokens(Endpoint.parse(spec, None), *size) == tokens


def test_a_dry_run_gives_a_range_only_where_the_model_may_think(store):
    def estimate(**options):
        settings = VlmSettings(
            "openai:gpt-6-luna", dry_run=True, price_in=1, price_out=10, **options
        )
        list(score(vlm := Vlm(settings, store), [grey(0)]))
        return vlm.estimate

    plain, thinking = estimate(), estimate(reasoning_effort="high")
    assert plain.cost == plain.cost_max == thinking.cost
    assert thinking.cost_max == pytest.approx(plain.cost + 3 * 8192 * 10 / 1e6)
    assert f"{thinking.cost:.4f} to {thinking.cost_max:.4f}" in thinking.headline
    assert " to " not in plain.headline


DATED = "/openai/deployments/streets/chat/completions?api-version=2024-10-21"


@pytest.mark.parametrize(
    ("spec", "given", "path"),
    [
        ("azure:streets", "", "/openai/v1/chat/completions"),
        (
            "azure:streets",
            "/openai/v1/?api-version=preview",
            "/openai/v1/chat/completions?api-version=preview",
        ),
        ("azure:streets", "/?api-version=2024-10-21", DATED),
        ("azure:streets", DATED, DATED),
        ("streets", DATED, DATED),
    ],
)
def test_azures_addresses_as_its_portal_gives_them(serve, store, monkeypatch, spec, given, path):
    monkeypatch.setenv("STREETDIFF_VLM_KEY", SECRET)
    server = serve()
    list(score(Vlm(VlmSettings(spec, url=server.url.replace("/v1", given)), store), [grey(0)]))
    assert (server.calls[0].path, server.calls[0].headers["api-key"]) == (path, SECRET)


def test_azures_own_variables(monkeypatch):
    with pytest.raises(InputError, match="AZURE_OPENAI_ENDPOINT"):
        Endpoint.parse("azure:streets", None)
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", SECRET)
    assert Endpoint.parse("azure:streets", None).headers() == {"api-key": SECRET}
    assert Endpoint.parse("azure:streets", "https://openai.azure.com.example").key() is None
    monkeypatch.setenv("STREETDIFF_VLM_KEY", "eyJ.a.token")
    assert Endpoint.parse("azure:streets", None).headers() == {
        "Authorization": "Bearer eyJ.a.token"
    }


@pytest.mark.parametrize(
    "spec", ["openai:gpt-4o", "gemini:flash", "openrouter:a/b", "anthropic:a", "azure:a", "qwen:7b"]
)
def test_a_providers_key_goes_to_no_other_host(serve, store, monkeypatch, spec):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Gateway-Key: {SECRET}")
    for provider in ("GEMINI", "OPENROUTER", "ANTHROPIC", "AZURE_OPENAI"):
        monkeypatch.setenv(f"{provider}_API_KEY", SECRET)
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
