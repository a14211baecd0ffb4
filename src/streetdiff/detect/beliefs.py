"""What the head believes about each patch, once both photographs have been heard."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import torch

from streetdiff.detect.correspondence import Flow
from streetdiff.detect.detection import MaskClass, Side
from streetdiff.detect.evidence import Evidence
from streetdiff.detect.grid import pixel_positions
from streetdiff.detect.head import CLASSES, Head
from streetdiff.detect.looks import Look
from streetdiff.detect.painting import Sheet
from streetdiff.detect.surfaces import Surface
from streetdiff.imagery.pixels import size_of


@dataclass(frozen=True)
class Belief:
    """About one photograph. Maps are on its patch grid."""

    side: Side
    look: Look
    other: Look
    evidence: Evidence
    odds: torch.Tensor
    """CLASSES × rows × columns, as probabilities."""
    holds: torch.Tensor
    """The probability that the changed thing is in this photograph."""
    other_holds: torch.Tensor
    """That it is in the other. Both are high where one thing has replaced another."""
    likeness_anywhere: torch.Tensor
    """The lesser of the two photographs' best cosines, wherever in the other they are found."""

    @property
    def flow(self) -> Flow:
        return self.evidence.flow

    def of(self, mask_class: MaskClass) -> torch.Tensor:
        return self.odds[CLASSES.index(mask_class)]

    @property
    def changed(self) -> torch.Tensor:
        return 1 - self.of(MaskClass.UNCHANGED)

    def in_both(self, surface: Surface) -> torch.Tensor:
        """The probability that both photographs have this surface here."""
        theirs = self.flow.pull(self.other.patches.surfaces[[surface]])[0]
        return torch.minimum(self.look.patches.surfaces[surface], theirs)

    @cached_property
    def sheet(self) -> Sheet:
        # The affine part is carried on exactly; only the bend is held level past the outer patches.
        flow, look = self.flow, self.look
        pixels = pixel_positions(size_of(look.canvas))
        on_grid = cv2.transform(pixels, cv2.invertAffineTransform(look.grid_to_canvas))
        target = cv2.transform(on_grid, flow.affine.numpy().T) + look.on_canvas(flow.bend)
        to_other = np.asarray(cv2.transform(target, self.other.grid_to_canvas), np.float32)
        in_view = _inside(on_grid, look.patches.shape) & _inside(target, flow.target_shape)
        return Sheet(look.size, in_view, to_other)


def believe(
    head: Head, looks: tuple[Look, Look], evidence: tuple[Evidence, Evidence]
) -> dict[Side, Belief]:
    logits = [head.change(seen.channels) for seen in evidence]

    def about(side: Side, own: int) -> Belief:
        flow = evidence[own].flow
        theirs = flow.pull(logits[1 - own])
        odds = ((logits[own][:-1] + theirs[:-1]) / 2).softmax(dim=0)
        holds = logits[own][-1].sigmoid(), theirs[-1].sigmoid()
        anywhere = flow.pull(evidence[1 - own].likeness_anywhere[None])[0]
        anywhere = anywhere.minimum(evidence[own].likeness_anywhere)
        return Belief(side, looks[own], looks[1 - own], evidence[own], odds, *holds, anywhere)

    return {"before": about("before", 0), "after": about("after", 1)}


def _inside(positions: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    # Half a patch of slack, which is as well as the flow is known, keeps slivers off the edges.
    return np.asarray(cv2.inRange(positions, (-1, -1), shape[::-1]) > 0)
