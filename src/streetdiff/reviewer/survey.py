"""The review of a survey. The page shows each change as a pair with one object."""

import math
import threading
from itertools import islice
from pathlib import Path
from typing import Any

from streetdiff.detect import corrections
from streetdiff.detect.detection import SIDES, MaskClass, Side
from streetdiff.detect.kinds import KINDS
from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError, ItemError
from streetdiff.publishing import viewer
from streetdiff.publishing.survey import views_of
from streetdiff.reviewer.session import Sheet
from streetdiff.runs.survey import Change, Describe, Judge, Merge, SurveyReview
from streetdiff.wording import count

_NEAREST_SHOWN = 6


class SurveySession:
    """Changes are numbered from 0, and keep their numbers through merges. One write at a time."""

    set_aside = None

    def __init__(self, root: Path) -> None:
        self._root, self._review = root, SurveyReview(root)
        self._ids: list[str] = []
        self._read()
        if not self._ids:
            raise InputError(f"{root} holds no change to review.")
        self.finished = threading.Event()

    def queue(self) -> dict[str, Any]:
        return {
            "name": self._root.resolve().name,
            "survey": True,
            "classes": viewer.CLASSES,
            "kinds": sorted(KINDS),
            "pairs": self._rows(),
        }

    def sheet(self, number: int) -> Sheet:
        change = self._change(number)
        return _row(change) | {
            "number": number,
            "revision": _revision(change),
            "dates": {},
            "files": dict(zip(SIDES, (change.old_frame, change.new_frame), strict=True)),
            "reason": _evidence(change),
            "views": self._views(change),
        }

    def revision(self, number: int) -> str:
        """It changes with each decision about the change, and when that is merged into another."""
        gone = number < len(self._ids) and self._ids[number] not in self._changes
        return "merged" if gone else _revision(self._change(number))

    def jpeg(self, number: int, view: int, side: Side) -> bytes:
        views = views_of(self._root, self._change(number))
        if view >= len(views):
            raise InputError("This change has no such view.")
        return viewer.jpeg(views[view].picture(side))

    def decide(self, number: int, decision: corrections.Decision) -> Sheet:
        name = self._change(number).id
        match decision:
            case corrections.Judge(status):
                self._review.decide(Judge(name, status))
            case corrections.Reset():
                self._review.decide(Judge(name, "unreviewed"))
            case corrections.Describe(_, label, direction, object_kind=kind):
                self._review.decide(Describe(name, label, kind, direction))
            case _:
                raise InputError("In a survey, discard a false change with D.")
        self._read()
        return self.sheet(number)

    def nearest(self, number: int) -> list[Sheet]:
        """The changes that may be the same thing, each with its distance."""
        own = self._change(number)
        others = (one for one in self._review.nearest(own.id) if one.status != "discarded")
        sheets = []
        for other in islice(others, _NEAREST_SHOWN):
            metres = own.metres_from(other)
            away = f"{metres:,.0f} m away" if math.isfinite(metres) else other.new_frame
            sheets.append(self.sheet(self._ids.index(other.id)) | {"away": away})
        return sheets

    def merge(self, number: int, other: int) -> Sheet:
        """Make one change of the two, and show it."""
        name = self._review.decide(Merge(self._change(other).id, into=self._change(number).id))
        self._read()
        return self.sheet(self._ids.index(name)) | {
            "pairs": self._rows(),
            "remark": "Merged. Z undoes it.",
        }

    def retrace(self, *, undoing: bool) -> Sheet:
        name = self._review.undo() if undoing else self._review.redo()
        self._read()
        # A decision may be about a change that the latest run did not find.
        shown = name if name in self._changes else next(iter(self._changes), name)
        return self.sheet(self._ids.index(shown)) | {"pairs": self._rows()}

    def _read(self) -> None:
        self._changes = {change.id: change for change in self._review.changes()}
        self._ids = list(dict.fromkeys([*self._ids, *self._changes]))

    def _rows(self) -> list[dict[str, Any]]:
        return [
            _row(self._changes[name]) if name in self._changes else {"id": name, "gone": True}
            for name in self._ids
        ]

    def _change(self, number: int) -> Change:
        if number >= len(self._ids) or self._ids[number] not in self._changes:
            raise InputError("There is no such change. It may have been merged into another.")
        return self._changes[self._ids[number]]

    def _views(self, change: Change) -> list[dict[str, Any]]:
        """None if its pictures have gone, which leaves it to be discarded."""
        about = {"label": change.label, "kind": change.kind, "confidence": change.confidence}
        about |= {"proposed": MaskClass.OBJECT}
        try:
            views = [one.data(number) for number, one in enumerate(views_of(self._root, change))]
        except ItemError:
            return []
        return [view | {"objects": [one | about for one in view["objects"]]} for view in views]


def _revision(change: Change) -> str:
    return content_key(change.status, change.label, change.kind, change.direction, change.merged)


def _row(change: Change) -> dict[str, Any]:
    return {
        "id": change.id,
        "verdict": "changed",
        "confidence": change.confidence,
        "changes": f"{change.label} {change.direction}",
        "status": change.status,
        "edited": bool(change.merged),
    }


def _evidence(change: Change) -> str:
    sentences = [f"{count(change.sightings, 'sighting')}."]
    if change.position == "triangulated":
        sentences.append(f"Placed to within {change.position_error_m:g} m.")
    elif change.position == "camera":
        sentences.append("Only the camera's position is known.")
    if change.merged:
        sentences.append(f"Merged with {', '.join(change.merged)}.")
    return " ".join(sentences)
