"""The two Batch APIs: OpenAI's, which Azure and others share, and Anthropic's."""

import json
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote
from uuid import uuid4

from streetdiff.engine.http import PassingError, RateLimiter, with_retries
from streetdiff.engine.progress import notice
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.vlm import hosted
from streetdiff.vlm.completions import error_for, parsed
from streetdiff.vlm.providers import PROVIDERS

T = TypeVar("T")

MAX_RESULTS_MB = 500
UPLOAD_WAIT_S = 1800
"""How long a run waits for the provider to process an upload."""
_UNPROCESSED = frozenset({"pending", "running", "notrunning"})
_CLOCK_ERROR_S = 300
"""How far this machine's clock may be ahead of the provider's."""


@dataclass
class Batch:
    keys: list[str]
    """Of the requests that are not yet collected. Each is its request's `custom_id`."""
    id: str | None = None
    """None until the provider has confirmed the batch."""
    file_id: str | None = None
    file_name: str = field(default_factory=lambda: f"streetdiff-{uuid4().hex}.jsonl")
    """An upload whose confirmation was lost is found by it."""
    prepared_at: float = field(default_factory=time.time)
    closed: bool = False
    """The provider has nothing more to give: the replies to any `keys` are in the store."""
    leftovers: list[str] = field(default_factory=list)
    """The API's paths of what a closed batch still has on the provider."""


@dataclass(frozen=True)
class Ended:
    state: str
    """Such as completed, expired or cancelled."""
    responses: Mapping[str, tuple[int, Any]] = field(default_factory=dict)
    """The status and body that a chat completion would have had, by key."""
    failure: str = ""
    """Why the provider would not run the batch at all."""
    leftovers: Sequence[str] = ()
    """The API's paths of what holds the results."""

    def response(self, key: str) -> tuple[int, Any]:
        if key in self.responses:
            return self.responses[key]
        if self.failure:
            raise RunStoppedError(
                f"The batch failed: {self.failure[:300]!r}. If it was too large for the account's "
                "queue, send it in parts with --max-calls."
            )
        kind = ItemError if self.state == "cancelled" else PassingError
        raise kind(f"Its batch ended with no reply to it ({self.state}).")


class UploadPendingError(RunStoppedError):
    """The upload is sound, and a later run can use it."""


class _GoneError(RunStoppedError):
    """A 404. Providers delete a batch's results after about a month."""


class BatchApi(ABC):
    path: str

    def __init__(self, backend: hosted.HostedBackend) -> None:
        self._backend = backend
        self._limiter = RateLimiter()  # These calls are free, and no part of --max-calls.

    @abstractmethod
    def line(self, key: str, body: Mapping[str, Any]) -> Mapping[str, Any]:
        """A chat completion's request, as this API takes it."""

    def upload(self, batch: Batch, lines: Path) -> str | None:
        """The id of the requests' file, if this API takes them as one."""
        return None

    def find_upload(self, batch: Batch) -> str | None:
        """The id of the batch's file, if it arrived and is still there."""
        return None

    def uploaded(self, batch: Batch) -> list[str]:
        """The path of the batch's file, if it has one."""
        return [_file_path(batch.file_id)] if batch.file_id else []

    def delete(self, path: str) -> None:
        with suppress(_GoneError):
            self._retried(lambda: self._text("DELETE", path))

    def create(self, batch: Batch, lines: Path, known: Collection[str | None]) -> str:
        """The id of the new batch."""
        return self._made_once(
            lambda: str(self._json("POST", self.path, **self._creation(batch, lines))["id"]),
            lambda: self._find(batch, known),
        )

    def find(self, batch: Batch, known: Collection[str | None]) -> str | None:
        """The id of the batch, if it was ever created. It is none of those `known`."""
        return self._retried(lambda: self._find(batch, known))

    def poll(self, batch: Batch) -> int | Ended:
        """The number of requests answered so far, or the results."""
        path = f"{self.path}/{quote(str(batch.id), safe='')}"
        try:
            state = self._retried(lambda: self._json("GET", path))
        except _GoneError:
            return Ended("the provider no longer has it")
        try:
            return self._retried(lambda: self._progress(batch, path, state))
        except _GoneError:
            return Ended("its results were deleted")

    @abstractmethod
    def _creation(self, batch: Batch, lines: Path) -> Mapping[str, Any]: ...

    @abstractmethod
    def _is_same(self, batch: Batch, listed: Mapping[str, Any]) -> bool: ...

    @abstractmethod
    def _progress(self, batch: Batch, path: str, state: Mapping[str, Any]) -> int | Ended: ...

    def _headers(self) -> Mapping[str, str]:
        return self._backend.endpoint.headers()

    def _find(self, batch: Batch, known: Collection[str | None]) -> str | None:
        latest = self._json("GET", self.path, "limit=100")["data"]
        same = (one["id"] for one in latest if one["id"] not in known and self._is_same(batch, one))
        return next(same, None)

    def _made_once(self, make: Callable[[], str], find: Callable[[], str | None]) -> str:
        """A request that seemed to fail may have made its object, so a retry looks for it first."""
        tried = False

        def attempt() -> str:
            nonlocal tried
            if tried and (found := find()):
                return found
            tried = True
            return make()

        return self._retried(attempt)

    def _retried(self, request: Callable[[], T]) -> T:
        def checked() -> T:
            try:
                return request()
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise PassingError(f"The response is not a Batch API's ({error!r}).") from None

        return with_retries(
            checked, self._limiter, attempts=hosted.ATTEMPTS, first_wait_s=hosted.FIRST_WAIT_S
        )

    def _text(self, method: str, path: str, query: str = "", **content: Any) -> str:
        url = self._backend.endpoint.address(path, query)
        response, text = self._backend.send(method, url, self._headers(), MAX_RESULTS_MB, **content)
        if response.status_code == 404:
            raise _GoneError(f"It has no {path} (HTTP 404), and so perhaps no Batch API.")
        if not response.is_success:
            raise error_for(response.status_code, response.headers, parsed(text))
        return text

    def _json(self, method: str, path: str, query: str = "", **content: Any) -> Any:
        return json.loads(self._text(method, path, query, **content))

    def _lines(self, path: str) -> Iterator[Any]:
        """Only a newline ends a line: JSON strings may hold what `splitlines` would split at."""
        return (json.loads(line) for line in self._text("GET", path).split("\n") if line.strip())


