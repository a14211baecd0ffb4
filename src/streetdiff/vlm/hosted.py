"""Asking a model on an OpenAI-compatible server, and keeping apart the replies of different ones.

A name does not identify a model. Two servers may give one name to different weights, and a provider
may move a name to a new version. So the store notes the origin of its replies.

Requests go through httpx, and not the openai and anthropic packages. Those add headers from the
environment whatever the host, and wrap the errors that our retries read. Undoing that takes more
code than the packages save.
"""

import json
import re
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import httpx
from pydantic import TypeAdapter

import streetdiff
from streetdiff.engine.http import PassingError, RateLimiter, size_limit, with_retries
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.vlm.completions import (
    SHAPE_THE_REPLY,
    RefusedFieldError,
    RejectedError,
    RequestFields,
    parsed,
    read_reply,
)
from streetdiff.vlm.instrument import Generation
from streetdiff.vlm.providers import PROVIDERS, Endpoint, image_tokens
from streetdiff.vlm.questions import (
    NOT_ASKED,
    Chat,
    Exchange,
    Reply,
    Request,
    YesNo,
    all_exchanges,
    bought_from,
    fingerprint,
    reply_key,
    store_exchange,
    stored_exchange,
)
from streetdiff.vlm.settings import VlmSettings

_KEY = content_key("origins")


@dataclass(frozen=True)
class Origin:
    model: str
    server: str
    """A digest of its address."""
    key: tuple[str, ...]
    """What stands for it in the keys of its replies: the model, and any server but its first."""
    version: str = ""
    """What the server called the model in its first reply."""
    answered: bool = False
    """Until the server has answered, its address may be a mistake."""


_NOTED = TypeAdapter(dict[str, list[Origin]])


def origin_of(endpoint: Endpoint, store: Store) -> Origin:
    """The origin that `store` knows by this name or as this exact version, or else a new one.

    A model's first server in a store is left out of its keys. Its instrument so has the same
    fingerprint in every folder, and it takes over replies from before servers were told apart.
    """
    model, server, known = endpoint.model, endpoint.server, _noted(store)
    here = [origin for origin in known if origin.server == server]
    named = (origin for origin in here if origin.model == model)
    if found := next(named, None) or next((one for one in here if one.version == model), None):
        return found
    taken = any(origin.key == (model,) for origin in known)
    if not taken and (version := _unclaimed_version(endpoint, store)) is not None:
        return Origin(model, server, (model,), version)
    notice(
        f"This folder has replies of {model} from another server, which are kept apart. If it is "
        "the same server at a new address, give the first address as --vlm-moved-from."
    )
    return Origin(model, server, (model, server))


def note_origin(origin: Origin, store: Store) -> None:
    _note([*_others(origin, store), origin], store)


def forget_origin(origin: Origin, store: Store) -> None:
    _note(_others(origin, store), store)


def successor(origin: Origin, version: str, store: Store) -> Origin:
    """Where replies from a new version belong: with those of a run that asks for it by name."""
    known = (one for one in _noted(store) if (one.model, one.server) == (version, origin.server))
    return next(known, Origin(version, origin.server, (version, origin.server), version, True))


def _others(origin: Origin, store: Store) -> list[Origin]:
    return [one for one in _noted(store) if one.key != origin.key]


def _note(origins: list[Origin], store: Store) -> None:
    store.put(_KEY, _NOTED.dump_json({"origins": origins}).decode())


def _noted(store: Store) -> list[Origin]:
    text = store.get(_KEY)
    return _NOTED.validate_json(text)["origins"] if text else []


def _unclaimed_version(endpoint: Endpoint, store: Store) -> str | None:
    """That of the model's latest reply, if any. None if the replies are another provider's."""
    names = {endpoint.model, *(f"{provider}:{endpoint.model}" for provider in PROVIDERS)}
    version = ""
    for exchange in (one for one in all_exchanges(store) if one.model in names):
        if endpoint.provider.name and exchange.model not in (endpoint.name, endpoint.model):
            return None
        if exchange.task != "probe":
            version = exchange.reply.served_model
    return version


# Asking the server

ATTEMPTS = 4
FIRST_WAIT_S = 1.0
REJECTIONS = 6
"""A server that rejects this many requests of a kind, and answers none, would reject the rest."""
REJECTIONS_IN_A_ROW = 20
"""So would one that did answer, and has since rejected this many, as when an account is closed."""
MAX_REPLY_MB = 4
"""About a million tokens, which is more than any model writes at once."""
_SHORTEST_SECRET = 8
"""Shorter keys are placeholders such as "EMPTY", and blanking them would damage replies."""


