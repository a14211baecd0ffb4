"""LangSCD's annotation of one pair: what words describe, kept where tracking loses it.

The paper segments and tracks the whole photograph, then keeps what overlaps the words' masks.
Tracking only inside those masks keeps the same kind of segment, for far less work.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from streetdiff.detect import networks
from streetdiff.detect.detection import SIDES, Detection, Direction, MaskClass, Side
from streetdiff.detect.langscd import matching
from streetdiff.detect.langscd.grounding import grounder_for
from streetdiff.detect.langscd.matching import marked, redrawn, regions_of
from streetdiff.detect.masks import (
    PLAIN_LABELS,
    DenseWarp,
    Region,
    crop_of,
    iou,
    on_canvas,
    share_in,
)
from streetdiff.detect.privacy import blanks_in
from streetdiff.detect.rectify import other
from streetdiff.detect.settings import DetectorSettings
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask
from streetdiff.vlm.change import Captions, caption_pair, name_object, shows
from streetdiff.vlm.client import Vlm

NAMED = 5
"""Candidates per pair, for a VLM that sees one image at a time."""
PLANTS = ("green trees", "bare trees", "bushes", "grass")
"""It chooses among these. Asked for a name, it gives that of the car under the tree."""
TRACKED = 8
"""Prompts per photograph."""
IN_PLACE = 0.7
"""A segment is found again if its track has this IoU with the spot where it should be. The small
SAM2 follows a demolished house to its neighbour, so a track's mere survival proves little: on ten
of TSUNAMI's training pairs its recall was 0.48 and this rule's 0.80, at equal precision."""
MOSTLY = 0.5


@dataclass(frozen=True)
class Annotator:
    settings: DetectorSettings
    vlm: Vlm | None
    blanked: bool = False

    def annotate(self, first: Detection, before: Picture, after: Picture) -> Detection:
        """`first` is the detector's answer. It gives the common view, and where to look first."""
        if first.obstacle or before.digest == after.digest:
            return first
        photographs: dict[Side, Picture] = {"before": before, "after": after}
        if self.vlm and self.vlm.compares_images:
            first = replace(first, captions=caption_pair(self.vlm, before, after))
        elif self.vlm:
            first = _with_names(first, photographs, self.vlm)
        described = _wholes(list(self._described(first, photographs)))
        things = [region for region in described if region.mask_class == MaskClass.OBJECT]
        regions = [region for region in described if region.mask_class != MaskClass.OBJECT]
        sheets = {side: DenseWarp.of(first, side) for side in SIDES}
        for side in SIDES:
            own = [region for region in things if region.drawn_on == side]
            regions += self._confirmed(own, photographs, sheets[other(side)])
        shared = [r for r in regions if share_in(r.mask, sheets[r.drawn_on].in_view) >= MOSTLY]
        return redrawn(first, _over_blanks(shared, photographs, sheets) if self.blanked else shared)

    def _described(self, first: Detection, photographs: Mapping[Side, Picture]) -> Iterator[Region]:
        """Words to masks. Names that were given to regions have their masks already."""
        grounds = self.vlm.compares_images if self.vlm else self.settings.grounder != "vlm"
        if first.captions is None or not grounds:
            yield from regions_of(first)
            return
        yield from (r for r in regions_of(first) if r.mask_class == MaskClass.TRANSIENT)
        grounder, captions = grounder_for(self.settings, self.vlm), first.captions
        for side in SIDES:
            objects = captions.only_before if side == "before" else captions.only_after
            plants = captions.plants_after if side == "after" else ()
            places = [DenseWarp.of(first, side).in_view]
            if self.settings.grounder == "vlm":  # It tries few segments, so half go where likely.
                likely = marked(first, side)
                places = [likely, places[0] & ~likely]
            for within in places:
                for thing in grounder.ground(photographs[side], objects + plants, within):
                    kind = MaskClass.VEGETATION if thing.phrase in plants else MaskClass.OBJECT
                    way: Direction = "removed" if side == "before" else "appeared"
                    way = "altered" if thing.phrase in plants else way
                    yield Region(thing.mask, kind, way, thing.confidence, side, thing.phrase)

    def _confirmed(
        self, described: Sequence[Region], photographs: Mapping[Side, Picture], far: DenseWarp
    ) -> Iterator[Region]:
        """Of one photograph's regions, what fails to track into the other, whose sheet is `far`."""
        if not described:
            return
        side, model, device = described[0].drawn_on, self.settings.segmenter, self.settings.device
        source, target = (on_canvas(photographs[one].load()) for one in (side, other(side)))
        within = np.any([region.mask for region in described], axis=0)
        segmenter = networks.segmenter(model, device).look_at(source)
        masks = matching.segments_within(within, segmenter, TRACKED)
        tracked = networks.tracker(model, device).track(masks, source, target)
        yield from confirmed(
            described,
            [
                (mask, iou(there, far.pull(mask)) < IN_PLACE)
                for mask, there in zip(masks, tracked, strict=True)
            ],
            self.settings.semantic_overlap,
        )


