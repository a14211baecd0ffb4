"""Cameras: which direction each pixel of an upright photograph looks in.

Axes are x right, y down and z forward. The world's are those of a level camera that faces north.
Pixel centres lie on whole numbers. The lens models and their units are OpenSfM's.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

Projection: TypeAlias = Literal["perspective", "fisheye", "equirectangular"]
Crop: TypeAlias = tuple[float, float, float, float]
Coordinates: TypeAlias = NDArray[np.floating[Any]]
Rays: TypeAlias = NDArray[np.floating[Any]]
"""Directions of any length, with x, y and z along the first axis."""

WHOLE_SPHERE: Crop = (0.0, 0.0, 1.0, 1.0)

_WIDEST_RADIUS = {"perspective": math.tan(math.radians(85)), "fisheye": math.pi}


@dataclass(frozen=True)
class Camera:
    """A real camera or a virtual one, and the way it points."""

    projection: Projection
    size: tuple[int, int]
    """Width and height in pixels."""
    focal: float = 0.0
    """Pixels ÷ the longer side. A panorama has none."""
    k1: float = 0.0
    k2: float = 0.0
    crop: Crop = WHOLE_SPHERE
    """A panorama's left, top, width and height, as shares of the whole sphere's image. A
    width or height above 1 means that padding follows the sphere."""
    heading_deg: float | None = None
    """Clockwise from north, at the centre of the uncropped image. Unknown is drawn as 0."""
    pitch_deg: float = 0.0
    roll_deg: float = 0.0

    @classmethod
    def pinhole(
        cls, size: tuple[int, int], hfov_deg: float, heading_deg: float, pitch_deg: float = 0.0
    ) -> Self:
        focal = focal_for(size, hfov_deg, "perspective")
        heading_deg, pitch_deg = heading_deg % 360.0, float(pitch_deg)
        return cls("perspective", size, focal, heading_deg=heading_deg, pitch_deg=pitch_deg)

    @property
    def is_panorama(self) -> bool:
        return self.projection == "equirectangular"

    @property
    def wraps(self) -> bool:
        """Whether the left and right edges meet."""
        return self.is_panorama and self.crop[2] > 0.999

    @property
    def unpadded_size(self) -> tuple[int, int]:
        """The width and height of the part that shows anything."""
        (width, height), (_, _, across, down) = self.size, self.crop
        return round(width / max(across, 1)), round(height / max(down, 1))

    @property
    def pixels_per_radian(self) -> float:
        """The resolution at the centre."""
        if self.is_panorama:
            return self.size[0] / self.crop[2] / math.tau
        return self.focal * max(self.size)

    @property
    def hfov_deg(self) -> float:
        """The angle across the middle row, distortion included."""
        if self.is_panorama:
            return 360 * min(self.crop[2], 1)
        radius = float(self._undistorted(np.array(self.size[0] / 2 / self.pixels_per_radian)))
        return 2 * math.degrees(radius if self.projection == "fisheye" else math.atan(radius))

    @property
    def rotation(self) -> Rotation:
        """From this camera's axes to the world's."""
        angles = [self.heading_deg or 0.0, self.pitch_deg, self.roll_deg]
        return Rotation.from_euler("YXZ", angles, degrees=True)

    def turned_to(self, rotation: Rotation) -> Self:
        """This camera with another `rotation`, rounded so that stored keys survive arithmetic."""
        heading, pitch, roll = (rotation.as_euler("YXZ", degrees=True).round(2) + 0.0).tolist()
        return replace(self, heading_deg=round(heading % 360, 2), pitch_deg=pitch, roll_deg=roll)

    def rays(self, column: Coordinates, row: Coordinates) -> Rays:
        """The world directions of pixels. `column` and `row` are broadcast together."""
        width, height = self.size
        z: Coordinates
        if self.is_panorama:
            left, top, across, down = self.crop
            bearing = (left + across * (column + 0.5) / width - 0.5) * math.tau
            dip = (top + down * (row + 0.5) / height - 0.5) * math.pi
            x, y, z = np.cos(dip) * np.sin(bearing), np.sin(dip), np.cos(dip) * np.cos(bearing)
        else:
            x = (column - (width - 1) / 2) / self.pixels_per_radian
            y = (row - (height - 1) / 2) / self.pixels_per_radian
            z = np.ones_like(x)
            if self.k1 or self.k2 or self.projection == "fisheye":
                distorted = np.hypot(x, y) + 1e-9
                radius = self._undistorted(distorted)
                if self.projection == "fisheye":
                    radius, z = np.sin(radius), np.cos(radius)
                x, y = x * radius / distorted, y * radius / distorted
        return _rotated(self.rotation, np.stack(np.broadcast_arrays(x, y, z)))

    def project(self, rays: Rays) -> tuple[Coordinates, Coordinates, NDArray[np.bool_]]:
        """The column and row at which world directions appear, and whether they do."""
        x, y, z = _rotated(self.rotation.inv(), rays)
        width, height = self.size
        if self.is_panorama:
            left, top, across, down = self.crop
            column = (np.arctan2(x, z) / math.tau + 0.5 - left) % 1 * (width / across) - 0.5
            dip = np.arctan2(y, np.sqrt(x * x + z * z))
            row = (dip / math.pi + 0.5 - top) * (height / down) - 0.5
            within_lens = np.True_
        else:
            off_axis = np.sqrt(x * x + y * y) + 1e-9
            fisheye = self.projection == "fisheye"
            radius = np.arctan2(off_axis, z) if fisheye else off_axis / np.maximum(z, 1e-3)
            within_lens = (radius < self._widest_radius) & (fisheye | (z > 0))
            scale = self.pixels_per_radian * self._distorted(radius) / off_axis
            column, row = x * scale + (width - 1) / 2, y * scale + (height - 1) / 2
        seen = within_lens & _within(column, width) & _within(row, height)
        return column, row, seen

    def _distorted(self, radius: Coordinates) -> Coordinates:
        squared = radius * radius
        return radius * (1 + squared * (self.k1 + self.k2 * squared))

    def _undistorted(self, distorted: Coordinates) -> Coordinates:
        radii = np.linspace(0, self._widest_radius, 8192)
        return np.asarray(np.interp(distorted, self._distorted(radii), radii), distorted.dtype)

    @property
    def _widest_radius(self) -> float:
        """Past the first turning point of the distortion, the image would fold back on itself."""
        # The smallest positive root of 1 + 3·k1·r² + 5·k2·r⁴, in the form that allows k2 = 0.
        discriminant = 9 * self.k1**2 - 20 * self.k2
        bend = math.sqrt(discriminant) - 3 * self.k1 if discriminant >= 0 else 0
        return min(math.sqrt(2 / bend) if bend > 0 else math.inf, _WIDEST_RADIUS[self.projection])


def focal_for(size: tuple[int, int], hfov_deg: float, projection: Projection) -> float:
    """The focal length at which a lens without distortion spans `hfov_deg`."""
    half = math.radians(hfov_deg) / 2
    return size[0] / max(size) / 2 / (half if projection == "fisheye" else math.tan(half))


def _rotated(rotation: Rotation, rays: Rays) -> Rays:
    return np.tensordot(rotation.as_matrix().astype(rays.dtype), rays, axes=1)


def _within(position: Coordinates, length: int) -> NDArray[np.bool_]:
    return np.asarray(np.abs(position - (length - 1) / 2) <= length / 2 + 0.01)
