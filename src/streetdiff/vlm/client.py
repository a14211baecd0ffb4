"""The client: a VLM, local or served, opened over a cache of replies, and its dry run."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from streetdiff.engine import running
from streetdiff.engine.files import as_json
from streetdiff.engine.http import RateLimiter
from streetdiff.engine.paths import model_name
from streetdiff.engine.progress import warn, without_bars
from streetdiff.engine.stage import Done, Failed, Stage, content_key
from streetdiff.engine.store import StageStore, Store
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import size_of
from streetdiff.vlm.batch_apis import batch_api
from streetdiff.vlm.batches import in_batches, pending_keys
from streetdiff.vlm.completions import SHAPE_THE_REPLY
from streetdiff.vlm.hosted import AskServer, HostedBackend
from streetdiff.vlm.instrument import load_instrument
from streetdiff.vlm.local import AskLocally, LocalBackend
from streetdiff.vlm.providers import PROVIDERS, Endpoint
from streetdiff.vlm.questions import (
    BLIND,
    NOT_ASKED,
    Answer,
    Chat,
    Exchange,
    Question,
    Request,
    YesNo,
    fingerprint,
    one_image_probes,
    shown,
)
from streetdiff.vlm.settings import EMBEDDED_MODEL, VlmLike, VlmSettings, as_settings

Subject = TypeVar("Subject", bound=Picture | tuple[Picture, ...])
"""What a question is about: one picture, or several in the order in which they are shown."""
_Outcome: TypeAlias = Done[Request, Exchange] | Failed[Request]

CHARACTERS_PER_TOKEN = 4
"""The usual rule of thumb for English."""
BATCH_PRICE = 0.5
"""As a share of the usual price. OpenAI, Azure and Anthropic all charge this."""


@dataclass
class Estimate:
    """The calls that a real run would send, if none had to be retried."""

    price_in: float | None
    price_out: float | None
    input_tokens: int = 0
    output_tokens: int = 0
    """Of the answers alone."""
    output_tokens_max: int = 0
    """With all the thinking that the token cap allows."""
    cached: int = 0
    batched: int = 0
    _keys: set[str] = field(default_factory=set)
    _charged: float = 0
    _charged_for_thinking: float = 0

    def add(
        self,
        key: str,
        wording: Chat | YesNo,
        image_tokens: int,
        *,
        thinking_tokens: int = 0,
        batched: bool = False,
    ) -> None:
        if key in self._keys:
            return
        self._keys.add(key)
        if isinstance(wording, Chat):
            text, written = wording.prompt + as_json(wording.schema), wording.usual_tokens
        else:
            text, written = "".join(wording.questions), 0
        read = image_tokens + len(text) // CHARACTERS_PER_TOKEN
        self.input_tokens += read
        self.output_tokens += written
        self.output_tokens_max += written + thinking_tokens
        self.batched += batched
        share = (BATCH_PRICE if batched else 1) / 1e6
        price_in, price_out = share * (self.price_in or 0), share * (self.price_out or 0)
        self._charged += read * price_in + written * price_out
        self._charged_for_thinking += thinking_tokens * price_out

    @property
    def calls(self) -> int:
        return len(self._keys)

    @property
    def cost(self) -> float | None:
        """With no thinking."""
        return None if self.price_in is None else self._charged

    @property
    def cost_max(self) -> float | None:
        return None if self.price_in is None else self._charged + self._charged_for_thinking

    @property
    def headline(self) -> str:
        thinks = self.output_tokens_max > self.output_tokens
        written = f"{self.output_tokens:,}" + f" to {self.output_tokens_max:,}" * thinks
        sentences = [
            f"Dry run: nothing was sent. A real run would make {self.calls:,} calls "
            f"({self.cached:,} more are cached), with about {self.input_tokens:,} input and "
            f"{written} output tokens."
        ]
        if self.batched:
            sentences.append(f"{self.batched:,} would go in batches, at half the price.")
        if self.cost is None or self.cost_max is None:
            sentences.append("Add --price-in and --price-out for the cost.")
        else:
            cost = _money(self.cost) + f" to {_money(self.cost_max)}" * thinks
            sentences.append(f"They would cost about {cost}.")
        if thinks:
            sentences.append(
                "The range runs from no thinking to all that the token cap allows: see "
                "--reasoning-effort."
            )
        return " ".join(sentences)

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "dry_run": True,
            "vlm_calls": 0,
            "calls": self.calls,
            "cached": self.cached,
            "input_tokens": self.input_tokens,
            "output_tokens": self.output_tokens,
            "output_tokens_max": self.output_tokens_max,
            "cost": self.cost,
            "cost_max": self.cost_max,
        }


def _money(amount: float) -> str:
    return f"{amount:,.{2 if amount >= 1 else 4}f}"


class Vlm:
    """One model and one instrument. It counts its calls and keeps to the limits in its settings."""

    def __init__(self, settings: VlmSettings, store: Store, *, device: str = "auto") -> None:
        self.settings = settings
        self.instrument = load_instrument(settings.instrument)
        spacing_s = 60 / settings.calls_per_minute if settings.calls_per_minute else 0
        self.limiter = RateLimiter(1, spacing_s, budget=settings.max_calls)
        self.estimate = Estimate(settings.price_in, settings.price_out)
        """Of the questions that were not sent, because the settings send none."""
        self.warnings: list[str] = []
        """For the report. Each has already been printed."""
        self._store = store
        self._served_models: dict[str, str] = {}
        """By task."""
        self._asked: dict[str, Sequence[Question[Any]]] = {}
        self._probed = False
        self.backend = self._choose_backend(device)
        self.compares_images = not self.is_local
        """Whether two images may be sent at once. A failed probe can switch it off."""

    @property
    def name(self) -> str:
        """As pages and manifests may show it."""
        return _without_folders(self.backend.name)

    @property
    def is_local(self) -> bool:
        return isinstance(self.backend, LocalBackend)

    @property
    def only_batches(self) -> bool:
        """Azure's batch deployments take no other request, so even probes go in a batch."""
        hosted = self.backend if isinstance(self.backend, HostedBackend) else None
        return bool(hosted and self.settings.batch and hosted.endpoint.provider.name == "azure")

    @property
    def calls(self) -> int:
        """Requests sent since it was opened, retries included."""
        return self.limiter.calls

    @property
    def words_key(self) -> str:
        """Of all that its names and captions depend on. It stays the same if a field is refused."""
        backend = self.backend
        if isinstance(backend, LocalBackend):
            model = backend.identity(Chat("", None, 0))
        else:
            model = *backend.origin.key, backend.fields.generation.model_dump()
        return content_key(model, self.instrument.prompts.model_dump())

    def fingerprint(self, *questions: Question[Any]) -> str:
        """A field that the server refuses can change it, but only until the first answer."""
        return fingerprint(self.backend, *(question.wording for question in questions))

    def ask(
        self,
        questions: Sequence[Question[Answer]],
        subjects: Iterable[Subject],
        *,
        title: str,
        replicate: int = 0,
        total: int | None = None,
        batch: bool = False,
        probe: bool = False,
    ) -> Iterator[Done[Subject, list[Answer]] | Failed[Subject]]:
        """Stream each subject's answers to all the questions, or a failure, as they arrive.

        If the budget runs out or the server refuses the key, the stream still gives every answer
        that is cached or in flight, and then raises RunStoppedError. A dry run gives the cached
        answers, and adds the others to `estimate`.

        With `batch`, the stream can wait for a batch, if the settings ask for one. With `probe`,
        a served model must show that it sees images before the first reply is bought.
        """
        self._asked[content_key([question.wording for question in questions])] = questions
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
        count = total and total * len(questions)
        for outcome in self._exchanges(title, requests(), count, batch=batch, probe=probe):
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
        if cut_short and self.settings.sends:
            raise RunStoppedError(self.limiter.stopped)

    def ask_one(self, question: Question[Answer], subject: Subject) -> Answer:
        """One answer. A failure raises ItemError, as does an uncached question in a dry run."""
        return only_value(self.ask([question], [subject], title=question.task))[0]

    def adopt(self, replies: Mapping[str, str], calls: int) -> None:
        """Keep and count what a copy of this model was asked on another machine."""
        for key, reply in replies.items():
            self._store.put(key, reply)
        self.limiter.calls += calls

    def unload(self) -> None:
        """Free an embedded model's memory. A later question loads it again."""
        if self.is_local and self.calls:
            from streetdiff.models.local_vlm import unload

            unload()

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            warn(f"Warning: {message}")

    def describe(self) -> dict[str, Any]:
        """For a manifest: the model, and the words and fields sent for each question so far."""
        backend = self.backend
        fields = backend.fields if isinstance(backend, HostedBackend) else None
        generation = fields.generation if fields else self.instrument.generation

        def asked(question: Question[Any]) -> dict[str, Any]:
            words = {"task": question.task} | vars(question.wording)
            if fields and isinstance(question.wording, Chat):
                words["request_fields"] = fields.sent(question.wording)
            return words

        effort = fields.reasoning_effort if fields and _takes_effort(fields.endpoint) else None
        described = {
            "model": self.name,
            "revision": backend.revision if isinstance(backend, LocalBackend) else None,
            "served_models": sorted(set(self._served_models.values())),
            "instrument": {"name": self.instrument.name, "version": self.instrument.version},
            "generation": {
                "temperature": fields.temperature if fields else None,
                "json_scores": generation.json_scores,
                "max_tokens": generation.max_tokens,
                "reasoning_effort": effort,
                "extra": generation.extra if fields else {},
            },
            "refused": list(fields.refused) if fields else [],
            "prompts": {
                self.fingerprint(*questions): list(map(asked, questions))
                for questions in self._asked.values()
            },
        }
        return without_private(described)

    def _exchanges(
        self,
        title: str,
        requests: Iterable[Request],
        total: int | None,
        *,
        batch: bool,
        probe: bool = False,
    ) -> Iterator[_Outcome]:
        backend, settings = self.backend, self.settings
        if isinstance(backend, LocalBackend):
            local = AskLocally(title, backend)
            if not settings.sends:
                return self._from_cache(local, requests)
            return running.run(local, requests, self._store, total=total)
        stage = AskServer(title, backend)
        if settings.offline:
            return self._from_cache(stage, requests)
        requests = self._screened(stage, requests, probe=probe)
        pending = pending_keys(backend) if batch else set()
        if not settings.sends:
            return self._from_cache(stage, requests, pending, batched=batch and settings.batch)
        if batch and settings.batch:
            return in_batches(stage, requests)
        return self._one_by_one(stage, requests, pending, total)

    def _one_by_one(
        self,
        stage: AskServer,
        requests: Iterable[Request],
        pending: Collection[str],
        total: int | None,
    ) -> Iterator[_Outcome]:
        """What an earlier run left in a batch is paid for, and so is collected from there."""
        batched: list[Request] = []

        def others() -> Iterator[Request]:
            for request in requests:
                if pending and self._uncached_key(stage, request) in pending:
                    batched.append(request)
                else:
                    yield request

        for outcome in running.run(stage, others(), self._store, total=total):
            if isinstance(outcome, Done) and outcome.fresh:  # A refusal may have changed its key.
                outcome = replace(outcome, key=stage.key(outcome.item))
            yield outcome
        yield from in_batches(stage, batched)

    def _screened(
        self, stage: AskServer, requests: Iterable[Request], *, probe: bool
    ) -> Iterator[Request]:
        """Probes before the first purchase, and puts last what the server once rejected."""
        rejected = []
        for request in requests:
            key = self._uncached_key(stage, request)
            if key and probe and not self._probed and _readable(request):
                self._require_sight(stage, request.chat)
            if key and stage.backend.was_rejected(key):
                rejected.append(request)
            else:
                yield request
        yield from rejected

    def _uncached_key(self, stage: AskServer, request: Request) -> str | None:
        try:
            key = stage.key(request)
        except ItemError:
            return None
        return None if self._store.get(key) else key

    def _require_sight(self, stage: AskServer, like: Chat) -> None:
        """A pass is cached, and a failure is not."""
        probes = [one for one in one_image_probes(like) if self._uncached_key(stage, one)]
        with without_bars():
            outcomes = list(self._exchanges("Probing", probes, None, batch=self.only_batches))
        for cause in [one.cause for one in outcomes if isinstance(one, Failed)]:
            if cause.startswith(BLIND):
                raise InputError(
                    f"{self.name} does not see the images that it is sent, so no score was bought. "
                    f"{cause} Choose a model with vision, or check that its server passes them on."
                )
            if cause != NOT_ASKED:
                stage.backend.stop(f"It failed on a plain test image. {cause}")
        self._probed = True

    def _from_cache(
        self,
        stage: Stage[Request, Exchange],
        requests: Iterable[Request],
        pending: Collection[str] = (),
        *,
        batched: bool = False,
    ) -> Iterator[_Outcome]:
        """The stored replies. The other requests fail, and are added to the estimate."""
        backend, cache = self.backend, StageStore(stage, self._store)
        thinking = backend.fields.thinking_tokens if isinstance(backend, HostedBackend) else 0
        for request in requests:
            found = cache.look_up(request)
            if not isinstance(found, str):
                self.estimate.cached += isinstance(found, Done)
                yield found
            elif self.settings.offline:
                yield Failed(request, "Its reply is not in the cache, and --offline asks nothing.")
            elif found in pending:
                self.estimate.cached += 1
                yield Failed(request, NOT_ASKED)
            else:
                try:
                    sizes = [size_of(shown(picture)) for picture in request.pictures]
                except ItemError as error:
                    yield Failed(request, str(error))
                    continue
                wording, tokens = request.question.wording, sum(map(backend.image_tokens, sizes))
                self.estimate.add(found, wording, tokens, thinking_tokens=thinking, batched=batched)
                yield Failed(request, NOT_ASKED)

    def _joined(
        self, subject: Subject, parts: Sequence[_Outcome]
    ) -> Done[Subject, list[Any]] | Failed[Subject]:
        if causes := [part.cause for part in parts if isinstance(part, Failed)]:
            return Failed(
                subject, next((cause for cause in causes if cause != NOT_ASKED), NOT_ASKED)
            )
        done = [part for part in parts if isinstance(part, Done)]
        for part in done:
            self._note_served_model(part.value)
        self._note_refusals()
        answers = [part.item.question.read(part.value.reply.text) for part in done]
        keys = " ".join(part.key for part in done)
        return Done(subject, answers, keys, fresh=any(part.fresh for part in done))

    def _note_refusals(self) -> None:
        for name in self.backend.fields.refused if isinstance(self.backend, HostedBackend) else ():
            effect = (
                "Its replies may vary more, and their fingerprint keeps them apart from any others."
                if name in SHAPE_THE_REPLY
                else "The instrument is the same."
            )
            self.warn(f"{self.name} does not take {name}, and is asked without. {effect}")

    def _note_served_model(self, exchange: Exchange) -> None:
        """The back end stores no reply of a second version, but an earlier release did."""
        if exchange.task == "probe" or not (model := exchange.reply.served_model):
            return
        first = self._served_models.setdefault(exchange.task, model)
        if first != model and not self.is_local:
            raise RunStoppedError(
                f"The model behind {self.name} changed: this folder has replies from both {first} "
                f"and {model}, which may score differently. Name one of them, with a new --out."
            )

    def _choose_backend(self, device: str) -> LocalBackend | HostedBackend:
        settings = self.settings
        prefix, _, model = settings.model.partition(":")
        if prefix == "local":
            if settings.url:
                raise InputError("--vlm-url needs the name of the served model: add --vlm NAME.")
            model = str(Path(model).expanduser()) if model.startswith("~") else model
            model = model or EMBEDDED_MODEL
            return LocalBackend.over(self._store, model, device, self.limiter, asks=settings.sends)
        generation = self.instrument.generation.with_options(settings)
        backend = HostedBackend(settings, generation, self._store, self.limiter)
        if settings.batch:
            batch_api(backend)  # Refuses a provider that has none, before anything is bought.
        if generation.reasoning_effort and not _takes_effort(backend.endpoint):
            self.warn("Anthropic's OpenAI-compatible API ignores a reasoning effort.")
        return backend


