from dataclasses import replace

import numpy as np
import pytest
from support.scenes import SPHERE, difference, photograph, turned, world

from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import load_rgb
from streetdiff.imagery.rendering import common_view, render, share_outside, shared_views

NARROW = Camera.pinhole((320, 240), 61, 40)
WIDE = Camera("perspective", (480, 270), 0.4932, -0.1973, 0.0315, heading_deg=52.0, pitch_deg=5.0)


def mismatch(before, after, shared):
    """The worst difference between the two photographs in any shared view."""
    return max(
        difference(render(before, shared.before, view), render(after, shared.after, view))
        for view in shared.views
    )


def test_field_of_view_is_what_both_cameras_cover():
    view = common_view([NARROW, Camera.pinhole((400, 400), 96, 70)], longest_side=640)
    # One spans 9.5° to 70.5°, the other 22° to 118°.
    assert (view.heading_deg, view.hfov_deg) == pytest.approx((46.25, 48.5), abs=1)


def test_under_one_percent_of_a_view_lies_outside_either_camera():
    random = np.random.default_rng(0)
    lenses = [NARROW, WIDE, Camera("fisheye", (480, 640), 0.4), replace(NARROW, size=(240, 320))]
    for _ in range(40):
        cameras = [
            replace(lenses[lens], heading_deg=heading % 360, pitch_deg=pitch, roll_deg=roll)
            for lens, heading, pitch, roll in random.integers(
                [0, -15, -10, -8], [4, 15, 10, 8], (2, 4)
            )
        ]
        view = common_view(cameras, longest_side=640)
        assert max(share_outside(camera, view) for camera in cameras) < 0.01
        assert view.hfov_deg > 15


@pytest.mark.parametrize("heading_deg", [52.0, 45.0, 232.0, None])
def test_two_lenses_line_up_whatever_the_compass_says(heading_deg):
    before, after = render(world(), SPHERE, NARROW), render(world(), SPHERE, WIDE)
    shared = shared_views(
        before, NARROW, after, replace(WIDE, heading_deg=heading_deg, pitch_deg=0)
    )
    assert mismatch(before, after, shared) < 4


@pytest.mark.parametrize("camera", [replace(NARROW, heading_deg=None), None])
def test_flat_photograph_is_found_in_a_panorama(camera):
    shared = shared_views(world(), SPHERE, photograph(170, 61), camera)
    (view,) = shared.views
    assert view.heading_deg == pytest.approx(170, abs=0.5)
    assert view.hfov_deg == pytest.approx(61, abs=2)


def test_two_panoramas_are_compared_all_the_way_round():
    shared = shared_views(turned(135), replace(SPHERE, heading_deg=None), world(), SPHERE)
    assert [view.heading_deg for view in shared.views] == [0, 90, 180, 270]
    assert mismatch(turned(135), world(), shared) < 1


def test_top_half_of_a_panorama_gives_views_above_the_horizon():
    half = replace(SPHERE, size=(1536, 384), crop=(0.0, 0.0, 1.0, 0.5))
    view = common_view([half, SPHERE], longest_side=640, within=Camera.pinhole((64, 64), 90, 180))
    assert view.pitch_deg > 10
    assert share_outside(half, view) < 0.01


def test_cameras_back_to_back_have_no_common_view():
    shared = shared_views(
        photograph(40, 61), NARROW, photograph(220, 61), replace(NARROW, heading_deg=220)
    )
    assert (shared.views, shared.refined) == ((), False)


def test_real_panoramas_metres_apart_are_turned_to_each_other(data):
    before, after = (load_rgb(data / "panoramas" / f"lyon_1_{n}.jpg") for n in (1, 2))
    camera = Camera("equirectangular", (4096, 2048))
    # Both were published with the same heading.
    shared = shared_views(np.roll(before, 1024, axis=1), camera, after, camera)
    assert shared.before.heading_deg == pytest.approx(270, abs=3)
