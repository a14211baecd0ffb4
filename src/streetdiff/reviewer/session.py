"""The review of pairs: its queue, its routes, and what each request does."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from flask import Blueprint, Response, abort
from pydantic import Field, TypeAdapter

from streetdiff.detect.corrections import (
    Add,
    Classify,
    Decision,
    Describe,
    Judge,
    ObjectKey,
    Reset,
    Review,
    Weigh,
)
from streetdiff.detect.detection import SIDES, Side, encode_map
from streetdiff.detect.kinds import KINDS
from streetdiff.detect.masks import on_canvas
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.publishing import viewer
from streetdiff.publishing.study import draw_reviewed
from streetdiff.reviewer.app import Sheet, Turns, json_response, request_body
from streetdiff.runs.folder import REPORT, OutputFolder
from streetdiff.runs.pairs import (
    REVIEWED,
    ComparedPair,
    PairResults,
    ReviewedPair,
    basis_of,
    likeliest_first,
)
from streetdiff.runs.review_log import Entry
from streetdiff.runs.study import StudyRecord
from streetdiff.wording import listed

if TYPE_CHECKING:
    from streetdiff.models.sam2 import Segmenter


class Outliner:
    def __init__(self, model: str | None, device: str) -> None:
        self._model, self._device = model or DetectorSettings.segmenter, device
        self._encoded: dict[str, Segmenter] = {}
        self._running = threading.Lock()

    def at(self, picture: Picture, point: tuple[float, float]) -> list[bytes]:
        """PNGs of what may be meant at `point`, the surest first."""
        with self._running:
            segmenter = self._segmenter(picture)
            pixel = np.array([point], np.float32) * np.array(segmenter.size, np.float32)
            (readings,) = segmenter.at_points(pixel)
        masks = [one.mask for one in sorted(readings, key=lambda one: -one.quality)]
        if not any(mask.any() for mask in masks):
            raise InputError("Nothing could be outlined there. Click nearer the object's middle.")
        return [encode_map(mask.astype(np.uint8) * 255) for mask in masks if mask.any()]

    def _segmenter(self, picture: Picture) -> "Segmenter":
        from streetdiff.detect import networks

        if picture.digest not in self._encoded:
            sam = networks.segmenter(self._model, self._device)
            latest = dict(list(self._encoded.items())[-1:])  # A pair has two pictures.
            self._encoded = latest | {picture.digest: sam.look_at(on_canvas(picture.load()))}
        return self._encoded[picture.digest]


_LISTED = ["id", "verdict", "confidence", "changes"]
_WITHOUT_LOOKING = (Judge("discarded"), Judge("unreviewed"), Reset())
"""What can be decided of a pair that was never compared."""


class Session:
    """Pairs are numbered from 0, the likeliest change first. One may write at a time."""

    def __init__(self, folder: OutputFolder, device: str) -> None:
        self._folder, self._root = folder, folder.path
        self._results = results = PairResults(folder.path)
        self._log = results.decisions.log
        self._study = folder.record(StudyRecord) if folder.kind in ("study", "demo") else None
        detector = folder.manifest.get("detector") or {}
        self._outliner = Outliner(detector.get("segmenter"), device)
        self._pair = lru_cache(maxsize=64)(self._read)
        rows = likeliest_first(results.rows)[_LISTED].fillna({"changes": "", "confidence": 0})
        self._rows = rows.assign(status="unreviewed", edited=False).to_dict("records")
        self._numbers = {row["id"]: number for number, row in enumerate(self._rows)}
        for reviewed in results.decided():
            self._rows[self._numbers[reviewed.pair.id]] = _row(reviewed)
        self.set_aside = results.set_aside_note()
        self.analysis: bytes | None = None
        """The page of the latest analysis."""
        self.finished = threading.Event()

    def queue(self) -> dict[str, Any]:
        return {
            "name": self._root.resolve().name,
            "study": self._study is not None,
            "scored": bool(self._study and self._study.analysis),
            "notice": self.set_aside,
            "classes": viewer.CLASSES,
            "kinds": sorted(KINDS),
            "pairs": self._rows,
        }

    def sheet(self, number: int) -> Sheet:
        pair = self._pair(number)
        reviewed = ReviewedPair.of(pair, entries := self._log.about(pair.id))
        self._rows[number] = _row(reviewed)
        return {"number": number, "revision": _revision(entries), **_sheet(reviewed)}

    def revision(self, number: int) -> str:
        """It changes with each decision about the pair."""
        return _revision(self._log.about(self._pair(number).id))

    def jpeg(self, number: int, view: int, side: Side) -> bytes:
        return viewer.jpeg(self._picture(number, view, side))

    def decide(self, number: int, decision: Decision) -> Sheet:
        pair = self._pair(number)
        if decision not in _WITHOUT_LOOKING:
            review = self._review(number)
            if isinstance(decision, Classify | Describe) and decision.key not in _keys(review):
                raise InputError("This pair has no such object.")
        self._results.decisions.add(pair, decision)
        return self.sheet(number)

    def outline(self, number: int, view: int, side: Side, point: tuple[float, float]) -> Sheet:
        """Add the object at `point`, which is in shares of the picture's width and height."""
        outlines = self._outliner.at(self._picture(number, view, side), point)
        review = self._review(number)
        if (free := review.free_id(view)) is None:
            raise InputError("This pair cannot hold more objects. Start it again.")
        addition = Add((view, free), side, outlines[0], point, reading=0, behind_smaller=True)
        if twin := review.twin_of(addition):
            return self.sheet(number) | {"selected": twin, "remark": "It is outlined already."}
        return self._added(number, review, addition)

    def outline_again(self, number: int, key: ObjectKey) -> Sheet:
        """Give an added object the next of SAM2's outlines: a part of it, or a larger whole."""
        review = self._review(number)
        if (added := review.added.get(key)) is None:
            raise InputError("Only an object that was added by a click has other outlines.")
        outlines = self._outliner.at(self._picture(number, key[0], added.side), added.point)
        for step in range(1, len(outlines) + 1):
            reading = (added.reading + step) % len(outlines)
            again = replace(added, outline=outlines[reading], reading=reading, behind_smaller=True)
            if not review.twin_of(again):
                return self._added(number, review, again)
        raise InputError("It has no other outline.")

    def _added(self, number: int, earlier: Review, addition: Add) -> Sheet:
        sheet: Sheet = self.decide(number, addition) | {"selected": addition.key}
        view = addition.key[0]
        listed_now = {found["key"][1] for found in sheet["views"][view]["objects"]}
        objects = earlier.corrected.detections[view].objects
        if gone := listed(f"“{found.label}”" for found in objects if found.id not in listed_now):
            sheet["remark"] = f"This outline is the same as that of {gone}, and takes its place."
        return sheet

    def retrace(self, *, undoing: bool) -> Sheet:
        """Undo or redo one decision, on whichever pair it was. Those set aside are passed over."""
        for entry in self._log.undoable() if undoing else self._log.redoable():
            number = self._numbers.get(entry.subject)
            if number is None:
                continue
            if basis_of(self._pair(number).comparison) == entry.basis:
                self._log.set_undone(entry, undoing)
                return self.sheet(number) | {"selected": getattr(entry.decision, "key", None)}
        raise InputError(f"There is nothing to {'undo' if undoing else 'redo'}.")

    def analyse(self) -> str:
        drawn = draw_reviewed(self._folder, self._study) if self._study else None
        self.analysis = (self._root / REVIEWED / REPORT).read_bytes() if drawn else None
        if drawn is None:
            raise InputError("No step has a label yet. Say whether a change is substantial first.")
        return drawn.finding

    def _read(self, number: int) -> ComparedPair:
        if number >= len(self._rows):
            raise InputError(f"There is no pair {number}.")
        return next(self._results.compared([self._rows[number]["id"]]))

    def _review(self, number: int) -> Review:
        pair = self._pair(number)
        if pair.comparison is None:
            raise InputError(
                f"This pair was not compared, so it can only be discarded. {pair.reason}"
            )
        review = ReviewedPair.of(pair, self._log.about(pair.id)).review
        assert review
        return review

    def _picture(self, number: int, view: int, side: Side) -> Picture:
        sights = self._pair(number).sights
        if view >= len(sights):
            raise InputError("This pair has no such view.")
        return sights[view].before if side == "before" else sights[view].after


_Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class _Click:
    view: Annotated[int, Field(ge=0)]
    side: Side
    point: tuple[_Share, _Share]


_DECISION: TypeAdapter[Judge | Weigh | Classify | Describe | Reset] = TypeAdapter(
    Annotated[Judge | Weigh | Classify | Describe | Reset, Field(discriminator="kind")]
)


def add_pair_routes(routes: Blueprint, session: Session, turns: Turns) -> None:
    @routes.post("pairs/<int:number>/decide")
    def decide(number: int) -> Response:
        return turns.on_pair(number, lambda: session.decide(number, request_body(_DECISION)))

    @routes.post("pairs/<int:number>/outline")
    def outline(number: int) -> Response:
        click = request_body(TypeAdapter(_Click))
        return turns.on_pair(
            number, lambda: session.outline(number, click.view, click.side, click.point)
        )

    @routes.post("pairs/<int:number>/outline-again")
    def outline_again(number: int) -> Response:
        key: ObjectKey = request_body(TypeAdapter(ObjectKey))
        return turns.on_pair(number, lambda: session.outline_again(number, key))

    @routes.post("analyse")
    def analyse() -> Response:
        with turns.lock:
            return json_response({"finding": session.analyse()})

    @routes.get("analysis")
    def analysis() -> Response:
        policy = {"Content-Security-Policy": "frame-ancestors 'none'"}  # It brings the rest.
        return Response(session.analysis or abort(404), mimetype="text/html", headers=policy)


def _revision(entries: Iterable[Entry[Decision]]) -> str:
    return content_key([entry.number for entry in entries])


def _keys(review: Review) -> set[ObjectKey]:
    drawn = enumerate(review.drawn)
    return {(view, found.id) for view, detection in drawn for found in detection.objects}


def _row(reviewed: ReviewedPair) -> dict[str, Any]:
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


def _sheet(reviewed: ReviewedPair) -> dict[str, Any]:
    pair, review = reviewed.pair, reviewed.review
    dates = zip(SIDES, (pair.before_date, pair.after_date), strict=True)
    return _row(reviewed) | {
        "dates": {side: date and f"{date:%B %Y}" for side, date in dates},
        "files": {side: getattr(pair, side).path.name for side in SIDES},
        "reason": pair.reason,
        "substantial": review and review.change_point,
        "views": [_view(review, view) for view in range(len(review.drawn))] if review else [],
    }


def _view(review: Review, view: int) -> dict[str, Any]:
    detection = review.drawn[view]
    data, captions = viewer.outlined(detection, view), detection.captions
    proposed = {found.id: found.mask_class for found in review.proposed.detections[view].objects}
    return data | {
        "heading": review.proposed.headings[view],
        "captions": captions.only_before + captions.only_after if captions else (),
        "objects": [one | {"proposed": proposed.get(one["key"][1])} for one in data["objects"]],
    }
