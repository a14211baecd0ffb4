"""Sightings: what the detector marked at each station, as directions from its camera."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from streetdiff.detect.comparison import Comparison, Sight
from streetdiff.detect.detection import NOT_IN_VIEW_ID, ChangedObject, Side
from streetdiff.drives.tracks import Array
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pixels import Mask, Rgb, shrink_to, size_of
from streetdiff.places.pairwise.matches import unit
from streetdiff.places.pairwise.poses import level
from streetdiff.places.pairwise.stations import Station, Viewpoint

_WORKING_PX = 960
_EDGE_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Sighting:
    number: int
    """Of its station."""
    station: Station
    view: int
    found: ChangedObject
    azimuth: float
    half_width: float
    lowest: float
    highest: float
    """The box around it, in radians: clockwise from north, and up from the horizon."""
    cut: bool
    """Whether it reaches the edge of the common view."""
    colour: Array
    """The mean, in CIELAB."""

    @property
    def side(self) -> Side:
        return self.found.seen_in

    @property
    def viewpoint(self) -> Viewpoint:
        return self.station.side(self.side)

    @property
    def origin(self) -> Array:
        return np.array(self.viewpoint.pose.position)

    @property
    def elevation(self) -> float:
        return (self.lowest + self.highest) / 2

    @property
    def half_height(self) -> float:
        return (self.highest - self.lowest) / 2

    def point_at(self, range_m: float | Array) -> Array:
        """Its middle, if it stands that far away over the ground. Axes are along the last."""
        way = [np.sin(self.azimuth), -np.tan(self.elevation), np.cos(self.azimuth)]
        return np.asarray(self.origin + np.multiply.outer(range_m, way))

    def range_to(self, point: Array) -> float:
        return float(np.linalg.norm((point - self.origin)[::2]))


def sightings(number: int, station: Station, comparison: Comparison) -> Iterator[Sighting]:
    """May raise ItemError."""
    pictures = station.before.frame.picture, station.after.frame.picture
    for view, sight in enumerate(comparison.sights(*pictures)):
        for side in sorted({found.seen_in for found in sight.detection.lasting}):
            pixels = shrink_to(
                (sight.before if side == "before" else sight.after).load(), _WORKING_PX
            )
            ids = cv2.resize(
                sight.detection.ids(side), size_of(pixels), interpolation=cv2.INTER_NEAREST_EXACT
            )
            camera = posed_camera(station, comparison, sight, side)
            for found in sight.detection.lasting:
                if found.seen_in == side and (mask := ids == found.id).any():
                    cut = _is_cut(mask, ids == NOT_IN_VIEW_ID)
                    box, colour = _box(mask, camera), _colour(pixels[mask])
                    yield Sighting(number, station, view, found, *box, cut, colour)


def posed_camera(station: Station, comparison: Comparison, sight: Sight, side: Side) -> Camera:
    """That of the sight's picture on one side, turned as the adjustment found it."""
    viewpoint = station.side(side)
    view, panorama = sight.after_camera, getattr(comparison.framing, side)
    if sight.heading is None or view is None:
        return viewpoint.camera
    within = panorama.rotation.inv() * view.rotation
    return level(view).turned_to(viewpoint.pose.rotation * within)


def _box(mask: Mask, camera: Camera) -> tuple[float, float, float, float]:
    """A Sighting's azimuth, half width, lowest and highest."""
    rows, columns = np.nonzero(mask)
    scale = camera.size[0] / mask.shape[1]
    rays = unit(camera.rays((columns + 0.5) * scale - 0.5, (rows + 0.5) * scale - 0.5).T)
    bearings = rays[:, 2] + 1j * rays[:, 0]
    middle = np.angle(bearings.mean())
    left, right = np.quantile(np.angle(bearings * np.exp(-1j * middle)), (0.005, 0.995))
    lowest, highest = np.quantile(-np.arcsin(rays[:, 1]), (0.005, 0.995)).clip(-1.4, 1.4)
    return (
        float(middle + (left + right) / 2),
        float(right - left) / 2,
        float(lowest),
        float(highest),
    )


def _is_cut(mask: Mask, unseen: Mask) -> bool:
    kernel = np.ones((2 * round(_EDGE_SHARE * mask.shape[1]) + 1,) * 2)
    return bool(cv2.dilate(unseen.astype(np.uint8), kernel, borderValue=(1,))[mask].any())


def _colour(pixels: Rgb) -> Array:
    mean = pixels.mean(axis=0).astype(np.float32) / 255
    return np.asarray(cv2.cvtColor(mean[None, None], cv2.COLOR_RGB2Lab)[0, 0], float)
