"""Tiny videos and GPS logs as cameras and loggers write them, built from their specifications.

A way is a function from seconds to east + 1j × north, in metres from 50° N, 8° E.
"""

import struct
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from functools import cache, reduce
from operator import xor

import av
import cv2
import numpy as np
from fitdecode.utils import compute_crc
from mapillary_tools.mp4 import simple_mp4_parser
from pyproj import Geod

START = datetime(2024, 5, 4, 9, 30, tzinfo=UTC)
SIZE = 96, 64
_GEOD = Geod(ellps="WGS84")


def east(time_s):
    return 8.0 * time_s + 0j


def with_stops(*stops):
    """Due east, but for each (start, seconds)."""
    return lambda time_s: east(time_s - sum(np.clip(time_s - at, 0, wait) for at, wait in stops))


def lat_lon(point):
    lon, lat, _ = _GEOD.fwd(8, 50, 90 - np.angle(point, deg=True), abs(point))
    return lat, lon


def metres(lat, lon):
    bearing, _, distance = _GEOD.inv(8, 50, lon, lat)
    return distance * 1j * np.exp(-1j * np.radians(bearing))


@cache
def _wall():
    blobs = np.random.default_rng(0).integers(0, 255, (10, 400), np.uint8)
    return cv2.cvtColor(cv2.resize(blobs, (2400, SIZE[1]), None, 0, 0, 2), cv2.COLOR_GRAY2RGB)


def wall_at(point):
    """A wall that slides by, at 1.5 pixels a metre."""
    shift = np.float32([[1, 0, -1.5 * np.real(point)], [0, 1, 0]])
    return cv2.warpAffine(_wall(), shift, SIZE, borderMode=cv2.BORDER_WRAP)


def film(path, way=east, from_s=0, seconds=10, *, fps=2, speed_up=1, start=START, **options):
    """`seconds` of real time. `start` is what the camera's clock says at the way's time 0."""
    times_s = from_s + np.arange(round(seconds * fps / speed_up)) * speed_up / fps
    tags = options.pop("tags", {})
    if start:
        tags = {"creation_time": (start + timedelta(seconds=from_s)).isoformat()} | tags
    return write(path, [wall_at(way(time_s)) for time_s in times_s], fps, tags, **options)


def write(path, pictures, fps, tags=(), *, streams=1, gop=10, prepare=None, kind=None):
    path.parent.mkdir(exist_ok=True)
    flags = {"movflags": "use_metadata_tags"} if any("." in tag for tag in tags) else {}
    with av.open(str(path), "w", kind, options=flags) as container:
        container.metadata.update(tags)
        settings = {"preset": "ultrafast", "g": str(gop), "x264-params": "threads=1:scenecut=0"}
        added = [container.add_stream("libx264", Fraction(fps), settings) for _ in range(streams)]
        for stream in added:
            stream.height, stream.width = pictures[0].shape[:2]
        last = prepare and prepare(container, added[0])
        for stream in added:
            for picture in pictures:
                container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
            container.mux(stream.encode())
        if last:
            last()
    return path


def when(time_s):
    return START + timedelta(seconds=float(time_s))


def gpx(path, way=east, times_s=range(11), says=lambda time_s: ""):
    points = "".join(
        '<trkpt lat="{:.7f}" lon="{:.7f}">'.format(*lat_lon(way(time_s)))
        + f"<time>{when(time_s):%FT%TZ}</time>{says(time_s)}</trkpt>\n"
        for time_s in times_s
    )
    header = '<gpx version="1.1" xmlns="http://www.topografix.com/GPX/1/1">'
    path.write_text(f"{header}<trk><trkseg>\n{points}</trkseg></trk></gpx>\n")
    return path


