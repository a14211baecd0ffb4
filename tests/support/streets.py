"""Rendered streets with known truth, and drives along them as video, GPX and photographs.

A street is textured rectangles on a ground plane, drawn by ray casting. Axes are east, down and
north, in metres, with the ground at 0.
"""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from itertools import pairwise

import av
import cv2
import numpy as np
import pandas as pd
from PIL import Image
from pyproj import Geod

from streetdiff.imagery.cameras import Camera

ORIGIN = 50.8790, 4.7010
START = datetime(2024, 5, 4, 9, 30, tzinfo=UTC)
KERB_M, FRONT_M = 4.0, 7.5
_GROUND_PX_PER_M = 14
_FONT = cv2.FONT_HERSHEY_DUPLEX
_WORDS = ["BAKERY", "CAFE", "BOOKS", "HOTEL", "FLOWERS", "BANK", "PIZZA", "OPTICS", "DELI", "SHOES"]


def lat_lon(east, north):
    bearing, distance = np.degrees(np.arctan2(east, north)), np.hypot(east, north)
    start = (np.full(np.shape(east), degrees) for degrees in ORIGIN[::-1])
    lon, lat, _ = Geod(ellps="WGS84").fwd(*start, bearing, distance)
    return lat, lon


def east_north(lat, lon):
    bearing, _, distance = Geod(ellps="WGS84").inv(*ORIGIN[::-1], lon, lat)
    return distance * np.array([np.sin(np.radians(bearing)), np.cos(np.radians(bearing))])


class Face:
    """An upright rectangle, from `left` to `right` on the ground plan."""

    def __init__(self, left, right, bottom_m, top_m, texture):
        self.corner = np.array([left[0], -top_m, left[1]], np.float32)
        self.across = np.array([right[0] - left[0], 0, right[1] - left[1]], np.float32)
        self.height = top_m - bottom_m
        if texture.shape[2] == 3:
            texture = np.dstack([texture, np.full(texture.shape[:2], 255, np.uint8)])
        self.levels = [texture]
        while min(self.levels[-1].shape[:2]) > 8:
            self.levels.append(cv2.pyrDown(self.levels[-1]))
        share = np.linspace(0, 1, 12)[:, None]
        top = self.corner + share * self.across
        self.outline = np.vstack([top, top + np.array([0, self.height, 0])])


@dataclass
class Thing:
    kind: str
    point: np.ndarray
    faces: list
    direction: str | None = None
    """appeared or removed, or None for what is there on both days."""


@dataclass(frozen=True)
class Light:
    gain: tuple = (1.0, 1.0, 1.0)
    gamma: float = 1.0
    sun_deg: float = 140.0
    shade: float = 0.1
    sky: tuple = (170, 195, 225)
    glare: float = 0.0
    """The share of frames that have a spot of glare somewhere."""


EVENING = Light((1.02, 0.9, 0.76), 1.2, 260, 0.3, (215, 205, 205), glare=0.15)


