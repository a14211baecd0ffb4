"""A survey in a folder that holds one already: whether it is the same, and which change is which.

A change that a reviewer has touched is never drawn again. What a later run finds of the same thing
gives way to it, and all else gets an id of its own, so no decision can pass to another thing.
Only its place on the map follows a corrected clock, track or lens: a reviewer judged its pictures.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from streetdiff.detect.detection import SIDES
from streetdiff.drives.passes import Pass
from streetdiff.drives.reading import Filmed, PassOptions, Source
from streetdiff.engine.writer import Writer
from streetdiff.runs.folder import read_manifest
from streetdiff.runs.survey import (
    DECISIONS,
    RECORD,
    Change,
    Mark,
    Placing,
    Survey,
    SurveyReview,
    read_survey,
    write_survey,
)

SAME_PLACE_M = 3.0
"""Two triangulated changes this near can be one thing, even if no frame shows both."""
SAME_SPAN = 0.5
"""Two marks in a frame coincide if they share this much of the angle that they cover together."""


@dataclass(frozen=True)
class Earlier:
    """What a run takes over from those before it."""

    changes: Sequence[Change] = ()
    reviewed: Collection[str] = ()
    """The ids of those that any decision concerns."""
    misplaced: bool = False
    """Whether they were placed by another clock, track or lens than this run's."""

    def reconciled(self, found: Sequence[Change]) -> list[Change]:
        """Each find as the reviewed change that it is, or under its earlier id or a free one."""
        same, changes = _same_things(found, self.changes), []
        taken = {old.id for old in self.changes}
        for number, new in enumerate(found):
            old = same.get(number)
            if old and old.id in self.reviewed:
                kept = replace(old, linked=(old.pairs, old.marks) == (new.pairs, new.marks))
                outdated = self.misplaced or old.position is None
                changes.append(kept.placed_as(new) if outdated and new.position else kept)
                continue
            name = old.id if old else new.id
            while not old and name in taken:
                name += "x"
            taken.add(name)
            changes.append(replace(new, id=name))
        return changes

    def missed_by(self, changes: Sequence[Change]) -> tuple[Change, ...]:
        ids = {change.id for change in changes}
        return tuple(replace(old, linked=False) for old in self.changes if old.id not in ids)


def check_passes(files: Writer, sources: Sequence[Source]) -> None:
    """Before any frame is written: refuse passes that lack what the folder's survey compared."""
    if (files.root / RECORD).is_file():
        survey = read_survey(files.root)
        if False in _whole(survey, sources):
            _permit_other_passes(files, survey)


def placing_of(source: Source, options: PassOptions) -> Placing:
    track = source.track_digest if isinstance(source, Filmed) else None
    return Placing(options.time_offset_s or 0.0, options.hfov_deg, track)


def earlier_runs(
    files: Writer,
    sources: Sequence[Source],
    passes: Sequence[Pass],
    placings: Sequence[Placing],
    frames: Sequence[Collection[str]],
) -> Earlier:
    """Nothing, if they were of other drives. `frames` are the digests of each pass's frames."""
    if not (files.root / RECORD).is_file():
        return Earlier()
    review = SurveyReview(files.root)
    survey = review.survey
    for whole, then, now in zip(_whole(survey, sources), survey.digests, frames, strict=True):
        # Two videos that are known to differ may still both open with a black frame.
        if not whole and len(set(then) & set(now)) < (1 if whole is None else 2):
            _permit_other_passes(files, survey)
            return Earlier()
    former = survey.placings or _described(files.root, placings)
    later_s = [n.time_offset_s - f.time_offset_s for n, f in zip(placings, former, strict=True)]
    changes = _retimed([*survey.changes, *survey.earlier], passes, later_s)
    return Earlier(changes, review.concerned, misplaced=former != tuple(placings))


def replace_survey(root: Path, survey: Survey, earlier: Earlier) -> None:
    """Store the run's record. A review that it does not take over is set aside, with its own."""
    stored = root / DECISIONS, root / RECORD
    if all(map(Path.is_file, stored)) and not earlier.reviewed:
        folders = (root / RECORD.with_name(f"replaced-survey-{number}") for number in count(1))
        (aside := next(folder for folder in folders if not folder.exists())).mkdir()
        for path in stored:
            path.rename(aside / path.name)
    write_survey(root, survey)


def _described(root: Path, now: Sequence[Placing]) -> tuple[Placing, ...]:
    """From the manifest, for a record that has none. What that lacks is taken to be as `now`."""
    if not (options := (read_manifest(root) or {}).get("options")):
        return tuple(now)
    return tuple(
        Placing(options[side]["time_offset_s"], options[side]["hfov_deg"], one.track)
        for side, one in zip(SIDES, now, strict=True)
    )


