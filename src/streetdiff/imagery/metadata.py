"""What a file's tags say, under the names of the frames table's columns.

EXIF comes first, then XMP and Mapillary's description. A tag that cannot be right, or that another
contradicts, is left out: an unknown value costs less than a wrong one.
"""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from streetdiff.imagery.pictures import open_image, reading

FULL_FRAME_MM = 36
PINHOLE_EQUIVALENT_MM = (10, 360)
"""From 122° to 6° across. Anything wider is a fisheye or a sphere."""
WIDEST_FRAME = 2.45
"""A cinema frame is 2.39 times as wide as high. A wider image was stitched or cut from another."""
ASPECT_TOLERANCE = 0.02

CLOCK_STARTS = frozenset(
    {date(1980, 1, 6), *(date(year, 1, 1) for year in (1900, 1904, 1980, 2000, 2001))}
    | {date(1899, 12, 30), date(1899, 12, 31), date(1969, 12, 31)}
)
"""Where the calendars of cameras, GPS receivers and spreadsheets begin, beside 1970."""
CLOCK_SLACK = timedelta(days=2)
"""A GPS date is in UTC and has no hour, so it can differ from a right clock by over a day."""
WORST_FIX_M = 200
"""A position with a larger stated error came from a phone mast."""
SLOWEST_TRAVEL = 2
"""In km/h, mph or knots. Below it a GPS track points wherever the noise does."""

_GPS_ROLLOVER = timedelta(weeks=1024)
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
# Four Thirds, APS-C, APS-H, full frame and medium format, by their longer sides.
_LARGE_SENSORS_MM = ((17, 19), (20.5, 24.5), (27.5, 29.5), (35, 37.5), (43, 54))
_SMALL_SENSORS_MM = (4.2, 13.5)
_SMALL_SENSOR_PITCH_MM = 0.003
_SPHERE_CAMERAS = re.compile(r"theta|insta360|gear ?360|gopro (max|fusion)|qoocam|ladybug", re.I)


@dataclass
class Metadata:
    size: tuple[int, int]
    """Width and height when upright."""
    columns: dict[str, Any] = field(default_factory=dict)
    """Only those that the file has. A damaged tag counts as absent."""
    doubts: dict[str, str] = field(default_factory=dict)
    """By column, what a user who relies on the tags for it should be told."""
    overruled: set[str] = field(default_factory=set)
    """The camera's columns that are not the standard EXIF or GPano tag at its word."""
    sphere_camera: bool = False
    """Its make or its lens is a 360° camera's."""
    zero_pose: bool = False
    """Its only heading is a GPano pose of 0, which can mean north or unknown."""
    pano_aspect: float | None = None
    """The width ÷ height for which its GPano crop was written."""


@dataclass(frozen=True)
class _Tags:
    exif: Mapping[int, Any]
    gps: Mapping[int, Any]
    xmp: Mapping[str, str]
    mapillary: Mapping[str, Any]


def read_metadata(path: Path) -> Metadata:
    """Raises ItemError if the file is not an image."""
    with reading(path), open_image(path) as image:
        first = image.getexif()
        exif = {**first, **first.get_ifd(IFD.Exif)}
        description = _json_object(exif.get(Base.ImageDescription))
        tags = _Tags(exif, first.get_ifd(IFD.GPSInfo), _xmp(image), description)
        width, height = image.size
        # Pillow reports a TIFF's size upright already.
        sideways = exif.get(Base.Orientation) in (5, 6, 7, 8) and image.format != "TIFF"
    found = Metadata((height, width) if sideways else (width, height))
    for read in (_read_date, _read_position, _read_panorama, _read_heading, _read_lens):
        read(tags, found)
    found.columns["credit"] = _credit(tags)
    found.columns["licence"] = tags.xmp.get("license") or tags.xmp.get("UsageTerms")
    found.columns = {name: value for name, value in found.columns.items() if value is not None}
    return found


