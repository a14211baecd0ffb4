"""Training pairs reduced to what the head sees: patch features, and the truth about each patch."""

from dataclasses import dataclass

import numpy as np
import torch

from recipe.pairs import Shot
from streetdiff.detect.detection import Labels, MaskClass, Surface
from streetdiff.detect.masks import PATCH_PX
from streetdiff.models.dinov2 import Dinov2


@dataclass(frozen=True)
class Example:
    """A Shot on the patch grid. Labels become the share of the patch that each covers."""

    features: torch.Tensor
    surfaces: torch.Tensor
    classes: torch.Tensor
    holds: torch.Tensor
    on_stage: torch.Tensor | None

    @classmethod
    def of(cls, shot: Shot, network: Dinov2) -> "Example":
        return cls(
            network.at_depths(shot.pixels).half(),
            _shares(shot.surfaces, len(Surface)),
            _shares(shot.classes, len(MaskClass)),
            _per_patch(shot.holds[..., None])[..., 0],
            None if shot.on_stage is None else _per_patch(shot.on_stage),
        )


def _shares(labels: Labels, count: int) -> torch.Tensor:
    return _per_patch(np.eye(count, dtype=bool)[labels])


def _per_patch(layers: np.ndarray) -> torch.Tensor:
    channels_first = torch.from_numpy(layers).float().permute(2, 0, 1)
    return torch.nn.functional.avg_pool2d(channels_first, PATCH_PX).permute(1, 2, 0)
