"""The public benchmarks' layouts and mask files. Files are matched by name, never by order."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from streetdiff.detect.detection import Labels, MaskClass, Side
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import image_files, open_image, reading

Encoding: TypeAlias = Literal["white", "black", "colours", "greys", "changesim"]
"""How a mask shows change.

`white`: as anything but black, or as the classes 1 to 4. `black`: as black on white. `colours`:
red, green and blue for the classes 1 to 3. `greys`: as anything between black and white.
`changesim`: that benchmark's four kinds of change, each in its colour.
"""

CHANGESIM_COLOURS = {
    "static": (0, 0, 0),
    "new": (81, 38, 0),
    "missing": (41, 36, 132),
    "rotated": (25, 48, 16),
    "replaced": (131, 192, 13),
}

MOST_FLAT_SHADES = 16
"""A mask with more shades has soft edges or JPEG noise, and is cut at half its brightest."""
_JPEG_NOISE = 48
"""How far ringing beside an edge strays from black or white, down to a quality of 30."""


def read_mask(path: Path, encoding: Encoding = "white") -> Labels:
    """A MaskClass for each pixel. Change of no stated class is 1. May raise ItemError."""
    with reading(path), open_image(path) as opened:
        image, lossy = ImageOps.exif_transpose(opened), opened.format in ("JPEG", "MPO")
        if encoding == "white":
            return _from_jpeg(_brightness(image)) if lossy else _classes(_brightness(image), path)
        if encoding == "changesim":
            return _changesim_kinds(image, path)
        if encoding == "colours":
            colours = np.array(image.convert("RGB"))
            return np.where(colours.max(axis=2) > 127, colours.argmax(axis=2) + 1, 0).astype("u1")
        grey = np.array(image.convert("L"))
    if encoding == "greys" and lossy:
        return _solid((grey > _JPEG_NOISE) & (grey < 255 - _JPEG_NOISE))
    if encoding == "greys":
        return ((grey > 0) & (grey < 255)).astype(np.uint8)
    return np.asarray(grey <= grey.max() // 2, np.uint8)


def _changesim_kinds(image: Image.Image, path: Path) -> Labels:
    if image.mode == "L":
        return _classes(np.array(image), path)
    pixels = np.array(image.convert("RGB"))
    matches = [cv2.inRange(pixels, rgb, rgb) for rgb in map(np.array, CHANGESIM_COLOURS.values())]
    if not np.any(matches, axis=0).all():
        raise ItemError(f"{path}: the mask has colours that are not ChangeSim's five.")
    return np.asarray(np.argmax(matches, axis=0), np.uint8)


def _from_jpeg(values: NDArray[np.number]) -> Labels:
    """JPEG keeps no exact value, so it holds no classes, and faint specks are its own noise."""
    if values.max() > _JPEG_NOISE:
        return np.asarray(values > values.max() / 2, np.uint8)
    saved_as_ones = _solid(values > 0).any()
    return np.asarray((values > 0) & saved_as_ones, np.uint8)


def _solid(marked: NDArray[np.bool_]) -> Labels:
    """Without what is thinner than a ripple."""
    opened = cv2.morphologyEx(marked.astype(np.uint8), cv2.MORPH_OPEN, np.ones((5, 5), np.uint8))
    return np.asarray(opened, np.uint8)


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
    # A JPEG that was saved again as PNG has shades crowded near black and near white.
    once_jpeg = shades[-1] == 255 and ((shades > 255 - _JPEG_NOISE).sum() > 1) and 0 < shades[1] < 8
    cut = shades[-1] / 2 if len(shades) > MOST_FLAT_SHADES or once_jpeg else 0
    return (values > cut).astype(np.uint8)


@dataclass(frozen=True)
class Layout:
    """Folders side by side, whose files share their names."""

    before: str
    after: str
    masks: tuple[str, ...]
    """Change is whatever any of them marks."""
    encoding: Encoding = "white"


LAYOUTS = (
    Layout("t1", "t0", ("ground_truth",), "black"),  # PCD, whose t1 looks the earlier.
    Layout("t0", "t1", ("mask_t0", "mask_t1")),  # PSCD
    Layout("t0", "t1", ("mask",)),  # VL-CMU-CD, ChangeVPR, and copies of PCD
    Layout("t0", "t1", ("gt",)),  # VL-CMU-CD, as GeSCF has it
    Layout("t0/rgb", "rgb", ("change_segmentation",)),  # ChangeSim
    Layout("A", "B", ("label",)),  # LEVIR-CD
    Layout("A", "B", ("OUT",)),  # CDD
    Layout("Image1", "Image2", ("label",)),  # S2Looking
    Layout("time1", "time2", ("label",)),  # SYSU-CD
)

_VL_CMU_CD_NAME = re.compile(r"(?P<sequence>\d+)_1_\d+_\d+")


@dataclass(frozen=True)
class Entry:
    """One name in one folder of a benchmark. A file that is not there is None."""

    folder: Path
    stem: str
    before: Path | None
    after: Path | None
    masks: tuple[Path | None, ...]
    encoding: Encoding | None
    """None where the layout is in use with both polarities."""
    mask_side: Side = "after"
    sequence: str | None = None
    """Shared by the pairs that show one place."""


def entries(root: Path) -> Iterator[Entry]:
    """Every pair in and below `root`, whole or not."""
    folders = _subfolders(root)
    for layout in LAYOUTS:
        names = (layout.before, layout.after, *layout.masks)
        if all(name.casefold().split("/")[0] in folders for name in names):
            yield from _side_by_side(root, layout, [_files(folders, name) for name in names])
            return
    if {"rgb", "gt"} <= folders.keys():
        yield from _raw_vl_cmu_cd(root, _files(folders, "rgb"), _files(folders, "gt"))
        return
    for folder in folders.values():
        yield from entries(folder)


def _side_by_side(folder: Path, layout: Layout, files: list[dict[str, Path]]) -> Iterator[Entry]:
    for stem in sorted(set().union(*files)):
        before, after, *masks = (named.get(stem) for named in files)
        encoding: Encoding | None = layout.encoding
        side: Side = "after"
        sequence = str(folder) if "change_segmentation" in layout.masks else None
        if layout.masks in (("mask",), ("gt",)):
            if frame := _VL_CMU_CD_NAME.fullmatch(stem):
                side, sequence = "before", frame["sequence"]
            elif before and before.suffix.lower() in (".jpg", ".jpeg"):
                encoding = None  # Of the sets in this layout, only PCD has JPEG photographs.
        yield Entry(folder, stem, before, after, tuple(masks), encoding, side, sequence)


def _raw_vl_cmu_cd(
    folder: Path, photos: dict[str, Path], masks: dict[str, Path]
) -> Iterator[Entry]:
    frames = {stem[2:] for stem in (*photos, *masks)}
    for frame in sorted(frames):
        before, after, mask = photos.get(f"1_{frame}"), photos.get(f"2_{frame}"), f"gt{frame}"
        stem = f"{folder.name}_{frame}"
        yield Entry(
            folder.parent, stem, before, after, (masks.get(mask),), "greys", "before", folder.name
        )


def _subfolders(folder: Path) -> dict[str, Path]:
    visible = (path for path in sorted(folder.iterdir()) if not path.name.startswith((".", "__")))
    return {path.name.casefold(): path for path in visible if path.is_dir()}


def _files(folders: dict[str, Path], name: str) -> dict[str, Path]:
    first, _, below = name.casefold().partition("/")
    folder = folders[first] / below
    return {path.stem: path for path in image_files(folder) if path.parent == folder}
