"""What a file's EXIF and GPano tags say, under the names of the frames table's columns."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from PIL.ExifTags import GPS, IFD, Base

from streetdiff.imagery.pictures import open_image, reading

FULL_FRAME_MM = 36
_MM_PER_RESOLUTION_UNIT = {2: 25.4, 3: 10.0, 4: 1.0}
_GPANO_TAG = re.compile(rb"GPano:(\w+)\s*(?:=\s*[\"']|>)\s*([^\"'<\s]+)")


@dataclass(frozen=True)
class Metadata:
    size: tuple[int, int]
    """Width and height when upright."""
    columns: Mapping[str, Any]
    """Only those that the file has. A damaged tag counts as absent."""


def read_metadata(path: Path) -> Metadata:
    """Raises ItemError if the file is not an image."""
    with reading(path), open_image(path) as image:
        exif = image.getexif()
        tags = {**exif, **exif.get_ifd(IFD.Exif)}
        gps = exif.get_ifd(IFD.GPSInfo)
        xmp = image.info.get("xmp") or b""
        width, height = image.size
        # Pillow reports a TIFF's size upright already.
        sideways = tags.get(Base.Orientation) in (5, 6, 7, 8) and image.format != "TIFF"
    found = {
        "date": _date(tags, gps),
        **_position(gps),
        # Cameras with no compass write 0.
        "heading": _number(gps.get(GPS.GPSImgDirection)) or None,
        "focal": _focal(tags, max(width, height)),
    }
    columns = _known(found) | _known(_panorama(xmp))
    return Metadata((height, width) if sideways else (width, height), columns)


def _known(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    return number if math.isfinite(number) else None


def _date(tags: Mapping[int, Any], gps: Mapping[int, Any]) -> datetime | None:
    """Never the plain DateTime tag, which is when the file was last edited."""
    written = (tags.get(Base.DateTimeOriginal), tags.get(Base.DateTimeDigitized))
    for text in (*written, gps.get(GPS.GPSDateStamp)):
        try:
            year, month, day, *time = map(int, re.findall(r"\d+", str(text))[:6])
            date = datetime(year, month, day, *time)  # type: ignore[arg-type]
        except (ValueError, OverflowError):
            continue
        if 1970 < year <= datetime.now().year + 1:  # Otherwise the clock was never set.
            return date
    return None


def _position(gps: Mapping[int, Any]) -> dict[str, float]:
    def degrees(tag: int, side_tag: int, negative: str) -> float:
        parts = gps.get(tag)
        numbers = map(_number, parts if isinstance(parts, tuple) else [parts])
        total = sum((math.nan if n is None else n) / 60**place for place, n in enumerate(numbers))
        return -abs(total) if str(gps.get(side_tag)).upper().startswith(negative) else total

    lat = degrees(GPS.GPSLatitude, GPS.GPSLatitudeRef, "S")
    lon = degrees(GPS.GPSLongitude, GPS.GPSLongitudeRef, "W")
    has_fix = abs(lat) <= 90 and abs(lon) <= 180 and (lat, lon) != (0, 0)
    return {"lat": lat, "lon": lon} if has_fix else {}


def _focal(tags: Mapping[int, Any], longer_side_px: int) -> float | None:
    if equivalent_mm := _number(tags.get(Base.FocalLengthIn35mmFilm)):
        return equivalent_mm / FULL_FRAME_MM
    focal_mm = _number(tags.get(Base.FocalLength))
    density = _number(tags.get(Base.FocalPlaneXResolution))
    unit_mm = _MM_PER_RESOLUTION_UNIT.get(tags.get(Base.FocalPlaneResolutionUnit, 2))
    if not (focal_mm and density and unit_mm):
        return None
    # The density belongs to the image as it was taken, which may since have been shrunk.
    sides = (_number(tags.get(tag)) or 0 for tag in (Base.ExifImageWidth, Base.ExifImageHeight))
    return focal_mm * density / unit_mm / (max(sides) or longer_side_px)


def _panorama(xmp: bytes) -> dict[str, Any]:
    gpano = {name.decode(): value for name, value in _GPANO_TAG.findall(xmp)}
    if gpano.get("ProjectionType", b"").lower() != b"equirectangular":
        return {}

    def share(part: str, side: str) -> float | None:
        pixels = _number(gpano.get(f"CroppedArea{part}Pixels"))
        whole = _number(gpano.get(f"FullPano{side}Pixels"))
        return pixels / whole if pixels is not None and whole else None

    return {
        "projection": "equirectangular",
        "heading": _number(gpano.get("PoseHeadingDegrees")),
        "pitch": _number(gpano.get("PosePitchDegrees")),
        "roll": _number(gpano.get("PoseRollDegrees")),
        "crop_left": share("Left", "Width"),
        "crop_top": share("Top", "Height"),
        "crop_width": share("ImageWidth", "Width"),
        "crop_height": share("ImageHeight", "Height"),
    }
