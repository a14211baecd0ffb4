"""One pair, as the review page draws it."""

from typing import Any

from streetdiff.detect.corrections import Review
from streetdiff.detect.detection import SIDES
from streetdiff.publishing.viewer import outlined
from streetdiff.runs.reviewed import ReviewedPair


def row(reviewed: ReviewedPair) -> dict[str, Any]:
    """What the list of pairs says of it."""
    found = reviewed.found
    return {
        "id": reviewed.pair.id,
        "verdict": found["verdict"],
        "confidence": found["confidence"] or 0,
        "changes": found["changes"] or "",
        "status": reviewed.status,
        "edited": reviewed.edited,
    }


def sheet(reviewed: ReviewedPair) -> dict[str, Any]:
    pair, review = reviewed.pair, reviewed.review
    dates = zip(SIDES, (pair.before_date, pair.after_date), strict=True)
    return row(reviewed) | {
        "dates": {side: date and f"{date:%B %Y}" for side, date in dates},
        "files": {side: getattr(pair, side).path.name for side in SIDES},
        "reason": pair.reason,
        "substantial": review and review.change_point,
        "views": [_view(review, view) for view in range(len(review.drawn))] if review else [],
    }


def _view(review: Review, view: int) -> dict[str, Any]:
    detection = review.drawn[view]
    data, captions = outlined(detection, view), detection.captions
    proposed = {found.id: found.mask_class for found in review.proposed.detections[view].objects}
    return data | {
        "heading": review.proposed.headings[view],
        "captions": captions.only_before + captions.only_after if captions else (),
        "objects": [one | {"proposed": proposed.get(one["key"][1])} for one in data["objects"]],
    }
