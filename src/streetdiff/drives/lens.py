"""An unknown lens, and the way that the camera faces, from the frames of a drive.

Keypoints are matched across a few triples of frames, and each triple is posed by itself, which
gives the facing. A bundle adjustment then fits them all with one lens.

The lens is r = f·tan(aθ)/a. Its flatness a² runs from 0 for a fisheye to 1 for a pinhole. Travel
shows its bend, (1 - a²)/f². Only a turn, a sway or a bump shows f itself.

Lengths in the picture are from its centre, in units of its longer side. Poses and points are in
those units too, so that they hardly change with the lens, and the fit takes few steps.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from streetdiff.drives.tracks import Array
from streetdiff.engine import running
from streetdiff.engine.stage import Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.keypoints import find_keypoints, mutual_matches
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import Floats
from streetdiff.panel.gates import heading_gap_deg

ASSUMED_HFOV_DEG = 75.0
"""Between a phone's lens and a dashcam's. It stands where the frames say too little."""
KNOWN_WITHIN = 0.15
"""An estimate is used if the standard error of its focal length is below this share."""
MOST_TRIPLES, FEW_TRIPLES = 24, 4
"""For a lens, and for the facing alone."""
SHORTEST_STEP_M = 2.0
KEYPOINTS_PX = 640

_NOISE_PX = 0.4
_FEWEST_MATCHES = 25
_MOST_POINTS = 150
_VERSION = 1

Triple: TypeAlias = tuple[PhotoFile, PhotoFile, PhotoFile]

FOCAL_PRIOR_SD = 0.35
"""Of the focal length's log: about 55° to 95° across, round 75°."""

_LOG_FOCALS, _FLATNESSES = np.mgrid[-1.5:0.7:0.005, -0.2:1.1:0.005]
_BENDS = (1 - _FLATNESSES) * np.exp(-2 * _LOG_FOCALS)
_FLATNESS_PRIOR = 1 + 5 * np.exp(-(((_FLATNESSES - 1) / 0.1) ** 2) / 2)
"""Phones are nearly pinholes, and action cameras and dashcams anything down to a fisheye."""
_LONGEST_STEP = 0.25
_UNSEEN_ERROR = 0.05
"""What all triples share, such as a lens of another shape, and no scatter among them shows."""


@dataclass(frozen=True)
class Estimate:
    lens: Camera | None = None
    """Level, and with no heading. None if it was not sought, or if the frames leave it open."""
    focal_error: float = np.inf
    """The standard error, as a share of the focal length."""
    facing_deg: float = np.nan
    """Clockwise from the direction of travel."""


class Bundle(NamedTuple):
    """One triple, in the axes of its middle frame."""

    seen: Array
    """Points × 3 frames × (x, y). Each is in the middle frame, and NaN in one that lacks it."""
    poses: Array
    """Of the first frame and the last: a rotation vector, then a translation."""
    nearness: Array
    """1 ÷ each point's distance."""


def estimate(
    pictures: Sequence[PhotoFile],
    along_m: Array,
    courses_deg: Array,
    camera: Camera,
    store: Store,
    *,
    lens_known: bool,
) -> Estimate:
    """`pictures` are flat frames in order, all of `camera`'s size. NaN courses are unknown.

    Unless the lens is known, `camera` is the pinhole of `ASSUMED_HFOV_DEG`.
    """
    starts = _starts(along_m, courses_deg, FEW_TRIPLES if lens_known else MOST_TRIPLES)
    triples = tuple((pictures[a], pictures[b], pictures[c]) for a, b, c in starts)
    level = Camera(camera.projection, camera.size, camera.focal, camera.k1, camera.k2)
    return running.run_one(_Calibrate(), (triples, level, lens_known), store)


