"""Changes that words find and the detector did not: searching, checking and outlining them.

The search for `--look-for` maps where each photograph shows what a phrase names. A peak of one map
is a find if the other map is lower at its place, and by more if something in the other photograph
looks like it. A find of `--judge` comes from the VLM instead.

A box here is its left, top, right and bottom, as shares of the photograph's width and height.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import TypeAlias

import cv2
import numpy as np
from scipy.ndimage import gaussian_filter, maximum_filter
from scipy.special import expit, logsumexp

from streetdiff.detect import kinds
from streetdiff.detect.boxes import box_mask
from streetdiff.detect.default import temporary
from streetdiff.detect.default.detector import Detector, default_detector
from streetdiff.detect.default.features import ImageFeatures
from streetdiff.detect.default.things import ious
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
from streetdiff.detect.langscd.grounding import SHOWN, PhraseBoxes, outlined
from streetdiff.detect.mask_models import PairContext
from streetdiff.detect.masks import (
    DenseWarp,
    Region,
    bounding_box,
    crop,
    draw_on,
    enlarged,
    share_in,
    shrunk,
)
from streetdiff.detect.rectify import other
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, size_of
from streetdiff.vlm.change import shows
from streetdiff.vlm.client import Vlm

Box: TypeAlias = Sequence[float]

MIN_SHOWN = 0.7
"""The share of a find whose place the other photograph must show. By judgement: the photographs
are lined up only roughly, and a box holds some background."""
SAME_THING = 0.5
"""A find with this share in an object that is already marked is that object."""

# These were chosen on 129 of London's pairs outside `test`, with kinds of thing as the phrases.
FAINTEST, PRESENT = -1.0, 0.5
"""In log-odds: the lowest peak that may be a find, and from where a map surely shows the thing."""
MIN_GAP, USUAL_LIKENESS, GAP_PER_LIKENESS = 4.5, 0.68, 15
"""The log-odds by which the other map must be lower, where DINOv2's best cosine with the other
photograph is the usual one; and how many more for each unit above that."""
NEAR_IOU = 0.15
"""A box is at a peak's place if it overlaps the peak's own box by this much."""
SYNONYM_COSINE = 0.9
"""A built-in description that is this close to a phrase means the same."""
SLACK_PATCHES = 5
"""The side of the square in which the other photograph may show the thing and still have it."""


@dataclass(frozen=True)
class Find:
    """A thing that one photograph has, and that the other is said to lack."""

    side: Side
    box: Box
    label: str
    confidence: float
    core: Floats | None = None
    """A map of where it surely is, on any grid. Its box may also hold a whole building."""


@dataclass(frozen=True)
class LinedUp:
    """A pair that was compared, and where each spot of one photograph lies in the other."""

    detection: Detection
    """As the detector gave it, with its people and vehicles."""
    before: Picture
    after: Picture
    settings: DetectorSettings

    @property
    def detector(self) -> Detector:
        """The one that has just compared the pair, and so remembers both photographs."""
        settings = self.settings
        return default_detector(
            settings if settings.source == "default" else replace(settings, model="default")
        )

    @cached_property
    def context(self) -> PairContext:
        return self.detector.context(self.before, self.after)

    def picture(self, side: Side) -> Picture:
        return self.before if side == "before" else self.after

    def is_shown(self, find: Find) -> bool:
        """Whether the other photograph shows its place: in its frame, and behind no vehicle."""
        shown = self._shown[find.side]
        size = size_of(shown)
        weights = box_mask(find.box, size) if find.core is None else cv2.resize(find.core, size)
        return bool(np.average(shown, weights=weights) >= MIN_SHOWN)

    def pulled(self, layer: Floats, side: Side, grid: tuple[int, int]) -> Floats:
        """A map of the other photograph, laid on a grid of that width and height on this side."""
        warps = self.context.warps
        places = cv2.resize(warps[side].to_other, grid, interpolation=cv2.INTER_AREA)
        cells = places * np.divide(size_of(layer), size_of(warps[other(side)].in_view)) - 0.5
        edge = cv2.BORDER_REPLICATE
        laid = cv2.remap(layer, cells.astype(np.float32), None, cv2.INTER_LINEAR, borderMode=edge)
        return np.asarray(laid, np.float32)

    def added(self, detection: Detection, finds: Iterable[Find], finder: Finder) -> Detection:
        """`detection` with those of the finds that are new, and whose places are shown."""
        likeliest = sorted(finds, key=lambda find: -find.confidence)
        sure = (one for one in likeliest if one.confidence >= (self.settings.alarm_threshold or 0))
        shown = [find for find in sure if self.is_shown(find)]
        regions = [region for side in SIDES for region in self._outlined(detection, shown, side)]
        if not regions:
            return detection
        detection = self._drawn(detection, regions, finder)
        return kinds.with_kinds(detection, self.before, self.after, self.settings.device)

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


def search(pair: LinedUp) -> Iterator[Find]:
    """What the phrases of `look_for` name, in one photograph and not at its place in the other."""
    phrases, settings = pair.settings.phrases, pair.settings
    features = {side: pair.detector.features(pair.picture(side)) for side in SIDES}
    maps = {side: phrase_maps(features[side], settings) for side in SIDES}
    cosines = features["before"].landmarks.fine.deep_cosines(features["after"].landmarks.fine)
    for side, best in zip(SIDES, (cosines.amax(dim=1), cosines.amax(dim=0)), strict=True):
        grid = size_of(maps[side][0])
        compared = enlarged(pair.detection.ids(side), grid) != NOT_IN_VIEW_ID
        for peak in temporary.peaks(maps[side], compared, phrases):
            if peak.log_odds < FAINTEST:
                continue
            core = peak.weights.astype(np.float32)
            nearby = maximum_filter(maps[other(side)][phrases.index(peak.group)], SLACK_PATCHES)
            there = np.average(pair.pulled(nearby, side, grid), weights=core)
            likeness = np.average(best.numpy(), weights=core.ravel())
            gap = MIN_GAP + GAP_PER_LIKENESS * (likeness - USUAL_LIKENESS)
            if there < min(PRESENT, peak.log_odds - gap):
                confidence = float(expit((peak.log_odds - FAINTEST) / 2))
                rough = np.divide(bounding_box(peak.region), grid * 2)
                boxes = PhraseBoxes.of(pair.picture(side).load(), (peak.group,), settings)
                yield Find(side, _snapped(rough, boxes).tolist(), peak.group, confidence, core)


def _snapped(rough: Floats, found: PhraseBoxes) -> Floats:
    """OWL-ViT's likeliest box at that place, if it has one. A map spills over a thing's edges."""
    near = np.flatnonzero(ious(found.boxes, rough[None]) > NEAR_IOU)
    return np.asarray(found.boxes[near[found.logits[near].argmax()]] if len(near) else rough)


def phrase_maps(features: ImageFeatures, settings: DetectorSettings) -> Floats:
    """Phrases × rows × columns: the log-odds that a patch shows it, against ordinary scenery."""
    scaled = temporary.SHARPNESS * features.contents.meanings.numpy()
    described = scaled @ temporary.description_vectors().numpy().T
    maps = []
    for phrase, vector in zip(
        settings.phrases, kinds.phrase_vectors(settings.phrases, settings.device), strict=True
    ):
        same, rivals = _synonyms_and_rivals(phrase, vector)
        own = logsumexp(np.column_stack([scaled @ vector, described[:, same]]), axis=1)
        log_odds = own - logsumexp(described[:, rivals], axis=1)
        maps.append(gaussian_filter(log_odds.reshape(features.patches.shape), temporary.BLUR))
    return np.array(maps, np.float32)


def _synonyms_and_rivals(phrase: str, vector: Floats) -> tuple[Mask, Mask]:
    """Of the built-in descriptions, those that mean the phrase and those that it must beat.

    A synonym's near relatives are neither: scaffolding need not beat "a construction site".
    """
    *related, scenery = temporary.descriptions()
    groups = np.repeat(range(len(related) + 1), [*map(len, related), len(scenery)])
    word = re.compile(rf"\b{re.escape(phrase.lower().removesuffix('s'))}s?\b")
    same = np.array([bool(word.search(one)) for one in chain(*related, scenery)])
    same |= temporary.description_vectors().numpy() @ vector >= SYNONYM_COSINE
    relatives = np.isin(groups, groups[same]) & (groups < len(related))
    return same, ~same & ~relatives


def recognised(finds: Iterable[Find], pair: LinedUp, vlm: Vlm) -> Iterator[Find]:
    """Those in whose crops a served VLM sees what they are labelled as."""
    for find in finds:
        photograph = pair.picture(find.side).load()
        shown = crop(photograph, np.multiply(find.box, size_of(photograph) * 2).tolist())
        if pair.is_shown(find) and shows(vlm, shown, [find.label])[0] > SHOWN:
            yield find
