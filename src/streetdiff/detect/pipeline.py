"""The one way from a pair to its comparison: rectify, detect, explain, reproject."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import repeat
from pathlib import Path
from typing import Any

import numpy as np

from streetdiff.detect import functions, kinds
from streetdiff.detect.comparison import Draft
from streetdiff.detect.detection import (
    NOT_IN_VIEW_ID,
    ChangeDetector,
    Detection,
    Encoding,
    Ignored,
    encode_map,
)
from streetdiff.detect.encodings import Encodings
from streetdiff.detect.explain import CaptionPairs, ExplainPairs
from streetdiff.detect.langscd import config
from streetdiff.detect.mask_models import Marker, MaskModel
from streetdiff.detect.rectify import (
    FramedPair,
    FramePairs,
    Framing,
    ReadAhead,
    ignored_in,
    read_ignore_mask,
)
from streetdiff.detect.settings import METHOD_VERSION, SORTING_VERSION, DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.progress import timed
from streetdiff.engine.stage import Stage, content_key, file_digest
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.models.hub import checkpoint
from streetdiff.panel.pairs import Pair
from streetdiff.results import RunLog
from streetdiff.vlm.change import require_two_images
from streetdiff.vlm.client import Vlm

_NOT_VISUAL = ("look_for", "names", "semantic", "semantic_overlap", "grounder", "judge", "device")
"""The settings that play no part in the visual step."""


class Pipeline:
    """Streams pairs through the steps, each of which skips what `store` already holds.

    Args:
        log: Where the pairs that fail are noted, by their ids.
        vlm: It captions pairs for a detector that reads captions.
        words: The explain step. Without it, objects keep their plain labels.
        rectify: Whether to compare through the views that the two cameras share.
        encodings: A folder for `Encodings`, where later runs may continue the pairs' series.
    """

    def __init__(
        self,
        settings: DetectorSettings,
        store: Store,
        log: RunLog | None = None,
        *,
        vlm: Vlm | None = None,
        words: ExplainPairs | None = None,
        rectify: bool = True,
        encodings: Path | None = None,
    ) -> None:
        self.settings, self.store, self.log = settings, store, log or RunLog()
        self.vlm, self.words, self._rectify = vlm, words, rectify
        self.detect = DetectPairs(settings, encodings)

    def run(self, pairs: Sequence[Pair]) -> Iterator[Draft]:
        """The pairs that come through, in any order. `Draft.reprojected` is the last step."""
        return self.finish(self.rectified(pairs))

    def one(self, pair: Pair) -> Draft:
        """One pair. A failure raises ItemError, and a stop RunStoppedError."""
        alone = copy(self)
        alone.log = log = RunLog()
        drafts = list(alone.run([pair]))
        if log.stopped:
            raise RunStoppedError(log.stopped)
        if log.causes:
            raise ItemError(log.causes[pair.id])
        return drafts[0]

    def rectified(self, pairs: Sequence[Pair]) -> list[FramedPair]:
        """Each pair with the views that it is compared through, and any captions of them."""
        if self._rectify:
            with timed("lining_up"):
                outcomes = running.run(FramePairs(), pairs, self.store)
                kept = self.log.kept(outcomes, lambda pair: pair.id)
                framed = [FramedPair(done.item, done.value) for done in kept]
        else:
            framed = [FramedPair(pair, Framing(None, None)) for pair in pairs]
        if not config.reads_captions(self.settings):
            return framed
        return list(self.log.until_stopped(self._captioned(framed)))

    def finish(self, framed: Sequence[FramedPair]) -> Iterator[Draft]:
        """Detect and explain."""
        self.detect.reader = ReadAhead(framed)
        outcomes = self.log.kept(running.run(self.detect, framed, self.store), _pair_id)
        drafts: Iterable[Draft] = (Draft(done.item, done.value, done.key) for done in outcomes)
        if self.words and framed:
            drafts = self.words.over(drafts, self.store, len(framed))
        for draft in self.log.until_stopped(drafts):
            if draft.problem:
                self.log.fail(draft.pair.id, draft.problem)
            yield draft

    def key(self, framed: FramedPair) -> str:
        """Of all that the pair's comparison depends on."""
        visual = self.detect.key(framed)
        return self.words.pair_key(visual, framed) if self.words else visual

    def _captioned(self, framed: Sequence[FramedPair]) -> Iterator[FramedPair]:
        vlm = self.vlm
        if vlm and vlm.compares_images and any(one.pair.caption is None for one in framed):
            require_two_images(vlm)
        for done in self.log.kept(running.run(CaptionPairs(vlm), framed, self.store), _pair_id):
            yield replace(done.item, captions=done.value)


