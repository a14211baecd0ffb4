"""The parts of every photograph that the user asks to leave out: a bonnet, a timestamp, a logo."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from streetdiff.detect.detection import Ignored
from streetdiff.detect.masks import enlarged
from streetdiff.detect.rectify import Framing
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import InMemory, PhotoFile, Picture
from streetdiff.imagery.pixels import Mask, size_of

MOST_IGNORED = 0.6
"""Of the frame. More than this is a mask made the other way round, white on what to keep."""


def read_ignore_mask(path: Path) -> Mask:
    try:
        brightness = PhotoFile(path).load().max(axis=2)
    except ItemError as error:
        raise InputError(f"--ignore: {error}") from None
    mask: Mask = brightness > brightness.max() / 2
    if not 0 < mask.mean() <= MOST_IGNORED:
        raise InputError(
            f"--ignore {path} would leave out {mask.mean():.0%} of each photograph. Make it white "
            "on what to leave out, and black on the street."
        )
    return mask


def ignored_in(mask: Mask, framing: Framing, before: Picture, after: Picture) -> Iterator[Ignored]:
    """The mask stretched over both photographs, and seen through each of the framing's views."""
    white = mask * np.uint8(255)
    stretched = (enlarged(white, size_of(picture.load())) for picture in (before, after))
    for old, new in framing.shown(*(InMemory(np.dstack([one] * 3)) for one in stretched)):
        yield {"before": old.load()[..., 0] > 127, "after": new.load()[..., 0] > 127}
