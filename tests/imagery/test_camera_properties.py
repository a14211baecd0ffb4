from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from streetdiff.imagery.calibration import camera_from_columns, columns_of
from streetdiff.imagery.cameras import Camera

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

POSE = {
    "size": st.tuples(st.integers(16, 16384), st.integers(16, 8192)),
    "heading_deg": st.floats(0, 359.99),
    "pitch_deg": st.floats(-85, 85),
    "roll_deg": st.floats(-179, 179),
}
# No lens in these ranges folds back inside its own image.
LENS = {"focal": st.floats(0.45, 3), "k1": st.floats(-0.06, 0.2), "k2": st.floats(0, 0.05)}
CROPS = st.tuples(st.floats(0, 0.9), st.floats(0, 0.4), st.floats(0.1, 1), st.floats(0.1, 0.6))
CAMERAS = st.one_of(
    st.builds(Camera, st.sampled_from(["perspective", "fisheye"]), **POSE, **LENS),
    st.builds(Camera, st.just("equirectangular"), **POSE),
    st.builds(Camera, st.just("equirectangular"), crop=CROPS, **POSE),
)


def pixels_of(camera):
    """A grid that includes the corners."""
    return np.meshgrid(*(np.linspace(0, side - 1, 7) for side in camera.size))


@seeded
@given(CAMERAS)
def test_a_pixels_ray_lands_on_that_pixel(camera):
    columns, rows = pixels_of(camera)
    *landed, seen = camera.project(camera.rays(columns, rows))
    assert seen.all()
    np.testing.assert_allclose(landed, [columns, rows], atol=0.01)


@seeded
@given(CAMERAS, CAMERAS)
def test_a_direction_that_another_camera_sees_comes_back_unchanged(camera, other):
    rays = other.rays(*pixels_of(other))
    column, row, seen = camera.project(rays)
    there, back = rays[:, seen], camera.rays(column[seen], row[seen])
    cosines = (there * back).sum(0) / np.linalg.norm(there, axis=0) / np.linalg.norm(back, axis=0)
    assert (cosines > np.cos(np.radians(0.01))).all()


@seeded
@given(CAMERAS)
def test_a_camera_comes_back_from_its_table_columns(camera):
    assert camera_from_columns(columns_of(camera), camera.size) == camera


@seeded
@given(CAMERAS, st.floats(-720, 720))
def test_a_turn_about_the_vertical_adds_to_the_heading_alone(camera, turn_deg):
    turned = camera.turned_to(Rotation.from_euler("Y", turn_deg, degrees=True) * camera.rotation)
    expected = replace(camera, heading_deg=camera.heading_deg + turn_deg)
    assert np.degrees((turned.rotation.inv() * expected.rotation).magnitude()) < 0.02
    assert abs(turned.pitch_deg - camera.pitch_deg) < 0.01
