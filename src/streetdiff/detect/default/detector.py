"""The default detector: its steps, in order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import chain, groupby, islice

import numpy as np
from cachetools import LRUCache
from scipy.special import expit, logit

from streetdiff.detect import networks
from streetdiff.detect.default import light, regions
from streetdiff.detect.default.comparability import obstacle
from streetdiff.detect.default.correlation import Patches, correlate, rough_flows
from streetdiff.detect.default.features import ImageFeatures, affine_between, closer_window
from streetdiff.detect.default.head import Head
from streetdiff.detect.default.outlines import outlined
from streetdiff.detect.default.predictions import Prediction, predict
from streetdiff.detect.default.signs import reworded
from streetdiff.detect.detection import (
    SIDES,
    Box,
    Detection,
    Ignored,
    Labels,
    MaskClass,
    Side,
    encode_map,
)
from streetdiff.detect.kinds import with_kinds
from streetdiff.detect.mask_models import PairContext
from streetdiff.detect.masks import Region, enlarged, on_canvas, on_grid, rasterise
from streetdiff.detect.settings import DetectorSettings
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask, Rgb, size_of
from streetdiff.models.detr import Sighting
from streetdiff.models.runtime import Runtime, device_named
from streetdiff.models.sam2 import Sam2

THRESHOLD = 0.5
DOUBT = 1.2
"""In log-odds below the threshold: the band of `cannot_tell`. Chosen on the `train` rows."""
PLAIN, FAINT = 0.5, 0.12
"""In a changed pair, a region under the threshold is marked if its probability of change exceeds
the first and its confidence the second."""
CLOSE_CALL = (0.14, 0.65)
"""Confidences within 0.6 in log-odds of the default's band of `cannot_tell`. int8 moves them by
0.4, as a standard deviation, so these pairs are judged again in float32."""
DETR_FROM = 0.2
"""The confidence from which DETR checks a region. It is fixed, so that no score depends on the
threshold that scores are to set."""
DETR_CONFIDENCE = 0.7
REMEMBERED_PHOTOGRAPHS = 16
"""Enough for a visit's views all round a panorama to serve again as the next pair's before."""
GPU_BATCH = 8
"""Photographs: four pairs, or the views of two panoramas."""


def default_detector(settings: DetectorSettings) -> "Detector":
    return _loaded(settings, settings.head.stat().st_mtime_ns)


@cache
def _loaded(settings: DetectorSettings, _written: int) -> "Detector":
    """Keyed by the weights' date too, so that a folder tuned again is loaded again."""
    return Detector(settings)


