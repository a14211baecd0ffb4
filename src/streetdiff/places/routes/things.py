"""The things of one pass: boxes followed from frame to frame, and placed where their rays meet."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.special import expit, softmax

from streetdiff.detect.default.things import areas
from streetdiff.detect.detection import Surface
from streetdiff.detect.kinds import LASTING_KINDS
from streetdiff.drives.tracks import Array, Plane
from streetdiff.engine.stage import content_key
from streetdiff.imagery.pixels import Floats
from streetdiff.places.routes.depth import NEARNESS, Depth, nearness_of
from streetdiff.places.routes.features import SUSPECTS, as_bytes, scale_of, unit
from streetdiff.places.routes.findings import Box, Sighting, Thing
from streetdiff.places.routes.matches import Indices, Motion, View
from streetdiff.places.routes.poses import Pose

LONGEST_GAP = 2
"""In frames: from one sighting of a thing to the next."""
LEAST_OVERLAP, LEAST_LINK = 0.3, 1.05
"""Two boxes show one thing if they overlap so much, and overlap and likeness add up to this."""
DEPTH_POWER, FURNITURE_POWER, OTHER_SORT = 0.1, 0.3, 0.4
"""An overlap is discounted by this power of the odds of its nearness. Furniture is followed with
that much more, or a row of lamps would be one far lamp, and loses so much as a box of another sort.
The last two and ASTRAY were chosen on London's `works` and `shops`."""
RANGES_M = np.geomspace(200, 2, 160)
"""Where along its best ray a thing is sought."""
LOGIT_SCALE = 1.5
"""By which OWL-ViT's logits become the log-odds of one kind against another."""
MOST_COUNTED = 5
"""More sightings than this make a thing no surer."""
SCALE_SHARE, UNKNOWN_LENS_SHARE = 0.05, 0.15
"""Of the range, as standard deviations: from the baseline's length, and from a guessed lens."""
RADIUS_95 = 2.45
"""The radius that holds 95% of a round normal distribution, in standard deviations."""

LONG_KINDS = (
    "scaffolding",
    "construction site",
    "hoarding",
    "fence",
    "wall",
    "barrier",
    "cycle lane",
)
LINE_STEP_M, LINE_REACH_M = 5.0, 35.0
"""Between the points of a line; and how far from a camera it is traced."""
TRACED_SHARE = 0.25
"""The standard deviation of a line's range, as a share of it: that of the ground at its foot."""
FLAT_KINDS = ("crossing", "cycle lane", "road marking")

USUAL_M = {
    "pole": (np.nan, 7.0),
    "traffic light": (1.2, 3.5),
    "traffic sign": (0.8, 3.2),
    "bollard": (1.1, np.nan),
    "bin": (1.3, np.nan),
    "post box": (1.6, np.nan),
    "utility box": (1.5, np.nan),
    "fire hydrant": (0.9, np.nan),
    "traffic cone": (0.8, np.nan),
    "bicycle rack": (1.0, np.nan),
    "bench": (1.0, np.nan),
}
"""For street furniture: the height of its box, and that of its top above the ground, where those
tell its range. Its patches often do not, since a thin thing gets the depth of what is behind it."""
USUAL_SHARE, DEPTH_DOUBT = 0.3, 0.01
"""The standard deviation of the logarithm of such a height; and the least probability that its
patches leave to any nearness."""
ASTRAY = 0.05
"""The sideways error of one camera's place from another's, as a share of their distance. It is
allowed for where a usual size can settle what the bearings then leave open."""


