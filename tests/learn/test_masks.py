import numpy as np
import pytest
from PIL import Image

from streetdiff.errors import ItemError
from streetdiff.learn.labels import read_mask
from streetdiff.publishing.overlays import palette_png

SHAPE = np.zeros((32, 48), np.uint8)
SHAPE[8:24, 16:40] = 1


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


SAVED = {
    "zero_one.png": lambda: Image.fromarray(SHAPE),
    "zero_255.png": lambda: Image.fromarray(SHAPE * 255),
    "one_bit.png": lambda: Image.fromarray(SHAPE > 0),
    "sixteen_bit.png": lambda: Image.fromarray(SHAPE.astype(np.uint16) * 65535),
    "floats.tif": lambda: Image.fromarray(SHAPE.astype(np.float32)),
    "rgb.bmp": lambda: Image.fromarray(SHAPE * 255).convert("RGB"),
    "dark_red.png": lambda: Image.fromarray(SHAPE[..., None] * np.uint8([90, 0, 0])),
    "lossy.jpg": lambda: Image.fromarray(SHAPE * 255),
    "on_glass.png": lambda: Image.fromarray(SHAPE[..., None] * np.uint8([0, 0, 0, 200])),
    "palette.png": lambda: with_palette(SHAPE, [(0, 0, 0), (128, 0, 0)]),
    "palette_on_white.png": lambda: with_palette(SHAPE, [(255, 255, 255), (255, 0, 0)]),
    "palette_white_first.png": lambda: with_palette(1 - SHAPE, [(255, 255, 255), (0, 0, 0)]),
    "palette_of_greys.png": lambda: Image.fromarray(SHAPE * 255).convert("P"),
    "palette_quantised.gif": lambda: Image.fromarray(SHAPE * 255).convert("RGB").quantize(),
}


@pytest.mark.parametrize("name", SAVED)
def test_one_mask_reads_the_same_however_it_was_saved(tmp_path, name):
    SAVED[name]().save(tmp_path / name)
    assert np.array_equal(read_mask(tmp_path / name), SHAPE)


@pytest.mark.parametrize("classes", [[0, 1, 2, 3, 4], [0, 3], [3], [0]])
def test_classes_survive_in_a_palette_or_as_plain_values(tmp_path, classes):
    mask = np.uint8([classes] * 2)
    (tmp_path / "ours.png").write_bytes(palette_png(mask))
    Image.fromarray(mask).save(tmp_path / "plain.png")
    with_palette(mask, [(shade,) * 3 for shade in (0, 60, 120, 180, 240)]).save(tmp_path / "g.png")
    for path in tmp_path.iterdir():
        assert np.array_equal(read_mask(path), mask)


def test_red_green_and_blue_are_classes_when_asked(tmp_path):
    Image.fromarray(np.uint8([[(0, 0, 0), (255, 0, 0), (0, 250, 9), (0, 0, 255)]])).save(
        tmp_path / "mask.png"
    )
    assert read_mask(tmp_path / "mask.png", "colours").tolist() == [[0, 1, 2, 3]]


def test_classes_mixed_with_255_are_not_guessed_at(tmp_path):
    Image.fromarray(np.uint8([[0, 1, 255]])).save(tmp_path / "mask.png")
    with pytest.raises(ItemError, match="mixes the value 255"):
        read_mask(tmp_path / "mask.png")


@pytest.mark.parametrize("quality", [50, 75, 95])
@pytest.mark.parametrize("marked", [np.s_[20:29, 11:18], np.s_[:, :2], np.s_[:0]])
def test_a_mask_saved_as_jpeg_is_the_same_mask(tmp_path, marked, quality):
    truth = np.zeros((64, 64), np.uint8)
    truth[marked] = 1
    Image.fromarray(truth * 255).save(tmp_path / "mask.jpg", quality=quality)
    assert (read_mask(tmp_path / "mask.jpg") == truth).all()
