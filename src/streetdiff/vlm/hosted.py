"""The back end for any OpenAI-compatible server."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import openai
from pydantic import BaseModel, ValidationError

from streetdiff.engine.http import (
    PassingError,
    RateLimiter,
    ThrottledError,
    retry_after_s,
    size_limit,
    with_retries,
)
from streetdiff.errors import ItemError, RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.instrument import Generation
from streetdiff.vlm.providers import KEY_VARIABLE, Endpoint
from streetdiff.vlm.questions import Chat, Reply, YesNo, data_url

_BAD_KEY = re.compile(r"API_KEY_INVALID|invalid_api_key|API key (not valid|expired)", re.IGNORECASE)
_NO_CREDIT = re.compile(r"insufficient_quota|billing_hard_limit|billing_not_active|PerDay")
_MODERATION = re.compile(r"moderation|flagged", re.IGNORECASE)
_BAD_FIELD = re.compile(r"unsupported_(parameter|value)|Unknown name|Unexpected fields")
_RETRY_DELAY = re.compile(r'"retryDelay": "([\d.]+)s"')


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


def read_response(status: int, headers: Mapping[str, str], text: str) -> Reply:
    try:
        body = json.loads(text)
    except ValueError:
        body = text
    if isinstance(body, list) and body:  # Gemini wraps its errors in an array.
        body = body[0]
    error = body.get("error") if isinstance(body, dict) else None
    if status != 200 or error:
        raise _fault(status, headers, error or body)
    try:
        completion = _Completion.model_validate(body)
    except ValidationError:
        raise PassingError(f"The response is not a chat completion: {text[:120]!r}") from None
    choice = completion.choices[0] if completion.choices else _Choice()
    if choice.error:
        raise _fault(status, headers, choice.error)
    return _reply(completion, choice)


def _reply(completion: _Completion, choice: _Choice) -> Reply:
    message = choice.message or _Message()
    ending = (choice.finish_reason or "stop").lower()
    content = message.content or ""
    text = content if isinstance(content, str) else "".join(part.text for part in content)
    if message.refusal or ending.startswith("content_filter"):
        raise ItemError(f"The model refused: {message.refusal or ending!r}")
    if ending == "length":
        raise ItemError(
            "The reply was cut short at the token cap. If the model thinks before it answers, "
            "raise max_tokens in an --instrument file."
        )
    if ending not in {"stop", "eos"}:
        kind = PassingError if ending in {"error", "abort"} else ItemError
        raise kind(f"The reply ended with {ending!r} before it was complete.")
    if not text.strip():
        raise ItemError("The reply is empty.")
    usage = completion.usage or _Usage()
    written = usage.completion_tokens
    if usage.total_tokens and usage.prompt_tokens:  # Gemini counts thinking in the total alone.
        written = usage.total_tokens - usage.prompt_tokens
    return Reply(text, completion.model or "", usage.prompt_tokens, written)


def _fault(status: int, headers: Mapping[str, str], error: Any) -> Exception:
    details = error if isinstance(error, dict) else {"message": error}
    if status == 200:  # OpenRouter has already sent its status when generation fails.
        code = str(details.get("code"))
        status = int(code) if code.isdecimal() else 502
    said = str(details.get("message") or details.get("detail") or error)
    heard = f"HTTP {status}: {said[:300]!r}"
    whole = json.dumps(error)
    if status == 403 and _MODERATION.search(whole):
        return ItemError(f"The provider refused this image ({heard}).")
    if status in {401, 403} or _BAD_KEY.search(whole):
        # The server's words are left out: they often quote part of the key.
        advice = f"Check {KEY_VARIABLE}, or if that is not set, the provider's own variable."
        return RunStoppedError(f"The server refused the key (HTTP {status}). {advice}")
    if status == 402 or _NO_CREDIT.search(whole):
        return RunStoppedError(f"The account is out of credit or daily quota ({heard}).")
    if status in {404, 405} or 300 <= status < 400:
        advice = "Check --vlm and --vlm-url."
        return RunStoppedError(f"There is no such model or address ({heard}). {advice}")
    if status in {408, 409, 429} or status >= 500:
        delay = _RETRY_DELAY.search(whole)
        wait_s = retry_after_s(headers) or (float(delay[1]) if delay else 0)
        busy = ThrottledError if status == 429 else PassingError
        return busy(f"The server is busy or failing ({heard}).", wait_s)
    kind = RunStoppedError if _BAD_FIELD.search(whole) else ItemError
    return kind(f"The server rejected the request ({heard}).")


ATTEMPTS = 4
FIRST_WAIT_S = 1.0
MAX_REPLY_MB = 4
"""About a million tokens, which is more than any model writes at once."""
_SHORTEST_SECRET = 8
"""Shorter keys are placeholders such as "EMPTY", and blanking them would damage replies."""


@dataclass(frozen=True)
class HostedBackend:
    endpoint: Endpoint
    generation: Generation
    limiter: RateLimiter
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
        self.limiter.refuse_if_stopped()
        key = self.endpoint.key()
        request = self._request(wording, pictures, replicate)
        try:
            return with_retries(
                lambda: self._post(request, key),
                self.limiter,
                attempts=ATTEMPTS,
                first_wait_s=FIRST_WAIT_S,
            )
        except RunStoppedError as error:
            self.limiter.stop(f"{self.name} at {self.endpoint.host}: {error}")
            raise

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

    def _post(self, request: dict[str, Any], key: str | None) -> Reply:
        client = _client(self.endpoint.url, key, self.timeout_s)
        status, headers = 200, {}
        try:
            text = client.post("/chat/completions", body=request, cast_to=str)
        except openai.APIStatusError as error:
            reply = error.response
            status, headers, text = reply.status_code, dict(reply.headers), reply.text
        except openai.APITimeoutError:
            raise PassingError(f"No reply came within {self.timeout_s:g} s.") from None
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, ItemError):  # From the hook that limits the size.
                raise error.__cause__ from None
            cause = type(error.__cause__).__name__
            raise PassingError(
                f"The connection to {self.endpoint.host} failed ({cause})."
            ) from None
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
