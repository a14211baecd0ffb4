from dataclasses import replace

import cv2
import numpy as np
import py360convert
import pytest
from support.scenes import SPHERE, difference, photograph, world

from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import InMemory
from streetdiff.imagery.rendering import VirtualView, box_on_source, mask_on_source, render

ACTION_CAMERA = Camera("perspective", (640, 360), 0.4932, -0.1973, 0.0315)
FISHEYE = Camera("fisheye", (640, 480), 0.42, -0.03, 0.004)


def spot_at(pixels):
    """The centre of brightness, as column and row."""
    moments = cv2.moments(pixels[..., 0].astype(np.float32))
    return np.array([moments["m10"], moments["m01"]]) / moments["m00"]


@pytest.mark.parametrize(("heading", "pitch"), [(0, 0), (75, -20), (180, 0), (200, 65)])
@pytest.mark.parametrize("offset", [(-30, -15), (25, 12)])
def test_position_agrees_with_py360convert_within_half_a_pixel(heading, pitch, offset):
    view = Camera.pinhole((200, 150), 90, heading, pitch)
    column, row, _ = SPHERE.project(view.rays(*(np.array(offset)[:, None] * 2.0 + [[100], [75]])))
    pixels = cv2.circle(np.zeros_like(world()), (int(column[0]), int(row[0])), 9, (255,) * 3, -1)
    # py360convert measures a field of view between the centres of the outermost pixels.
    fov = tuple(2 * np.degrees(np.arctan((side - 1) / 200)) for side in view.size)
    theirs = py360convert.e2p(pixels, fov, (heading + 180) % 360 - 180, pitch, (150, 200))
    assert np.abs(spot_at(render(pixels, SPHERE, view)) - spot_at(theirs)).max() < 0.5


@pytest.mark.parametrize("camera", [ACTION_CAMERA, FISHEYE])
def test_lenses_agree_with_opencv(camera):
    rays = np.random.default_rng(0).uniform([-1, -0.5, 1], [1, 0.5, 1], (50, 3))
    focal, (width, height) = camera.focal * 640, camera.size
    matrix = np.array([[focal, 0, (width - 1) / 2], [0, focal, (height - 1) / 2], [0, 0, 1]])
    model = cv2.fisheye if camera.projection == "fisheye" else cv2
    distortion = np.array([camera.k1, camera.k2, 0, 0])
    theirs = model.projectPoints(rays[:, None], np.zeros(3), np.zeros(3), matrix, distortion)[0]
    column, row, _ = camera.project(rays.T)
    assert np.column_stack([column, row]) == pytest.approx(theirs[:, 0], abs=0.01)
    back = camera.rays(column, row)
    assert back / back[2] == pytest.approx(rays.T, abs=1e-3)


def test_distortion_widens_the_field_and_is_masked_where_it_folds():
    assert ACTION_CAMERA.hfov_deg == pytest.approx(108, abs=0.5)
    folding = replace(ACTION_CAMERA, k2=0)  # It turns back at a radius of 1.3.
    assert folding.project(np.array([[1.0, 2.0], [0, 0], [1, 1]]))[2].tolist() == [True, False]


def test_small_view_across_the_seam_is_upright_and_not_mirrored():
    pixels = np.zeros((200, 400, 3), np.uint8)
    pixels[:100, :, 2] = 255  # The sky is blue.
    pixels[:, 200:, 0] = 255  # The east is red, and lies to the left when facing south.
    camera = Camera("equirectangular", (400, 200))
    south = render(pixels, camera, Camera.pinhole((96, 64), 90, 180))
    assert south.shape == (64, 96, 3)
    corners = south[[0, 0, -1, -1], [0, -1, 0, -1]].tolist()
    assert corners == [[255, 0, 255], [0, 0, 255], [255, 0, 0], [0, 0, 0]]
    assert render(pixels, camera, Camera.pinhole((96, 64), 90, 30, -88))[..., 2].max() == 0


