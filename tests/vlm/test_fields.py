"""The fields of a request: the user's own, those that a server refuses, and those of old studies.

replies_0_1_0.json holds the stores that release 0.1.0 wrote for `grey(0)`. Never write it again.
"""

import json
from pathlib import Path

import pytest
from support.cards import grey, greys
from support.chat_server import SIGHT_PROBES, Raw, by_brightness, seen_colour

from streetdiff.cli.values import PARSERS
from streetdiff.engine.stage import Done
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score
from streetdiff.vlm.questions import stored_exchange
from streetdiff.vlm.settings import VlmSettings

RELEASED = json.loads(Path(__file__).with_name("replies_0_1_0.json").read_text())
NO_BOUNDS = (
    "output_config.format.schema: For 'integer' type, properties maximum, minimum are not supported"
)


def error(message, status=400, **details):
    return Raw({"error": {"message": message, **details}}, status)


def answer(call):
    if call.is_sight_probe:
        return seen_colour(call)
    if "response_format" not in call.body:
        return {"safe": {"evidence": "", "score": 5}}
    return by_brightness(call)


@pytest.fixture
def refusing(serve):
    """A server that gives this response to any request that has these words in it."""

    def start(words, response):
        def script(call):
            fields = json.dumps(call.body | {"messages": None})
            return response if f'"{words}"' in fields else answer(call)

        return serve(script, sees=False)

    return start


@pytest.fixture
def one_scale(tmp_path):
    (path := tmp_path / "safe.toml").write_text("[dimensions.safe]")
    return path


