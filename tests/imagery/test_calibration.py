from datetime import datetime

import numpy as np
import pytest
from support.scenes import photograph, save, world, xmp

from streetdiff.errors import ItemError
from streetdiff.imagery.calibration import camera_of, columns_of
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import InMemory, PhotoFile

GPANO = {
    "ProjectionType": "equirectangular",
    "PoseHeadingDegrees": 210.5,
    "PosePitchDegrees": -2,
    "InitialViewHeadingDegrees": 90,
    "FullPanoWidthPixels": 8000,
    "FullPanoHeightPixels": 4000,
    "CroppedAreaImageWidthPixels": 4000,
    "CroppedAreaImageHeightPixels": 3000,
    "CroppedAreaLeftPixels": 1000,
    "CroppedAreaTopPixels": 0,
}


@pytest.mark.parametrize("suffix", ["jpg", "heic", "webp"])
def test_exif_gives_date_position_heading_and_lens(tmp_path, suffix):
    tags = {"date": "2019:06:01 10:00:00", "at": (-33.85, -70.6), "heading": 87, "focal_35mm": 18}
    path = save(tmp_path / f"a.{suffix}", photograph(0), **tags)
    columns = read_metadata(path).columns
    assert columns["date"] == datetime(2019, 6, 1, 10)
    assert (columns["lat"], columns["lon"]) == pytest.approx((-33.85, -70.6))
    camera = camera_of(PhotoFile(path))
    assert (camera.heading_deg, camera.hfov_deg) == pytest.approx((87, 90))


@pytest.mark.parametrize("date", ["0000:00:00 00:00:00", "1970:01:01 00:00:05", "    :  :  "])
def test_unset_tags_are_absent(tmp_path, date):
    path = save(tmp_path / "a.jpg", photograph(0), date=date, at=(0, 0), heading=0)
    assert read_metadata(path).columns == {}


@pytest.mark.parametrize("elements", [False, True])
def test_gpano_crop_survives_resizing(tmp_path, elements):
    packet = xmp(elements=elements, **GPANO)
    camera = camera_of(PhotoFile(save(tmp_path / "a.jpg", photograph(0), xmp=packet)))
    assert camera.crop == (0.125, 0, 0.5, 0.75)
    assert (camera.heading_deg, camera.pitch_deg) == (210.5, -2)


def test_table_overrides_tags_and_blanks_do_not(tmp_path):
    picture = PhotoFile(save(tmp_path / "a.jpg", photograph(0), heading=87, focal_35mm=18))
    camera = camera_of(picture, {"hfov": 61, "heading": np.nan, "projection": None})
    assert (camera.hfov_deg, camera.heading_deg) == pytest.approx((61, 87), abs=0.01)
    assert camera_of(picture, columns_of(camera)) == camera


def test_two_to_one_image_is_a_panorama_only_if_its_edges_meet():
    assert camera_of(InMemory(world())).is_panorama
    assert camera_of(InMemory(photograph(0, size=(400, 200)))) is None


def test_impossible_lens_is_named():
    with pytest.raises(ItemError, match="cannot span 200°"):
        camera_of(InMemory(photograph(0)), {"hfov": 200})
