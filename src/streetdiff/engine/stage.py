"""What the engine runs, how its results are keyed, and what it gives back."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from streetdiff.engine.files import as_json


def content_key(*parts: object) -> str:
    """A digest of JSON-like values and dataclasses. Order counts, a mapping's keys included."""
    return hashlib.sha256(as_json(parts).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


Item = TypeVar("Item")
Value = TypeVar("Value")


class Stage(ABC, Generic[Item, Value]):
    """A function from one item to one value, keyed by the content of its inputs and settings.

    Stages and items can be pickled: a stage holds settings and loads its models on first use.
    Values are anything that pydantic can turn into JSON, bytes included.
    """

    title: str
    """Shown beside the progress bar, such as "Comparing pairs"."""
    value_type: type[Value]
    threads: int = 1
    """Items in flight at once. More than one suits stages that wait on a network."""
    portable: bool = True
    """Whether another machine may run it. A stage that calls a paid service stays here, so that
    one process holds the key, the budget and the rate limit."""
    device: str | None = None
    """For a stage that runs a network, where: auto, cpu, cuda and so on, with any precision."""
    stored: bool = True
    """False for values that the caller writes to files, and that would only swell the store."""

    @abstractmethod
    def key(self, item: Item) -> str:
        """A `content_key` of everything that the value depends on. May raise ItemError."""

    @abstractmethod
    def __call__(self, item: Item) -> Value:
        """The item's value. ItemError fails this item; any other error ends the run."""

    def before_sending(self, item: Item) -> None:
        """Runs in this process, for each item that leaves it. ItemError holds the item back."""


@dataclass(frozen=True)
class Done(Generic[Item, Value]):
    item: Item
    value: Value
    key: str
    fresh: bool
    """Computed by this run, not read from the store."""


@dataclass(frozen=True)
class Failed(Generic[Item]):
    """A failure is never stored, so the next run tries the item again."""

    item: Item
    cause: str
