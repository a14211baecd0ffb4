"""A chat server's response, read as a whole reply or as the error that says what to do next."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError

from streetdiff.engine.http import PassingError, ThrottledError, retry_after_s
from streetdiff.errors import ItemError, RunStoppedError, StreetdiffError
from streetdiff.vlm.fields import BOUNDS
from streetdiff.vlm.providers import KEY_VARIABLE
from streetdiff.vlm.questions import Reply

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
