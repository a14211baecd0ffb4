"""The blind review of a random sample: its queue, its one kind of decision, and its margin."""

import threading
from functools import lru_cache
from typing import Any, get_args

import numpy as np
from flask import Blueprint, Response
from pydantic import TypeAdapter

from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import SIDES, Side
from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.publishing import viewer
from streetdiff.reviewer.app import Sheet, Turns, request_body
from streetdiff.runs.pairs import ComparedPair, PairResults
from streetdiff.runs.sample import Answer, ChangeKind, Sample
from streetdiff.stats.change_rates import overall_share
from streetdiff.wording import spaced

_ANSWER = TypeAdapter(Answer)


class SampleSession:
    """Pairs are numbered from 0, in the order of the draw. Nothing that the detector said is sent.

    Nor is the estimate, only its margin, so that nobody is led to stop at a share that they like.
    """

    def __init__(self, results: PairResults, size: int) -> None:
        self._results, self._sample = results, Sample(results)
        self._sample.draw(np.random.default_rng())
        self._ids = self._sample.to_review(size)
        if not self._ids:
            raise InputError(f"Every pair of {results.root} is reviewed, so none is left to draw.")
        self._pair = lru_cache(maxsize=64)(self._read)
        self._refresh()
        self.finished = threading.Event()

    def queue(self) -> dict[str, Any]:
        return {
            "name": self._results.root.resolve().name,
            "kinds": get_args(ChangeKind),
            "phrases": self._results.record.phrases,
            "pairs": [self._row(name) for name in self._ids],
        }

    def sheet(self, number: int) -> Sheet:
        pair = self._pair(number)
        dates = zip(SIDES, (pair.before_date, pair.after_date), strict=True)
        return self._row(pair.id) | {
            "number": number,
            "revision": self.revision(number),
            "answer": self._said.get(pair.id),
            "margin": self._margin,
            "dates": {side: date and f"{date:%B %Y}" for side, date in dates},
            "files": {side: getattr(pair, side).path.name for side in SIDES},
            "views": list(map(_unmarked, pair.sights)),
        }

    def revision(self, number: int) -> str:
        entries = self._sample.answers.about(self._pair(number).id)
        return content_key([entry.number for entry in entries])

    def jpeg(self, number: int, view: int, side: Side) -> bytes:
        sights = self._pair(number).sights
        if view >= len(sights):
            raise InputError("This pair has no such view.")
        picture: Picture = getattr(sights[view], side)
        return viewer.jpeg(picture)

    def answer(self, number: int, answer: Answer) -> Sheet:
        name = self._pair(number).id
        if name not in self._said and any(one not in self._said for one in self._ids[:number]):
            raise InputError(
                "Answer the earlier pairs first: passing over hard ones would bias the share. "
                "If you cannot tell, say so."
            )
        self._sample.answers.add(name, self._sample.bases[name], answer)
        self._refresh()
        return self.sheet(number)

    def retrace(self, *, undoing: bool) -> Sheet:
        log = self._sample.answers
        for entry in log.undoable() if undoing else log.redoable():
            if entry.subject in self._ids and self._sample.bases[entry.subject] == entry.basis:
                log.set_undone(entry, undoing)
                self._refresh()
                return self.sheet(self._ids.index(entry.subject))
        raise InputError(f"There is nothing to {'undo' if undoing else 'redo'}.")

    def _refresh(self) -> None:
        self._said, share = self._sample.said(), overall_share(self._sample.table())
        (margin,) = (share.high - share.low) / 2
        self._margin = None if np.isnan(margin) else float(margin)

    def _row(self, name: str) -> dict[str, Any]:
        if (answer := self._said.get(name)) is None:
            return {"id": name, "status": "unreviewed"}
        return {
            "id": name,
            "status": "accepted",
            "changes": answer.kind or spaced(answer.said),
        }

    def _read(self, number: int) -> ComparedPair:
        if number >= len(self._ids):
            raise InputError(f"There is no pair {number}.")
        return next(self._results.compared([self._ids[number]]))


def _unmarked(sight: Sight) -> dict[str, Any]:
    """Even an alignment would tell that the detector could compare the two."""
    sizes = viewer.shown_sizes(sight.detection)
    return {"sizes": sizes, "heading": sight.heading, "objects": []}


def add_routes(routes: Blueprint, session: SampleSession, turns: Turns) -> None:
    @routes.post("pairs/<int:number>/decide")
    def decide(number: int) -> Response:
        return turns.on_pair(number, lambda: session.answer(number, request_body(_ANSWER)))
