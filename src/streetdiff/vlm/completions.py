"""The chat completions protocol: the fields of a request, and what a response means.

A request has the model's preset and the user's settings, less any field that the server refused.
A response is read as a whole reply, or as the error that says what to do next.
"""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pydantic import BaseModel, ValidationError

from streetdiff.engine.http import PassingError, ThrottledError, retry_after_s
from streetdiff.errors import ItemError, RunStoppedError, StreetdiffError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.instrument import Generation
from streetdiff.vlm.providers import KEY_VARIABLE, Endpoint, Preset, preset_for, released_preset_for
from streetdiff.vlm.questions import Chat, Reply, YesNo, data_url

THINKING_TOKENS = 8192
"""Added to the cap of a model that may think first, since its thinking is charged to the cap."""

BOUNDS = "bounds on integers"
"""A schema's `minimum` and `maximum`, which a server may refuse as it would a field."""
SHAPE_THE_REPLY = frozenset({"temperature", "reasoning_effort", "response_format"})
"""Without one of these a model is another instrument, and its replies get another fingerprint."""

_OTHER_CAP_FIELD = {"max_tokens": "max_completion_tokens", "max_completion_tokens": "max_tokens"}
_LONGEST_ENUM = 11
"""The scores from 0 to 10. A wider range is left open, since every reply is checked anyway."""


@dataclass(frozen=True)
class RequestFields:
    endpoint: Endpoint
    generation: Generation
    origin: tuple[str, ...]
    """What stands for the model and its server in the keys of replies."""
    chosen_temperature: bool = False
    """Set by an option, and so sent to any model and never left out."""
    as_released: bool = False
    """The store holds replies that release 0.1.0 bought, so its preset stays in force."""
    refused: tuple[str, ...] = ()

    @property
    def preset(self) -> Preset:
        return (released_preset_for if self.as_released else preset_for)(self.endpoint)

    def identity(self, wording: Chat | YesNo) -> object:
        assert isinstance(wording, Chat), "only a local model is read by token probabilities"
        fields = self._steering(wording)
        if wording.schema and "response_format" in self.refused:
            fields["response_format"] = None
        return *self.origin, fields

    def sent(self, chat: Chat, replicate: int = 0) -> dict[str, Any]:
        """Every field of a request but its model and messages."""
        fields = self._steering(chat)
        if (cap_field := self.preset.cap_field) in self.refused:
            # A cap changes no whole reply, so its spelling and size may change under one key.
            del fields[cap_field]
            fields[_OTHER_CAP_FIELD[cap_field]] = self.generation.cap(chat) + self.thinking_tokens
        if chat.schema and "response_format" not in self.refused:
            bounded = self.preset.takes_bounds and BOUNDS not in self.refused
            schema = chat.schema if bounded else _without_bounds(chat.schema)
            answer = {"name": "answer", "strict": True, "schema": schema}
            fields.setdefault("response_format", {"type": "json_schema", "json_schema": answer})
        if self.endpoint.provider.takes_seed and "seed" not in self.refused:
            fields.setdefault("seed", replicate)
        return {name: value for name, value in fields.items() if value is not None}

    def body(self, chat: Chat, pictures: Sequence[Picture], replicate: int) -> dict[str, Any]:
        content: list[dict[str, Any]] = []
        for number, picture in enumerate(pictures, start=1):
            if len(pictures) > 1:
                content.append({"type": "text", "text": f"Image {number}:"})
            content.append({"type": "image_url", "image_url": {"url": data_url(picture)}})
        content.append({"type": "text", "text": chat.prompt})
        messages = [{"role": "user", "content": content}]
        return {"model": self.endpoint.model, "messages": messages} | self.sent(chat, replicate)

    def without(self, name: str) -> "RequestFields | None":
        """None if the user asked for the field, or a request cannot do without it."""
        optional = {
            "temperature": not self.chosen_temperature,
            "reasoning_effort": self.generation.reasoning_effort is None,
            **dict.fromkeys(("response_format", "seed", BOUNDS, self.preset.cap_field), True),
        }
        if not optional.get(name) or name in self.refused or name in self.generation.extra:
            return None
        return replace(self, refused=(*self.refused, name))

    @property
    def reasoning_effort(self) -> str | None:
        usual = None if "reasoning_effort" in self.refused else self.preset.reasoning_effort
        return self.generation.reasoning_effort or usual

    @property
    def temperature(self) -> float | None:
        if "temperature" in self.refused:
            return None
        rule, temperature = self.preset.temperature, self.generation.temperature
        taken = rule == "always" or (rule == "unless thinking" and self.reasoning_effort == "none")
        edited = bool(temperature) and not self.as_released
        return temperature if taken or edited or self.chosen_temperature else None

    @property
    def thinking_tokens(self) -> int:
        """The most that a reply may spend on thinking. Reasoning models refuse `max_tokens`."""
        return THINKING_TOKENS if self._may_think or "max_tokens" in self.refused else 0

    @property
    def _may_think(self) -> bool:
        if self.reasoning_effort is None or self.preset.thinks == "always":
            return self.preset.thinks != "never"
        return self.reasoning_effort != "none"

    def _steering(self, chat: Chat) -> dict[str, Any]:
        """The order of these fields is part of every stored key."""
        usual = {
            "temperature": self.temperature,
            self.preset.cap_field: self.generation.cap(chat) + THINKING_TOKENS * self._may_think,
            "reasoning_effort": self.reasoning_effort,
            **self.endpoint.provider.extra,
        }
        fields = {name: value for name, value in usual.items() if value is not None}
        for name, value in sorted(self.generation.extra.items()):
            both_tables = isinstance(value, dict) and isinstance(fields.get(name), dict)
            fields[name] = fields[name] | value if both_tables else value
        return fields


