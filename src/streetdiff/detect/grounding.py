"""Words to masks, by Grounding DINO or by asking a VLM about segments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from streetdiff.detect import networks
from streetdiff.detect.crops import crop
from streetdiff.detect.grid import on_canvas
from streetdiff.detect.segments import segments_within
from streetdiff.detect.settings import DetectorSettings
from streetdiff.detect.shapes import box_of
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask, size_of
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.crops import shows

PROMPTS = 6
"""Segments tried per photograph. Each costs a VLM call."""
SHOWN = 0.5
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


def grounder_for(settings: DetectorSettings, vlm: Vlm | None) -> Grounder:
    if settings.grounder != "vlm":
        return BoxGrounder(settings)
    if vlm is None:
        raise InputError("Words cannot become masks with --vlm none. Give a VLM or a --grounder.")
    return VlmGrounder(settings, vlm)


@dataclass(frozen=True)
class VlmGrounder:
    """SAM2 proposes segments, and the VLM checks each against the words."""

    settings: DetectorSettings
    vlm: Vlm

    def ground(self, picture: Picture, phrases: Sequence[str], within: Mask) -> list[Grounded]:
        if not (phrases and within.any()):
            return []
        photograph = picture.load()
        sam = networks.segmenter(self.settings.segmenter, self.settings.device)
        scale = np.tile(np.divide(size_of(photograph), size_of(within)), 2)
        grounded = []
        for mask in segments_within(within, sam.look_at(on_canvas(photograph)), PROMPTS):
            odds = shows(self.vlm, crop(photograph, [*box_of(mask) * scale]), phrases)
            if max(odds) > SHOWN:
                grounded.append(Grounded(phrases[odds.index(max(odds))], mask, max(odds)))
        return grounded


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