def _starts(along_m: Array, courses_deg: Array, most: int) -> list[tuple[int, int, int]]:
    """Half where the track turns most, and the rest spread evenly."""
    following = [*np.searchsorted(along_m, along_m + SHORTEST_STEP_M).tolist(), len(along_m)]
    triples = [(a, b, following[b]) for a, b in enumerate(following[:-1])]
    triples = [one for one in triples if one[2] < len(along_m)]
    turns_deg = [heading_gap_deg(courses_deg[c], courses_deg[a]) for a, _, c in triples]
    sharpest = np.argsort(-np.nan_to_num(turns_deg), kind="stable")[: most // 2].tolist()
    others = np.setdiff1d(np.arange(len(triples)), sharpest)
    spread = [part[len(part) // 2] for part in np.array_split(others, most // 2) if len(part)]
    return [triples[number] for number in sorted([*sharpest, *spread])]


class _Calibrate(Stage[tuple[Sequence[Triple], Camera, bool], Estimate]):
    title = "Measuring the lens"
    value_type = Estimate

    def key(self, item: tuple[Sequence[Triple], Camera, bool]) -> str:
        return content_key("lens", _VERSION, [[p.digest for p in one] for one in item[0]], item[1:])

    def __call__(self, item: tuple[Sequence[Triple], Camera, bool]) -> Estimate:
        triples, camera, lens_known = item
        pixel = 1 / min(max(camera.size), KEYPOINTS_PX)
        matched = list(_matched(triples, pixel))
        if lens_known:
            return Estimate(facing_deg=_facing_deg(_posed(matched, camera, pixel)))
        return _estimated(matched, camera, pixel)


def _estimated(matched: Sequence[Array], camera: Camera, pixel: float) -> Estimate:
    """`camera` is the assumed one."""
    usual_focal, bundles = camera.focal, _posed(matched, camera, pixel)
    found = unknown = Estimate(facing_deg=_facing_deg(bundles))
    for _ in range(2):  # Posed through a better lens, a wide picture's corners are no outliers.
        if len(bundles) < 2:
            break
        guess, (camera, error) = (
            camera,
            _calibrated(bundles, camera, usual_focal, _NOISE_PX * pixel),
        )
        bundles = _posed(matched, camera, pixel)
        found = Estimate(camera, error, _facing_deg(bundles))
        if camera.projection == guess.projection and abs(camera.hfov_deg - guess.hfov_deg) < 3:
            break
    return found if found.focal_error < KNOWN_WITHIN else unknown


def _matched(triples: Sequence[Triple], pixel: float) -> Iterator[Array]:
    """For each triple: points × 3 frames × (x, y), from the centre in units of the longer side.

    Every point is in the middle frame. It is NaN in a frame that lacks it.
    """
    found: dict[PhotoFile, tuple[Array, Floats]] = {}
    for triple in triples:
        found = {one: found.get(one) or _keypoints(one) for one in triple}
        middle, descriptors = found[triple[1]]
        seen = np.full((len(middle), 3, 2), np.nan)
        seen[:, 1] = middle
        for view in (0, 2):
            ours, theirs = mutual_matches(descriptors, found[triple[view]][1])
            seen[ours, view] = found[triple[view]][0][theirs]
        # What stays put in the frame is a bonnet or a logo.
        seen[:, ::2][np.linalg.norm(seen - seen[:, 1:2], axis=2)[:, ::2] < pixel] = np.nan
        yield seen


def _keypoints(picture: PhotoFile) -> tuple[Array, Floats]:
    found = find_keypoints(picture.load(), most=1500, longest_side=KEYPOINTS_PX)
    return (found.positions - (np.array(found.size) - 1) / 2) / max(found.size), found.descriptors


def _posed(matched: Sequence[Array], camera: Camera, pixel: float) -> list[Bundle]:
    bundles = (_bundle(seen.copy(), camera, pixel / camera.focal) for seen in matched)
    return [bundle for bundle in bundles if bundle]


def _bundle(seen: Array, camera: Camera, pixel_rad: float) -> Bundle | None:
    """A first guess through `camera`, from the essential matrix of each step."""
    column, row = (seen * max(camera.size) + (np.array(camera.size) - 1) / 2).T
    x, y, z = camera.rays(column, row)
    flat = np.where(z > 0.15, [x / z, y / z], np.nan).T
    ahead = (z / np.sqrt(x * x + y * y + z * z))[1]
    poses, nearness = np.zeros((2, 6)), np.full((2, len(seen)), np.nan)
    for side, view in enumerate((0, 2)):
        (both,) = np.nonzero(~np.isnan(flat[:, [1, view], 0]).any(axis=1))
        if (step := _step(flat[both, 1], flat[both, view], pixel_rad)) is None:
            return None
        poses[side], nearness[side, both] = step
    shared = (nearness > 0.01).all(axis=0)
    if shared.sum() < 5:
        return None
    scale = np.median(nearness[1, shared] / nearness[0, shared])
    poses[1, 3:], nearness[1] = poses[1, 3:] * scale, nearness[1] / scale
    seen[:, ::2][np.isnan(nearness).T] = np.nan
    views = (~np.isnan(nearness)).sum(axis=0)
    kept = np.argsort(-views, kind="stable")[: min(_MOST_POINTS, np.count_nonzero(views))]
    return Bundle(seen[kept], poses, np.nanmean(nearness[:, kept], axis=0) * ahead[kept])


def _step(ours: Array, theirs: Array, pixel_rad: float) -> tuple[Array, Array] | None:
    """The other frame's pose, and each match's inverse depth, which is NaN for an outlier."""
    if len(ours) < _FEWEST_MATCHES:
        return None
    unit: Any = np.eye(3)
    essential, fit = cv2.findEssentialMat(ours, theirs, unit, cv2.USAC_DEFAULT, 0.999, pixel_rad)
    _, planar = cv2.findHomography(ours, theirs, cv2.USAC_FAST, pixel_rad, maxIters=100)
    # One plane, or a camera that only turned, fits many motions.
    if essential is None or fit.sum() < max(_FEWEST_MATCHES, 1.05 * np.sum(planar, initial=0)):
        return None
    _, rotation, travel, _ = cv2.recoverPose(essential[:3], ours, theirs, unit, mask=fit.copy())
    turned = np.insert(ours, 2, 1, axis=1) @ rotation.T
    rays = np.insert(theirs, 2, 1, axis=1)
    across, apart = np.cross(rays, np.ravel(travel)), np.cross(turned, rays)
    nearness = (across * apart).sum(axis=1) / ((across**2).sum(axis=1) + 1e-4)
    nearness[(np.ravel(fit) == 0) | (nearness < -0.02) | (nearness > 2)] = np.nan
    return np.append(Rotation.from_matrix(rotation).as_rotvec(), travel), nearness


def _facing_deg(bundles: Sequence[Bundle]) -> float:
    """The direction on which most triples agree, to a degree."""
    if len(bundles) < 2:
        return np.nan
    poses = np.array([bundle.poses for bundle in bundles])
    first, last = (
        -Rotation.from_rotvec(one[:, :3]).inv().apply(one[:, 3:]) for one in poses.swapaxes(0, 1)
    )
    right, _, ahead = (last - first).T
    facings = np.exp(-1j * np.arctan2(right, ahead))
    apart = np.abs(np.angle(facings / facings[:, None]))
    agreeing = apart[apart.sum(axis=1).argmin()] < np.radians(15)
    facing_deg = float(np.angle(facings[agreeing].sum(), deg=True).round())
    return facing_deg + 0.0 if agreeing.mean() > 0.5 else np.nan


def _calibrated(
    bundles: Sequence[Bundle], guess: Camera, usual_focal: float, noise: float
) -> tuple[Camera, float]:
    """The lens, and the standard error of its focal length as a share.

    `bundles` were posed through `guess`, which is `usual_focal`'s pinhole or an earlier result.
    """
    flatness = 3 * guess.k1 + (guess.projection == "perspective")
    lens = np.array([np.log(guess.focal), (1 - flatness) / guess.focal**2])
    fit, error = _Adjustment(bundles, lens, noise), np.inf
    fit.settle(5)
    for _ in range(4):
        equations = fit.linearised(np.zeros(len(bundles)))
        likeliest, error = _posterior(equations[2], fit.lens, usual_focal)
        step = likeliest - fit.lens
        fit.move(equations, step * min(1, _LONGEST_STEP / (abs(step[0]) + 1e-9)))
        if np.abs(step).max() < 0.01:
            break
        fit.settle(2)
    return _camera(fit.lens, guess.size), float(np.hypot(error, _UNSEEN_ERROR))


def _posterior(each: Array, lens: Array, usual_focal: float) -> tuple[Array, float]:
    """The mean lens and the focal length's error, from each triple's normal equations at `lens`."""
    informations, pulls = each[:, :2, :2], each[:, :2, 2]
    information, pull = informations.sum(axis=0), pulls.sum(axis=0)
    # Real frames err in ways that the model lacks, which shows in how far the triples disagree.
    covariance = np.linalg.inv(information + 1e-3 * np.eye(2))
    own = pulls - informations @ covariance @ pull
    shifts = np.linalg.solve(np.linalg.inv(covariance) - informations, own[..., None])[..., 0]
    spread = max(2.0, *((shifts**2).sum(axis=0) / np.diag(covariance)))
    away = np.array([_LOG_FOCALS - lens[0], _BENDS - lens[1]])
    misfit = (away * (np.tensordot(information, away, 1) + 2 * pull[:, None, None])).sum(axis=0)
    misfit = misfit / spread + ((_LOG_FOCALS - np.log(usual_focal)) / FOCAL_PRIOR_SD) ** 2
    weights = _FLATNESS_PRIOR * np.exp((misfit.min() - misfit) / 2)
    mean = np.array([np.average(one, weights=weights) for one in (_LOG_FOCALS, _BENDS)])
    return mean, float(np.sqrt(np.average((_LOG_FOCALS - mean[0]) ** 2, weights=weights)))


class _Adjustment:
    """Levenberg–Marquardt under a Cauchy loss. `lens` is the focal length's log, and the bend."""

    def __init__(self, bundles: Sequence[Bundle], lens: Array, noise: float) -> None:
        self.lens, self._noise = lens, noise
        self._seen = np.concatenate([bundle.seen for bundle in bundles])
        sizes = [len(bundle.seen) for bundle in bundles]
        self._triple = np.repeat(np.arange(len(sizes)), sizes)
        self._firsts = np.cumsum([0, *sizes[:-1]])
        self._poses = np.array([(bundle.poses * _scales(lens)).ravel() for bundle in bundles])
        nearness = np.concatenate([bundle.nearness for bundle in bundles])
        self._points = np.column_stack([self._seen[:, 1], nearness])

    def settle(self, steps: int) -> None:
        """Fit the poses and points to the lens as it is."""
        damping = np.full(len(self._poses), 1e-4)
        for _ in range(steps):
            damping *= np.where(self.move(self.linearised(damping), np.zeros(2)), 0.3, 30)

    def linearised(self, damping: Array) -> tuple[Array, Array, Array]:
        """How points follow poses, how poses follow the lens, and each triple's say on the lens."""
        now = self._misses(self.lens, self._poses, self._points)
        nudged = (
            self._misses(self.lens + by[:2], self._poses + by[2:14], self._points + by[14:])
            for by in 1e-6 * np.eye(17)
        )
        slopes = np.dstack([*((one - now) / 1e-6 for one in nudged), now])
        normal = slopes.swapaxes(1, 2) @ slopes / (1 + (now**2).sum(axis=1) / 4)[:, None, None]
        free = np.arange(2, 17)
        normal[:, free, free] += damping[self._triple, None] * normal[:, free, free] + 0.01
        by_point, reduced = _eliminated(normal, np.arange(14, 17))
        return by_point, *_eliminated(np.add.reduceat(reduced, self._firsts), np.arange(2, 14))

    def move(self, equations: tuple[Array, Array, Array], lens_step: Array) -> NDArray[np.bool_]:
        """The lens takes its step. Poses and points follow where that helps, which is returned."""
        by_point, by_pose, _ = equations
        self.lens = self.lens + lens_step
        step = np.tile([*lens_step, 1], (len(self._poses), 1))
        step = np.insert(step, [2] * 12, -np.einsum("tij,tj->ti", by_pose, step), axis=1)
        poses = self._poses + step[:, 2:14]
        points = self._points - np.einsum("pij,pj->pi", by_point, step[self._triple])
        moved, unmoved = self._losses(poses, points), self._losses(poses, self._points)
        points[unmoved < moved] = self._points[unmoved < moved]
        gains = self._losses(self._poses, self._points) - np.minimum(moved, unmoved)
        helps = np.add.reduceat(gains, self._firsts) > 0
        self._poses[helps] = poses[helps]
        self._points[helps[self._triple]] = points[helps[self._triple]]
        return np.asarray(helps)

    def _losses(self, poses: Array, points: Array) -> Array:
        return np.asarray(np.log1p((self._misses(self.lens, poses, points) ** 2).sum(axis=1) / 4))

    def _misses(self, lens: Array, poses: Array, points: Array) -> Array:
        poses = poses.reshape(-1, 2, 6) / _scales(lens)
        turns = Rotation.from_rotvec(poses[..., :3].reshape(-1, 3)).as_matrix().reshape(-1, 2, 3, 3)
        radius = np.hypot(points[:, :1], points[:, 1:2]) + 1e-12
        angle = _angle(radius, lens)
        rays = np.hstack([np.sin(angle) * points[:, :2] / radius, np.cos(angle)])
        rays = np.einsum("pvij,pj->pvi", turns[self._triple], rays)
        rays += poses[self._triple, :, 3:] * points[:, 2:, None]
        off_axis = np.hypot(rays[..., :1], rays[..., 1:2]) + 1e-12
        angles = np.arctan2(off_axis, rays[..., 2:].clip(0.05))
        drawn = np.insert(_radius(angles, lens) * rays[..., :2] / off_axis, 1, points[:, :2], 1)
        return np.where(np.isnan(self._seen), 0, drawn - self._seen).reshape(-1, 6) / self._noise


def _scales(lens: Array) -> Array:
    """From a pose to the picture's units: what is across the axis grows with the focal length."""
    return np.asarray(np.exp(lens[0] * np.array([1, 1, 0, 1, 1, 0])))


def _flatness(lens: Array) -> float:
    return float(1 - lens[1] * np.exp(2 * lens[0]))


def _radius(angle: Array, lens: Array) -> Array:
    root = np.sqrt(abs(flatness := _flatness(lens))) + 1e-9
    bent = np.tan((root * angle).clip(max=1.5)) if flatness > 0 else np.tanh(root * angle)
    return np.asarray(np.exp(lens[0]) * bent / root)


def _angle(radius: Array, lens: Array) -> Array:
    root = np.sqrt(abs(flatness := _flatness(lens))) + 1e-9
    bent = root * radius / np.exp(lens[0])
    return np.asarray((np.arctan(bent) if flatness > 0 else np.arctanh(bent.clip(max=0.99))) / root)


def _eliminated(normal: Array, gone: NDArray[np.intp]) -> tuple[Array, Array]:
    """How the unknowns `gone` follow from the rest of each system, and its Schur complement."""
    kept = np.setdiff1d(np.arange(normal.shape[1]), gone)
    theirs = normal[:, gone]
    following = np.asarray(np.linalg.solve(theirs[:, :, gone], theirs[:, :, kept]), float)
    return following, normal[:, kept][:, :, kept] - normal[:, kept][:, :, gone] @ following


def _camera(lens: Array, size: tuple[int, int]) -> Camera:
    """The same lens in OpenSfM's terms, fitted out to the corners."""
    radii = np.linspace(0, 1.05 * np.hypot(*size) / 2 / max(size))
    angles, focal, flat = _angle(radii, lens), float(np.exp(lens[0])), _flatness(lens) > 0.7
    plain = np.tan(angles) if flat else angles
    k1, k2 = np.linalg.lstsq(plain[:, None] ** [3, 5], radii / focal - plain)[0].round(4).tolist()
    return Camera("perspective" if flat else "fisheye", size, round(focal, 4), k1, k2)