@dataclass(frozen=True, eq=False)
class Posed:
    """A frame with its pose and depth, and the boxes in it that may hold lasting things."""

    index: int
    digest: str
    view: View
    pose: Pose
    depth: Depth

    @cached_property
    def boxes(self) -> Floats:
        features = self.view.features
        return features.boxes[: len(features.groups) + SUSPECTS * scale_of(self.view.camera)]

    @cached_property
    def groups(self) -> Indices:
        """For each box: the number of its map of temporary things, or -1 for one of OWL-ViT's."""
        groups = self.view.features.groups.astype(int)
        return np.append(groups, np.full(len(self.boxes) - len(groups), -1))

    @cached_property
    def temporary(self) -> Floats:
        """Boxes × patches: each box's own map. That of one of OWL-ViT's is flat."""
        maps = self.view.features.temporary
        return maps.reshape(-1, maps.shape[2]).T[self.groups] * (self.groups >= 0)[:, None]

    @cached_property
    def cores(self) -> Floats:
        """Boxes × patches: weights that add up to 1, and are highest on what a box holds."""
        features, (start, end) = self.view.features, np.split(self.boxes, 2, axis=1)
        inner = np.hstack([start + (end - start) / 5, end - (end - start) / 5])
        kinds = features.logits[: len(inner), : len(LASTING_KINDS)].argmax(axis=1)
        flat = np.isin(np.take(LASTING_KINDS, kinds), FLAT_KINDS)[:, None]
        solid = 1.1 - features.surface(Surface.SKY) - ~flat * features.surface(Surface.GROUND)
        weights = (features.covers(self.boxes) ** 2 + 2 * features.covers(inner)) * solid
        weights = weights * np.exp(self.temporary / 2) + 1e-12
        return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)

    @cached_property
    def furniture(self) -> Floats:
        """USUAL_M × boxes: the probability of being of each of those kinds.

        It is 0 for a site, and for a box that more likely holds something else.
        """
        logits = self.view.features.logits[: len(self.boxes), : len(LASTING_KINDS)]
        shares = softmax(2 * LOGIT_SCALE * logits.T, axis=0)[[*map(LASTING_KINDS.index, USUAL_M)]]
        return np.asarray(shares * (shares.sum(axis=0) > 0.5) * (self.groups < 0))

    @cached_property
    def odds(self) -> Floats:
        """Boxes × NEARNESS: the probability of each, by its patches and its kind's usual size."""
        by_patches, top, bottom = self.cores @ self.depth.odds, *self.outlines.swapaxes(0, 1)[1::2]
        tall_m = np.linalg.norm(top - bottom, axis=1)[:, None] / NEARNESS
        top_m = self.pose.height_m - self.in_world(top)[:, 1:2] / NEARNESS
        usual_m = np.transpose([*USUAL_M.values()])[..., None, None]
        misfits = np.log(np.stack([tall_m, top_m])[:, None].clip(0.1) / usual_m) / USUAL_SHARE
        # Student's t, since some signs are three times the size of others.
        by_kind = (by_patches + DEPTH_DOUBT) / (1 + np.nansum(misfits**2, axis=0) / 6) ** 4
        by_kind *= (self.furniture / by_kind.sum(axis=2))[..., None]
        others = 1 - self.furniture.sum(axis=0).clip(max=1)
        return np.asarray(by_kind.sum(axis=0) + others[:, None] * by_patches, np.float32)

    @cached_property
    def looks(self) -> Floats:
        """For each box, a unit vector of both networks' features."""
        features = self.view.features
        both = [unit(self.cores @ features.flat), features.vectors[: len(self.boxes)]]
        return unit(np.hstack(both))

    @cached_property
    def outlines(self) -> Array:
        """Boxes × 5 rays: to the middle of the left, top, right and bottom edge, and the centre."""
        left, top, right, bottom = self.boxes.T
        across, down = (left + right) / 2, (top + bottom) / 2
        places = [(left, down), (across, top), (right, down), (across, bottom), (across, down)]
        return self.view.rays(np.transpose(places, (2, 0, 1)))

    @cached_property
    def cut(self) -> NDArray[np.bool_]:
        """Whether each box reaches the frame's side."""
        return np.asarray((self.boxes[:, 0] < 0.01) | (self.boxes[:, 2] > 0.99))

    def carried(self, other: View, motion: Motion) -> Array:
        """Boxes × NEARNESS × 4: where each would be in another frame."""
        places, _ = other.places(motion.seen(self.outlines[:, None], NEARNESS[:, None]))
        columns, rows = places[..., 0], places[..., 1]
        if other.camera.wraps:
            columns = columns - (columns - columns[..., 4:]).round()
        return np.stack([columns.min(-1), rows.min(-1), columns.max(-1), rows.max(-1)], axis=-1)

    def overlaps(
        self, carried: Array, other: View, boxes: Floats, power: float | Floats = DEPTH_POWER
    ) -> Floats:
        """Own × other boxes: their overlap, at the best nearness that is not unlikely."""
        margin = np.r_[-0.5, -0.5, 0.5, 0.5] / np.tile(other.features.shape[::-1], 2)
        own, theirs = ((one.clip(0, 1) + margin).astype(np.float32) for one in (carried, boxes))
        # Axis by axis, which is several times quicker for so many.
        width, height = (
            (
                np.minimum(own[..., n + 2, None], theirs[:, n + 2])
                - np.maximum(own[..., n, None], theirs[:, n])
            ).clip(0)
            for n in (0, 1)
        )
        shared = width * height / (areas(own)[..., None] + areas(theirs) - width * height)
        likely = (self.odds / self.odds.max(axis=1, keepdims=True) + 0.002) ** power
        return np.asarray((shared * likely[..., None]).max(axis=1))

    def in_world(self, rays: NDArray[Any]) -> Array:
        return np.asarray(rays @ self._turn.T)

    @cached_property
    def _turn(self) -> Array:
        return np.asarray(self.pose.rotation.as_matrix())


