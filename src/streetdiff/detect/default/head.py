"""The default detector's only trained part: small networks on frozen DINOv2-small features.

head.md says what it was trained on, and how to rebuild it.
"""

from pathlib import Path
from typing import NamedTuple, Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import nn
from torch.nn.functional import avg_pool2d, interpolate, normalize

from streetdiff.detect.default.correlation import (
    ANCHORED,
    CHANNELS,
    SURFACES,
    Patches,
    appearance,
    within,
)
from streetdiff.detect.detection import MaskClass, Surface
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Rgb

DEPTHS = (3, 6, 9, 12)
FEATURE_WIDTH = 384
CLASSES = (MaskClass.UNCHANGED, MaskClass.OBJECT, MaskClass.VEGETATION, MaskClass.TRANSIENT)
MOVER_ODDS = 0.1
"""A factor on the odds of a person or vehicle, as the change networks are shown them. DETR has the
last word on those, and a bin that the head takes for a car would never reach it."""
FACE_PX = (64, 48)
"""The width and height at which signs are compared."""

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
        self.sign_finder = nn.Sequential(
            nn.Conv2d(_STACKED, 16, 1), nn.GELU(), nn.Conv2d(16, 1, 3, padding=1)
        )
        self.sign_reader = SignReader()

    @classmethod
    def load(cls, path: Path) -> Self:
        head = cls()
        try:
            head.load_state_dict(load_file(path))
        except (SafetensorError, RuntimeError):
            raise InputError(
                f"{path} is damaged, or is not a head of the default detector. Copy it again."
            ) from None
        return head.eval().requires_grad_(False)

    def surface_logits(self, features: torch.Tensor) -> torch.Tensor:
        """Surface × rows × columns, from rows × columns × DEPTHS × FEATURE_WIDTH."""
        logits: torch.Tensor = self.surface(_as_image(features))[0]
        return logits

    def sign_logits(self, features: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.sign_finder(_as_image(features))[0, 0]
        return logits

    def change_logits(self, channels: torch.Tensor) -> Logits:
        """From a batch of correlation features."""
        channels = channels.clone()
        surfaces = channels.unflatten(1, (2, -1))[:, :, SURFACES]
        mover = surfaces[:, :, Surface.MOVER].clamp(0, 1)  # Fine-tuning adds noise to it.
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
        for network in (self.descriptor, self.surface, self.sign_finder):
            network.to(features.device)
        early, last = (normalize(features[:, :, depth].flatten(0, 1), dim=1) for depth in (0, -1))
        place, identity = self.descriptor(features)
        return Patches(
            (place, identity, early, last),
            self.surface_logits(features).softmax(dim=0).cpu(),
            self.sign_logits(features).sigmoid().cpu(),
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


class SignReader(nn.Module):
    """From two registered faces, the log-odds that they are one sign with other words."""

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, stride in (
            (3, 16, 2),
            (16, 32, 1),
            (32, 48, 2),
            (48, 48, 1),
            (48, 64, 2),
        ):
            layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.BatchNorm2d(outputs), nn.ReLU()]
        self.layers = nn.Sequential(*layers)
        self.verdict = nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, faces: torch.Tensor) -> torch.Tensor:
        # Local contrast alone, so that a shadow across one face is no difference.
        detail = faces - _blurred(faces)
        energy = _blurred(detail.square())
        detail = detail / (energy + 0.2 * energy.mean(dim=(2, 3), keepdim=True) + 1e-4).sqrt()
        stacked = torch.cat([detail, (detail[:, :1] - detail[:, 1:]).abs()], dim=1)
        maps = self.layers(stacked.contiguous(memory_format=torch.channels_last))
        logits: torch.Tensor = self.verdict(torch.cat([maps.amax((2, 3)), maps.mean((2, 3))], 1))
        return logits[:, 0]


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


def _blurred(faces: torch.Tensor) -> torch.Tensor:
    return interpolate(avg_pool2d(faces, 8), faces.shape[2:], mode="bilinear")
