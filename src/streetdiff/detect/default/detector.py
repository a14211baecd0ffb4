"""The default detector: its steps, in order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
from cachetools import LRUCache

from streetdiff.detect import networks
from streetdiff.detect.default import outlines
from streetdiff.detect.default.comparability import obstacle
from streetdiff.detect.default.features import Look, affine_between, closer_window, gather
from streetdiff.detect.default.head import Belief, Head, believe
from streetdiff.detect.default.outlines import outlined
from streetdiff.detect.default.regions import candidates, sorted_out
from streetdiff.detect.detection import (
    SIDES,
    Box,
    Detection,
    Labels,
    MaskClass,
    Side,
    Surface,
    encode_map,
)
from streetdiff.detect.langscd import matching
from streetdiff.detect.langscd.matching import Proposal, marked, matched, redrawn
from streetdiff.detect.masks import Region, enlarged, on_canvas, on_grid, rasterise, shrunk
from streetdiff.detect.settings import HEAD_WEIGHTS, DetectorSettings
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask, Rgb, size_of
from streetdiff.models.detr import Sighting
from streetdiff.models.sam2 import Sam2

TRACKED_PROMPTS = 8
"""Per photograph, inside the initial mask. Tracking costs about a second a segment on a CPU."""
SURVEY_PROMPTS = 16
"""Per photograph, when there is no initial mask to say where to look."""
REMEMBERED_LOOKS = 16
"""Enough for a visit's views all round a panorama to serve again as the next pair's before."""


@cache
def detector_for(settings: DetectorSettings) -> "Detector":
    return Detector(settings)


class Detector:
    def __init__(self, settings: DetectorSettings) -> None:
        self.settings = settings
        self._head = Head.load(HEAD_WEIGHTS)
        self._looks: LRUCache[str, Look] = LRUCache(REMEMBERED_LOOKS)

    @property
    def sam(self) -> Sam2:
        return networks.segmenter(self.settings.segmenter, self.settings.device)

    def detect(self, before: Picture, after: Picture, marked: Labels | None = None) -> Detection:
        """What changed between two photographs.

        `marked` is another model's answer on the after photograph: 0, a MaskClass or UNSORTED. It
        then decides where the change is, and this detector only says what kind it is.
        """
        if before.digest == after.digest:
            return _identical(after.load())
        beliefs = self.believe(before, after)
        why_not = obstacle(beliefs)
        sheets = {side: belief.sheet for side, belief in beliefs.items()}
        if why_not:
            regions = []
        elif marked is None:
            regions = self._refined(candidates(beliefs), beliefs)
        else:
            regions = sorted_out(shrunk(marked), beliefs)
            sheets["after"] = sheets["after"].overruled_by(shrunk(marked))
        old = beliefs["before"]
        detection = replace(
            rasterise(regions, sheets),
            obstacle=why_not,
            before_to_after=tuple(affine_between(old.look, old.other, old.flow).ravel().tolist()),
        )
        if not (self.settings.geometric and regions):
            return detection
        proposals = self.lost_within(detection, before, after)
        kept = redrawn(detection, matched(detection, proposals, self.settings.geometric_overlap))
        return replace(kept, initial=detection)

    def believe(self, before: Picture, after: Picture) -> dict[Side, Belief]:
        old, new = self._look(before), self._look(after)
        evidence = gather(old.patches, new.patches)
        if window := closer_window(old, evidence[1].flow):
            old = self._look_closer(before.load(), window)
            evidence = gather(old.patches, new.patches)
        elif window := closer_window(new, evidence[0].flow):
            new = self._look_closer(after.load(), window)
            evidence = gather(old.patches, new.patches)
        return believe(self._head, (old, new), evidence)

    def surfaces(self, picture: Picture) -> Labels:
        """A Surface for each pixel."""
        look = self._look(picture)
        odds = look.on_canvas(look.patches.surfaces.permute(1, 2, 0))
        return enlarged(odds.argmax(axis=2).astype(np.uint8), look.size)

    def movers(self, picture: Picture) -> Mask:
        """The pixels of people and vehicles."""
        photograph = picture.load()
        canvas = on_canvas(photograph)
        boxes = np.array([seen.box for seen in self._sightings(canvas)])
        found = np.zeros(canvas.shape[:2], np.uint8)
        for readings in self.sam.look_at(canvas).in_boxes(boxes):
            found |= max(readings, key=lambda segment: segment.quality).mask
        return enlarged(found, size_of(photograph)) > 0

    def lost(self, before: Picture, after: Picture) -> tuple[list[Mask], list[Mask]]:
        """Each photograph's segments, on its canvas, that cannot be tracked into the other."""
        old, new = on_canvas(before.load()), on_canvas(after.load())
        return (
            self._lost(old, new, np.ones(old.shape[:2], bool), SURVEY_PROMPTS),
            self._lost(new, old, np.ones(new.shape[:2], bool), SURVEY_PROMPTS),
        )

    def lost_within(self, initial: Detection, before: Picture, after: Picture) -> list[Proposal]:
        """Geometric matching's proposals, which do not depend on its threshold."""
        old, new = on_canvas(before.load()), on_canvas(after.load())
        return [
            Proposal(side, mask)
            for side, source, target in zip(SIDES, (old, new), (new, old), strict=True)
            for mask in self._lost(source, target, marked(initial, side), TRACKED_PROMPTS)
        ]

    def _lost(self, source: Rgb, target: Rgb, within: Mask, prompts: int) -> list[Mask]:
        masks = matching.segments_within(within, self.sam.look_at(source), prompts)
        tracker = networks.tracker(self.settings.segmenter, self.settings.device)
        return matching.lost(masks, source, target, tracker)

    def _refined(self, regions: Sequence[Region], beliefs: Mapping[Side, Belief]) -> list[Region]:
        """The slower networks see only a photograph in which something lasting may have changed."""
        refined = []
        for side, belief in beliefs.items():
            own = [region for region in regions if region.drawn_on == side]
            if any(region.mask_class == MaskClass.OBJECT for region in own):
                look = belief.look
                sightings = self._sightings(look.canvas)
                sky = look.on_canvas(look.patches.surfaces[Surface.SKY])
                own = outlined(own, self.sam.look_at(look.canvas), sky)
                own = [outlines.recognised(region, sightings) for region in own]
            refined += own
        return refined

    def _sightings(self, canvas: Rgb) -> list[Sighting]:
        finder = networks.mover_finder(self.settings.movers, self.settings.device)
        return finder.movers(canvas, min_confidence=outlines.MIN_CONFIDENCE)

    def _look(self, picture: Picture) -> Look:
        if picture.digest not in self._looks:
            photograph = picture.load()
            self._looks[picture.digest] = self._look_closer(
                photograph, (0, 0, *size_of(photograph))
            )
        return self._looks[picture.digest]

    def _look_closer(self, photograph: Rgb, window: Box) -> Look:
        left, top, right, bottom = window
        network = networks.features(self.settings.features, self.settings.device)
        features = network.at_depths(on_grid(photograph[top:bottom, left:right]))
        return Look(
            size_of(photograph), on_canvas(photograph), window, self._head.patches(features)
        )


def _identical(photograph: Rgb) -> Detection:
    blank = encode_map(np.zeros(photograph.shape[:2], np.uint8))
    return Detection((), blank, blank, common_view=1.0, before_to_after=(1, 0, 0, 0, 1, 0))
