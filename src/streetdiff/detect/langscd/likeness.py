"""How well each part of a pair is found in the other photograph, whatever the backbone.

A network that has seen change in every pair learns what change looks like more than how to compare,
and marks much of any pair. This holds it to the parts that really differ. Trained models depend on
every number here.
"""

from dataclasses import replace

import cv2
import numpy as np

from streetdiff.detect.langscd.config import Design
from streetdiff.detect.langscd.correlation import REACHES, searched
from streetdiff.detect.langscd.encoders import image_encoder
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, resize, size_of

_SIDES_PX = 224, 448
"""The least and the most. Between them it sees the photographs as large as the model does."""
_SMOOTHING_PATCHES = 1.0


def likeness(first: Picture, second: Picture, design: Design, device: str) -> Floats:
    """At the second photograph's size: the best cosine of DINOv2's patches within the farthest of
    REACHES, in whichever direction it is lower."""
    encoder = image_encoder("correlation", DetectorSettings.features, device)
    photographs = first.load(), second.load()
    seen = replace(design, side_px=int(np.clip(design.side_px, *_SIDES_PX)), keep_aspect=True)
    size = seen.working_size(size_of(photographs[1]), encoder.cell_px)
    deepest = (encoder.encode(resize(one, size))[-1:] for one in photographs)
    lower = np.minimum(*(found[..., len(REACHES) - 1].numpy() for found in searched(*deepest)))
    smooth = cv2.GaussianBlur(lower, (0, 0), _SMOOTHING_PATCHES)
    return np.asarray(cv2.resize(smooth, size_of(photographs[1])), np.float32)
