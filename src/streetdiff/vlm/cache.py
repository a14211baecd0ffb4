"""The reply cache: asking as a stage, and reading back what it stored."""

from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter

from streetdiff.engine.keys import content_key
from streetdiff.engine.stage import Stage
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.images import LONGEST_SIDE
from streetdiff.vlm.questions import Backend, Chat, Exchange, Question, YesNo

Subject = TypeVar("Subject", bound=Picture | tuple[Picture, ...])
"""What a question is about: one picture, or several in the order in which they are shown."""

_STORED = TypeAdapter(tuple[Exchange])


def pictures_of(subject: Picture | tuple[Picture, ...]) -> tuple[Picture, ...]:
    return subject if isinstance(subject, tuple) else (subject,)


def fingerprint(backend: Backend, wording: Chat | YesNo) -> str:
    """Names an instrument: a model, its settings and the exact words put to it."""
    words = (wording.prompt, wording.schema) if isinstance(wording, Chat) else wording.questions
    return content_key(backend.identity(wording), words, LONGEST_SIDE)[:16]


@dataclass
class Asking(Stage[Subject, Exchange]):
    """Only a reply that reads as an answer is stored. The next run asks again for any other."""

    title: str
    backend: Backend
    question: Question[Any]
    replicate: int

    def __post_init__(self) -> None:
        self.value_type = Exchange
        self.threads = self.backend.threads
        self.fingerprint = fingerprint(self.backend, self.question.wording)

    def key(self, item: Subject) -> str:
        return content_key(self.fingerprint, _digests(item), self.replicate)

    def __call__(self, item: Subject) -> Exchange:
        task, wording = self.question.task, self.question.wording
        reply = self.backend.reply(wording, pictures_of(item), self.replicate)
        self.question.read(reply.text)
        name = self.backend.name
        return Exchange(
            task, name, self.fingerprint, wording, _digests(item), self.replicate, reply
        )


def stored_exchange(store: Store, key: str) -> Exchange:
    """The prompt and raw reply behind an answer, by the `key` of its outcome."""
    stored = store.get(key)
    if stored is None:
        raise ItemError(f"The reply cache has nothing under {key}.")
    return _STORED.validate_json(stored)[0]


def _digests(subject: Picture | tuple[Picture, ...]) -> tuple[str, ...]:
    return tuple(picture.digest for picture in pictures_of(subject))
