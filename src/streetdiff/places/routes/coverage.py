"""Which stretches of two passes were compared, and why the others were not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from streetdiff.detect.detection import SIDES, Side
from streetdiff.drives.passes import Pass, on_one_plane
from streetdiff.drives.tracks import Array

BESIDE_M = 15.0
"""A track this near to the other pass's is on the same street."""
REACH_M = 25.0
"""Of the way between two frames, each answers for half, and for no more than this."""

REASONS = {
    "only_new": "Only the new pass went here.",
    "only_old": "Only the old pass went here.",
    "opposite": "The passes looked in opposite directions, and neither is 360°.",
    "gap": "No frame was taken here.",
    "cut_off": "The video is cut off before here.",
    "cannot_tell": "The frames have too little in common to be compared.",
    "failed": "The frames were not compared, because the run failed or stopped here.",
}
COMPARED = "compared"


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
    old: Pass, new: Pass, on_old: Sequence[str | None], on_new: Sequence[str]
) -> list[Span]:
    """All of the new pass, and what the old one adds, from a status for each frame.

    An old frame's is None if the new pass accounts for its place.
    """
    old, new = on_one_plane(old, new)
    spans = [*_spans(new, "after", on_new), *_spans(old, "before", on_old)]
    return _with_unread(spans, old, new)


@dataclass(frozen=True)
class _Piece:
    status: str | None
    index: int
    points: Array
    length_m: float


def _pieces(one: Pass, statuses: Sequence[str | None]) -> Iterator[_Piece]:
    """The way from each frame to the next, shared out between the two."""
    yield _Piece(statuses[0], 0, one.points[:1], one.spacing_m * (len(statuses) == 1))
    for index, step_m in enumerate(np.diff(one.along_m)):
        start, end = one.points[index : index + 2]
        share = 0.0 if one.frames[index + 1].after_gap else min(0.5, REACH_M / max(step_m, 1e-6))
        first, second = start + share * (end - start), end - share * (end - start)
        yield _Piece(statuses[index], index, np.array([start, first]), share * step_m)
        if share < 0.5:
            yield _Piece("gap", index, np.array([first, second]), (1 - 2 * share) * step_m)
        yield _Piece(statuses[index + 1], index + 1, np.array([second, end]), share * step_m)


def _spans(one: Pass, side: Side, statuses: Sequence[str | None]) -> Iterator[Span]:
    def kind(piece: _Piece) -> object:
        return piece.status and (piece.status, one.placed[piece.index])

    for _, run in groupby(_pieces(one, statuses), key=kind):
        pieces = list(run)
        if status := pieces[0].status:
            first, last = pieces[0].index, pieces[-1].index
            points = [point for piece in pieces for point in piece.points if not np.isnan(point[0])]
            line = [one.plane.degrees(point) for point in points] if one.plane else []
            yield Span(
                status,
                REASONS.get(status, ""),
                side,
                one.frames[first].name,
                one.frames[last].name,
                0 if status == "gap" else last - first + 1,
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
            np.linalg.norm(shown - point, axis=1).min(initial=np.inf) > BESIDE_M for point in points
        ]
        length_m = float(np.linalg.norm(np.diff(points, axis=0), axis=1) @ alone[1:])
        line, last = tuple(map(tuple, one.unread.tolist())), one.frames[-1].name
        spans.append(Span("cut_off", REASONS["cut_off"], side, last, last, 0, length_m, line))
    return spans
