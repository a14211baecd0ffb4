"""How a training run went."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Check:
    step: int
    loss: float
    """On the training pairs, since the check before."""
    validation: float | None
    """The mean merit of the validation pairs, at `threshold`. None if there are none."""
    threshold: float


def best_of(checks: Sequence[Check]) -> Check:
    """Of equals, the latest."""
    return max(checks, key=lambda check: (check.validation or 0, check.step))
