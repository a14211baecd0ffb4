"""A stand-in for the detector, for tests of what surrounds it. It needs no network.

It marks magenta that only one photograph has. `python -m support.pixel_detector ...` is the
command line with it in place.
"""

import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np
from support import mannequin

from streetdiff.detect import pipeline
from streetdiff.detect.detection import ChangedObject, Detection, MaskClass, encode_map

_FOR_LIFE = ExitStack()
MODULE = "streetdiff.detect.default.detector"
MAGENTA = (255, 0, 255)


def with_object(pixels, box=(20, 10, 50, 40)):
    left, top, right, bottom = box
    pixels = pixels.copy()
    pixels[top:bottom, left:right] = MAGENTA
    return pixels


class PixelDetector:
    def __init__(self):
        self.pairs, self.placed = 0, []

    def default_detector(self, settings):
        self.threshold = settings.alarm_threshold or 0
        return self

    def detect(self, before, after, caption="", ignored=None, placed=False):
        self.pairs += 1
        self.placed.append(placed)
        old, new = (_magenta(picture.load()) for picture in (before, after))
        if old.any() == new.any():
            return Detection(
                (), *(encode_map(np.zeros(m.shape, np.uint8)) for m in (new, old)), 1.0
            )
        rows, columns = np.nonzero(old | new)
        box = tuple(map(int, (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)))
        direction = "appeared" if new.any() else "removed"
        confidence = float(np.mean(old | new) ** 0.25)
        found = ChangedObject(1, MaskClass.OBJECT, direction, "object", box, box, confidence)
        ids = encode_map(np.uint8(old | new))
        if confidence < self.threshold:
            return Detection((), ids, ids, 1.0, score=confidence)
        return Detection((found,), ids, ids, 1.0)


def _magenta(pixels):
    return (np.abs(pixels.astype(np.int16) - MAGENTA) < 60).all(axis=2)


def _fingerprint(settings):
    threshold = settings.alarm_threshold
    return {"model": "pixels"} | ({"alarm_threshold": threshold} if threshold else {})


@contextmanager
def installed():
    detector, real = PixelDetector(), sys.modules.get(MODULE)
    sys.modules[MODULE] = detector
    try:
        with (
            mock.patch.object(pipeline, "detector_fingerprint", _fingerprint),
            mannequin.installed(),
        ):
            yield detector
    finally:
        sys.modules.pop(MODULE, None)
        sys.modules.update({MODULE: real} if real else {})


def install():
    """For the life of this process."""
    _FOR_LIFE.enter_context(installed())


if __name__ == "__main__":
    from streetdiff.cli.app import main

    install()
    main()