def _retimed(
    changes: Sequence[Change], passes: Sequence[Pass], later_s: Sequence[float]
) -> Sequence[Change]:
    """Each change as its cameras carry it, where each video now starts `later_s` on its track.

    It was placed by both tracks alike, so it moves by the mean of the two.
    """
    placed = [change for change in changes if change.position]
    if not (placed and any(later_s)):
        return changes
    frames = [one.old_frame for one in placed], [one.new_frame for one in placed]
    points = np.array([(one.lat, one.lon, one.bearing_deg) for one in placed], float)
    shifts = []
    for one, names, seconds in zip(passes, frames, later_s, strict=True):
        if one.track:
            times_s = np.array([one.track_time_s(name) for name in names])
            shifts.append(one.track.carried(points, times_s - seconds, times_s) - points)
    if not shifts:
        return changes
    around = np.ma.masked_invalid((np.array(shifts) + 180) % 360 - 180)
    moved = {
        one.id: replace(
            one,
            lat=round(lat, 7),
            lon=round((lon + 180) % 360 - 180, 7),
            bearing_deg=round(bearing_deg, 1) % 360,
        )
        for one, (lat, lon, bearing_deg) in zip(
            placed, (points + around.mean(axis=0).filled(0)).tolist(), strict=True
        )
    }
    return [moved.get(change.id, change) for change in changes]


def _whole(survey: Survey, sources: Sequence[Source]) -> list[bool | None]:
    """Whether each pass has all that was compared. None if the record cannot tell of a video."""
    return [
        (survey.videos[side] == source.digest if survey.videos else None)
        if isinstance(source, Filmed)
        else set(survey.digests[side]) <= source.digests
        for side, source in enumerate(sources)
    ]


def _permit_other_passes(files: Writer, survey: Survey) -> None:
    reviewed = "reviewed " * (files.root / DECISIONS).is_file()
    files.permit(
        f"{files.root} holds a {reviewed}survey of {survey.old} and {survey.new}. These passes are "
        "others, or lack photographs that it compared, so its results would be dropped."
    )


def _same_things(found: Sequence[Change], earlier: Sequence[Change]) -> dict[int, Change]:
    """By place in `found`. The best evidence is served first, and no change is given twice."""
    by_frame: dict[str, set[int]] = {}
    for place, old in enumerate(earlier):
        for mark in old.marks:
            by_frame.setdefault(mark.frame, set()).add(place)
    lats = np.array([old.lat for old in earlier], float)
    claims = []
    for number, new in enumerate(found):
        near = set(np.flatnonzero(np.abs(lats - np.array(new.lat, float)) < 1e-4).tolist())
        for place in near.union(*(by_frame.get(mark.frame, ()) for mark in new.marks)):
            shares = _shares(new, old := earlier[place])
            if _is_same(new, old, shares):
                claims.append((-sum(shares), new.metres_from(old), number, place))
    same: dict[int, Change] = {}
    given = set()
    for *_, number, place in sorted(claims):
        if number not in same and place not in given:
            same[number] = earlier[place]
            given.add(place)
    return same


def _is_same(new: Change, old: Change, shares: Sequence[float]) -> bool:
    """In doubt they are two: a reviewer can merge a duplicate, but never sees what is hidden."""
    if {new.direction, old.direction} == {"appeared", "removed"}:
        return False
    coinciding = sum(share >= SAME_SPAN for share in shares)
    if not new.position == old.position == "triangulated":
        return 2 * coinciding > len(shares)
    if new.metres_from(old) >= SAME_PLACE_M:
        # A range can be misjudged, but one frame cannot tell a thing from another behind it.
        return coinciding == len(shares) > 1
    if shares:
        return 2 * sum(share > 0 for share in shares) > len(shares)
    return new.kind == old.kind or None in (new.kind, old.kind)


def _shares(new: Change, old: Change) -> list[float]:
    """For each frame in which both were sighted, how well they coincide there."""
    best: dict[str, float] = {}
    for one in new.marks:
        for other in old.marks:
            if one.frame == other.frame:
                best[one.frame] = max(best.get(one.frame, 0), _shared_span(one, other))
    return list(best.values())


def _shared_span(one: Mark, other: Mark) -> float:
    apart_deg = abs((one.azimuth_deg - other.azimuth_deg + 180) % 360 - 180)
    narrow, wide = sorted(max(mark.half_width_deg, 0.1) for mark in (one, other))
    shared_deg = min(max(narrow + wide - apart_deg, 0), 2 * narrow)
    return shared_deg / (2 * (narrow + wide) - shared_deg)
