"""A VLM opened over a store of replies."""

from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import Any

from streetdiff.engine import local as engine
from streetdiff.engine.keys import content_key
from streetdiff.engine.ledger import Ledger
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Done, Failed
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.imagery.pixels import size_of
from streetdiff.models.hub import checkpoint
from streetdiff.vlm.cache import Asking, Subject, fingerprint, pictures_of
from streetdiff.vlm.estimate import Estimate
from streetdiff.vlm.images import shown
from streetdiff.vlm.instrument import load_instrument
from streetdiff.vlm.local import LocalBackend
from streetdiff.vlm.meter import NOT_ASKED, Meter
from streetdiff.vlm.providers import Endpoint
from streetdiff.vlm.questions import Answer, Backend, Exchange, Question
from streetdiff.vlm.settings import EMBEDDED_MODEL, VlmLike, VlmSettings, as_settings


class Vlm:
    """One model and one instrument. It counts its calls and keeps to the limits in its settings."""

    def __init__(self, settings: VlmSettings, store: Store, *, device: str = "auto") -> None:
        self.settings = settings
        self.instrument = load_instrument(settings.instrument)
        self.meter = Meter(settings.max_calls, settings.calls_per_minute)
        self.estimate = Estimate(settings.price_in, settings.price_out)
        """Filled by a dry run."""
        self.warnings: list[str] = []
        """For the report. Each has already been printed."""
        self._store = store
        self._served_models: list[str] = []
        self._asked: dict[str, Question[Any]] = {}
        self.backend = self._choose_backend(device)

    @property
    def name(self) -> str:
        return self.backend.name

    @property
    def is_local(self) -> bool:
        return isinstance(self.backend, LocalBackend)

    @property
    def compares_images(self) -> bool:
        """Whether two images can be sent at once. `probe.require_two_images` tests the model."""
        return not self.is_local

    @property
    def calls(self) -> int:
        """Requests sent since it was opened, retries included."""
        return self.meter.calls

    def fingerprint(self, question: Question[Any]) -> str:
        return fingerprint(self.backend, question.wording)

    def ask(
        self,
        question: Question[Answer],
        subjects: Iterable[Subject],
        *,
        title: str,
        replicate: int = 0,
        total: int | None = None,
    ) -> Iterator[Done[Subject, Answer] | Failed[Subject]]:
        """Stream an answer or a failure for each subject, in the order in which they arrive.

        If the budget runs out or the server refuses the key, the stream still gives every answer
        that is cached or in flight, and then raises RunStoppedError. A dry run gives the cached
        answers, and adds the others to `estimate`.
        """
        stage: Asking[Subject] = Asking(title, self.backend, question, replicate)
        self._asked[stage.fingerprint] = question
        if total is None and isinstance(subjects, Sized):
            total = len(subjects)
        cut_short = False
        for outcome in self._exchanges(stage, subjects, total):
            if isinstance(outcome, Done):
                self._note_served_model(outcome.value.reply.served_model)
                answer = question.read(outcome.value.reply.text)
                yield Done(outcome.item, answer, outcome.key, outcome.fresh)
            elif outcome.cause == NOT_ASKED:
                cut_short = True
            else:
                yield outcome
        if cut_short:
            raise RunStoppedError(self.meter.stopped)

    def ask_one(self, question: Question[Answer], subject: Subject) -> Answer:
        """One answer. A failure raises ItemError, as does an uncached question in a dry run."""
        return only_value(self.ask(question, [subject], title=question.task))

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)
            notice(f"Warning: {message}")

    def describe(self) -> dict[str, Any]:
        """For a manifest: the model, and the exact words of each question asked so far."""
        return {
            "model": self.name,
            "revision": self.backend.revision if isinstance(self.backend, LocalBackend) else None,
            "served_models": sorted(self._served_models),
            "instrument": {"name": self.instrument.name, "version": self.instrument.version},
            "generation": self.instrument.generation.model_dump(),
            "prompts": {
                print_: {"task": question.task} | vars(question.wording)
                for print_, question in self._asked.items()
            },
        }

    def _exchanges(
        self, stage: Asking[Subject], subjects: Iterable[Subject], total: int | None
    ) -> Iterator[Done[Subject, Exchange] | Failed[Subject]]:
        if not (self.settings.dry_run or self.settings.offline):
            yield from engine.run(stage, subjects, self._store, total=total)
            return
        ledger = Ledger(stage, self._store)
        for subject in subjects:
            found = ledger.look_up(subject)
            if not isinstance(found, str):
                self.estimate.cached += isinstance(found, Done)
                yield found
            elif self.settings.offline:
                yield Failed(subject, "Its reply is not in the cache, and --offline asks nothing.")
            else:
                try:
                    sizes = [size_of(shown(picture)) for picture in pictures_of(subject)]
                except ItemError as error:
                    yield Failed(subject, str(error))
                    continue
                tokens = sum(map(self.backend.image_tokens, sizes))
                self.estimate.add(found, stage.question.wording, tokens)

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
            return LocalBackend(model, self._revision(model), device, self.meter)
        from streetdiff.vlm.hosted import HostedBackend  # The openai package takes 1 s to import.

        endpoint = Endpoint.parse(settings.model, settings.url)
        generation = self.instrument.generation
        return HostedBackend(
            endpoint, generation, self.meter, settings.concurrency, settings.timeout_s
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
