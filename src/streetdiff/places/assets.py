"""Which of the things that the drives placed is each asset of a register."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import dropwhile
from statistics import fmean
from typing import TypeAlias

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
from streetdiff.places.routes.findings import Answer, Spot, Thing

REGISTER_ERROR_M = 3.0
"""How far from its asset a register's point may lie."""
FURTHEST_M = 8.0
"""However badly a thing is placed. Further, and it could be on the other kerb."""
FURTHEST_SHIFT_M = 15.0
VAGUEST_M = 20.0
"""A thing whose place is less sure than this lies by an asset only by chance."""
NEIGHBOURS, NEIGHBOURHOOD_M = 12, 150.0
"""A track's error changes slowly, so this many assets, within this distance, share it."""
FEWEST_AGREEING = 3
"""The assets that it takes to tell a shift, or the kind that a register's words mean."""
LIKELY_FROM = 0.5
"""The confidence from which a thing is as likely as not to be of its kind."""

# Costs are in units of the squared distance at which a match is given up.
_OTHER_KIND, _NOT_STANDING, _DOUBT, _UNLIKE = 0.45, 0.1, 0.15, 0.3
_OWN_SHARE = 0.3
_ONE_POLE_M = 2.0
_ON_POLES = ("traffic sign", "traffic light", "bus stop")
_OFTEN_REPLACED = ("barrier", "hoarding")
"""Works leave a like thing where one of these stood, so only its own kind shows that it stands."""
_NEAR_M = REGISTER_ERROR_M + 1
"""From an asset to its thing, where the track is right."""

Shapes: TypeAlias = NDArray[np.object_]


@dataclass(frozen=True)
class Matched:
    """One asset."""

    kind: str | None
    """Of `LASTING_KINDS`. None if its words are not understood."""
    spots: tuple[Spot, ...] = ()
    """Where each drive has its place, by its own track. Empty if none came near."""
    history: History | None = None
    looks: Mapping[int, Look] = field(default_factory=dict)
    """By drive: what it showed at the spot, if the asset has no thing."""
    rivals: tuple[int, ...] = ()
    """The rows of other assets that could as well be its thing, or of which it could be theirs."""
    stray: History | None = None
    """A thing that is no asset's, and may be this one although it is too far off to be matched."""


@dataclass(frozen=True)
class _Lined:
    """The assets as one drive's track has them, and the things that it placed."""

    assets: Shapes
    lined_up: NDArray[np.bool_]
    """Whether each asset's neighbours show how far the track is off there."""
    things: Shapes
    """One for each history. None where this drive has none."""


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
    shapes, words = _in_metres(inventory.shapes.to_numpy(), plane), inventory.words.to_numpy()
    passed = np.unique(_way(drives).query(shapes, "dwithin", distance=SAME_STREET_M)[0])
    placed = [_placed_by(drive, histories, plane) for drive in range(len(drives))]
    meant = {text: stated.get(text.casefold()) or kind_of(text) for text in set(words)}
    meant |= _learned(meant, words[passed], shapes[passed], placed, histories)
    kinds = [meant[text] for text in words[passed]]
    lined = [_lined_up(shapes[passed], kinds, things, histories) for things in placed]

    costs, rivals = _costs(lined, kinds, histories), _rivals(shapes[passed], kinds)
    _weigh_by_words(costs, rivals, words[passed], histories, likeness)
    chosen = _cheapest(costs, len(passed), len(histories))
    strays = _strays(lined, kinds, histories, chosen)

    matches = [Matched(meant[text]) for text in words]
    for asset, (row, kind) in enumerate(zip(passed, kinds, strict=True)):
        points = shapely.get_coordinates([_middle(one.assets[asset]) for one in lined])
        matches[row] = Matched(
            kind,
            tuple(Spot(*plane.degrees(point), kind, REGISTER_ERROR_M) for point in points),
            histories[chosen[asset]] if asset in chosen else None,
            rivals=tuple(passed[rivals[asset]].tolist()),
            stray=strays.get(asset),
        )
    return matches


