"""Change that does not come in separate things, as after a flood or a clearance.

Only frames that nearly coincide can show it: from further apart, much differs by parallax alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import torch
from torch import Tensor

from streetdiff.detect.default.outlines import MIN_CHANGED, MIN_SHARE
from streetdiff.detect.default.predictions import Prediction, Predictions, best_part
from streetdiff.detect.detection import Direction, MaskClass, Side, Surface
from streetdiff.detect.masks import Region, area, distances_from, pieces
from streetdiff.imagery.pixels import Floats, Mask

MARKED_FROM = 0.15
"""The probability of widespread change from which all that differs is marked, and not only the
suspects that passed. Chosen on the `train` rows: from lower, parallax and seasons are marked."""

_PASSING = {MaskClass.TRANSIENT: Surface.MOVER, MaskClass.VEGETATION: Surface.PLANT}


def scene_evidence(predictions: Predictions, changed: Mapping[Side, Tensor]) -> dict[str, Tensor]:
    """How much of what stands differs or has become sky, and how well the frames coincide."""
    rows = [_of_scene(own, changed[side]) for side, own in predictions.items()]
    means = {name: torch.stack([row[name] for row in rows]).mean() for name in rows[0]}
    return means | {"common_view": min(own.compared.float().mean() for own in predictions.values())}


def count_evidence(confidences: Tensor) -> dict[str, Tensor]:
    """How many of the shortlisted suspects are changes. Light and parallax make few of them so."""
    return {"changes": confidences.sum().clamp(min=1).log()}


def with_remainder(
    predictions: Predictions, chances: Floats, found: Sequence[Region]
) -> list[Region]:
    """And all else that differs, by the `chances` on the after photograph's canvas.

    A piece that touches a larger thing of its class is part of that thing, unless it is only
    the rim of a lasting one.
    """
    warps = {side: one.warp for side, one in predictions.items()}
    masks = [one.mask_on("after", warps) for one in found]
    reaches = [cv2.dilate(mask.astype(np.uint8), np.ones((7, 7))).ravel() for mask in masks]
    sizes, fringes, others = [*map(area, masks)], [*map(np.zeros_like, masks)], []
    patch_px = len(chances) / predictions["after"].own.patches.shape[0]
    distances = cache(lambda number: distances_from(masks[number]))
    for piece in _remainder(predictions["after"], chances, found, masks):
        pixels = np.flatnonzero(piece.mask)
        wholes = (
            number
            for number, one in enumerate(found)
            if one.mask_class == piece.mask_class
            if sizes[number] > len(pixels) and reaches[number][pixels].any()
        )
        if (number := next(wholes, None)) is None:
            if _is_solid(piece.mask):
                others.append(piece)
        elif piece.mask_class in _PASSING or not _is_rim(piece.mask, distances(number), patch_px):
            fringes[number] |= piece.mask

    def grown(one: Region, mask: Mask, fringe: Mask) -> Region:
        if one.drawn_on == "after":
            return replace(one, mask=mask | fringe)
        differing = mask & (chances > MIN_CHANGED)
        place = (differing if differing.any() else mask) | fringe
        # The fringe alone, laid back on its thing, would leave a seam.
        whole = one.mask | warps["before"].pull(place) if fringe.any() else one.mask
        return replace(one, mask=whole, counterpart=place)

    return [*map(grown, found, masks, fringes), *others]


def _remainder(
    after: Prediction, chances: Floats, found: Sequence[Region], masks: Sequence[Mask]
) -> Iterator[Region]:
    """What else differs in the after photograph. It is lasting only if something found is."""
    features, free = after.own, chances > MIN_CHANGED
    for mask in masks:
        free &= ~mask
    layers = {
        mask_class: features.on_canvas(after.surface(kind).maximum(after.other_surface(kind))) > 0.5
        for mask_class, kind in _PASSING.items()
    }
    if any(one.mask_class == MaskClass.OBJECT for one in found):
        layers[MaskClass.OBJECT] = np.ones_like(free)
    holds = features.on_canvas(after.holds)
    for mask_class, layer in layers.items():
        for mask in pieces(free & layer):
            direction: Direction = "appeared" if holds[mask].mean() > 0.5 else "removed"
            yield Region(mask, mask_class, direction, float(chances[mask].mean()), "after")
        free &= ~layer


def _is_rim(piece: Mask, distances: Floats, patch_px: float) -> bool:
    """Whether it only lines a thing, by each pixel's distance from that thing.

    Any change alters the patches beside it.
    """
    return bool(np.quantile(distances[piece], 0.8) < patch_px)


def _is_solid(mask: Mask) -> bool:
    """Whether it is large and thick enough to be a thing, and not the rim of one."""
    thick = cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, np.ones((7, 7)))
    return area(thick > 0) > 2 * MIN_SHARE * mask.size


def _of_scene(own: Prediction, changed: Tensor) -> dict[str, Tensor]:
    standing = (own.surface(Surface.BUILT) + 0.3 * own.surface(Surface.PLANT)) * own.compared

    def log_share(layer: Tensor) -> Tensor:
        return ((layer * standing).sum() / (standing.sum() + 1e-6) + 0.01).log()

    return {
        "changed": log_share(changed),
        "alarm": torch.tensor(best_part(own.logits.alarm.view_as(changed), standing > 0.2)),
        "skyline": log_share(own.other_surface(Surface.SKY)),
        "parallax": torch.tensor(own.flow.parallax).log1p(),
    }
