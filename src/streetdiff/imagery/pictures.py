"""Image files as upright RGB, and pictures: cheap references to pixels, keyed by content."""

import hashlib
import io
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol, TypeAlias

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from streetdiff.engine.stage import content_key, file_digest
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pixels import Rgb

register_heif_opener()

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)

MAX_MEGAPIXELS = 178
"""Just under Pillow's own limit. A 16384×8192 panorama has 134."""
MAX_SIDE_PX = 32_000
"""OpenCV resamples nothing with a side of 32,767 or more."""

_TOO_LARGE = (
    f"the image is over the limit of {MAX_MEGAPIXELS} megapixels, or {MAX_SIDE_PX:,} pixels a "
    "side. Shrink it."
)
_ROWS_AT_ONCE = 256

# Pillow warns from half its limit, which is an ordinary panorama.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever goes wrong while reading an image file into an ItemError that names it."""
    try:
        yield
    except FileNotFoundError:
        raise ItemError(f"{path}: there is no such file.") from None
    except UnidentifiedImageError:
        cause = "the file is empty" if path.stat().st_size == 0 else "the file is not an image"
        raise ItemError(f"{path}: {cause}.") from None
    except Image.DecompressionBombError:
        raise ItemError(f"{path}: {_TOO_LARGE}") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ItemError(f"{path}: the image cannot be read ({error}).") from None


def open_image(file: Path | io.BytesIO) -> Image.Image:
    """Read only the header. Raises DecompressionBombError if it promises too many pixels."""
    image = Image.open(file)
    if image.width * image.height > MAX_MEGAPIXELS * 1e6 or max(image.size) > MAX_SIDE_PX:
        image.close()
        raise Image.DecompressionBombError(_TOO_LARGE)
    return image


def load_rgb(path: Path) -> Rgb:
    with reading(path), open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return _pixels(image)


def verify(path: Path) -> None:
    """Raise ItemError unless the whole file decodes. A JPEG is decoded small, which is quicker."""
    with reading(path), open_image(path) as image:
        image.draft(None, (64, 64))
        image.load()


def preview(picture: "Picture") -> Rgb:
    """The picture or, for a large JPEG, a small copy that is quicker to decode."""
    if not isinstance(picture, PhotoFile):
        return picture.load()
    with reading(picture.path), open_image(picture.path) as image:
        image.draft(None, (256, 256))
        return as_rgb(image)


def as_rgb(image: Image.Image) -> Rgb:
    return _pixels(ImageOps.exif_transpose(image))


def _pixels(image: Image.Image) -> Rgb:
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255 instead of scaling it.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "F":  # It would take floats from 0 to 1 for black.
        grey = np.nan_to_num(np.asarray(image))
        image = Image.fromarray((grey * (255 if grey.max() <= 1 else 1)).round())
    # Converting it all at once would hold three more copies of a large panorama.
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for top in range(0, image.height, _ROWS_AT_ONCE):
        bottom = min(top + _ROWS_AT_ONCE, image.height)
        pixels[top:bottom] = np.asarray(image.crop((0, top, image.width, bottom)).convert("RGB"))
    return pixels


def image_files(folder: Path) -> list[Path]:
    """The photographs in and below `folder`, sorted, without hidden files."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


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
    known_digest: str | None = field(default=None, compare=False, kw_only=True)
    """With this the file is not hashed again, and its stored results are found if it has gone."""

    @property
    def name(self) -> str:
        return str(self.path)

    @cached_property
    def digest(self) -> str:
        if self.known_digest:
            return self.known_digest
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
