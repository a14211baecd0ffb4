"""Lining a video up with its track, and chapters with each other."""

from datetime import timedelta

import cv2
import numpy as np
import pytest
from support import cameras
from support.cameras import START, east, film, gopro, gpx, when, with_stops

from streetdiff.errors import InputError

STOPS = with_stops((8, 4), (22, 7), (70, 5), (-40, 9))


@pytest.fixture
def clip(tmp_path):
    return tmp_path / "clip.mp4"


@pytest.fixture
def read(read, uncalibrated):
    return lambda source, **options: read(source, **{"spacing_m": 20} | options)


@pytest.mark.parametrize("start", [None, when(-45), when(3e7)])
def test_stops_find_the_offset(clip, read, miss_m, start):
    noise = np.random.default_rng(0).normal(0, 1.5, (240, 2)) @ [1, 1j]
    gpx(clip.with_suffix(".gpx"), lambda s: STOPS(s) + noise[s], range(-120, 120))
    one = read(film(clip, STOPS, seconds=36, start=start))
    assert abs(one.date - START.replace(tzinfo=None)) <= timedelta(seconds=0.5)
    assert "by its stops and turns" in one.warnings[0]


def test_stops_confirm_a_right_clock_and_leave_it_alone(clip, read):
    gpx(clip.with_suffix(".gpx"), STOPS, range(-120, 120))
    one = read(film(clip, STOPS, seconds=36))
    assert (one.clips[0].time_offset_s, one.clips[0].clock.confirmed) == (0, True)
    assert not one.warnings


def test_a_like_stop_elsewhere_unseats_only_a_clock_that_is_shown_to_be_wrong(clip, read):
    way = with_stops((5, 5), (65, 5), (90, 10))
    gpx(clip.with_suffix(".gpx"), way, range(-20, 120))
    assert read(film(clip, way, seconds=15)).clips[0].time_offset_s == 0
    with pytest.raises(InputError, match="Give --time-offset=-4 or --time-offset=56,"):
        read(film(clip, way, seconds=15, start=when(4)))


def test_a_stop_that_fits_once_corrects_a_clock(clip, read):
    way = with_stops((5, 5), (90, 15))
    gpx(clip.with_suffix(".gpx"), way, range(-20, 120))
    one = read(film(clip, way, seconds=15, start=when(4)))
    assert one.clips[0].time_offset_s == pytest.approx(-4, abs=0.5)


def test_a_wrong_clock_is_not_drawn_to_a_near_stop_that_fits_worse(clip, read):
    way = with_stops((5, 6), (-90, 8))
    gpx(clip.with_suffix(".gpx"), way, range(-120, 60))
    with pytest.raises(InputError, match=r"start time is wrong.* or --time-offset=90,"):
        read(film(clip, way, seconds=18, start=when(-90)))


def test_stops_find_the_speed_up_of_an_undated_time_lapse(clip, read, miss_m):
    gpx(clip.with_suffix(".gpx"), STOPS, range(-120, 120))
    one = read(film(clip, STOPS, seconds=90, fps=12, speed_up=6, start=None))
    assert one.clips[0].clock.speed_up == 6
    assert miss_m(one, STOPS, speed_up=6) < 4


def test_a_given_offset_is_kept_and_a_better_one_named(clip, read):
    gpx(clip.with_suffix(".gpx"), STOPS, range(-120, 120))
    one = read(film(clip, STOPS, seconds=36, start=when(20)), time_offset_s=0)
    assert one.clips[0].time_offset_s == 0
    assert "fit --time-offset=-20 better" in one.warnings[0]


def corners(time_s):
    """Left at 10 s and right at 20 s, each in 4 s. Returns the heading, anticlockwise."""
    return np.pi / 2 * (np.clip((time_s - 10) / 4, 0, 1) - np.clip((time_s - 20) / 4, 0, 1))


def test_turns_find_the_offset(clip, read):
    steps_s = np.arange(-60, 90, 0.1)
    way = np.cumsum(0.5 * np.exp(1j * corners(steps_s)))
    gpx(clip.with_suffix(".gpx"), lambda s: np.interp(s, steps_s, way), range(-60, 90))
    pictures = []
    for time_s in np.arange(0, 30, 0.25):  # A turn slides the picture, and a step enlarges it.
        wide = cameras.wall_at(100 - corners(time_s) * 43)
        zoom = cv2.getRotationMatrix2D((48, 28), 0, 1 + 0.06 * (time_s * 4 % 2))
        pictures.append(cv2.warpAffine(wide, zoom, cameras.SIZE))
    one = read(cameras.write(clip, pictures, 4))
    assert one.clips[0].time_offset_s == pytest.approx(60, abs=0.5)


