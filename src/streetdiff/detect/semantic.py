"""Keeping the change that words describe: a VLM's own words, or the user's."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from streetdiff.detect.crops import crop_of
from streetdiff.detect.detection import SIDES, ChangedObject, Detection, Side
from streetdiff.detect.grounding import SHOWN, grounder_for
from streetdiff.detect.matching import Proposal, marked, matched, redrawn, regions_of
from streetdiff.detect.painting import shrunk
from streetdiff.detect.settings import DetectorSettings
from streetdiff.detect.shapes import share_in
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.crops import name_object, shows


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
    grounder = grounder_for(settings, vlm)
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
    """Only the objects that a phrase of `look_for` describes, each labelled with it."""
    if vlm and settings.grounder == "vlm":
        objects = _recognised(detection, photographs, vlm, settings.phrases)
    else:
        objects = _under_boxes(detection, photographs, settings)
    return replace(detection, objects=tuple(sorted(objects, key=lambda found: found.id)))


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
    return tuple(dict.fromkeys(name_object(vlm, crop_of(found, photographs)) for found in shown))


def _recognised(
    detection: Detection, photographs: Mapping[Side, Picture], vlm: Vlm, phrases: tuple[str, ...]
) -> Iterator[ChangedObject]:
    for found in detection.objects:
        # What was there before an alteration has gone, and that may be the change looked for.
        versions = [found]
        if found.direction == "altered":
            versions.append(replace(found, direction="removed"))
        for version in versions:
            odds = shows(vlm, crop_of(version, photographs), phrases)
            if max(odds) > SHOWN:
                yield replace(found, label=phrases[np.argmax(odds)])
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