def looked_at(
    matches: Sequence[Matched],
    histories: Sequence[History],
    drives: Sequence[Callable[[Sequence[Spot]], Sequence[Answer]]],
) -> list[Matched]:
    """Ask each drive about the spots of assets that have no thing, or whose thing is long hidden.

    What the model cannot know is never gone. A thing that stands at such a spot is another asset's,
    but one that stood there until the spot was seen empty is this one under a wrong name.
    """
    taken = {one.history for one in matches}
    went = (one for one in histories if not one.stands and one not in taken)
    free = {(drive, thing.id): one for one in went for drive, thing in one.things.items()}
    looks: list[dict[int, Look]] = [one.history.looks if one.history else {} for one in matches]
    stood: dict[int, History | None] = {}
    for drive, look_at in enumerate(drives):
        spots = {
            row: one.spots[drive]
            for row, one in enumerate(matches)
            if one.spots and (not one.history or _is_lost(one.history, drive))
        }
        for row, answer in zip(spots, look_at(list(spots.values())), strict=True):
            if answer.thing:
                stood[row] = free.get((drive, answer.thing))
            if answer.view:
                is_empty = answer.status == "empty" and matches[row].kind and not matches[row].stray
                looks[row][drive] = Look("absent" if is_empty else "not_seen", answer.view)
    found = list(matches)
    for row in (row for row, one in enumerate(matches) if not one.history):
        own, thing = _borne_out(looks[row]), stood.get(row)
        if thing and thing not in taken and any(look.presence == "absent" for look in own.values()):
            taken.add(thing)
            found[row] = replace(matches[row], history=thing)
        else:
            found[row] = replace(matches[row], looks=own)
    return found


def _is_lost(history: History, drive: int) -> bool:
    last = max(history.looks)
    return last < drive and history.looks[last].presence == "not_seen"


def _borne_out(looks: Mapping[int, Look]) -> Mapping[int, Look]:
    """A spot counts as empty only if half of the drives since show it so.

    Otherwise each further drive would be one more chance to call a present asset gone.
    """
    since = [*dropwhile(lambda look: look.presence != "absent", looks.values())]
    if 2 * sum(look.presence == "absent" for look in since) >= len(since):
        return looks
    return {drive: Look("not_seen", look.view) for drive, look in looks.items()}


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


def of_interest(
    histories: Sequence[History], matches: Sequence[Matched], plane: Plane | None
) -> list[History]:
    """Those that changed, and those that are of the register's kinds or may be taken for them.

    The pole of a sign is no asset of its own, unless the register lists it.
    """
    kinds = set[str]().union(*(alike(kind) for kind in {one.kind for one in matches} if kind))
    wanted = {one for one in histories if one.kind in kinds}
    if plane and "pole" in kinds:
        poles = [one for one in wanted if one.kind == "pole"]
        carried = [one for one in histories if one.kind in _ON_POLES]
        for drive in {drive for one in poles for drive in one.things}:
            shapes = (_placed_by(drive, some, plane) for some in (poles, carried))
            wanted -= {poles[n] for n, *_ in _within(next(shapes), next(shapes), _ONE_POLE_M)}
    wanted.update(filter(None, (one.history or one.stray for one in matches)))
    return [one for one in histories if one.events or one in wanted]


def _placed_by(drive: int, histories: Sequence[History], plane: Plane) -> Shapes:
    shapes = [_shape(one.things.get(drive)) for one in histories]
    return _in_metres(np.array(shapes, object), plane)


def _way(drives: Sequence[Pass]) -> shapely.STRtree:
    return shapely.STRtree(shapely.points(np.vstack([one.points[one.placed] for one in drives])))


def _shape(thing: Thing | None) -> shapely.Geometry | None:
    if not (points := [(lon, lat) for lat, lon in thing.line] if thing else []):
        return None
    return shapely.Point(points[0]) if len(points) == 1 else shapely.LineString(points)


def _in_metres(shapes: Shapes, plane: Plane) -> Shapes:
    return np.asarray(shapely.transform(shapes, lambda xy: plane.metres(xy[:, 1], xy[:, 0])))


def _middle(shape: shapely.Geometry) -> shapely.Point:
    is_line = shapely.get_dimensions(shape) == 1
    return shape.interpolate(0.5, normalized=True) if is_line else shape.point_on_surface()


def _within(assets: Shapes, things: Shapes, reach_m: float) -> list[tuple[int, int, float]]:
    """Each asset and thing that near each other, with their distance."""
    asset, thing = shapely.STRtree(things).query(assets, "dwithin", distance=reach_m)
    metres = shapely.distance(assets[asset], things[thing])
    return list(zip(asset.tolist(), thing.tolist(), metres.tolist(), strict=True))


def _learned(
    meant: Mapping[str, str | None],
    words: NDArray[np.object_],
    assets: Shapes,
    placed: Sequence[Shapes],
    histories: Sequence[History],
) -> dict[str, str]:
    """Unknown words, such as a code, mean the kind that most of their assets stand by."""
    near = {
        (asset, histories[thing].kind)
        for things in placed
        for asset, thing, _ in _within(assets, things, _NEAR_M)
        if words[asset] and not meant[words[asset]] and histories[thing].confidence >= LIKELY_FROM
    }
    votes, totals = Counter((words[asset], kind) for asset, kind in sorted(near)), Counter(words)
    return {
        text: kind
        for (text, kind), agreeing in reversed(votes.most_common())
        if agreeing >= max(FEWEST_AGREEING, 0.7 * totals[text])
    }


