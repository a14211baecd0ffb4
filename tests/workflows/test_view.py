import pytest
from support.scenes import difference, photograph, save, world

import streetdiff
from streetdiff.imagery.pictures import load_rgb


def test_panorama_without_tags_faces_north_at_its_centre(cli, tmp_path):
    pixels = world().copy()
    pixels[:, 1140:1164] = 255  # Three quarters of the way across.
    source, out = save(tmp_path / "in.png", pixels), tmp_path / "east.png"
    ran = cli(
        "view", source, "--heading", 90, "--fov", 60, "--size", "96x64", "--out", out, "--json"
    )
    assert (ran.status, ran.json["outside"]) == (0, 0)
    assert load_rgb(out).shape == (64, 96, 3)
    assert load_rgb(out)[:, 46:50].min() == 255


def test_flat_photograph_is_viewed_by_compass_heading():
    wide = photograph(100, 90, size=(640, 480))
    lens = {"source_fov_deg": 90, "source_heading_deg": 100}
    seen = streetdiff.view(wide, heading_deg=110, fov_deg=50, size=(320, 240), **lens)
    assert difference(seen.pixels, photograph(110, 50)) < 3
    assert streetdiff.view(wide, heading_deg=145, fov_deg=20, **lens).outside == 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "--source-fov"),
        (["--fov", 180], "--fov 180"),
        (["--size", "big"], "640x480"),
        (["--size", "0x10"], "--size 0x10"),
        (["--source-fov", 60, "--heading", 180], "shows nothing"),
        (["--source-fov", 60, "--out", "flat.jpg"], "the photograph itself"),
        (["--source-fov", 60, "--out", "view.txt"], "name an image file"),
    ],
)
def test_unusable_options_are_explained(cli, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    ran = cli("view", save(tmp_path / "flat.jpg", photograph(0)), "--out", "view.png", *options)
    assert ran.status == 2
    assert message in ran.err
    assert [path.name for path in tmp_path.iterdir()] == ["flat.jpg"]
