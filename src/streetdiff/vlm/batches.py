"""Asking through a Batch API, at half the price.

A batch is noted in the store before it is created, and stays noted until its replies are stored.
So a run that is killed at any point finds its batches again, and pays for none twice.
"""

import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from pydantic import TypeAdapter

from streetdiff.engine.http import PassingError
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Done, Failed, content_key
from streetdiff.engine.store import StageStore
from streetdiff.errors import ItemError, RunStoppedError
from streetdiff.vlm.batch_apis import Batch, BatchApi, Ended, batch_api
from streetdiff.vlm.cache import NOT_ASKED, Request
from streetdiff.vlm.fields import RequestFields
from streetdiff.vlm.hosted import AskServer, HostedBackend
from streetdiff.vlm.questions import Exchange
from streetdiff.vlm.responses import RefusedFieldError, read_reply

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
    return content_key("batches", backend.name)


def _noted(backend: HostedBackend) -> list[Batch]:
    text = backend.store.get(_notes_key(backend))
    return _NOTED.validate_json(text)["batches"] if text else []


def in_batches(stage: AskServer, requests: Iterable[Request]) -> Iterator[_Outcome]:
    """As `running.run`. The cached outcomes come at once, and the others as their batches end."""
    backend, attempts_left = stage.backend, ATTEMPTS
    api, cache = batch_api(backend), StageStore(stage, backend.store)
    while requests:
        wanted: dict[str, list[Request]] = defaultdict(list)
        for request in requests:
            if isinstance(found := cache.look_up(request), str):
                wanted[found].append(request)
            else:
                yield found
        if not wanted:
            return
        attempts_left -= 1
        this_round = _Round(stage, api, backend.fields, wanted, last=attempts_left <= 0)
        yield from this_round.run()
        requests = this_round.again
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
            self._find_unconfirmed()
            yield from self._submit()
        except (ItemError, RunStoppedError) as error:
            backend.stop(f"A batch could not be submitted. {error}")
        try:
            yield from self._collect()
        except (ItemError, RunStoppedError) as error:
            backend.stop(f"{error} Run the command again to collect the batches that are pending.")
        for key in list(self.wanted):
            yield from self._failed(key, NOT_ASKED)

    def _find_unconfirmed(self) -> None:
        """A run may have died after it asked for a batch, and before it heard the batch's id."""
        for batch in [batch for batch in self._batches if batch.id is None]:
            batch.id = self.api.find(batch, {other.id for other in self._batches})
            if batch.id is None:
                batch.keys = []
            self._note()

    def _submit(self) -> Iterator[_Outcome]:
        pending = {key for batch in self._batches for key in batch.keys}
        unsent = (key for key in list(self.wanted) if key not in pending)
        while not self.stage.backend.limiter.stopped:
            with tempfile.TemporaryDirectory() as scratch:
                path, batch = Path(scratch, "requests.jsonl"), Batch([])
                yield from self._fill(batch, path, unsent)
                if not batch.keys:
                    return
                self.api.prepare(batch, path)
                self._batches.append(batch)
                self._note()
                batch.id = self.api.create(batch, path, {other.id for other in self._batches})
                self._note()

    def _fill(self, batch: Batch, path: Path, unsent: Iterator[str]) -> Iterator[_Outcome]:
        """Write requests until the batch is full. Yields those whose pictures cannot be read."""
        with path.open("wb") as file:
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
                if isinstance(state := self.api.poll(batch), Ended):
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

    def _settle(self, batch: Batch, ended: Ended) -> Iterator[_Outcome]:
        """Keys that this stream has no request for stay noted, for the stream that has."""
        asked = self.wanted.keys() & batch.keys
        outcomes = [one for key in batch.keys if key in asked for one in self._read(key, ended)]
        batch.keys = [key for key in batch.keys if key not in asked and key in ended.responses]
        self._note()
        yield from outcomes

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
        noted = {"batches": [batch for batch in self._batches if batch.keys]}
        backend.store.put(_notes_key(backend), _NOTED.dump_json(noted).decode())
