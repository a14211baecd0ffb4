"""Each standpoint's changes over its visits, from the pairs in a folder."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import pandas as pd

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
from streetdiff.runs.folder import OutputFolder
from streetdiff.runs.pairs import Compared, PairResults, ReviewedPair, basis_of, name_of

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
            "label": name_of(track.found),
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
        stored = Compared.at(_key(span), store)
        return stored.comparison if stored else None

    return look


def take_second_looks(
    results: PairResults, pairs: Iterable[Pair], settings: DetectorSettings, folder: OutputFolder
) -> None:
    """Let the detector take those that the timelines need, for `recalled`. No VLM is asked."""
    # With no caption, a detector that reads them would deny what it found with one.
    if reads_captions(settings) or not _has_series(results):
        return
    by_id, pipeline = {pair.id: pair for pair in pairs}, Pipeline(settings, folder.results)
    first_wanted: dict[str, Pair] = {}

    def across(span: Span) -> Pair:
        first, last = (by_id[end.pair.id] for end in span)
        return replace(first, after=last.after)

    def note(span: Span) -> None:
        first_wanted.setdefault(span[0].pair.id, across(span))

    def look(span: Span) -> Comparison | None:
        try:
            comparison = pipeline.one(across(span)).reprojected()
        except ItemError:
            return recalled(folder.comparisons)(span)
        Compared(_key(span), comparison).keep(folder.comparisons)
        return comparison

    # Whether a further look from a visit is needed depends on the answer to the first.
    if running.on_cluster(folder.results):
        deque(timelines(results.reviewed(), note), maxlen=0)
        deque(Pipeline(settings, folder.results).run(list(first_wanted.values())), maxlen=0)
    steps = with_progress(results.reviewed(), "Following changes", len(results.rows))
    deque(timelines(steps, look), maxlen=0)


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


def follow_study(results: PairResults) -> Followed | None:
    """None unless some view of the study has three visits or more."""
    if not _has_series(results):
        return None
    rows: list[dict[str, object]] = []
    lines, unjudged = [], 0
    with results.comparisons() as store:
        for timeline in timelines(results.reviewed(), recalled(store)):
            first, tracks = timeline.steps[0].pair, timeline.tracks
            lines.append(Line(str(first.standpoint), str(first.view), timeline.dates, tracks))
            rows += map(timeline.row, tracks)
            unjudged += sum(
                step.status == "discarded" or step.pair.verdict == "cannot_tell"
                for step in timeline.steps
            )
    return Followed(lines, _table_of(rows), len(results.rows), unjudged)


def _has_series(results: PairResults) -> bool:
    return bool(results.rows.duplicated(["standpoint", "view"]).any())


def _runs(pairs: Iterable[ReviewedPair]) -> Iterator[list[ReviewedPair]]:
    run: list[ReviewedPair] = []
    for step in pairs:
        if run:
            last, pair = run[-1].pair, step.pair
            if (last.after.path, last.standpoint, last.view) != (
                pair.before.path,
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
