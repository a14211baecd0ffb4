"""Image files, whatever their format and mode, as upright RGB."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from streetdiff.errors import ItemError
from streetdiff.imagery.pixels import Rgb

register_heif_opener()

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".heic", ".heif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)

# Pillow warns from 89 megapixels and refuses from 179. A 16384×8192 panorama has 134 and is
# ordinary here, so the refusal is the limit and the warning is noise.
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
        raise ItemError(f"{path}: the image is over the limit of 178 megapixels.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise ItemError(f"{path}: the image cannot be read ({error}).") from None


def load_rgb(path: Path) -> Rgb:
    with reading(path), Image.open(path) as image:
        return as_rgb(image)


def verify(path: Path) -> None:
    """Raise ItemError unless the whole file decodes. A JPEG is decoded small, which is quicker."""
    with reading(path), Image.open(path) as image:
        image.draft(None, (64, 64))
        image.load()


def as_rgb(image: Image.Image) -> Rgb:
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255 instead of scaling it.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    elif upright.mode == "F":  # It would take floats from 0 to 1 for black.
        grey = np.nan_to_num(np.asarray(upright))
        upright = Image.fromarray((grey * (255 if grey.max() <= 1 else 1)).round())
    return np.array(upright.convert("RGB"))


def image_files(folder: Path) -> list[Path]:
    """The photographs in and below `folder`, sorted, without hidden files."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in IMAGE_SUFFIXES
        and not path.is_dir()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
