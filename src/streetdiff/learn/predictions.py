"""The masks to be scored: from a folder, or from a detector run as `compare` runs it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np

import streetdiff
from streetdiff.detect.comparison import Comparison, Draft
from streetdiff.detect.detection import Labels, MaskClass, Side, Verdict
from streetdiff.detect.explain import ExplainPairs
from streetdiff.detect.langscd.config import reads_captions
from streetdiff.detect.masks import enlarged
from streetdiff.detect.pipeline import Pipeline
from streetdiff.detect.rectify import FramePairs
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.progress import stopwatch
from streetdiff.engine.stage import Item, Stage, Value, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pixels import size_of
from streetdiff.imagery.rendering import mask_on_source
from streetdiff.learn.datasets import LabelledPair
from streetdiff.learn.layouts import read_mask
from streetdiff.learn.metrics import Prediction, Predictor, Scoreboard, Scored
from streetdiff.results import RunLog
from streetdiff.runs import index as compared
from streetdiff.runs import pair_files
from streetdiff.vlm.client import Vlm, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings


def score(
    pairs: Sequence[LabelledPair],
    predictor: Predictor,
    change_classes: Sequence[int],
    log: RunLog,
) -> Scoreboard:
    scored = []
    for pair in log.each(pairs, "Scoring pairs"):
        with log.noting(pair.id):
            answer = predictor(pair)
            scored.append(Scored.of(pair, answer, change_classes))
            if answer.problem:
                raise ItemError(answer.problem)
    return Scoreboard(scored)


def from_folder(root: Path, pairs: Sequence[LabelledPair]) -> Predictor:
    """Masks as `compare --pairs` writes them, or as `<id>.png`."""
    folders = {pair.id: root / pair.id for pair in pairs}
    if (root / compared.INDEX).is_file():
        index = compared.read_index(root)
        folders |= dict(zip(index["id"], map(root.joinpath, index["folder"]), strict=True))
    if not any(folders[p.id].is_dir() or (root / f"{p.id}.png").is_file() for p in pairs):
        raise InputError(
            f"{root} holds no prediction for any pair, such as {pairs[0].id}/mask.png. "
            "Give the --out of `streetdiff compare --pairs`."
        )
    return lambda pair: _read(pair, folders[pair.id], root / f"{pair.id}.png")


def _read(pair: LabelledPair, folder: Path, loose: Path) -> Prediction:
    verdict = _verdict(folder / pair_files.RESULT)
    path = folder / ("mask.png" if pair.mask_side == "after" else "mask_before.png")
    problem: str | None = f"There is no prediction at {path}, so it counts as marking nothing."
    if found := next((one for one in (path, loose) if one.is_file()), None):
        try:
            return Prediction(read_mask(found), verdict)
        except ItemError as error:
            problem = f"{error} It counts as marking nothing."
    elif record := pair_files.read_record(folder):
        return Prediction(mask_of(record.comparison, pair.mask_side), verdict)
    elif verdict == "cannot_tell":
        problem = None
    blank = np.zeros(size_of(pair.labelled_picture.load())[::-1], np.uint8)
    return Prediction(blank, "cannot_tell", problem=problem)


def _verdict(path: Path) -> Verdict | None:
    if not path.is_file():
        return None
    try:
        verdict: Verdict | None = json.loads(path.read_bytes()).get("verdict")
    except (ValueError, AttributeError):
        raise ItemError(f"{path} is not a JSON object.") from None
    if verdict not in (*get_args(Verdict), None):
        raise ItemError(f"{path}: the verdict is not one of {', '.join(get_args(Verdict))}.")
    return verdict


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
    if as_settings(vlm).dry_run:
        raise InputError("--dry-run is for `train` and `compare --pairs`. Try --max-calls here.")
    uncaptioned = any(pair.caption is None for pair in pairs)
    needed = settings.semantic or settings.phrases or (uncaptioned and reads_captions(settings))
    return open_vlm(vlm, replies, device=settings.device) if needed else None


def as_trained(settings: DetectorSettings) -> bool:
    """Whether to score a model's own mask as `train` does.

    It then sees the whole photographs, and its mask is stretched over the labelled one.
    """
    return settings.source != "default" and not settings.gate


class DetectorStage(Stage[Item, Value]):
    """A stage whose value follows from a pair, a detector and the VLM that gives it words."""

    portable = False
    explains = True

    def __init__(self, settings: DetectorSettings, vlm: Vlm | None) -> None:
        self.settings, self.vlm = settings, vlm
        worded = settings.semantic or settings.phrases
        words = ExplainPairs(settings, vlm) if worded and self.explains else None
        self._pipeline = Pipeline(
            settings, Store(keeps=False), vlm=vlm, words=words, rectify=not as_trained(settings)
        )

    @cached_property
    def fingerprint(self) -> str:
        vlm, visual = self.vlm, self._pipeline.detect.fingerprint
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


class Predict(DetectorStage[LabelledPair, Timed]):
    title = "Predicting"
    value_type = Timed

    def key(self, item: LabelledPair) -> str:
        return self.pair_key(item)

    def __call__(self, item: LabelledPair) -> Timed:
        with stopwatch() as seconds:
            return Timed(self.draft(item).reprojected(), seconds)


def from_detector(settings: DetectorSettings, vlm: Vlm | None, store: Store) -> Predictor:
    stage = Predict(settings, vlm)

    def predict(pair: LabelledPair) -> Prediction:
        timed = running.run_one(stage, pair, store)
        mask = mask_of(timed.comparison, "after" if as_trained(settings) else pair.mask_side)
        if as_trained(settings) and pair.mask_side == "before":
            mask = enlarged(mask, size_of(pair.labelled_picture.load()))
        return Prediction(mask, timed.comparison.verdict, timed.seconds)

    return predict
