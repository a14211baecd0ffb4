"""The cache of replies: what a request is keyed by, and what is stored for it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import TypeAdapter, ValidationError

from streetdiff.engine.stage import content_key
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.questions import LONGEST_SIDE, Chat, Exchange, Question, Reply, YesNo

NOT_ASKED = "not asked"
"""The cause of a failure that is no fault of its item: the run has stopped, or is a dry one."""

_STORED = TypeAdapter(tuple[Exchange])


class Model(Protocol):
    def identity(self, wording: Chat | YesNo) -> object:
        """The model, its revision and the generation settings: all else that shapes a reply."""


def fingerprint(model: Model, *wordings: Chat | YesNo) -> str:
    """Names an instrument: a model, its settings and the exact words put to it."""
    asked = [
        (model.identity(one), (one.prompt, one.schema) if isinstance(one, Chat) else one)
        for one in wordings
    ]
    return content_key(asked, LONGEST_SIDE)[:16]


def reply_key(instrument: str, images: Sequence[str], replicate: int) -> str:
    return content_key(instrument, images, replicate)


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

    @property
    def chat(self) -> Chat:
        assert isinstance(self.question.wording, Chat), "only a local model is asked yes or no"
        return self.question.wording

    def answered(self, model_name: str, reply: Reply) -> Exchange:
        """Only a reply that reads as an answer is stored. Any other raises ItemError."""
        question = self.question
        question.read(reply.text)
        return Exchange(
            question.task, model_name, question.wording, self.digests, self.replicate, reply
        )


def store_exchange(store: Store, key: str, exchange: Exchange) -> None:
    store.put(key, _STORED.dump_json((exchange,)).decode())


def stored_exchange(store: Store, key: str) -> Exchange | None:
    return _as_exchange(store.get(key))


def stored_exchanges(store: Store, key: str) -> list[Exchange]:
    """The prompts and raw replies behind an answer, by the `key` of its outcome.

    An answer that took several calls has their keys, with spaces between.
    """
    stored = [stored_exchange(store, part) for part in key.split()]
    if None in stored:
        raise ItemError(f"The reply cache has nothing under {key}.")
    return [exchange for exchange in stored if exchange]


def all_exchanges(store: Store) -> Iterator[Exchange]:
    return filter(None, map(_as_exchange, store.values()))


def bought_from(model: Model, store: Store) -> Iterator[Exchange]:
    """The stored replies of a served model with exactly these settings. It reads them all."""
    for exchange in all_exchanges(store):
        if isinstance(exchange.wording, Chat):
            instrument = fingerprint(model, exchange.wording)
            if store.get(reply_key(instrument, exchange.images, exchange.replicate)):
                yield exchange


def _as_exchange(text: str | None) -> Exchange | None:
    """None for a garbled value, and for the store's notes on models and batches."""
    try:
        return _STORED.validate_json(text)[0] if text else None
    except ValidationError:
        return None
