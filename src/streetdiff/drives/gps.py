"""GPS fixes from a log (GPX, NMEA or FIT), without those of a receiver that had no lock."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import ParseError, XMLPullParser

import fitdecode
import numpy as np
import pandas as pd
import pynmea2
from bs4.dammit import UnicodeDammit
from numpy.typing import NDArray
from pyproj import Geod

from streetdiff.drives.tracks import Array
from streetdiff.errors import InputError

LARGEST_MB = {"GPX": 100, "NMEA": 100, "FIT": 10}
"""Each is days at one fix a second."""
WORST_DOP = 20.0
"""A receiver that is still searching reports a dilution of precision of 50 to 100."""
STALE_JUMP_M = 20.0
"""A position that was only being repeated is left by a jump of at least this."""

_FORMATS = {".gpx": "GPX", ".fit": "FIT", ".nmea": "NMEA", ".nma": "NMEA"}
_MAYBE_NMEA = {".gps", ".log", ".txt"}
_SENTENCE = re.compile(r"(?:\[(\d{13})\]\s*)?\$?([A-Z]{2}(?:RMC|GGA),[\w.,+-]*(?:\*\w\w)?)")
_DEGREES_PER_SEMICIRCLE = 180 / 2**31
_CHUNK = 1 << 16


class Fix(NamedTuple):
    """NaN is unknown. A receiver with no lock gives no position."""

    lat: float
    lon: float
    utc_s: float = np.nan
    video_s: float = np.nan
    """The playing time at which the camera stored it."""


@dataclass(frozen=True, eq=False)
class Log:
    path: Path
    format: str
    fixes: pd.DataFrame
    """Columns as in Fix. Each has a position. It is empty if the receiver never had a lock."""
    warning: str | None = None


def format_of(path: Path) -> str | None:
    """GPX, NMEA or FIT, or None if the file is no GPS log."""
    if path.suffix.lower() in _MAYBE_NMEA and path.is_file():
        with path.open("rb") as file:
            return "NMEA" if _SENTENCE.search(_ascii(file.read(_CHUNK))) else None
    return _FORMATS.get(path.suffix.lower())


def read_log(path: Path) -> Log:
    """Raises InputError for a file that is too large or unreadable, or that has no times."""
    kind = format_of(path) or "GPX"
    if (size_mb := path.stat().st_size / 1e6) > LARGEST_MB[kind]:
        raise InputError(
            f"{path} holds {size_mb:,.0f} MB, and a track may hold {LARGEST_MB[kind]}. "
            "Export only the time of its video."
        )
    fixes, warning = list[Fix](), None
    try:
        fixes.extend({"GPX": _gpx, "NMEA": _nmea_file, "FIT": _fit}[kind](path))
    except (ParseError, fitdecode.FitError, ValueError) as error:
        if len(fixes) < 2:
            raise InputError(f"{path} cannot be read as {kind}: {error}") from None
        warning = f"{path} is cut off or damaged ({error}). Its fixes up to there are used."
    table = _locked(pd.DataFrame(fixes, columns=Fix._fields, dtype=float), path)
    if len(table) > 1 and table["utc_s"].nunique() < 2:
        raise InputError(
            f"The track {path} has no times with dates, so the video's frames cannot be placed on "
            "it. Export it again with them, or move it away to align by appearance alone."
        )
    return Log(path, kind, _in_order(table.dropna(subset="utc_s"), "utc_s"), warning)


def embedded_log(path: Path, kind: str, fixes: Sequence[Fix]) -> Log:
    table = _locked(pd.DataFrame(fixes, dtype=float), path)
    by = "video_s" if table["video_s"].notna().all() else "utc_s"
    return Log(path, kind, _in_order(table.dropna(subset=by), by))


def _locked(fixes: pd.DataFrame, path: Path) -> pd.DataFrame:
    fixes = fixes[np.isfinite(fixes[["lat", "lon"]]).all(axis=1)]
    if fixes["lat"].abs().max() > 90:
        raise InputError(f"{path} has a latitude beyond 90°. Are lat and lon exchanged?")
    return fixes[(fixes["lat"] != 0) | (fixes["lon"] != 0)]


def _in_order(fixes: pd.DataFrame, by: str) -> pd.DataFrame:
    fixes = fixes.drop_duplicates([by, "lat", "lon"]).sort_values(by, kind="stable")
    if fixes[by].nunique() < 2:
        return fixes[:0]
    fixes = fixes.assign(**{by: _spread(fixes[by])})
    return fixes[~_stale(fixes, by)].reset_index(drop=True)


def _spread(times_s: pd.Series) -> pd.Series:
    """Fixes that share a stamp, as at 18 Hz with whole seconds, fill the time up to the next."""
    shared = times_s.groupby(times_s)
    place, count = shared.cumcount(), shared.transform("size")
    usual, step_s = count.median(), min(np.median(np.diff(times_s.unique())), 1.5)
    # The log began and ended partway through a second.
    place += (times_s == times_s.iloc[0]) * (usual - count).clip(lower=0)
    count = count.mask(times_s.isin(times_s.iloc[[0, -1]]), count.clip(lower=usual))
    return times_s + step_s * place / count


def _stale(fixes: pd.DataFrame, by: str) -> NDArray[np.bool_]:
    """Without a lock, many receivers repeat their last position, and then jump to the true one."""
    lat, lon, times_s = fixes[["lat", "lon", by]].to_numpy().T
    gone_m = steps_m(lat, lon)
    speeds = gone_m / np.diff(times_s).clip(1e-3)
    jumps = (gone_m > STALE_JUMP_M) & (speeds > 3 * np.append(speeds[1:], np.inf) + 10)
    position = np.append(0, np.cumsum(gone_m > 0))
    repeated = np.append(True, gone_m == 0)
    return np.asarray(np.isin(position, position[:-1][jumps]) & repeated)


def steps_m(lat: Array, lon: Array) -> Array:
    return np.asarray(Geod(ellps="WGS84").inv(lon[:-1], lat[:-1], lon[1:], lat[1:])[2])


def _ascii(content: bytes) -> str:
    """NMEA is ASCII, also among binary data or saved as UTF-16."""
    return content.replace(b"\0", b"").decode("latin-1")


def _gpx(path: Path) -> Iterator[Fix]:
    """The recorded points, or else a route's. Those before any damage come before its error."""
    text = UnicodeDammit(path.read_bytes() or b" ", user_encodings=["utf-8"]).unicode_markup or ""
    points, damage = list[tuple[bool, float, float, str]](), None
    try:
        points.extend(_gpx_points(text.lstrip()))
    except ParseError as error:
        damage = error
    table = pd.DataFrame(points, columns=["recorded", "lat", "lon", "time"])
    table = table[table["recorded"]] if table["recorded"].any() else table
    times = table["time"].str.removesuffix(" UTC").str.replace(",", ".")
    yield from map(Fix, table["lat"], table["lon"], unix_times_s(times, "ISO8601"))
    if damage:
        raise damage