def confirmed(
    described: Sequence[Region], tracked: Sequence[tuple[Mask, bool]], overlap: float
) -> Iterator[Region]:
    """Each region's lost segments as one object. `tracked` says of each segment if it was lost.

    A few prompts cannot cover a building, so a region that is more lost than found is kept whole.
    """
    nothing = np.zeros_like(described[0].mask)
    own, found = dict.fromkeys(described, nothing), nothing
    for mask, lost in tracked:
        region = max(described, key=lambda region: share_in(mask, region.mask))
        if not lost:
            found = found | mask
        elif share_in(mask, region.mask) > overlap:
            own[region] = own[region] | mask
    every = np.any(list(own.values()), axis=0)
    for region, mask in own.items():
        if share_in(region.mask, every) > share_in(region.mask, found):
            yield replace(region, mask=mask | region.mask)
        elif mask.any():
            yield replace(region, mask=mask)


def _wholes(regions: Sequence[Region]) -> list[Region]:
    """Without those that only repeat a larger one's words for a part of it."""
    kept: list[Region] = []
    for region in sorted(regions, key=lambda region: -region.mask.sum()):
        alike = (
            one for one in kept if (one.drawn_on, one.label) == (region.drawn_on, region.label)
        )
        if all(share_in(region.mask, one.mask) < MOSTLY for one in alike):
            kept.append(region)
    return kept


def _with_names(first: Detection, photographs: Mapping[Side, Picture], vlm: Vlm) -> Detection:
    """Captions from a VLM that cannot compare images: its names for the likeliest regions."""
    names = {}
    for found in first.lasting[:NAMED]:
        with suppress(ItemError):
            names[found.id] = name_object(vlm, crop_of(found, photographs)) or found.label
    for found in [one for one in first.objects if one.mask_class == MaskClass.VEGETATION][:1]:
        names[found.id] = PLANTS[np.argmax(shows(vlm, crop_of(found, photographs), PLANTS))]
    objects = tuple(replace(one, label=names.get(one.id, one.label)) for one in first.objects)
    phrases = (
        dict.fromkeys(
            one.label
            for one in objects
            if (one.mask_class, one.seen_in) == (kind, side) and one.id in names
        )
        for kind in (MaskClass.OBJECT, MaskClass.VEGETATION)
        for side in SIDES
    )
    return replace(first, objects=objects, captions=Captions(*map(tuple, phrases)))


def _over_blanks(
    regions: Sequence[Region], photographs: Mapping[Side, Picture], sheets: Mapping[Side, DenseWarp]
) -> list[Region]:
    """A blank in either photograph is a person or a vehicle, whatever it was taken for."""
    own = {side: blanks_in(on_canvas(photographs[side].load())) for side in SIDES}
    either: dict[Side, Mask] = {s: own[s] | sheets[s].pull(own[other(s)]) for s in SIDES}
    return [
        replace(region, mask_class=MaskClass.TRANSIENT, label=PLAIN_LABELS[MaskClass.TRANSIENT])
        if share_in(region.mask, either[region.drawn_on]) >= MOSTLY
        else region
        for region in regions
    ]
