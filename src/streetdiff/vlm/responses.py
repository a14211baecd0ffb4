"""A chat server's HTTP response, as a reply or as a fault and what to do about it."""

import json
import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from typing import Any

from pydantic import BaseModel, ValidationError

from streetdiff.vlm.providers import KEY_VARIABLE
from streetdiff.vlm.questions import Reply

_BAD_KEY = re.compile(r"API_KEY_INVALID|invalid_api_key|API key (not valid|expired)", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_hard_limit|billing_not_active|PerDay")
_MODERATION = re.compile(r"moderation|flagged", re.IGNORECASE)
_BAD_FIELD = re.compile(r"unsupported_(parameter|value)|Unknown name|Unexpected fields")
_RETRY_DELAY = re.compile(r'"retryDelay": "([\d.]+)s"')


class Remedy(Enum):
    RETRY = auto()
    SKIP = auto()
    """This request cannot succeed now, but others may."""
    STOP = auto()
    """No request can succeed."""


@dataclass(frozen=True)
class Fault:
    cause: str
    remedy: Remedy
    wait_s: float | None = None
    """How long the server asked to be left alone."""


class _Part(BaseModel):
    text: str = ""


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None


class _Completion(BaseModel):
    choices: list[_Choice] | None
    model: str | None = None
    usage: _Usage | None = None


def read_response(status: int, headers: Mapping[str, str], text: str) -> Reply | Fault:
    try:
        body = json.loads(text)
    except ValueError:
        body = text
    if isinstance(body, list) and body:  # Gemini wraps its errors in an array.
        body = body[0]
    error = body.get("error") if isinstance(body, dict) else None
    if status != 200 or error:
        return _fault(status, headers, error or body)
    try:
        completion = _Completion.model_validate(body)
    except ValidationError:
        return Fault(f"The response is not a chat completion: {text[:120]!r}", Remedy.RETRY)
    choice = completion.choices[0] if completion.choices else _Choice()
    if choice.error:
        return _fault(status, headers, choice.error)
    return _reply(completion, choice)


def _reply(completion: _Completion, choice: _Choice) -> Reply | Fault:
    message = choice.message or _Message()
    ending = (choice.finish_reason or "stop").lower()
    content = message.content or ""
    text = content if isinstance(content, str) else "".join(part.text for part in content)
    if message.refusal or ending.startswith("content_filter"):
        return Fault(f"The model refused: {message.refusal or ending!r}", Remedy.SKIP)
    if ending == "length":
        return Fault(
            "The reply was cut short at the token cap. If the model thinks before it answers, "
            "raise max_tokens in an --instrument file.",
            Remedy.SKIP,
        )
    if ending not in {"stop", "eos"}:
        remedy = Remedy.RETRY if ending in {"error", "abort"} else Remedy.SKIP
        return Fault(f"The reply ended with {ending!r} before it was complete.", remedy)
    if not text.strip():
        return Fault("The reply is empty.", Remedy.SKIP)
    usage = completion.usage or _Usage()
    written = usage.completion_tokens
    if usage.total_tokens and usage.prompt_tokens:  # Gemini counts thinking in the total alone.
        written = usage.total_tokens - usage.prompt_tokens
    return Reply(text, completion.model or "", usage.prompt_tokens, written)


def _fault(status: int, headers: Mapping[str, str], error: Any) -> Fault:
    details = error if isinstance(error, dict) else {"message": error}
    if status == 200:  # OpenRouter has already sent its status when generation fails.
        code = str(details.get("code"))
        status = int(code) if code.isdecimal() else 502
    said = str(details.get("message") or details.get("detail") or error)
    heard = f"HTTP {status}: {said[:300]!r}"
    whole = json.dumps(error)
    if status == 403 and _MODERATION.search(whole):
        return Fault(f"The provider refused this image ({heard}).", Remedy.SKIP)
    if status in {401, 403} or _BAD_KEY.search(whole):
        # The server's words are left out: they often quote part of the key.
        advice = f"Check {KEY_VARIABLE}, or if that is not set, the provider's own variable."
        return Fault(f"The server refused the key (HTTP {status}). {advice}", Remedy.STOP)
    if status == 402 or _NO_CREDIT.search(whole):
        return Fault(f"The account is out of credit or daily quota ({heard}).", Remedy.STOP)
    if status in {404, 405} or 300 <= status < 400:
        advice = "Check --vlm and --vlm-url."
        return Fault(f"There is no such model or address ({heard}). {advice}", Remedy.STOP)
    if status in {408, 409, 429} or status >= 500:
        return Fault(
            f"The server is busy or failing ({heard}).", Remedy.RETRY, _wait_s(headers, whole)
        )
    remedy = Remedy.STOP if _BAD_FIELD.search(whole) else Remedy.SKIP
    return Fault(f"The server rejected the request ({heard}).", remedy)


def _wait_s(headers: Mapping[str, str], error: str) -> float | None:
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return float(milliseconds) / 1000
        if after := headers.get("retry-after"):
            is_date = ":" in after
            return (
                parsedate_to_datetime(after).timestamp() - time.time() if is_date else float(after)
            )
        delay = _RETRY_DELAY.search(error)
        return float(delay[1]) if delay else None
    except ValueError:
        return None
