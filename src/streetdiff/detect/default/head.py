"""The default detector's head: small networks on frozen DINOv2-small features.

head.md says what it was trained on, and how to rebuild it.
"""

from pathlib import Path
from typing import NamedTuple, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import normalize

from streetdiff.detect.default.correlation import (
    ANCHORED,
    CHANNELS,
    SURFACES,
    Patches,
    appearance,
    within,
)
from streetdiff.detect.detection import MaskClass, Surface
from streetdiff.detect.networks import DEPTHS, FEATURE_WIDTH
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Rgb

CLASSES = (MaskClass.UNCHANGED, MaskClass.OBJECT, MaskClass.VEGETATION, MaskClass.TRANSIENT)
MOVER_ODDS = 0.1
"""A factor on the odds of a person or vehicle, as the change networks are shown them. OWL-ViT has
the last word on those, and the head takes some bins for cars."""

_STACKED = len(DEPTHS) * FEATURE_WIDTH
_PLACE, _IDENTITY = 96, 96
_WIDTH = 64


class Logits(NamedTuple):
    """For a batch of photographs. Maps are rows × columns."""

    classes: torch.Tensor
    """A map for each of CLASSES."""
    holds: torch.Tensor
    """The changed thing is in this photograph."""
    alarm: torch.Tensor
    """Trained mostly through its peaks: high on each lasting change, and low everywhere else."""
    same_place: torch.Tensor
    """One for each photograph."""


class Head(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.descriptor = Descriptor()
        self.surface = nn.Sequential(
            nn.Conv2d(_STACKED, 48, 1), nn.GELU(), nn.Conv2d(48, len(Surface), 3, padding=1)
        )
        self.change = nn.ModuleList([ChangeNetwork(), ChangeNetwork()])

    @classmethod
    def load(cls, path: Path) -> Self:
        head = cls()
        try:
            # A head that was tuned with release 0.2 also holds networks that read signs.
            stored = load_file(path)
            head.load_state_dict({name: stored[name] for name in head.state_dict()})
        except (SafetensorError, KeyError, RuntimeError):
            raise InputError(
                f"{path} is damaged, or is not a head of the default detector. Copy it again."
            ) from None
        return head.eval().requires_grad_(False)

    def surface_logits(self, features: torch.Tensor) -> torch.Tensor:
        """Surface × rows × columns, from rows × columns × DEPTHS × FEATURE_WIDTH."""
        logits: torch.Tensor = self.surface(_as_image(features))[0]
        return logits

    def change_logits(self, channels: torch.Tensor) -> Logits:
        """From a batch of correlation features."""
        channels = channels.clone()
        surfaces = channels.unflatten(1, (2, -1))[:, :, SURFACES]
        mover = surfaces[:, :, Surface.MOVER]
        doubted = mover - mover * MOVER_ODDS / (mover * MOVER_ODDS + 1 - mover)
        surfaces[:, :, Surface.BUILT] += doubted
        surfaces[:, :, Surface.MOVER] -= doubted
        # Another network on the mirror image is a second opinion. No channel tells left from right.
        first, second = self.change
        straight, (*maps, same_place) = first(channels), second(channels.flip(-1))
        mirrored = (*(each.flip(-1) for each in maps), same_place)
        return Logits(*((one + other) / 2 for one, other in zip(straight, mirrored, strict=True)))

    def patches(self, pixels: Rgb, features: torch.Tensor) -> Patches:
        """From `features` on any device. Only the networks that read them need to be there."""
        for network in (self.descriptor, self.surface):
            network.to(features.device)
        early, last = (normalize(features[:, :, depth].flatten(0, 1), dim=1) for depth in (0, -1))
        place, identity = self.descriptor(features)
        return Patches(
            (place, identity, early, last),
            self.surface_logits(features).softmax(dim=0).cpu(),
            *appearance(pixels),
            *within(identity, last, (features.shape[0], features.shape[1])),
            ignored=torch.zeros(features.shape[:2], dtype=torch.bool),
        )


class Descriptor(nn.Module):
    """Two unit vectors for a patch: one finds its place again, and one tells if it is the same."""

    def __init__(self) -> None:
        super().__init__()
        self.linear = nn.Linear(_STACKED, _PLACE + _IDENTITY)
        self.bend = nn.Sequential(
            nn.Linear(_PLACE + _IDENTITY, 192), nn.GELU(), nn.Linear(192, _IDENTITY)
        )

    def forward(self, features: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        both = self.linear(features.flatten(2).flatten(0, 1))
        place, identity = both[:, :_PLACE], both[:, _PLACE:] + self.bend(both)
        return normalize(place, dim=1), normalize(identity, dim=1)


class ChangeNetwork(nn.Module):
    """Dilated convolutions over correlation features, told halfway how the whole pair matches."""

    def __init__(self) -> None:
        super().__init__()
        self.local = nn.Sequential(
            nn.Conv2d(CHANNELS, 2 * _WIDTH, 1),
            nn.ReLU(),
            nn.Conv2d(2 * _WIDTH, _WIDTH, 1),
            *map(_Residual, (1, 2)),
        )
        self.overall = nn.Sequential(
            nn.Linear(3 * _WIDTH, 96), nn.ReLU(), nn.Linear(96, _WIDTH + 1)
        )
        self.wide = nn.Sequential(
            *map(_Residual, (4, 2, 1)), nn.ReLU(), nn.Conv2d(_WIDTH, len(CLASSES) + 2, 1)
        )

    def forward(self, channels: torch.Tensor) -> Logits:
        local = self.local(channels.contiguous(memory_format=torch.channels_last))
        standing = channels[:, SURFACES][:, [Surface.PLANT, Surface.BUILT]].sum(dim=1)
        over = torch.stack([torch.ones_like(standing), standing, channels[:, ANCHORED]], dim=1)
        weights = over.flatten(2) / (over.sum(dim=(2, 3))[..., None] + 10)
        overall = self.overall((weights @ local.relu().flatten(2).mT).flatten(1))
        maps = self.wide(local + overall[:, 1:, None, None]).float()
        return Logits(maps[:, :-2], maps[:, -2], maps[:, -1], overall[:, 0].float())


class _Residual(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.ReLU(),
            nn.Conv2d(_WIDTH, _WIDTH, 3, padding=dilation, dilation=dilation),
            nn.ReLU(),
            nn.Conv2d(_WIDTH, _WIDTH, 1),
        )

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        summed: torch.Tensor = maps + self.branch(maps)
        return summed


def _as_image(features: torch.Tensor) -> torch.Tensor:
    return features.flatten(2)[None].permute(0, 3, 1, 2)
