"""What a drive's frames show of the camera: its lens, its facing, and what travels with it."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from PIL import Image
from support import streets

from streetdiff.drives import bonnet
from streetdiff.engine.store import Store
from streetdiff.imagery.cameras import Camera, focal_for
from streetdiff.imagery.pictures import PhotoFile

SIZE = 320, 180


@pytest.fixture(scope="module")
def drive(street):
    return streets.Drive(street, True, 0, 15, 1.5, 3, camera=Camera.pinhole(SIZE, 80, 0), fps=1)


@pytest.mark.parametrize(("projection", "hfov_deg"), [("perspective", 55), ("fisheye", 125)])
def test_an_unknown_lens_is_estimated(drive, read, tmp_path, projection, hfov_deg):
    lens = Camera(projection, SIZE, focal_for(SIZE, hfov_deg, projection))
    table = replace(drive, camera=lens, shake_deg=3).write_photographs(tmp_path / "drive")
    frame = read(table, hfov_deg=None).frames[0]
    assert frame.lens_known
    assert frame.camera.projection == projection
    assert frame.camera.hfov_deg == pytest.approx(hfov_deg, rel=0.1)


def test_a_lens_that_the_frames_leave_open_is_not_known(read, tmp_path):
    """Dead straight, a longer lens only makes a longer street."""
    street = streets.Street(10, seed=5, bend_deg=0)
    for step in range(5):
        lens = Camera.pinhole(SIZE, 55, 30)
        Image.fromarray(street.render(street.at(3 * step), lens, new=True)).save(
            tmp_path / f"{step}.png"
        )
    one = read(tmp_path, hfov_deg=None)
    assert (one.frames[0].lens_known, one.focal_error) == (False, np.inf)


@pytest.mark.parametrize("facing_deg", [40, 180])
def test_headings_follow_the_way_that_the_camera_faces(drive, read, tmp_path, facing_deg):
    turned = replace(drive, camera=Camera.pinhole(SIZE, 80, facing_deg), end_m=12)
    one = read(turned.write_photographs(tmp_path / "drive"))
    truth_deg = [turned.pose(time_s)[1].heading_deg for time_s in turned.times_s]
    assert one.headings_deg == pytest.approx(truth_deg, abs=5)


@pytest.fixture(scope="module")
def pictures(drive):
    return list(replace(drive, start_m=-20, end_m=40, speed_m_s=5).pictures())


def ignored(pictures, folder):
    for number, picture in enumerate(pictures):
        Image.fromarray(picture).save(folder / f"{number}.jpg")
    return bonnet.fixed_parts(
        [PhotoFile(folder / f"{n}.jpg") for n in range(len(pictures))], Store()
    )


def test_a_bare_street_has_nothing_to_ignore(pictures, tmp_path):
    assert ignored(pictures, tmp_path) is None


def test_a_shiny_bonnet_and_a_running_timestamp_are_found(pictures, tmp_path):
    hood = cv2.ellipse(np.zeros(SIZE[::-1], np.uint8), (160, 190), (190, 42), 0, 0, 360, 1, -1) > 0
    text, dressed = np.zeros(SIZE[::-1], np.uint8), []
    for second, picture in enumerate(pictures):
        dressed.append(np.where(hood[..., None], picture[::-1] // 5, picture))
        for image, colour in [(dressed[-1], (255, 255, 0)), (text, 1)]:
            cv2.putText(image, f"2024/05/04 09:30:{second:02}", (6, 14), 0, 0.35, colour)
    mask = ignored(dressed, tmp_path)
    assert mask[hood].mean() > 0.98
    assert mask[text > 0].mean() > 0.98
    assert not mask[30:140].any()