def test_a_stop_that_fits_twice_is_refused_with_both_offsets(clip, read):
    way = with_stops((5, 5), (65, 5))
    gpx(clip.with_suffix(".gpx"), way, range(-20, 100))
    with pytest.raises(InputError, match=r"several places.*offset=(20|80) or .*offset=(20|80),"):
        read(film(clip, way, seconds=15, start=None))


def test_a_picture_that_moves_on_a_track_that_stands_is_refused(clip, read):
    gpx(clip.with_suffix(".gpx"), with_stops((0, 30)), range(-20, 50))
    with pytest.raises(InputError, match="picture moves while the track stands"):
        read(film(clip, seconds=20))


@pytest.mark.parametrize("logged", [range(-120, 100), range(-120, 41)], ids=["any", "4 times"])
def test_with_no_start_time_a_longer_straight_track_is_refused(clip, read, miss_m, logged):
    gpx(clip.with_suffix(".gpx"), times_s=logged)
    with pytest.raises(InputError, match=r"no start time.*--time-offset=0 if they began together"):
        read(film(clip, seconds=40, fps=1, start=None))
    assert miss_m(read(clip, time_offset_s=120)) < 0.3


def test_a_time_lapse_as_long_as_its_track_is_found(clip, read, miss_m):
    gpx(clip.with_suffix(".gpx"), times_s=range(41))
    one = read(film(clip, seconds=40, fps=20, speed_up=10), spacing_m=3)
    assert miss_m(one, speed_up=10) < 0.3
    assert np.diff(one.along_m).max() < 4.1
    assert "--speed-up=10" in one.warnings[0]


def test_a_logger_that_ran_on_makes_no_time_lapse(clip, read, miss_m):
    gpx(clip.with_suffix(".gpx"), times_s=range(61))
    one = read(film(clip, seconds=20))
    assert miss_m(one) < 0.3
    assert "by its start time alone" in one.warnings[0]


def test_a_time_lapse_of_unknown_pace_is_refused(clip, read, miss_m):
    gpx(clip.with_suffix(".gpx"), times_s=range(-30, 100))
    with pytest.raises(InputError, match=r"as fast as a time-lapse.*--speed-up"):
        read(film(clip, seconds=30, fps=20, speed_up=10))
    assert miss_m(read(clip, speed_up=10), speed_up=10) < 0.3


@pytest.mark.parametrize("zone_h", [2, -7, 5.5])
def test_local_time_is_found_where_one_zone_fits(clip, read, miss_m, zone_h):
    gpx(clip.with_suffix(".gpx"), times_s=range(-100, 100))
    one = read(film(clip, start=when(3600 * zone_h)))
    assert miss_m(one) < 0.3
    assert f"local time: --time-offset={-3600 * zone_h:.0f}." in one.warnings[0]


def test_local_time_on_a_track_of_hours_is_refused_unless_a_stop_tells(clip, read, miss_m):
    logged = [*range(-900, -20, 20), *range(-20, 40), *range(40, 4500, 20)]
    gpx(clip.with_suffix(".gpx"), times_s=logged)
    with pytest.raises(InputError, match="--time-offset=0 or --time-offset=-3600,"):
        read(film(clip, start=when(3600)))
    gpx(clip.with_suffix(".gpx"), STOPS, logged)
    assert miss_m(read(film(clip, STOPS, seconds=20, start=when(3600))), STOPS) < 2


def test_no_far_zone_is_made_to_fit_a_long_track(clip, read):
    gpx(clip.with_suffix(".gpx"), times_s=range(-900, 2000, 20))
    with pytest.raises(InputError, match="does not cover its video"):
        read(film(clip, start=when(11 * 3600 + 77)))


def test_a_clock_that_no_zone_explains_is_named_with_its_offset(clip, read, miss_m):
    gpx(clip.with_suffix(".gpx"))
    with pytest.raises(InputError, match=r"does not cover its video.*--time-offset=-1000\."):
        read(film(clip, start=when(1000)))
    assert miss_m(read(clip, time_offset_s=-1000)) < 0.3