class OpenAiBatches(BatchApi):
    path = "/batches"

    def __init__(self, backend: hosted.HostedBackend) -> None:
        super().__init__(backend)
        self._files: dict[str | None, Mapping[str, Any]] = {}
        """What the provider last said of each upload."""

    @property
    def _route(self) -> str:
        on_azure = self._backend.endpoint.provider.name == "azure"
        return "/chat/completions" if on_azure else "/v1/chat/completions"

    def line(self, key: str, body: Mapping[str, Any]) -> Mapping[str, Any]:
        return {"custom_id": key, "method": "POST", "url": self._route, "body": body}

    def upload(self, batch: Batch, lines: Path) -> str:
        def send() -> str:
            with lines.open("rb") as file:
                form, files = {"purpose": "batch"}, {"file": (batch.file_name, file)}
                return self._noted(self._json("POST", "/files", data=form, files=files))

        return self._made_once(send, lambda: self._find_upload(batch))

    def find_upload(self, batch: Batch) -> str | None:
        with suppress(_GoneError):
            return self._retried(lambda: self._find_upload(batch))
        return None

    def create(self, batch: Batch, lines: Path, known: Collection[str | None]) -> str:
        """Azure checks an upload first, and refuses a batch on it until that is done."""
        waited_s, wait_s = 0.0, hosted.FIRST_WAIT_S
        while (status := str(self._files[batch.file_id].get("status")).lower()) in _UNPROCESSED:
            if waited_s > UPLOAD_WAIT_S:
                raise UploadPendingError(
                    f"Its upload is still {status} after {waited_s / 60:.0f} minutes. Run the "
                    "command again later: it goes on with the same upload."
                )
            if not waited_s:
                notice("Waiting for the provider to process the upload.")
            time.sleep(wait_s)
            waited_s, wait_s = waited_s + wait_s, min(1.5 * wait_s, 30)
            self._retried(lambda: self._find_upload(batch))
        if status in {"error", "failed"}:
            reason = str(self._files[batch.file_id].get("status_details"))
            raise RunStoppedError(f"The provider could not process the upload: {reason[:300]!r}.")
        return super().create(batch, lines, known)

    def _find_upload(self, batch: Batch) -> str | None:
        if batch.file_id:
            return self._noted({"id": batch.file_id} | self._json("GET", _file_path(batch.file_id)))
        files = self._json("GET", "/files", "purpose=batch")["data"]
        return next((self._noted(f) for f in files if f.get("filename") == batch.file_name), None)

    def _noted(self, file: Mapping[str, Any]) -> str:
        self._files[str(file["id"])] = file
        return str(file["id"])

    def _creation(self, batch: Batch, lines: Path) -> Mapping[str, Any]:
        body = {"input_file_id": batch.file_id, "endpoint": self._route, "completion_window": "24h"}
        return {"json": body}

    def _is_same(self, batch: Batch, listed: Mapping[str, Any]) -> bool:
        return batch.file_id is not None and listed.get("input_file_id") == batch.file_id

    def _progress(self, batch: Batch, path: str, state: Mapping[str, Any]) -> int | Ended:
        status = state["status"].replace("canceled", "cancelled")
        if status not in {"completed", "failed", "expired", "cancelled"}:
            return int((state.get("request_counts") or {}).get("completed") or 0)
        responses = {}
        files = [_file_path(state[f]) for f in ("error_file_id", "output_file_id") if state.get(f)]
        for file in files:
            for line in self._lines(f"{file}/content"):
                if response := line.get("response"):  # One that expired has only an error.
                    body = response.get("body") or {"error": line.get("error")}
                    responses[line["custom_id"]] = response["status_code"], body
        errors = (state.get("errors") or {}).get("data") or [{}]
        failure = str(errors[0].get("message") or "no reason was given") * (status == "failed")
        return Ended(status, responses, failure, files)


