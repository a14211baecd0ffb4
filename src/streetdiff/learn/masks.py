"""Mask files, however they were saved, as one class for each pixel."""

from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from streetdiff.detect.detection import Labels, MaskClass
from streetdiff.errors import ItemError
from streetdiff.imagery.loading import open_image, reading

Encoding: TypeAlias = Literal["white", "black", "colours", "greys"]
"""How a mask shows change.

`white`: as anything but black, or as the classes 1 to 4. `black`: as black on white. `colours`:
red, green and blue for the classes 1 to 3. `greys`: as anything between black and white.
"""

_MOST_FLAT_SHADES = 16
"""A mask with more shades has soft edges or JPEG noise, and is cut at half its brightest."""


def read_mask(path: Path, encoding: Encoding = "white") -> Labels:
    """A MaskClass for each pixel. Change of no stated class is 1. May raise ItemError."""
    with reading(path), open_image(path) as opened:
        image = ImageOps.exif_transpose(opened)
        if encoding == "white":
            return _classes(_brightness(image), path)
        if encoding == "colours":
            colours = np.array(image.convert("RGB"))
            return np.where(colours.max(axis=2) > 127, colours.argmax(axis=2) + 1, 0).astype("u1")
        grey = np.array(image.convert("L"))
    if encoding == "greys":
        return ((grey > 0) & (grey < 255)).astype(np.uint8)
    return np.asarray(grey <= grey.max() // 2, np.uint8)


def _brightness(image: Image.Image) -> NDArray[np.number]:
    if image.mode == "P" and not _holds_classes(image):
        image = image.convert("RGB")
    if len(image.getbands()) == 1:
        return np.array(image, np.uint8 if image.mode == "1" else None)
    layers = np.array(image.convert("RGBA"))
    painted_on_glass = layers[..., 3].min() == 0
    return np.asarray(layers[..., 3] if painted_on_glass else layers[..., :3].max(axis=2))


def _holds_classes(image: Image.Image) -> bool:
    """Whether a palette's indices carry the meaning. An encoder may also order them at will."""
    used = np.unique(np.array(image))
    palette = np.reshape(image.getpalette() or [0, 0, 0], (-1, 3))
    lit = palette.sum(axis=1) > 0
    if used.max() >= len(palette) or not lit.any():
        return True
    colourful = (palette != palette[:, :1]).any()
    zero_is_background = not lit[0] or (colourful and lit[used].all())
    return bool(zero_is_background and used.max() <= max(MaskClass))


def _classes(values: NDArray[np.number], path: Path) -> Labels:
    shades = np.unique(values)
    if set(shades) <= set(MaskClass):
        return values.astype(np.uint8)
    if len(shades) > 2 and set(shades) <= {*MaskClass, 255}:
        raise ItemError(
            f"{path}: the mask mixes the value 255 with classes. Use 0 and 255, or 0 to 4."
        )
    cut = shades[-1] / 2 if len(shades) > _MOST_FLAT_SHADES else 0
    return (values > cut).astype(np.uint8)