def _xmp(image: Image.Image) -> dict[str, str]:
    """The packet's properties, without their namespaces. A list gives its first entry."""
    try:
        packet = image.getxmp()
    except (SyntaxError, ValueError, TypeError, AttributeError, LookupError, RecursionError):
        return {}

    def under(node: Any, *names: str) -> list[Any]:
        if isinstance(node, list):
            return [leaf for each in node for leaf in under(each, *names)]
        if isinstance(node, dict) and (name := next((n for n in names if n in node), None)):
            return under(node[name], *names)
        return [node]

    descriptions = under(packet, "xmpmeta", "xapmeta", "RDF", "Description")
    return {
        name: text.strip()
        for description in descriptions
        if isinstance(description, dict)
        for name, value in description.items()
        for text in under(value, "Seq", "Alt", "Bag", "li", "text", "resource")[:1]
        if isinstance(text, str)
    }


def _json_object(text: Any) -> dict[str, Any]:
    try:
        parsed = json.loads(text.rstrip("\0"))
    except (AttributeError, TypeError, ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def _number(value: Any) -> float | None:
    """From a number, or from text such as XMP's 551/10."""
    above, _, below = value.partition("/") if isinstance(value, str) else (value, "", "")
    try:
        number = float(above) / float(below or 1)
    except (TypeError, ValueError, ArithmeticError):
        return None
    return number if math.isfinite(number) else None


def _read_date(tags: _Tags, found: Metadata) -> None:
    """Never the plain DateTime tag, which is when the file was last edited."""
    clocks = _moments(
        tags.exif.get(Base.DateTimeOriginal),
        tags.exif.get(Base.DateTimeDigitized),
        tags.mapillary.get("MAPCaptureTime"),
        *map(tags.xmp.get, ("DateTimeOriginal", "DateCreated", "FirstPhotoDate")),
    )
    satellites = _moments(tags.gps.get(GPS.GPSDateStamp), tags.xmp.get("GPSTimeStamp"))
    written = [*clocks, *satellites, *_moments(tags.xmp.get("CreateDate"))]
    possible = [
        moment
        for moment in written
        if moment.date() not in CLOCK_STARTS and moment < datetime.now() + CLOCK_SLACK
    ]
    taken = found.columns["date"] = next(iter(possible), None)
    # A clock that loses power starts again from the New Year of its firmware.
    restarted = taken and (taken.month, taken.day, taken.hour) == (1, 1, 0) and taken.minute > 0
    others = [other for other in possible if taken and _disagree(taken, other)]
    if written and written[0] != taken and written[0] not in satellites:
        instead = f"{taken:%Y-%m-%d}, from another tag, is used" if taken else "it is not used"
        found.doubts["date"] = f"its date of {written[0]:%Y-%m-%d} cannot be right, so {instead}."
    elif by_satellite := [other for other in others if other in satellites]:
        used = found.columns["date"] = by_satellite[0] if restarted else taken
        found.doubts["date"] = (
            f"the camera's clock says {taken:%Y-%m-%d} and its GPS says "
            f"{by_satellite[0]:%Y-%m-%d}. Either can be wrong, and {used:%Y-%m-%d} is used."
        )
    elif restarted and taken and not satellites:
        found.doubts["date"] = f"its date of {taken:%Y-%m-%d %H:%M} may be a reset clock's."


def _moments(*texts: Any) -> list[datetime]:
    """Those that are dates. Up to 1970, the clock was never set."""
    moments = []
    for text in filter(None, texts):
        local = re.sub(r"(:\d\d)[+-]\d\d:?\d\d$", r"\1", str(text))
        try:
            year, month, *rest = map(int, re.findall(r"\d+", local)[:6])
            moments.append(datetime(year, month, *(rest or [1])))  # type: ignore[arg-type]
        except (ValueError, OverflowError):
            continue
    return [moment for moment in moments if moment.year > 1970]


def _disagree(clock: datetime, other: datetime) -> bool:
    """An old receiver is behind by a whole rollover of its week counter, which is no doubt."""
    return min(abs(clock - other), abs(clock - other - _GPS_ROLLOVER)) > CLOCK_SLACK


def _read_position(tags: _Tags, found: Metadata) -> None:
    gps, xmp = tags.gps, tags.xmp
    written = (
        (
            _degrees(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef)),
            _degrees(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef)),
        ),
        (_xmp_degrees(xmp.get("GPSLatitude", "")), _xmp_degrees(xmp.get("GPSLongitude", ""))),
        (_degrees(tags.mapillary.get("MAPLatitude")), _degrees(tags.mapillary.get("MAPLongitude"))),
    )
    # A receiver with no fix writes zeros, the largest values that fit, or its last position.
    fixes = [
        (lat, lon)
        for lat, lon in written
        if abs(lat) < 90 and abs(lon) <= 180 and max(abs(lat), abs(lon)) > 0.01
    ]
    if not fixes:
        return
    error_m = _number(gps.get(GPS.GPSHPositioningError)) or 0
    if str(gps.get(GPS.GPSStatus) or xmp.get("GPSStatus")).startswith("V"):
        found.doubts["lat"] = "its GPS had no fix, so its position is not used."
    elif error_m > WORST_FIX_M:
        found.doubts["lat"] = f"its position may be {error_m:,.0f} m out, so it is not used."
    else:
        found.columns["lat"], found.columns["lon"] = fixes[0]


