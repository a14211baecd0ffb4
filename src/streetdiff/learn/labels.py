"""A labelled pair, and how its masks or boxes are read."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from streetdiff.detect.detection import Box, Labels, MaskClass, Side
from streetdiff.detect.masks import enlarged
from streetdiff.detect.rectify import other
from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import PhotoFile, Picture, open_image, reading
from streetdiff.imagery.pixels import Floats, Mask, Rgb, resize, size_of
from streetdiff.panel.pairs import Pair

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
_FURTHEST_EDGE = 1.05
"""A box may overshoot the frame a little. Beyond this, it was drawn at another scale."""
_JPEG_NOISE = 48
"""How far ringing beside an edge strays from black or white, down to a quality of 30."""


_Pixels = TypeVar("_Pixels", Labels, Floats)


@dataclass(frozen=True, kw_only=True)
class LabelSettings:
    """How a data set's masks are read and scored.

    Args:
        boxes (TABLE): Labels as boxes, for the first table of pairs: `id,left,top,right,bottom` in
            pixels, with `side` (`before` or `after`) and `sure` (1 or 0) if you have them.
        mask_polarity: The shade that marks change. By default the layout says, and in a table it is
            white.
        mask_colours: Masks show objects in red, vegetation in green, and what is not in view in
            blue.
        count_not_in_view: Class 3 counts as change, in labels and predictions, as in NYC-CD's
            protocol.
        exclude (FILE): Ids to leave out, one to a line.
        swap: Take each after photograph as the earlier one. A mask stays on its own photograph.
    """

    mask_polarity: Literal["white", "black"] | None = None
    mask_colours: bool = False
    count_not_in_view: bool = False
    exclude: str | os.PathLike[str] | None = None
    swap: bool = False
    boxes: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.mask_polarity not in ("white", "black", None):
            raise InputError(f"--mask-polarity must be white or black, not {self.mask_polarity}.")
        if self.mask_polarity and self.mask_colours:
            raise InputError("Give --mask-polarity or --mask-colours, not both.")
        if self.boxes and self.count_not_in_view:
            raise InputError("Boxes mark only changed objects, so leave out --count-not-in-view.")

    @property
    def encoding(self) -> Literal["white", "black", "colours"] | None:
        return "colours" if self.mask_colours else self.mask_polarity

    @property
    def change_classes(self) -> tuple[int, ...]:
        if self.boxes:
            return (1,)
        return (1, 2, 3, 4) if self.count_not_in_view else (1, 2, 4)


@dataclass(frozen=True)
class Window:
    """The part of a pair that a protocol scores: a box, once the pair is resampled to `size`."""

    whole_id: str
    size: tuple[int, int]
    box: Box

    def cut(self, pixels: _Pixels) -> _Pixels:
        left, top, right, bottom = self.box
        return pixels[top:bottom, left:right]


@dataclass(frozen=True)
class Cropped:
    """A Picture."""

    source: Picture
    window: Window

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def digest(self) -> str:
        return content_key(self.source.digest, self.window.size, self.window.box)

    def load(self) -> Rgb:
        return self.window.cut(resize(self.source.load(), self.window.size)).copy()


@dataclass(frozen=True)
class Boxes:
    """Boxes on one photograph, in its pixels. Filled in, they serve as its mask."""

    photograph: Path
    boxes: tuple[Box, ...]

    @property
    def digest(self) -> str:
        return content_key("boxes", self.boxes)

    def filled(self) -> Labels:
        """May raise ItemError."""
        width, height = read_metadata(self.photograph).size
        labels = np.zeros((height, width), np.uint8)
        for left, top, right, bottom in self.boxes:
            if max(right / width, bottom / height) > _FURTHEST_EDGE:
                raise ItemError(
                    f"{self.photograph} is {width}×{height}, and a box on it reaches to "
                    f"{right}, {bottom}. Give boxes in the pixels of that photograph."
                )
            labels[top:bottom, left:right] = MaskClass.OBJECT
        return labels


@dataclass(frozen=True)
class LabelledPair:
    pair: Pair
    masks: tuple[Path | Boxes, ...]
    """Empty if nothing changed, or if `pair_only`."""
    set_name: str
    place: str
    """Pairs of one place stay on one side of a validation cut."""
    split: str | None = None
    mask_side: Side = "after"
    encoding: Encoding = "white"
    pair_only: bool = False
    """Something changed, and nobody outlined it."""
    dataset: int = 0
    """Which of the sources it came from."""
    window: Window | None = None
    verdict_only: bool = False
    """Its pixels enter no score, as it is not of the benchmark that a protocol governs."""
    excused: tuple[Boxes, ...] = ()
    """All its boxes, sure or not, of either photograph. To mark one of them is no false alarm."""

    @property
    def id(self) -> str:
        return self.pair.id

    @property
    def whole_id(self) -> str:
        """For a crop, the id of the pair that it was cut from."""
        return self.window.whole_id if self.window else self.id

    @property
    def changed(self) -> bool:
        """By its label or by having a mask, which may yet prove blank."""
        return self.pair_only or bool(self.masks)

    @property
    def caption(self) -> str | None:
        return self.pair.caption

    @property
    def labelled_picture(self) -> Picture:
        return (self.pair.before if self.mask_side == "before" else self.pair.after).picture

    @property
    def by_side(self) -> list["LabelledPair"]:
        """A pair for each mask. Of two, as in PSCD, the first is drawn on the other photograph."""
        if len(self.masks) < 2:
            return [self]
        first, second = self.masks
        far = replace(self, masks=(first,), mask_side=other(self.mask_side))
        return [far, replace(self, masks=(second,))]

    @property
    def has_boxes(self) -> bool:
        return any(isinstance(mask, Boxes) for mask in self.masks)

    @property
    def scored_sides(self) -> list["LabelledPair"]:
        """Boxes are scored on each photograph that has any. Two masks are scored as their union."""
        return self.by_side if self.has_boxes else [self]

    @property
    def digest(self) -> str:
        """Of the photographs and their labels. May raise ItemError."""
        masks = (PhotoFile(mask) if isinstance(mask, Path) else mask for mask in self.masks)
        digests = [one.digest for one in (self.pair.before.picture, self.pair.after.picture)]
        digests += [mask.digest for mask in (*masks, *self.excused)]
        paths = (mask for mask in self.masks if isinstance(mask, Path))
        # Only the labels of JPEG masks depend on how compression noise is removed.
        lossy = ["denoised" for path in paths if path.suffix.lower() in (".jpg", ".jpeg")]
        return content_key(digests, self.mask_side, self.encoding, *lossy)

    def truth(self, size: tuple[int, int]) -> Labels:
        """The labels, which must have this width and height. May raise ItemError."""
        labels = np.zeros(size[::-1], np.uint8)
        for path in self.masks:
            mask = read_mask(path, self.encoding)
            if isinstance(path, Boxes):
                mask = enlarged(mask, size)
            elif self.window:
                mask = self.fitted(mask, whole=True)
            if size_of(mask) != size:
                found, wanted = ("×".join(map(str, sides)) for sides in (size_of(mask), size))
                raise ItemError(f"{path}: the mask is {found}, and must be {wanted} like its pair.")
            labels = np.maximum(labels, mask)
        return labels

    def as_scored(self, marked: Labels) -> tuple[Labels, Labels]:
        """The labels and a model's mask, ready to be compared. May raise ItemError.

        Against boxes, each marked object becomes its own box, so that a true outline scores 1.
        """
        truth = self.truth(size_of(marked))
        if self.has_boxes:
            marked = _as_boxes(marked == MaskClass.OBJECT)
        return truth, np.where(self.in_doubt(truth), np.uint8(0), marked)

    def in_doubt(self, truth: Labels) -> Mask:
        """The pixels, of labels of any size, that count as neither changed nor unchanged."""
        boxed = np.zeros(truth.shape, bool)
        for boxes in self.excused:
            boxed |= enlarged(boxes.filled(), size_of(truth)) > truth
        return boxed

    def scored_size(self, predicted: tuple[int, int] | None = None) -> tuple[int, int]:
        """The window's size, or else the labelled photograph's. May raise ItemError.

        The labels' own size serves if the prediction has it too, or if the photograph is absent.
        """
        if self.window:
            left, top, right, bottom = self.window.box
            return right - left, bottom - top
        try:
            size = read_metadata(Path(self.labelled_picture.name)).size
        except ItemError:
            if self.masks:
                return size_of(read_mask(self.masks[0], self.encoding))
            if predicted:
                return predicted
            raise
        if self.masks and predicted and predicted != size:
            labelled = size_of(read_mask(self.masks[0], self.encoding))
            return predicted if predicted == labelled else size
        return size

    def fitted(self, marks: _Pixels, *, whole: bool = False) -> _Pixels:
        """Classes or probabilities of any size, as they are scored. May raise ItemError.

        `whole` says that they cover the whole photograph, and not only its window.
        """
        window = self.window if whole else None
        size = window.size if window else self.scored_size(size_of(marks))
        method = cv2.INTER_LINEAR if marks.dtype.kind == "f" else cv2.INTER_NEAREST_EXACT
        sized = np.asarray(cv2.resize(marks, size, interpolation=method), marks.dtype)
        return window.cut(sized) if window else sized


def _as_boxes(marked: Mask) -> Labels:
    _, _, regions, _ = cv2.connectedComponentsWithStats(marked.astype(np.uint8))
    filled = np.zeros(marked.shape, np.uint8)
    for left, top, width, height, _ in regions[1:]:
        filled[top : top + height, left : left + width] = MaskClass.OBJECT
    return filled


def read_mask(path: Path | Boxes, encoding: Encoding = "white") -> Labels:
    """A MaskClass for each pixel. Change of no stated class is 1. May raise ItemError."""
    if isinstance(path, Boxes):
        return path.filled()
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
