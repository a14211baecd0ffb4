"""What the change network learns from: correlation features for each pair, and their truth."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn.functional import max_pool2d

from recipe.flow import correlate_staged
from recipe.lookalikes import FRONT, Library, refronted
from recipe.scenes import IN_VIEW_PX, PAIRS, Encoded, gaps_px, is_real
from streetdiff.detect.default.correlation import Correlation, Patches
from streetdiff.detect.default.head import CLASSES, Head
from streetdiff.detect.detection import MaskClass, Surface
from streetdiff.engine.progress import track


class Example(NamedTuple):
    """One photograph's correlation features and the truth about each patch; or a batch of them."""

    channels: torch.Tensor
    classes: torch.Tensor
    holds: torch.Tensor
    things: torch.Tensor
    """As in Truth, for the things of which enough is in view to be found."""
    known: torch.Tensor
    """The patch counts."""
    quiet: torch.Tensor
    """No lasting change is near."""
    traffic: torch.Tensor
    """Real people or vehicles, which may or may not have moved."""
    same_place: torch.Tensor
    """1 or 0, or NaN where so much was replaced that either answer would do."""


@torch.no_grad()
def examples(head: Head, scenes: Sequence[Encoded], library: Library) -> Example:
    """Each scene's pairs both ways round, one of them refronted, and one with another place."""
    found: list[Example] = []
    for scene in track(scenes, "Correlating", len(scenes)):
        patches = [_patches(head, shot) for shot in scene["shots"]]
        for first, second in PAIRS:
            shown, other = scene, patches[second]
            if (first, second) == PAIRS[-1]:
                shown = refronted(scene, first, second, library)
                other = other if shown is scene else _patches(head, shown["shots"][second])
            forward, back = correlate_staged(patches[first], other)
            found += [_example(shown, first, second, forward), _example(shown, second, first, back)]
        stranger = _patches(head, library.stranger(scene)["shots"][0])
        found += map(_elsewhere, correlate_staged(patches[0], stranger))
    return Example(*map(torch.stack, zip(*found, strict=True)))


def _patches(head: Head, shot: Encoded) -> Patches:
    return head.patches(shot["pixels"].numpy(), shot["features"].float())


def _example(scene: Encoded, own: int, other: int, correlation: Correlation) -> Example:
    shot, other_shot = scene["shots"][own], scene["shots"][other]
    truth, shape = shot["truths"][other], shot["surfaces"].shape[:2]
    gaps, counterpart = gaps_px(shot, other_shot).min(dim=1)
    in_view, by_flow = (gaps < IN_VIEW_PX).view(shape), correlation.flow.margin > 0
    classes = truth["classes"][..., list(CLASSES)].movedim(-1, 0)
    movers = shot["surfaces"][..., Surface.MOVER]
    movers = movers + other_shot["surfaces"][..., Surface.MOVER].flatten()[counterpart].view(shape)
    things = truth["things"] * (in_view & by_flow)
    things *= (things.flatten().bincount() >= 2)[things.long()]
    return Example(
        correlation.channels.half(),
        classes.half(),
        truth["holds"].half(),
        things,
        known=by_flow & (in_view | (classes[0] > 0.9)),
        quiet=by_flow & (_widest(classes[MaskClass.OBJECT], 2) < 0.05),
        traffic=(_widest(movers, 1) > 0.3) & (classes[0] > 0.9) & is_real(scene),
        same_place=torch.tensor(torch.nan if (things == FRONT).float().mean() > 0.3 else 1.0),
    )


def _elsewhere(correlation: Correlation) -> Example:
    none = torch.zeros_like(correlation.flow.anchored)
    classes = none.half().repeat(len(CLASSES), 1, 1)
    channels = correlation.channels.half()
    return Example(channels, classes, none.half(), none.byte(), none, none, none, torch.tensor(0.0))


def _widest(layer: torch.Tensor, reach: int) -> torch.Tensor:
    return max_pool2d(layer[None], 2 * reach + 1, 1, reach)[0]
