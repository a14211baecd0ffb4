"""GPS inside a video and beside it, in each format, with the faults that receivers have."""

import shutil
import struct
from datetime import datetime

import numpy as np
import pytest
from support import cameras
from support.cameras import east, film, gopro, gpx, lat_lon, rmc, when

from streetdiff.drives import gps, telemetry
from streetdiff.errors import InputError


@pytest.fixture
def read(read, uncalibrated):
    return lambda source: read(source, spacing_m=12)


@pytest.fixture
def video(tmp_path):
    return film(tmp_path / "clip.mp4")


def test_a_gopro_is_placed_and_dated_by_its_gps_and_not_before_the_lock(tmp_path, read, miss_m):
    one = read(gopro(tmp_path / "GX010042.MP4", lock_s=4))
    assert miss_m(one) < 0.3
    assert one.date == datetime(2024, 5, 4, 9, 30)
    assert [one.placed[0], one.placed[-1]] == [False, True]
    assert "does not cover all of its video, only 0:07.0 of 0:10.0" in one.warnings[0]


def test_a_gopro_that_never_had_a_lock_says_so(tmp_path, read):
    one = read(gopro(tmp_path / "GX010042.MP4", seconds=3, lock_s=9))
    assert not one.placed.any()
    assert "never had a lock" in one.warnings[0]


def test_a_gopro_time_lapse_is_in_real_time(tmp_path, read, miss_m):
    one = read(gopro(tmp_path / "GX010042.MP4", seconds=20, speed_up=5))
    assert miss_m(one, speed_up=5) < 0.3
    assert one.frames[-1].date == datetime(2024, 5, 4, 9, 30, 19, 500_000)


def test_a_log_beside_a_gopro_is_lined_up_by_the_gps_time_inside(tmp_path, read, miss_m):
    def better(time_s):
        return east(time_s) + 30j

    gpx(tmp_path / "GX010042.gpx", better, range(-100, 8000, 10))
    assert miss_m(read(gopro(tmp_path / "GX010042.MP4")), better) < 0.3


@pytest.mark.parametrize("epoch_s", [None, 0, 315_964_782], ids=["minimal", "unix", "gps"])
def test_camm_is_read_whichever_epoch_it_counts_from(video, read, miss_m, epoch_s):
    def sample(time_s):
        if epoch_s is None:
            return struct.pack("<2H3d", 0, 5, *lat_lon(east(time_s)), 0)
        stamp_s, point = when(time_s).timestamp() - epoch_s, east(time_s) if time_s else 300j
        return struct.pack("<2Hdi2d28x", 0, 6, stamp_s, 3 * bool(time_s), *lat_lon(point))

    one = read(cameras.add_samples(video, b"camm", [sample(time_s) for time_s in range(11)]))
    assert miss_m(one) < 0.3
    assert one.date == datetime(2024, 5, 4, 9, 30)


def test_fixes_in_real_time_inside_a_time_lapse_give_its_speed_up(tmp_path, read, miss_m):
    path = film(tmp_path / "clip.mp4", seconds=30, fps=10, speed_up=10)
    samples = [struct.pack("<2H3d", 0, 5, *lat_lon(east(time_s)), 0) for time_s in range(31)]
    assert miss_m(read(cameras.add_samples(path, b"camm", samples)), speed_up=10) < 0.3


def test_a_blackvue_with_a_late_lock_is_not_shifted(video, read, miss_m):
    lines = (f"[{1714822200000 + 1000 * s}]{rmc(s, east(s), 'VA'[s >= 4])}\r\n" for s in range(11))
    cameras.append(video, cameras.box(b"free", cameras.box(b"gps ", "".join(lines).encode())))
    one = read(video)
    assert miss_m(one) < 0.3
    assert one.track_sources == ["clip.mp4 (BlackVue)"]


def test_nmea_in_a_dashcams_subtitles_is_read(tmp_path, read, miss_m):
    path = film(tmp_path / "clip.mp4", start=None)
    texts = (f"gsensori,4,512,-67,-12,100;{rmc(s, east(s))[1:]};CAR".encode() for s in range(11))
    cameras.add_samples(path, b"text", [struct.pack(">H", len(text)) + text for text in texts])
    assert miss_m(read(path)) < 0.3


