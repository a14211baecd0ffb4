"""Virtual views: rendering one, carrying masks back out of it, and choosing those of a pair."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from streetdiff.engine.stage import content_key
from streetdiff.imagery.cameras import Camera, Coordinates, Rays, focal_for
from streetdiff.imagery.keypoints import Keypoints, find_keypoints, mutual_matches
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, Rgb, resize, size_of

MIN_STEP_PX = 1.25
"""The source is shrunk by a whole factor while samples stay this far apart at the view's centre.
That leaves detail for the edges, where a pinhole magnifies."""
BLUR_PER_STEP = 0.45
"""The Gaussian that covers the rest of the step. At a step of 2 it erases one-pixel stripes."""
_PIXELS_AT_ONCE = 1 << 16  # Small enough for the processor's cache, whatever the image's size.


@dataclass(frozen=True)
class VirtualView:
    """The picture that `view` would have taken from where `source` was taken."""

    source: Picture
    camera: Camera
    view: Camera

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def digest(self) -> str:
        if self.view == self.camera:
            return self.source.digest
        return content_key("view", self.source.digest, self.camera, self.view)

    def load(self) -> Rgb:
        return render(self.source.load(), self.camera, self.view)


def render(pixels: Rgb, camera: Camera, view: Camera) -> Rgb:
    """What `view` sees of a photograph, antialiased. It is black outside the photograph."""
    camera = replace(camera, size=size_of(pixels))
    if view == camera:
        return pixels
    plan = _plan(camera, view)
    strips = [pixels[plan.rows, columns] for columns in plan.columns]
    window = strips[0] if len(strips) == 1 else np.hstack(strips)
    if plan.shrunk_size != size_of(window):
        window = resize(window, plan.shrunk_size)
    smooth = cv2.GaussianBlur(window, (3, 3), plan.blur_px) if plan.blur_px else window
    sampled = cv2.remap(
        smooth, plan.positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    if plan.unseen is not None:
        sampled[plan.unseen] = 0
    return np.asarray(sampled, np.uint8)


def share_outside(camera: Camera, view: Camera) -> float:
    """The share of `view` that `camera` does not cover."""
    columns, rows = ((np.arange(64) + 0.5) * side / 64 - 0.5 for side in view.size)
    return float(1 - camera.project(view.rays(columns, rows[:, None]))[2].mean())


def mask_on_source(
    labels: NDArray[np.uint8], view: Camera, camera: Camera, *, fill: int
) -> NDArray[np.uint8]:
    """Labels drawn on `view`, at any scale, as they lie on the photograph; `fill` elsewhere."""
    scale = np.divide(size_of(labels), view.size, dtype=np.float32)
    carried = np.full(camera.size[::-1], fill, np.uint8)
    for band, positions, seen in _bands(view, camera):
        if seen.any():
            scaled = (positions + 0.5) * scale - 0.5
            at = cv2.remap(labels, scaled, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
            carried[band][seen] = at[seen]
    width, height = camera.unpadded_size
    carried[height:] = carried[:, width:] = fill
    return carried


def box_on_source(
    box: tuple[float, float, float, float], view: Camera, camera: Camera
) -> tuple[int, int, int, int]:
    """The photograph's (left, top, right, bottom) around that box of `view`, ends excluded.

    A box across a panorama's seam runs past the right edge: take its columns modulo the width.
    """
    left, top, right, bottom = box
    across, down = np.linspace(left, right, 33) - 0.5, np.linspace(top, bottom, 33) - 0.5
    column, row, _ = camera.project(view.rays(across, down[:, None]))
    column, row = column + 0.5, (row + 0.5).clip(0, camera.size[1])
    width = camera.unpadded_size[0]
    if not camera.wraps:
        column = column.clip(0, width)
    elif np.ptp(column) > width / 2:
        column = np.where(column < width / 2, column + width, column)
    return round(column.min()), round(row.min()), round(column.max()), round(row.max())


def _bands(source: Camera, target: Camera) -> Iterator[tuple[slice, Floats, Mask]]:
    """Rows of `target`, where each of their pixels lies in `source`, and whether it does at all."""
    width, height = target.size
    columns, rows = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)
    band_height = max(1, _PIXELS_AT_ONCE // width)
    for top in range(0, height, band_height):
        band = slice(top, top + band_height)
        column, row, seen = source.project(target.rays(columns, rows[band, None]))
        column = column if source.wraps else column.clip(0, source.size[0] - 1)
        positions = np.dstack([column, row.clip(0, source.size[1] - 1)])
        yield band, positions.astype(np.float32, copy=False), seen


@dataclass(frozen=True)
class _Plan:
    """How to render one view: the window of the source to cut, filter and then sample."""

    rows: slice
    columns: tuple[slice, ...]
    """Several where the window crosses a panorama's seam."""
    shrunk_size: tuple[int, int]
    blur_px: float
    positions: Floats
    unseen: Mask | None


