import json
from datetime import datetime

import pytest
from support.scenes import photograph, save, xmp

from streetdiff.imagery.calibration import camera_of, is_overruled
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import PhotoFile

JUNE = datetime(2019, 6, 15, 10)
SPHERE = {"ProjectionType": "equirectangular"}


@pytest.fixture
def tagged(tmp_path):
    return lambda size=(96, 64), **tags: save(tmp_path / "a.jpg", photograph(0, size=size), **tags)


def sensor(focal_mm, width_mm, taken_px, now_px=None):
    """Tags as an editor leaves them: the density as it was, and the size as it is."""
    width, height = now_px or taken_px
    return {
        "FocalLength": focal_mm,
        "FocalPlaneXResolution": taken_px[0] / width_mm * 25.4,
        "ExifImageWidth": width,
        "ExifImageHeight": height,
    }


@pytest.mark.parametrize(
    ("size", "focal_mm", "width_mm", "taken_px"),
    [
        ((96, 64), 18, 22.3, (5184, 3456)),
        ((96, 64), 200, 36, (6000, 4000)),
        ((96, 72), 14, 17.3, (4608, 3456)),
        ((96, 72), 15, 6.17, (4000, 3000)),
        ((96, 72), 5.4, 5.3, (1600, 1200)),
    ],
)
def test_a_real_sensor_gives_the_lens(tagged, size, focal_mm, width_mm, taken_px):
    path = tagged(size, tags=sensor(focal_mm, width_mm, taken_px))
    assert camera_of(PhotoFile(path)).focal == pytest.approx(focal_mm / width_mm)
    assert not is_overruled(PhotoFile(path), {})


@pytest.mark.parametrize(
    ("size", "tags", "cause"),
    [
        ((96, 64), sensor(18, 22.3, (5184, 3456), (1394, 930)), "resized"),
        ((96, 64), sensor(18, 22.3, (5184, 3456), (4200, 2800)), "resized"),
        ((96, 72), sensor(14, 17.3, (4608, 3456), (1600, 1200)), "resized"),
        ((96, 72), sensor(5, 6.17, (4000, 3000), (1600, 1200)), "resized"),
        ((64, 64), sensor(18, 22.3, (5184, 3456)), "cropped"),
        ((96, 64), {"FocalLengthIn35mmFilm": 4}, "no ordinary lens"),
        ((96, 64), {"FocalLengthIn35mmFilm": 65535}, "no ordinary lens"),
        ((256, 64), {"FocalLengthIn35mmFilm": 28}, "stitched"),
    ],
)
def test_a_lens_that_cannot_be_right_is_unknown(tagged, size, tags, cause):
    picture = PhotoFile(tagged(size, tags=tags))
    assert camera_of(picture) is None
    assert cause in read_metadata(picture.path).doubts["focal"]
    assert (is_overruled(picture, {}), is_overruled(picture, {"hfov": 60})) == (True, False)


@pytest.mark.parametrize(
    ("clock", "satellite", "used", "doubt"),
    [
        ("2016:06:15 10:00:00", "2023:06:15", "2016-06-15", "GPS says 2023-06-15"),
        ("2000:01:01 00:00:00", "2023:06:15", "2023-06-15", "2000-01-01 cannot be right"),
        ("2015:01:01 00:03:12", "2023:06:15", "2023-06-15", "clock says 2015-01-01"),
        ("1980:01:01 00:00:00", None, None, "cannot be right"),
        ("2098:06:15 10:00:00", None, None, "cannot be right"),
        ("2019:06:15 23:59:00", "2019:06:16", "2019-06-15", None),
        ("2019:06:15 10:00:00", "1999:10:30", "2019-06-15", None),  # 1,024 weeks earlier.
    ],
)
def test_the_clock_is_checked_against_the_gps(tagged, clock, satellite, used, doubt):
    found = read_metadata(tagged(date=clock, gps={"GPSDateStamp": satellite} if satellite else {}))
    date = found.columns.get("date")
    assert (date and f"{date:%Y-%m-%d}") == used
    assert doubt in found.doubts["date"] if doubt else not found.doubts


@pytest.mark.parametrize(
    "tags",
    [
        {"at": (48, 7), "gps": {"GPSStatus": "V"}},
        {"at": (48, 7), "gps": {"GPSHPositioningError": 1414.0}},
        {"at": (0.0001, 0)},
        {"at": (90, 180)},
    ],
)
def test_a_position_with_no_fix_is_unknown(tagged, tags):
    assert read_metadata(tagged(**tags)).columns == {}


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"heading": 90, "xmp": xmp(**SPHERE, PoseHeadingDegrees=0)}, 90),
        ({"heading": 90, "xmp": xmp(**SPHERE, PoseHeadingDegrees=30)}, 30),
        ({"xmp": xmp(**SPHERE, PoseHeadingDegrees=0)}, None),
        ({"heading": 655.35}, None),
        ({"heading": 0, "gps": {"GPSTrack": 270.0}}, 270),
        ({"heading": 10, "gps": {"GPSTrack": 270.0}}, 10),
        ({"gps": {"GPSTrack": 270.0, "GPSSpeed": 0.1}}, None),
    ],
)
def test_the_heading_is_the_first_that_means_something(tagged, tags, expected):
    assert read_metadata(tagged(**tags)).columns.get("heading") == expected


DESCRIBED = {
    "MAPCaptureTime": "2019_06_15_10_00_00_000",
    "MAPCompassHeading": {"TrueHeading": 55},
    "MAPLatitude": 48.5,
    "MAPLongitude": -7.75,
}
IN_XMP = {
    "DateTimeOriginal": "2019-06-15T10:00+02:00",
    "GPSImgDirection": "550/10",
    "GPSLatitude": "48,30.0N",
    "GPSLongitude": "7,45,0W",
}


@pytest.mark.parametrize(
    "tags", [{"tags": {"ImageDescription": json.dumps(DESCRIBED)}}, {"xmp": xmp(**IN_XMP)}]
)
def test_tags_that_live_elsewhere_are_found(tagged, tags):
    expected = {"date": JUNE, "lat": 48.5, "lon": -7.75, "heading": 55}
    assert read_metadata(tagged(**tags)).columns == expected


@pytest.mark.parametrize("packet", [b"<x:cut", b'<!DOCTYPE a [<!ENTITY e "x">]><a>&e;</a>'])
def test_damaged_xmp_loses_no_other_tag(tagged, packet):
    assert read_metadata(tagged(date="2019:06:15 10:00:00", xmp=packet)).columns == {"date": JUNE}
