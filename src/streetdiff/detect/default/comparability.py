"""When two photographs cannot be compared."""

from collections.abc import Mapping

from streetdiff.detect.default.head import Belief
from streetdiff.detect.detection import Side, Surface

MIN_CONTRAST = 4
"""A photograph's standard deviation, in levels of 255. A night street has about 20."""
MIN_IN_PLACE = 0.12
"""The share of standing things found where the flow expects them. On the training pairs, streets
razed by a tsunami kept more than this, and 94% of different places had less."""
SURELY_ANCHORED = 0.10
"""With this share of trusted matches, a scene in which nothing stands is the same place too."""
MIN_COMMON_VIEW = 0.25


def obstacle(beliefs: Mapping[Side, Belief]) -> str | None:
    """The reason for `cannot_tell`, if there is one."""
    for side, belief in beliefs.items():
        if belief.look.canvas.std(axis=(0, 1)).max() < MIN_CONTRAST:
            return f"The {side} photograph is blank."
    if not _same_place(beliefs["after"]):
        return "Too little matches: the photographs show different places, or nearly all changed."
    common = max(belief.sheet.in_view.mean() for belief in beliefs.values())
    if common < MIN_COMMON_VIEW:
        return f"The photographs share only {common:.0%} of their view."
    return None


def _same_place(belief: Belief) -> bool:
    # Any two streets have sky above and road below, so those say nothing.
    standing = belief.look.patches.surfaces[[Surface.PLANT, Surface.BUILT]].sum(dim=0)
    in_view = (standing * (belief.flow.margin > 0)).sum().clamp(min=100)
    in_place = (standing * belief.evidence.in_place).sum() / in_view
    return bool(in_place > MIN_IN_PLACE or belief.flow.anchored.float().mean() > SURELY_ANCHORED)
