"""The state of a review: its queue of pairs, and what each request does to them."""

import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from streetdiff.detect.corrections import (
    Add,
    Classify,
    Decision,
    Describe,
    Judge,
    ObjectKey,
    Reset,
    Review,
)
from streetdiff.detect.detection import Side, encode_map
from streetdiff.detect.kinds import KINDS
from streetdiff.detect.masks import on_canvas
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.stage import content_key
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.publishing import viewer
from streetdiff.reviewer import serialisers
from streetdiff.runs.decisions import Decisions, Entry, basis_or_none
from streetdiff.runs.folder import SCORES, TABLES
from streetdiff.runs.index import ComparedPair, compared_pairs, likeliest_first, read_index
from streetdiff.runs.pair_files import read_record
from streetdiff.runs.reviewed import ReviewedPair, decided_pairs, set_aside_message
from streetdiff.wording import listed
from streetdiff.workflows.analyze import reanalyse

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


Sheet = dict[str, Any]

_LISTED = ["id", "verdict", "confidence", "changes"]
_WITHOUT_LOOKING = (Judge("discarded"), Judge("unreviewed"), Reset())
"""What can be decided of a pair that was never compared."""


class Session:
    """Pairs are numbered from 0, the likeliest change first. One may write at a time."""

    def __init__(self, files: Writer, manifest: Mapping[str, Any], device: str) -> None:
        self._files, root = files, files.root
        self._root, self._decisions = root, Decisions(root)
        self._is_study = manifest["kind"] in ("study", "demo")
        self._outliner = Outliner((manifest.get("detector") or {}).get("segmenter"), device)
        self._pair = lru_cache(maxsize=64)(self._read)
        rows = likeliest_first(read_index(root))[_LISTED].fillna({"changes": "", "confidence": 0})
        self._rows = rows.assign(status="unreviewed", edited=False).to_dict("records")
        self._numbers = {row["id"]: number for number, row in enumerate(self._rows)}
        set_aside = []
        for reviewed in decided_pairs(root):
            self._rows[self._numbers[reviewed.pair.id]] = serialisers.row(reviewed)
            set_aside += [reviewed.pair.id] if reviewed.set_aside else []
        self.set_aside = set_aside_message(set_aside)
        self.analysis: bytes | None = None
        """The page of the latest analysis."""
        self.finished = threading.Event()

    def queue(self) -> dict[str, Any]:
        return {
            "name": self._root.resolve().name,
            "study": self._is_study,
            "scored": (self._root / TABLES / SCORES).is_file(),
            "notice": self.set_aside,
            "classes": viewer.CLASSES,
            "kinds": sorted(KINDS),
            "pairs": self._rows,
        }

    def sheet(self, number: int) -> Sheet:
        pair = self._pair(number)
        reviewed = ReviewedPair.of(pair, entries := self._decisions.about(pair.id))
        self._rows[number] = serialisers.row(reviewed)
        return {"number": number, "revision": _revision(entries), **serialisers.sheet(reviewed)}

    def revision(self, number: int) -> str:
        """It changes with each decision about the pair."""
        return _revision(self._decisions.about(self._pair(number).id))

    def jpeg(self, number: int, view: int, side: Side) -> bytes:
        return viewer.jpeg(self._picture(number, view, side))

    def decide(self, number: int, decision: Decision) -> Sheet:
        pair = self._pair(number)
        if decision not in _WITHOUT_LOOKING:
            review = self._review(number)
            if isinstance(decision, Classify | Describe) and decision.key not in _keys(review):
                raise InputError("This pair has no such object.")
        if (record := read_record(pair.folder)) and record.photographs:
            self._decisions.keep_seen(pair.id, record)
        self._decisions.record(pair.id, pair.comparison, decision)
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
        for entry in self._decisions.undoable() if undoing else self._decisions.redoable():
            number = self._numbers.get(entry.pair)
            if number is None:
                continue
            if basis_or_none(self._pair(number).comparison) == entry.basis:
                self._decisions.set_undone(entry, undoing)
                return self.sheet(number) | {"selected": getattr(entry.decision, "key", None)}
        raise InputError(f"There is nothing to {'undo' if undoing else 'redo'}.")

    def analyse(self) -> str:
        result = reanalyse(self._files)
        self.analysis = result.report.read_bytes() if result else None
        if result is None:
            raise InputError("No step has a label yet. Say whether a change is substantial first.")
        return str(result.summary["finding"])

    def _read(self, number: int) -> ComparedPair:
        if number >= len(self._rows):
            raise InputError(f"There is no pair {number}.")
        return next(compared_pairs(self._root, [self._rows[number]["id"]]))

    def _review(self, number: int) -> Review:
        pair = self._pair(number)
        if pair.comparison is None:
            raise InputError(
                f"This pair was not compared, so it can only be discarded. {pair.reason}"
            )
        return self._decisions.review(pair.id, pair.comparison)

    def _picture(self, number: int, view: int, side: Side) -> Picture:
        sights = self._pair(number).sights
        if view >= len(sights):
            raise InputError("This pair has no such view.")
        return sights[view].before if side == "before" else sights[view].after


def _revision(entries: Iterable[Entry]) -> str:
    return content_key([entry.number for entry in entries])


def _keys(review: Review) -> set[ObjectKey]:
    drawn = enumerate(review.drawn)
    return {(view, found.id) for view, detection in drawn for found in detection.objects}
