"""What the head predicts for each patch of the two photographs."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np
import torch
from torch.nn.functional import avg_pool2d, max_pool2d

from streetdiff.detect.default.correlation import Correlation
from streetdiff.detect.default.features import ImageFeatures
from streetdiff.detect.default.flow import Flow
from streetdiff.detect.default.head import CLASSES, Head, Logits
from streetdiff.detect.detection import SIDES, MaskClass, Side
from streetdiff.detect.masks import DenseWarp, pixel_positions
from streetdiff.imagery.pixels import size_of

ALARM_BIAS = -0.7
"""In log-odds. It puts the threshold that was chosen on the `train` rows at a confidence of 0.5."""
CLASS_WEIGHT = 0.5
"""Of the log-odds of a lasting change, in the alarm. The two outputs err in different places."""


@dataclass(frozen=True)
class Prediction:
    """About one photograph. Maps are on its patch grid, and hold probabilities."""

    side: Side
    own: ImageFeatures
    other: ImageFeatures
    flow: Flow
    classes: torch.Tensor
    """CLASSES × rows × columns."""
    holds: torch.Tensor
    """That the changed thing is in this photograph."""
    other_holds: torch.Tensor
    """That it is in the other. Both are high where one thing has replaced another."""
    alarm: torch.Tensor
    """Its peak in a region is the confidence that the region is a lasting change."""
    other_alarm: torch.Tensor
    same_place: float

    def of(self, mask_class: MaskClass) -> torch.Tensor:
        return self.classes[CLASSES.index(mask_class)]

    @property
    def changed(self) -> torch.Tensor:
        return 1 - self.of(MaskClass.UNCHANGED)

    @property
    def shows_it(self) -> torch.Tensor:
        """Where a change would be drawn on this photograph, and only carried to the other."""
        return (self.holds > 0.5) | (self.holds >= self.other_holds)

    @cached_property
    def shown_alarm(self) -> torch.Tensor:
        """Either photograph's alarm, where this one shows the thing.

        A masked thing colours its neighbours' features, so they raise none.
        """
        clear = max_pool2d(self._masked[None].float(), 3, 1, 1)[0] == 0
        return torch.maximum(self.alarm, self.other_alarm) * self.shows_it * self.compared * clear

    @cached_property
    def compared(self) -> torch.Tensor:
        """The patches that both photographs show, and that neither has masked out."""
        return (self.flow.margin > 0) & ~self._masked

    @cached_property
    def _masked(self) -> torch.Tensor:
        in_other = self.flow.pull(self.other.patches.ignored[None].float())[0] > 0.5
        return self.own.patches.ignored | in_other

    @cached_property
    def warp(self) -> DenseWarp:
        # The affine part is carried on exactly; only the bend is held level past the outer patches.
        flow, own = self.flow, self.own
        pixels = pixel_positions(size_of(own.canvas))
        on_grid = cv2.transform(pixels, cv2.invertAffineTransform(own.grid_to_canvas))
        target = cv2.transform(on_grid, flow.affine.numpy().T) + own.on_canvas(flow.bend)
        to_other = np.asarray(cv2.transform(target, self.other.grid_to_canvas), np.float32)
        in_view = _inside(on_grid, own.patches.shape) & _inside(target, flow.target_shape)
        warp = DenseWarp(own.size, in_view, to_other)
        if own.ignored is not None:
            in_view = in_view & ~own.ignored
        if self.other.ignored is not None:
            in_view = in_view & ~warp.pull(self.other.ignored)
        return replace(warp, in_view=in_view)


def predict(
    head: Head,
    features: tuple[ImageFeatures, ImageFeatures],
    correlations: tuple[Correlation, Correlation],
) -> dict[Side, Prediction]:
    logits = [head.change_logits(correlation.channels[None]) for correlation in correlations]
    flows = [correlation.flow for correlation in correlations]
    holds = [_holds(each) for each in logits]
    alarms = [_alarm(each) for each in logits]
    same_place = float(((logits[0].same_place + logits[1].same_place) / 2).sigmoid())
    return {
        side: Prediction(
            side,
            features[own],
            features[1 - own],
            flows[own],
            logits[own].classes[0].softmax(dim=0),
            holds[own][0],
            flows[own].pull(holds[1 - own])[0],
            alarms[own][0],
            flows[own].pull(alarms[1 - own] * (flows[1 - own].margin > 0))[0],
            same_place,
        )
        for own, side in enumerate(SIDES)
    }


def _alarm(logits: Logits) -> torch.Tensor:
    """Backed by the likeliest block of four patches that touches each patch."""
    lasting = logits.classes.softmax(dim=1)[:, CLASSES.index(MaskClass.OBJECT)]
    block = max_pool2d(avg_pool2d(lasting, 2, 1), 4, 1, 2)
    return (logits.alarm + CLASS_WEIGHT * block.logit(eps=0.01) + ALARM_BIAS).sigmoid()


def _holds(logits: Logits) -> torch.Tensor:
    """The head's answer means little where little changed, so a thing's rim follows its middle."""
    weights = (1 - logits.classes.softmax(dim=1)[:, 0]) ** 2 + 1e-9
    return avg_pool2d(logits.holds.sigmoid() * weights, 3, 1, 1) / avg_pool2d(weights, 3, 1, 1)


def _inside(positions: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    # Half a patch of slack, which is as well as the flow is known, keeps slivers off the edges.
    return np.asarray(cv2.inRange(positions, (-1, -1), shape[::-1]) > 0)
