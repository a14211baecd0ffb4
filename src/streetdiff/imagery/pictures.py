"""Pictures: cheap references to pixels, which stages key by content and load only when needed."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
from PIL import Image

from streetdiff.engine.keys import content_key, file_digest
from streetdiff.errors import InputError
from streetdiff.imagery.loading import as_rgb, load_rgb, reading
from streetdiff.imagery.pixels import Rgb

ImageLike: TypeAlias = str | os.PathLike[str] | Image.Image | Rgb
"""What the public functions accept as a photograph."""


class Picture(Protocol):
    """A file, an array, or something derived from another picture, such as a virtual view."""

    @property
    def name(self) -> str:
        """What a message calls it."""

    @property
    def digest(self) -> str:
        """Equal digests mean equal pixels. Raises ItemError if the source cannot be read."""

    def load(self) -> Rgb:
        """Raises ItemError if the source cannot be read."""


@dataclass(frozen=True)
class PhotoFile:
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    @cached_property
    def digest(self) -> str:
        with reading(self.path):
            return file_digest(self.path)

    def load(self) -> Rgb:
        return load_rgb(self.path)


@dataclass(frozen=True, eq=False)
class InMemory:
    pixels: Rgb
    name: str = "image in memory"

    @cached_property
    def digest(self) -> str:
        return content_key(self.pixels.shape, hashlib.sha256(self.pixels.tobytes()).hexdigest())

    def load(self) -> Rgb:
        return self.pixels


def as_picture(image: ImageLike) -> PhotoFile | InMemory:
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8:
            raise InputError(f"An image array must hold uint8 values, not {image.dtype}.")
        image = Image.fromarray(image)
    if isinstance(image, Image.Image):
        return InMemory(as_rgb(image))
    return PhotoFile(Path(image))
