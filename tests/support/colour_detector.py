"""A stand-in for the detector that finds several things in a pair, for tests of a survey.

Each piece of magenta in the after photograph has appeared, and each piece of cyan in the before
photograph was removed. `python -m support.colour_detector ...` is the command line with it.
"""

from contextlib import contextmanager
from unittest import mock

import cv2
import numpy as np
from support import pixel_detector

from streetdiff.detect.detection import ChangedObject, Detection, MaskClass, encode_map

COLOURS = {"appeared": (255, 0, 255), "removed": (0, 255, 255)}


def _detect(self, before, after, caption="", ignored=None, placed=False):
    self.pairs += 1
    self.placed.append(placed)
    objects, maps = [], []
    for picture, (direction, colour) in zip((after, before), COLOURS.items(), strict=True):
        pixels = picture.load()
        painted = np.where(colour, pixels > 110, pixels < 50).all(axis=2).astype(np.uint8)
        joined = cv2.morphologyEx(painted, cv2.MORPH_CLOSE, np.ones((5, 5)))
        count, pieces, stats, _ = cv2.connectedComponentsWithStats(joined)
        maps.append(ids := np.zeros_like(painted))
        for piece in range(1, count):
            left, top, width, height, area = stats[piece].tolist()
            if area > 0.001 * painted.size:
                ids[pieces == piece] = number = len(objects) + 1
                box = left, top, left + width, top + height
                found = ChangedObject(number, MaskClass.OBJECT, direction, "object", box, box, 0.9)
                objects.append(found)
    if after.load().std() < 2:
        blank = encode_map(np.zeros_like(maps[0]))
        return Detection((), blank, blank, 0.0, obstacle="The after photograph is blank.")
    return Detection(tuple(objects), *map(encode_map, maps), 1.0)


@contextmanager
def installed():
    with (
        mock.patch.object(pixel_detector.PixelDetector, "detect", _detect),
        pixel_detector.installed() as detector,
    ):
        yield detector


if __name__ == "__main__":
    from streetdiff.cli.app import main

    with installed():
        main()
