"""The command `frames`, from its input to its files."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from support import cameras
from support.pages import words_of
from support.redrawing import assert_report_restores

import streetdiff
from streetdiff.errors import InputError


@pytest.fixture
def chapters(tmp_path):
    cameras.gopro(tmp_path / "<may>" / "GX010042.MP4", 0, 5)
    return cameras.gopro(tmp_path / "<may>" / "GX030042.MP4", 10, 5).parent


def test_a_drive_becomes_a_table_that_is_a_pass_and_a_page(chapters, tmp_path, read):
    result = streetdiff.frames(chapters, out=(out := tmp_path / "out"), spacing_m=8, hfov_deg=90)
    rows = pd.read_csv(out / "frames.csv", parse_dates=["date"])
    assert list(rows)[:5] == ["path", "date", "lat", "lon", "heading"]
    seconds = (rows["date"] - pd.Timestamp("2024-05-04 09:30")).dt.total_seconds()
    assert list(seconds) == [0, 1, 2, 3, 4, 10, 11, 12, 13, 14]
    found = [cameras.metres(lat, lon) for lat, lon in rows[["lat", "lon"]].to_numpy()]
    assert found == pytest.approx(list(8 * seconds), abs=0.3)
    assert rows["heading"].to_numpy() == pytest.approx(90, abs=1)
    assert result.headline.startswith("10 frames placed along 64 m, with 1 gap.")
    assert "GX010042.MP4 is followed by a gap of 0:05.0, until GX030042.MP4" in words_of(out)
    assert str(tmp_path) not in (page := result.report.read_text())
    assert "<may>" not in page
    assert read(out, hfov_deg=None).frames[0].camera.hfov_deg == pytest.approx(90)
    assert_report_restores(out, keep=["frames/"])


def test_neither_another_drive_nor_its_own_output_replaces_it(chapters, tmp_path):
    streetdiff.frames(chapters, out=(out := tmp_path / "out"), spacing_m=20)
    table = (out / "frames.csv").read_bytes()
    with pytest.raises(InputError, match="another drive"):
        streetdiff.frames(chapters / "GX010042.MP4", out=out)
    with pytest.raises(InputError, match="its own frames"):
        streetdiff.frames(out, out=out, overwrite=True)
    assert (out / "frames.csv").read_bytes() == table


def test_a_video_with_no_track_or_date_still_gives_a_pass(tmp_path, read):
    result = streetdiff.frames(cameras.film(tmp_path / "a.mp4", start=None), out=tmp_path / "out")
    assert "with no positions" in result.headline
    assert "focal" not in result.frames
    assert read(tmp_path / "out").frames[0].date is None


def test_photographs_keep_their_credits(tmp_path):
    rows = pd.DataFrame({"path": ["a.png", "b.png"], "date": "2024-05-04", "credit": ["=A", "B"]})
    for number, name in enumerate(rows["path"]):
        Image.fromarray(cameras.wall_at(40 * number)).save(tmp_path / name)
    rows.assign(lat=50, lon=[8, 8.0001]).to_csv(tmp_path / "walk.csv", index=False)
    result = streetdiff.frames(tmp_path / "walk.csv", out=tmp_path / "out")
    assert list(result.frames["credit"]) == ["=A", "B"]
    assert list(pd.read_csv(tmp_path / "out" / "frames.csv")["path"]) == ["../a.png", "../b.png"]


def test_a_real_gopro_needs_no_track_beside_it(data, tmp_path):
    streetdiff.frames(data / "gopro" / "max-heromode.mp4", out=tmp_path, spacing_m=6, hfov_deg=110)
    rows = pd.read_csv(tmp_path / "frames.csv")
    # As telemetry-parser reads its last fix. The walk is to the south-south-east.
    assert list(rows.iloc[-1][["lat", "lon"]]) == pytest.approx([33.12667, -117.32728], abs=5e-5)
    assert rows["date"].str.startswith("2019-11-18 23:45").all()
    assert np.abs(rows["heading"] - 152).max() < 10
