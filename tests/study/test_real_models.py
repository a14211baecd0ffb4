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

PHOTOS = Path(streetdiff.__file__).parent / "workflows" / "demo_panel"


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
