"""A model's predictions, from a detector or from a folder, and the loop that scores them."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import get_args

import cv2
import numpy as np
from PIL import Image, ImageOps

import streetdiff
from streetdiff.detect import pipeline
from streetdiff.detect.comparison import Comparison, Draft
from streetdiff.detect.detection import Labels, MaskClass, Side, Verdict
from streetdiff.detect.explain import ExplainPairs, asks_vlm
from streetdiff.detect.functions import CUT, Recorder, as_marks
from streetdiff.detect.langscd.config import sides_marked
from streetdiff.detect.mask_models import Marks
from streetdiff.detect.pipeline import Pipeline
from streetdiff.detect.rectify import FramePairs
from streetdiff.detect.settings import DetectorSettings, MaskFunction
from streetdiff.engine import running
from streetdiff.engine.progress import stopwatch
from streetdiff.engine.stage import Item, Stage, Value, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import IMAGE_SUFFIXES, open_image, reading
from streetdiff.imagery.pixels import Floats, size_of
from streetdiff.imagery.rendering import mask_on_source
from streetdiff.learn.datasets import spread
from streetdiff.learn.labels import MOST_FLAT_SHADES, Encoding, LabelledPair, read_mask
from streetdiff.learn.metrics import (
    LEVELS,
    PLAIN,
    Averaging,
    Prediction,
    Predictor,
    Scoreboard,
    Scored,
    in_levels,
)
from streetdiff.results import RunLog
from streetdiff.runs.pairs import Compared, recorded_pairs
from streetdiff.vlm.client import Vlm, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings

_SUFFIXES = (".png", ".npy", *sorted(IMAGE_SUFFIXES - {".png"}))
_FILES_SAMPLED = 50


def score(
    pairs: Sequence[LabelledPair],
    predictor: Predictor,
    change_classes: Sequence[int],
    log: RunLog,
    averaging: Averaging = PLAIN,
    title: str = "Scoring pairs",
) -> Scoreboard:
    scored = []
    for pair in log.each(pairs, title):
        with log.noting(pair.id):
            scored.append(Scored.of(pair, predictor, change_classes))
            if problem := scored[-1].problem:
                raise ItemError(problem)
    return Scoreboard(scored, averaging)


def mask_of(comparison: Comparison, side: Side) -> Labels:
    """The classes on that photograph. The views of two panoramas are laid back on the panorama."""
    framing = comparison.framing
    camera = framing.before if side == "before" else framing.after
    if not (framing.all_round and camera):
        return comparison.detections[0].mask(side)
    unseen = MaskClass.NOT_IN_VIEW
    whole = np.full(camera.size[::-1], unseen, np.uint8)
    for view, detection in zip(framing.views, comparison.detections, strict=True):
        part = mask_on_source(detection.mask(side), view, camera, fill=unseen)
        whole = np.where((part != unseen) & np.isin(whole, (0, unseen)), part, whole)
    return whole


def vlm_if_needed(
    settings: DetectorSettings, vlm: VlmLike, pairs: Sequence[LabelledPair], replies: Store
) -> Vlm | None:
    """Names do not alter a mask, so a plain detector is scored with no VLM."""
    if settings.judge and as_settings(vlm).batch:
        raise InputError(
            "Pairs are scored one at a time, so each would wait for a batch of its own. Run "
            "`compare --pairs --judge --batch`, and give its folder as --predictions."
        )
    captioned = all(pair.caption is not None for pair in pairs)
    needed = asks_vlm(replace(settings, names=0), vlm, captioned=captioned)
    return open_vlm(vlm, replies, device=settings.device) if needed else None


def as_trained(settings: DetectorSettings) -> bool:
    """Whether to score a model's own mask as `train` does.

    It then sees the whole photographs, and no pair is `cannot_tell`.
    """
    return settings.source != "default" and not settings.gate


class DetectorStage(Stage[Item, Value]):
    """A stage whose value follows from a pair, a detector and the VLM that gives it words."""

    portable = False
    explains = True

    def __init__(
        self, settings: DetectorSettings, vlm: Vlm | None, stand_in: MaskFunction | None = None
    ) -> None:
        self.settings, self.vlm = settings, vlm
        run = replace(settings, model=stand_in) if stand_in else settings
        words = ExplainPairs(settings, vlm) if settings.uses_words and self.explains else None
        self._pipeline = Pipeline(
            run, Store(keeps=False), vlm=vlm, words=words, rectify=not as_trained(settings)
        )

    @cached_property
    def fingerprint(self) -> str:
        vlm, visual = self.vlm, pipeline.detector_fingerprint(self.settings)
        language = vlm and vlm.words_key
        options = self.settings.as_dict() | {"model": "", "device": ""}
        return content_key(visual, options, language, streetdiff.__version__)

    def pair_key(self, pair: LabelledPair) -> str:
        return content_key(self.title, self.fingerprint, FramePairs().key(pair.pair), pair.caption)

    def draft(self, pair: LabelledPair) -> Draft:
        return self._pipeline.one(replace(pair.pair, caption=pair.caption))


@dataclass(frozen=True)
class Timed:
    comparison: Comparison
    seconds: dict[str, float]
    peak: float | None = None
    """The model's highest probability, if it gives any."""
    levels: bytes | None = None
    """Its probabilities in LEVELS steps, as a 16-bit PNG, if they lie on the scored side."""


