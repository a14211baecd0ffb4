"""Scenes as the head sees them: features for each shot, and correlation features for each pair."""

import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch.nn.functional import max_pool2d, normalize

from recipe.repeats import turn_deg
from recipe.scenes import PAIRS, Scene
from streetdiff.detect.default.correlation import Correlation, Patches, correlate
from streetdiff.detect.default.head import CLASSES, Head
from streetdiff.detect.detection import MaskClass, Surface
from streetdiff.engine.progress import track
from streetdiff.models.dinov2 import Dinov2

Encoded = dict[str, Any]
"""A Scene or a Shot as plain tensors, which `torch.load` can map into memory."""

IN_VIEW_PX = 16
"""A patch is in the other shot if one of that shot's patches lies this near on the street."""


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


def encode(scene: Scene, network: Dinov2) -> Encoded:
    shots = [
        {
            "features": network.at_depths(shot.pixels).bfloat16(),
            "pixels": torch.tensor(shot.pixels),
            "surfaces": torch.tensor(shot.surfaces),
            "on_street": torch.tensor(shot.on_street),
            "truths": {
                other: {name: torch.tensor(layer) for name, layer in vars(truth).items()}
                for other, truth in shot.truths.items()
            },
        }
        for shot in scene.shots
    ]
    return {"streets": scene.streets, "shots": shots}


def is_real(scene: Encoded) -> bool:
    return len(set(scene["streets"])) > 1


def gaps_px(shot: Encoded, other: Encoded) -> torch.Tensor:
    """Patches × patches: how far apart on the street."""
    with torch.autocast("cpu", enabled=False):
        return torch.cdist(shot["on_street"].flatten(0, 1), other["on_street"].flatten(0, 1))


@torch.no_grad()
def examples(head: Head, scenes: Sequence[Encoded], names: Sequence[str]) -> Example:
    """Each scene's pairs both ways round, and one with another place. `names` are streets'."""
    strangers, found = _strangers(scenes, names), []
    for scene, stranger in track(zip(scenes, strangers, strict=True), "Correlating", len(scenes)):
        patches = [_patches(head, shot) for shot in scene["shots"]]
        for pair in PAIRS:
            both = correlate(*(patches[number] for number in pair))
            found += [_example(scene, *pair, both[0]), _example(scene, *pair[::-1], both[1])]
        elsewhere = correlate(patches[0], _patches(head, stranger["shots"][0]))
        found += map(_elsewhere, elsewhere)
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
        same_place=torch.tensor(True),
    )


def _elsewhere(correlation: Correlation) -> Example:
    none = torch.zeros_like(correlation.flow.anchored)
    classes = none.half().repeat(len(CLASSES), 1, 1)
    channels = correlation.channels.half()
    return Example(
        channels, classes, none.half(), none.byte(), none, none, none, torch.tensor(False)
    )


def _strangers(scenes: Sequence[Encoded], names: Sequence[str]) -> Iterator[Encoded]:
    """For each scene, one that looks like it and shows another place, or faces the other way."""
    means = torch.stack([s["shots"][0]["features"][:, :, -1].float().mean((0, 1)) for s in scenes])
    means = normalize(means - means.mean(dim=0), dim=1)
    shown = [names[scene["streets"][0]] for scene in scenes]
    for own, similarity in zip(shown, means @ means.T, strict=True):
        ranked = [n for n in similarity.argsort(descending=True).tolist() if _apart(own, shown[n])]
        # The likest facades are too often the same building from a third spot.
        yield scenes[random.choice(ranked[30:130] if own.startswith("facades") else ranked[:12])]


def _apart(name: str, other: str) -> bool:
    return turn_deg(name, other) > 100 if "@" in name and "@" in other else name != other


def _widest(layer: torch.Tensor, reach: int) -> torch.Tensor:
    return max_pool2d(layer[None], 2 * reach + 1, 1, reach)[0]
