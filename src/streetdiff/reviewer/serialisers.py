"""One pair, as the page draws it. Positions are in pixels of the pictures that the page gets."""

from typing import Any

import numpy as np

from streetdiff.detect.corrections import Review
from streetdiff.detect.detection import NOT_IN_VIEW_ID, SIDES, Detection
from streetdiff.detect.masks import enlarged
from streetdiff.detect.rectify import Size, size_on
from streetdiff.imagery.pixels import Mask
from streetdiff.runs.index import ComparedPair
from streetdiff.runs.overlays import polygons

LONGEST_SIDE_PX = 2048


def sheet(pair: ComparedPair, review: Review | None) -> dict[str, Any]:
    dates = zip(SIDES, (pair.before_date, pair.after_date), strict=True)
    about = {
        "id": pair.id,
        "dates": {side: date and f"{date:%B %Y}" for side, date in dates},
        "files": {side: getattr(pair, side).path.name for side in SIDES},
    }
    if review is None:
        unseen = {"status": "unreviewed", "edited": False, "views": []}
        return about | {"verdict": pair.verdict, "reason": pair.reason, **unseen}
    return about | {
        "verdict": review.corrected.verdict,
        "reason": review.corrected.reason,
        "status": review.status,
        "edited": review.edited,
        "substantial": review.change_point,
        "views": [_view(review, view) for view in range(len(review.drawn))],
    }


def _view(review: Review, view: int) -> dict[str, Any]:
    detection = review.drawn[view]
    sizes = {side: _shown(size_on(detection, side)) for side in SIDES}
    ids = {side: enlarged(detection.ids(side), sizes[side]) for side in SIDES}
    proposed = {found.id: found.mask_class for found in review.proposed.detections[view].objects}
    objects = [
        {
            "key": (view, found.id),
            "class": found.mask_class,
            "proposed": proposed.get(found.id),
            "label": found.label,
            "direction": found.direction,
            "confidence": found.confidence,
            "paths": {side: _path(ids[side] == found.id) for side in SIDES},
        }
        for found in detection.objects
    ]
    captions, undecided = detection.captions, review.corrected.detections[view].obstacle
    return {
        "heading": review.proposed.headings[view],
        "sizes": sizes,
        "alignment": None if detection.obstacle else _alignment(detection),
        "unseen": {s: "" if undecided else _path(ids[s] == NOT_IN_VIEW_ID) for s in SIDES},
        "captions": captions.only_before + captions.only_after if captions else (),
        "objects": objects,
    }


def _shown(size: Size) -> Size:
    scale = min(1, LONGEST_SIDE_PX / max(size))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def _alignment(detection: Detection) -> list[float] | None:
    """The before picture's SVG matrix."""
    if detection.before_to_after is None:
        return None
    before, after = (
        max(_shown(size)) / max(size) for size in (size_on(detection, s) for s in SIDES)
    )
    affine = np.reshape(detection.before_to_after, (2, 3)) * after / (before, before, 1)
    return [float(value) for value in affine.T.flat]


def _path(mask: Mask) -> str:
    rings = polygons(mask, holes=True, tolerance_px=0.8)
    return "".join("M" + " ".join(f"{value:.1f}" for value in ring) + "Z" for ring in rings)