class HostedBackend:
    """It learns which fields its server refuses, and keeps that in the store with the replies."""

    def __init__(
        self, settings: VlmSettings, generation: Generation, store: Store, limiter: RateLimiter
    ) -> None:
        self.endpoint = Endpoint.parse(settings.model, settings.url, settings.moved_from)
        self.threads = settings.concurrency
        self.store = store
        self.limiter = limiter
        self._timeout_s = settings.timeout_s
        self._lock = threading.Lock()
        self._rejections: dict[str, _Rejections] = defaultdict(_Rejections)
        chosen = settings.temperature is not None
        self.origin = origin_of(self.endpoint, store)
        if settings.sends:
            note_origin(self.origin, store)
        self._notes_key = self.key_of("request fields", generation.model_dump(), chosen)
        self._notes = store.get(self._notes_key)
        self.fields = self._as_stored(
            RequestFields(self.endpoint, generation, self.origin.key, chosen)
        )

    @property
    def name(self) -> str:
        return self.endpoint.name

    def key_of(self, subject: str, *details: object) -> str:
        """Of a note in the store about this model on this server."""
        return content_key(subject, self.name, *details, *self.origin.key[1:])

    def identity(self, wording: Chat | YesNo) -> object:
        return self.fields.identity(wording)

    def image_tokens(self, size: tuple[int, int]) -> int:
        return image_tokens(self.endpoint, *size)

    def buy(self, request: Request, fields: RequestFields, key: str) -> Exchange | None:
        """Ask, and store the reply. None if it must be asked for again with other fields."""
        self.limiter.refuse_if_stopped()
        post = partial(self._post, fields.body(request.chat, request.pictures, request.replicate))
        with self._watching_rejections(request.question.task, key):
            try:
                reply = with_retries(
                    post, self.limiter, attempts=ATTEMPTS, first_wait_s=FIRST_WAIT_S
                )
            except RefusedFieldError as refusal:
                self.leave_out(refusal, fields)
                return None
            self._rejections[request.question.task].note_answer()
        return self.keep(request, fields, key, reply)

    def keep(
        self, request: Request, fields: RequestFields, key: str, reply: Reply
    ) -> Exchange | None:
        """Store a reply. None if it is from an instrument that was since given up."""
        exchange = request.answered(self.name, reply)
        with self._lock:
            if fields.identity(exchange.wording) != self.identity(exchange.wording):
                return None
            self._require_same_version(exchange, fields)
            # Only an answer shows that what was left out was the cause of a refusal.
            notes = json.dumps({"as_released": fields.as_released, "refused": fields.refused})
            if fields == self.fields and notes != self._notes:
                self.store.put(self._notes_key, notes)
                self._notes = notes
            store_exchange(self.store, key, exchange)
        return exchange

    def leave_out(self, refusal: RefusedFieldError, sent: RequestFields) -> None:
        """Go on without the field, or raise RunStoppedError if that would be unsound."""
        with self._lock:
            if sent != self.fields:  # Another thread was refused first.
                return
            if (fewer := sent.without(refusal.field)) is None:
                raise RunStoppedError(f"{refusal} Change the option that sets it, or the model.")
            earlier = (one for one in bought_from(sent, self.store) if one.task != "probe")
            if refusal.field in SHAPE_THE_REPLY and any(earlier):
                how = "--temperature none" if refusal.field == "temperature" else "a new --out"
                raise RunStoppedError(
                    f"{refusal} The stored replies were made with it, and cannot be pooled with "
                    f"replies made without. To ask for all of them again, pass {how}."
                )
            self.fields = fewer

    def was_rejected(self, key: str) -> bool:
        return self.store.get(content_key("rejected", key)) is not None

    def stop(self, reason: object) -> None:
        self.limiter.stop(f"{self.name} at {self.endpoint.host}: {reason}")

    def send(
        self, method: str, url: str, headers: Mapping[str, str], max_mb: int, **content: Any
    ) -> tuple[httpx.Response, str]:
        """The response, and its text with secrets blanked out. No redirect is followed."""
        response = None
        try:
            response = _client(max_mb).request(
                method, url, headers=headers, timeout=self._timeout_s, **content
            )
        except httpx.InvalidURL:
            raise InputError("--vlm-url holds a character that no address has.") from None
        except httpx.TimeoutException:
            raise PassingError(f"No reply came within {self._timeout_s:g} s.") from None
        except httpx.RequestError as error:
            raise PassingError(f"The connection failed ({type(error).__name__}).") from None
        finally:
            with self._lock:
                if not self.origin.answered:
                    reached = response is not None and response.is_success
                    (note_origin if reached else forget_origin)(self.origin, self.store)
        return response, self._without_secrets(response.text, failed=not response.is_success)

    def _post(self, body: Mapping[str, Any]) -> Reply:
        url = self.endpoint.address("/chat/completions")
        response, text = self.send("POST", url, self.endpoint.headers(), MAX_REPLY_MB, json=body)
        return read_reply(response.status_code, response.headers, parsed(text), body.keys())

    def _require_same_version(self, exchange: Exchange, fields: RequestFields) -> None:
        """A reply from another version stops the run. It is paid for, and so is kept apart."""
        first, now = self.origin.version, exchange.reply.served_model
        now = "" if exchange.task == "probe" else now
        if (known := replace(self.origin, version=first or now, answered=True)) != self.origin:
            self.origin = known
            note_origin(known, self.store)
        if now in ("", known.version):
            return
        if (new := successor(self.origin, now, self.store)).key != self.origin.key:
            note_origin(new, self.store)
            instrument = fingerprint(replace(fields, origin=new.key), exchange.wording)
            key = reply_key(instrument, exchange.images, exchange.replicate)
            store_exchange(self.store, key, exchange)
        raise RunStoppedError(
            f"The model changed: this folder's replies are from {first}, and the server now "
            f"answers as {now}, which may score differently. To keep those replies and go on, name "
            f"{first} in --vlm, or serve it again. To start again with {now}, give a new --out."
        )

    def _without_secrets(self, text: str, *, failed: bool) -> str:
        """An error may quote the request, or the ends of the key, and may end up in a report."""
        key = self.endpoint.key() or ""
        if len(key) >= _SHORTEST_SECRET:
            text = text.replace(key, "[key]")
        if not failed:
            return text
        if len(key) >= _SHORTEST_SECRET:
            start, end = re.escape(key[:_SHORTEST_SECRET]), re.escape(key[-4:])
            text = re.sub(rf"{start}[\w*.-]*|(\*|\.\.\.){end}", "[key]", text)
        for secret in (*_strings(self.fields.generation.extra), *self.endpoint.private_parts):
            if len(secret) >= _SHORTEST_SECRET:
                text = text.replace(json.dumps(secret)[1:-1], "[private]")
        return text

    def _as_stored(self, fields: RequestFields) -> RequestFields:
        if self._notes:
            notes = json.loads(self._notes)
            return replace(fields, as_released=notes["as_released"], refused=(*notes["refused"],))
        released = replace(fields, as_released=True)
        if fields.chosen_temperature and released.preset.temperature == "never":
            return fields
        any_chat = Chat("", None, 1)
        differs = released.identity(any_chat) != fields.identity(any_chat)
        return released if differs and any(bought_from(released, self.store)) else fields

    @contextmanager
    def _watching_rejections(self, task: str, key: str) -> Iterator[None]:
        """Stop the run if the server takes no request for this task, or no longer does.

        One that it rejected in an earlier run does not count, or the few images that it will never
        take would stop every resume.
        """
        seen = self._rejections[task]
        with seen.changed:
            seen.changed.wait_for(lambda: not (seen.hopeless and seen.in_flight))
            if seen.hopeless:
                raise RunStoppedError(
                    f"All of the last {len(seen.causes)} requests failed. {seen.causes[0]} If only "
                    "those images are at fault, run the command again: it asks for the rest first."
                )
            seen.in_flight += 1
        try:
            yield
        except RejectedError as error:
            if not self.was_rejected(key):
                seen.causes.append(str(error))
                self.store.put(content_key("rejected", key), "true")
            raise
        finally:
            with seen.changed:
                seen.in_flight -= 1
                seen.changed.notify_all()