@dataclass(frozen=True)
class Followed:
    """A thing, with what only the method needs of it."""

    thing: Thing
    """As OWL-ViT names it. Its confidence is that it is a lasting thing of any kind."""
    is_site: bool
    """Whether it was found in the maps of temporary things, and not by OWL-ViT."""
    numbers: tuple[int, ...]
    """Of its box in each sighting's frame."""
    footprint: tuple[tuple[float, float], ...]
    """East and north: along a long thing, or along the part of its ray where another may stand."""
    width_m: float
    """Around the footprint."""
    logits: tuple[float, ...]
    """OWL-ViT's, for each of LABELS."""
    traits: Mapping[str, float]
    """The evidence that its own pass gives."""


Track = list[tuple[Posed, int]]
"""Frames in order, each with the number of a box."""


def follow(frames: Iterable[Posed]) -> Iterator[Track]:
    """Every box of consecutive frames, each in one track. Tracks come as they end."""
    going: list[Track] = []
    for frame in frames:
        free = np.ones(len(frame.boxes), bool)
        for gap in range(1, LONGEST_GAP + 1):
            waiting = [track for track in going if track[-1][0].index == frame.index - gap]
            if not (waiting and free.any()):
                continue
            links = _links(waiting[0][-1][0], frame)[[track[-1][1] for track in waiting]] * free
            for row, number in zip(*linear_sum_assignment(links, maximize=True), strict=True):
                if links[row, number] > 0:
                    waiting[row].append((frame, int(number)))
                    free[number] = False
        going += [[(frame, int(number))] for number in np.flatnonzero(free)]
        yield from (track for track in going if track[-1][0].index <= frame.index - LONGEST_GAP)
        going = [track for track in going if track[-1][0].index > frame.index - LONGEST_GAP]
    yield from going


def _links(first: Posed, second: Posed) -> Floats:
    """For every two boxes: above 0 if they may show one thing, and higher the likelier."""
    carried = first.carried(second.view, first.pose.motion_to(second.pose))
    furniture = first.furniture.sum(axis=0)[:, None]
    power = DEPTH_POWER + FURNITURE_POWER * furniture
    overlaps = first.overlaps(carried, second.view, second.boxes, power)
    links = overlaps + first.looks @ second.looks.T - LEAST_LINK
    links -= OTHER_SORT * np.abs(furniture - second.furniture.sum(axis=0))
    possible = (overlaps > LEAST_OVERLAP) & (first.groups[:, None] == second.groups)
    return np.asarray(links.clip(0) * possible)


def placed(track: Track, plane: Plane | None, lens_known: bool) -> Followed:
    logits = np.array([frame.view.features.logits[n] for frame, n in track])
    patches = np.array([1 / (frame.cores[n] ** 2).sum() for frame, n in track])
    sure = expit(2 * (logits[:, : len(LASTING_KINDS)].max(axis=1) + 1))
    peaks = np.array([frame.cores[n] @ frame.temporary[n] for frame, n in track])
    if is_site := bool(track[0][0].groups[track[0][1]] >= 0):
        sure = expit(peaks)
    merits = sure * np.sqrt(patches) * np.array([1 - frame.cut[n] / 2 for frame, n in track])
    order = np.argsort(-merits, kind="stable")
    track, logits, sure = [track[n] for n in order], logits[order], sure[order]
    weights = merits[order] / merits.sum()
    (best, number), mean = track[0], weights @ logits
    kind = LASTING_KINDS[mean[: len(LASTING_KINDS)].argmax()]
    range_m, spread_m = _range_m(track)
    point = best.pose.position + range_m * best.in_world(best.outlines[number, 4])
    width_m = range_m * np.linalg.norm(best.outlines[number, 0] - best.outlines[number, 2])
    line = line_through(_traced(track)) if kind in LONG_KINDS else []
    if line:
        # Each frame shows another part of a long thing, so the rays to its middle never meet.
        range_m = min(float(np.linalg.norm(at - best.pose.point)) for at in line)
        spread_m, width_m = TRACED_SHARE * range_m, 0.0
    error_m = None
    if best.pose.error_m is not None:
        share = SCALE_SHARE if lens_known else UNKNOWN_LENS_SHARE
        along_m = np.linalg.norm([spread_m, share * range_m, width_m / 4])
        error_m = round(float(np.hypot(RADIUS_95 * best.pose.error_m, 1.96 * along_m)), 1)
    sightings = tuple(Sighting(frame.index, as_box(frame.boxes[n])) for frame, n in track)
    thing = Thing(
        id=content_key(best.digest, sightings[0].box)[:12],
        kind=kind,
        confidence=round(float(1 - np.prod(1 - sure[:3])), 3),
        line=tuple(map(plane.degrees, line or [point[::2]])) if plane and error_m else (),
        error_m=error_m,
        triangulated=bool(len(track) > 1 and spread_m < range_m / 3),
        sightings=sightings,
        appearance=as_bytes(weights @ np.array([frame.looks[n] for frame, n in track])).tobytes(),
    )

    def under_boxes(layers: Iterable[Floats]) -> float:
        return float(
            weights
            @ [frame.cores[n] @ layer for (frame, n), layer in zip(track, layers, strict=True)]
        )

    features = [frame.view.features for frame, _ in track]
    traits = {
        "sightings": float(np.log(min(len(track), MOST_COUNTED))),
        "built": under_boxes(one.surface(Surface.BUILT) for one in features),
        "in_traffic": under_boxes(one.traffic.ravel() for one in features),
        "peak": float(peaks.max()),
    }
    doubt = min(spread_m, range_m / 2) * unit(point[::2] - best.pose.point)
    footprint = line or [point[::2] - doubt, point[::2] + doubt]
    return Followed(
        thing,
        is_site,
        tuple(n for _, n in track),
        tuple((float(east), float(north)) for east, north in footprint),
        float(width_m),
        tuple(mean.round(2).tolist()),
        traits,
    )