@lru_cache(maxsize=16)
def _plan(camera: Camera, view: Camera) -> _Plan:
    shape = view.size[::-1]
    positions, seen = np.empty((*shape, 2), np.float32), np.empty(shape, bool)
    for band, *found in _bands(camera, view):
        positions[band], seen[band] = found
    step_px = camera.pixels_per_radian / view.pixels_per_radian
    shrink = max(1, int(step_px / MIN_STEP_PX))
    width, height = camera.unpadded_size
    column, row = positions[..., 0], positions[..., 1]
    if camera.wraps:
        opposite = column[view.size[1] // 2, view.size[0] // 2] + width / 2
        column[:] = (column - opposite) % width + opposite
    left, right = _span(column, shrink, None if camera.wraps else width)
    top, bottom = _span(row, shrink, height)
    laps = range(left // width * width, right, width)
    columns = tuple(slice(max(left - lap, 0), min(right - lap, width)) for lap in laps)
    shrunk_size = math.ceil((right - left) / shrink), math.ceil((bottom - top) / shrink)
    column[:] = (column - left + 0.5) * (shrunk_size[0] / (right - left)) - 0.5
    row[:] = (row - top + 0.5) * (shrunk_size[1] / (bottom - top)) - 0.5
    blur_px = BLUR_PER_STEP * math.sqrt(max((step_px / shrink) ** 2 - 1, 0))
    unseen = None if seen.all() else ~seen
    return _Plan(slice(top, bottom), columns, shrunk_size, blur_px, positions, unseen)


def _span(positions: Floats, shrink: int, length: int | None) -> tuple[int, int]:
    """The pixels that `positions` and the filter touch, in whole blocks of `shrink`."""
    first = (math.floor(positions.min() / shrink) - 2) * shrink
    last = (math.ceil(positions.max() / shrink) + 3) * shrink
    return (first, last) if length is None else (max(first, 0), min(last, length))


# The views that two photographs share

WIDEST_DEG = 120.0
"""Beyond this a pinhole spends most of its pixels on the stretched corners."""
NARROWEST_DEG = 10.0
"""Less than this shows a part of one object, not a street."""


def common_view(
    cameras: Sequence[Camera], *, longest_side: int, within: Camera | None = None
) -> Camera | None:
    """The view of the largest solid angle inside all `cameras`, or None if they share too little.

    It is no finer than the coarsest camera. `within` is a view to stay inside, which gives the
    direction where all the cameras are panoramas.
    """
    limits = [*cameras, *([within] if within else [])]
    flat = [camera for camera in limits if not camera.is_panorama]
    facing = _towards_overlap(limits, Rotation.concatenate([c.rotation for c in flat]).mean())
    if facing is None:
        return None
    half_width, half_height = _largest_rectangle(limits, facing)
    if 2 * math.degrees(math.atan(min(half_width, half_height))) < NARROWEST_DEG:
        return None
    focal_px = min(
        longest_side / 2 / max(half_width, half_height),
        *(camera.pixels_per_radian for camera in cameras),
    )
    size = max(1, round(2 * focal_px * half_width)), max(1, round(2 * focal_px * half_height))
    hfov_deg = round(2 * math.degrees(math.atan(half_width)), 1)
    return Camera("perspective", size, focal_for(size, hfov_deg, "perspective")).turned_to(facing)


def _covered(cameras: Sequence[Camera], facing: Rotation, rays: Rays) -> NDArray[np.bool_]:
    world = facing.as_matrix() @ rays
    return np.asarray(np.all([camera.project(world)[2] for camera in cameras], axis=0))


def _towards_overlap(cameras: Sequence[Camera], facing: Rotation) -> Rotation | None:
    """`facing`, turned to the middle of what all the cameras see."""
    front = Camera("equirectangular", (360, 180), crop=(0.25, 1 / 6, 0.5, 2 / 3))
    rays = front.rays(np.arange(360.0), np.arange(180.0)[:, None]).reshape(3, -1)
    covered = _covered(cameras, facing, rays)
    if not covered.any():
        return None
    x, y, z = rays[:, covered].mean(axis=1)
    turn = [math.atan2(x, z), -math.atan2(y, math.hypot(x, z))]
    return facing * Rotation.from_euler("YX", turn)


def _largest_rectangle(cameras: Sequence[Camera], facing: Rotation) -> tuple[float, float]:
    """Half its width and height, on the plane one unit in front of `facing`."""
    angles = np.linspace(0, math.tau, 1440, endpoint=False)
    spokes = np.stack([np.cos(angles), np.sin(angles)])
    # Bisect along each spoke for the edge of what is covered.
    inner = np.zeros_like(angles)
    outer = math.tan(math.radians(WIDEST_DEG / 2)) / np.abs(spokes).max(axis=0)
    for _ in range(18):
        middle = (inner + outer) / 2
        covered = _covered(cameras, facing, np.vstack([spokes * middle, np.ones_like(middle)]))
        inner, outer = np.where(covered, middle, inner), np.where(covered, outer, middle)
    x, y = np.abs(spokes * inner)
    # A rectangle as high as an edge point is as wide as the nearest of the lower points allows.
    widths = np.where(y < 0.9999 * y[:, None], x, x.max()).min(axis=1)
    best = np.argmax(np.sin(np.arctan(widths)) * np.sin(np.arctan(y)))
    return float(widths[best]), float(y[best])


MIN_MATCHES = 15
"""Keypoints that must agree on a turn. By chance, 94 pairs of unrelated streets reached 8."""
AGREEMENT_DEG = 4.0
"""Wide enough for the parallax of distant buildings when the camera moved a few metres."""
MAX_TILT_DEG = 25.0
_FOCALS_TRIED = np.geomspace(0.35, 1.6, 25).round(3).tolist()
"""From an action camera to a 58 mm lens."""


def keypoints(pixels: Rgb, camera: Camera | None) -> Keypoints:
    """Those by which a photograph is turned to another."""
    side = 2048 if camera and camera.is_panorama else 800
    return find_keypoints(pixels, most=4000, longest_side=side)


def oriented(
    points: Keypoints, camera: Camera | None, reference_points: Keypoints, reference: Camera
) -> Camera | None:
    """`camera`, turned until its photograph lines up with the reference's; None if they do not.

    The stated heading plays no part, so a wrong one does no harm. Two panoramas differ only by a
    turn about the vertical. An unknown lens gets the focal length that fits best.
    """
    if camera and camera.is_panorama and not reference.is_panorama:
        flat = oriented(reference_points, reference, points, camera)
        return flat and camera.turned_to(reference.rotation * flat.rotation.inv() * camera.rotation)
    ours, theirs = mutual_matches(points.descriptors, reference_points.descriptors)
    targets = _unit(reference.rays(*reference_points.positions[theirs].T))
    if camera and camera.is_panorama:
        # The car, the mast and the logo below a panorama turn with the camera, not the street.
        street = targets[1] < math.sin(math.radians(20))
        ours, targets = ours[street], targets[:, street]
    if len(ours) < MIN_MATCHES:
        return None
    lenses = [camera] if camera else [Camera("perspective", points.size, f) for f in _FOCALS_TRIED]
    fits = [_fit(replace(c, heading_deg=0.0), points.positions[ours].T, targets) for c in lenses]
    turned, errors_deg = max(fits, key=lambda fit: _weights(fit[1], 1.0).sum())
    return turned if (errors_deg < AGREEMENT_DEG).sum() >= MIN_MATCHES else None


def _fit(camera: Camera, positions: Coordinates, targets: Rays) -> tuple[Camera, Coordinates]:
    """The camera at the turn that most matches vote for, and each match's error in degrees."""
    rays = _unit(camera.rays(*positions))
    yaws = np.arctan2(targets[0], targets[2]) - np.arctan2(rays[0], rays[2])
    tilts = np.arcsin(rays[1]) - np.arcsin(targets[1])
    votes = np.column_stack([yaws, tilts * (not camera.is_panorama)])
    votes = votes[np.abs(votes[:, 1]) < math.radians(MAX_TILT_DEG)]
    # A flat photograph tilts about its own axis, which here, at heading 0, is the world's x.
    turns = Rotation.from_euler("YX", np.vstack([votes[:: len(votes) // 200 + 1], [0, 0]]))
    support = _weights(_angles_deg(turns.as_matrix() @ rays, targets), AGREEMENT_DEG).sum(axis=1)
    turn = turns[int(support.argmax())]
    for scale_deg in np.geomspace(AGREEMENT_DEG, 2.0, 6):
        weights = _weights(_angles_deg(turn.as_matrix() @ rays, targets), scale_deg) + 1e-12
        if camera.is_panorama:
            turn = Rotation.from_euler("Y", np.angle(weights @ np.exp(1j * yaws)))
        else:
            turn = Rotation.from_matrix(_nearest_rotation((targets * weights) @ rays.T))
    return camera.turned_to(turn * camera.rotation), _angles_deg(turn.as_matrix() @ rays, targets)


def _nearest_rotation(matrix: Coordinates) -> Coordinates:
    left, _, right = np.linalg.svd(matrix)
    return np.asarray(left * [1, 1, np.linalg.det(left @ right)] @ right)


def _weights(errors_deg: Coordinates, scale_deg: float) -> Coordinates:
    return np.exp(-0.5 * (errors_deg / scale_deg) ** 2)


def _angles_deg(first: Rays, second: Rays) -> Coordinates:
    return np.asarray(np.degrees(np.arccos((first * second).sum(axis=-2).clip(-1, 1))))


def _unit(rays: Rays) -> Rays:
    return np.asarray(rays / np.linalg.norm(rays, axis=0))


RING = tuple(Camera.pinhole((1000, 700), 100, heading) for heading in (0, 90, 180, 270))
"""All the way round, with 10° of overlap so that parallax leaves no gap. It spans 40° above and
below the horizon, which leaves out the mast or logo at the nadir."""


@dataclass(frozen=True)
class SharedViews:
    before: Camera | None
    after: Camera | None
    """The cameras to render from, with their orientations settled."""
    views: tuple[Camera, ...]
    """Empty if the photographs have no common view."""
    refined: bool
    """Whether the images gave the orientation. Otherwise it rests on the stated headings."""


def can_share_views(before: Camera | None, after: Camera | None) -> bool:
    """Both lenses are known, or one is a panorama, against which the other can be measured."""
    known = [camera for camera in (before, after) if camera]
    return len(known) == 2 or any(camera.is_panorama for camera in known)


def shared_views(
    before: Rgb,
    before_camera: Camera | None,
    after: Rgb,
    after_camera: Camera | None,
    *,
    longest_side: int = 1024,
) -> SharedViews:
    """One view if either photograph is flat, and a ring of them for two panoramas."""
    sides = [(before, before_camera), (after, after_camera)]
    swapped = anchorage(before_camera) > anchorage(after_camera)
    (pixels, stated), (reference_pixels, reference) = sides[::-1] if swapped else sides
    if reference is None:
        return SharedViews(None, None, (), refined=False)
    seen = oriented(
        keypoints(pixels, stated), stated, keypoints(reference_pixels, reference), reference
    )
    turned = seen or as_stated(stated, reference)
    views: list[Camera | None] = []
    if turned:
        windows = RING if turned.is_panorama else [None]
        pair = [turned, reference]
        views = [common_view(pair, longest_side=longest_side, within=each) for each in windows]
    first, second = (reference, turned) if swapped else (turned, reference)
    return SharedViews(first, second, tuple(filter(None, views)), refined=seen is not None)


def anchorage(camera: Camera | None) -> tuple[bool, bool, bool]:
    """Higher for the better camera to hold still while others are turned to it."""
    if camera is None:
        return False, False, False
    return True, camera.is_panorama, camera.heading_deg is not None


def as_stated(camera: Camera | None, reference: Camera) -> Camera | None:
    """The orientation to assume where the images give none, if there is a reasonable one."""
    if camera is None or None not in (camera.heading_deg, reference.heading_deg):
        return camera
    if camera.is_panorama != reference.is_panorama:
        return None
    return replace(camera, heading_deg=reference.heading_deg)
