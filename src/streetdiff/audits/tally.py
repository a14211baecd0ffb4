"""What went wrong in an experiment, gathered as its outcomes stream past."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from streetdiff.engine.stage import Done, Failed, Item, Value
from streetdiff.errors import RunStoppedError


@dataclass
class Tally:
    causes: dict[str, str] = field(default_factory=dict)
    """Why each item failed, by its name."""
    stopped: str | None = None

    def kept(
        self,
        outcomes: Iterable[Done[Item, Value] | Failed[Item]],
        name: Callable[[Any], str] = lambda picture: picture.name,
    ) -> Iterator[Done[Item, Value]]:
        """The outcomes that have a value. A run that stops ends the stream, and is noted."""
        try:
            for outcome in outcomes:
                if isinstance(outcome, Failed):
                    self.causes.setdefault(name(outcome.item), outcome.cause)
                else:
                    yield outcome
        except RunStoppedError as error:
            self.stopped = self.stopped or str(error)
