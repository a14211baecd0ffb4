"""What is drawn on a compared pair: its changes, its traffic and foliage, and what is hidden."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor

from streetdiff.detect.default.crops import Finding
from streetdiff.detect.default.occlusion import hidden_things
from streetdiff.detect.default.outlines import MIN_CHANGED, outlines, passing_things
from streetdiff.detect.default.predictions import Predictions, before_to_after
from streetdiff.detect.default.residuals import pixel_evidence
from streetdiff.detect.default.score import Score
from streetdiff.detect.default.widespread import (
    MARKED_FROM,
    count_evidence,
    scene_evidence,
    with_remainder,
)
from streetdiff.detect.detection import Detection, Direction, MaskClass, Side
from streetdiff.detect.masks import DenseWarp, Region, rasterise
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.models.sam2 import Sam2


@dataclass(frozen=True)
class Marks:
    """For one pair."""

    predictions: Predictions
    changed: Mapping[Side, Tensor]
    """The probability that each patch is part of a change."""
    score: Score
    sam: Callable[[], Sam2]
    """Called only if there is a lasting change to outline."""

    def drawn(self, changes: Sequence[Finding], findings: Sequence[Finding]) -> Detection:
        """With the `changes`, which are those of the `findings` that are reported."""
        sides = self.predictions.items()
        passing = [*chain(*(passing_things(own, self.changed[side]) for side, own in sides))]
        if self._is_widespread(findings):
            needed: set[Side] = {"after", *(one.suspect.side for one in changes)}
            chances = {side: self.changed_pixels(side) for side in needed}
            lasting = self._outlined(changes, {s: x > MIN_CHANGED for s, x in chances.items()})
            regions = with_remainder(self.predictions, chances["after"], [*lasting, *passing])
        else:
            regions = [*self._outlined(changes, {}), *passing]
        warps = {side: own.warp.without(hidden_things(own, regions)) for side, own in sides}
        return _rasterised(regions, warps, self.predictions)

    def changed_pixels(self, side: Side) -> Floats:
        """The probability that each pixel of that photograph's canvas is part of a change."""
        own = self.predictions[side]
        chances = self.score["pixel"](pixel_evidence(own, self.changed[side])).sigmoid()
        return own.own.on_canvas(chances) * own.own.on_canvas(own.compared)

    def _is_widespread(self, findings: Sequence[Finding]) -> bool:
        confidences = torch.tensor([one.confidence for one in findings])
        scene = scene_evidence(self.predictions, self.changed) | count_evidence(confidences)
        return bool(self.score["widespread"](scene).sigmoid() > MARKED_FROM)

    def _outlined(
        self, changes: Sequence[Finding], within: Mapping[Side, Mask]
    ) -> Iterator[Region]:
        for side, own in self.predictions.items():
            if not (shown := [one for one in changes if one.suspect.side == side]):
                continue
            segmenter = self.sam().look_at(own.own.canvas)
            masks = outlines([one.suspect for one in shown], own, segmenter, within.get(side, True))
            for one, mask in zip(shown, masks, strict=True):
                direction: Direction = "removed" if side == "before" else "appeared"
                direction, kind = "altered" if one.name.in_both else direction, one.name.kind
                yield Region(mask, MaskClass.OBJECT, direction, one.confidence, side, kind=kind)


def unmarked(predictions: Predictions) -> Detection:
    """With nothing but the common view."""
    return _rasterised([], {side: one.warp for side, one in predictions.items()}, predictions)


def _rasterised(
    regions: Iterable[Region], warps: Mapping[Side, DenseWarp], predictions: Predictions
) -> Detection:
    return replace(rasterise(regions, warps), before_to_after=before_to_after(predictions))
