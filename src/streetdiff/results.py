"""What every command gives back, and the one log of a run's failures."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from html import escape
from typing import Any, TypeVar

from streetdiff.engine.progress import track, without_bars
from streetdiff.engine.stage import Done, Failed, Item, Value
from streetdiff.errors import InputError, ItemError, RunStoppedError

_T = TypeVar("_T")

_ROWS_SHOWN = 10


@dataclass(frozen=True)
class Failure:
    """One item that a run could not finish."""

    item: str
    """The photograph, pair or request, by the name that the user gave it."""
    cause: str


@dataclass(frozen=True, kw_only=True)
class Result:
    """The base of each function's result, which adds its own tables and paths."""

    headline: str
    """What the command prints: the finding, and where the files are."""
    summary: Mapping[str, Any]
    """What the command prints with --json."""
    failures: tuple[Failure, ...] = ()
    stopped: str | None = None
    """Why the run was cut short, if it was."""

    def __init_subclass__(cls) -> None:
        # `dataclass` would otherwise give each subclass a repr that prints its whole tables.
        cls.__repr__ = Result.__repr__  # type: ignore[method-assign]

    @property
    def complete(self) -> bool:
        return not self.failures and self.stopped is None

    def __repr__(self) -> str:
        finding = self.headline.partition("\n")[0]
        return f"<{type(self).__name__}: {finding}{'' if self.complete else ' (incomplete)'}>"

    def _repr_html_(self) -> str:
        """For a notebook: the headline, what failed, and the first rows of each table."""
        failed = [f"Failed: {one.item}: {one.cause}" for one in self.failures[:_ROWS_SHOWN]]
        lines = [self.headline, *failed, *filter(None, [self.stopped])]
        parts = [f'<p style="white-space: pre-wrap">{escape(line)}</p>' for line in lines]
        for name in (one.name for one in fields(self)):
            if to_html := getattr(getattr(self, name), "to_html", None):
                table = to_html(max_rows=_ROWS_SHOWN)
                parts.append(f"<details><summary>{name}</summary>{table}</details>")
        return "".join(parts)


@dataclass
class RunLog:
    """The items that failed in a run, and why it stopped if it did."""

    causes: dict[str, str] = field(default_factory=dict)
    """The first reason why each item failed, by its name."""
    stopped: str | None = None

    @property
    def failures(self) -> tuple[Failure, ...]:
        return tuple(Failure(item, cause) for item, cause in self.causes.items())

    def fail(self, item: str, cause: str) -> None:
        self.causes.setdefault(item, cause)

    def extend(self, failures: Iterable[Failure]) -> None:
        for failure in failures:
            self.fail(failure.item, failure.cause)

    def until_stopped(self, values: Iterable[_T]) -> Iterator[_T]:
        """A run that stops ends the stream, and is noted."""
        try:
            yield from values
        except RunStoppedError as error:
            self.stopped = self.stopped or str(error)

    def kept(
        self,
        outcomes: Iterable[Done[Item, Value] | Failed[Item]],
        name: Callable[[Any], str] = lambda picture: picture.name,
    ) -> Iterator[Done[Item, Value]]:
        """The outcomes of a stage that have a value. The others are noted under their `name`."""
        for outcome in self.until_stopped(outcomes):
            if isinstance(outcome, Failed):
                self.fail(name(outcome.item), outcome.cause)
            else:
                yield outcome

    def each(self, items: Sequence[_T], title: str) -> Iterator[_T]:
        """The items under a progress bar, for a loop that works on each inside `noting`."""
        for item in track(items, title, len(items)):
            if self.stopped:
                return
            yield item

    @contextmanager
    def noting(self, item: str) -> Iterator[None]:
        try:
            with without_bars():
                yield
        except ItemError as error:
            self.fail(item, str(error))
        except RunStoppedError as error:
            self.stopped = self.stopped or str(error)

    def require(self, some: Sized) -> None:
        """Raise the cause if nothing at all came through."""
        if len(some):
            return
        if self.stopped:
            raise RunStoppedError(self.stopped)
        raise InputError(f"No pair could be used. The first failed so: {self.failures[0].cause}")
