"""Reading one pass: frames by distance, tracks, clocks, and files as they really come."""

import re
from dataclasses import replace
from datetime import timedelta
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import streets

from streetdiff.drives import gps, tracks
from streetdiff.drives.reading import PassOptions, open_pass
from streetdiff.drives.tracks import Plane, Track
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.cameras import Camera
from streetdiff.results import RunLog


@pytest.fixture(scope="module")
def drive(street):
    lens = Camera.pinhole((256, 144), 80, 0)
    return streets.Drive(street, True, 0, 30, speed_m_s=5, fps=4, camera=lens)


@pytest.fixture(scope="module")
def pictures(drive):
    return list(drive.pictures())


@pytest.fixture
def filmed(drive, pictures, tmp_path):
    def film(name="clip.mp4", **options):
        streets.write_video(tmp_path / name, pictures, drive.fps, **options)
        drive.write_gpx((tmp_path / name).with_suffix(".gpx"))
        return tmp_path / name

    return film


def misses_m(drive, one):
    truth = [drive.pose(int(frame.picture.path.stem) / 1000)[0] for frame in one.frames]
    found = [streets.east_north(frame.lat, frame.lon) for frame in one.frames]
    return np.linalg.norm(np.subtract(found, truth), axis=1)


def test_frames_are_taken_by_distance_and_head_along_the_track(drive, filmed, read):
    one = read(filmed())
    assert np.diff(one.along_m) == pytest.approx(3, abs=0.8)
    assert misses_m(drive, one).max() < 0.3
    assert one.courses_deg == pytest.approx(drive.street.heading_deg(one.along_m), abs=3)
    assert not one.warnings


@pytest.mark.parametrize("tracked", [True, False])
def test_a_wait_at_a_light_adds_no_frame(drive, pictures, read, tmp_path, tracked):
    waiting, path = replace(drive, wait=(3, 15), jitter_m=2, drift_m=2), tmp_path / "wait.mp4"
    streets.write_video(path, [*pictures[:12], *[pictures[12]] * 60, *pictures[12:]], drive.fps)
    if tracked:
        waiting.write_gpx(path.with_suffix(".GPX"))
    times_s = np.array([int(frame.picture.path.stem) / 1000 for frame in read(path).frames])
    assert not ((times_s > 3) & (times_s <= 18)).any()
    assert min((times_s <= 3).sum(), (times_s > 18).sum()) >= 4


def test_a_cut_off_video_keeps_its_readable_part(drive, filmed, read):
    path = filmed()
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    one = read(path)
    assert 3 <= len(one.frames) <= 8
    assert "cut off" in one.warnings[0]
    lost = streets.east_north(*one.unread[-1])
    assert np.linalg.norm(lost - drive.pose(6)[0]) < 3


def test_a_video_with_no_index_says_how_to_mend_it(filmed, read):
    path = filmed("clip.mov")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match=r"clip\.mov cannot be read as a video.*cut off"):
        read(path)


def test_frames_beyond_the_track_are_kept_without_positions(filmed, read):
    one = read(filmed(start=streets.START + timedelta(seconds=3)))
    assert "does not cover all of its video" in one.warnings[-1]
    assert one.placed[0]
    assert not one.placed[-1]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: re.sub("<time>.*?</time>", "", text), "has no times"),
        (lambda text: text[:200], "cannot be read as GPX"),
        (lambda text: re.sub("<trkpt.*", "", text), "holds no track"),
    ],
)
def test_a_track_that_cannot_be_used_is_named(filmed, read, edit, message):
    track = filmed().with_suffix(".gpx")
    track.write_text(edit(track.read_text()))
    with pytest.raises(InputError, match=rf"clip\.gpx {message}"):
        read(track.with_suffix(".mp4"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_track_saved_by_another_editor_is_the_same(drive, tmp_path, encoding):
    drive.write_gpx(path := tmp_path / "track.gpx")
    clean = gps.read_log(path).fixes
    path.write_text(path.read_text(), encoding=encoding)
    assert gps.read_log(path).fixes.equals(clean)


def test_an_oversized_track_is_refused_unread(filmed, read):
    with (track := filmed().with_suffix(".gpx")).open("r+b") as file:
        file.truncate(158_000_000)
    with pytest.raises(InputError, match=r"clip\.gpx holds 158 MB, and a track may hold 100"):
        read(track.with_suffix(".mp4"))


def test_only_the_hours_of_a_long_log_that_matter_are_smoothed(tmp_path, monkeypatch):
    """Six hours due north at 0.0001° a second."""
    times = pd.date_range("2024-05-04", periods=21_600, freq="s").strftime("%FT%T+02:00")
    point = '<trkpt lat="{:.4f}" lon="8"><time>{}</time></trkpt>'
    points = "".join(point.format(50 + n / 1e4, time) for n, time in enumerate(times))
    (tmp_path / "log.gpx").write_text(f"<gpx><trk><trkseg>{points}</trkseg></trk></gpx>")
    monkeypatch.setattr(tracks, "smoothed", smoothed := mock.Mock(wraps=tracks.smoothed))
    track = Track.through(
        *gps.read_log(tmp_path / "log.gpx").fixes[["utc_s", "lat", "lon"]].to_numpy().T
    )
    (point,) = track.at(np.array([10_000.5]))
    assert track.plane.degrees(point) == pytest.approx((51.00005, 8), abs=1e-6)
    assert track.start_s == pd.Timestamp("2024-05-03 22:00Z").timestamp()
    assert len(smoothed.call_args.args[0]) < 1000


def test_reading_a_video_goes_on_from_the_first_frame_that_is_missing(filmed, read):
    path, store = filmed(), Store()
    files = [frame.picture.path for frame in read(path, store).frames]
    written = files[0].stat().st_mtime_ns
    files[6].unlink()
    assert [frame.picture.path for frame in read(path, store).frames] == files
    assert files[6].is_file()
    assert files[0].stat().st_mtime_ns == written


def test_a_folder_is_in_numerical_order_and_a_broken_file_is_set_aside(pictures, read, tmp_path):
    (folder := tmp_path / "walk").mkdir()
    for number, picture in enumerate(pictures[::6], start=8):
        Image.fromarray(picture).save(folder / f"frame{number}.jpg")
    (folder / "frame9.jpg").write_text("<html>")
    one = read(folder, log=(log := RunLog()))
    assert [frame.name for frame in one.frames] == [f"frame{n}.jpg" for n in (8, 10, 11, 12)]
    assert list(log.causes) == [str(folder / "frame9.jpg")]


def test_a_table_is_in_the_order_of_its_times(drive, read, tmp_path):
    rows = pd.read_csv(replace(drive, fps=1).write_photographs(tmp_path / "drive"))
    rows["date"] = pd.date_range("2024-05-04 09:30", periods=len(rows), freq="s")
    assert [frame.name for frame in read(rows[::-1]).frames] == [f"frame{n}.jpg" for n in range(7)]


def test_a_table_is_read_in_the_encoding_given(tmp_path):
    (table := tmp_path / "frames.csv").write_text("path,date\nулица.jpg,2024-05-04", "cp1251")
    rows = open_pass(table, PassOptions(3.0), "cp1251").rows
    assert rows["path"].tolist() == [str(tmp_path / "улица.jpg")]


def test_metres_hold_across_180_degrees():
    east, north = Plane(0, 179.9999).metres(0, -179.9999)
    assert (east, north) == pytest.approx((0.0002 * 111_319.5, 0), abs=0.01)