@pytest.mark.parametrize(
    ("name", "tags", "speed_up"),
    [
        ("clip.mp4", {"creation_time": f"{when(10):%FT%TZ}", "com.android.version": "14"}, 1),
        ("clip.mp4", {"creation_time": f"{when(10):%FT%TZ}", "com.android.capture.fps": "2"}, 5),
        ("clip.mov", {"com.apple.quicktime.creationdate": "2024-05-04T11:30:00+0200"}, 1),
        ("2024_0504_113000_001F.ts", {}, 1),
    ],
    ids=["Android", "Android time-lapse", "iPhone", "dashcam"],
)
def test_each_cameras_start_time_is_understood(tmp_path, read, miss_m, name, tags, speed_up):
    path = film(tmp_path / name, start=None, tags=tags, fps=2 * speed_up, speed_up=speed_up)
    gpx(path.with_suffix(".gpx"), times_s=range(-100, 100))
    assert miss_m(read(path), speed_up=speed_up) < 0.3


def test_gopro_chapters_are_one_drive_with_its_gaps(tmp_path, read, miss_m):
    starts_s = {"GX010042.MP4": 0, "GX020042.MP4": 5, "GX040042.MP4": 15, "GX010043.MP4": 60}
    for name, from_s in starts_s.items():
        gopro(tmp_path / name, from_s, 5, began_s=from_s // 60 * 60, lock_s=5)
    for other in ("GL010042.LRV", "GX010042.THM", "._GX010042.MP4"):
        (tmp_path / other).write_text("not a video")
    one = read(tmp_path, spacing_m=6)
    assert [clip.name for clip in one.clips] == list(starts_s)
    assert miss_m(one, from_s=starts_s) < 0.3
    gaps = [frame.name for frame in one.frames if frame.after_gap]
    assert gaps == ["GX040042.MP4 at 0:00.0", "GX010043.MP4 at 0:00.0"]
    assert one.date == START.replace(tzinfo=None)
    assert not len(one.unread)


@pytest.mark.parametrize(
    ("starts_s", "tagged"),
    [
        ({"z.mp4": 0, "b.mp4": 4, "a.mp4": 20}, lambda from_s: START),
        ({"GOPR0007.MP4": 0, "GP010007.MP4": 5, "GP030007.MP4": 15}, lambda from_s: when(-from_s)),
        ({"part9.mp4": 0, "part10.mp4": 5, "part11.mp4": 10}, lambda from_s: None),
    ],
    ids=["own times", "one time", "no times"],
)
def test_chapters_share_the_track_in_their_folder(tmp_path, read, miss_m, starts_s, tagged):
    for name, from_s in starts_s.items():
        film(tmp_path / name, east, from_s, 5, start=tagged(from_s))
    gpx(tmp_path / "ride.gpx", times_s=range((last_s := max(starts_s.values())) + 6))
    one = read(tmp_path, spacing_m=6)
    assert miss_m(one, from_s=starts_s) < 0.3
    assert (np.diff(one.points[:, 0]) > 0).all()
    assert sum(frame.after_gap for frame in one.frames) == bool(len(one.unread)) == (last_s > 10)


def test_chapters_with_no_times_are_ordered_by_their_own_tracks(tmp_path, read, miss_m):
    starts_s = {"b.mp4": 0, "a.mp4": 200}
    for name, from_s in starts_s.items():
        path = film(tmp_path / name, east, from_s, 5, start=None)
        gpx(path.with_suffix(".gpx"), times_s=range(from_s, from_s + 6))
    one = read(tmp_path)
    assert [clip.name for clip in one.clips] == list(starts_s)
    assert miss_m(one, from_s=starts_s) < 0.3


def test_a_chapter_with_no_index_is_left_out(tmp_path, read):
    gopro(tmp_path / "GX010042.MP4", 0, 5)
    (tmp_path / "GX020042.MP4").write_bytes(bytes(1000))
    one = read(tmp_path)
    assert one.placed.all()
    assert "GX020042.MP4 cannot be read as a video" in one.warnings[0]


def test_a_later_gopro_chapter_alone_is_not_put_at_the_start(tmp_path, read):
    gpx(tmp_path / "GX020042.gpx", times_s=range(60))
    with pytest.raises(InputError, match="no start time of its own"):
        read(film(tmp_path / "GX020042.MP4", east, 20, start=when(-20)))


@pytest.mark.parametrize("late_s", [0, 1])
def test_front_and_rear_cameras_in_one_folder_are_refused(tmp_path, read, late_s):
    film(tmp_path / "093000_NF.mp4")
    film(tmp_path / "093000_NR.mp4", from_s=late_s)
    with pytest.raises(InputError, match="filmed at the same time"):
        read(tmp_path)
