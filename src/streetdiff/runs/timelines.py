"""Each standpoint's changes over its visits, from the pairs in a folder."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
from pydantic import ConfigDict, TypeAdapter

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.langscd.config import reads_captions
from streetdiff.detect.pipeline import Pipeline
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.progress import track as with_progress
from streetdiff.engine.stage import content_key
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError
from streetdiff.panel.pairs import Pair
from streetdiff.places.persistence import Status, Track, follow
from streetdiff.runs.decisions import basis_of
from streetdiff.runs.folder import OutputFolder
from streetdiff.runs.index import read_index
from streetdiff.runs.reviewed import ReviewedPair, reviewed_pairs

_COLUMNS = {
    **dict.fromkeys(["standpoint", "view", "label", "direction", "status", "visits"], "str"),
    **dict.fromkeys(["before_date", "after_date"], "datetime64[s]"),
    **dict.fromkeys(["last_seen_absent", "first_seen", "last_seen", "gone_by"], "datetime64[s]"),
    "still_there": "boolean",
    "confidence": "float",
    "pair": "str",
}
RANK = {str(status): rank for rank, status in enumerate(Status)}

Span: TypeAlias = tuple[ReviewedPair, ReviewedPair]
"""From the before photograph of one pair to the after photograph of a later one."""
SecondLook: TypeAlias = Callable[[Span], Comparison | None]

_STORED = TypeAdapter(
    tuple[Comparison], config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)


@dataclass(frozen=True)
class Timeline:
    steps: Sequence[ReviewedPair]
    """Consecutive pairs of one view. The pair that ends at visit v is `steps[v - 1]`."""
    tracks: Sequence[Track]

    @property
    def dates(self) -> list[pd.Timestamp | None]:
        return [self.steps[0].pair.before_date, *(step.pair.after_date for step in self.steps)]

    def row(self, track: Track) -> dict[str, object]:
        """`status` and `visits` are of the change, and the dates after them of the thing itself."""
        pair, dates = self.steps[track.visit - 1].pair, self.dates
        return {
            "standpoint": pair.standpoint,
            "view": pair.view,
            "label": track.found.label,
            "direction": track.found.direction,
            "status": str(track.status),
            "visits": in_symbols(track, len(dates)),
            "before_date": dates[track.last_without],
            "after_date": dates[track.first],
            **self._presence(track),
            "confidence": round(track.found.confidence, 3),
            "pair": pair.id,
        }

    def _presence(self, track: Track) -> dict[str, object]:
        """When the thing was there. Where a removal holds, it is not."""
        dates, removed = self.dates, track.found.direction == "removed"
        there = {visit: holds != removed for visit, holds in sorted(track.known.items())}
        seen = [visit for visit in there if there[visit]]
        absent = [visit for visit in there if not there[visit]]
        gone = [visit for visit in absent if visit > seen[-1]]
        return {
            "last_seen_absent": dates[absent[-1] if removed else absent[0]],
            "first_seen": None if removed else dates[seen[0]],
            "last_seen": dates[seen[-1]],
            "gone_by": dates[gone[0]] if gone else None,
            "still_there": False if gone else there.get(len(dates) - 1),
        }


def timelines(pairs: Iterable[ReviewedPair], second_look: SecondLook) -> Iterator[Timeline]:
    """A pair that continues no other is a timeline of two visits. A discarded one tells nothing."""
    for steps in _runs(pairs):

        def look(earlier: int, later: int, steps: list[ReviewedPair] = steps) -> Comparison | None:
            first, last = steps[earlier], steps[later - 1]
            if first is not last:
                return second_look((first, last))
            return None if first.status == "discarded" else first.pair.comparison

        vouched_for = {
            (visit, key)
            for visit, step in enumerate(steps, 1)
            if step.review
            for key in step.review.vouched_for
        }
        yield Timeline(steps, follow(len(steps) + 1, look, vouched_for))


def recalled(store: Store) -> SecondLook:
    """The second looks that a study took, with no photograph or model."""

    def look(span: Span) -> Comparison | None:
        stored = store.get(_key(span))
        return _STORED.validate_json(stored)[0] if stored else None

    return look


def taken(pairs: Iterable[Pair], settings: DetectorSettings, store: Store) -> SecondLook:
    """Second looks by the detector, which asks no VLM. They are stored for `recalled`."""
    by_id, pipeline = {pair.id: pair for pair in pairs}, Pipeline(settings, store)

    def look(span: Span) -> Comparison | None:
        if reads_captions(settings):  # With no caption it would deny what it found with one.
            return None
        first, last = (by_id[end.pair.id] for end in span)
        try:
            comparison = pipeline.one(replace(first, after=last.after)).reprojected()
        except ItemError:
            return recalled(store)(span)
        store.put(_key(span), _STORED.dump_json((comparison,)).decode())
        return comparison

    return look


@dataclass(frozen=True)
class Line:
    """One view of a standpoint."""

    standpoint: str
    view: str
    dates: Sequence[pd.Timestamp | None]
    tracks: Sequence[Track]


@dataclass(frozen=True)
class Followed:
    lines: Sequence[Line]
    table: pd.DataFrame
    """A row for each change."""
    pairs: int
    unjudged: int
    """Of those pairs, the ones that are `cannot_tell` or discarded."""

    @property
    def summary(self) -> dict[str, int]:
        return {
            f"{status}_changes": int((self.table["status"] == status).sum()) for status in Status
        }


def follow_study(root: Path, second_look: SecondLook) -> Followed | None:
    """None unless some view of the study has three visits or more."""
    index = read_index(root)
    if not index.duplicated(["standpoint", "view"]).any():
        return None
    rows: list[dict[str, object]] = []
    lines, unjudged = [], 0
    steps = with_progress(reviewed_pairs(root), "Following changes", len(index))
    for timeline in timelines(steps, second_look):
        first = timeline.steps[0].pair
        lines.append(Line(str(first.standpoint), str(first.view), timeline.dates, timeline.tracks))
        rows += map(timeline.row, timeline.tracks)
        unjudged += sum(
            step.status == "discarded" or step.pair.verdict == "cannot_tell"
            for step in timeline.steps
        )
    return Followed(lines, _table_of(rows), len(index), unjudged)


def _runs(pairs: Iterable[ReviewedPair]) -> Iterator[list[ReviewedPair]]:
    run: list[ReviewedPair] = []
    for step in pairs:
        if run:
            last, pair = run[-1].pair, step.pair
            if (last.after, last.standpoint, last.view) != (
                pair.before,
                pair.standpoint,
                pair.view,
            ):
                yield run
                run = []
        run.append(step)
    if run:
        yield run


def _key(span: Span) -> str:
    """By the pairs at its ends, so that it can be found without their photographs."""
    ends = [(end.pair.id, end.review and basis_of(end.review.proposed)) for end in span]
    return content_key("second look", ends)


def second_looks(pairs: list[Pair], settings: DetectorSettings, folder: OutputFolder) -> SecondLook:
    """As `taken`, with most of them taken ahead on the cluster if there is one."""
    if running.on_cluster(folder.results) and not reads_captions(settings):
        deque(Pipeline(settings, folder.results).run(_first_wanted(pairs, folder)), maxlen=0)
    return taken(pairs, settings, folder.results)


def _first_wanted(pairs: Iterable[Pair], folder: OutputFolder) -> list[Pair]:
    """The first look from each visit. Whether a further one is needed depends on its answer."""
    by_id = {pair.id: pair for pair in pairs}
    wanted: dict[str, Pair] = {}

    def note(span: Span) -> None:
        first, last = (by_id[end.pair.id] for end in span)
        wanted.setdefault(first.id, replace(first, after=last.after))

    deque(timelines(reviewed_pairs(folder.path), note), maxlen=0)
    return list(wanted.values())


def in_symbols(track: Track, visits: int) -> str:
    """A symbol for each visit: ● with the change, ○ without it, · if it does not tell."""
    return "".join(
        {True: "●", False: "○", None: "·"}[track.known.get(visit)] for visit in range(visits)
    )


def _table_of(rows: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    """Lasting changes first, and the likeliest of them first."""
    table = pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
    table = table.sort_values("confidence", ascending=False, kind="stable")
    order = table["status"].map(RANK).argsort(kind="stable")
    return table.iloc[order].reset_index(drop=True)
