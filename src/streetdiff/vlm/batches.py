"""Asking through a Batch API, at half the price.

A batch is noted in the store before it is uploaded, and stays noted until its replies are stored
and its files are deleted from the provider. So a run that is killed at any point finds its batches
again, pays for none twice, and leaves no photograph behind.
"""

import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from pydantic import TypeAdapter

from streetdiff.engine.files import naming_disk
from streetdiff.engine.http import PassingError
from streetdiff.engine.progress import notice, warn
from streetdiff.engine.stage import Done, Failed, content_key
from streetdiff.engine.store import StageStore
from streetdiff.errors import ItemError, RunStoppedError
from streetdiff.vlm.batch_apis import Batch, BatchApi, Ended, UploadPendingError, batch_api
from streetdiff.vlm.completions import RefusedFieldError, RequestFields, read_reply
from streetdiff.vlm.hosted import AskServer, HostedBackend
from streetdiff.vlm.questions import NOT_ASKED, Exchange, Request

MAX_REQUESTS = 10_000
MAX_MB = 100
"""Within every provider's limits on one batch, the tightest of which are 50,000 and 200 MB."""
ATTEMPTS = 2
"""Batches that one run sends a request in. Each may take a day."""
FIRST_POLL_S, LONGEST_POLL_S = 1.0, 60.0

_Outcome: TypeAlias = Done[Request, Exchange] | Failed[Request]
_NOTED = TypeAdapter(dict[str, list[Batch]])


def pending_keys(backend: HostedBackend) -> set[str]:
    """Of the requests that an earlier run submitted, and did not collect."""
    return {key for batch in _noted(backend) for key in batch.keys}


def _notes_key(backend: HostedBackend) -> str:
    return backend.key_of("batches")


def _response_key(key: str) -> str:
    return content_key("batch response", key)


def _noted(backend: HostedBackend) -> list[Batch]:
    text = backend.store.get(_notes_key(backend))
    return _NOTED.validate_json(text)["batches"] if text else []


def in_batches(stage: AskServer, requests: Iterable[Request]) -> Iterator[_Outcome]:
    """As `running.run`. The cached outcomes come at once, and the others as their batches end."""
    backend, attempts_left = stage.backend, ATTEMPTS
    cache = StageStore(stage, backend.store)
    while True:
        wanted: dict[str, list[Request]] = defaultdict(list)
        for request in requests:
            if isinstance(found := cache.look_up(request), str):
                wanted[found].append(request)
            else:
                yield found
        if not wanted and all(batch.closed and not batch.leftovers for batch in _noted(backend)):
            return
        attempts_left -= 1
        this_round = _Round(
            stage, batch_api(backend), backend.fields, wanted, last=attempts_left <= 0
        )
        yield from this_round.run()
        if not (requests := this_round.again):
            return
        attempts_left += backend.fields != this_round.fields  # A refusal uses up no attempt.


