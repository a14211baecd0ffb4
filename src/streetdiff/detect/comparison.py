"""A whole pair's result: one detection, or one for each view of two panoramas."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from streetdiff.detect.detection import (
    ChangedObject,
    Detection,
    Verdict,
)
from streetdiff.detect.rectify import FramedPair, Framing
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

    def bearing_deg(self, view: int, found: ChangedObject) -> float | None:
        """Clockwise from north, from the after camera to the middle of an object or its site."""
        framing = self.framing
        camera = framing.views[view] if framing.all_round else framing.after
        # Cameras that share views were turned to each other, so both must have had a compass.
        oriented = (framing.before, framing.after) if framing.views else (framing.after,)
        left, top, right, bottom = found.bbox
        if camera is None or right <= left or any(not c or c.heading_deg is None for c in oriented):
            return None
        east, _, north = camera.rays(
            np.array([(left + right - 1) / 2]), np.array([(top + bottom - 1) / 2])
        )
        return round(math.degrees(math.atan2(east[0], north[0])), 1) % 360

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
class Draft:
    """A pair on its way through the pipeline."""

    framed: FramedPair
    detections: tuple[Detection, ...]
    """On the pictures that the framing shows."""
    detect_key: str
    key: str | None = None
    """Set once the words are final. Without it, the next run does the pair again."""
    problem: str | None = None
    """Why the VLM's step failed."""

    @property
    def pair(self) -> Pair:
        return self.framed.pair

    def reprojected(self) -> Comparison:
        """The finished comparison, with its masks on the photographs."""
        framing = self.framed.framing
        detections = (replace(detection, initial=None) for detection in self.detections)
        comparison = Comparison(framing, tuple(map(framing.reproject, detections)))
        if self.problem:
            return comparison.undecided(f"The VLM gave no usable answer. {self.problem}")
        return comparison