def _degrees(parts: Any, side: Any = "") -> float:
    """From degrees, minutes and seconds. NaN if any is unreadable."""
    numbers = map(_number, parts if isinstance(parts, tuple) else [parts])
    total = sum((math.nan if n is None else n) / 60**place for place, n in enumerate(numbers))
    return -abs(total) if str(side).upper().startswith(("S", "W")) else total


def _xmp_degrees(text: str) -> float:
    """XMP writes 48,30.5N or 48,30,30N."""
    return _degrees(tuple(text.rstrip("NSEW").split(",")), text[-1:])


def _read_panorama(tags: _Tags, found: Metadata) -> None:
    def pixels(name: str) -> float | None:
        return _number(tags.xmp.get(f"{name}Pixels"))

    def share(part: str, side: str) -> float | None:
        inner, whole = pixels(f"CroppedArea{part}"), pixels(f"FullPano{side}")
        if inner is None or not whole or whole < 0:
            return None
        return inner / whole % 1 if part == "Left" else min(max(inner / whole, 0), 1)

    def angle(name: str, limit_deg: float) -> float | None:
        degrees = _number(tags.xmp.get(f"Pose{name}Degrees"))
        return degrees if degrees is not None and abs(degrees) <= limit_deg else None

    declared = tags.xmp.get("ProjectionType", "").lower()
    if declared.startswith("cylindr") or (not declared and pixels("FullPanoWidth")):
        found.overruled.add("projection")
    elif declared != "equirectangular":
        return
    width, height = pixels("CroppedAreaImageWidth"), pixels("CroppedAreaImageHeight")
    found.pano_aspect = width / height if width and height else None
    found.columns |= {
        "projection": "cylindrical" if declared.startswith("cylindr") else "equirectangular",
        "pitch": angle("Pitch", 90),
        "roll": angle("Roll", 360),
        "crop_left": share("Left", "Width"),
        "crop_top": share("Top", "Height"),
        "crop_width": share("ImageWidth", "Width"),
        "crop_height": share("ImageHeight", "Height"),
    }


def _read_heading(tags: _Tags, found: Metadata) -> None:
    panorama = "projection" in found.columns
    pose = _number(tags.xmp.get("PoseHeadingDegrees")) if panorama else None
    compass = _number(tags.gps.get(GPS.GPSImgDirection))
    elsewhere: list[Any] = [tags.xmp.get("GPSImgDirection")]
    if isinstance(described := tags.mapillary.get("MAPCompassHeading"), dict):
        elsewhere += [described.get("TrueHeading"), described.get("MagneticHeading")]
    speed = _number(tags.gps.get(GPS.GPSSpeed))
    # A flat camera mostly faces the way that it travels. The centre of a sphere need not.
    if not (panorama or is_two_to_one(found.size)) and (speed is None or speed >= SLOWEST_TRAVEL):
        elsewhere += [tags.gps.get(GPS.GPSTrack), tags.xmp.get("GPSTrack")]
    heading = found.columns["heading"] = _first_bearing([pose, compass, *elsewhere])
    found.zero_pose = heading is None and pose == 0
    if not found.zero_pose and heading != (compass or None if pose is None else pose):
        found.overruled.add("heading")


