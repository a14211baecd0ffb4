"""Predictions that are saved in a folder, as masks or as probabilities."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import get_args

import numpy as np
from PIL import Image, ImageOps

from streetdiff.detect.detection import Labels, Side, Verdict
from streetdiff.detect.functions import as_marks
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import IMAGE_SUFFIXES, open_image, reading
from streetdiff.imagery.pixels import Floats, size_of
from streetdiff.learn.datasets import spread
from streetdiff.learn.labels import MOST_FLAT_SHADES, Encoding, LabelledPair, read_mask
from streetdiff.learn.metrics import Prediction
from streetdiff.learn.predictions import mask_of
from streetdiff.runs.pairs import Compared, recorded_pairs

_SUFFIXES = (".png", ".npy", *sorted(IMAGE_SUFFIXES - {".png"}))
_FILES_SAMPLED = 50


class SavedPredictions:
    """A Predictor that reads `<id>.png`, `<id>.npy`, or the folders that `compare` writes.

    Args:
        threshold: Probabilities above it are change.
        classed: Whether colours stand for classes, as they do in the labels.
    """

    def __init__(
        self, root: Path, pairs: Sequence[LabelledPair], threshold: float, *, classed: bool = False
    ) -> None:
        if not root.is_dir():
            raise InputError(f"--predictions {root}: there is no such folder.")
        if repeated := [name for name, n in Counter(pair.id for pair in pairs).items() if n > 1]:
            raise InputError(
                f"Two data sets have the id {repeated[0]}, so they would share a prediction. "
                "Rename one."
            )
        self.root, self._threshold, self._classed = root, threshold, classed
        self._folders: dict[str, Path] = {}
        if run := recorded_pairs(root):
            index = run.rows
            self._folders = dict(zip(index["id"], map(root.joinpath, index["folder"]), strict=True))
        if not (present := [pair for pair in pairs if self._name(pair)]):
            raise InputError(
                f"{root} holds no prediction for any pair, such as {_files(pairs[0])}."
            )
        files = (self._file(one, self._name(one) or "") for one in spread(present, _FILES_SAMPLED))
        self._soft = _mostly_soft(filter(None, files))

    def __call__(self, pair: LabelledPair) -> Prediction:
        name = self._name(pair) or pair.id
        verdict, score = _result(self._folder(name) / "result.json")
        try:
            marks = self._marks(pair, name)
        except ItemError as error:
            return _missing(pair, f"{error} It counts as marking nothing.")
        if marks is None and (verdict == "cannot_tell" or (verdict and not pair.masks)):
            marks = np.zeros(pair.scored_size()[::-1], np.uint8)
        if marks is None:
            where = f"{_files(pair)} in {self.root}"
            return _missing(
                pair, f"There is no prediction {where}, so it counts as marking nothing."
            )
        found, wanted = size_of(marks), pair.scored_size(size_of(marks))
        if found != wanted and found == wanted[::-1]:
            sizes = "the prediction is {1}×{0} and its pair {0}×{1}".format(*wanted)
            return _missing(pair, f"{self._file(pair, name)}: {sizes}. Transpose it.")
        # One crop keeps its pair's id, so only the size tells which of the two was predicted.
        whole = name == pair.whole_id and (name != pair.id or found != wanted)
        if marks.dtype.kind == "f":
            probs = pair.fitted(marks.astype(np.float32), whole=whole)
            mask = (probs > self._threshold).astype(np.uint8)
        else:
            mask, probs = pair.fitted(marks.astype(np.uint8), whole=whole), None
        resized = size_of(marks) != (pair.window.size if whole and pair.window else wanted)
        return Prediction(mask, verdict, probs=probs, confidence=score, resized=resized)

    def _name(self, pair: LabelledPair) -> str | None:
        """What its prediction is saved under. A crop may have one of its own."""
        names = (pair.id, pair.whole_id)
        return next((n for n in names if self._folder(n).is_dir() or self._file(pair, n)), None)

    def _folder(self, name: str) -> Path:
        return self._folders.get(name, self.root / name)

    def _file(self, pair: LabelledPair, name: str) -> Path | None:
        stems = (self._folder(name) / mask_stem(pair.mask_side), self.root / name)
        paths = (Path(f"{stem}{suffix}") for suffix in _SUFFIXES for stem in stems)
        return next(filter(Path.is_file, paths), None)

    def _marks(self, pair: LabelledPair, name: str) -> Labels | Floats | None:
        if path := self._file(pair, name):
            if path.suffix == ".npy":
                return _from_array(path)
            return _from_image(path, pair.encoding if self._classed else "white", soft=self._soft)
        try:  # Two panoramas have a mask for each view, and none for the whole.
            compared = Compared.from_json(
                (self._folder(name) / "detection.json").read_text("utf-8")
            )
        except (OSError, ValueError):
            return None
        return mask_of(compared.comparison, pair.mask_side)


def mask_stem(side: Side) -> str:
    return "mask" if side == "after" else "mask_before"


def _files(pair: LabelledPair) -> str:
    return f"{pair.id}.png, {pair.id}.npy or {pair.id}/{mask_stem(pair.mask_side)}.png"


def _missing(pair: LabelledPair, problem: str) -> Prediction:
    return Prediction(np.zeros(pair.scored_size()[::-1], np.uint8), "cannot_tell", problem=problem)


def _result(path: Path) -> tuple[Verdict | None, float | None]:
    """The verdict and the confidence."""
    if not path.is_file():
        return None, None
    try:
        result = json.loads(path.read_bytes())
        verdict, confidence = result.get("verdict"), result.get("confidence")
    except (ValueError, AttributeError):
        raise ItemError(f"{path} is not a JSON object.") from None
    if verdict not in (*get_args(Verdict), None):
        raise ItemError(f"{path}: the verdict is not one of {', '.join(get_args(Verdict))}.")
    usable = isinstance(confidence, int | float) and np.isfinite(confidence)
    return verdict, confidence if usable else None


def _from_array(path: Path) -> Labels | Floats:
    try:
        array = np.load(path)
    except (OSError, ValueError, EOFError):
        raise ItemError(f"{path} is not an array of numbers as numpy.save writes it.") from None
    return as_marks(array, f"{path} holds")


def _from_image(path: Path, colours: Encoding, *, soft: bool) -> Labels | Floats:
    with reading(path), open_image(path) as image:
        greys, coloured = _greys(image), image.mode in ("RGB", "RGBA")
    if greys is None or not (soft or _has_many_shades(greys)):
        classed = greys is None and coloured and colours in ("colours", "changesim")
        return read_mask(path, colours if classed else "white")
    return as_marks(greys, f"{path} holds")


def _greys(opened: Image.Image) -> Floats | None:
    """From 0 for black to 1 for white. None for an image in colour, or with transparent parts."""
    image = ImageOps.exif_transpose(opened)
    if image.mode == "F":
        return np.array(image, np.float32)
    if image.mode.startswith("I"):
        return np.array(image, np.float32) / np.float32(65535)
    layers = np.array(image.convert("RGBA"))
    if layers[..., 3].min() == 0 or (layers[..., 1:3] != layers[..., :1]).any():
        return None
    return layers[..., 0].astype(np.float32) / np.float32(255)


def _has_many_shades(greys: Floats) -> bool:
    return len(np.unique(greys)) > MOST_FLAT_SHADES


def _mostly_soft(paths: Iterable[Path]) -> bool:
    """Whether a folder's grey images hold probabilities, so that those with few shades do too.

    Where nothing changed, a model's probabilities may all round to the darkest few shades. Read as
    a mask, those would be classes. Images of pure black and white read alike either way.
    """
    votes = []
    for path in paths:
        with suppress(ItemError), reading(path), open_image(path) as image:
            if (greys := _greys(image)) is not None and not np.isin(greys, (0, 1)).all():
                votes.append(_has_many_shades(greys))
    return 2 * sum(votes) > len(votes)
