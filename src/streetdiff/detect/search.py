"""Changes that words find and the detector did not: checking, outlining and adding them.

A box here is its left, top, right and bottom, as shares of the photograph's width and height.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from streetdiff.detect.detection import (
    NOT_IN_VIEW_ID,
    SIDES,
    Detection,
    Direction,
    Finder,
    MaskClass,
    Side,
    encode_map,
)
from streetdiff.detect.kinds import with_kinds
from streetdiff.detect.langscd.grounding import box_mask, outlined
from streetdiff.detect.mask_models import PairContext
from streetdiff.detect.masks import DenseWarp, Region, draw_on, share_in, shrunk
from streetdiff.detect.rectify import other
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask, size_of

Box: TypeAlias = Sequence[float]

MIN_SHOWN = 0.7
"""The share of a find whose place the other photograph must show. By judgement: the photographs
are lined up only roughly, and a box holds some background."""
SAME_THING = 0.5
"""A find with this share in an object that is already marked is that object."""


@dataclass(frozen=True)
class Find:
    """A thing that one photograph has, and that the other is said to lack."""

    side: Side
    box: Box
    label: str
    confidence: float


@dataclass(frozen=True)
class LinedUp:
    """A pair that was compared, and where each spot of one photograph lies in the other."""

    detection: Detection
    """As the detector gave it, with its people and vehicles."""
    before: Picture
    after: Picture
    settings: DetectorSettings

    @cached_property
    def context(self) -> PairContext:
        from streetdiff.detect.default.detector import default_detector

        default = default_detector(replace(self.settings, model="default"))
        return default.context(self.before, self.after)

    def picture(self, side: Side) -> Picture:
        return self.before if side == "before" else self.after

    def is_shown(self, side: Side, box: Box) -> bool:
        """Whether the other photograph shows that spot: in its frame, and behind no vehicle."""
        shown = self._shown[side]
        return share_in(box_mask(box, size_of(shown)), shown) >= MIN_SHOWN

    def added(self, detection: Detection, finds: Iterable[Find], finder: Finder) -> Detection:
        """`detection` with those of the finds that are new, and whose places are shown."""
        likeliest = sorted(finds, key=lambda find: -find.confidence)
        shown = [find for find in likeliest if self.is_shown(find.side, find.box)]
        regions = [region for side in SIDES for region in self._outlined(detection, shown, side)]
        if not regions:
            return detection
        detection = self._drawn(detection, regions, finder)
        return with_kinds(detection, self.before, self.after, self.settings.device)

    @cached_property
    def _warps(self) -> dict[Side, DenseWarp]:
        """The detection's own maps also leave out what the user asked to ignore."""
        return {
            side: replace(warp, in_view=shrunk(self.detection.ids(side)) != NOT_IN_VIEW_ID)
            for side, warp in self.context.warps.items()
        }

    @cached_property
    def _shown(self) -> dict[Side, Mask]:
        movers = [one for one in self.detection.objects if one.mask_class == MaskClass.TRANSIENT]
        shown = {}
        for side, warp in self._warps.items():
            hiding = [one.id for one in movers if one.seen_in != side]
            hidden = warp.pull(np.isin(shrunk(self.detection.ids(other(side))), hiding))
            shown[side] = warp.in_view & self.context.warps[side].in_view & ~hidden
        return shown

    def _outlined(self, detection: Detection, finds: Sequence[Find], side: Side) -> list[Region]:
        seen_here = [
            one.id for one in detection.lasting if side == one.seen_in or one.direction == "altered"
        ]
        taken = np.isin(shrunk(detection.ids(side)), seen_here)
        own = [find for find in finds if find.side == side]
        masks = outlined(self.picture(side), [find.box for find in own], self.settings)
        direction: Direction = "removed" if side == "before" else "appeared"
        regions = []
        for find, mask in zip(own, masks, strict=True):
            if share_in(mask, taken) < SAME_THING:
                taken |= mask
                regions.append(
                    Region(mask, MaskClass.OBJECT, direction, find.confidence, side, find.label)
                )
        return regions

    def _drawn(self, detection: Detection, regions: Sequence[Region], finder: Finder) -> Detection:
        """The lasting objects that it has already keep their ids, and every pixel."""
        ids = {side: detection.ids(side) for side in SIDES}
        used = {one.id for one in detection.objects}.union(*map(np.unique, ids.values()))
        free = (number for number in range(1, NOT_IN_VIEW_ID) if number not in used)
        numbered, boxes = dict(zip(free, regions, strict=False)), {}
        kept = [NOT_IN_VIEW_ID, *(one.id for one in detection.lasting)]
        for side in SIDES:
            drawn, boxes[side] = draw_on(numbered, side, self._warps)
            paint = np.isin(drawn, list(numbered)) & ~np.isin(ids[side], kept)
            ids[side][paint] = drawn[paint]
        new = (
            replace(region.as_object(n, boxes["after"][n], boxes["before"][n]), found_by=finder)
            for n, region in numbered.items()
            if (ids[region.drawn_on] == n).any()
        )
        objects = sorted([*detection.objects, *new], key=lambda o: (o.mask_class, -o.confidence))
        return replace(
            detection,
            objects=tuple(objects),
            object_map=encode_map(ids["after"]),
            object_map_before=encode_map(ids["before"]),
            obstacle=None,
            score=None,
        )
