"""Changes drawn into real unchanged pairs. It shares no code with the training recipe."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from streetdiff.imagery.pixels import Mask, Rgb, resize, size_of


def pasted(
    pixels: Rgb, thing: Rgb, share: float, centre: ArrayLike, mask: np.ndarray | None = None
) -> tuple[Rgb, Mask]:
    """`thing`, with its box on `share` of the frame, around a point given in fractions of it."""
    pixels, truth = pixels.copy(), np.zeros(pixels.shape[:2], bool)
    scale = np.sqrt(share * truth.size / np.prod(size_of(thing)))
    width, height = (round(side * scale) for side in size_of(thing))
    x, y = np.multiply(centre, size_of(pixels)) - (width / 2, height / 2)
    where = np.s_[int(y) : int(y) + height, int(x) : int(x) + width]
    truth[where] = True if mask is None else cv2.resize(mask, (width, height)) > 0
    pixels[truth] = resize(thing, (width, height))[truth[where]]
    return pixels, truth


def sign(words: str) -> tuple[Rgb, np.ndarray]:
    """A round speed limit for a number, and otherwise a blue board; and its mask."""
    if words.isdigit():
        face, mask = np.full((200, 200, 3), (190, 30, 35), np.uint8), np.zeros((200, 200), np.uint8)
        cv2.circle(mask, (100, 100), 99, 1, cv2.FILLED)
        cv2.circle(face, (100, 100), 76, (230, 230, 225), cv2.FILLED)
        ink, scale = (20, 20, 20), 2.8
    else:
        face, mask = np.full((130, 300, 3), (25, 70, 150), np.uint8), np.ones((130, 300), np.uint8)
        ink, scale = (235, 235, 235), 1.9
    (width, height), _ = cv2.getTextSize(words, cv2.FONT_HERSHEY_DUPLEX, scale, 6)
    corner = (face.shape[1] - width) // 2, (face.shape[0] + height) // 2
    cv2.putText(face, words, corner, cv2.FONT_HERSHEY_DUPLEX, scale, ink, 6, cv2.LINE_AA)
    return face, mask


def painted(pixels: Rgb, marking: str, ground: ArrayLike) -> tuple[Rgb, Mask]:
    """A crossing or a lane inside the four corners `ground`, under the photograph's own light."""
    plan = np.zeros((400, 400, 4), np.float32)
    if marking == "crossing":
        plan[140:300, np.arange(400) % 70 < 38] = (235, 235, 230, 0.85)
    else:
        plan[:, 200:370] = (*((50, 140, 80) if marking == "green lane" else (170, 70, 60)), 0.7)
        plan[:, 200:212] = plan[:, 358:370] = (235, 235, 230, 0.85)
    square = np.float32([[0, 0], [400, 0], [400, 400], [0, 400]])
    warp = cv2.getPerspectiveTransform(square, np.float32(np.multiply(ground, size_of(pixels))))
    paint = cv2.warpPerspective(plan, warp, size_of(pixels))
    alpha, grey = paint[..., 3:], pixels.mean(axis=2, keepdims=True)
    light = (grey / np.percentile(grey[alpha > 0.5], 80)).clip(0.3, 1.05)
    return np.uint8(pixels * (1 - alpha) + paint[..., :3] * light * alpha), alpha[..., 0] > 0.5


def same_spot(before: Rgb, after: Rgb, spot: np.ndarray) -> np.ndarray:
    """Where a point of `before` lies in `after`, in fractions of the frame, by optical flow."""
    greys = [cv2.cvtColor(resize(each, (160, 120)), cv2.COLOR_RGB2GRAY) for each in (before, after)]
    flow = cv2.DISOpticalFlow.create(2).calc(*map(cv2.equalizeHist, greys), None)
    x, y = np.multiply(spot, (160, 120)).astype(int)
    shift = np.median(flow[y - 15 : y + 15, x - 20 : x + 20], axis=(0, 1)) / (160, 120)
    return np.clip(spot + shift, 0.15, 0.85)
