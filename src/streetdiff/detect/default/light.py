"""A second opinion on an alarm, from copies of the photographs with their light evened out.

A thing that changed has another shape or texture too. Sun, shade and a lamp's colour leave less.
"""

from dataclasses import replace

import cv2
import numpy as np
import torch
from torch.nn.functional import max_pool2d

from streetdiff.detect.default.predictions import Prediction
from streetdiff.imagery.pixels import Rgb

SURE = 0.9
"""The second opinion is at most this sure that nothing changed, because it cannot see a new colour.
So it can turn `changed` into `cannot_tell`, and cannot overturn a higher confidence."""


def evened(pixels: Rgb) -> Rgb:
    """In grey, with the same contrast in every part."""
    grey = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
    return np.dstack([cv2.createCLAHE(3, (6, 6)).apply(grey)] * 3).astype(np.uint8)


def with_second_opinion(first: Prediction, second: Prediction) -> Prediction:
    """The first, with alarms that are the mean of both in log-odds."""

    def mean(alarm: torch.Tensor, again: torch.Tensor) -> torch.Tensor:
        nearby = max_pool2d(again[None], 3, 1, 1)[0].clamp(min=1 - SURE)
        return torch.stack([alarm, nearby]).logit(eps=1e-6).mean(dim=0).sigmoid()

    return replace(
        first,
        alarm=mean(first.alarm, second.alarm),
        other_alarm=mean(first.other_alarm, second.other_alarm),
    )