def novatek(video, scale=1):
    """Its clock is three minutes slow."""

    def block(second):
        lat, lon = (100 * (one // 1) + 60 * (one % 1) for one in lat_lon(scale * east(second)))
        fix = struct.pack("<6I3sx4f", 9, 33, second, 24, 5, 4, b"ANE", lat, lon, 15.5, 90)
        return cameras.box(b"free", (b"GPS " + bytes(4) + fix).ljust(248, b"\0"))

    places = [struct.pack(">2I", 0, 0)] * 11
    cameras.add_to_index(video, cameras.box(b"gps ", bytes(8) + b"".join(places)))
    data = video.read_bytes().replace(b"udta", b"skip")  # It would hide the index from ExifTool.
    places = [struct.pack(">2I", len(data) + 256 * second, 256) for second in range(11)]
    index = struct.pack(">2I", 257, 11) + b"".join(places)
    video.write_bytes(data[: -len(index)] + index + b"".join(map(block, range(11))))
    return video


def test_a_novatek_dashcam_is_read_unless_it_is_scrambled(video, read, miss_m):
    assert miss_m(read(novatek(video))) < 1
    assert "ExifTool" in read(novatek(film(video), scale=3)).warnings[0]


@pytest.mark.skipif(not shutil.which("exiftool"), reason="ExifTool is not installed")
def test_exiftool_reads_what_no_other_reader_does(video, read, miss_m, monkeypatch):
    monkeypatch.setattr(telemetry, "_novatek", lambda *_: [])
    one = read(novatek(video))
    assert one.track_sources == ["clip.mp4 (ExifTool)"]
    assert miss_m(one) < 1


@pytest.mark.parametrize("name", ["clip.nmea", "CLIP.NMA", "clip.log", "clip.mp4.txt"])
def test_nmea_beside_a_video_loses_its_void_and_garbled_lines(video, read, miss_m, name):
    lines = [rmc(-2, 900j, "V"), "$GPRMC,,V,,,,,,,,,,N*53", *(rmc(s, east(s)) for s in range(11))]
    lines[6] = lines[6].replace(",N,", ",S,")
    video.with_name(name).write_text("\r\n".join(["@Sonygps/ver5.0", *lines, "$GNRMC,0930"]))
    assert miss_m(read(video)) < 0.3


def test_nmea_gives_the_position_of_its_standard_example(tmp_path):
    (path := tmp_path / "log.nmea").write_text(
        "$GPRMC,123519,A,4807.038,N,01131.000,E,022.4,084.4,230394,003.1,W*6A\n"
        "$GPRMC,123520,A,4807.038,S,01131.000,W,022.4,084.4,230394,003.1,W"
    )
    north, south = gps.read_log(path).fixes.itertuples()
    assert (north.lat, north.lon, north.utc_s) == pytest.approx((48.1173, 11.516667, 764426119))
    assert (south.lat, south.lon) == (-north.lat, -north.lon)


def test_a_gga_sentence_before_its_rmc_costs_no_time():
    gga = "$GNGGA,09300{}.00,5000.0,N,00800.0,E,1,08,0.9,100,M,47,M,,"
    lines = (line for s in range(3) for line in (gga.format(s), rmc(s, east(s))))
    fixes = gps.nmea_fixes("\n".join(lines).encode())
    assert [fix.utc_s for fix in fixes] == [when(s).timestamp() for s in range(3)]


@pytest.mark.parametrize("lost", [0, 9])
def test_fit_beside_a_video_is_read_even_if_cut_off(video, read, miss_m, lost):
    cameras.fit(path := video.with_suffix(".FIT"), times_s=range(12))
    path.write_bytes(path.read_bytes()[: -lost or None])
    one = read(video)
    assert miss_m(one) < 0.3
    assert any("cut off" in warning for warning in one.warnings) == bool(lost)


@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text.replace("<time>", "<time>\n  ").replace("</time>", "\n</time>"),
        lambda text: text.replace("</time>", "</time><fix>3D</fix><hdop>0,9</hdop>"),
        lambda text: text.replace("T09:", "T11:").replace("Z<", "+02:00<"),
        lambda text: text[:-60],
        lambda text: text[:-60] + "\0" * 512,
    ],
    ids=["whitespace", "3D", "zone", "cut off", "padded"],
)
def test_a_gpx_with_good_fixes_is_used(video, read, miss_m, edit):
    path = gpx(video.with_suffix(".gpx"), times_s=range(12))
    path.write_text(edit(path.read_text()))
    one = read(video)
    assert one.placed.all()
    assert miss_m(one) < 0.3


def test_fixes_that_share_a_second_are_spread_over_it(video, read, miss_m):
    gpx(video.with_suffix(".gpx"), times_s=np.arange(-7, 187) / 18)
    assert miss_m(read(video)) < 0.3


@pytest.mark.parametrize("says", ["", "<fix>none</fix>", "<hdop>99.9</hdop>"])
def test_positions_from_before_the_lock_are_none(video, read, miss_m, says):
    def way(time_s):
        return east(time_s) if time_s >= 4 else 400j + time_s * bool(says)

    gpx(video.with_suffix(".gpx"), way, says=lambda time_s: says * (time_s < 4))
    one = read(video)
    assert miss_m(one) < 0.3
    assert not one.placed[0]


def test_a_long_outage_is_not_bridged(tmp_path, read):
    gpx(tmp_path / "clip.gpx", times_s=[*range(-5, 4), *range(100, 105)])
    one = read(film(tmp_path / "clip.mp4", seconds=30))
    assert [one.placed[0], one.placed[-1]] == [True, False]


def test_nmea_with_no_dates_is_refused(video, read):
    lines = (f"$GPGGA,09300{s},5000.0,N,00800.0{s},E,1,08,0.9,100,M,47,M,," for s in range(9))
    video.with_suffix(".nmea").write_text("\n".join(lines))
    with pytest.raises(InputError, match=r"clip\.nmea has no times with dates"):
        read(video)