def rmc(time_s, point, status="A"):
    lat, lon = (100 * (one // 1) + 60 * (one % 1) for one in lat_lon(point))
    at = when(time_s)
    body = f"GNRMC,{at:%H%M%S}.00,{status},{lat:010.5f},N,{lon:011.5f},E,15.5,90.0,{at:%d%m%y},,,A"
    return f"${body}*{reduce(xor, body.encode()):02X}"


def fit(path, way=east, times_s=range(11)):
    records = struct.pack("<BBBHB9B", 0x40, 0, 0, 20, 3, 253, 4, 0x86, 0, 4, 0x85, 1, 4, 0x85)
    for time_s in times_s:
        semicircles = (round(one * 2**31 / 180) for one in lat_lon(way(time_s)))
        records += struct.pack("<BIii", 0, int(when(time_s).timestamp()) - 631065600, *semicircles)
    content = struct.pack("<BBHI4s", 12, 16, 2000, len(records), b".FIT") + records
    path.write_bytes(content + struct.pack("<H", compute_crc(content)))


def box(kind, content):
    return struct.pack(">I4s", 8 + len(content), kind) + content


def append(path, content):
    path.write_bytes(path.read_bytes() + content)


def add_to_index(path, content):
    """To the end of the `moov` box, which is the file's last."""
    data = path.read_bytes()
    start = data.rindex(b"moov") - 4
    path.write_bytes(data[:start] + box(b"moov", data[start + 8 :] + content))


def add_samples(path, kind, samples, step_s=1.0):
    """A timed metadata track of the format `kind`."""
    with path.open("rb") as file:
        index = simple_mp4_parser.parse_box_data_firstx(file, [b"moov"])
    data = path.read_bytes()[: -len(index) - 8]
    path.write_bytes(data + box(b"mdat", b"".join(samples)) + box(b"moov", index))
    count, step_ms = len(samples), round(1000 * step_s)

    def full(name, layout, *values):
        return box(name, struct.pack(f">4x{layout}", *values))

    table = (
        full(b"stsd", "II4s6xH", 1, 16, kind, 1)
        + full(b"stts", "3I", 1, count, step_ms)
        + full(b"stsc", "4I", 1, 1, count, 1)
        + full(b"stsz", f"{2 + count}I", 0, count, *map(len, samples))
        + full(b"stco", "2I", 1, len(data) + 8)
    )
    media = full(b"mdhd", "8x2I4x", 1000, count * step_ms) + full(b"hdlr", "4x4s13x", b"meta")
    media += box(b"minf", box(b"stbl", table))
    add_to_index(path, box(b"trak", full(b"tkhd", "8xI68x", 2) + box(b"mdia", media)))
    return path


def gpmf(time_s, points, locked=True):
    """A GoPro's payload of GPS5 fixes, the first of which is at `time_s`."""

    def klv(key, kind, size, data):
        header = struct.pack(">4scBH", key, kind, size, len(data) // size)
        return header + data + bytes(-len(data) % 4)

    degrees = ([round(one * 1e7) for one in lat_lon(point)] for point in points)
    stream = (
        klv(b"GPSF", b"L", 4, struct.pack(">I", 3 * locked))
        + klv(b"GPSU", b"U", 16, f"{when(time_s):%y%m%d%H%M%S.%f}"[:16].encode())
        + klv(b"SCAL", b"l", 4, struct.pack(">5i", 10**7, 10**7, 1000, 1000, 100))
        + klv(b"GPS5", b"l", 20, b"".join(struct.pack(">2i12x", *one) for one in degrees))
    )
    return klv(b"DEVC", b"\0", 1, klv(b"STRM", b"\0", 1, stream))


def gopro(path, from_s=0, seconds=10, *, lock_s=0, speed_up=1, began_s=0):
    """Its clock is two hours ahead. Before the lock it repeats a position 5 km away."""
    start = when(2 * 3600 + began_s - from_s)
    film(path, east, from_s, seconds, fps=2 * speed_up, speed_up=speed_up, start=start)
    payloads = [
        gpmf(at, east(at + speed_up * np.arange(4) / 4) if at >= lock_s else [5e3j], at >= lock_s)
        for at in range(from_s, from_s + seconds, speed_up)
    ]
    return add_samples(path, b"gpmd", payloads)