def as_box(corners: NDArray[Any]) -> Box:
    left, top, right, bottom = (round(float(one), 4) for one in corners.clip(0, 1))
    return left, top, right, bottom


def _range_m(track: Track) -> tuple[float, float]:
    """From the first sighting's camera, and its standard deviation. The other sightings' bearings
    and sizes have a say, and so does each frame's depth."""
    best, number = track[0]
    points = best.pose.position + RANGES_M[:, None] * best.in_world(best.outlines[number, 4])
    tall = np.linalg.norm(best.outlines[number, 1] - best.outlines[number, 3]) * RANGES_M
    log_odds, astray = np.zeros(len(RANGES_M)), ASTRAY * best.furniture[:, number].sum()
    for frame, n in track:
        towards = points - frame.pose.position
        ranges_m = np.linalg.norm(towards, axis=1)
        log_odds += np.log(np.interp(1 / ranges_m, NEARNESS, frame.odds[n]) + 0.005) / np.sqrt(
            len(track)
        )
        width, height = np.linalg.norm(frame.outlines[n, :2] - frame.outlines[n, 2:4], axis=1)
        share = 0.5 if frame.cut[n] or best.cut[number] else 0.1
        misses = np.linalg.norm(unit(towards) - frame.in_world(frame.outlines[n, 4]), axis=1)
        astray_rad = astray * np.linalg.norm(frame.pose.point - best.pose.point) / ranges_m
        error_rad = frame.view.patch_rad / 4 + share * np.sqrt(width * height) + astray_rad
        log_odds -= 2 * np.log1p((misses / error_rad) ** 2 / 2)
        log_odds -= np.log1p((np.log(tall / ranges_m / height) / 0.3) ** 2)
    below = softmax(log_odds).cumsum()
    far, middle, near = np.interp([0.16, 0.5, 0.84], below, RANGES_M)
    return float(middle), float(far - near) / 2


def _traced(track: Track) -> Array:
    """East and north of the patches in a thing's boxes that are near enough to be placed."""
    points = []
    for frame, n in track:
        (inside,) = np.nonzero(frame.cores[n] > frame.cores[n].max() / 4)
        nearness, _ = nearness_of(frame.depth.odds[inside])
        near = nearness > 1 / LINE_REACH_M
        rays = frame.in_world(frame.view.patch_rays[inside[near]])
        points.append(frame.pose.point + rays[:, ::2] / nearness[near, None])
    return np.vstack(points)


def line_through(points: Array, outliers: float = 0.05) -> Sequence[Array]:
    """A smooth line along a cloud of points. Empty if the cloud is shorter than a step."""
    if len(points) < 2:
        return []
    centre = np.median(points, axis=0)
    axes = np.linalg.svd(points - centre, full_matrices=False)[2]
    along, across = axes @ (points - centre).T
    first, last = np.quantile(along, (outliers, 1 - outliers), method="nearest")
    if last - first < LINE_STEP_M:
        return []
    stops = np.linspace(first, last, round((last - first) / LINE_STEP_M / 2) + 2)
    weights = 1 / (1 + ((along - stops[:, None]) / LINE_STEP_M) ** 2)
    sides = [np.quantile(across, 0.5, weights=row, method="inverted_cdf") for row in weights]
    return list(centre + np.column_stack([stops, sides]) @ axes)
