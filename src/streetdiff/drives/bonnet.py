"""What travels with the camera, such as a bonnet, a timestamp or a logo.

Its edges stay on the same pixels while the street goes by. So do a straight road's lines, nearly,
and so only two shapes count: an edge across the bottom of the picture, and lettering at its margin.
"""

from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from streetdiff.drives.tracks import Array
from streetdiff.engine import running
from streetdiff.engine.stage import Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import Mask, Rgb, resize, shrink_to

FEWEST_FRAMES, MOST_FRAMES = 10, 32
MASK_PX = 320
STEADY = 0.75
"""How alike an edge's direction must be in all frames, from 0 to 1."""
FAINTEST = 3.0
"""An edge's least contrast, in grey levels a pixel."""
BONNET_ROWS, MARGIN_ROWS = 0.42, 0.18
"""The shares of the height, from the bottom or from either end, in which each is sought."""

_VERSION = 2


def fixed_parts(pictures: Sequence[PhotoFile], store: Store) -> Mask | None:
    """True on them, at about `MASK_PX`. `pictures` are of one size, and from different places."""
    if len(pictures) < FEWEST_FRAMES:
        return None
    rows = running.run_one(_Find(), sample(pictures), store)
    mask = np.array([list(row) for row in rows]) == "#"
    return mask if mask.any() else None


def sample(pictures: Sequence[PhotoFile]) -> list[PhotoFile]:
    return list(pictures[:: -(-len(pictures) // MOST_FRAMES)])


def stacked(pictures: Sequence[PhotoFile]) -> Rgb:
    """Small copies, along a new first axis."""
    first = shrink_to(pictures[0].load(), MASK_PX)
    return np.array([first, *(resize(one.load(), first.shape[1::-1]) for one in pictures[1:])])


class _Find(Stage[Sequence[PhotoFile], list[str]]):
    title = "Looking for a bonnet"
    value_type = list[str]

    def key(self, item: Sequence[PhotoFile]) -> str:
        return content_key("bonnet", _VERSION, [picture.digest for picture in item])

    def __call__(self, item: Sequence[PhotoFile]) -> list[str]:
        steady, directions = _steady_edges(stacked(item))
        mask = np.zeros_like(steady)
        if steady.mean() < 0.2:  # Otherwise the camera did not go anywhere.
            mask = _bonnet(steady, directions)
            mask |= _lettering(steady & ~mask, directions)
        return ["".join(row) for row in np.where(mask, "#", ".")]


def _steady_edges(frames: Rgb) -> tuple[Mask, Array]:
    """Where they are, and each one's direction as a complex number of twice the angle."""
    greys = [cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in frames]
    slopes = np.array([np.dstack(cv2.spatialGradient(grey)) @ [1, 1j] for grey in greys]) / 8
    slopes[:, [0, -1]] = slopes[:, :, [0, -1]] = 0  # At the border, all run along it.
    contrast = np.abs(slopes)
    # Doubled, since a bonnet is now lighter and now darker than the road.
    each = slopes**2 / (contrast**2 + (FAINTEST / 3) ** 2)
    directions = each.mean(axis=0)
    # In both halves, because a long wait fills one with a single view.
    halves = np.abs([half.mean(axis=0) for half in np.array_split(each, 2)])
    steady = (np.abs(directions) > STEADY) & (np.median(contrast, axis=0) > FAINTEST)
    return steady & (halves.min(axis=0) > 0.9 * STEADY), directions


def _bonnet(steady: Mask, directions: Array) -> Mask:
    """All below each nearly level edge that runs far across the middle, or cuts off a corner."""
    height, width = steady.shape
    level = steady & (directions.real < -0.3)
    level[: round(height * (1 - BONNET_ROWS))] = False
    joined, count = ndimage.label(ndimage.binary_dilation(level, np.ones((3, width // 30 + 1))))
    outline = np.full(width, height)
    for number in range(1, count + 1):
        edge = level & (joined == number)
        (across,) = np.nonzero(edge.any(axis=0))
        tops = np.interp(np.arange(width), across, edge.argmax(axis=0)[across]).astype(int)
        if _spans_the_middle(across, tops):
            outline = np.minimum(outline, tops - 2)
        elif _cuts_a_corner(across, tops, height):
            outline = np.minimum(outline, np.where(tops < tops.max(), tops - 2, height))
    return np.asarray(np.arange(height)[:, None] >= outline)


def _spans_the_middle(across: NDArray[np.intp], tops: NDArray[np.intp]) -> bool:
    """Lines on the road meet in a peak, whereas a bonnet's middle is flat."""
    width = len(tops)
    left, right = round(0.4 * width), round(0.6 * width)
    spans = len(across) > 0.35 * width and across[0] < left and across[-1] > right
    return bool(spans and np.ptp(tops[left:right]) < 0.04 * width)


def _cuts_a_corner(across: NDArray[np.intp], tops: NDArray[np.intp], height: int) -> bool:
    """It rises from the bottom to a side. Lines on the road fall towards the sides."""
    width = len(tops)
    high, low = sorted(across[[0, -1]], key=lambda column: tops[column])
    at_the_side = min(high, width - high) < 0.03 * width
    return bool(
        len(across) > 0.1 * width and at_the_side and tops[high] + 4 < height - 5 < tops[low]
    )


def _lettering(steady: Mask, directions: Array) -> Mask:
    """A box round each dense patch at the margin whose edges run in many directions."""
    height, width = steady.shape
    margin = steady.copy()
    margin[round(height * MARGIN_ROWS) : round(height * (1 - MARGIN_ROWS))] = False
    joined, _ = ndimage.label(ndimage.binary_dilation(margin, np.ones((3, width // 25 + 1))))
    mask = np.zeros_like(steady)
    for number, (rows, columns) in enumerate(ndimage.find_objects(joined), start=1):
        edges = directions[margin & (joined == number)]
        dense = len(edges) >= max(20, 0.15 * np.count_nonzero(joined == number))
        if dense and abs(edges.sum()) < 0.65 * np.abs(edges).sum():
            # The digits that change, such as the seconds, stand beside those that do not.
            reach = 2 * (rows.stop - rows.start)
            top, left = max(rows.start - 1, 0), max(columns.start - reach, 0)
            mask[top : rows.stop + 1, left : columns.stop + reach] = True
    return mask