def _without_bounds(schema: Mapping[str, Any]) -> dict[str, Any]:
    if schema.get("type") == "integer" and "maximum" in schema:
        values = list(range(schema["minimum"], schema["maximum"] + 1))
        return {"type": "integer"} | ({"enum": values} if len(values) <= _LONGEST_ENUM else {})
    return {
        name: _without_bounds(part) if isinstance(part, Mapping) else part
        for name, part in schema.items()
    }


# Reading a response

_FINISHED = frozenset(
    "stop stop_sequence eos eos_token end end_turn end_of_turn complete completed finished".split()  # noqa: SIM905
)
_CUT_SHORT = re.compile(r"length|max_\w*tokens|context_window")

_BAD_KEY = re.compile(r"API_KEY_INVALID|invalid_api_key|API key (not valid|expired)", re.IGNORECASE)
_NO_CREDIT = re.compile(
    r"insufficient[ _](quota|balance|credit|funds)|credit balance is too low|PerDay|per[ -]day"
    r"|billing[ _](hard[ _]limit|not[ _]active|error)|spend(ing)?[ _](limit|cap)|API usage limit"
    r"|budget[ _](has been |limit )?exceeded|exceeded budget|key limit exceeded",
    re.IGNORECASE,
)
_MODERATION = re.compile(r"moderation|flagged", re.IGNORECASE)
_RETRY_DELAY = re.compile(r'"retryDelay": "([\d.]+)s"')
_BAD_FIELD = re.compile(r"unsupported_(parameter|value)|Unknown name|Unexpected fields")
_NO_ROUTE = "can handle the requested parameters"
"""OpenRouter's words, with a 404, when no route takes all the fields. It does not say which."""
_NOT_TAKEN = re.compile(
    r"unsupported|(not|n't) (be )?(support|permit|allow|accept|available|recogni)|unavailable"
    r"|deprecated|unknown|unrecogni|unexpected|extra_forbidden|invalid|may only be|must be"
    r"|cannot be disabled",
    re.IGNORECASE,
)
_TOO_LARGE = re.compile(r"too (large|long|big)|at most|less than|exceed|range")
"""A token cap that is refused for its size would be refused under its other name too."""
_NEAR = 80
"""Characters between a field's name and the words that refuse it."""


class RejectedError(ItemError):
    """The server would not take this request, as with a 400, 413 or 422."""


class RefusedFieldError(ItemError):
    """The server would not take a field that every request has."""

    def __init__(self, message: str, field: str) -> None:
        super().__init__(message)
        self.field = field


class _Part(BaseModel):
    type: str = "text"
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None

    @property
    def text(self) -> str:
        """Some servers file the whole reply under thinking, if the model never marked its end."""
        content = self.content or ""
        if not isinstance(content, str):
            content = "".join(part.text for part in content if part.type.endswith("text"))
        texts = (content, self.reasoning_content, self.reasoning)
        return next((text for text in texts if isinstance(text, str) and text.strip()), "")


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    native_finish_reason: str | None = None
    error: Any = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] | None
    model: str | None = None
    usage: _Usage | None = None


def parsed(text: str) -> Any:
    """A body as JSON, or as it is if it is none. Gemini wraps its errors in an array."""
    try:
        body = json.loads(text)
    except ValueError:
        return text
    return body[0] if isinstance(body, list) and body else body


def read_reply(status: int, headers: Mapping[str, str], body: Any, sent: Collection[str]) -> Reply:
    """`sent` names the fields of the request. Anything less than a whole reply raises an error."""
    if status != 200 or (isinstance(body, dict) and body.get("error")):
        raise error_for(status, headers, body, sent)
    try:
        completion = _Completion.model_validate(body)
    except ValidationError:
        raise PassingError(f"The response is not a chat completion: {str(body)[:120]!r}") from None
    choice = completion.choices[0] if completion.choices else _Choice()
    if choice.error:
        raise error_for(status, headers, choice.error, sent)
    usage = completion.usage or _Usage()
    written = usage.completion_tokens
    if usage.total_tokens and usage.prompt_tokens:  # Gemini counts thinking in the total alone.
        written = usage.total_tokens - usage.prompt_tokens
    return Reply(_whole_text(choice), completion.model or "", usage.prompt_tokens, written)


