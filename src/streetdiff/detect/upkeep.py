"""What a place-recognition database should do with a new photograph of a place that it holds."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.detection import SIDES, MaskClass, Side

COVERED = 0.6
"""Two photographs stand for each other if each shows this share of the other."""
ANOTHER_SEASON = 0.1
"""The share of the frame in changed plants from which a second photograph is worth keeping."""


class Action(StrEnum):
    REPLACE = "replace"
    ADD = "add"
    KEEP = "keep"


@dataclass(frozen=True)
class Advice:
    action: Action
    reason: str


def advise(comparison: Comparison) -> Advice:
    """In doubt it adds: a spare photograph costs little, and a lost view cannot be had again."""
    if comparison.verdict == "cannot_tell":
        return Advice(Action.ADD, f"It cannot be compared with the old one. {comparison.reason}")

    def share(side: Side, kind: MaskClass) -> float:
        return float(np.mean([(one.mask(side) == kind).mean() for one in comparison.detections]))

    old_only, new_only = (share(side, MaskClass.NOT_IN_VIEW) for side in SIDES)
    if comparison.verdict == "changed":
        if 1 - old_only < COVERED:
            lost = f"{old_only:.0%} of the old view is not in the new one."
            return Advice(Action.ADD, f"The place changed, but {lost} {comparison.reason}")
        return Advice(Action.REPLACE, f"The place changed. {comparison.reason}")
    if 1 - new_only < COVERED:
        return Advice(Action.ADD, f"Nothing changed, but {new_only:.0%} of its view is new.")
    if (plants := share("after", MaskClass.VEGETATION)) >= ANOTHER_SEASON:
        return Advice(Action.ADD, f"Another season: plants differ in {plants:.0%} of the frame.")
    return Advice(Action.KEEP, "Nothing lasting changed, so the old photograph still serves.")
