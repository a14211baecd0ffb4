"""Where a thing's place lies in the other photograph, and whether traffic there hides it."""

from collections.abc import Iterable

import numpy as np
from torch import Tensor

from streetdiff.detect.default.flow import positions
from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.default.things import coverage, mean_under
from streetdiff.detect.detection import MaskClass, Surface
from streetdiff.detect.masks import Region
from streetdiff.imagery.pixels import Floats, Mask

FOOT_MARGIN, LOWEST_FOOT = 0.02, 0.95
"""As shares of the frame's height: how much lower a vehicle's foot must be than a thing's to hide
it, and the limit on the thing's, so that a vehicle cut by the frame's lower edge hides anything."""
MIN_HIDDEN = 0.25
"""The product of two even odds: of a vehicle's box in front, and of its surface."""


def places_of(own: Prediction, boxes: Floats, covers: Floats) -> Floats:
    """Each box in the other photograph, moved and scaled as the patches that it `covers` are."""
    shape, weights = own.own.patches.shape, covers * (own.compared.numpy() + 1e-3)
    here = (positions(shape).numpy() + 0.5) / shape[::-1]
    there = (own.flow.target.flatten(0, 1).numpy() + 0.5) / own.flow.target_shape[::-1]

    def moments(places: Floats) -> tuple[Floats, Floats]:
        mean, square = (
            np.stack([mean_under(weights, x) for x in p.T], 1) for p in (places, places**2)
        )
        return mean, np.sqrt((square - mean**2).clip(0) + (0.5 / np.array(shape[::-1])) ** 2)

    (start, spread), (end, other_spread) = moments(here), moments(there)
    zoom = np.tile((other_spread / spread).clip(0.2, 4), 2)
    return np.asarray((boxes - np.tile(start, 2)) * zoom + np.tile(end, 2), np.float32)


def behind_traffic(own: Prediction, places: Floats) -> Floats:
    """Things × rows × columns: the probability that the box of a person or vehicle lies over a
    patch in the other photograph, and in front of the thing's place.

    Of two things on the ground, the one whose foot is lower in the frame stands in front.
    """
    things = own.other.things
    if not (movers := things.movers()):
        return np.zeros((len(places), *own.own.patches.shape), np.float32)
    boxes, feet = things.boxes[movers], places[:, 3:].clip(max=LOWEST_FOOT)
    in_front = (boxes[:, 3] > feet + FOOT_MARGIN) * things.moving[movers]
    covered = own.flow.pull(Tensor(coverage(boxes, own.flow.target_shape))).numpy()
    return np.asarray((in_front[..., None, None] * covered).max(axis=1), np.float32)


def hidden_things(own: Prediction, found: Iterable[Region]) -> Mask:
    """On the canvas: street furniture, as far as traffic hides its place in the other photograph.

    Elsewhere the traffic itself is marked, since a wall or a road behind it is seldom in question.
    A lasting change that was `found` all the same keeps its whole outline.
    """
    things = own.own.things
    if not len(boxes := things.boxes[things.furniture()]):
        return np.zeros_like(own.warp.in_view)
    covers = coverage(boxes, own.own.patches.shape)
    behind = (covers * behind_traffic(own, places_of(own, boxes, covers))).max(axis=0)
    only_there = own.other_surface(Surface.MOVER) * (1 - own.surface(Surface.MOVER))
    hidden = own.own.on_canvas(behind * only_there.numpy()) > MIN_HIDDEN
    for one in found:
        if (one.drawn_on, one.mask_class) == (own.side, MaskClass.OBJECT):
            hidden &= ~one.mask
    return hidden
