"""Signs that stand in both photographs and say something else.

To DINOv2 a 30 is much like a 50. So the head only finds the signs; each is then registered on its
counterpart, and a small network compares the pixels of the two faces.
"""

from collections.abc import Iterator
from contextlib import suppress

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike

from streetdiff.detect.default.head import FACE_PX, Head
from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.default.regions import pieces
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.masks import Region, box_of, share_in
from streetdiff.imagery.pixels import Floats, Mask, Rgb

MIN_SIDE_PX = 16
"""On the canvas. Smaller lettering cannot be read."""
MOST_SIGNS = 6
ZOOMS = (0.76, 0.87, 1, 1.15, 1.32)
MARGIN = 1.15
INSET_PX = (11, 8)
"""Of a face. Registration leaves out this rim, which shows the background and its parallax."""
SEARCH = 1.5
"""The side of the area that is searched, in sides of the sign."""
REACH = 0.12
"""How far from where the flow puts it a sign's counterpart may be, as a share of the frame."""
READER_BIAS = -1.0
"""In log-odds, chosen on the `train` rows. The reader was trained on even odds."""


def reworded(head: Head, before: Prediction, after: Prediction) -> Iterator[Region]:
    """A region for each sign that both photographs show, with the confidence that it changed."""
    new = [sign for sign in _signs(after) if share_in(sign, after.warp.in_view) > 0.9]
    old = [_extent(sign) for sign in _signs(before)] if new else []
    if not old:
        return
    scale = np.sqrt(np.abs(np.linalg.det(_linear_part(after))))
    for sign in new[:MOST_SIGNS]:
        centre, sides = _extent(sign)
        gaps = [np.linalg.norm(other - after.warp.to_other[sign].mean(axis=0)) for other, _ in old]
        if min(gaps) < REACH * max(before.own.canvas.shape):
            guess = old[int(np.argmin(gaps))][0], sides * scale
            faces = registered(after.own.canvas, (centre, sides), before.own.canvas, guess)
            confidence = (head.sign_reader(torch.from_numpy(faces)[None]) + READER_BIAS).sigmoid()
            yield Region(sign, MaskClass.OBJECT, "altered", float(confidence), "after")


def registered(
    image: Rgb, where: tuple[Floats, Floats], other: Rgb, guess: tuple[Floats, Floats]
) -> Floats:
    """2 × height × width, in grey: a sign, and the part of `other` that best lies over it.

    `where` and `guess` are each a centre and the lengths of the sides.
    """
    face = _grey_part(image, where[0], where[1] * MARGIN, FACE_PX)
    template = _detail(face)[INSET_PX[1] : -INSET_PX[1], INSET_PX[0] : -INSET_PX[0]].copy()
    size = round(FACE_PX[0] * SEARCH), round(FACE_PX[1] * SEARCH)
    tries = []
    for zoom in ZOOMS:
        area = _grey_part(other, guess[0], guess[1] * MARGIN * zoom * SEARCH, size)
        fits = cv2.matchTemplate(_detail(area), template, cv2.TM_CCOEFF_NORMED)
        _, fit, _, (x, y) = cv2.minMaxLoc(fits)
        tries.append((fit, area, np.array([[1, 0, x], [0, 1, y]], np.float32)))
    _, area, warp = max(tries, key=lambda each: each[0])
    with suppress(cv2.error):  # It raises if it does not converge, and the shift then stands.
        until = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 15, 1e-3)
        found = cv2.findTransformECC(template, _detail(area), warp.copy(), cv2.MOTION_AFFINE, until)
        warp = np.asarray(found[1], np.float32)
    warp[:, 2] -= warp[:, :2] @ INSET_PX
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    theirs = cv2.warpAffine(area, warp, FACE_PX, flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return np.stack([face, theirs]).astype(np.float32)


def _signs(prediction: Prediction) -> list[Mask]:
    """The largest first."""
    probs = prediction.own.patches.signs * prediction.compared
    if probs.max() <= 0.5:
        return []
    found = pieces(prediction.own.on_canvas(probs) > 0.5)
    legible = (sign for sign in found if _extent(sign)[1].min() >= MIN_SIDE_PX)
    return sorted(legible, key=lambda sign: -sign.sum())


def _extent(mask: Mask) -> tuple[Floats, Floats]:
    corners = box_of(mask).reshape(2, 2)
    return corners.mean(axis=0), corners[1] - corners[0]


def _linear_part(prediction: Prediction) -> Floats:
    """The 2×2 part of the map from this canvas to the other."""
    own, other = (each.grid_to_canvas[:, :2] for each in (prediction.own, prediction.other))
    return np.asarray(other @ prediction.flow.affine[:2].numpy().T @ np.linalg.inv(own))


def _grey_part(image: Rgb, centre: Floats, sides: ArrayLike, size: tuple[int, int]) -> Floats:
    width, height = np.clip(sides, 2, 2 * max(image.shape)).round().astype(int).tolist()
    part = cv2.cvtColor(
        cv2.getRectSubPix(image, (width, height), centre.tolist()), cv2.COLOR_RGB2GRAY
    )
    how = cv2.INTER_AREA if width > size[0] else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(part, size, interpolation=how) / 255, np.float32)


def _detail(grey: Floats) -> Floats:
    """Local contrast, so that a shadow does not steer the registration."""
    detail = grey - cv2.GaussianBlur(grey, (0, 0), 4)
    energy = cv2.blur(np.square(detail), (25, 25))
    return np.asarray(detail / np.sqrt(energy + 0.3 * np.mean(energy) + 1e-6), np.float32)
