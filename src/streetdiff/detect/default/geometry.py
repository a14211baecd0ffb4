"""Where each patch of one photograph lies in the other, and whether the other shows it at all.

The matches give a relative pose: a point x appears at Hx + ρe, where H turns the camera, e is the
direction of travel, and ρ is the distance travelled over the point's depth. Matches tell ρ where
they are. Elsewhere it follows from the ground plane, since a thing is no nearer than its foot. So
what the other camera has driven past lands outside its frame, although nothing there matches.

The numbers here were chosen on neighbouring frames of London's passes, against their GPS.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import least_squares
from scipy.spatial.distance import cdist

from streetdiff.detect.default.flow import MIN_ANCHORS, Flow, Shape, positions
from streetdiff.detect.default.matching import Matches
from streetdiff.detect.detection import Surface

Array: TypeAlias = NDArray[np.floating]

FOCAL = 0.75
"""As a share of the longer side. H absorbs most of what this gets wrong."""
MATCH_ERROR = 0.8
"""In patches, across the epipolar line."""
POSE_SPREAD = np.array([0.1, 0.03, 0.12, 0.03, 0.6, 0.4, 0.2, 0.14, 0.7, 0.1])
"""The usual size of each of `_Pose.of`'s numbers. They settle what the matches leave open."""
FLAT_SHARE = 0.86, 0.95
"""Of the matches, that one homography explains: at most after a drive, at least from one spot."""
SHIFT_SUFFICES = 0.9
"""For a strip: the share of the pose's verified matches from which a plain shift is preferred."""
NEAR = 0.15
"""The nearness of a thing about seven camera heights away."""


@dataclass(frozen=True)
class Layout:
    """One photograph as a street: a ground plane, and things that stand on it."""

    nearness: Array
    """Rows × columns: the camera's height over the depth. The sky's is 0."""
    horizon: float
    """Its row."""

    @classmethod
    def of(cls, surfaces: torch.Tensor) -> Self:
        shown = surfaces.numpy() > 0.5
        sky, ground, mover = shown[[Surface.SKY, Surface.GROUND, Surface.MOVER]]
        rows, across = np.arange(len(sky))[:, None], ground.sum(axis=1)
        broad = np.flatnonzero((across >= 2) & (np.convolve(across, [1, 1, 1, 0, 0])[2:-2] >= 8))
        horizon = broad[0] - 1.5 if len(broad) else 0.8 * len(sky)
        ground &= rows > horizon

        def first_below(mask: NDArray[np.bool_]) -> NDArray[np.int_]:
            return np.minimum.accumulate(np.where(mask, rows, len(sky) + 1)[::-1])[::-1]

        foot, standing = first_below(ground), ~(sky | ground | mover)
        hidden = standing & (first_below(mover) < foot)
        drop = (foot - horizon - 0.5 * ~ground) * np.where(hidden, 0.5, 1)
        # Where the foot is behind a vehicle or below the frame, the neighbours know better.
        seen = np.where(hidden, 0.02, np.where(foot > len(sky), 0.3, 1)) * standing
        total, weight = (cv2.GaussianBlur(one, (0, 0), 2, sigmaY=1) for one in (drop * seen, seen))
        drop = np.where(standing, seen * drop + (1 - seen) * total / (weight + 1e-9), drop)
        return cls(~sky * (drop.clip(0) / (FOCAL * max(sky.shape)) + 0.01), float(horizon))

    @property
    def shape(self) -> Shape:
        return self.nearness.shape[0], self.nearness.shape[1]

    @cached_property
    def grid(self) -> Array:
        """The place of every patch, row by row."""
        return positions(self.shape).numpy()

    @property
    def is_strip(self) -> bool:
        """As wide as a slice of a panorama, of which no pinhole's pose tells what was passed."""
        return self.shape[1] > 3 * self.shape[0]

    @property
    def focal(self) -> float:
        return FOCAL * max(self.shape)

    @property
    def centre(self) -> Array:
        return np.subtract(self.shape[::-1], 1) / 2

    def rays(self, places: Array) -> Array:
        return np.column_stack([(places - self.centre) / self.focal, np.ones(len(places))])

    def places(self, rays: Array) -> Array:
        """What is beside or behind the camera lands far outside the frame."""
        on_plane = (rays[:, :2] / rays[:, 2:].clip(0.1)).clip(-3, 3)
        return np.asarray(on_plane * self.focal + self.centre)

    def patch_at(self, places: Array) -> NDArray[np.int_]:
        column, row = places.round().astype(int).T
        return np.asarray(np.ravel_multi_index((row, column), self.shape, mode="clip"))


