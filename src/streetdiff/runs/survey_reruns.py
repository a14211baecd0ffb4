"""A survey in a folder that holds one already: whether it is the same, and which thing is which.

A thing that a reviewer has touched keeps the name, the pictures and the changes that they saw, and
later drives add to its history. All else that is not surely the same thing gets an id of its own,
so no decision can pass to another. Only its place follows a corrected clock, track or lens.
"""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
from scipy.spatial import KDTree

from streetdiff.drives.passes import Pass
from streetdiff.drives.reading import Filmed, Source
from streetdiff.drives.tracks import Plane
from streetdiff.panel.gates import heading_gap_deg
from streetdiff.runs.folder import RECORD, STORE, OutputFolder
from streetdiff.runs.review_log import REVIEW_LOG
from streetdiff.runs.survey import Drive, Mark, Place, Placing, Survey, Thing
from streetdiff.runs.survey_review import concerned, log_of
from streetdiff.wording import listed

SAME_PLACE_M = 3.0
"""Two triangulated things this near can be one, even if no frame shows both."""
SAME_SPAN = 0.5
"""Two marks in a frame coincide if they share this much of the angle that they cover together."""


@dataclass(frozen=True)
class Earlier:
    """What a run takes over from those before it."""

    drives: dict[int, Drive] = field(default_factory=dict)
    """As they were then, by their places among this run's."""
    things: Sequence[Thing] = ()
    reviewed: Collection[str] = ()
    """The ids of those that any decision concerns."""
    misplaced: bool = False
    """Whether they were placed by another clock, track or lens than this run's."""

    def drive_ids(self, drives: int) -> list[int]:
        free = count(max((drive.id + 1 for drive in self.drives.values()), default=0))
        return [self.drives[n].id if n in self.drives else next(free) for n in range(drives)]

    def reconciled(self, found: Sequence[Thing], drives: Sequence[int]) -> list[Thing]:
        """Each find as the reviewed thing that it is, or under its earlier id or a free one."""
        same, things = _same_things(found, self.things), []
        taken = {old.id for old in self.things}
        for number, new in enumerate(found):
            old = same.get(number)
            if old and old.id in self.reviewed:
                things.append(self._continued(old, new, drives))
                continue
            name = old.id if old else new.id
            while not old and name in taken:
                name += "x"
            taken.add(name)
            things.append(replace(new, id=name))
        return things

    def missed_by(self, things: Sequence[Thing]) -> tuple[Thing, ...]:
        ids = {thing.id for thing in things}
        return tuple(old for old in self.things if old.id in self.reviewed and old.id not in ids)

    def _continued(self, old: Thing, new: Thing, drives: Sequence[int]) -> Thing:
        """`old`, with what the drives since have shown of it."""
        known = {drive.id for drive in self.drives.values()}
        visits = {one.drive: one for one in new.visits if one.drive not in known}
        visits |= {one.drive: one for one in old.visits}
        changes = {one.after.drive: one for one in new.changes if one.after.drive not in known}
        changes |= {one.after.drive: one for one in old.changes}
        return replace(
            old,
            place=(new.place or old.place) if self.misplaced or not old.place else old.place,
            visits=tuple(visits[drive] for drive in drives if drive in visits),
            changes=tuple(changes[drive] for drive in drives if drive in changes),
            marks=tuple(dict.fromkeys(old.marks + new.marks)),
        )


def check_rerun(
    folder: OutputFolder, survey: Survey | None, sources: Sequence[Source], *, has_inventory: bool
) -> None:
    """Before any frame is written: refuse a run that would drop what the folder holds."""
    if survey is None:
        return
    rest = iter(sources)
    if not all(any(_holds(one, drive) is not False for one in rest) for drive in survey.drives):
        _permit_other_drives(folder, survey)
    if survey.inventory and not has_inventory:
        folder.files.permit(
            f"{folder.path} holds the statuses of the assets in {survey.inventory.name}, which a "
            "run without --inventory would drop."
        )


def earlier_runs(
    folder: OutputFolder,
    survey: Survey | None,
    sources: Sequence[Source],
    passes: Sequence[Pass],
    placings: Sequence[Placing],
) -> Earlier:
    """Nothing, if they were of other drives."""
    if survey is None:
        return Earlier()
    drives, rest = {}, iter(range(len(sources)))
    for drive in survey.drives:
        place = next((n for n in rest if _is_drive(sources[n], passes[n], drive)), None)
        if place is None:
            _permit_other_drives(folder, survey)
            return Earlier()
        drives[place] = drive
    later_s = {
        n: placings[n].time_offset_s - drive.placing.time_offset_s for n, drive in drives.items()
    }
    other = (
        (drive.placing.hfov_deg, drive.placing.track or placings[n].track)
        != (placings[n].hfov_deg, placings[n].track)
        for n, drive in drives.items()
    )
    retimed = {drives[n].id: (passes[n], seconds) for n, seconds in later_s.items()}
    things = [*survey.things, *survey.earlier]
    reviewed, clock_moved = concerned(folder.path), any(later_s.values())
    if clock_moved:
        things = [_retimed(one, retimed) if one.id in reviewed else one for one in things]
    return Earlier(drives, things, reviewed, misplaced=clock_moved or any(other))


def replace_survey(folder: OutputFolder, survey: Survey, earlier: Earlier) -> None:
    """Keep the run's record. A review that it does not take over is set aside, with its own."""
    root = folder.path
    if not earlier.drives and (root / REVIEW_LOG).is_file() and (root / RECORD).is_file():
        places = (root / STORE / f"replaced-survey-{number}" for number in count(1))
        (aside := next(place for place in places if not place.exists())).mkdir()
        shutil.copy(root / RECORD, aside)
        (root / REVIEW_LOG).rename(aside / REVIEW_LOG.name)
    folder.keep(survey)