def _first_bearing(values: Iterable[Any]) -> float | None:
    """Cameras with no compass write 0, −1 or the largest value that fits."""
    numbers = filter(None, map(_number, values))
    return next((degrees for degrees in numbers if abs(degrees) <= 360 and degrees != -1), None)


def is_two_to_one(size: tuple[int, int]) -> bool:
    """Whether it has the shape of a whole sphere."""
    return abs(size[0] - 2 * size[1]) <= max(2, 0.005 * size[0])


def _read_lens(tags: _Tags, found: Metadata) -> None:
    exif = tags.exif
    sides = [_number(exif.get(tag)) or 0 for tag in (Base.ExifImageWidth, Base.ExifImageHeight)]
    taken = sides if all(sides) else [*map(float, found.size)]
    focal_mm = _number(exif.get(Base.FocalLength))
    density = _number(exif.get(Base.FocalPlaneXResolution))
    unit_mm = _MM_PER_RESOLUTION_UNIT.get(exif.get(Base.FocalPlaneResolutionUnit, 2))
    stale = False
    if equivalent_mm := _number(exif.get(Base.FocalLengthIn35mmFilm)):
        focal = equivalent_mm / FULL_FRAME_MM
    elif focal_mm and density and unit_mm:
        # The density belongs to the image as it was taken, which may since have been shrunk.
        focal = focal_mm * density / unit_mm / (max(sides) or max(found.size))
        stale = not _is_whole_sensor(taken, unit_mm / density, focal)
    elif equivalent_mm := _number(tags.xmp.get("FocalLengthIn35mmFilm")):
        focal = equivalent_mm / FULL_FRAME_MM
        found.overruled.add("focal")
    else:
        focal = 0
    shortest, longest = (mm / FULL_FRAME_MM for mm in PINHOLE_EQUIVALENT_MM)
    maker = f"{exif.get(Base.Make)} {exif.get(Base.Model)}"
    found.sphere_camera = (0 < focal < shortest and not stale) or bool(
        _SPHERE_CAMERAS.search(maker)
    )
    if not focal or "projection" in found.columns:
        return
    if not shortest <= focal <= longest:
        cause = f"no ordinary lens has its focal length of {focal * FULL_FRAME_MM:.0f} mm"
    elif stale:
        cause = "its sensor's tags fit no camera, as happens when a photograph is resized"
    elif _aspect(found.size) > WIDEST_FRAME:
        cause = "it is too wide for one exposure, so it was stitched or cropped"
    elif max(taken) != max(found.size) and not same_aspect(_aspect(taken), _aspect(found.size)):
        cause = "it was cropped after its focal length was written"
    else:
        found.columns["focal"] = focal
        return
    found.overruled.add("focal")
    found.doubts["focal"] = f"{cause}. Its lens is taken as unknown."


def _is_whole_sensor(sides_px: list[float], pitch_mm: float, focal: float) -> bool:
    """An editor that shrinks an image keeps its pixel density, so the sensor seems to shrink."""
    width_mm, three_by_two = max(sides_px) * pitch_mm, same_aspect(_aspect(sides_px), 1.5)
    if any(low <= width_mm <= high for low, high in _LARGE_SENSORS_MM[three_by_two:]):
        return True
    # Small sensors have fine pixels, but for early compacts: those are 4:3 and start near 35 mm.
    early_compact = not three_by_two and focal * FULL_FRAME_MM < 50
    low, high = _SMALL_SENSORS_MM
    return low <= width_mm <= high and (pitch_mm <= _SMALL_SENSOR_PITCH_MM or early_compact)


def _aspect(sides: Iterable[float]) -> float:
    shorter, longer = sorted(sides)
    return longer / shorter


def same_aspect(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=ASPECT_TOLERANCE)


def _credit(tags: _Tags) -> str | None:
    written = (
        *map(tags.xmp.get, ("attributionName", "creator", "rights")),
        *(_utf8(tags.exif.get(tag)) for tag in (Base.Artist, Base.Copyright)),
    )
    return next(filter(None, written), None)


def _utf8(text: Any) -> str | None:
    """Pillow reads EXIF text as Latin-1, and most programs write it as UTF-8."""
    if not isinstance(text, str):
        return None
    try:
        return text.encode("latin-1").decode().strip("\0 ")
    except UnicodeError:
        return text.strip("\0 ")