def _whole_text(choice: _Choice) -> str:
    message = choice.message or _Message()
    ending = (choice.finish_reason or "stop").lower()
    if message.refusal or ending.startswith(("content_filter", "refusal")):
        raise ItemError(f"The model refused: {message.refusal or ending!r}")
    if _CUT_SHORT.search(f"{ending} {choice.native_finish_reason}".lower()):
        raise ItemError(
            "The reply was cut short at the token cap. If the model thinks before it answers, set "
            "--reasoning-effort, or raise max_tokens in an --instrument file."
        )
    if ending not in _FINISHED:
        kind = PassingError if ending in {"error", "abort"} else ItemError
        raise kind(f"The reply ended with {ending!r} before it was complete.")
    if not message.text:
        raise ItemError("The reply is empty.")
    return message.text


def error_for(
    status: int, headers: Mapping[str, str], body: Any, sent: Collection[str] = ()
) -> StreetdiffError:
    error = (body.get("error") if isinstance(body, dict) else None) or body
    details = error if isinstance(error, dict) else {"message": error}
    if status == 200:  # OpenRouter has already sent its status when generation fails.
        code = str(details.get("code"))
        status = int(code) if code.isdecimal() else 502
    said, whole = _words(details), json.dumps(error)
    heard = f"HTTP {status}: {said[:300]!r}"
    if status == 403 and _MODERATION.search(whole):
        return ItemError(f"The provider refused this image ({heard}).")
    if status == 402 or _NO_CREDIT.search(whole):
        spent = "out of credit, or at its spend limit or daily quota"
        return RunStoppedError(f"The account is {spent} ({heard}).")
    if status == 401 or _BAD_KEY.search(whole):
        # The server's words are left out: they often quote part of the key.
        advice = f"Check {KEY_VARIABLE}, or if that is not set, the provider's own variable."
        return RunStoppedError(f"The server refused the key (HTTP {status}). {advice}")
    if status == 403:  # Such as for a model that the account may not use, or a country.
        return RunStoppedError(f"The server refused access ({heard}).")
    if _NO_ROUTE in said:
        field = "temperature" if "temperature" in sent else "one of the fields"
        return RefusedFieldError(f"No route to the model takes {field} ({heard}).", field)
    if status in {404, 405} or 300 <= status < 400:
        advice = "Check --vlm and --vlm-url."
        return RunStoppedError(f"There is no such model or address ({heard}). {advice}")
    if status in {408, 409, 429} or status >= 500:
        if "Request too large" in said:  # OpenAI's 429 for one that no wait would let through.
            return RejectedError(f"The server rejected the request ({heard}).")
        delay = _RETRY_DELAY.search(whole)
        wait_s = retry_after_s(headers) or (float(delay[1]) if delay else 0)
        busy = ThrottledError if status == 429 else PassingError
        return busy(f"The server is busy or failing ({heard}).", wait_s)
    if named := _refused_field(said, details.get("param"), sent):
        return RefusedFieldError(f"The server does not take {named} ({heard}).", named)
    kind = RunStoppedError if _BAD_FIELD.search(whole) else RejectedError
    return kind(f"The server rejected the request ({heard}).")


def _words(error: Mapping[str, Any]) -> str:
    """What the server said, less any copy of the request, which would name every field."""
    said = error.get("message") or error.get("detail") or error
    if isinstance(said, list):  # Pydantic's errors, from a server that is built on it.
        said = [(one.get("loc"), one.get("msg")) if isinstance(one, dict) else one for one in said]
    metadata = error.get("metadata")
    upstream = metadata.get("raw", "") if isinstance(metadata, dict) else ""
    return re.sub(r"""['"]input['"]: [{\[].*""", "", f"{said} {upstream}").strip()


def _refused_field(said: str, param: object, sent: Collection[str]) -> str | None:
    """Of several that are named, the first: "'max_tokens' is not supported. Use ..."."""
    if "response_format" in sent and _NOT_TAKEN.search(said):
        if re.search(r"\bminimum\b|\bmaximum\b", said) and re.search("integer|schema", said):
            return BOUNDS
        said = re.sub(r"json_schema|[Ss]tructured outputs?", "response_format", said)
    fields = {*sent} - {"model", "messages"}
    if _TOO_LARGE.search(said):
        fields -= {"max_tokens", "max_completion_tokens"}
    for word in re.finditer(r"\w+", said):
        around = said[max(0, word.start() - _NEAR) : word.end() + _NEAR]
        if (name := word[0].lower()) in fields and _NOT_TAKEN.search(around):
            return name
    return str(param) if str(param) in fields and _NOT_TAKEN.search(said) else None