def _lined_up(
    assets: Shapes, kinds: Sequence[str | None], things: Shapes, histories: Sequence[History]
) -> _Lined:
    """Each asset moved by what its neighbours agree that a drive is off from the register."""
    offsets = defaultdict[int, list[Array]](list)
    for asset, thing, _ in _within(assets, things, FURTHEST_SHIFT_M):
        both = assets[asset], things[thing]
        if kinds[asset] == histories[thing].kind and not shapely.get_dimensions(both).any():
            offsets[asset].append(np.diff(shapely.get_coordinates(both), axis=0)[0])
    moved, lined_up = assets.copy(), np.zeros(len(assets), bool)
    if len(voters := list(offsets)) >= FEWEST_AGREEING:
        points = shapely.get_coordinates(shapely.centroid(assets))
        _, near = KDTree(points[voters]).query(
            points, NEIGHBOURS, distance_upper_bound=NEIGHBOURHOOD_M
        )
        for asset, row in enumerate(near):
            shift = _agreed([offsets[voters[n]] for n in row if n < len(voters)])
            if shift is not None:
                moved[asset], lined_up[asset] = (
                    shapely.affinity.translate(assets[asset], *shift),
                    True,
                )
    return _Lined(moved, lined_up, things)


def _agreed(offsets: Sequence[Sequence[Array]]) -> Array | None:
    """The shift that most assets have among their `offsets` to things. A small one is preferred."""
    if len(offsets) < FEWEST_AGREEING:
        return None
    every, starts = np.vstack(offsets), np.cumsum([0, *map(len, offsets)])[:-1]
    tried = np.vstack([np.zeros(2), every])
    near = np.linalg.norm(tried[:, None] - every, axis=2) < _NEAR_M
    support = np.logical_or.reduceat(near, starts, axis=1).sum(axis=1)
    best = support.argmax() if support.max() >= support[0] + FEWEST_AGREEING - 1 else 0
    if support[best] < max(FEWEST_AGREEING, len(offsets) / 2):
        return None
    return np.asarray(every[near[best]].mean(axis=0))


def _costs(
    lined: Sequence[_Lined], kinds: Sequence[str | None], histories: Sequence[History]
) -> dict[tuple[int, int], float]:
    """Of each asset and thing that may be one. Their distance is averaged over the drives."""
    shares = defaultdict[tuple[int, int], list[float]](list)
    for drive, one in enumerate(lined):
        for asset, thing, metres in _within(one.assets, one.things, FURTHEST_SHIFT_M):
            error_m = histories[thing].things[drive].error_m or 0
            if error_m > VAGUEST_M:
                continue
            # Most of that error is the track's, which lining up takes out.
            reach_m = _NEAR_M + error_m * (_OWN_SHARE if one.lined_up[asset] else 1)
            shares[asset, thing].append(metres / min(reach_m, FURTHEST_M))
    costs = {
        (asset, thing): fmean(own) ** 2 + _unlikeness(kinds[asset], histories[thing])
        for (asset, thing), own in shares.items()
    }
    return {pair: cost for pair, cost in costs.items() if cost < 1}


def _unlikeness(kind: str | None, history: History) -> float:
    penalty = _NOT_STANDING * (not history.stands) + _DOUBT * (1 - history.confidence)
    if kind in {thing.kind for thing in history.things.values()}:
        return penalty
    # No asset is gone because something else has gone, and a bare pole does not show a sign.
    is_bare = history.kind == "pole" and kind in _ON_POLES
    may_be = kind and history.kind in alike(kind) and history.stands and not is_bare
    return penalty + _OTHER_KIND if may_be and kind not in _OFTEN_REPLACED else np.inf


def _strays(
    lined: Sequence[_Lined],
    kinds: Sequence[str | None],
    histories: Sequence[History],
    chosen: Mapping[int, int],
) -> dict[int, History]:
    """For an asset with no thing, the nearest free one of its kind that a track's error allows."""
    taken = set(chosen.values())
    near = [
        (metres, asset, thing)
        for one in lined
        for asset, thing, metres in _within(one.assets, one.things, FURTHEST_SHIFT_M)
        if not (asset in chosen or thing in taken)
        and (metres < FURTHEST_M or not one.lined_up[asset])
        and histories[thing].kind == kinds[asset]
        and histories[thing].stands
    ]
    return {asset: histories[thing] for _, asset, thing in sorted(near, reverse=True)}


def _rivals(assets: Shapes, kinds: Sequence[str | None]) -> list[list[int]]:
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
