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
from streetdiff.detect.default.regions import candidates, likeliest_classes
from streetdiff.detect.detection import (
    Box,
    Detection,
    Ignored,
    Labels,
    MaskClass,
    Side,
    Surface,
    encode_map,
)
from streetdiff.detect.mask_models import PairContext
from streetdiff.detect.masks import Region, enlarged, on_canvas, on_grid, rasterise
from streetdiff.detect.settings import HEAD_WEIGHTS, DetectorSettings
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask, Rgb, size_of
from streetdiff.models.detr import Sighting
from streetdiff.models.sam2 import Sam2

REMEMBERED_LOOKS = 16
"""Enough for a visit's views all round a panorama to serve again as the next pair's before."""


@cache
def default_detector(settings: DetectorSettings) -> "Detector":
    return Detector(settings)


class Detector:
    def __init__(self, settings: DetectorSettings) -> None:
        self.settings = settings
        self._head = Head.load(HEAD_WEIGHTS)
        self._looks: LRUCache[str, Look] = LRUCache(REMEMBERED_LOOKS)

    @property
    def sam(self) -> Sam2:
        return networks.segmenter(self.settings.segmenter, self.settings.device)

    def detect(
        self, before: Picture, after: Picture, caption: str = "", ignored: Ignored | None = None
    ) -> Detection:
        if before.digest == after.digest:
            return _identical(after.load())
        beliefs = self.believe(before, after)
        why_not = obstacle(beliefs) if self.settings.gate else None
        regions = [] if why_not else self._refined(candidates(beliefs), beliefs)
        return replace(
            rasterise(regions, {side: belief.sheet for side, belief in beliefs.items()}),
            obstacle=why_not,
            before_to_after=_affine(beliefs["before"]),
        )

    def context(self, before: Picture, after: Picture) -> PairContext:
        """What this detector can say about the pixels that another model marks."""
        beliefs = self.believe(before, after)
        new = beliefs["after"]
        return PairContext(
            obstacle(beliefs) if self.settings.gate else None,
            {side: belief.sheet for side, belief in beliefs.items()},
            _affine(beliefs["before"]),
            likeliest_classes(new),
            *map(new.look.on_canvas, (new.changed, new.holds, new.other_holds)),
        )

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


def _affine(before: Belief) -> tuple[float, ...]:
    return tuple(affine_between(before.look, before.other, before.flow).ravel().tolist())