@dataclass(frozen=True)
class Registration:
    """Of one photograph on the other."""

    flow: Flow
    travel: float
    """How far apart the cameras stood, in camera heights."""
    verified: float
    """The weight of all the matches that the flow explains."""
    agreement: float
    """Their share of all the matches."""


def register(own: Layout, other: Layout, matches: Matches, likeness: torch.Tensor) -> Registration:
    """`likeness` holds the cosine of every two of the photograph's own patches."""
    if len(matches.weights) < MIN_ANCHORS:
        return _frame_on_frame(own, other)
    nearby = (1 + cdist(own.grid, matches.own, "sqeuclidean") / 6) ** -2
    alike = np.exp(6 * (likeness.numpy()[:, own.patch_at(matches.own)] - 0.7)).clip(0, 1.5)
    posed = _refined(_posed(own, other, matches, nearby * alike), own, other, matches, nearby)
    if not own.is_strip:
        return posed
    # A panorama has no one epipole, so a pinhole's pose would bend whatever has no match.
    shifted = _refined(_shifted(own, matches), own, other, matches, nearby)
    return shifted if shifted.verified > SHIFT_SUFFICES * posed.verified else posed


@dataclass(frozen=True)
class _Motion:
    """What the camera's movement alone explains."""

    target: Array
    """For each patch, its place in the other photograph."""
    trusted: Array
    """For each match, its weight as far as it fits the movement."""
    usual: Array | float = 1.0
    """For each match, from 0 to 1: how well it agrees with its neighbours about the depth."""
    travel: float = 0.0


def _posed(own: Layout, other: Layout, matches: Matches, akin: Array) -> _Motion:
    """ρ spreads from each match to the patches that are `akin` to it and stand as far away."""
    pose, fit = _fitted(own, other, matches)
    nearness, at = own.nearness.ravel(), own.patch_at(matches.own)
    depth = _Depth.of(fit, nearness[at], 1.0 if own.is_strip else _one_viewpoint(matches))
    abreast = np.exp(-((np.log((nearness[:, None] + 0.05) / (nearness[at] + 0.05)) / 0.85) ** 2))
    trusted = fit.weights * depth.plausible
    kernel, usual = akin * abreast * trusted / (1 + (fit.errors / 0.1) ** 2), 1.0
    for _ in range(2):
        pull = kernel * usual
        rho = (pull @ fit.rho + 0.05 * depth.expected(nearness)) / (pull.sum(axis=1) + 0.05)
        usual = 1 / (1 + ((fit.rho - rho[at]) / (fit.errors + 0.05)) ** 2)
    target = other.places(pose.moved(own.rays(own.grid), rho))
    return _Motion(target, trusted, usual, abs(depth.travel) * (1 - depth.flatness))


def _shifted(own: Layout, matches: Matches) -> _Motion:
    steps = matches.other - matches.own
    shift = np.quantile(steps, 0.5, axis=0, weights=matches.weights, method="inverted_cdf")
    return _Motion(own.grid + shift, matches.weights)


def _refined(
    motion: _Motion, own: Layout, other: Layout, matches: Matches, nearby: Array
) -> Registration:
    """What the motion leaves over, such as a lens's distortion, is smoothed and added."""
    grid, at = own.grid, own.patch_at(matches.own)
    left_over = matches.other - motion.target[at] - (matches.own - grid[at])
    pull = nearby * motion.trusted * motion.usual / (1 + (left_over**2).sum(axis=1) / 4)
    bend = pull @ left_over / (pull.sum(axis=1, keepdims=True) + 0.15)
    verified = motion.trusted * (np.linalg.norm(left_over - bend[at], axis=1) < 1.2)

    landings = torch.tensor(motion.target + bend).float().view(*own.shape, 2)
    anchored = torch.tensor(np.bincount(at, verified, len(grid)) > 0).view(own.shape)
    return Registration(
        Flow.through(landings, other.shape, anchored),
        motion.travel,
        float(verified.sum()),
        float(verified.sum() / matches.weights.sum()),
    )


@dataclass(frozen=True)
class _Pose:
    turn: Array
    """H."""
    heading: Array
    """e."""

    @classmethod
    def of(cls, numbers: Array, horizon: float) -> Self:
        """Travel is along the ground, so it heads for the horizon."""
        zoom, stretch, roll, shear, pan, tilt, yaw, pitch, course, climb = numbers
        turn = [
            [1 + zoom + stretch, shear - roll, pan],
            [shear + roll, 1 + zoom - stretch, tilt],
            [yaw, pitch, 1],
        ]
        heading = [np.sin(course), climb + horizon * np.cos(course), np.cos(course)]
        return cls(np.array(turn), np.array(heading))

    def moved(self, rays: Array, rho: Array) -> Array:
        return rays @ self.turn.T + rho[:, None] * self.heading

    def triangulated(self, rays: Array, others: Array) -> tuple[Array, Array, Array]:
        """For each match: its distance from its epipolar line, its ρ, and ρ's change per unit."""
        turned, (*across, ahead) = rays @ self.turn.T, self.heading
        along = others[:, :2] * ahead - across
        gap = turned[:, :2] - others[:, :2] * turned[:, 2:]
        length = np.hypot(*(turned[:, :2] * ahead - turned[:, 2:] * across).T) + 1e-3
        squared = (along**2).sum(axis=1) + 1e-4
        off_line = (along[:, 0] * gap[:, 1] - along[:, 1] * gap[:, 0]) / length
        return off_line, (along * gap).sum(axis=1) / squared, length / squared