class _Rejections:
    def __init__(self) -> None:
        self.causes: list[str] = []
        """Since the last answer."""
        self.answered = False
        self.in_flight = 0
        """Rejections come back sooner than answers, so these are waited for before a stop."""
        self.changed = threading.Condition()

    def note_answer(self) -> None:
        with self.changed:
            self.answered, self.causes = True, []

    @property
    def hopeless(self) -> bool:
        return len(self.causes) >= (REJECTIONS_IN_A_ROW if self.answered else REJECTIONS)


def _strings(value: object) -> Iterator[str]:
    """Those among the values of some JSON."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)


class AskServer(Stage[Request, Exchange]):
    """The back end stores each reply itself, since a refused field can change its key."""

    value_type = Exchange
    portable = stored = False

    def __init__(self, title: str, backend: HostedBackend) -> None:
        self.title = title
        self.threads = backend.threads
        self.backend = backend
        self._latest: tuple[RequestFields, Chat | YesNo, str] | None = None

    def key(self, item: Request) -> str:
        return self.key_with(self.backend.fields, item)

    def key_with(self, fields: RequestFields, item: Request) -> str:
        """A stream mostly repeats one question, whose fingerprint is slow to compute."""
        wording, latest = item.question.wording, self._latest
        if latest is None or latest[:2] != (fields, wording):
            latest = self._latest = fields, wording, fingerprint(fields, wording)
        return reply_key(latest[2], item.digests, item.replicate)

    def __call__(self, item: Request) -> Exchange:
        backend = self.backend
        try:
            while True:
                fields = backend.fields
                key = self.key_with(fields, item)
                if exchange := stored_exchange(backend.store, key) or backend.buy(
                    item, fields, key
                ):
                    return exchange
        except RunStoppedError as error:
            # Only this request fails, so that the cached answers after it still come.
            backend.stop(error)
            raise ItemError(NOT_ASKED) from None


@cache
def _client(max_mb: int) -> httpx.Client:
    return httpx.Client(
        headers={"User-Agent": f"streetdiff/{streetdiff.__version__}"},
        limits=httpx.Limits(max_connections=None, max_keepalive_connections=None),
        event_hooks={"response": [size_limit(max_mb)]},
    )