class Detector:
    def __init__(self, settings: DetectorSettings) -> None:
        self.settings = settings
        self._head = Head.load(settings.head)
        self._remembered: LRUCache[object, ImageFeatures] = LRUCache(REMEMBERED_PHOTOGRAPHS)
        chosen = settings.alarm_threshold
        self._threshold = THRESHOLD if chosen is None else chosen

    @property
    def sam(self) -> Sam2:
        return networks.segmenter(self.settings.segmenter, self.settings.device)

    def detect(
        self,
        before: Picture,
        after: Picture,
        caption: str = "",
        ignored: Ignored | None = None,
    ) -> Detection:
        """A comparable pair is `changed` exactly if its score reaches the threshold.

        `ignored` masks what to leave out of either photograph, at that photograph's size.
        """
        if before.digest == after.digest and not ignored:
            return _identical(after.load())
        fast = self._runtime
        movers = cache(lambda side: self._sightings(predictions[side].own.canvas))
        for runtime in dict.fromkeys((fast, replace(fast, precision="float32"))):
            predictions = self._predicted(before, after, ignored, runtime)
            why_not = obstacle(predictions) if self.settings.gate else None
            found, score = ([], None) if why_not else self._regions(predictions, movers)
            if score is not None and CLOSE_CALL[0] < score < light.SURE:
                predictions = self._in_even_light(before, after, predictions, runtime)
                found, score = self._regions(predictions, movers)
            if score is None or not CLOSE_CALL[0] < score < CLOSE_CALL[1]:
                break
        if score is not None and score < self._threshold:
            if self.settings.gate and score >= self._lowered(DOUBT):
                why_not = _doubt(found, score, self._threshold)
            found = [each for each in found if not _is_lasting(each) and each.confidence > PLAIN]
        elif found:
            found = self._outlined(found, predictions)
        detection = replace(
            rasterise(found, {side: each.warp for side, each in predictions.items()}),
            obstacle=why_not,
            before_to_after=_affine(predictions["before"]),
            score=score,
        )
        return with_kinds(detection, before, after, self.settings.device)

    def prepare(self, coming: Iterable[Picture]) -> None:
        """Encode the next few pairs' pictures at once, which pays only on a GPU."""
        if not _on_gpu(self.settings.device):
            return
        with suppress(ItemError):  # An unreadable picture fails its own pair, in its turn.
            pictures = list(islice(coming, GPU_BATCH))
            runtime = self._runtime
            new = {p.digest: p for p in pictures if (p.digest, runtime) not in self._remembered}
            if any(picture.digest in new for picture in pictures[:2]):
                self._remember(list(new.values()), runtime)

    def context(self, before: Picture, after: Picture) -> PairContext:
        """What this detector can say about the pixels that another model marks."""
        predictions = self.predict(before, after)
        new = predictions["after"]
        return PairContext(
            obstacle(predictions) if self.settings.gate else None,
            {side: prediction.warp for side, prediction in predictions.items()},
            _affine(predictions["before"]),
            regions.likeliest_classes(new),
            *map(new.own.on_canvas, (new.changed, new.holds, new.other_holds)),
        )

    def predict(
        self, before: Picture, after: Picture, ignored: Ignored | None = None
    ) -> dict[Side, Prediction]:
        return self._predicted(before, after, ignored, self._runtime)

    def surfaces(self, picture: Picture) -> Labels:
        """A Surface for each pixel."""
        features = self._features(picture, self._runtime)
        probs = features.on_canvas(features.patches.surfaces.permute(1, 2, 0))
        return enlarged(probs.argmax(axis=2).astype(np.uint8), features.size)

    def movers(self, picture: Picture) -> Mask:
        """The pixels of people and vehicles."""
        photograph = picture.load()
        canvas = on_canvas(photograph)
        boxes = np.array([seen.box for seen in self._sightings(canvas)])
        found = np.zeros(canvas.shape[:2], np.uint8)
        for readings in self.sam.look_at(canvas).in_boxes(boxes):
            found |= max(readings, key=lambda segment: segment.quality).mask
        return enlarged(found, size_of(photograph)) > 0

    @property
    def _runtime(self) -> Runtime:
        """Asked each time, since each output folder keeps a precision of its own."""
        return Runtime.choose(self.settings.device)

    def _predicted(
        self, before: Picture, after: Picture, ignored: Ignored | None, runtime: Runtime
    ) -> dict[Side, Prediction]:
        def masked(features: ImageFeatures, side: Side) -> ImageFeatures:
            return features.without(ignored[side]) if ignored and side in ignored else features

        old, new = map(masked, (self._features(each, runtime) for each in (before, after)), SIDES)
        to_new, to_old = rough_flows(old.patches, new.patches)
        old_window, new_window = closer_window(old, to_old), closer_window(new, to_new)
        if old_window:
            old = masked(next(self._encoded([(before.load(), old_window)], runtime)), "before")
        if new_window:
            new = masked(next(self._encoded([(after.load(), new_window)], runtime)), "after")
        return predict(self._head, (old, new), correlate(old.patches, new.patches))

    def _in_even_light(
        self, before: Picture, after: Picture, first: Mapping[Side, Prediction], runtime: Runtime
    ) -> dict[Side, Prediction]:
        seen = first["before"].own, first["after"].own
        grids = [
            light.evened(_grid(picture.load(), features.window))
            for picture, features in zip((before, after), seen, strict=True)
        ]
        old, new = (
            replace(features, patches=replace(patches, ignored=features.patches.ignored))
            for features, patches in zip(seen, self._patches(grids, runtime), strict=True)
        )
        second = predict(self._head, (old, new), correlate(old.patches, new.patches))
        return {side: light.with_second_opinion(first[side], second[side]) for side in SIDES}

    def _regions(
        self, predictions: Mapping[Side, Prediction], movers: Callable[[Side], list[Sighting]]
    ) -> tuple[list[Region], float]:
        """The rough regions of both photographs, and the pair's score."""
        found, scores, min_alarm = [], [], min(self._lowered(DOUBT), DETR_FROM)
        for prediction in predictions.values():
            own = list(regions.candidates(prediction, min_alarm))
            if self.settings.trees:
                own = [regions.with_trees(region, prediction) for region in own]
            suspects = (each for each in own if _is_lasting(each) and each.confidence >= DETR_FROM)
            if any(regions.may_be_dynamic(region, prediction) for region in suspects):
                own = [regions.as_dynamic_object(each, movers(prediction.side)) for each in own]
            found += own
            scores.append(regions.peak_alarm(prediction, below=min_alarm))
        signs = list(reworded(self._head, *predictions.values()))
        found = regions.merged([*found, *(sign for sign in signs if sign.confidence >= min_alarm)])
        scores += [sign.confidence for sign in signs]
        scores += [region.confidence for region in found if _is_lasting(region)]
        found = regions.without_replaced(found, predictions["before"].warp)
        return regions.without_uncovered(found, predictions), max(scores)

    def _outlined(
        self, found: list[Region], predictions: Mapping[Side, Prediction]
    ) -> list[Region]:
        """SAM2 sees only a photograph that shows a lasting change."""
        things = []
        for side, prediction in predictions.items():
            evidence = regions.evidence(prediction)
            own = [
                region
                for region in found
                if region.drawn_on == side
                and region.confidence >= min(self._threshold, FAINT)
                and (
                    (_is_lasting(region) and region.confidence >= self._threshold)
                    or evidence[region.mask].max() > PLAIN
                )
            ]
            if any(map(_is_lasting, own)):
                segmenter = self.sam.look_at(prediction.own.canvas)
                own = outlined(own, segmenter, evidence)
            things += own
        return things

    def _lowered(self, log_odds: float) -> float:
        return float(expit(logit(self._threshold) - log_odds))

    def _sightings(self, canvas: Rgb) -> list[Sighting]:
        finder = networks.mover_finder(self.settings.movers, self.settings.device)
        return finder.movers(canvas, min_confidence=DETR_CONFIDENCE)

    def _features(self, picture: Picture, runtime: Runtime) -> ImageFeatures:
        if (picture.digest, runtime) not in self._remembered:
            self._remember([picture], runtime)
        return self._remembered[picture.digest, runtime]

    def _remember(self, pictures: Sequence[Picture], runtime: Runtime) -> None:
        photographs = [picture.load() for picture in pictures]
        wholes = [(photograph, (0, 0, *size_of(photograph))) for photograph in photographs]
        keys = [(picture.digest, runtime) for picture in pictures]
        self._remembered.update(zip(keys, self._encoded(wholes, runtime), strict=True))

    def _encoded(
        self, parts: Sequence[tuple[Rgb, Box]], runtime: Runtime
    ) -> Iterator[ImageFeatures]:
        """Each photograph within its window."""
        grids = [_grid(photograph, window) for photograph, window in parts]
        for (photograph, window), patches in zip(parts, self._patches(grids, runtime), strict=True):
            yield ImageFeatures(size_of(photograph), on_canvas(photograph), window, patches)

    def _patches(self, grids: Sequence[Rgb], runtime: Runtime) -> Iterator[Patches]:
        """A run of like shape is one batch."""
        network = networks.features(self.settings.features, runtime)
        batches = (network.on_device(list(run)) for _, run in groupby(grids, key=size_of))
        return map(self._head.patches, grids, chain(*batches))


