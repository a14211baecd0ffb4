"""One pair, as the review page draws it."""

from typing import Any

from streetdiff.detect.corrections import Review
from streetdiff.detect.detection import SIDES
from streetdiff.report.viewer import outlined
from streetdiff.runs.index import ComparedPair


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
    data, captions = outlined(detection, view), detection.captions
    proposed = {found.id: found.mask_class for found in review.proposed.detections[view].objects}
    return data | {
        "heading": review.proposed.headings[view],
        "captions": captions.only_before + captions.only_after if captions else (),
        "objects": [one | {"proposed": proposed.get(one["key"][1])} for one in data["objects"]],
    }
