"""Stations: the pairs of frames that are compared, and what they do and do not cover."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from streetdiff.detect.detection import SIDES, Side
from streetdiff.drives.passes import Frame, Pass, stated_camera
from streetdiff.drives.tracks import Array
from streetdiff.imagery.calibration import columns_of
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.shared_views import common_view
from streetdiff.panel.pairs import Location, Pair, Photograph
from streetdiff.places.pairwise.alignment import only_opposite
from streetdiff.places.pairwise.poses import OLD_MARGIN, Pose, Posed, level

ABREAST_M = 2.5
"""Frames this far ahead of each other, or less, are always compared."""
FURTHEST_M = 15.0
"""Frames further apart share too little, whatever else there is."""
REACH_M = 25.0
"""Of the way between two frames, each answers for half, and for no more than this."""
STRIP_PX, STRIP_HFOV_DEG = (1500, 300), 100.0
"""The most that a closer look covers, along the horizon. What stands ahead is small, but the passes
see it from almost one angle, and for many frames. Beside the camera it is large, but the frame from
the other lane may not reach it."""

REASONS = {
    "only_new": "Only the new pass went here.",
    "only_old": "Only the old pass went here.",
    "opposite": "The passes went in opposite directions, and neither is 360°.",
    "gap": "No frame was taken here.",
    "cut_off": "The video is cut off before here.",
    "cannot_tell": "The detector could not compare the frames.",
    "failed": "The frames were not compared, because the run failed or stopped here.",
}
COMPARED = "compared"


@dataclass(frozen=True)
class Viewpoint:
    """A frame, with where it was taken from."""

    index: int
    """In its pass."""
    frame: Frame
    pose: Pose

    @property
    def camera(self) -> Camera:
        return self.frame.camera.turned_to(self.pose.rotation)

    @property
    def location(self) -> Location:
        return Location(self.frame.lat, self.frame.lon, self.camera.heading_deg or 0.0)


@dataclass(frozen=True)
class Station:
    stretch: int
    before: Viewpoint
    after: Viewpoint
    stands_for: tuple[int, ...]
    """The new frames that it covers: its own, and any that have no other old frame."""
    view: Camera | None = None
    """In a closer look: the part of both frames that is compared."""

    @property
    def id(self) -> str:
        return f"{'closer' if self.view else 'frame'}-{self.after.index:05d}"

    @property
    def looks(self) -> tuple["Station", ...]:
        """Itself and, where the poses allow, a closer look along the horizon of its flat frame."""
        cameras = [self.after.camera, self.before.camera]
        flat = next((camera for camera in cameras if not camera.is_panorama), None)
        if flat is None or not self.after.pose.joined:
            return (self,)
        strip = Camera.pinhole(STRIP_PX, min(flat.hfov_deg, STRIP_HFOV_DEG), flat.heading_deg or 0)
        view = common_view(cameras, longest_side=STRIP_PX[0], within=strip)
        return (self, replace(self, view=view)) if view else (self,)

    def side(self, side: Side) -> Viewpoint:
        return self.before if side == "before" else self.after

    def shows(self, side: Side, point: Array) -> bool:
        """Whether a point lies in what is compared of that side's frame."""
        at = self.side(side)
        ray = (point - at.pose.position)[:, None]
        return all(camera.project(ray)[2][0] for camera in (at.camera, self.view) if camera)

    def pair(self, passes: Mapping[Side, Pass]) -> Pair:
        """Flat frames through one lens are compared as they are, with no view to render."""
        if self.view:
            before, after = (
                Photograph(at.frame.picture, columns_of(at.camera), at.location)
                for at in (self.before, self.after)
            )
            return Pair(self.id, before, after, view=self.view)
        old, new = (level(at.frame.camera) for at in (self.before, self.after))
        as_they_are = old == new and not new.is_panorama
        photographs = []
        for side in SIDES:
            at = self.side(side)
            stated = stated_camera(at.frame, passes[side].courses_deg[at.index])
            photographs.append(
                Photograph(at.frame.picture, {} if as_they_are else stated, at.location)
            )
        return Pair(self.id, photographs[0], photographs[1])


def stations(old: Pass, new: Pass, stretches: Sequence[Posed]) -> list[Station]:
    """Each new frame with the old one abreast of it, in the order of the new pass."""
    found = []
    for number, posed in enumerate(stretches):
        choices = [
            (*_abreast(posed, index, place), index)
            for index, place in zip(posed.stretch.new, posed.stretch.old, strict=True)
            if index in posed.new
        ]
        for at, sharing in groupby(choices, key=lambda choice: choice[0]):
            ahead_m = {index: metres for _, metres, index in sharing}
            steps_m = np.diff(old.along_m[max(at - 1, 0) : at + 2])
            reach_m = np.clip(0.6 * steps_m.max(initial=0), 2 * ABREAST_M, FURTHEST_M)
            # Where no keypoints join the passes, appearance knows better than the poses do.
            if not posed.new[min(ahead_m, key=ahead_m.__getitem__)].joined:
                reach_m = max(reach_m, min(ahead_m.values()))
            near = tuple(index for index in ahead_m if ahead_m[index] <= reach_m)
            for index in near:
                if ahead_m[index] <= max(ABREAST_M, min(ahead_m.values())):
                    before = Viewpoint(at, old.frames[at], posed.old[at])
                    after = Viewpoint(index, new.frames[index], posed.new[index])
                    found.append(Station(number, before, after, near))
    return found


