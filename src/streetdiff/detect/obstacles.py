"""When two photographs cannot be compared."""

from collections.abc import Mapping

from streetdiff.detect.beliefs import Belief
from streetdiff.detect.detection import Side

MIN_ANCHORED = 0.04


def obstacle(beliefs: Mapping[Side, Belief]) -> str | None:
    if beliefs["after"].flow.anchored.float().mean() < MIN_ANCHORED:
        return "Too little matches: the photographs show different places, or all of it changed."
    return None