@pytest.mark.parametrize(("heading", "pitch"), [(180, 0), (-170, 75), (20, -80)])
def test_letters_keep_their_shape_across_the_seam_and_near_a_pole(heading, pitch):
    lettered = np.zeros((200, 400, 3), np.uint8)
    for row in range(25, 201, 25):
        cv2.putText(lettered, "FGJLPRQ" * 3, (-row % 17, row - 3), 0, 0.9, (255, 255, 255), 2)
    lettered = cv2.GaussianBlur(lettered, (5, 5), 0)
    view = Camera.pinhole((96, 64), 90, heading, pitch)
    ours = render(lettered, Camera("equirectangular", (400, 200)), view)
    fov = [2 * np.degrees(np.arctan((n - 1) / 2 / view.pixels_per_radian)) for n in view.size]
    theirs = py360convert.e2p(lettered, tuple(fov), heading, pitch, (64, 96))
    assert difference(ours, theirs) < 5 < 25 < difference(ours, theirs[:, ::-1])


def test_positive_roll_dips_the_right_side_of_the_camera():
    rolled = replace(Camera.pinhole((101, 101), 90, 0), roll_deg=30)
    assert rolled.rays(np.array([100.0]), np.array([50.0]))[1] > 0


@pytest.mark.parametrize("side", [64, 140, 245])
def test_fine_stripes_blend_and_do_not_alias(side):
    stripes = np.zeros_like(world())
    stripes[:, ::2] = 255
    view = Camera.pinhole((side, side), 90, 10)
    middle = slice(side // 3, -side // 3)
    assert render(stripes, SPHERE, view)[middle, middle].std() < 8


def test_cropped_panorama_renders_as_the_whole_one_and_is_black_beyond():
    cropped = replace(SPHERE, size=(768, 384), crop=(0.5, 0.25, 0.5, 0.5))
    pixels = world()[192:576, 768:]
    assert (
        difference(render(pixels, cropped, Camera.pinhole((320, 240), 70, 90)), photograph(90)) < 1
    )
    assert not render(pixels, cropped, Camera.pinhole((32, 24), 70, 270)).any()


def test_digest_follows_source_camera_and_view():
    source, view = InMemory(world()), Camera.pinhole((32, 24), 70, 0)
    variants = [
        VirtualView(source, SPHERE, view),
        VirtualView(InMemory(world(1)), SPHERE, view),
        VirtualView(source, replace(SPHERE, heading_deg=5.0), view),
        VirtualView(source, SPHERE, replace(view, heading_deg=5.0)),
    ]
    assert len({variant.digest for variant in variants}) == 4


@pytest.mark.parametrize("camera", [SPHERE, ACTION_CAMERA, FISHEYE])
def test_mask_and_box_return_to_where_the_object_is(camera):
    width, height = camera.size
    left, top = width // 2 + 20, height // 2 - 50
    pixels = np.zeros((height, width, 3), np.uint8)
    pixels[top : top + 40, left : left + 60] = 255
    view = Camera.pinhole((400, 300), 70, 8)
    labels = (render(pixels, camera, view)[..., 0] > 127).astype(np.uint8)
    carried = mask_on_source(labels[::2, ::2], view, camera, fill=3)
    assert ((carried == 1) != (pixels[..., 0] > 0)).sum() < 0.08 * 40 * 60
    assert (carried[0, 0], carried[height // 2, width // 2]) == (3, 0)
    x, y, across, down = cv2.boundingRect(labels)
    box = box_on_source((x, y, x + across, y + down), view, camera)
    assert box == pytest.approx((left, top, left + 60, top + 40), abs=3)


def test_box_across_the_seam_stays_narrow():
    left, _, right, _ = box_on_source((0, 0, 100, 100), Camera.pinhole((100, 100), 45, 180), SPHERE)
    assert (left, right) == (1536 - 96, 1536 + 96)
