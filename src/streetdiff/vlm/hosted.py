"""The back end for any OpenAI-compatible server."""

import json
import random
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from enum import Enum, auto
from functools import cache
from typing import Any

import openai
from pydantic import BaseModel, ValidationError

from streetdiff.engine.http import size_limit
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.instrument import Generation
from streetdiff.vlm.meter import NOT_ASKED, RateLimiter
from streetdiff.vlm.providers import KEY_VARIABLE, Endpoint
from streetdiff.vlm.questions import Chat, Reply, YesNo, data_url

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


BACKOFF_S = (0.5, 2.0, 6.0)
"""The wait before each retry, less up to a quarter so that threads do not retry in step."""
LONGEST_WAIT_S = 120
"""A server that asks for more has a quota to reset, and the run is better resumed later."""
UNANSWERED_LIMIT = 8
"""After giving up on this many requests in a row, take the server to be down."""
MAX_REPLY_MB = 4
"""About a million tokens, which is more than any model writes at once."""
_SHORTEST_SECRET = 8
"""Shorter keys are placeholders such as "EMPTY", and blanking them would damage replies."""


@dataclass(frozen=True)
class HostedBackend:
    endpoint: Endpoint
    generation: Generation
    meter: RateLimiter
    threads: int
    timeout_s: float

    @property
    def name(self) -> str:
        return self.endpoint.name

    def identity(self, wording: Chat | YesNo) -> object:
        """The address is left out, so that paid replies survive a server's move."""
        return self.endpoint.model, self._generation(wording)

    def image_tokens(self, size: tuple[int, int]) -> int:
        return self.endpoint.provider.image_tokens(*size)

    def reply(self, wording: Chat | YesNo, pictures: Sequence[Picture], replicate: int) -> Reply:
        self.meter.refuse_if_stopped()
        key = self.endpoint.key()
        request = self._request(wording, pictures, replicate)
        for delay_s in (0, *BACKOFF_S):
            self.meter.admit(delay_s * random.uniform(0.75, 1))
            outcome = self._post(request, key)
            if isinstance(outcome, Reply):
                self.meter.note_answer(received=True)
                return outcome
            if outcome.remedy is Remedy.SKIP:
                self.meter.note_answer(received=True)
                raise ItemError(outcome.cause)
            if outcome.remedy is Remedy.STOP:
                raise self._stop(outcome.cause)
            if outcome.wait_s and outcome.wait_s > LONGEST_WAIT_S:
                minutes = outcome.wait_s / 60
                raise self._stop(f"{outcome.cause} It asks for a wait of {minutes:.0f} minutes.")
            self.meter.hold(outcome.wait_s or 0)
        assert isinstance(outcome, Fault)
        self.meter.note_answer(received=False)
        if self.meter.unanswered >= UNANSWERED_LIMIT:
            self._stop(f"{UNANSWERED_LIMIT} requests in a row went unanswered. {outcome.cause}")
        raise ItemError(f"{outcome.cause} It was tried {1 + len(BACKOFF_S)} times.")

    def _stop(self, reason: str) -> ItemError:
        self.meter.stop(f"{self.name} at {self.endpoint.host}: {reason}")
        return ItemError(NOT_ASKED)

    def _generation(self, wording: Chat | YesNo) -> dict[str, Any]:
        assert isinstance(wording, Chat), "only a local model is read by token probabilities"
        return self.endpoint.provider.generation(
            self.endpoint.model, self.generation.temperature, self.generation.cap(wording)
        )

    def _request(
        self, wording: Chat | YesNo, pictures: Sequence[Picture], replicate: int
    ) -> dict[str, Any]:
        assert isinstance(wording, Chat)
        content: list[dict[str, Any]] = []
        for number, picture in enumerate(pictures, start=1):
            if len(pictures) > 1:
                content.append({"type": "text", "text": f"Image {number}:"})
            content.append({"type": "image_url", "image_url": {"url": data_url(picture)}})
        content.append({"type": "text", "text": wording.prompt})
        request = {"model": self.endpoint.model, "messages": [{"role": "user", "content": content}]}
        fields = self._generation(wording)
        if wording.schema:
            schema = {"name": "answer", "strict": True, "schema": wording.schema}
            fields["response_format"] = {"type": "json_schema", "json_schema": schema}
        if self.endpoint.provider.takes_seed:
            fields["seed"] = replicate
        return request | fields

    def _post(self, request: dict[str, Any], key: str | None) -> Reply | Fault:
        client = _client(self.endpoint.url, key, self.timeout_s)
        status, headers = 200, {}
        try:
            text = client.post("/chat/completions", body=request, cast_to=str)
        except openai.APIStatusError as error:
            reply = error.response
            status, headers, text = reply.status_code, dict(reply.headers), reply.text
        except openai.APITimeoutError:
            return Fault(f"No reply came within {self.timeout_s:g} s.", Remedy.RETRY)
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, ItemError):  # From the hook that limits the size.
                raise error.__cause__ from None
            cause = type(error.__cause__).__name__
            return Fault(f"The connection to {self.endpoint.host} failed ({cause}).", Remedy.RETRY)
        if key and len(key) >= _SHORTEST_SECRET:
            text = text.replace(key, "[key]")
        return read_response(status, headers, text)


@cache
def _client(url: str, key: str | None, timeout_s: float) -> openai.OpenAI:
    """Left to itself, the library would send the OPENAI_* credentials to whatever host it has."""
    key = key or "none"
    headers: dict[str, Any] = {"Authorization": f"Bearer {key}"}
    if not url.startswith("https://api.openai.com/"):
        headers |= {"OpenAI-Organization": openai.Omit(), "OpenAI-Project": openai.Omit()}
    return openai.OpenAI(
        base_url=url,
        api_key=key,
        default_headers=headers,
        timeout=timeout_s,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(
            follow_redirects=False, event_hooks={"response": [size_limit(MAX_REPLY_MB)]}
        ),
    )
