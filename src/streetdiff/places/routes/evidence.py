"""What one frame of another pass shows at the place of each box of a frame."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from streetdiff.detect.detection import Surface
from streetdiff.imagery.pixels import Floats
from streetdiff.places.routes.depth import NEARNESS, nearness_of
from streetdiff.places.routes.features import unit
from streetdiff.places.routes.matches import Motion
from streetdiff.places.routes.things import Posed

RING = 2.5
"""In patches: the width of a box's surroundings."""
UNLIKELY_DEPTH = 0.04
"""The cosine that a match loses for each unit of log-odds against its depth."""
IN_FRONT = 1.6
"""What is this many times nearer than a place hides it."""
SITE_REACH, ABSENT = 4, -12
"""How many patches from a site's place it is sought, and the log-odds of one out of the frame."""


def evidence(own: Posed, other: Posed, motion: Motion, cosines: Floats) -> dict[str, NDArray[Any]]:
    """For each of `own.boxes`. `cosines` are of every two patches.

    Returns:
        in_view, traffic, hidden: The share of its place that is in the other frame; and there
            behind a person or vehicle, and behind anything nearer.
        smaller, angle, support: How well the other frame shows the place: the logarithm of the
            ratio of the sizes, the angle between the two rays, and the matches that fit `motion`.
        patches: Its size.
        near, unlikest, anywhere: The cosine of its patches with those at its place; the same for
            its least like patches; and theirs with the best in all of the other frame.
        around, overall: As `near`, for its surroundings and for the whole frame.
        tint: How far its colour differs, beyond what the light explains.
        here, there: For a site, the log-odds of its group; and the highest near its place.
        twin, twin_number: The cosine with the likest box at its place, and which box that is.
        box: Its place.
    """
    ours, theirs, odds = own.view.features, other.view.features, own.depth.odds
    seen = motion.seen(own.view.patch_rays[:, None], NEARNESS)
    places, shown = other.view.places(seen)
    landed, each = theirs.patch_at(places), np.arange(len(odds))[:, None]
    in_view = (odds * shown).sum(axis=1)

    def there(layer: Floats) -> Floats:
        """For each patch: a map of the other frame, at its place."""
        return np.asarray((odds * shown * layer.ravel()[landed]).sum(axis=1) / (in_view + 1e-3))

    # A patch may be found at any nearness that is not unlikely, and one patch to either side.
    spread = cv2.dilate(cosines.reshape(-1, theirs.shape[1]), np.ones((3, 3))).reshape(
        cosines.shape
    )
    doubt = UNLIKELY_DEPTH * np.log(odds / odds.max(axis=1, keepdims=True) + 0.01)
    found = spread[each, landed] + doubt - ~shown / 2
    near, anywhere = found.max(axis=1), cosines.max(axis=1)
    best = landed[each[:, 0], found.argmax(axis=1)]
    hidden = (
        other.depth.nearness[landed] > IN_FRONT * NEARNESS / np.linalg.norm(seen, axis=2) + 0.02
    )
    tint = ours.colours.reshape(-1, 3) - theirs.colours.reshape(-1, 3)[best]
    standing = own.view.trust * in_view + 1e-6
    tint -= standing @ tint / standing.sum()

    cores = own.cores * (in_view + 0.01)
    cores /= cores.sum(axis=1, keepdims=True)
    margin = np.r_[-1, -1, 1, 1] / np.tile(ours.shape[::-1], 2)
    rings = (ours.covers(own.boxes + RING * margin) - ours.covers(own.boxes + margin / 2)) * (
        standing + in_view / 10
    ) + 1e-9
    # A box holds some background, so its least like patches speak for it.
    unlikest = cores * np.exp(-8 * anywhere)
    unlikest /= unlikest.sum(axis=1, keepdims=True)

    carried = own.carried(other.view, motion)
    nearness = nearness_of(own.odds)[0]
    boxes = carried[np.arange(len(carried)), np.abs(NEARNESS - nearness[:, None]).argmin(axis=1)]
    towards = motion.seen(own.outlines[:, 4], nearness) @ motion.turn.T
    overlaps = own.overlaps(carried, other.view, theirs.boxes)
    away = np.minimum(overlaps / 0.3, 1) - 1
    alike = ours.vectors[: len(boxes)] @ theirs.vectors.T
    sizes = (
        np.linalg.norm(towards, axis=1)
        * other.view.patch_rad
        / own.view.patch_rad
        * np.exp(motion.zoom)
    )
    twins = alike + away / 4
    maps = cv2.split(cv2.dilate(theirs.temporary, np.ones((2 * SITE_REACH + 1,) * 2)))
    maps_there = np.array(
        [there(np.asarray(layer - ABSENT, np.float32)) + ABSENT for layer in maps]
    )
    return {
        "in_view": own.cores @ in_view,
        "traffic": cores @ there(np.maximum(theirs.traffic, theirs.surfaces[..., Surface.MOVER])),
        "hidden": cores @ (odds * hidden * shown).sum(axis=1),
        "smaller": np.log(sizes),
        "angle": np.linalg.norm(unit(towards) - own.outlines[:, 4], axis=1),
        "support": np.full(len(boxes), motion.support),
        "patches": ours.covers(own.boxes).sum(axis=1),
        "near": cores @ near,
        "unlikest": unlikest @ near,
        "anywhere": unlikest @ anywhere,
        "around": rings @ near / rings.sum(axis=1),
        "overall": np.full(len(boxes), standing @ near / standing.sum()),
        "tint": np.log1p(np.linalg.norm(cores @ tint[:, 1:], axis=1)),
        "here": (cores * own.temporary).sum(axis=1),
        "there": (cores * maps_there[own.groups]).sum(axis=1),
        "twin": twins.max(axis=1, initial=0),
        "twin_number": twins.argmax(axis=1) if twins.size else np.full(len(boxes), -1),
        "box": boxes,
    }
