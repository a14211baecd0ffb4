"""What every command gives back."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Failure:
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

    @property
    def complete(self) -> bool:
        return not self.failures and self.stopped is None