class DetectPairs(Stage[FramedPair, tuple[Detection, ...]]):
    """The visual step: a detection on each of the pictures that the pair's framing shows."""

    title = "Comparing pairs"
    value_type = tuple[Detection, ...]

    def __init__(self, settings: DetectorSettings, encodings: Path | None = None) -> None:
        self.settings, self._encodings = settings, encodings
        self.device = settings.device
        self.stored = isinstance(settings.model, str)
        self.reader = ReadAhead()
        self._ignore = read_ignore_mask(Path(settings.ignore)) if settings.ignore else None
        if settings.false_alarm_rate is not None:
            raise InputError("This command takes --alarm-threshold, but not --false-alarm-rate.")

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        return detector_fingerprint(self.settings)

    @cached_property
    def _detector(self) -> ChangeDetector:
        return detector_for(self.settings)

    def __getstate__(self) -> dict[str, Any]:
        """A worker loads a detector of its own, and may be on a machine without the folder."""
        state = {name: value for name, value in vars(self).items() if name != "_detector"}
        return state | {"reader": ReadAhead(), "_encodings": None}

    def key(self, item: FramedPair) -> str:
        key = detect_key(self.fingerprint, item)
        return content_key(key, "placed") if item.placed else key

    def __call__(self, item: FramedPair) -> tuple[Detection, ...]:
        if obstacle := item.framing.obstacle:
            return tuple(_nothing_in_common(*pictures, obstacle) for pictures in item.shown())
        pair, detector = item.pair, self._detector
        ignored: Iterable[Ignored | None] = repeat(None)
        if self._ignore is not None:
            ignored = ignored_in(
                self._ignore, item.framing, pair.before.picture, pair.after.picture
            )
        views = zip(self.reader.shown(item), item.captions or repeat(""), ignored, strict=False)
        with timed("detecting"):
            if isinstance(detector, Encoding):
                detector.prepare(self.reader.coming(item))
            return tuple(
                self._matched(self._detected(*pictures, caption, left_out, item.placed), *pictures)
                for pictures, caption, left_out in views
            )

    def _detected(
        self, before: Picture, after: Picture, caption: str, ignored: Ignored | None, placed: bool
    ) -> Detection:
        detector = self._detector
        if not (self._encodings and isinstance(detector, Encoding)):
            return detector.detect(before, after, caption, ignored, placed)
        encodings = Encodings(self._encodings, content_key(self.fingerprint))
        encodings.restore(detector, before)
        detection = detector.detect(before, after, caption, ignored, placed)
        encodings.advance(detector, before, after)
        return detection

    def _matched(self, detection: Detection, before: Picture, after: Picture) -> Detection:
        if not (self.settings.geometric and detection.objects):
            return detection
        from streetdiff.detect.langscd.matching import matched_by_tracking

        return matched_by_tracking(detection, before, after, self.settings)


def detector_for(settings: DetectorSettings) -> ChangeDetector:
    """The networks are imported here, so that a rerun with nothing to detect never loads torch."""
    from streetdiff.detect.default.detector import default_detector

    if settings.source == "default":
        return default_detector(settings)
    default = default_detector(replace(settings, model="default"))
    marker: Marker
    if settings.source == "function":
        marker = functions.FunctionMarker.of(settings)
    else:
        from streetdiff.detect.langscd.network import marker_for

        marker = marker_for(settings.name, settings.device, settings.segmenter)
    return MaskModel(marker, default.context, settings)


def detector_fingerprint(settings: DetectorSettings) -> dict[str, Any]:
    """All that a detection depends on, besides the photographs. It may download models."""
    model: object = settings.source
    if settings.source == "function":
        model = functions.fingerprint(settings.model)
    elif settings.source == "folder":
        model = config.fingerprint(Path(settings.name))
    networks = (settings.features, settings.segmenter, settings.movers)
    visual = {name: value for name, value in settings.as_dict().items() if name not in _NOT_VISUAL}
    return visual | {
        "model": model,
        "method": METHOD_VERSION,
        "head": file_digest(settings.head),
        "score": file_digest(settings.score),
        "kinds": file_digest(kinds.VECTORS),
        "revisions": [checkpoint(name).revision for name in networks],
        **({"ignore": file_digest(Path(settings.ignore))} if settings.ignore else {}),
        **({} if settings.source == "default" else {"sorting": SORTING_VERSION}),
    }


def detect_key(fingerprint: Mapping[str, Any], item: FramedPair) -> str:
    digests = [(before.digest, after.digest) for before, after in item.shown()]
    return content_key("detect", fingerprint, digests, item.framing.obstacle, *item.captions)


def _pair_id(framed: FramedPair) -> str:
    return framed.pair.id


def _nothing_in_common(before: Picture, after: Picture, obstacle: str) -> Detection:
    def unseen(picture: Picture) -> bytes:
        return encode_map(np.full(picture.load().shape[:2], NOT_IN_VIEW_ID, np.uint8))

    return Detection((), unseen(after), unseen(before), common_view=0.0, obstacle=obstacle)
