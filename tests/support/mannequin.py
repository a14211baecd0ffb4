"""A stand-in for the finder of people, and a figure for it to find. It needs no network."""

from unittest import mock

import numpy as np

from streetdiff.detect import privacy

real_finder = privacy.private_patches
GREEN, BLUE = (0, 255, 0), (0, 0, 255)


def with_mannequin(pixels, left=56, top=24, side=32):
    """Green around blue. Blurred, it is one colour between the two."""
    pixels, rim = pixels.copy(), side // 6
    pixels[top : top + side, left : left + side] = GREEN
    pixels[top + rim : top + side - rim, left + rim : left + side - rim] = BLUE
    return pixels


def is_sharp(pixels):
    """Whether a picture shows the figure's blue, as a blurred one does not."""
    return bool(_near(pixels, BLUE).any())


def _near(pixels, colour):
    return (np.abs(pixels.astype(np.int16) - colour) < 60).all(axis=2)


def find(pixels, model, device):
    rows, columns = np.nonzero(_near(pixels, GREEN))
    if not len(rows):
        return ()
    height, width = pixels.shape[:2]
    box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])
    return (privacy.Patch(tuple((box / [width, height, width, height]).tolist()), cells=1),)


def installed(finder=find):
    """Whatever it replaces, a test may put back as `real_finder`."""
    return mock.patch.object(privacy, "private_patches", finder)