def _grid(photograph: Rgb, window: Box) -> Rgb:
    left, top, right, bottom = window
    return on_grid(photograph[top:bottom, left:right])


def _on_gpu(device: str) -> bool:
    return device_named(device).type != "cpu"


def _is_lasting(region: Region) -> bool:
    return region.mask_class == MaskClass.OBJECT


def _doubt(found: list[Region], score: float, threshold: float) -> str:
    """Why a pair just under the threshold is not called unchanged, and where to look."""
    where = ""
    if suspect := max(filter(_is_lasting, found), key=lambda r: r.confidence, default=None):
        row, column = (np.argwhere(suspect.mask).mean(axis=0) * 3 // suspect.mask.shape).astype(int)
        part = f"{('upper', 'middle', 'lower')[row]} {('left', 'centre', 'right')[column]}"
        where = f" in the {part} of the {suspect.drawn_on} photograph"
    return (
        f"Something{where} differs, but light or viewpoint could explain it: "
        f"the confidence is {score:.2f}, and a change needs {threshold:.2f}."
    )


def _identical(photograph: Rgb) -> Detection:
    blank = encode_map(np.zeros(photograph.shape[:2], np.uint8))
    same = (1, 0, 0, 0, 1, 0)
    return Detection((), blank, blank, common_view=1.0, before_to_after=same, score=0.0)


def _affine(before: Prediction) -> tuple[float, ...]:
    return tuple(affine_between(before.own, before.other, before.flow).ravel().tolist())
