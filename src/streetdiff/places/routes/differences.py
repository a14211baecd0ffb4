"""From the things that two passes do not share to changes: each once, and a long one as a line."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
import shapely
from scipy.cluster.hierarchy import DisjointSet

from streetdiff.detect.default.things import areas, carries, overlaps
from streetdiff.detect.detection import Direction, Side
from streetdiff.detect.rectify import other
from streetdiff.drives.tracks import Array, Plane
from streetdiff.places.routes.findings import Difference, Sighting, Thing
from streetdiff.places.routes.things import LONG_KINDS, line_through

SPREADING = (
    ("scaffolding", "construction site", "building", "door or window"),
    ("hoarding", "fence", "wall"),
    ("barrier", "traffic cone"),
    ("crane",),
)
"""Kinds that come in many boxes. Those of one row are named for each other."""
HUNG = ("poster", "banner", "graffiti", "shop sign")
"""Kinds that are part of any new site on which they are seen."""
TOUCHING_M, SPREADING_GAP_M = 0.5, 8.0
"""The gap between two things that are one: in general, and if both are of one row of SPREADING."""
CRANE_GAP_M = 50.0
"""The same for cranes, which are seen from afar and so are placed only roughly."""
WORSE_PLACED = 2
"""A line goes through the parts whose error is at most this many times that of the best."""
FAINT = 0.25
"""The confidence under which a thing may be only a piece of another."""
INSIDE = 0.6
"""The share of the smaller of two boxes that lies in the other, if they are of one thing."""


@dataclass(frozen=True, eq=False)
class Candidate:
    """A thing of one pass that the other may lack."""

    side: Side
    thing: Thing
    """Placed between where the two passes' tracks would have it."""
    probability: float
    in_both: bool
    """Whether the other pass shows something of its kind there."""
    own: Sighting
    place: Sighting
    """The best look: it in its own pass, and its place in the other."""
    footprint: Array
    """East and north, on one plane for both passes."""
    width_m: float
    adrift: tuple[Side, int] | None = None
    """With no position: the run of frames whose own plane the footprint is on."""
    is_site: bool = False

    @cached_property
    def shape(self) -> shapely.Polygon:
        return shapely.LineString(self.footprint).buffer(self.width_m / 2 + 0.01, quad_segs=2)

    @cached_property
    def row(self) -> tuple[str, ...] | None:
        return next((kinds for kinds in SPREADING if self.thing.kind in kinds), None)

    @property
    def is_whole(self) -> bool:
        """Whether it is all of the works or barriers that boxes show in pieces."""
        return self.is_site and self.row is not None

    def boxes(self) -> dict[tuple[Side, int], Sighting]:
        own = {(self.side, one.frame): one for one in self.thing.sightings}
        return own | {(other(self.side), self.place.frame): self.place}


def differences(
    candidates: Sequence[Candidate], threshold: float, plane: Plane | None
) -> list[Difference]:
    """In the order of the new pass. A candidate below the threshold can only extend a change."""
    groups = DisjointSet(candidates)
    for first, second in _neighbours(candidates):
        if max(first.probability, second.probability) >= threshold and _are_one(first, second):
            groups.merge(first, second)
    ranked = (
        sorted(group, key=lambda one: (-one.probability, one.thing.id))
        for group in groups.subsets()
    )
    found = (
        _merged(group, threshold, plane) for group in ranked if group[0].probability >= threshold
    )
    return sorted(found, key=lambda one: (one.after.frame, one.thing.id))


def _neighbours(candidates: Sequence[Candidate]) -> Iterator[tuple[Candidate, Candidate]]:
    """Those that are near each other; and those that share a frame, since one may be misplaced."""
    shapes = np.array([one.shape for one in candidates], object)
    pairs = {*zip(*shapely.STRtree(shapes).query(shapes, "dwithin", CRANE_GAP_M), strict=True)}
    in_frame = defaultdict[tuple[Side, int], list[int]](list)
    for number, one in enumerate(candidates):
        for frame in one.boxes():
            in_frame[frame].append(number)
    pairs.update(*(combinations(numbers, 2) for numbers in in_frame.values()))
    return ((candidates[first], candidates[second]) for first, second in pairs if first < second)