@dataclass
class _Round:
    """Submits each request that is not pending already, and waits for all the batches."""

    stage: AskServer
    api: BatchApi
    fields: RequestFields
    wanted: dict[str, list[Request]]
    """Those that have no outcome yet, by key."""
    last: bool
    again: list[Request] = field(default_factory=list)
    _batches: list[Batch] = field(default_factory=list)

    def run(self) -> Iterator[_Outcome]:
        backend = self.stage.backend
        self._batches = _noted(backend)
        try:
            self._resume()
            yield from self._submit()
        except (ItemError, RunStoppedError) as error:
            backend.stop(f"A batch could not be submitted. {error}")
        try:
            yield from self._collect()
        except (ItemError, RunStoppedError) as error:
            backend.stop(f"{error} Run the command again to collect the batches that are pending.")
        self._clear_up()
        for key in list(self.wanted):
            yield from self._failed(key, NOT_ASKED)

    @property
    def _ids(self) -> set[str | None]:
        return {batch.id for batch in self._batches}

    def _resume(self) -> None:
        """A run may have died between noting a batch and hearing its id."""
        unconfirmed = [one for one in self._batches if one.id is None and not one.closed]
        for batch in unconfirmed if self.wanted else ():
            if self._confirm(batch):
                continue
            if not (batch.file_id and self.wanted.keys() >= set(batch.keys)):
                self._close(batch)
                continue
            with self._closed_if_refused(batch):
                for _ in batch.keys:
                    self.stage.backend.limiter.spend()
                batch.id = self.api.create(batch, Path(batch.file_name), self._ids)
            self._note()

    def _confirm(self, batch: Batch) -> bool:
        """Whether the provider has the batch. If not, find out whether it has the upload."""
        batch.id = self.api.find(batch, self._ids)
        if batch.id is None:
            batch.file_id = self.api.find_upload(batch)
        self._note()
        return batch.id is not None

    def _submit(self) -> Iterator[_Outcome]:
        pending = {key for batch in self._batches for key in batch.keys}
        unsent = (key for key in list(self.wanted) if key not in pending)
        while not self.stage.backend.limiter.stopped:
            with tempfile.TemporaryDirectory() as scratch:
                path, batch = Path(scratch, "requests.jsonl"), Batch([])
                yield from self._fill(batch, path, unsent)
                if not batch.keys:
                    return
                self._batches.append(batch)
                self._note()
                with self._closed_if_refused(batch):
                    batch.file_id = self.api.upload(batch, path)
                    self._note()
                    batch.id = self.api.create(batch, path, self._ids)
                self._note()

    @contextmanager
    def _closed_if_refused(self, batch: Batch) -> Iterator[None]:
        """A request that failed may have made the batch all the same, so that is checked first."""
        try:
            yield
        except UploadPendingError:
            raise
        except (ItemError, RunStoppedError):
            with suppress(ItemError, RunStoppedError):
                if not self._confirm(batch):
                    self._close(batch)
            raise

    def _fill(self, batch: Batch, path: Path, unsent: Iterator[str]) -> Iterator[_Outcome]:
        """Write requests until the batch is full. Yields those whose pictures cannot be read."""
        with naming_disk(path), path.open("wb") as file:
            for key in unsent:
                request = self.wanted[key][0]
                chat = request.chat
                try:
                    body = self.fields.body(chat, request.pictures, request.replicate)
                    self.stage.backend.limiter.spend()
                except ItemError as error:
                    yield from self._failed(key, str(error))
                    continue
                except RunStoppedError:  # What the budget allowed is still sent.
                    return
                file.write(json.dumps(self.api.line(key, body)).encode() + b"\n")
                batch.keys.append(key)
                if len(batch.keys) == MAX_REQUESTS or file.tell() > MAX_MB * 1e6:
                    return

    def _collect(self) -> Iterator[_Outcome]:
        waiting = [one for one in self._batches if one.id and self.wanted.keys() & one.keys]
        wait_s, shown = FIRST_POLL_S, ""
        while waiting:
            answered = 0
            for batch in list(waiting):
                if isinstance(state := self._poll(batch), Ended):
                    waiting.remove(batch)
                    yield from self._settle(batch, state)
                else:
                    answered += state
            if not waiting:
                return
            progress = f"{answered:,} of {sum(len(batch.keys) for batch in waiting):,}"
            if progress != shown:
                notice(
                    f"{self.stage.title}: {progress} in pending batches are answered. That can "
                    "take a day: it is safe to stop, and run the same command later."
                )
            time.sleep(wait_s)
            wait_s, shown = min(1.5 * wait_s, LONGEST_POLL_S), progress

    def _poll(self, batch: Batch) -> int | Ended:
        if not batch.closed:
            return self.api.poll(batch)
        kept = {key: self.stage.backend.store.get(_response_key(key)) for key in batch.keys}
        return Ended("collected", {key: json.loads(text) for key, text in kept.items() if text})

    def _settle(self, batch: Batch, ended: Ended) -> list[_Outcome]:
        """Responses that this stream has no request for are kept as they are, for one that has."""
        store, asked = self.stage.backend.store, self.wanted.keys() & batch.keys
        outcomes = [one for key in batch.keys if key in asked for one in self._read(key, ended)]
        unread = (key for key in batch.keys if key not in asked and key in ended.responses)
        others = [key for key in unread if not store.get(key)]
        for key in others:
            store.put(_response_key(key), json.dumps(ended.responses[key]))
        self._close(batch, others, ended.leftovers)
        return outcomes

    def _close(self, batch: Batch, keys: Iterable[str] = (), results: Iterable[str] = ()) -> None:
        if not batch.closed:
            batch.leftovers = [*self.api.uploaded(batch), *results]
        batch.keys, batch.closed = list(keys), True
        self._note()
        with suppress(ItemError, RunStoppedError):  # `_clear_up` tries again, and says so.
            self._delete_leftovers(batch)

    def _delete_leftovers(self, batch: Batch) -> None:
        while batch.leftovers:
            self.api.delete(batch.leftovers[0])
            del batch.leftovers[0]
            self._note()

    def _clear_up(self) -> None:
        """Collect the batches that have ended and that nothing here waits for, and delete all."""
        for batch in self._batches:
            if batch.id and not batch.closed and self.wanted.keys().isdisjoint(batch.keys):
                with suppress(ItemError, RunStoppedError):
                    if isinstance(state := self.api.poll(batch), Ended):
                        self._settle(batch, state)
        try:
            for batch in self._batches:
                self._delete_leftovers(batch)
        except (ItemError, RunStoppedError) as error:
            left = ", ".join(path for batch in self._batches for path in batch.leftovers)
            warn(f"Warning: the provider did not delete {left}. {error} The next run tries again.")

    def _read(self, key: str, ended: Ended) -> Iterator[_Outcome]:
        backend, request = self.stage.backend, self.wanted[key][0]
        chat = request.chat
        exchange = None
        try:
            try:
                status, body = ended.response(key)
                reply = read_reply(status, {}, body, self.fields.sent(chat))
                exchange = backend.keep(request, self.fields, key, reply)
            except RefusedFieldError as refusal:
                backend.leave_out(refusal, self.fields)
        except RunStoppedError as error:
            backend.stop(error)
            yield from self._failed(key, NOT_ASKED)
        except ItemError as error:
            if self.last or not isinstance(error, PassingError):
                yield from self._failed(key, str(error))
        requests = self.wanted.pop(key, [])
        if exchange:
            yield from (Done(one, exchange, key, fresh=True) for one in requests)
        else:
            self.again += requests

    def _failed(self, key: str, cause: str) -> list[_Outcome]:
        return [Failed(request, cause) for request in self.wanted.pop(key)]

    def _note(self) -> None:
        backend = self.stage.backend
        noted = {"batches": [batch for batch in self._batches if batch.keys or batch.leftovers]}
        backend.store.put(_notes_key(backend), _NOTED.dump_json(noted).decode())
