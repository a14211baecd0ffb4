"""Mapillary's description of an image, as a Record. Global Streetscapes carries the same fields."""

import math

from scipy.spatial.transform import Rotation

from streetdiff.sources.records import Point, Record, Reply, from_epoch_ms, lon_lat

LICENCE = "CC-BY-SA-4.0"

_PROJECTIONS = {
    "perspective": "perspective",
    "fisheye": "fisheye",
    "spherical": "equirectangular",
    "equirectangular": "equirectangular",
}
_NO_COMPASS = -1
_LONGEST_FOCAL = 10  # Under 6° across, which only a failed reconstruction gives.


class Creator(Reply):
    id: str | None = None
    username: str | None = None


class ImageFields(Reply):
    id: str | None = None
    captured_at: float | None = None
    geometry: Point | None = None
    computed_geometry: Point | None = None
    compass_angle: float | None = None
    computed_compass_angle: float | None = None
    computed_rotation: tuple[float, float, float] | None = None
    camera_type: str | None = None
    camera_parameters: tuple[float, float, float] | None = None
    exif_orientation: int | None = None
    sequence: str | None = None
    creator: Creator | None = None
    thumb_1024_url: str | None = None
    thumb_2048_url: str | None = None
    thumb_original_url: str | None = None

    def record(self) -> Record:
        """Refined position and heading where the image was reconstructed, and otherwise its own."""
        lon, lat = lon_lat(self.computed_geometry, self.geometry)
        projection = _PROJECTIONS.get(self.camera_type or "")
        focal, k1, k2 = self._lens(projection)
        pitch, roll = self._tilt_deg()
        creator = self.creator or Creator()
        return Record(
            source_id=self.id or "",
            date=from_epoch_ms(self.captured_at),
            lat=lat,
            lon=lon,
            heading=heading_deg(self.computed_compass_angle, self.compass_angle),
            projection=projection,
            focal=focal,
            k1=k1,
            k2=k2,
            pitch=pitch,
            roll=roll,
            sequence=self.sequence,
            credit=credit(creator.username, creator.id),
            licence=LICENCE,
            url=self.thumb_2048_url or self.thumb_original_url or self.thumb_1024_url,
            original_url=self.thumb_original_url or self.thumb_2048_url or self.thumb_1024_url,
        )

    def _lens(self, projection: str | None) -> tuple[float, float, float] | tuple[None, None, None]:
        known = projection in ("perspective", "fisheye")
        if known and self.camera_parameters and 0 < self.camera_parameters[0] <= _LONGEST_FOCAL:
            return self.camera_parameters
        return None, None, None

    def _tilt_deg(self) -> tuple[float, float] | tuple[None, None]:
        if not self.computed_rotation or not any(self.computed_rotation):
            return None, None
        # The last column is the world's up, along the camera's right, down and forward.
        right, down, forward = Rotation.from_rotvec(self.computed_rotation).as_matrix()[:, 2]
        pitch = math.degrees(math.atan2(forward, math.hypot(right, down)))
        roll = math.degrees(math.atan2(-right, -down))
        if self.exif_orientation not in (None, 1):
            roll = (roll + 45) % 90 - 45  # The rotation is the sensor's; the thumbnail is upright.
        return pitch, roll


def heading_deg(*angles: float | None) -> float | None:
    return next((angle % 360 for angle in angles if angle not in (None, _NO_COMPASS)), None)


def credit(username: str | None, user_id: str | None) -> str:
    author = username or (user_id and f"user {user_id}")
    return f"{author}, Mapillary" if author else "Mapillary contributors"