@dataclass(frozen=True)
class _Fit:
    """For each match."""

    rho: Array
    errors: Array
    """Of ρ, which a match near the direction of travel hardly tells."""
    weights: Array
    """Next to nothing for a match off its epipolar line."""


def _fitted(own: Layout, other: Layout, matches: Matches) -> tuple[_Pose, _Fit]:
    rays, others = own.rays(matches.own), other.rays(matches.other)
    horizon, unit = (other.horizon - other.centre[1]) / other.focal, MATCH_ERROR / other.focal

    def residuals(numbers: Array) -> Array:
        off_line = _Pose.of(numbers, horizon).triangulated(rays, others)[0] / unit
        robust = np.sign(off_line) * np.sqrt(matches.weights * np.log1p(off_line**2))
        return np.concatenate([robust, 1.7 * np.arcsinh(numbers / POSE_SPREAD)])

    shift = np.median((others - rays)[:80, :2], axis=0)
    starts = (np.r_[0, 0, 0, 0, shift, 0, 0, course, 0] for course in (0, -1, 1))
    tries = (least_squares(residuals, x, method="lm", max_nfev=200, ftol=1e-3) for x in starts)
    pose = _Pose.of(min(tries, key=lambda one: one.cost).x, horizon)
    off_line, rho, slope = pose.triangulated(rays, others)
    weights = matches.weights / (1 + (off_line / unit) ** 2 / 2) ** 2
    return pose, _Fit(rho, slope * 0.5 / other.focal, weights)


@dataclass(frozen=True)
class _Depth:
    """How ρ grows with nearness."""

    usual: float
    """The matches' median ρ."""
    travel: float
    """In camera heights, with ρ's sign. The nearness is an upper bound, so this is an envelope."""
    flatness: float
    """From 0 to 1: how surely near things moved no more than far ones, as under a longer lens."""
    plausible: Array
    """For each match. A near one that moved less than the far ones is of a look-alike."""

    @classmethod
    def of(cls, fit: _Fit, nearness: Array, one_viewpoint: float) -> Self:
        weights = fit.weights / (1 + (fit.errors / 0.05) ** 2) + 1e-9

        def quantile(values: Array, share: float) -> float:
            return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))

        usual, middling = quantile(fit.rho, 0.5), max(quantile(nearness, 0.5), 0.01)
        sign, nearer = np.copysign(1, usual), nearness > 1.5 * middling
        travel = sign * quantile(sign * fit.rho / np.sqrt(nearness.clip(0.01) * middling), 0.8)
        near = weights * nearer * (nearness > NEAR)
        like_the_rest = near @ np.exp(-(((fit.rho - usual) / (fit.errors + 0.03)) ** 2) / 2)
        flatness = np.interp(like_the_rest / (near.sum() + 2), (0.25, 0.55), (0, 1))
        lagging = nearer & (sign * fit.rho < 0.6 * abs(usual) - fit.errors)
        return cls(
            usual, float(travel), max(float(flatness), one_viewpoint), np.where(lagging, 0.1, 1)
        )

    def expected(self, nearness: Array) -> Array:
        return self.flatness * self.usual + (1 - self.flatness) * self.travel * nearness


def _one_viewpoint(matches: Matches) -> float:
    """From 0 to 1: how surely the camera only turned or zoomed, which a homography explains."""
    # One that explains nearly all of them is found in a few tries.
    _, explained = cv2.findHomography(
        matches.own, matches.other, cv2.RANSAC, MATCH_ERROR, maxIters=200
    )
    return float(
        np.interp(np.average(explained.ravel(), weights=matches.weights), FLAT_SHARE, (0, 1))
    )


def _frame_on_frame(own: Layout, other: Layout) -> Registration:
    scale = torch.tensor(other.shape[::-1]) / torch.tensor(own.shape[::-1])
    target = ((positions(own.shape) + 0.5) * scale - 0.5).unflatten(0, own.shape)
    flow = Flow.through(target, other.shape, torch.zeros(own.shape, dtype=torch.bool))
    return Registration(flow, travel=0.0, verified=0.0, agreement=0.0)