def _are_one(first: Candidate, second: Candidate) -> bool:
    gap_m, theirs = first.shape.distance(second.shape), second.boxes()
    if first.adrift != second.adrift:
        gap_m = np.inf
    together = np.array(
        [(one.box, theirs[frame].box) for frame, one in first.boxes().items() if frame in theirs],
        "f",
    )
    shared = np.array([overlaps(*pair[:, None])[0, 0] for pair in together])
    nested = bool(len(shared) and np.median(shared / areas(together).min(axis=1)) > INSIDE)
    filled = np.median(shared / areas(together).max(axis=1)) if nested else 0
    if first.row and first.row is second.row:
        reach_m = CRANE_GAP_M if "crane" in first.row else SPREADING_GAP_M
        return nested or (gap_m < reach_m and first.side == second.side)
    if nested and first.is_whole != second.is_whole:
        site, piece = (first, second) if first.is_whole else (second, first)
        # Such as a banner on scaffolding, or a crane that is taken for a building.
        if site.side == piece.side and (piece.thing.kind in HUNG or filled > INSIDE / 3):
            return True
    if nested:
        # Barriers stand in front of scaffolding, and a far sign shows through a near shelter.
        return (
            gap_m < SPREADING_GAP_M
            if filled > INSIDE / 2
            else gap_m < TOUCHING_M and not (first.row and second.row)
        )
    on_post = [carries(*pair) or carries(*pair[::-1]) for pair in together]
    if first.side == second.side and gap_m < SPREADING_GAP_M and 2 * sum(on_post) > len(on_post):
        return True
    # Two that a frame shows apart are two, unless one is hardly a thing, such as the other's foot.
    apart = len(shared) and min(first.thing.confidence, second.thing.confidence) > FAINT
    return gap_m < TOUCHING_M and not apart and first.thing.kind == second.thing.kind


def _merged(group: Sequence[Candidate], threshold: float, plane: Plane | None) -> Difference:
    """The likeliest is first."""
    sides = {one.side for one in group if one.probability >= threshold}
    side = "after" if "after" in sides else "before"
    own = [one for one in group if one.side == side]
    # A site names and shows a change better than its pieces do.
    named = [one for one in own if one.is_whole and one.probability >= threshold] or own
    lead, votes = named[0], defaultdict[str, float](float)
    for one in named:
        votes[one.thing.kind] += one.probability**2
    kind = max(votes, key=lambda name: votes[name])
    direction: Direction = "appeared" if side == "after" else "removed"
    # A small crop of lettering passes for a sign, so one part that finds none at its place decides.
    if len(sides) > 1 or all(one.in_both for one in named if one.probability >= threshold):
        direction = "altered"
    placed = min(
        own, key=lambda one: (one.probability < threshold, one.thing.error_m or np.inf)
    ).thing
    line = placed.line
    if plane and kind in LONG_KINDS:
        worst_m = WORSE_PLACED * (placed.error_m or 0)
        parts = (one.thing for one in own if (one.thing.error_m or 0) <= worst_m)
        corners = np.reshape([corner for part in parts for corner in part.line], (-1, 2))
        line = tuple(map(plane.degrees, line_through(plane.metres(*corners.T), outliers=0))) or line
    sightings = {one.frame: one for part in reversed(own) for one in part.thing.sightings}
    del sightings[lead.own.frame]
    thing = replace(
        lead.thing,
        kind=kind,
        line=line,
        error_m=placed.error_m,
        triangulated=placed.triangulated,
        sightings=(lead.own, *(sightings[frame] for frame in sorted(sightings))),
    )
    before, after = (lead.own, lead.place) if side == "before" else (lead.place, lead.own)
    return Difference(
        direction=direction,
        thing=thing,
        probability=round(group[0].probability, 3),
        before=before,
        after=after,
        parts=tuple(one.thing.id for one in group),
    )
