"""The language step: captions, names, and keeping only the change that words describe."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from streetdiff.detect.detection import Detection, MaskClass, Side
from streetdiff.detect.masks import PLAIN_LABELS, crop_of
from streetdiff.detect.settings import DetectorSettings
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.change import caption_pair
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.crops import name_object


def explain(
    detection: Detection,
    before: Picture,
    after: Picture,
    vlm: Vlm | None,
    settings: DetectorSettings,
) -> Detection:
    """Put words to a detection. A pair with no candidate change costs no call."""
    initial, detection = detection.initial or detection, replace(detection, initial=None)
    photographs: dict[Side, Picture] = {"before": before, "after": after}
    if not initial.objects:
        return detection
    candidates = any(found.mask_class != MaskClass.TRANSIENT for found in initial.objects)
    if vlm and vlm.compares_images and candidates and not detection.captions:
        detection = replace(detection, captions=caption_pair(vlm, before, after))
    if settings.semantic or settings.phrases:
        from streetdiff.detect.langscd import (
            grounding,  # It loads torch, which captions and names do not.
        )

        if settings.semantic:
            detection = grounding.matched_to_words(detection, initial, photographs, vlm, settings)
        if settings.phrases:
            return grounding.sought(detection, photographs, vlm, settings)
    return _named(detection, photographs, vlm, settings.names) if vlm else detection


def _named(
    detection: Detection, photographs: Mapping[Side, Picture], vlm: Vlm, count: int
) -> Detection:
    names = {}
    for found in detection.lasting[:count]:
        if found.label in PLAIN_LABELS.values():
            # A name decides nothing, so an object whose name is unusable keeps its plain label.
            with suppress(ItemError):
                names[found.id] = name_object(vlm, crop_of(found, photographs))
    objects = (
        replace(found, label=names.get(found.id, found.label)) for found in detection.objects
    )
    return replace(detection, objects=tuple(objects))
