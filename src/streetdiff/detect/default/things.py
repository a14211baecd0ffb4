"""The street things, people and vehicles in one photograph, as OWL-ViT's boxes.

A box is its left, top, right and bottom, as shares of the photograph's width and height.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import cv2
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from streetdiff.detect.default.flow import Shape
from streetdiff.detect.kinds import LABELS, LASTING_KINDS, by_label, description_vectors
from streetdiff.imagery.pixels import Floats
from streetdiff.models.owlvit import Boxes

BEST_BOXES = 30
"""OWL-ViT scores all of a dull or blurred photograph lower, so each box is set against these."""
PRESENT_LOGIT = -1.4
"""At this logit, with half of the photograph's level taken off, a thing is as likely as not. Chosen
by eye on the people and vehicles of the `train` rows."""

MOVERS = [LABELS.index("vehicle"), LABELS.index("person")]
EVERYWHERE = [LABELS.index(kind) for kind in ("building", "door or window", "tree")]


@dataclass(frozen=True)
class Things:
    """Hundreds of boxes, most of which overlap or hold nothing."""

    boxes: Floats
    vectors: Floats
    logits: Floats
    """Boxes × LABELS, less `level`."""
    level: float
    """The mean logit of the BEST_BOXES."""

    @classmethod
    def of(cls, found: Boxes) -> Self:
        logits = by_label(found.logits(description_vectors("owlvit")))
        level = float(np.sort(logits.max(axis=1))[-BEST_BOXES:].mean())
        return cls(found.corners, found.vectors, logits - level, level)

    @cached_property
    def moving(self) -> Floats:
        """For each box, the probability that it is of a person or a vehicle."""
        own, rivals = self.logits[:, MOVERS].max(axis=1), self.logits[:, : MOVERS[0]].max(axis=1)
        present = expit(2 * (own + self.level / 2 - PRESENT_LOGIT))
        return np.asarray(present * expit(2 * (own - rivals) + 0.6))

    def movers(self, min_probability: float = 0.05) -> list[int]:
        """The numbers of the boxes that are people and vehicles, each once."""
        likely = np.flatnonzero(self.moving > min_probability)
        return [int(likely[n]) for n in distinct(self.boxes[likely], self.moving[likely])]

    def furniture(self) -> list[int]:
        """The numbers of the boxes that are plainly lasting things, other than the EVERYWHERE."""
        best, kinds = self.logits.max(axis=1), self.logits.argmax(axis=1)
        plain = (best + self.level / 2 > PRESENT_LOGIT) & (kinds < len(LASTING_KINDS))
        return np.flatnonzero(plain & ~np.isin(kinds, EVERYWHERE)).tolist()

    def traffic(self, shape: Shape) -> Floats:
        """For each patch: the probability of being in a person's or a vehicle's box."""
        movers = self.movers()
        covers = coverage(self.boxes[movers], shape) * self.moving[movers, None, None]
        return np.asarray(covers.max(axis=0, initial=0), np.float32)


def carries(post: Floats, sign: Floats) -> bool:
    """Whether one box is taller and much narrower than the other, and reaches down from in it."""
    within = sign[0] <= post[0] and post[2] <= sign[2] and sign[1] < post[1] <= sign[3]
    (width, height), (sign_width, sign_height) = post[2:] - post[:2], sign[2:] - sign[:2]
    return bool(within and width < 0.7 * sign_width and height > sign_height)


def distinct(boxes: Floats, scores: Floats, max_iou: float = 0.5) -> list[int]:
    """The best box first, and none that overlaps a better one by more than `max_iou`."""
    sized = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]) * 1000
    return [int(n) for n in cv2.dnn.NMSBoxes(sized.tolist(), expit(scores).tolist(), 0, max_iou)]


def areas(boxes: Floats) -> Floats:
    return np.asarray((boxes[..., 2:] - boxes[..., :2]).prod(axis=-1) + 1e-9)


def overlaps(first: Floats, second: Floats) -> Floats:
    """First × second: the area that two boxes share."""
    near, far = np.maximum(first[:, None], second), np.minimum(first[:, None], second)
    return np.asarray((far[..., 2:] - near[..., :2]).clip(0).prod(axis=-1))


def ious(first: Floats, second: Floats) -> Floats:
    shared = overlaps(first, second)
    return np.asarray(shared / (areas(first)[:, None] + areas(second) - shared))


def coverage(boxes: Floats, shape: Shape) -> Floats:
    """Boxes × rows × columns: the share of each patch that lies in each box."""

    def along(edges: Floats, length: int) -> Floats:
        start, end = (edges * length).T[..., None]
        cells = np.arange(length, dtype=np.float32)
        return np.asarray((np.minimum(end, cells + 1) - np.maximum(start, cells)).clip(0))

    return along(boxes[:, 1::2], shape[0])[:, :, None] * along(boxes[:, ::2], shape[1])[:, None]


def mean_under(weights: Floats, layer: ArrayLike) -> Floats:
    """A map's weighted mean, for each of boxes × rows × columns."""
    flat = weights.reshape(len(weights), -1)
    return np.asarray(flat @ np.asarray(layer, np.float32).ravel() / (flat.sum(axis=1) + 1e-9))
