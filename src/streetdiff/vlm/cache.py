"""The reply cache: asking as a stage, and reading back what it stored."""

from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from streetdiff.engine.keys import content_key
from streetdiff.engine.stage import Stage
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.images import LONGEST_SIDE
from streetdiff.vlm.local import LocalBackend
from streetdiff.vlm.questions import Backend, Chat, Exchange, Question, YesNo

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


class Asking(Stage[Request, Exchange]):
    """Only a reply that reads as an answer is stored. The next run asks again for any other."""

    value_type = Exchange

    def __init__(self, title: str, backend: Backend) -> None:
        self.title = title
        self.threads = backend.threads
        self._backend = backend
        self.portable = isinstance(backend, LocalBackend) and not backend.meter.paced
        self.device = backend.device if isinstance(backend, LocalBackend) else None

    def before_sending(self, item: Request) -> None:
        assert isinstance(self._backend, LocalBackend)
        self._backend.meter.admit()

    def key(self, item: Request) -> str:
        instrument = fingerprint(self._backend, item.question.wording)
        return content_key(instrument, item.digests, item.replicate)

    def __call__(self, item: Request) -> Exchange:
        backend, question = self._backend, item.question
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
