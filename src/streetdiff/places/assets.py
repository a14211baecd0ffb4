"""Which of the things that the drives placed is each asset of a register."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import shapely
import shapely.affinity
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from streetdiff.drives.passes import Pass
from streetdiff.drives.tracks import Array, Plane
from streetdiff.errors import InputError
from streetdiff.panel.layers import Inventory
from streetdiff.places.asset_kinds import alike, kind_of
from streetdiff.places.histories import SAME_STREET_M, History, Look
from streetdiff.places.routes.findings import Answer, Spot

REGISTER_ERROR_M = 3.0
"""How far from its asset a register's point may lie."""
FURTHEST_M = 8.0
"""However badly a thing is placed. Further, and it could be on the other kerb."""
FURTHEST_SHIFT_M = 15.0
NEIGHBOURS, NEIGHBOURHOOD_M = 12, 150.0
"""A track's error changes slowly, so this many assets, within this distance, share it."""
FEWEST_AGREEING = 3
"""The assets that it takes to tell a shift, or the kind that a register's words mean."""

# Costs are in units of the squared distance at which a match is given up.
_OTHER_KIND, _NOT_STANDING, _DOUBT, _UNLIKE = 0.45, 0.1, 0.15, 0.3
_ONE_POLE_M = 2.0


@dataclass(frozen=True)
class Matched:
    """One asset."""

    kind: str | None
    """Of `LASTING_KINDS`. None if its words are not understood."""
    spot: Spot | None
    """Where to look for it, by the drives' own positions. None if no drive came near."""
    history: History | None = None
    looks: Mapping[int, Look] = field(default_factory=dict)
    """By drive: what it showed at the spot, if the asset has no thing."""
    rivals: tuple[int, ...] = ()
    """The rows of other assets that could as well be its thing, or of which it could be theirs."""


def match(
    inventory: Inventory,
    histories: Sequence[History],
    drives: Sequence[Pass],
    stated: Mapping[str, str],
    likeness: Callable[[History, Sequence[str]], Sequence[float]],
) -> list[Matched]:
    """One to one, at the least cost in distance and kind. The drives are on one plane.

    `stated` has the kinds that the user gave for some words. `likeness` says how well each of some
    words describes a thing, and is asked only where assets share a spot.
    """
    plane = next(one.plane for one in drives if one.plane)
    shapes, way = _in_metres(inventory.shapes.to_numpy(), plane), _way(drives)
    passed = np.unique(way.query(shapes, "dwithin", distance=SAME_STREET_M)[0])
    histories = [one for one in histories if one.latest.line]
    things = _in_metres(np.array([_shape(one) for one in histories], object), plane)
    words, own = inventory.words.to_numpy(), shapes[passed]
    kinds = _kinds(words, passed, own, things, histories, stated)

    own = _shifted(own, [kinds[row] for row in passed], things, histories)
    costs = {
        (asset, thing): cost
        for asset, thing, metres in _within(own, things, FURTHEST_M)
        if (cost := _cost(kinds[passed[asset]], histories[thing], metres)) < 1
    }
    rivals = _rivals(own, [kinds[row] for row in passed])
    _weigh_by_words(costs, rivals, words[passed], histories, likeness)
    chosen = _cheapest(costs, len(own), len(things))

    matches = [Matched(kind, None) for kind in kinds]
    for asset, row in enumerate(passed):
        kind, history = kinds[row], histories[chosen[asset]] if asset in chosen else None
        point = shapely.get_coordinates(_middle(own[asset]))[0]
        spot = Spot(
            *plane.degrees(point), tuple(sorted(alike(kind))) if kind else (), REGISTER_ERROR_M
        )
        matches[row] = Matched(kind, spot, history, rivals=tuple(passed[rivals[asset]].tolist()))
    return matches


