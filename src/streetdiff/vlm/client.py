"""The client: a VLM opened over a cache of replies, and what a dry run of it would cost."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from pydantic import TypeAdapter

from streetdiff.engine import running
from streetdiff.engine.files import as_json
from streetdiff.engine.http import RateLimiter
from streetdiff.engine.progress import warn
from streetdiff.engine.stage import Done, Failed, Stage, content_key
from streetdiff.engine.store import StageStore, Store
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import size_of
from streetdiff.models.hub import checkpoint
from streetdiff.vlm.instrument import load_instrument
from streetdiff.vlm.local import LocalBackend
from streetdiff.vlm.providers import Endpoint
from streetdiff.vlm.questions import (
    LONGEST_SIDE,
    Answer,
    Backend,
    Chat,
    Exchange,
    Question,
    YesNo,
    shown,
)
from streetdiff.vlm.settings import EMBEDDED_MODEL, VlmLike, VlmSettings, as_settings

NOT_ASKED = "not asked"
"""The cause of a failure that is no fault of its item: the run has stopped, or is a dry one."""

CHARACTERS_PER_TOKEN = 4
"""The usual rule of thumb for English."""


@dataclass
class Estimate:
    """The calls that a real run would send, if none had to be retried."""

    price_in: float | None
    price_out: float | None
    input_tokens: int = 0
    output_tokens: int = 0
    cached: int = 0
    _keys: set[str] = field(default_factory=set)

    def add(self, key: str, wording: Chat | YesNo, image_tokens: int) -> None:
        if key in self._keys:
            return
        self._keys.add(key)
        if isinstance(wording, Chat):
            text, written = wording.prompt + as_json(wording.schema), wording.usual_tokens
        else:
            text, written = "".join(wording.questions), 0
        self.input_tokens += image_tokens + len(text) // CHARACTERS_PER_TOKEN
        self.output_tokens += written

    @property
    def calls(self) -> int:
        return len(self._keys)

    @property
    def cost(self) -> float | None:
        if self.price_in is None or self.price_out is None:
            return None
        return (self.input_tokens * self.price_in + self.output_tokens * self.price_out) / 1e6

    @property
    def headline(self) -> str:
        cost = (
            "Add --price-in and --price-out for the cost."
            if self.cost is None
            else f"They would cost about {self.cost:,.{2 if self.cost >= 1 else 4}f}."
        )
        return (
            f"Dry run: nothing was sent. A real run would make {self.calls:,} calls "
            f"({self.cached:,} more are cached), with about {self.input_tokens:,} input and "
            f"{self.output_tokens:,} output tokens. {cost}"
        )

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "dry_run": True,
            "vlm_calls": 0,
            "calls": self.calls,
            "cached": self.cached,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "cost": self.cost,
        }


_STORED = TypeAdapter(tuple[Exchange])


def fingerprint(backend: Backend, *wordings: Chat | YesNo) -> str:
    """Names an instrument: a model, its settings and the exact words put to it."""
    asked = [
        (backend.identity(one), (one.prompt, one.schema) if isinstance(one, Chat) else one)
        for one in wordings
    ]
    return content_key(asked, LONGEST_SIDE)[:16]


@dataclass(frozen=True)
class Request:
    question: Question[Any]
    pictures: tuple[Picture, ...]
    replicate: int = 0
    ticket: tuple[int, int] = (0, 0)
    """Which subject and which of its questions, since replies arrive in any order."""

    @property
    def digests(self) -> tuple[str, ...]:
        return tuple(picture.digest for picture in self.pictures)


@contextmanager
def _unless_stopped() -> Iterator[None]:
    """A stop fails each request that remains, so that the cached answers among them still come."""
    try:
        yield
    except RunStoppedError:
        raise ItemError(NOT_ASKED) from None


class AskQuestions(Stage[Request, Exchange]):
    """Only a reply that reads as an answer is stored. The next run asks again for any other."""

    value_type = Exchange

    def __init__(self, title: str, backend: Backend, limiter: RateLimiter) -> None:
        self.title = title
        self.threads = backend.threads
        self._backend = backend
        self._limiter = limiter
        self.portable = isinstance(backend, LocalBackend) and not limiter.paced
        self.device = backend.device if isinstance(backend, LocalBackend) else None

    def before_sending(self, item: Request) -> None:
        with _unless_stopped():
            self._limiter.admit()

    def key(self, item: Request) -> str:
        instrument = fingerprint(self._backend, item.question.wording)
        return content_key(instrument, item.digests, item.replicate)

    def __call__(self, item: Request) -> Exchange:
        backend, question = self._backend, item.question
        with _unless_stopped():
            reply = backend.reply(question.wording, item.pictures, item.replicate)
        question.read(reply.text)
        return Exchange(
            question.task, backend.name, question.wording, item.digests, item.replicate, reply
        )


def stored_exchanges(store: Store, key: str) -> list[Exchange]:
    """The prompts and raw replies behind an answer, by the `key` of its outcome.

    An answer that took several calls has their keys, with spaces between.
    """
    stored = [store.get(part) for part in key.split()]
    if None in stored:
        raise ItemError(f"The reply cache has nothing under {key}.")
    return [_STORED.validate_json(text)[0] for text in stored if text]


Subject = TypeVar("Subject", bound=Picture | tuple[Picture, ...])
"""What a question is about: one picture, or several in the order in which they are shown."""
_Outcome: TypeAlias = Done[Request, Exchange] | Failed[Request]


class Vlm:
    """One model and one instrument. It counts its calls and keeps to the limits in its settings."""

    def __init__(self, settings: VlmSettings, store: Store, *, device: str = "auto") -> None:
        self.settings = settings
        self.instrument = load_instrument(settings.instrument)
        spacing_s = 60 / settings.calls_per_minute if settings.calls_per_minute else 0
        self.limiter = self.meter = RateLimiter(1, spacing_s, budget=settings.max_calls)
        self.estimate = Estimate(settings.price_in, settings.price_out)
        """Filled by a dry run."""
        self.warnings: list[str] = []
        """For the report. Each has already been printed."""
        self._store = store
        self._served_models: list[str] = []
        self._asked: dict[str, Sequence[Question[Any]]] = {}
        self.backend = self._choose_backend(device)
        self.compares_images = not self.is_local
        """Whether two images may be sent at once. A failed probe can switch it off."""

    @property
    def name(self) -> str:
        return self.backend.name

    @property
    def is_local(self) -> bool:
        return isinstance(self.backend, LocalBackend)

    @property
    def calls(self) -> int:
        """Requests sent since it was opened, retries included."""
        return self.limiter.calls

    def fingerprint(self, *questions: Question[Any]) -> str:
        return fingerprint(self.backend, *(question.wording for question in questions))

    def ask(
        self,
        questions: Sequence[Question[Answer]],
        subjects: Iterable[Subject],
        *,
        title: str,
        replicate: int = 0,
        total: int | None = None,
    ) -> Iterator[Done[Subject, list[Answer]] | Failed[Subject]]:
        """Stream each subject's answers to all the questions, or a failure, as they arrive.

        If the budget runs out or the server refuses the key, the stream still gives every answer
        that is cached or in flight, and then raises RunStoppedError. A dry run gives the cached
        answers, and adds the others to `estimate`.
        """
        self._asked[self.fingerprint(*questions)] = questions
        if total is None and isinstance(subjects, Sized):
            total = len(subjects)
        waiting: dict[int, tuple[Subject, dict[int, _Outcome]]] = {}

        def requests() -> Iterator[Request]:
            for number, subject in enumerate(subjects):
                waiting[number] = subject, {}
                pictures = subject if isinstance(subject, tuple) else (subject,)
                for part, question in enumerate(questions):
                    yield Request(question, pictures, replicate, (number, part))

        cut_short = False
        stage = AskQuestions(title, self.backend, self.limiter)
        for outcome in self._exchanges(stage, requests(), total and total * len(questions)):
            number, part = outcome.item.ticket
            subject, parts = waiting[number]
            parts[part] = outcome
            if len(parts) == len(questions):
                del waiting[number]
                whole = self._joined(subject, [parts[part] for part in sorted(parts)])
                if isinstance(whole, Failed) and whole.cause == NOT_ASKED:
                    cut_short = True
                else:
                    yield whole
        if cut_short and not self.settings.dry_run:
            raise RunStoppedError(self.limiter.stopped)

    def ask_one(self, question: Question[Answer], subject: Subject) -> Answer:
        """One answer. A failure raises ItemError, as does an uncached question in a dry run."""
        return only_value(self.ask([question], [subject], title=question.task))[0]

    def adopt(self, replies: Mapping[str, str], calls: int) -> None:
        """Keep and count what a copy of this model was asked on another machine."""
        for key, reply in replies.items():
            self._store.put(key, reply)
        self.limiter.calls += calls

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            warn(f"Warning: {message}")

    def describe(self) -> dict[str, Any]:
        """For a manifest: the model, and the exact words of each question asked so far."""
        return {
            "model": self.name,
            "revision": self.backend.revision if isinstance(self.backend, LocalBackend) else None,
            "served_models": sorted(self._served_models),
            "instrument": {"name": self.instrument.name, "version": self.instrument.version},
            "generation": self.instrument.generation.model_dump(),
            "prompts": {
                instrument: [{"task": one.task} | vars(one.wording) for one in questions]
                for instrument, questions in self._asked.items()
            },
        }

    def _exchanges(
        self, stage: AskQuestions, requests: Iterable[Request], total: int | None
    ) -> Iterator[_Outcome]:
        if not (self.settings.dry_run or self.settings.offline):
            return running.run(stage, requests, self._store, total=total)
        ledger = StageStore(stage, self._store)
        return (self._without_asking(request, ledger) for request in requests)

    def _without_asking(self, request: Request, ledger: StageStore[Request, Exchange]) -> _Outcome:
        found = ledger.look_up(request)
        if not isinstance(found, str):
            self.estimate.cached += isinstance(found, Done)
            return found
        if self.settings.offline:
            return Failed(request, "Its reply is not in the cache, and --offline asks nothing.")
        try:
            sizes = [size_of(shown(picture)) for picture in request.pictures]
        except ItemError as error:
            return Failed(request, str(error))
        tokens = sum(map(self.backend.image_tokens, sizes))
        self.estimate.add(found, request.question.wording, tokens)
        return Failed(request, NOT_ASKED)

    def _joined(
        self, subject: Subject, parts: Sequence[_Outcome]
    ) -> Done[Subject, list[Any]] | Failed[Subject]:
        if causes := [part.cause for part in parts if isinstance(part, Failed)]:
            return Failed(
                subject, next((cause for cause in causes if cause != NOT_ASKED), NOT_ASKED)
            )
        done = [part for part in parts if isinstance(part, Done)]
        for part in done:
            self._note_served_model(part.value.reply.served_model)
        answers = [part.item.question.read(part.value.reply.text) for part in done]
        keys = " ".join(part.key for part in done)
        return Done(subject, answers, keys, fresh=any(part.fresh for part in done))

    def _note_served_model(self, model: str) -> None:
        if not model or model in self._served_models:
            return
        self._served_models.append(model)
        if len(self._served_models) > 1:
            self.warn(
                f"The model behind {self.name} changed: replies came from both "
                f"{self._served_models[0]} and {model}, which may score differently. "
                "Name one exact version, and run again."
            )

    def _choose_backend(self, device: str) -> Backend:
        settings = self.settings
        prefix, _, model = settings.model.partition(":")
        if prefix == "local":
            if settings.url:
                raise InputError("--vlm-url needs the name of the served model: add --vlm NAME.")
            model = str(Path(model).expanduser()) if model.startswith("~") else model
            model = model or EMBEDDED_MODEL
            return LocalBackend(model, self._revision(model), device, self.limiter)
        from streetdiff.vlm.hosted import HostedBackend  # The openai package takes 1 s to import.

        endpoint = Endpoint.parse(settings.model, settings.url)
        generation = self.instrument.generation
        return HostedBackend(
            endpoint, generation, self.limiter, settings.concurrency, settings.timeout_s
        )

    def _revision(self, model: str) -> str:
        """The store remembers it, so that a run which sends nothing needs no model files."""
        key = content_key("revision", model)
        if (self.settings.dry_run or self.settings.offline) and not Path(model).is_dir():
            return (self._store.get(key) or "").strip('"')
        revision = checkpoint(model).revision
        self._store.put(key, f'"{revision}"')
        return revision


def open_vlm(vlm: VlmLike, store: Store, *, device: str = "auto") -> Vlm | None:
    """The model that `vlm` names, with its replies in `store`. None for `none`."""
    settings = as_settings(vlm)
    return None if settings.model == "none" else Vlm(settings, store, device=device)


def only_value(outcomes: Iterable[Done[Any, Answer] | Failed[Any]]) -> Answer:
    """The answer in a stream about one subject. Raises ItemError if there is none."""
    for outcome in list(outcomes):
        if isinstance(outcome, Failed):
            raise ItemError(outcome.cause)
        return outcome.value
    raise ItemError("A dry run asks nothing.")


def combined(
    outcomes: Iterable[Done[Subject, list[Any]] | Failed[Subject]], combine: Callable[..., Answer]
) -> Iterator[Done[Subject, Answer] | Failed[Subject]]:
    """The stream of `Vlm.ask`, with each subject's answers made into one value."""
    for outcome in outcomes:
        if isinstance(outcome, Failed):
            yield outcome
        else:
            yield Done(outcome.item, combine(*outcome.value), outcome.key, outcome.fresh)
