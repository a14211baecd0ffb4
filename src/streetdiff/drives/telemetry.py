"""The GPS fixes that a camera stores inside its video.

mapillary-tools reads GoPro's GPMF, CAMM, and the boxes in which BlackVue and Novatek keep theirs.
The many layouts of other dashcams are left to ExifTool, where it is installed.
"""

import json
import re
import shutil
import struct
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, BinaryIO

import av
import numpy as np
import pandas as pd
from construct import ConstructError
from mapillary_tools.camm.camm_parser import extract_camm_info
from mapillary_tools.gpmf.gpmf_parser import extract_gopro_info
from mapillary_tools.mp4 import construct_mp4_parser, simple_mp4_parser

from streetdiff.drives.gps import WORST_DOP, Fix, nmea_fixes, number, steps_m, unix_times_s
from streetdiff.drives.video import Video, opened

_NOVATEK_RECORD = re.compile(rb".{4}freeGPS .{4}(?:.{32})?(.{24}A[NS][EW].{13})", re.DOTALL)
_GPS_EPOCH_S = 315_964_800 - 18
"""Unix time less GPS time, with the leap seconds up to 2017."""
_NOT_THAT_FORMAT = (
    simple_mp4_parser.ParsingError,
    construct_mp4_parser.BoxNotFoundError,
    ConstructError,
    struct.error,
    ValueError,
    av.FFmpegError,
)


def embedded_fixes(video: Video) -> tuple[str, list[Fix]]:
    """The format of the GPS inside a video, and its fixes. There are none if none can be read."""
    readers: dict[str, Callable[[Video, BinaryIO], list[Fix]]] = {
        "GoPro": _gopro,
        "CAMM": _camm,
        "BlackVue": _blackvue,
        "Novatek": _novatek,
        "NMEA": _nmea_stream,
        "ExifTool": _exiftool,
    }
    for kind, read in readers.items():
        with video.path.open("rb") as file, suppress(*_NOT_THAT_FORMAT):
            if fixes := read(video, file):
                return kind, _in_playing_time(fixes, video)
    return "", []


def _in_playing_time(fixes: list[Fix], video: Video) -> list[Fix]:
    """Fixes that far outlast their video, as a time-lapse's may, are a log like any other."""
    if not any(fix.video_s > 1.5 * (video.duration_s or np.inf) + 2 for fix in fixes):
        return fixes
    if all(np.isnan(fix.utc_s) for fix in fixes):
        start_s = video.start.timestamp() if video.start else 0.0
        return [Fix(fix.lat, fix.lon, start_s + fix.video_s) for fix in fixes]
    return [fix._replace(video_s=np.nan) for fix in fixes]


def has_exiftool() -> bool:
    return shutil.which("exiftool") is not None


def _gopro(_: Video, file: BinaryIO) -> list[Fix]:
    info, fixes, stamp_s = extract_gopro_info(file), [], None
    for point in (info and info.gps) or ():
        locked = (not point.fix or point.fix.value) and (point.precision or 0) <= 100 * WORST_DOP
        # Up to the HERO10, a second's fixes all bear the time of the first.
        utc_s = point.epoch_time if point.epoch_time != stamp_s else None
        stamp_s = point.epoch_time
        fixes.append(Fix(point.lat if locked else np.nan, point.lon, utc_s or np.nan, point.time))
    return fixes


def _camm(video: Video, file: BinaryIO) -> list[Fix]:
    info, fixes = extract_camm_info(file), []
    points = [*info.gps, *info.mini_gps] if info else []
    roughly_s = video.start.timestamp() if video.start else time.time()
    for point in [one for one in points if hasattr(one, "gps_fix_type")] or points:
        # The specification counts from 1980, and several cameras from 1970.
        stated_s = getattr(point, "time_gps_epoch", 0) or np.nan
        utc_s = min(stated_s + _GPS_EPOCH_S, stated_s, key=lambda one: abs(one - roughly_s))
        locked = getattr(point, "gps_fix_type", True)
        fixes.append(Fix(point.lat if locked else np.nan, point.lon, utc_s, point.time))
    return fixes


def _blackvue(_: Video, file: BinaryIO) -> list[Fix]:
    """The library's own points count time from the lock, so its box is read as NMEA."""
    return nmea_fixes(_box(file, b"free", b"gps "))


def _novatek(_: Video, file: BinaryIO) -> list[Fix]:
    """The chip of Viofo's and many other dashcams. An index lists a block for each second."""
    rows = []
    for offset, size in struct.iter_unpack(">2I", _box(file, b"moov", b"gps ")[8:]):
        file.seek(offset)
        if record := _NOVATEK_RECORD.match(file.read(min(size, 256))):
            *clock, year, month, day, north, east, lat, lon, knots = struct.unpack(
                "<6Ix2cx3f", record[1]
            )
            when = datetime(2000 + year % 100, month, day, *clock).replace(tzinfo=UTC)
            lat, lon = (one // 100 + one % 100 / 60 for one in (lat, lon))
            signed = lat if north == b"N" else -lat, lon if east == b"E" else -lon
            rows.append((*signed, when.timestamp(), knots * 1852 / 3600))
    lat, lon, utc_s, speeds = np.reshape(rows, (-1, 4)).T
    # Some makers scramble the coordinates, which then belie the speeds.
    stated_m, gone_m = speeds[1:] * np.diff(utc_s), steps_m(lat, lon)
    moving = stated_m > 2
    if not (moving.any() and 0.85 < np.median(gone_m[moving] / stated_m[moving]) < 1.15):
        return []
    return list(map(Fix, lat, lon, utc_s))


def _box(file: BinaryIO, *path: bytes) -> bytes:
    """The content of an MP4's first box at that path, or nothing."""
    found = simple_mp4_parser.parse_path(file, path)
    return next((stream.read(header.maxsize) for header, stream in found), b"")


def _nmea_stream(video: Video, _: BinaryIO) -> list[Fix]:
    """Sentences in subtitles or a data stream."""
    with opened(video.path) as container:
        streams = (*container.streams.subtitles, *container.streams.data)
        first_s, fixes = (container.start_time or 0) / av.time_base, list[Fix]()
        for packet in container.demux(streams) if streams else ():
            if packet.pts is not None and packet.time_base and b"RMC," in bytes(packet):
                video_s = float(packet.pts * packet.time_base) - first_s
                fixes += (one._replace(video_s=video_s) for one in nmea_fixes(bytes(packet)))
        return fixes


def _exiftool(video: Video, _: BinaryIO) -> list[Fix]:
    if not has_exiftool():
        return []
    tags = ["-GPSLatitude", "-GPSLongitude", "-GPSDateTime", "-SampleTime"]
    command = ["exiftool", "-ee", "-n", "-json", "-G3", "-api", "LargeFileSupport=1", *tags]
    printed = subprocess.run([*command, video.path.absolute()], capture_output=True, check=False)
    samples: dict[str, dict[str, Any]] = {}
    for key, value in json.loads(printed.stdout)[0].items():
        sample, _colon, tag = key.partition(":")
        if sample.startswith("Doc"):
            samples.setdefault(sample, {})[tag] = value
    table = pd.DataFrame(list(samples.values()), columns=[tag[1:] for tag in tags])
    times = table.pop("GPSDateTime").astype("str").str.replace(":", "-", n=2)
    lat, lon, video_s = (table[tag].map(number) for tag in table)
    return list(map(Fix, lat, lon, unix_times_s(times, "ISO8601"), video_s))
