"""Photographs with their people and vehicles painted out, for privacy."""

import cv2
import numpy as np

from streetdiff.detect.pipeline import DetectPairs
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.stage import Stage, content_key
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import InMemory
from streetdiff.imagery.pixels import Mask, Rgb, encode
from streetdiff.imagery.rendering import mask_on_source, render
from streetdiff.panel.pairs import Photograph

GREY = 128
"""NYC-CD's blanks are white, which cannot be told from snow or a burnt-out sky afterwards."""
MARGIN = 0.004
"""Of the longer side. It covers the fringe that an outline leaves."""

_ALL_ROUND = tuple(Camera.pinhole((800, 800), 100, heading, -15) for heading in range(0, 360, 60))


class Blank(Stage[Photograph, bytes]):
    """A JPEG with no tags."""

    title = "Blanking people and vehicles"
    value_type = bytes
    stored = False

    def __init__(self, settings: DetectorSettings) -> None:
        self._detect = DetectPairs(settings)
        self.device = settings.device

    def key(self, item: Photograph) -> str:
        return content_key("blank", self._detect.fingerprint, *item.key)

    def __call__(self, item: Photograph) -> bytes:
        from streetdiff.detect.default.detector import (
            default_detector,  # A rerun never loads torch.
        )

        detector, camera = default_detector(self._detect.settings), item.camera()
        pixels = item.picture.load().copy()
        found = detector.movers(InMemory(pixels)).astype(np.uint8)
        if camera and camera.is_panorama:  # In the whole of one, people are too small to find.
            for view in _ALL_ROUND:
                seen = detector.movers(InMemory(render(pixels, camera, view)))
                found |= mask_on_source(seen.astype(np.uint8), view, camera, fill=0)
        reach = 2 * round(MARGIN * max(found.shape)) + 1
        grown = cv2.dilate(found, np.ones((reach, reach), np.uint8))
        rims, _ = cv2.findContours(grown, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(pixels, rims, -1, (GREY,) * 3, cv2.FILLED)  # A hole could be a face.
        return encode(pixels, "JPEG", quality=95)


def blanks_in(pixels: Rgb) -> Mask:
    """The patches of flat grey, allowing for JPEG and for resampling."""
    grey = cv2.inRange(pixels, np.full(3, GREY - 2), np.full(3, GREY + 2))
    core = cv2.erode(grey, np.ones((5, 5), np.uint8))
    return np.asarray(cv2.dilate(core, np.ones((11, 11), np.uint8)) > 0)
