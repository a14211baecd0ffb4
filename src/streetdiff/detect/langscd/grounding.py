"""Words to masks, and keeping the change that words describe."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from typing import Protocol, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from streetdiff.detect import kinds, networks
from streetdiff.detect.boxes import box_mask, outline_in
from streetdiff.detect.default.things import distinct
from streetdiff.detect.detection import SIDES, ChangedObject, Detection, Side
from streetdiff.detect.langscd.matching import (
    Proposal,
    marked,
    matched,
    redrawn,
    regions_of,
    segments_within,
    uncovered,
)
from streetdiff.detect.masks import (
    area,
    box_of,
    crop,
    crop_of,
    on_canvas,
    pieces,
    share_in,
    shrunk,
)
from streetdiff.detect.settings import NAMES, OWLVIT, DetectorSettings
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, Rgb, size_of
from streetdiff.models.grounding_dino import Sighting
from streetdiff.models.owlvit import OwlVitPhrases
from streetdiff.models.runtime import Runtime
from streetdiff.vlm.change import name_object, shows
from streetdiff.vlm.client import Vlm

PROMPTS = 6
"""Segments tried per photograph. Each costs a VLM call."""
RESTS = 4
"""In semantic matching, so many of the pieces that those segments leave are tried too."""
SHOWN = 0.5
SIGLIP_MARGIN = 0.03
"""A phrase describes a segment if its cosine comes this close to the best kind's. A caption says
that its thing is there, so this is lenient: 95% of London's `train` things pass for their kind."""
BOX_CONFIDENCE = 0.3
"""Grounding DINO's authors' default."""

# These were chosen on the labelled things of London's `train` rows, with their kinds as phrases.
BOXES_TRIED, MOST_BOXES, SAME_BOX_IOU = 10, 3, 0.4
"""Of OWL-ViT's boxes for one phrase: how many are looked at, and kept, and when two are one."""
MIN_SCORE = -6.0
"""The least sum of a box's logit and its lead, which about nine in ten of those things reach."""
NEAR_BEST = 1.0
"""In logits. A caption's further boxes must come this close to its best one."""


@dataclass(frozen=True, eq=False)
class Grounded:
    phrase: str
    mask: Mask
    """On the photograph's canvas."""
    confidence: float


class Grounder(Protocol):
    def ground(self, picture: Picture, phrases: Sequence[str], within: Mask) -> list[Grounded]:
        """The things that a phrase describes and that touch `within`, a mask on the canvas."""


def grounder_for(settings: DetectorSettings, vlm: Vlm | None, rests: int = 0) -> Grounder:
    if settings.grounder != "vlm":
        return BoxGrounder(settings)
    if vlm is None:
        raise InputError("Words cannot become masks with --vlm none. Give a VLM or a --grounder.")
    return VlmGrounder(settings, vlm, rests)


@dataclass(frozen=True)
class VlmGrounder:
    """SAM2 proposes segments, and a served VLM, or else SigLIP, checks each against the words."""

    settings: DetectorSettings
    vlm: Vlm
    rests: int
    """A few segments cannot cover a large change, so the largest pieces left are checked too."""

    def ground(self, picture: Picture, phrases: Sequence[str], within: Mask) -> list[Grounded]:
        if not (phrases and within.any()):
            return []
        photograph = picture.load()
        sam = networks.segmenter(self.settings.segmenter, self.settings.device)
        scale = np.tile(np.divide(size_of(photograph), size_of(within)), 2)
        masks = segments_within(within, sam.look_at(on_canvas(photograph)), PROMPTS)
        masks += sorted(pieces(uncovered(within, masks)), key=area, reverse=True)[: self.rests]
        crops = [crop(photograph, [*box_of(mask) * scale]) for mask in masks]
        return [
            Grounded(phrases[probs.index(max(probs))], mask, max(probs))
            for mask, probs in zip(masks, self._shown(crops, tuple(phrases)), strict=True)
            if max(probs) > SHOWN
        ]

    def _shown(self, crops: Sequence[Picture], phrases: tuple[str, ...]) -> list[list[float]]:
        """For each crop, the probability of each phrase."""
        if not (self.vlm.is_local and crops):
            return [shows(self.vlm, one, phrases) for one in crops]
        device = self.settings.device
        images = networks.image_embedder(kinds.MODEL, device).embed([one.load() for one in crops])
        probs: list[list[float]] = expit(
            1 + kinds.leads(images, phrases, device) / SIGLIP_MARGIN
        ).tolist()
        return probs