def _holds(source: Source, drive: Drive) -> bool | None:
    """Whether `source` has all that was surveyed of `drive`. None if only its frames can tell."""
    if isinstance(source, Filmed):
        return source.digest == drive.video if drive.video else None
    return set(drive.digests) <= source.digests


def _is_drive(source: Source, read: Pass, drive: Drive) -> bool:
    if holds := _holds(source, drive):
        return True
    shared = set(drive.digests) & {frame.picture.digest for frame in read.frames}
    # Two videos that are known to differ may still both open with a black frame.
    return len(shared) >= (1 if holds is None else 2)


def _permit_other_drives(folder: OutputFolder, survey: Survey) -> None:
    reviewed = "reviewed " * bool(log_of(folder.path).entries())
    folder.files.permit(
        f"{folder.path} holds a {reviewed}survey of {listed(one.name for one in survey.drives)}. "
        "These passes are others, or lack some of them or of their photographs, so its results "
        "would be dropped. To add a drive, give the earlier ones too, the oldest first."
    )


def _retimed(thing: Thing, drives: dict[int, tuple[Pass, float]]) -> Thing:
    """As its cameras carry it. It was placed by their tracks alike, so it moves by their mean."""
    if thing.place is None:
        return thing
    points = np.array([(*point, thing.place.bearing_deg or 0) for point in thing.place.line])
    shifts = []
    for view in filter(None, (visit.view for visit in thing.visits)):
        read, later_s = drives[view.drive]
        if read.track:
            times_s = np.full(len(points), read.track_time_s(view.frame))
            shifts.append(read.track.carried(points, times_s - later_s, times_s) - points)
    if not shifts:
        return thing
    around = np.ma.masked_invalid((np.array(shifts) + 180) % 360 - 180)
    moved = (points + around.mean(axis=0).filled(0)).tolist()
    line = tuple((round(lat, 7), round((lon + 180) % 360 - 180, 7)) for lat, lon, _ in moved)
    bearing_deg = None if thing.place.bearing_deg is None else round(moved[0][2], 1) % 360
    return replace(thing, place=replace(thing.place, line=line, bearing_deg=bearing_deg))


def _same_things(found: Sequence[Thing], earlier: Sequence[Thing]) -> dict[int, Thing]:
    """By place in `found`. The best evidence is served first, and no thing is given twice."""
    by_frame: dict[str, set[int]] = {}
    for place, old in enumerate(earlier):
        for mark in old.marks:
            by_frame.setdefault(mark.frame, set()).add(place)
    near, claims = _near(found, earlier), []
    for number, new in enumerate(found):
        for place in near[number].union(*(by_frame.get(mark.frame, ()) for mark in new.marks)):
            shares = _shares(new, old := earlier[place])
            metres = new.metres_from(old.place.point if old.place else None)
            if _is_same(new, old, shares, metres):
                claims.append((old.id != new.id, -sum(shares), metres, number, place))
    same: dict[int, Thing] = {}
    given = set()
    for *_, number, place in sorted(claims):
        if number not in same and place not in given:
            same[number] = earlier[place]
            given.add(place)
    return same


def _near(found: Sequence[Thing], earlier: Sequence[Thing]) -> list[set[int]]:
    """For each found thing, the places of the earlier ones within SAME_PLACE_M."""
    placed = {n: one.place.point for n, one in enumerate(earlier) if one.place}
    if not placed:
        return [set() for _ in found]
    plane, places = Plane(*next(iter(placed.values()))), np.array(list(placed))
    tree = KDTree(plane.metres(*np.transpose(list(placed.values()))))

    def around(place: Place) -> set[int]:
        return set(places[tree.query_ball_point(plane.metres(*place.point), SAME_PLACE_M)].tolist())

    return [around(one.place) if one.place else set() for one in found]


def _is_same(new: Thing, old: Thing, shares: Sequence[float], metres: float) -> bool:
    """In doubt they are two: a reviewer can merge a duplicate, but never sees what is hidden."""
    directions = {change.after.drive: change.direction for change in old.changes}
    if any(
        {c.direction, directions.get(c.after.drive)} == {"appeared", "removed"} for c in new.changes
    ):
        return False
    coinciding = sum(share >= SAME_SPAN for share in shares)
    if not all(one.place and one.place.position == "triangulated" for one in (new, old)):
        return 2 * coinciding > len(shares)
    if metres >= SAME_PLACE_M:
        # A range can be misjudged, but one frame cannot tell a thing from another behind it.
        return coinciding == len(shares) > 1
    if shares:
        return 2 * sum(share > 0 for share in shares) > len(shares)
    return new.kind == old.kind or None in (new.kind, old.kind)


def _shares(new: Thing, old: Thing) -> list[float]:
    """For each frame in which both were sighted, how well they coincide there."""
    best: dict[str, float] = {}
    for one in new.marks:
        for other in old.marks:
            if one.frame == other.frame:
                best[one.frame] = max(best.get(one.frame, 0), _shared_span(one, other))
    return list(best.values())


def _shared_span(one: Mark, other: Mark) -> float:
    apart_deg = float(heading_gap_deg(one.azimuth_deg, other.azimuth_deg))
    narrow, wide = sorted(max(mark.half_width_deg, 0.1) for mark in (one, other))
    shared_deg = min(max(narrow + wide - apart_deg, 0), 2 * narrow)
    return shared_deg / (2 * (narrow + wide) - shared_deg)
