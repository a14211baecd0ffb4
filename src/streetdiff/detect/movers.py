"""People and vehicles, which DETR tells from lasting objects better than the head does."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streetdiff.detect.detection import MaskClass
from streetdiff.detect.painting import Region
from streetdiff.detect.shapes import share_in
from streetdiff.imagery.pixels import Mask
from streetdiff.models.detr import Sighting

MIN_CONFIDENCE = 0.7
COVERED = 0.7
"""A region with this much of itself in movers' boxes is those movers."""


def recognised(region: Region, sightings: Sequence[Sighting]) -> Region:
    """The region as class 4 and by name, if it is one or more of `sightings`."""
    boxes = [_filled(seen.box, region.mask) for seen in sightings]
    if not boxes or share_in(region.mask, np.any(boxes, axis=0)) < COVERED:
        return region
    most = int(np.argmax([share_in(region.mask, box) for box in boxes]))
    return replace(region, mask_class=MaskClass.TRANSIENT, label=sightings[most].label)


def _filled(box: Sequence[float], like: Mask) -> Mask:
    left, top, right, bottom = map(round, box)
    mask = np.zeros_like(like)
    mask[top:bottom, left:right] = True
    return mask