@dataclass(frozen=True)
class BoxGrounder:
    """OWL-ViT or Grounding DINO proposes boxes, and SAM2 outlines what fills them."""

    settings: DetectorSettings

    def ground(self, picture: Picture, phrases: Sequence[str], within: Mask) -> list[Grounded]:
        if not (phrases and within.any()):
            return []
        propose = self._by_owlvit if self.settings.grounder == OWLVIT else self._by_grounding_dino
        sightings = list(propose(picture.load(), tuple(phrases), within))
        masks = outlined(picture, [seen.box for seen in sightings], self.settings)
        return [
            Grounded(seen.label, mask, seen.confidence)
            for seen, mask in zip(sightings, masks, strict=True)
            if (mask & within).any()
        ]

    def _by_owlvit(
        self, photograph: Rgb, phrases: tuple[str, ...], within: Mask
    ) -> Iterator[Sighting]:
        """A caption says that its thing is there, so its best boxes count, even if weak."""
        found = PhraseBoxes.of(photograph, phrases, self.settings)
        for column, phrase in enumerate(phrases):
            rows = found.likeliest(
                column, lambda box: (box_mask(box, size_of(within)) & within).any()
            )
            logits = found.logits[rows, column]
            for row, logit in zip(rows, logits, strict=True):
                if logit >= logits[0] - NEAR_BEST:
                    yield Sighting(phrase, tuple(found.boxes[row]), float(expit(logit)))

    def _by_grounding_dino(
        self, photograph: Rgb, phrases: tuple[str, ...], _: Mask
    ) -> list[Sighting]:
        finder = networks.phrase_finder(self.settings.grounder, self.settings.device)
        return finder.find(on_canvas(photograph), phrases, min_confidence=BOX_CONFIDENCE)


@dataclass(frozen=True)
class PhraseBoxes:
    """OWL-ViT's boxes in one photograph, scored against some phrases."""

    boxes: Floats
    """Left, top, right and bottom, as shares of the photograph's width and height."""
    logits: Floats
    """Boxes × phrases."""
    leads: Floats
    """The same, less each box's logit for its likeliest kind of street thing."""

    @classmethod
    def of(cls, photograph: Rgb, phrases: tuple[str, ...], settings: DetectorSettings) -> Self:
        runtime = Runtime.choose(settings.device)
        found = networks.thing_finder(settings.movers, runtime).boxes(photograph)
        logits = found.logits(_owlvit_vectors(phrases, settings.movers, runtime))
        rivals = found.logits(kinds.description_vectors("owlvit")).max(axis=1, keepdims=True)
        return cls(found.corners, logits, logits - rivals)

    def likeliest(self, column: int, allowed: Callable[[Floats], object]) -> list[int]:
        """The rows of one phrase's few best boxes, of those that are `allowed` and distinct."""
        logits, leads = self.logits[:, column], self.leads[:, column]
        tried = distinct(self.boxes, logits, SAME_BOX_IOU)[:BOXES_TRIED]
        best = islice((row for row in tried if allowed(self.boxes[row])), MOST_BOXES)
        return [row for row in best if logits[row] + leads[row] > MIN_SCORE]


@lru_cache(maxsize=64)
def _owlvit_vectors(phrases: tuple[str, ...], model: str, runtime: Runtime) -> Floats:
    """For each phrase, the mean of its readings alone and in a sentence."""
    reader = runtime.shared(OwlVitPhrases, model)
    total = reader.embed(phrases) + reader.embed([kinds.caption(phrase) for phrase in phrases])
    return np.asarray(total / np.linalg.norm(total, axis=1, keepdims=True), np.float32)


def outlined(
    picture: Picture, boxes: Sequence[ArrayLike], settings: DetectorSettings
) -> list[Mask]:
    """On the canvas, what fills each box, which is in shares of the photograph."""
    if not boxes:
        return []
    canvas = on_canvas(picture.load())
    segmenter = networks.segmenter(settings.segmenter, settings.device).look_at(canvas)
    readings = segmenter.in_boxes(np.array(boxes, np.float32) * np.tile(size_of(canvas), 2))
    return list(map(outline_in, boxes, readings))


