"""A whole pair's result: one detection, or one for each view of two panoramas."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np

from streetdiff.detect.detection import (
    NOT_IN_VIEW_ID,
    ChangedObject,
    Detection,
    Verdict,
    encode_map,
)
from streetdiff.detect.langscd.captions import marked_by
from streetdiff.detect.rectify import Decoded, Framing
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.stage import Stage, content_key
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import Picture
from streetdiff.panel.pairs import Pair


@dataclass(frozen=True)
class Sight:
    """A detection, with the two pictures that its masks lie on and their cameras."""

    heading: str | None
    """For a view of two panoramas, its heading in whole degrees. Otherwise None."""
    before: Picture
    after: Picture
    before_camera: Camera | None
    after_camera: Camera | None
    detection: Detection


@dataclass(frozen=True)
class Comparison:
    framing: Framing
    detections: tuple[Detection, ...]
    """One on the photographs themselves or, if `framing.all_round`, one on each view."""

    @property
    def headings(self) -> list[str | None]:
        if not self.framing.all_round:
            return [None]
        return [str(round(view.heading_deg or 0) % 360) for view in self.framing.views]

    @property
    def verdict(self) -> Verdict:
        verdicts = {detection.verdict for detection in self.detections}
        if "changed" in verdicts:
            return "changed"
        return "unchanged" if verdicts == {"unchanged"} else "cannot_tell"

    @property
    def reason(self) -> str:
        """Why, from the views that decide the verdict."""
        if self.verdict == "unchanged" or len({each.reason for each in self.detections}) == 1:
            return max(self.detections, key=lambda each: len(each.objects)).reason
        return " ".join(
            f"At {heading}°: {detection.reason[0].lower()}{detection.reason[1:]}"
            for heading, detection in zip(self.headings, self.detections, strict=True)
            if detection.verdict == self.verdict
        )

    @property
    def lasting(self) -> list[ChangedObject]:
        """The likeliest first."""
        every = (found for detection in self.detections for found in detection.lasting)
        return sorted(every, key=lambda found: -found.confidence)

    @property
    def confidence(self) -> float:
        return max(detection.confidence for detection in self.detections)

    @property
    def common_view(self) -> float:
        return float(np.mean([detection.common_view for detection in self.detections]))

    def undecided(self, obstacle: str) -> "Comparison":
        return replace(self, detections=tuple(d.undecided(obstacle) for d in self.detections))

    def sights(self, before: Picture, after: Picture) -> Iterator[Sight]:
        framing = self.framing
        if not framing.all_round:
            yield Sight(None, before, after, framing.before, framing.after, self.detections[0])
            return
        shown = framing.shown(before, after)
        views = zip(self.headings, shown, framing.views, self.detections, strict=True)
        for heading, pictures, view, detection in views:
            yield Sight(heading, *pictures, view, view, detection)


@dataclass(frozen=True)
class FramedPair:
    pair: Pair
    framing: Framing
    captions: tuple[str, ...] = ()
    """One for each view, for a detector that reads them."""

    def shown(self) -> Iterator[tuple[Picture, Picture]]:
        """As `Framing.shown`, decoding each photograph and rendering each view once."""
        photographs = Decoded(self.pair.before.picture), Decoded(self.pair.after.picture)
        for before, after in self.framing.shown(*photographs):
            yield Decoded(before), Decoded(after)


class DetectPairs(Stage[FramedPair, tuple[Detection, ...]]):
    """The visual step: a detection on each of the pictures that the pair's framing shows."""

    title = "Comparing pairs"
    value_type = tuple[Detection, ...]

    def __init__(self, settings: DetectorSettings) -> None:
        self.settings = settings
        self.device = settings.device

    @cached_property
    def fingerprint(self) -> dict[str, Any]:
        return self.settings.fingerprint()

    def key(self, item: FramedPair) -> str:
        digests = [(before.digest, after.digest) for before, after in item.shown()]
        return content_key(
            "detect", self.fingerprint, digests, item.framing.obstacle, *item.captions
        )

    def __call__(self, item: FramedPair) -> tuple[Detection, ...]:
        from streetdiff.detect.default.detector import detector_for  # A rerun never loads torch.

        if obstacle := item.framing.obstacle:
            return tuple(_nothing_in_common(*pictures, obstacle) for pictures in item.shown())
        detector, captions = detector_for(self.settings), item.captions or repeat("")
        return tuple(
            detector.detect(before, after, marked_by(self.settings, before, after, caption))
            for (before, after), caption in zip(item.shown(), captions, strict=False)
        )


def _nothing_in_common(before: Picture, after: Picture, obstacle: str) -> Detection:
    def unseen(picture: Picture) -> bytes:
        return encode_map(np.full(picture.load().shape[:2], NOT_IN_VIEW_ID, np.uint8))

    return Detection((), unseen(after), unseen(before), common_view=0.0, obstacle=obstacle)