class AnthropicBatches(BatchApi):
    """It takes only Anthropic's own Messages API, so requests and replies are translated."""

    path = "/messages/batches"

    def line(self, key: str, body: Mapping[str, Any]) -> Mapping[str, Any]:
        (message,) = body["messages"]
        # Its chat completions ignore an effort, and both ways must be the same instrument.
        params = {k: v for k, v in body.items() if k not in {"response_format", "reasoning_effort"}}
        params["messages"] = [message | {"content": [*map(_as_block, message["content"])]}]
        if schema := body.get("response_format", {}).get("json_schema", {}).get("schema"):
            form = {"format": {"type": "json_schema", "schema": schema}}
            params["output_config"] = form | params.get("output_config", {})
        return {"custom_id": key, "params": params}

    def _headers(self) -> Mapping[str, str]:
        return {
            "x-api-key": self._backend.endpoint.key() or "none",
            "anthropic-version": "2023-06-01",
            "content-type": "application/json",
        }

    def _creation(self, batch: Batch, lines: Path) -> Mapping[str, Any]:
        return {"content": b'{"requests":[%b]}' % lines.read_bytes().strip().replace(b"\n", b",")}

    def _is_same(self, batch: Batch, listed: Mapping[str, Any]) -> bool:
        """A batch carries no label. Taking another for it only costs a wait: replies have keys."""
        created_at = datetime.fromisoformat(listed["created_at"]).timestamp()
        size = sum(listed["request_counts"].values())
        return size == len(batch.keys) and created_at > batch.prepared_at - _CLOCK_ERROR_S

    def _progress(self, batch: Batch, path: str, state: Mapping[str, Any]) -> int | Ended:
        if state["processing_status"] != "ended":
            return int(state["request_counts"]["succeeded"])
        responses, lines = {}, list(self._lines(f"{path}/results"))
        for line in lines:
            result = line["result"]
            if result["type"] == "succeeded":
                responses[line["custom_id"]] = 200, _as_completion(result["message"])
            elif result["type"] == "errored":
                invalid = "invalid_request_error" in json.dumps(result["error"])
                responses[line["custom_id"]] = 400 if invalid else 500, result["error"]
        ending = "cancelled" if state.get("cancel_initiated_at") else "expired"
        # One that `_is_same` mistook for this batch is someone else's, and not ours to delete.
        ours = not {line["custom_id"] for line in lines}.isdisjoint(batch.keys)
        return Ended(ending, responses, leftovers=[path] * ours)


def _file_path(file_id: str) -> str:
    return f"/files/{quote(file_id, safe='')}"


def _as_block(part: Mapping[str, Any]) -> Mapping[str, Any]:
    if part["type"] == "text":
        return part
    media_type, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _as_completion(message: Mapping[str, Any]) -> Mapping[str, Any]:
    choice = {"message": {"content": message["content"]}, "finish_reason": message["stop_reason"]}
    used = message["usage"]
    usage = {"prompt_tokens": used["input_tokens"], "completion_tokens": used["output_tokens"]}
    return {"model": message["model"], "choices": [choice], "usage": usage}


def batch_api(backend: hosted.HostedBackend) -> BatchApi:
    kind = backend.endpoint.provider.batches
    if kind is None:
        having = ", ".join(name for name, provider in PROVIDERS.items() if provider.batches)
        raise InputError(
            f"--batch cannot be used with {backend.name}. It works with {having}, and with a "
            "server at --vlm-url that has OpenAI's Batch API."
        )
    return OpenAiBatches(backend) if kind == "openai" else AnthropicBatches(backend)
