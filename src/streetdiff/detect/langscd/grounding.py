"""Words to masks, and keeping the change that words describe."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy.special import expit

from streetdiff.detect import kinds, networks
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
from streetdiff.detect.masks import area, box_of, crop, crop_of, on_canvas, pieces, share_in, shrunk
from streetdiff.detect.settings import DetectorSettings
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask, size_of
from streetdiff.vlm.change import name_object, shows
from streetdiff.vlm.client import Vlm

PROMPTS = 6
"""Segments tried per photograph. Each costs a VLM call."""
RESTS = 4
"""In semantic matching, so many of the pieces that those segments leave are tried too."""
SHOWN = 0.5
SIGLIP_MARGIN = 0.03
"""A phrase describes a segment if its cosine comes this close to the best kind's. Chosen on
TSUNAMI's `train` rows."""
BOX_CONFIDENCE = 0.3
"""Grounding DINO's authors' default."""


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
    """Grounding DINO proposes boxes, and SAM2 outlines what fills them."""

    settings: DetectorSettings

    def ground(self, picture: Picture, phrases: Sequence[str], within: Mask) -> list[Grounded]:
        if not (phrases and within.any()):
            return []
        canvas = on_canvas(picture.load())
        finder = networks.phrase_finder(self.settings.grounder, self.settings.device)
        sightings = finder.find(canvas, phrases, min_confidence=BOX_CONFIDENCE)
        sam = networks.segmenter(self.settings.segmenter, self.settings.device)
        readings = sam.look_at(canvas).in_boxes(np.array([seen.box for seen in sightings]))
        masks = (max(segments, key=lambda segment: segment.quality).mask for segments in readings)
        return [
            Grounded(seen.label, mask, seen.confidence)
            for seen, mask in zip(sightings, masks, strict=True)
            if (mask & within).any()
        ]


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
    proposals = []
    for side in SIDES:
        phrases = _phrases(detection, initial, side, photographs, vlm, settings.names)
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

    SigLIP judges, unless the user names a grounder or a served VLM.
    """
    if settings.grounder != "vlm":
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