REFUSALS = {
    "Claude": ("m", "temperature", error("`temperature` is deprecated for this model.")),
    "OpenAI": (
        "azure:m",
        "temperature",
        error("Unsupported value: 'temperature' does not support 0.0 with this model."),
    ),
    "OpenRouter": (
        "openrouter:a/b",
        "temperature",
        error("No endpoints found that can handle the requested parameters.", 404),
    ),
    "bounds": (
        "openrouter:a/b",
        "maximum",
        error("Provider returned error", metadata={"raw": NO_BOUNDS}),
    ),
    "cap": (
        "m",
        "max_tokens",
        error("Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."),
    ),
    "Gemini": ("vllm:m", "seed", Raw([{"error": {"message": 'Unknown name "seed"'}}], 400)),
    "pydantic": (
        "vllm:m",
        "seed",
        Raw({"detail": [{"loc": ["body", "seed"], "msg": "Extra inputs are not permitted"}]}, 422),
    ),
    "effort": (
        "openai:gpt-7",
        "reasoning_effort",
        error("Unsupported value: 'none' is not supported.", param="reasoning_effort"),
    ),
    "schema": ("m", "response_format", error("This response_format type is unavailable now")),
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_refused_field_is_left_out_and_every_later_run_knows(
    refusing, serve, store, one_scale, refusal
):
    def opened(**options):
        return Vlm(server.settings(model, instrument=one_scale, **options), store)

    model, field, response = REFUSALS[refusal]
    server = refusing(field, response)
    outcomes = list(score(vlm := opened(), greys(5)))
    (instrument,) = {outcome.value.instrument for outcome in outcomes}
    assert all(stored_exchange(store, outcome.key) for outcome in outcomes)
    assert sum("does not take" in warning for warning in vlm.warnings) == 1
    sent = server.calls[-1].body
    (described,) = vlm.describe()["prompts"][instrument]
    assert described["request_fields"] == {k: sent[k] for k in sent.keys() - {"model", "messages"}}
    assert vlm.describe()["generation"]["temperature"] == sent.get("temperature")

    offline, dry, later = opened(offline=True), opened(dry_run=True), opened()
    assert {outcome.value.instrument for outcome in score(offline, greys(5))} == {instrument}
    assert (offline.describe(), offline.warnings) == (vlm.describe(), vlm.warnings)
    list(score(dry, [*greys(5), grey(1)]))
    list(score(later, [*greys(5), grey(1)]))
    assert dry.estimate.calls == later.calls == 1

    with Store() as another:
        (whole,) = score(Vlm(serve().settings(model, instrument=one_scale), another), [grey(0)])
    assert (whole.value.instrument == instrument) == (field in {"maximum", "max_tokens", "seed"})


def test_claude_gets_the_scale_as_an_enum_from_the_start(serve, store):
    server = serve()
    list(score(Vlm(server.settings("anthropic:claude-sonnet-5-5"), store), [grey(0)]))
    scales = server.calls[0].body["response_format"]["json_schema"]["schema"]["properties"]
    assert scales["safe"]["properties"]["score"] == {"type": "integer", "enum": list(range(11))}


@pytest.mark.parametrize(
    ("field", "option"),
    [
        ("temperature", {"temperature": 0.7}),
        ("reasoning_effort", {"reasoning_effort": "low"}),
        ("top_k", {"extra": {"top_k": 1}}),
    ],
)
def test_a_field_that_the_user_asked_for_is_never_left_out(refusing, store, field, option):
    server = refusing(field, error(f"Unrecognized request argument supplied: {field}"))
    with pytest.raises(RunStoppedError, match=f"does not take {field}"):
        list(score(Vlm(server.settings(**option), store), greys(9)))
    assert len(server.calls) <= SIGHT_PROBES


def test_a_study_that_began_with_a_temperature_does_not_go_on_without(refusing, serve, store):
    server = refusing(*REFUSALS["Claude"][1:])
    list(score(Vlm(serve().settings("m", moved_from=server.url), store), [grey(0)]))
    with pytest.raises(RunStoppedError, match="--temperature none"):
        list(score(Vlm(server.settings("m"), store), greys(2)))
    assert next(score(Vlm(server.settings("m", offline=True), store), [grey(0)])).value
    again = score(Vlm(server.settings("m", temperature="none"), store), greys(2))
    assert [outcome.fresh for outcome in again] == [True, True]


def test_an_error_that_repeats_the_request_refuses_no_field(serve, store):
    echo = error("invalid image, 'input': {'temperature': 0.0, 'max_tokens': 9}")
    server = serve(lambda call: echo)
    list(score(vlm := Vlm(server.settings(), store), [grey(0)]))
    assert (len(server.calls), vlm.describe()["refused"]) == (1, [])


def as_typed(model, **typed):
    parsed = {name: PARSERS[name](value) for name, value in typed.items() if name in PARSERS}
    return VlmSettings(model, **typed | parsed)


def test_options_reach_the_request_over_the_instruments_own(serve, store, tmp_path):
    (path := tmp_path / "mine.toml").write_text(
        "[generation]\ntemperature = 'none'\nreasoning_effort = 'high'\nextra = {top_k = 5, n = 1}"
    )
    server = serve()
    fields = ["top_k=1", 'provider={"only": ["a"]}', "user=me"]
    settings = as_typed(
        "openrouter:a/b", url=server.url, instrument=path, reasoning_effort="low", extra=fields
    )
    list(score(Vlm(settings, store), [grey(0)]))
    body = server.calls[0].body
    assert "temperature" not in body
    assert [body[name] for name in ("reasoning_effort", "top_k", "n", "user")] == [
        "low",
        1,
        1,
        "me",
    ]
    assert body["provider"] == {"require_parameters": True, "only": ["a"]}
    assert body["max_tokens"] > 8192


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ({"temperature": "warm"}, "or none"),
        ({"temperature": "3"}, "--temperature is unusable"),
        ({"extra": ["top_k"]}, "NAME=VALUE"),
        ({"extra": ["provider={only: a}"]}, "not valid JSON"),
        ({"extra": ["model=other"]}, "model cannot be set"),
        ({"extra": ["top_p=NaN"]}, "--vlm-field is unusable"),
        ({"batch": True}, "--batch cannot be used"),
    ],
)
def test_unusable_options(store, option, message):
    with pytest.raises(InputError, match=message):
        Vlm(as_typed("ollama:m", **option), store)


@pytest.mark.parametrize("model", RELEASED)
def test_replies_that_the_first_release_bought_keep_their_instrument(
    serve, store, one_scale, model
):
    then, server = RELEASED[model], serve()
    store.put(then["key"], then["value"])
    # That release reached Anthropic and Azure by their address alone, and `now` names the preset.
    settings = server.settings(then.get("now", model), instrument=one_scale)
    (old,) = score(Vlm(settings, store), [grey(0)])
    assert isinstance(old, Done)
    assert (old.key, old.value.instrument) == (then["key"], then["instrument"])
    assert not server.calls + server.probes

    for level in (100, 200):
        (added,) = score(Vlm(settings, store), [grey(level)])
        assert added.value.instrument == then["instrument"]
        assert then["fields"].items() <= server.calls[-1].body.items()