def _gpx_points(text: str) -> Iterator[tuple[bool, float, float, str]]:
    """No tree is kept."""
    parser: Any = XMLPullParser()
    for start in range(0, len(text), _CHUNK):
        parser.feed(text[start : start + _CHUNK])
        for _, point in parser.read_events():
            if point.tag.endswith(("trkpt", "rtept")):
                says = {one.tag.rpartition("}")[2]: (one.text or "").strip() for one in point}
                searching = says.get("fix", "").lower() in {"none", "0"}
                if not (searching or number(says.get("hdop")) > WORST_DOP):
                    lat, lon = number(point.get("lat")), number(point.get("lon"))
                    yield point.tag.endswith("trkpt"), lat, lon, says.get("time", "")
                point.clear()
    parser.close()


def number(written: object) -> float:
    try:
        return float(str(written).replace(",", ".").replace("−", "-"))
    except ValueError:
        return np.nan


def unix_times_s(times: pd.Series, layout: str) -> pd.Series:
    parsed = pd.to_datetime(times, format=layout, utc=True, errors="coerce")
    return (parsed - pd.Timestamp(0, tz=UTC)).dt.total_seconds()


def _nmea_file(path: Path) -> list[Fix]:
    return nmea_fixes(path.read_bytes())


def nmea_fixes(content: bytes) -> list[Fix]:
    """From RMC sentences. GGA has no date, and serves only to say that a log lacks them.

    BlackVue starts each line with its own clock, which runs from the start of the video.
    """
    lines = _SENTENCE.findall(_ascii(content))
    first_ms, fixes = number(lines[0][0]) if lines else np.nan, []
    for stamp_ms, line in [one for one in lines if one[1][2:5] == "RMC"] or lines:
        with suppress(ValueError, TypeError):  # A line was garbled, or fails its checksum.
            said, utc_s = pynmea2.parse(line), np.nan
            if not (said.is_valid and said.lat and said.lon_dir):
                fixes.append(Fix(np.nan, np.nan))
                continue
            if said.sentence_type == "RMC":
                utc_s = datetime.combine(said.datestamp, said.timestamp, UTC).timestamp()
            video_s = (number(stamp_ms) - first_ms) / 1000
            fixes.append(Fix(said.latitude, said.longitude, utc_s, video_s))
    return fixes


def _fit(path: Path) -> Iterator[Fix]:
    with fitdecode.FitReader(path, error_handling=fitdecode.ErrorHandling.IGNORE) as messages:
        for message in messages:
            if isinstance(message, fitdecode.FitDataMessage) and message.name == "record":
                says = {field.name: field.value for field in message.fields}
                lat, lon = (number(says.get(f"position_{axis}")) for axis in ("lat", "long"))
                when = says.get("timestamp")
                utc_s = when.timestamp() if isinstance(when, datetime) else np.nan
                yield Fix(lat * _DEGREES_PER_SEMICIRCLE, lon * _DEGREES_PER_SEMICIRCLE, utc_s)
