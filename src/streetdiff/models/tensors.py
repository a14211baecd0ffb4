"""Photographs as the networks take them."""

import torch

from streetdiff.imagery.pixels import Rgb
from streetdiff.models.runtime import Runtime

_MEAN = torch.tensor([0.485, 0.456, 0.406]) * 255
_SD = torch.tensor([0.229, 0.224, 0.225]) * 255


def imagenet_batch(image: Rgb, runtime: Runtime) -> torch.Tensor:
    """A batch of one, standardised as DINOv2, SAM2 and DETR were trained."""
    standardised = (torch.from_numpy(image.copy()) - _MEAN) / _SD
    return standardised.permute(2, 0, 1)[None].to(runtime.device, runtime.dtype)
