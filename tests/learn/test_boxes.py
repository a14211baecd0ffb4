"""Tables of boxes, as people save them."""

import pandas as pd
import pytest
from PIL import Image

from streetdiff import InputError, LabelSettings
from streetdiff.detect.detection import SIDES
from streetdiff.learn.datasets import read_datasets

HEADER = "id;left;top;right;bottom\n"


@pytest.fixture
def boxes_of(tmp_path):
    photograph = tmp_path / "street.png"
    Image.new("RGB", (20, 10)).save(photograph)

    def read(text, **columns):
        pairs = pd.DataFrame(
            {"id": ["p0", "p1"], **dict.fromkeys(SIDES, str(photograph)), **columns}
        )
        (tmp_path / "boxes.csv").write_text(text)
        found = read_datasets([pairs], LabelSettings(boxes=tmp_path / "boxes.csv"))
        return {one.id: [box for mask in one.masks for box in mask.boxes] for one in found}

    return read


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}p0;2;0;1 400;9",
        f"{HEADER}p0;2,25;-0,5;1.400,25;9",
        f"{HEADER}p0;2.125;0.000;1400.125;9.000",
        "ID,xmin,ymin,xmax,ymax\np0,2,0,1400,9",
    ],
)
def test_edges_are_read_however_they_are_spelled(boxes_of, text):
    assert boxes_of(text) == {"p0": [(2, 0, 1400, 9)], "p1": []}


def test_points_that_may_group_thousands_do_not_make_a_tiny_box(boxes_of):
    with pytest.raises(InputError, match=r'row 2, column left: "1\.400" could be a decimal or'):
        boxes_of(f"{HEADER}p0;1.400;20;2.900;80")


def test_a_mistyped_id_does_not_make_its_pair_unchanged(boxes_of):
    text = f"{HEADER}p0;0;0;4;4\nP1;0;0;4;4"
    with pytest.raises(InputError, match=r'row 3, column id: .* no pair "P1".* no box: p1'):
        boxes_of(text)
    assert boxes_of(text, changed=[1, 0]) == {"p0": [(0, 0, 4, 4)], "p1": []}