def looked_at(
    matches: Sequence[Matched], drives: Sequence[Callable[[Sequence[Spot]], Sequence[Answer]]]
) -> list[Matched]:
    """Ask each drive about the spots of assets that have no thing, or whose thing is long hidden.

    A thing that stands at such a spot is another asset's. What the model cannot know is never gone.
    """
    looks: list[dict[int, Look]] = [one.history.looks if one.history else {} for one in matches]
    for drive, look_at in enumerate(drives):
        spots = {
            row: one.spot
            for row, one in enumerate(matches)
            if one.spot and (not one.history or _is_lost(one.history, drive))
        }
        for row, answer in zip(spots, look_at(list(spots.values())), strict=True):
            if answer.view:
                is_empty = answer.status == "empty" and matches[row].kind
                looks[row][drive] = Look("absent" if is_empty else "not_seen", answer.view)
    return [
        one if one.history else replace(one, looks=own)
        for one, own in zip(matches, looks, strict=True)
    ]


def _is_lost(history: History, drive: int) -> bool:
    last = max(history.looks)
    return last < drive and history.looks[last].presence == "not_seen"


def require_nearness(inventory: Inventory, drives: Sequence[Pass]) -> None:
    """Raise InputError unless some drive came near some asset."""
    if not (plane := next((one.plane for one in drives if one.plane), None)):
        raise InputError("--inventory needs a pass with positions, and none of these has any.")
    shapes = _in_metres(inventory.shapes.dropna().to_numpy(), plane)
    nearest_m = _way(drives).query_nearest(shapes, return_distance=True)[1].min(initial=np.inf)
    if nearest_m > SAME_STREET_M:
        raise InputError(
            f"No asset of {inventory.name} is on the route: the nearest is {nearest_m / 1000:,.2f} "
            "km from it. Check its coordinate system, and that lat and lon are not exchanged."
        )


def of_interest(histories: Sequence[History], matches: Sequence[Matched]) -> list[History]:
    """Those that changed, and those that are of the register's kinds or may be taken for them."""
    kinds = set[str]().union(*(alike(kind) for kind in {one.kind for one in matches} if kind))
    return [one for one in histories if one.events or one.latest.kind in kinds]


def _way(drives: Sequence[Pass]) -> shapely.STRtree:
    return shapely.STRtree(shapely.points(np.vstack([one.points[one.placed] for one in drives])))


def _shape(history: History) -> shapely.Geometry:
    points = [(lon, lat) for lat, lon in history.latest.line]
    return shapely.Point(points[0]) if len(points) == 1 else shapely.LineString(points)


def _in_metres(shapes: NDArray[np.object_], plane: Plane) -> NDArray[np.object_]:
    return np.asarray(shapely.transform(shapes, lambda xy: plane.metres(xy[:, 1], xy[:, 0])))


def _middle(shape: shapely.Geometry) -> shapely.Point:
    is_line = shapely.get_dimensions(shape) == 1
    return shape.interpolate(0.5, normalized=True) if is_line else shape.point_on_surface()


def _within(
    assets: NDArray[np.object_], things: NDArray[np.object_], reach_m: float
) -> list[tuple[int, int, float]]:
    """Each asset and thing that near each other, with their distance."""
    asset, thing = shapely.STRtree(things).query(assets, "dwithin", distance=reach_m)
    metres = shapely.distance(assets[asset], things[thing])
    return list(zip(asset.tolist(), thing.tolist(), metres.tolist(), strict=True))


def _kinds(
    words: NDArray[np.object_],
    passed: NDArray[np.intp],
    assets: NDArray[np.object_],
    things: NDArray[np.object_],
    histories: Sequence[History],
    stated: Mapping[str, str],
) -> list[str | None]:
    """Of every row. Unknown words, such as a code, mean the kind that most of their assets have."""
    meant = {text: stated.get(text.casefold()) or kind_of(text) for text in set(words)}
    near = {
        (asset, histories[thing].latest.kind)
        for asset, thing, _ in _within(assets, things, REGISTER_ERROR_M + 1)
    }
    votes = Counter((words[passed[asset]], kind) for asset, kind in sorted(near))
    totals = Counter(words[passed])
    for (text, kind), agreeing in votes.most_common():
        if text and not meant[text] and agreeing >= max(FEWEST_AGREEING, 0.7 * totals[text]):
            meant[text] = kind
    return [meant[text] for text in words]


