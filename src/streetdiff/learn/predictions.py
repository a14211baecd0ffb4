"""The predictions of a detector, run as `compare` runs it, and the loop that scores them."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

import streetdiff
from streetdiff.detect import pipeline
from streetdiff.detect.comparison import Comparison, Draft
from streetdiff.detect.detection import Labels, MaskClass, Side
from streetdiff.detect.explain import ExplainPairs
from streetdiff.detect.functions import CUT, Recorder
from streetdiff.detect.langscd.config import reads_captions, sides_marked
from streetdiff.detect.mask_models import Marks
from streetdiff.detect.pipeline import Pipeline
from streetdiff.detect.rectify import FramePairs
from streetdiff.detect.settings import DetectorSettings, MaskFunction
from streetdiff.engine import running
from streetdiff.engine.progress import stopwatch
from streetdiff.engine.stage import Item, Stage, Value, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError
from streetdiff.imagery.pixels import size_of
from streetdiff.imagery.rendering import mask_on_source
from streetdiff.learn.labels import LabelledPair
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
from streetdiff.vlm.client import Vlm, open_vlm
from streetdiff.vlm.settings import VlmLike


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
    uncaptioned = any(pair.caption is None for pair in pairs)
    worded = settings.semantic or settings.phrases or settings.judge
    needed = worded or (uncaptioned and reads_captions(settings))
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
        worded = settings.semantic or settings.phrases or settings.judge
        words = ExplainPairs(settings, vlm) if worded and self.explains else None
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
        edited = settings.geometric or settings.semantic or settings.phrases or settings.ignore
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
