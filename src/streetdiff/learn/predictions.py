"""The masks to be scored: from a folder, or from a detector run as `compare` runs it."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import get_args

import numpy as np

import streetdiff
from streetdiff.detect.comparison import Comparison, DetectPairs, FramedPair
from streetdiff.detect.detection import Detection, Labels, MaskClass, Side, Verdict
from streetdiff.detect.explain import explain
from streetdiff.detect.langscd.captions import captions_for, marked_by, with_stated_caption
from streetdiff.detect.langscd.config import reads_captions
from streetdiff.detect.rectify import FramePairs
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.progress import track, without_bars
from streetdiff.engine.stage import Item, Stage, Value, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import size_of
from streetdiff.imagery.rendering import mask_on_source
from streetdiff.learn.datasets import LabelledPair
from streetdiff.learn.layouts import read_mask
from streetdiff.learn.metrics import Prediction, Predictor, Scoreboard, Scored, Stopwatch
from streetdiff.results import Failure
from streetdiff.runs import index as compared
from streetdiff.runs import pair_files
from streetdiff.vlm.client import Vlm, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings


class Troubles:
    """The pairs that failed in a run, and why it stopped if it did."""

    def __init__(self) -> None:
        self.failures: list[Failure] = []
        self.stopped: str | None = None

    def each(self, pairs: Sequence[LabelledPair], title: str) -> Iterator[LabelledPair]:
        for pair in track(pairs, title, len(pairs)):
            if self.stopped:
                return
            yield pair

    @contextmanager
    def noting(self, pair: LabelledPair) -> Iterator[None]:
        try:
            with without_bars():
                yield
        except ItemError as error:
            self.failures.append(Failure(pair.id, str(error)))
        except RunStoppedError as error:
            self.stopped = str(error)

    def require(self, some: Sequence[object]) -> None:
        """Raise the cause if nothing at all came through."""
        if some:
            return
        if self.stopped:
            raise RunStoppedError(self.stopped)
        raise InputError(f"No pair could be used. The first failed so: {self.failures[0].cause}")


def score(
    pairs: Sequence[LabelledPair],
    predictor: Predictor,
    change_classes: Sequence[int],
    troubles: Troubles,
) -> Scoreboard:
    scored = []
    for pair in troubles.each(pairs, "Scoring pairs"):
        with troubles.noting(pair):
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
    needed = (
        settings.semantic or settings.phrases or (uncaptioned and reads_captions(settings.model))
    )
    return open_vlm(vlm, replies, device=settings.device) if needed else None


class DetectorStage(Stage[Item, Value]):
    """A stage whose value follows from a pair, a detector and the VLM that gives it words."""

    portable = False

    def __init__(self, settings: DetectorSettings, vlm: Vlm | None) -> None:
        self.settings, self.vlm = settings, vlm

    @cached_property
    def fingerprint(self) -> str:
        vlm, settings = self.vlm, self.settings
        language = vlm and (vlm.fingerprint(), vlm.instrument.prompts.model_dump())
        options = replace(settings, model="", device="")
        return content_key(settings.fingerprint(), options, language, streetdiff.__version__)

    def pair_key(self, pair: LabelledPair) -> str:
        return content_key(self.title, self.fingerprint, FramePairs().key(pair.pair), pair.caption)

    def detections(
        self, pair: LabelledPair, framed: FramedPair, watch: Stopwatch
    ) -> Iterator[tuple[Detection, Picture, Picture]]:
        """The visual step on each view, as in `DetectPairs` but timed."""
        from streetdiff.detect.default.detector import detector_for

        settings = self.settings
        for number, (before, after) in enumerate(framed.shown()):
            if framed.framing.obstacle:
                yield DetectPairs(settings)(framed)[number], before, after
                continue
            with watch.timing("captions"):
                captions = captions_for(settings, self.vlm, pair.caption, [(before, after)])
            with watch.timing("marking"):
                marked = marked_by(settings, before, after, *captions)
            with watch.timing("detecting"):
                detection = detector_for(settings).detect(before, after, marked)
            yield with_stated_caption(detection, pair.caption), before, after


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
        watch, detections = Stopwatch(), []
        with watch.timing("lining_up"):
            framed = FramedPair(item.pair, FramePairs()(item.pair))
        vlm = self.vlm if self.settings.semantic or self.settings.phrases else None
        for detection, before, after in self.detections(item, framed, watch):
            with watch.timing("language"):
                explained = explain(detection, before, after, vlm, self.settings)
            detections.append(framed.framing.carried_back(explained))
        return Timed(Comparison(framed.framing, tuple(detections)), dict(watch))


def from_detector(settings: DetectorSettings, vlm: Vlm | None, store: Store) -> Predictor:
    stage = Predict(settings, vlm)

    def predict(pair: LabelledPair) -> Prediction:
        timed = running.run_one(stage, pair, store)
        mask = mask_of(timed.comparison, pair.mask_side)
        return Prediction(mask, timed.comparison.verdict, timed.seconds)

    return predict