class Street:
    """A road that starts at the origin and bends gently, with buildings on both sides."""

    def __init__(self, length_m=60, seed=0, *, fronts=None, heading_deg=30.0, bend_deg=25.0):
        self.rng = rng = np.random.default_rng(seed)
        self._along = np.arange(-50.0, length_m + 70)
        wave = np.sin(self._along / 45 + rng.uniform(0, 6))
        self._headings = np.radians(heading_deg + bend_deg * wave)
        path = np.cumsum(np.column_stack([np.sin(self._headings), np.cos(self._headings)]), axis=0)
        self._path = path - path[50]
        self.things = []
        for side in (-1, 1):
            at = self._along[0]
            while at < self._along[-1] - 14:
                width, depth = rng.uniform(7, 13), FRONT_M + rng.uniform(0, 1.5)
                texture = fronts[rng.integers(len(fronts))] if fronts else _front(rng)
                self._building(at, width, side, depth, texture)
                at += width
        self._paint_ground()

    def at(self, along_m, right_m=0.0):
        centre = np.array([np.interp(along_m, self._along, axis) for axis in self._path.T])
        heading = np.radians(self.heading_deg(along_m))
        return centre + right_m * np.array([np.cos(heading), -np.sin(heading)])

    def heading_deg(self, along_m):
        return np.degrees(np.interp(along_m, self._along, self._headings))

    def _building(self, start_m, width_m, side, depth_m, texture):
        height = float(np.clip(width_m * texture.shape[0] / texture.shape[1], 7, 15))
        ends = [self.at(start_m, side * depth_m), self.at(start_m + width_m, side * depth_m)]
        backs = [self.at(at, side * (depth_m + 9)) for at in (start_m, start_m + width_m)]
        wall = _grain(self.rng, (96, 96), texture.mean(axis=(0, 1)) * 0.9, 8)
        faces = [Face(*ends[::-side], 0, height, texture)]
        faces += [Face(end, back, 0, height, wall) for end, back in zip(ends, backs, strict=True)]
        self.things.append(Thing("building", np.mean(ends, axis=0), faces))

    def add(self, kind, along_m, right_m, direction=None):
        """A sign, bin, cabinet, kiosk, hoarding, lamp or tree."""
        point, heading = self.at(along_m, right_m), np.radians(self.heading_deg(along_m))
        right = np.array([np.cos(heading), -np.sin(heading)])
        ahead = np.array([np.sin(heading), np.cos(heading)])
        faces = []
        for width, depth, bottom, top, texture in _PARTS[kind](self.rng):
            if texture.shape[2] == 4:
                spans = [right * width / 2, ahead * depth / 2][: 2 if depth else 1]
                faces += [Face(point - half, point + half, bottom, top, texture) for half in spans]
                continue
            corners = [(-1, -1), (1, -1), (1, 1), (-1, 1), (-1, -1)]
            plan = [point + right * x * width / 2 + ahead * z * depth / 2 for x, z in corners]
            faces += [Face(a, b, bottom, top, texture) for a, b in pairwise(plan)]
        self.things.append(thing := Thing(kind, point, faces, direction))
        return thing

    def _paint_ground(self):
        self._corner = self._path.min(axis=0) - 25
        width, height = ((self._path.max(axis=0) + 25 - self._corner) * _GROUND_PX_PER_M).astype(
            int
        )
        ground = np.full((height, width, 3), (150, 146, 138), np.uint8)

        def line(spots, colour, width_m):
            points = [(self.at(*spot) - self._corner) * _GROUND_PX_PER_M * 16 for spot in spots]
            thickness = max(1, round(width_m * _GROUND_PX_PER_M))
            cv2.polylines(ground, [np.int32(points)], False, colour, thickness, cv2.LINE_AA, 4)

        for at in self._along:
            line([(at, -12), (at, 12)], (128, 124, 118), 0.05)
        line([(at, 0) for at in self._along], (185, 183, 178), 2 * KERB_M + 0.4)
        line([(at, 0) for at in self._along], (88, 88, 92), 2 * KERB_M)
        for at in self._along[::7]:
            line([(at, 0), (at + 2.5, 0)], (225, 225, 220), 0.14)
        grain = _grain(self.rng, (512, 512), (20, 20, 20), 7)
        grain = np.tile(grain, (height // 512 + 1, width // 512 + 1, 1))[:height, :width]
        self._ground = cv2.subtract(cv2.add(ground, grain), (20, 20, 20, 0))

    def render(self, point, camera, *, new, light=Light(), height_m=1.6):
        eye = np.array([point[0], -height_m, point[1]], np.float32)
        width, height = camera.size
        columns, rows = np.arange(width, dtype=np.float32), np.arange(height, dtype=np.float32)
        x, y, z = camera.rays(columns, rows[:, None])
        depth = np.where(y > 1e-3, height_m / np.maximum(y, 1e-3), 1e4).astype(np.float32)
        spots = [(eye[0] + depth * x - self._corner[0]), (eye[2] + depth * z - self._corner[1])]
        maps = [(spot * _GROUND_PX_PER_M).clip(-1, 32000).astype(np.float32) for spot in spots]
        image = cv2.remap(self._ground, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
        image[y <= 1e-3] = light.sky
        absent = "removed" if new else "appeared"
        near = [(np.linalg.norm(one.point - point), one) for one in self.things]
        for distance_m, thing in sorted(near, key=lambda pair: pair[0]):
            if thing.direction != absent and distance_m < 110:
                for face in thing.faces:
                    _draw(face, eye, camera, (x, y, z), image, depth, light)
        curve = (np.arange(256)[:, None] / 255) ** light.gamma * light.gain * 255
        image = cv2.LUT(image, curve.clip(0, 255).astype(np.uint8)[None])
        return cv2.GaussianBlur(image, (3, 3), 0.6)


def _draw(face, eye, camera, rays, image, depth, light):
    column, row, _ = camera.project((face.outline - eye).T)
    ahead = camera.is_panorama | (camera.rotation.inv().apply(face.outline - eye)[:, 2] > 0.05)
    if not ahead.any():
        return
    edges = [(at[ahead].min() - 1, at[ahead].max() + 2) for at in (row, column)]
    window = tuple(slice(int(max(low, 0)), int(max(high, 0))) for low, high in edges)
    if camera.is_panorama and np.ptp(column) > camera.size[0] / 2:
        window = window[0], slice(None)
    x, y, z = (axis[window] for axis in rays)
    if not x.size:
        return
    length = np.linalg.norm(face.across)
    east, _, north = face.across / length
    start = face.corner - eye
    with np.errstate(all="ignore"):
        reach = (north * start[0] - east * start[2]) / (north * x - east * z)
        u = ((reach * x - start[0]) * east + (reach * z - start[2]) * north) / length
        v = (reach * y - start[1]) / np.float32(face.height)
    hit = (reach > 0.1) & (reach < depth[window]) & (u >= 0) & (u <= 1) & (v >= 0) & (v <= 1)
    if not hit.any():
        return
    texels = np.ptp(u[hit]) * np.ptp(v[hit]) * np.prod(face.levels[0].shape[:2]) / hit.sum()
    texture = face.levels[int(np.clip(np.log2(texels + 1e-9) / 2 + 0.5, 0, len(face.levels) - 1))]
    maps = [
        (np.nan_to_num(s).clip(0, 1) * n - 0.5)
        for s, n in zip((u, v), texture.shape[1::-1], strict=True)
    ]
    colours = cv2.remap(texture, *maps, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    hit &= colours[..., 3] > 127
    facing = np.arctan2(north, -east) + np.pi * (north * start[0] - east * start[2] > 0)
    brightness = 1 - light.shade * (1 - np.cos(facing - np.radians(light.sun_deg))) / 2
    image[window][hit] = colours[hit, :3] * brightness
    depth[window][hit] = reach[hit]


def _grain(rng, shape, colour, strength):
    noise = sum(
        cv2.resize(rng.normal(size=(shape[0] // step + 1, shape[1] // step + 1)), shape[::-1])
        for step in (2, 8, 32)
    )
    return (np.asarray(colour) + strength / 1.5 * noise[..., None]).clip(0, 255).astype(np.uint8)


def _colour(rng, low=30, high=200):
    return tuple(map(int, rng.integers(low, high, 3)))


def _written(image, text, centre, scale, colour, thickness=2):
    (width, height), _ = cv2.getTextSize(text, _FONT, scale, thickness)
    corner = centre[0] - width // 2, centre[1] + height // 2
    cv2.putText(image, text, corner, _FONT, scale, colour, thickness, cv2.LINE_AA)
    return image


def _front(rng):
    """A house with a shop, no two alike."""
    walls = [(165, 95, 75), (205, 190, 160), (150, 150, 150), (120, 80, 65), (215, 210, 200)]
    image = _grain(rng, (400, 400), walls[rng.integers(5)] + rng.normal(0, 8, 3), 9)
    across, frame = rng.integers(3, 6), _colour(rng, 200, 240)
    for top in (35, 150):
        for left in (np.arange(across) + 0.25) * 400 / across:
            box = (int(left), top), (int(left + 200 / across), top + 75)
            cv2.rectangle(image, *box, _colour(rng, 45, 75), -1)
            curtain = box[1][0], top + int(rng.integers(5, 60))
            cv2.rectangle(image, box[0], curtain, (int(rng.integers(110, 200)),) * 3, -1)
            cv2.rectangle(image, *box, frame, 3)
    cv2.rectangle(image, (15, 258), (385, 295), _colour(rng, 20, 120), -1)
    _written(image, _WORDS[rng.integers(len(_WORDS))], (200, 276), 1.0, (240, 235, 215))
    cv2.rectangle(image, (25, 305), (290, 380), (45, 52, 60), -1)
    for x, y in rng.integers((32, 312), (268, 358), (14, 2)):
        cv2.rectangle(image, (x, y), (x + rng.integers(6, 20), y + 16), _colour(rng, 70, 190), -1)
    cv2.rectangle(image, (315, 305), (365, 400), _colour(rng, 30, 100), -1)
    return image


def _pole(width, top):
    return width, width, 0, top, np.full((8, 8, 3), (105, 110, 115), np.uint8)


def _sign(rng):
    plate = np.zeros((128, 128, 4), np.uint8)
    if rng.random() < 0.5:
        cv2.circle(plate, (64, 64), 62, (205, 25, 30, 255), -1)
        cv2.circle(plate, (64, 64), 46, (245, 245, 245, 255), -1)
        _written(plate, f"{rng.integers(2, 8)}0", (64, 64), 1.7, (15, 15, 15, 255), 4)
    else:
        plate[:] = 20, 70, 175, 255
        cv2.rectangle(plate, (5, 5), (122, 122), (245, 245, 245, 255), 3)
        _written(plate, "P", (64, 64), 3.4, (245, 245, 245, 255), 9)
    return [_pole(0.08, 2.1), (0.9, 0, 2.1, 3.0, plate)]


def _bin(rng):
    colour = [(35, 105, 55), (30, 70, 150), (215, 170, 30), (190, 80, 25)][rng.integers(4)]
    body = _grain(rng, (96, 64), colour, 5)
    cv2.rectangle(body, (12, 14), (52, 28), (15, 15, 15), -1)
    _written(body, "LITTER", (32, 52), 0.45, (235, 235, 235), 1)
    return [(0.7, 0.7, 0, 1.15, body), (0.78, 0.78, 1.15, 1.25, body[70:] // 2)]


def _cabinet(rng):
    body = _grain(rng, (96, 96), (120, 140, 125), 6)
    for left in (5, 50):
        cv2.rectangle(body, (left, 6), (left + 41, 88), (50, 60, 55), 1)
        for top in range(62, 82, 5):
            cv2.line(body, (left + 7, top), (left + 34, top), (40, 45, 42), 2)
    cv2.fillPoly(body, [np.int32([(25, 18), (14, 38), (36, 38)])], (240, 210, 20))
    return [(1.1, 0.6, 0, 1.5, body)]


def _poster(rng, shape):
    image = _grain(rng, shape, _colour(rng, 60, 230), 6)
    for centre in rng.integers(0, shape[::-1], (5, 2)):
        cv2.circle(image, tuple(centre), int(rng.integers(8, 30)), _colour(rng, 20, 255), -1)
    _written(image, _WORDS[rng.integers(len(_WORDS))], (shape[1] // 2, 28), 0.8, (250, 250, 250))
    return cv2.rectangle(image, (0, 0), (shape[1] - 1, shape[0] - 1), (40, 42, 45), 8)


def _kiosk(rng):
    body = _poster(rng, (160, 128))
    return [(1.5, 1.5, 0, 2.4, body), (1.8, 1.8, 2.4, 2.6, body[:3, :3].repeat(4, axis=0))]


def _tree(rng):
    crown = np.zeros((128, 128, 4), np.uint8)
    for spot in rng.normal(64, 21, (900, 2)).clip(6, 122).astype(int):
        green = np.array([55, 95, 40]) * rng.uniform(0.5, 1.5)
        cv2.circle(crown, tuple(spot), int(rng.integers(2, 5)), (*green, 255), -1)
    trunk = _grain(rng, (32, 8), (80, 62, 45), 8)
    return [(0.25, 0.25, 0, 3.6, trunk), (3.6, 3.6, 2.6, 6.2, crown)]


_PARTS = {
    "sign": _sign,
    "bin": _bin,
    "cabinet": _cabinet,
    "kiosk": _kiosk,
    "hoarding": lambda rng: [_pole(0.25, 0.6), (1.3, 0.2, 0.6, 2.5, _poster(rng, (180, 128)))],
    "lamp": lambda rng: [_pole(0.14, 5), (0.4, 0.4, 5, 5.4, np.full((8, 8, 3), 225, np.uint8))],
    "tree": _tree,
}


@dataclass(frozen=True)
class Drive:
    """One pass. It goes back along the street if `end_m` is less than `start_m`."""

    street: Street
    new: bool
    start_m: float = 0.0
    end_m: float = 36.0
    right_m: float = 1.5
    speed_m_s: float = 5.0
    wait: tuple = (0.0, 0.0)
    """When it stops, and for how many seconds."""
    camera: Camera = field(default_factory=lambda: Camera.pinhole((480, 270), 80, 0))
    """Its heading is from the direction of travel."""
    light: Light = field(default_factory=Light)
    shake_deg: float = 0.3
    fps: float = 5.0
    jitter_m: float = 0.0
    drift_m: float = 0.0
    """Standard deviations of the fixes, east and north: white, and wandering over 30 s."""
    seed: int = 0

    @property
    def times_s(self):
        duration_s = abs(self.end_m - self.start_m) / self.speed_m_s + self.wait[1]
        return np.arange(0, duration_s + 1e-6, 1 / self.fps)

    def pose(self, time_s):
        moving_s = time_s - np.clip(time_s - self.wait[0], 0, self.wait[1])
        way = np.sign(self.end_m - self.start_m)
        gone_m = self.speed_m_s * (moving_s + 0.5 * np.sin(moving_s / 3))
        along_m, phase = self.start_m + way * gone_m, gone_m + self.seed
        point = self.street.at(along_m, self.right_m + 0.3 * np.sin(phase / 11))
        yaw, pitch, roll = self.shake_deg * np.sin(phase * np.array([0.9, 1.7, 1.3]))
        heading_deg = self.street.heading_deg(along_m) + (180 if way < 0 else 0) + yaw
        return point, replace(
            self.camera,
            heading_deg=(heading_deg + (self.camera.heading_deg or 0)) % 360,
            pitch_deg=self.camera.pitch_deg + pitch,
            roll_deg=roll,
        )

    def pictures(self):
        rng = np.random.default_rng(self.seed)
        for time_s in self.times_s:
            image = self.street.render(*self.pose(time_s), new=self.new, light=self.light)
            if rng.random() < self.light.glare:
                spot = np.zeros_like(image)
                centre = (rng.uniform(0.1, (0.9, 0.6)) * self.camera.size).astype(int)
                cv2.circle(spot, tuple(centre), len(image) // 12, (255, 240, 200), -1)
                image = cv2.add(image, cv2.blur(spot, (len(image) // 12,) * 2))
            yield image

    def fixes(self, times_s):
        rng = np.random.default_rng([self.seed, 1])
        drift, points = rng.normal(size=2), []
        for time_s, elapsed_s in zip(times_s, np.diff(times_s, prepend=times_s[0]), strict=True):
            kept = np.exp(-elapsed_s / 30)
            drift = kept * drift + np.sqrt(1 - kept**2) * rng.normal(size=2)
            points.append(
                self.pose(time_s)[0] + self.drift_m * drift + rng.normal(0, self.jitter_m, 2)
            )
        return lat_lon(*np.transpose(points))

    def write_gpx(self, path, start=START):
        times_s = np.arange(0, self.times_s[-1] + 1)
        points = "".join(
            f'<trkpt lat="{lat:.7f}" lon="{lon:.7f}">'
            f"<time>{start + timedelta(seconds=time_s):%Y-%m-%dT%H:%M:%SZ}</time></trkpt>\n"
            for time_s, lat, lon in zip(times_s, *self.fixes(times_s), strict=True)
        )
        path.write_text(
            '<?xml version="1.0" encoding="UTF-8"?>\n<gpx version="1.1" creator="streetdiff" '
            f'xmlns="http://www.topografix.com/GPX/1/1"><trk><trkseg>\n{points}</trkseg></trk></gpx>\n'
        )

    def write_video(self, path, **options):
        """With its track beside it."""
        write_video(path, self.pictures(), self.fps, **options)
        self.write_gpx(path.with_suffix(".gpx"))
        return path

    def write_photographs(self, folder):
        """Returns their frames table, which is written beside the folder."""
        folder.mkdir(parents=True)
        paths = [folder / f"frame{number}.jpg" for number in range(len(self.times_s))]
        for path, image in zip(paths, self.pictures(), strict=True):
            Image.fromarray(image).save(path, quality=90)
        lat, lon = self.fixes(self.times_s)
        rows = {"path": paths, "date": "2024-05-04", "lat": lat, "lon": lon}
        pd.DataFrame(rows).to_csv(folder.with_suffix(".csv"), index=False)
        return folder.with_suffix(".csv")


def write_video(path, pictures, fps, *, start=None, rotation_deg=0, quality=20):
    """A phone that is held on its side stores its frames turned, with `rotation_deg` in a tag."""
    indexed_first = {"movflags": "faststart"} if path.suffix.lower() == ".mp4" else {}
    with av.open(str(path), "w", options=indexed_first) as container:
        if start:
            container.metadata["creation_time"] = start.isoformat()
        options = {"crf": str(quality), "preset": "veryfast", "g": "10"}
        options["x264-params"] = "threads=1:cpu-independent=1"  # Or no two runs write the same.
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(100), options)
        if rotation_deg:
            stream.set_display_rotation(rotation_deg)
        for number, image in enumerate(pictures):
            stored = np.ascontiguousarray(np.rot90(image, -rotation_deg // 90))
            if not number:
                stream.height, stream.width = stored.shape[:2]
            container.mux(stream.encode(av.VideoFrame.from_ndarray(stored, "rgb24")))
        container.mux(stream.encode())
