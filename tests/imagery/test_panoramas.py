import numpy as np
import pytest
from support.scenes import SPHERE, difference, photograph, save, world, xmp

from streetdiff.engine.stage import content_key
from streetdiff.errors import ItemError
from streetdiff.imagery.calibration import camera_of, columns_of
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import InMemory, PhotoFile
from streetdiff.imagery.rendering import mask_on_source, render
from streetdiff.panel.pairs import Photograph

DECLARED = {"projection": "equirectangular"}
WHOLE = {
    "ProjectionType": "equirectangular",
    "FullPanoWidthPixels": 1536,
    "FullPanoHeightPixels": 768,
    "CroppedAreaImageWidthPixels": 1536,
    "CroppedAreaImageHeightPixels": 768,
}


def padded(right, below, left=0, above=0):
    return np.pad(world(), ((above, below), (left, right), (0, 0)))


def two_discs():
    lenses = [Camera("fisheye", (256, 256), 1 / np.pi, heading_deg=turn) for turn in (0, 180)]
    outside = np.hypot(*(np.indices((256, 256)) - 127.5)) > 128
    return np.hstack([render(world(), SPHERE, lens) * ~outside[..., None] for lens in lenses])


@pytest.mark.parametrize(
    ("pixels", "stated"),
    [
        (padded(354, 177), {}),
        (padded(354, 177), DECLARED),
        (padded(100, 256), DECLARED),
        (padded(0, 256), DECLARED),
        (padded(512, 256)[:512], DECLARED | {"crop_top": 0, "crop_height": 0.5}),
    ],
)
def test_a_padded_sphere_shows_what_the_plain_one_does(tmp_path, pixels, stated):
    picture = PhotoFile(save(tmp_path / "a.jpg", pixels, quality=95))
    camera = camera_of(picture, stated)
    for heading in (90, 180):
        view = Camera.pinhole((160, 120), 60, heading)
        assert difference(render(picture.load(), camera, view), render(world(), SPHERE, view)) < 5
    assert not mask_on_source(np.ones((120, 160), np.uint8), view, camera, fill=0)[:, 1537:].any()
    assert camera_of(picture, columns_of(camera)) == camera


@pytest.mark.parametrize(
    ("pixels", "tags", "name"),
    [
        (two_discs(), {}, "dual fisheye"),
        (two_discs(), {"xmp": xmp(**WHOLE)}, "dual fisheye"),
        (world()[200:500], {"xmp": xmp(ProjectionType="cylindrical")}, "cylindrical"),
        (world()[100:500], {"xmp": xmp(**WHOLE)}, "cropped panorama"),
        (world()[:, :900], {"xmp": xmp(ProjectionType="equirectangular")}, "cropped panorama"),
        (padded(100, 50, 100, 50), {}, "black border"),
    ],
)
def test_a_wide_image_that_is_no_sphere_is_named(tmp_path, pixels, tags, name):
    with pytest.raises(ItemError, match=f"a.jpg: .*{name}"):
        camera_of(PhotoFile(save(tmp_path / "a.jpg", pixels, **tags)))


def test_black_poles_are_neither_padding_nor_fisheye():
    pixels = world().copy()
    pixels[:150] = pixels[-150:] = 0
    assert camera_of(InMemory(pixels)).crop == (0, 0, 1, 1)


def test_a_360_cameras_image_is_a_sphere_despite_a_rough_seam(tmp_path):
    fading = (world() * np.linspace(1, 0.4, 1536)[:, None]).astype(np.uint8)
    assert camera_of(InMemory(fading)) is None
    assert camera_of(PhotoFile(save(tmp_path / "a.jpg", fading, focal_35mm=6))).is_panorama


@pytest.mark.parametrize(
    ("pixels", "tags", "kept"),
    [
        (photograph(0), {"focal_35mm": 28, "heading": 40}, True),
        (world(), {}, True),
        (world(), {"xmp": xmp(**WHOLE, PoseHeadingDegrees=0)}, True),
        (world(), {"xmp": xmp(**WHOLE, PoseHeadingDegrees=0), "heading": 90}, False),
        (padded(354, 177), {"xmp": xmp(**WHOLE)}, False),
    ],
)
def test_only_a_corrected_camera_changes_a_stored_key(tmp_path, pixels, tags, kept):
    picture = PhotoFile(save(tmp_path / "a.jpg", pixels, **tags))
    assert (content_key(Photograph(picture).key) == content_key((picture.digest, {}))) == kept