class Predict(DetectorStage[LabelledPair, Timed]):
    title = "Predicting"
    value_type = Timed

    def __init__(self, settings: DetectorSettings, vlm: Vlm | None, threshold: float) -> None:
        self._recorder = Recorder(settings, threshold) if settings.source == "function" else None
        super().__init__(settings, vlm, self._recorder)
        self._threshold, self._sides = threshold, sides_marked(settings)
        edited = settings.geometric or settings.uses_words or settings.ignore
        self._mask_is_own = not edited and settings.alarm_threshold is None

    def key(self, item: LabelledPair) -> str:
        if self.settings.source in ("default", "gescf"):
            return self.pair_key(item)
        threshold = self._threshold if self._recorder else None
        return content_key(self.pair_key(item), threshold, self.side_scored(item))

    def side_scored(self, pair: LabelledPair) -> Side:
        """The labelled photograph. A paper's protocol, though, moves no model's mask."""
        if pair.window and as_trained(self.settings) and pair.mask_side not in self._sides:
            return self._sides[0]
        return pair.mask_side

    def __call__(self, item: LabelledPair) -> Timed:
        if self._recorder:
            self._recorder.answers = []
        with stopwatch() as seconds:
            draft = self.draft(item)
            comparison = draft.reprojected()
        marked = self._marks(draft) if self._mask_is_own else []
        probs = [(side, one.probs) for side, one in marked if one.probs is not None]
        if not probs:
            return Timed(comparison, seconds)
        levels, side = None, self.side_scored(item)
        if not comparison.framing.views and side in dict(probs):
            levels = cv2.imencode(".png", in_levels(dict(probs)[side]))[1].tobytes()
        return Timed(comparison, seconds, max(float(one.max()) for _, one in probs), levels)

    def _marks(self, draft: Draft) -> list[tuple[Side, Marks]]:
        """The model's own, for each view, if it may have probabilities."""
        if self._recorder:
            return [("after", marks) for marks in self._recorder.answers]
        if self.settings.source != "folder" or not as_trained(self.settings):
            return []
        from streetdiff.detect.langscd.network import trained_in

        marker, pair = trained_in(Path(self.settings.name), self.settings.device), draft.pair
        marks = marker.marks(pair.before.picture, pair.after.picture, *draft.framed.captions)
        return list(marks.items())


def from_detector(
    settings: DetectorSettings, vlm: Vlm | None, store: Store, threshold: float = CUT
) -> Predictor:
    """`threshold` cuts a function's probabilities. Other detectors have their own."""
    stage, own = Predict(settings, vlm, threshold), as_trained(settings)

    def predict(pair: LabelledPair) -> Prediction:
        timed = running.run_one(stage, pair, store)
        comparison = timed.comparison
        mask, probs = mask_of(comparison, stage.side_scored(pair)), None
        if pair.window:
            mask = pair.fitted(mask)
        if timed.levels:
            levels = np.array(Image.open(io.BytesIO(timed.levels)), np.float32)
            probs = np.asarray(cv2.resize(levels / LEVELS, size_of(mask)), np.float32)
        # The confidence of another model's objects is the default detector's opinion of them.
        confidence = None if own and settings.alarm_threshold is None else comparison.confidence
        if timed.peak is not None:
            confidence = 0.0 if comparison.verdict == "cannot_tell" else timed.peak
        verdict = None if pair.encoding == "changesim" else comparison.verdict
        return Prediction(mask, verdict, timed.seconds, probs=probs, confidence=confidence)

    return predict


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
