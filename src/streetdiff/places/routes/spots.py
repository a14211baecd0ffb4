"""What one pass shows at a bare spot, such as a row of an asset register."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from scipy.spatial import KDTree
from scipy.special import expit

from streetdiff.detect.default.things import areas, overlaps
from streetdiff.detect.detection import Surface
from streetdiff.detect.kinds import LASTING_KINDS
from streetdiff.drives.passes import Pass
from streetdiff.drives.tracks import Array
from streetdiff.places.asset_kinds import alike
from streetdiff.places.routes.depth import NEARNESS
from streetdiff.places.routes.findings import Answer, Sighting, Spot, Thing
from streetdiff.places.routes.poses import Pose
from streetdiff.places.routes.things import USUAL_M, Posed, as_box

NEAREST_M, FURTHEST_M = 3.0, 20.0
"""From a camera. A bin that is further away is too small to be missed."""
HEIGHTS_M = (0.3, 1.0, 1.7, 2.5)
"""At which a spot is looked at: from a bollard's middle to a sign's."""
IN_FRONT = 1.5
"""What is this many times nearer than a spot hides it."""
EMPTY_FROM = 0.65
"""The probability from which a spot is called empty. One clear view gives 0.6, and two 0.84."""
ONE_VIEW = 0.6
CLEAR_PX = 24
"""A view is less clear if the thing would be fewer pixels tall. One of no usual size is 1 m."""
OVERLOOKED = "pole"
"""Thin poles often get no box, so the lack of one does not show that a pole has gone."""
FAINT_LOGIT = -1.5
"""A box of the kind with this logit is as likely as not to hold one."""


@dataclass(frozen=True)
class _Look:
    view: Sighting
    clear: float
    """From 0 to 1: how much of the spot and of its margin shows."""
    suspect: float
    """The probability that a box there holds what is expected."""
    range_m: float


def answers_at(
    spots: Sequence[Spot],
    route: Pass,
    poses: Sequence[Pose],
    posed: Callable[[int], Posed],
    things: Iterable[Thing],
) -> list[Answer]:
    """`same` if one of `things` of the kinds stands there, and `empty` only from clear views."""
    (placed,) = np.nonzero([pose.error_m is not None for pose in poses])
    if route.plane is None or not (spots and len(placed)):
        return [Answer("not_seen", 1.0)] * len(spots)
    points = route.plane.metres(*np.transpose([(spot.lat, spot.lon) for spot in spots]))
    tree, nearest = shapely.STRtree(shapely.points(points)), dict[int, tuple[float, Thing]]()
    widest_m = max(spot.error_m for spot in spots)
    for thing in things:
        if thing.line and thing.error_m:
            corners = route.plane.metres(*np.transpose(thing.line))
            shape, own_m = (
                shapely.LineString([*corners, corners[-1] + 0.01]),
                min(thing.error_m, FURTHEST_M / 2),
            )
            for n in tree.query(shape, "dwithin", np.hypot(widest_m, own_m)).tolist():
                share = shape.distance(tree.geometries[n]) / np.hypot(spots[n].error_m, own_m)
                if share < nearest.get(n, (1,))[0] and thing.kind in _expected(spots[n]):
                    nearest[n] = share, thing
    answers = {
        n: Answer("same", thing.confidence, thing.sightings[0], thing.id)
        for n, (_, thing) in nearest.items()
    }
    near = KDTree([poses[n].point for n in placed.tolist()]).query_ball_point(
        points, FURTHEST_M, return_sorted=True
    )
    # In the order of the route, so that each frame is read once.
    for n in sorted(set(range(len(spots))) - set(answers), key=lambda n: near[n][:1]):
        looks = (_look(posed(frame), points[n], spots[n]) for frame in placed[near[n]].tolist())
        answers[n] = _answer([look for look in looks if look], spots[n])
    return [answers[n] for n in range(len(spots))]


def _expected(spot: Spot) -> Collection[str]:
    """A spot is not empty if what stands on it may only have been misnamed."""
    return alike(spot.kind) if spot.kind else LASTING_KINDS


def _look(frame: Posed, point: Array, spot: Spot) -> _Look | None:
    """None if the frame does not face the spot."""
    pose, features = frame.pose, frame.view.features
    range_m = float(np.linalg.norm(point - pose.point))
    if range_m < NEAREST_M:
        return None
    # The spot, and a ring as far out as it usually is from the truth.
    ring = (
        np.append(0, np.exp(2j * np.pi * np.arange(6) / 6))
        * np.hypot(spot.error_m / 2, pose.error_m or 0)
        / 2
    )
    east, north = (point - pose.point)[:, None, None] + np.array([ring.real, ring.imag])[..., None]
    towards = np.stack(
        np.broadcast_arrays(east, pose.height_m - np.array(HEIGHTS_M), north), axis=-1
    )
    places, shown = frame.view.places(towards @ pose.rotation.as_matrix())
    if not shown[0].any():
        return None
    patches = features.patch_at(places)
    moving = np.maximum(features.traffic.ravel(), features.surface(Surface.MOVER))[patches]
    standing = 1 - features.surface(Surface.GROUND, Surface.SKY)[patches]
    nearer = frame.depth.nearness[patches] * np.linalg.norm(towards, axis=-1) > IN_FRONT
    clear = (shown * (1 - np.maximum(moving, standing * nearer))).mean(axis=0).min()
    box = np.concatenate([places[shown].min(axis=0), places[shown].max(axis=0)]).astype(np.float32)
    tall_m = np.nan_to_num(USUAL_M.get(spot.kind or "", (1,))[0], nan=1)
    clear *= min(frame.view.camera.pixels_per_radian * tall_m / range_m / CLEAR_PX, 1)
    # A box has had no closer look, so its name may be further off than a thing's.
    boxes, expected = features.boxes, set[str]().union(*map(alike, _expected(spot)))
    inside = overlaps(boxes, box[None])[:, 0] > np.minimum(areas(boxes), areas(box)) / 4
    at_spot = frame.depth.odds[:, np.abs(np.log(NEARNESS * range_m)) < np.log(IN_FRONT)].sum(axis=1)
    covers = features.covers(boxes)
    there = covers @ at_spot / covers.sum(axis=1)
    logits = features.logits[:, [*map(LASTING_KINDS.index, expected)]].max(axis=1)
    suspect = (inside * (3 * there).clip(max=1) * expit(2 * (logits - FAINT_LOGIT))).max(initial=0)
    return _Look(Sighting(frame.index, as_box(box)), float(clear), float(suspect), range_m)


def _answer(looks: Sequence[_Look], spot: Spot) -> Answer:
    if not looks:
        return Answer("not_seen", 1.0)
    # Frames a few metres apart are hidden alike, so only the best three count.
    best = sorted(looks, key=lambda one: one.clear**2 / np.sqrt(one.range_m), reverse=True)[:3]
    clear = 1 - np.prod([1 - ONE_VIEW * one.clear**2 for one in best])
    empty = float(clear * (1 - np.mean([one.suspect for one in best])))
    if spot.kind == OVERLOOKED:
        empty = 0.0
    if empty >= EMPTY_FROM:
        return Answer("empty", round(empty, 3), best[0].view)
    return Answer("not_seen", round(1 - empty, 3), best[0].view)