def _abreast(posed: Posed, index: int, place: float) -> tuple[int, float]:
    """The old frame for a new one, and how far ahead or behind it is."""
    own = posed.new[index]
    ahead, behind = (posed.new.get(index + step, own).point for step in (1, -1))
    way = (ahead - behind) / (np.linalg.norm(ahead - behind) + 1e-9)
    matched = round(place)
    near = range(matched - OLD_MARGIN, matched + OLD_MARGIN + 1) if own.joined else [matched]
    ahead_m = {
        at: abs(float((posed.old[at].point - own.point) @ way)) for at in near if at in posed.old
    }
    best = min(ahead_m, key=lambda at: (round(ahead_m[at], 1), abs(at - matched)))
    return best, ahead_m[best]


@dataclass(frozen=True)
class Span:
    """A stretch of one pass that has one outcome."""

    status: str
    """`compared`, or a key of REASONS."""
    reason: str
    side: Side
    first_frame: str
    last_frame: str
    frames: int
    length_m: float
    """With no positions, it only counts frames."""
    line: tuple[tuple[float, float], ...]
    """Latitudes and longitudes. Empty if the frames have none."""


def coverage(
    old: Pass, new: Pass, found: Sequence[Station], outcomes: Mapping[str, tuple[str, str]]
) -> list[Span]:
    """All of the new pass, and what the old one adds. `outcomes` has each station's status and
    its reason."""
    on_new = {index: outcomes[one.id] for one in found for index in one.stands_for}
    on_new |= {one.after.index: outcomes[one.id] for one in found}
    statuses = [
        on_new.get(index) or _plain("opposite" if only_opposite(old, new, index) else "only_new")
        for index in range(len(new.frames))
    ]
    met = np.zeros(len(old.frames), bool)
    for _, run in groupby(found, key=lambda station: station.stretch):
        passed = [station.before.index for station in run]
        first_m, last_m = old.along_m[[min(passed), max(passed)]]
        met |= (old.along_m >= first_m - ABREAST_M) & (old.along_m <= last_m + ABREAST_M)
    on_old = [
        None if met[index] or only_opposite(new, old, index) else _plain("only_old")
        for index in range(len(old.frames))
    ]
    spans = [*_spans(new, "after", statuses), *_spans(old, "before", on_old)]
    return _with_unread(spans, old, new)


def _plain(status: str) -> tuple[str, str]:
    return status, REASONS[status]


@dataclass(frozen=True)
class _Piece:
    outcome: tuple[str, str] | None
    index: int
    points: Array
    length_m: float


def _pieces(one: Pass, outcomes: Sequence[tuple[str, str] | None]) -> Iterator[_Piece]:
    """The way from each frame to the next, shared out between the two."""
    yield _Piece(outcomes[0], 0, one.points[:1], one.spacing_m * (len(outcomes) == 1))
    for index, step_m in enumerate(np.diff(one.along_m)):
        start, end = one.points[index : index + 2]
        share = min(0.5, REACH_M / max(step_m, 1e-6))
        first, second = start + share * (end - start), end - share * (end - start)
        yield _Piece(outcomes[index], index, np.array([start, first]), share * step_m)
        if share < 0.5:
            yield _Piece(_plain("gap"), index, np.array([first, second]), (1 - 2 * share) * step_m)
        yield _Piece(outcomes[index + 1], index + 1, np.array([second, end]), share * step_m)


def _spans(one: Pass, side: Side, outcomes: Sequence[tuple[str, str] | None]) -> Iterator[Span]:
    def kind(piece: _Piece) -> object:
        return piece.outcome and (piece.outcome[0], one.placed[piece.index])

    for _, run in groupby(_pieces(one, outcomes), key=kind):
        pieces = list(run)
        if outcome := pieces[0].outcome:
            first, last = pieces[0].index, pieces[-1].index
            points = [point for piece in pieces for point in piece.points if not np.isnan(point[0])]
            line = [one.plane.degrees(point) for point in points] if one.plane else []
            yield Span(
                *outcome,
                side,
                one.frames[first].name,
                one.frames[last].name,
                0 if outcome[0] == "gap" else last - first + 1,
                float(sum(piece.length_m for piece in pieces)),
                tuple(point for point, _ in groupby(line)),
            )


def _with_unread(spans: list[Span], old: Pass, new: Pass) -> list[Span]:
    """The track beyond a cut in a video, unless the other pass already shows it as not compared."""
    for side, one, other in zip(SIDES, (old, new), (new, old), strict=True):
        if len(one.unread) < 2 or one.plane is None:
            continue
        points = one.plane.metres(*one.unread.T)
        shown = other.points[other.placed]
        alone = [
            np.linalg.norm(shown - point, axis=1).min(initial=np.inf) > FURTHEST_M
            for point in points
        ]
        length_m = float(np.linalg.norm(np.diff(points, axis=0), axis=1) @ alone[1:])
        line, last = tuple(map(tuple, one.unread.tolist())), one.frames[-1].name
        spans.append(Span(*_plain("cut_off"), side, last, last, 0, length_m, line))
    return spans
