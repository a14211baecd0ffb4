"""An unknown lens, and the way that the camera faces, from the frames of a drive.

Keypoints are matched across a few triples of frames, and each triple is posed by itself. The poses
give the facing, and are the start of `self_calibration`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

from streetdiff.drives.self_calibration import Bundle, calibrated
from streetdiff.drives.tracks import Array
from streetdiff.engine import running
from streetdiff.engine.stage import Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.keypoints import find_keypoints, mutual_matches
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import Floats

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


@dataclass(frozen=True)
class Estimate:
    lens: Camera | None = None
    """Level, and with no heading. None if it was not sought, or if the frames leave it open."""
    focal_error: float = np.inf
    """The standard error, as a share of the focal length."""
    facing_deg: float = np.nan
    """Clockwise from the direction of travel."""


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
    turns_deg = [abs((courses_deg[c] - courses_deg[a] + 180) % 360 - 180) for a, _, c in triples]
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
        guess, (camera, error) = camera, calibrated(bundles, camera, usual_focal, _NOISE_PX * pixel)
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
