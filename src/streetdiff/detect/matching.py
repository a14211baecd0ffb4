"""LangSCD's matching: an initial mask gives way to the proposed segments that overlap it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from streetdiff.detect.detection import SIDES, Detection, Direction, Side
from streetdiff.detect.painting import PLAIN_LABELS, Region, Sheet, paint, shrunk
from streetdiff.detect.segments import SAME_IOU
from streetdiff.detect.shapes import iou, share_in
from streetdiff.imagery.pixels import Mask


@dataclass(frozen=True, eq=False)
class Proposal:
    """A segment on one photograph's canvas: lost by tracking, or described by a caption."""

    side: Side
    mask: Mask
    label: str | None = None


def marked(detection: Detection, side: Side) -> Mask:
    """All that changed, on that photograph's canvas."""
    return np.isin(shrunk(detection.ids(side)), [found.id for found in detection.objects])


def matched(
    initial: Detection, proposals: Iterable[Proposal], min_overlap: float
) -> Iterator[Region]:
    """The proposals with more than `min_overlap` of their own area in the initial mask.

    Each takes its class and confidence from the object that it covers most.
    """
    ids = {side: shrunk(initial.ids(side)) for side in SIDES}
    changed = {side: marked(initial, side) for side in SIDES}
    for proposal in proposals:
        side, mask = proposal.side, proposal.mask
        if share_in(mask, changed[side]) > min_overlap:
            covered = np.bincount(ids[side][mask], minlength=256)
            found = max(initial.objects, key=lambda found: covered[found.id])
            direction: Direction = "altered" if found.direction == "altered" else "appeared"
            direction = "removed" if side == "before" else direction
            label = proposal.label or found.label
            yield Region(mask, found.mask_class, direction, found.confidence, side, label)


def regions_of(detection: Detection) -> Iterator[Region]:
    ids = {side: shrunk(detection.ids(side)) for side in SIDES}
    for found in detection.objects:
        mask, side = ids[found.seen_in] == found.id, found.seen_in
        yield Region(mask, found.mask_class, found.direction, found.confidence, side, found.label)


def redrawn(detection: Detection, regions: Iterable[Region]) -> Detection:
    """The same pair with `regions` as its change. Of two alike, the one with a name is kept."""
    distinct: list[Region] = []
    for region in sorted(regions, key=lambda region: region.label in PLAIN_LABELS.values()):
        others = (kept.mask for kept in distinct if kept.drawn_on == region.drawn_on)
        if all(iou(region.mask, other) < SAME_IOU for other in others):
            distinct.append(region)
    painted = paint(distinct, {side: Sheet.of(detection, side) for side in SIDES})
    return replace(
        detection,
        objects=painted.objects,
        object_map=painted.object_map,
        object_map_before=painted.object_map_before,
    )
