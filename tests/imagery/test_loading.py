import numpy as np
import pytest
from PIL import Image
from support.scenes import difference, photograph, save

from streetdiff.errors import ItemError
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import image_files, load_rgb, verify

SCENE = photograph(0, size=(96, 64))
GREY = np.array(Image.fromarray(SCENE).convert("L"))


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic", "avif", "tif"])
def test_photograph_stored_sideways_loads_upright(tmp_path, suffix):
    path = save(tmp_path / f"phone.{suffix}", np.rot90(SCENE), rotated=6)
    assert difference(load_rgb(path), SCENE) < 12
    assert read_metadata(path).size == (96, 64)


@pytest.mark.parametrize(("mode", "suffix"), [("RGBA", "png"), ("CMYK", "jpg"), ("P", "png")])
def test_other_modes_load_as_their_rgb_twin(tmp_path, mode, suffix):
    path = tmp_path / f"photo.{suffix}"
    Image.fromarray(SCENE).convert(mode, palette=Image.Palette.ADAPTIVE).save(path, quality=98)
    assert difference(load_rgb(path), SCENE) < 5


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("8.png", GREY),
        ("16.png", GREY.astype(np.uint16) * 257),
        ("16.tif", GREY.astype(np.uint16) * 257),
        ("float.tif", GREY.astype(np.float32) / 255),
    ],
)
def test_grey_of_any_depth_loads_as_its_rgb_twin(tmp_path, name, stored):
    Image.fromarray(stored).save(tmp_path / name)
    assert np.array_equal(load_rgb(tmp_path / name), np.dstack([GREY] * 3))


def test_jpeg_named_png_loads(tmp_path):
    path = save(tmp_path / "photo.png", SCENE, format="JPEG")
    assert load_rgb(path).shape == SCENE.shape


@pytest.mark.parametrize("read", [load_rgb, verify])
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda _: b"<html>Not found</html>", "not an image"),
        (lambda _: b"", "is empty"),
        (lambda whole: whole[: len(whole) // 2], "truncated"),
    ],
)
def test_damaged_file_is_named_with_its_cause(tmp_path, read, damage, cause):
    path = save(tmp_path / "photo.jpg", SCENE)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(ItemError, match=rf"photo\.jpg.*{cause}"):
        read(path)


def test_only_visible_photographs_are_listed(tmp_path):
    for name in ("a.JPG", "album.jpg/b.png", "._a.JPG", ".thumbs/c.jpg", "notes.txt"):
        save(tmp_path / name, SCENE, format="PNG")
    assert [path.name for path in image_files(tmp_path)] == ["a.JPG", "b.png"]