def matched_to_words(
    detection: Detection,
    initial: Detection,
    photographs: Mapping[Side, Picture],
    vlm: Vlm | None,
    settings: DetectorSettings,
) -> Detection:
    """LangSCD's semantic matching, joined with its geometric matching if that was done."""
    proposals = described(detection, initial, photographs, vlm, settings)
    tracked = regions_of(detection) if settings.geometric else ()
    return redrawn(detection, [*tracked, *matched(initial, proposals, settings.semantic_overlap)])


def described(
    detection: Detection,
    initial: Detection,
    photographs: Mapping[Side, Picture],
    vlm: Vlm | None,
    settings: DetectorSettings,
) -> list[Proposal]:
    """Semantic matching's proposals, which do not depend on its threshold."""
    grounder = grounder_for(settings, vlm, RESTS)
    names = NAMES if settings.names is None else settings.names
    proposals = []
    for side in SIDES:
        phrases = _phrases(detection, initial, side, photographs, vlm, names)
        grounded = grounder.ground(photographs[side], phrases, marked(initial, side))
        proposals += [Proposal(side, thing.mask, thing.phrase) for thing in grounded]
    return proposals


def sought(
    detection: Detection,
    photographs: Mapping[Side, Picture],
    vlm: Vlm | None,
    settings: DetectorSettings,
) -> Detection:
    """Only the objects that a phrase of `look_for` describes, each labelled with it.

    SigLIP judges, unless the user names a Grounding DINO or a served VLM.
    """
    if settings.grounder not in (OWLVIT, "vlm"):
        objects = _under_boxes(detection, photographs, settings)
    elif vlm and not vlm.is_local:
        objects = _recognised(detection, photographs, vlm, settings.phrases)
    else:
        objects = kinds.described_by(detection, photographs, settings.phrases, settings.device)
    kept = replace(detection, objects=tuple(sorted(objects, key=lambda found: found.id)))
    return replace(kept, score=None, filtered_out=len(detection.lasting) - len(kept.lasting))


def _phrases(
    detection: Detection,
    initial: Detection,
    side: Side,
    photographs: Mapping[Side, Picture],
    vlm: Vlm | None,
    names: int,
) -> tuple[str, ...]:
    """The captions of one side. A VLM that cannot compare images names candidates instead."""
    if captions := detection.captions:
        if side == "before":
            return captions.only_before + captions.plants_before
        return captions.only_after + captions.plants_after
    if vlm is None:
        raise InputError("--semantic needs a model to write captions, so --vlm cannot be none.")
    shown = [found for found in initial.objects if found.seen_in == side][:names]
    named = (name_object(vlm, crop_of(found, photographs)) or found.label for found in shown)
    return tuple(dict.fromkeys(named))


def _recognised(
    detection: Detection, photographs: Mapping[Side, Picture], vlm: Vlm, phrases: tuple[str, ...]
) -> Iterator[ChangedObject]:
    for found in detection.objects:
        # What was there before an alteration has gone, and that may be the change looked for.
        versions = [found]
        if found.direction == "altered":
            versions.append(replace(found, direction="removed"))
        for version in versions:
            probs = shows(vlm, crop_of(version, photographs), phrases)
            if max(probs) > SHOWN:
                yield replace(found, label=phrases[np.argmax(probs)])
                break


def _under_boxes(
    detection: Detection, photographs: Mapping[Side, Picture], settings: DetectorSettings
) -> Iterator[ChangedObject]:
    grounder = grounder_for(settings, None)
    for side in SIDES:
        shown = [found for found in detection.objects if found.seen_in == side]
        ids = shrunk(detection.ids(side))
        within = np.isin(ids, [found.id for found in shown])
        grounded = grounder.ground(photographs[side], settings.phrases, within)
        for found in shown:
            overlaps = [share_in(thing.mask, ids == found.id) for thing in grounded]
            if max(overlaps, default=0) > settings.semantic_overlap:
                yield replace(found, label=grounded[np.argmax(overlaps)].phrase)