def _shifted(
    assets: NDArray[np.object_],
    kinds: Sequence[str | None],
    things: NDArray[np.object_],
    histories: Sequence[History],
) -> NDArray[np.object_]:
    """Each asset moved by what its neighbours agree that the drives are off from the register."""
    offsets = defaultdict[int, list[Array]](list)
    for asset, thing, _ in _within(assets, things, FURTHEST_SHIFT_M):
        both = assets[asset], things[thing]
        if kinds[asset] == histories[thing].latest.kind and not shapely.get_dimensions(both).any():
            offsets[asset].append(np.diff(shapely.get_coordinates(both), axis=0)[0])
    if len(voters := list(offsets)) < FEWEST_AGREEING:
        return assets
    points = shapely.get_coordinates(shapely.centroid(assets))
    found = KDTree(points[voters]).query(points, NEIGHBOURS, distance_upper_bound=NEIGHBOURHOOD_M)
    shifts = (_agreed([offsets[voters[n]] for n in row if n < len(voters)]) for row in found[1])
    moved = (shapely.affinity.translate(one, *by) for one, by in zip(assets, shifts, strict=True))
    return np.array(list(moved), object)


def _agreed(offsets: Sequence[Sequence[Array]]) -> Array:
    """The shift that most assets have among their `offsets` to things, if that beats no shift."""
    if len(offsets) < FEWEST_AGREEING:
        return np.zeros(2)
    every, starts = np.vstack(offsets), np.cumsum([0, *map(len, offsets)])[:-1]
    tried = np.vstack([np.zeros(2), every])
    near = np.linalg.norm(tried[:, None] - every, axis=2) < REGISTER_ERROR_M + 1
    support = np.logical_or.reduceat(near, starts, axis=1).sum(axis=1)
    best = support.argmax() if support.max() >= support[0] + FEWEST_AGREEING - 1 else 0
    if support[best] < max(FEWEST_AGREEING, len(offsets) / 2):
        return np.zeros(2)
    return np.asarray(every[near[best]].mean(axis=0))


def _cost(kind: str | None, history: History, metres: float) -> float:
    thing = history.latest
    if kind is None or thing.kind not in alike(kind):
        return np.inf
    reach_m = min(REGISTER_ERROR_M + 1 + (thing.error_m or 0), FURTHEST_M)
    standing = history.looks[max(history.looks)].presence == "present"
    penalty = _OTHER_KIND * (thing.kind != kind) + _NOT_STANDING * (not standing)
    return (metres / reach_m) ** 2 + penalty + _DOUBT * (1 - thing.confidence)


def _rivals(assets: NDArray[np.object_], kinds: Sequence[str | None]) -> list[list[int]]:
    """For each asset, the others of its kind that its position cannot tell it from."""
    rivals: list[list[int]] = [[] for _ in assets]
    for one, other, _ in _within(assets, assets, _ONE_POLE_M):
        if one != other and kinds[one] and kinds[one] == kinds[other]:
            rivals[one].append(other)
    return rivals


def _weigh_by_words(
    costs: dict[tuple[int, int], float],
    rivals: Sequence[Sequence[int]],
    words: NDArray[np.object_],
    histories: Sequence[History],
    likeness: Callable[[History, Sequence[str]], Sequence[float]],
) -> None:
    """Of two signs on one pole, a thing is rather the one whose words describe it."""
    for asset, thing in costs:
        phrases = sorted({words[one] for one in (asset, *rivals[asset])})
        if (
            len(phrases) > 1
            and phrases[np.argmax(likeness(histories[thing], phrases))] != words[asset]
        ):
            costs[asset, thing] += _UNLIKE * (1 - costs[asset, thing])


def _cheapest(costs: Mapping[tuple[int, int], float], assets: int, things: int) -> dict[int, int]:
    """Each asset's thing. An asset that is left without one costs 1."""
    if not costs:
        return {}
    edges = {**costs, **{(asset, things + asset): 1.0 for asset in range(assets)}}
    # The solver takes a weight of 0 for no edge.
    graph = coo_array((np.add(list(edges.values()), 1), np.transpose(list(edges)).astype(np.int32)))
    chosen = zip(*min_weight_full_bipartite_matching(graph.tocsr()), strict=True)
    return {int(asset): int(thing) for asset, thing in chosen if thing < things}
