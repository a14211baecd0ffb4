"""The back end for any OpenAI-compatible server."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import openai

from streetdiff.engine.replies import size_limit
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.images import data_url
from streetdiff.vlm.instrument import Generation
from streetdiff.vlm.meter import NOT_ASKED, Meter
from streetdiff.vlm.providers import Endpoint
from streetdiff.vlm.questions import Chat, Reply, YesNo
from streetdiff.vlm.responses import Fault, Remedy, read_response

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
    meter: Meter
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