def _takes_effort(endpoint: Endpoint) -> bool:
    return endpoint.provider.name != "anthropic"


def without_private(described: Mapping[str, Any]) -> dict[str, Any]:
    """A model's description in a manifest, less its folder and the values of the user's fields."""
    public = copy.deepcopy(dict(described))
    public["model"] = _without_folders(public["model"])
    public["served_models"] = [*map(model_name, public.get("served_models", ()))]
    generation = public.setdefault("generation", {})
    generation["extra"] = sorted(generation.get("extra", ()))
    for words in chain.from_iterable(public.get("prompts", {}).values()):
        for name in generation["extra"]:
            words.get("request_fields", {}).pop(name, None)
    return public


def _without_folders(name: str) -> str:
    """vLLM and llama.cpp name a model by its path, unless they are told otherwise."""
    provider, colon, model = name.partition(":")
    return provider + colon + model_name(model) if provider in PROVIDERS else model_name(name)


def _readable(request: Request) -> bool:
    try:
        for picture in request.pictures:
            picture.load()
    except ItemError:
        return False
    return True


def open_vlm(vlm: VlmLike, store: Store, *, device: str = "auto") -> Vlm | None:
    """The model that `vlm` names, with its replies in `store`. None for `none`."""
    settings = as_settings(vlm)
    return None if settings.model == "none" else Vlm(settings, store, device=device)


def estimate_of(vlm: Vlm | None) -> Estimate:
    """The plan that a dry run prints: what it would have cost to send all that was asked."""
    return vlm.estimate if vlm else Estimate(None, None)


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
