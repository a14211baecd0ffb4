"""The real detector and the embedded VLM, on the demo's photographs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import streetdiff
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pixels import encode
from streetdiff.imagery.rendering import render

PHOTOS = Path(streetdiff.__file__).parent / "workflows" / "studies" / "demo_panel"
BANNER = np.s_[175:300, 130:178]
"""Well inside the banner that scripts/stage_demo.py hangs in the lane."""


def test_the_demo_finds_what_was_staged_and_asks_nothing_twice(cli, out):
    first = cli("demo", "--out", out, "--json")
    changes = pd.read_csv(out / "changes.csv").set_index("standpoint")
    assert first.status == 0
    assert changes["verdict"].to_dict() == {
        "staged-banner": "changed",
        "staged-signs": "changed",
        "staged-wrong-address": "cannot_tell",
        "staged-light": "unchanged",
        "staged-haze": "unchanged",
        "real-second-viewpoint": "unchanged",
    }
    lane = out / changes.loc["staged-banner", "folder"]
    banner = json.loads((lane / "result.json").read_text())["objects"][0]
    assert banner["direction"] == "removed"
    assert banner["label"] != "object"
    assert (np.array(Image.open(lane / "mask.png"))[BANNER] == 1).mean() > 0.8
    assert 0 < first.json["same_place"] < first.json["between_place"]
    report = (out / "report.html").read_text()
    assert "This panel is staged" in report
    assert "small embedded model" in report
    assert cli("demo", "--out", out, "--json").json == first.json | {"vlm_calls": 0}


def test_a_photograph_against_itself_is_unchanged():
    result = streetdiff.compare(PHOTOS / "lane.jpg", PHOTOS / "lane.jpg", vlm="none")
    assert (result.verdict, result.mask.shape, result.mask.any()) == (
        "unchanged",
        (563, 751),
        False,
    )


@pytest.fixture
def two_cameras(tmp_path, out):
    """Compares a narrow camera with a wide one, given what the wide one really saw."""

    def compare(name):
        lens, narrow = Camera.pinhole((751, 563), 65, 0), Camera.pinhole((480, 360), 42, 4)
        seen = render(np.array(Image.open(PHOTOS / "bridge.jpg")), lens, narrow)
        (tmp_path / "narrow.jpg").write_bytes(encode(seen, "JPEG"))
        row = {"id": "p", "before": str(tmp_path / "narrow.jpg"), "after": str(PHOTOS / name)}
        row |= {"before_hfov": 42, "before_heading": 4, "after_hfov": 65, "after_heading": 0}
        streetdiff.compare(pairs=pd.DataFrame([row]), out=out, vlm="none")
        result = json.loads((out / "p" / "result.json").read_text())
        return result["verdict"], np.array(Image.open(out / "p" / "mask.png"))

    return compare


def test_a_second_camera_on_the_same_scene_is_not_change(two_cameras):
    verdict, mask = two_cameras("bridge.jpg")
    assert (verdict, mask.shape) == ("unchanged", (563, 751))
    assert (mask[:, :120] == 3).all()
    assert (mask[200:400, 300:550] == 0).all()


def test_a_compass_that_points_the_wrong_way_is_cannot_tell(two_cameras):
    verdict, mask = two_cameras("offices.jpg")
    assert (verdict, (mask == 1).any()) == ("cannot_tell", False)
