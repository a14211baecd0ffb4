import pandas as pd
import pytest

from streetdiff.errors import InputError
from streetdiff.sources.folders import frames_in, namesakes


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    ("name", "standpoint", "month"),
    [
        ("mill/2019-06.jpg", "mill", "2019-06"),
        ("mill/2019_06_north.jpg", "mill", "2019-06"),
        ("mill/IMG_20190601_101500.jpg", "mill", "2019-06"),
        ("mill/PXL_20190601T101500.jpg", "mill", "2019-06"),
        ("mill/25.06.2019.jpg", "mill", "2019-06"),
        ("mill/06-2019.jpg", "mill", "2019-06"),
        ("mill/2019.jpg", "mill", "2019-07"),
        ("leeds/mill/2019-06/a.jpg", "leeds/mill", "2019-06"),
        ("2019-06/a.jpg", None, "2019-06"),
        ("mill/IMG_2019.jpg", "mill", None),
        ("mill/03b565dd-2019-10ab.jpg", "mill", None),
        ("mill/1970-01-01.jpg", "mill", None),
    ],
)
def test_names_give_standpoint_and_month(tmp_path, name, standpoint, month):
    row = frames_in(touch(tmp_path, name)).iloc[0]
    assert (None if pd.isna(row["standpoint"]) else row["standpoint"]) == standpoint
    assert (None if pd.isna(row["date"]) else f"{row['date']:%Y-%m}") == month


def test_ambiguous_date_in_a_name_asks_which_was_meant(tmp_path):
    touch(tmp_path, "03-04-2019.jpg")
    with pytest.raises(InputError, match=r"03-04-2019\.jpg.*March or April"):
        frames_in(tmp_path)
    assert frames_in(tmp_path, day_first=True)["date"][0].month == 4


def test_two_folders_match_whatever_the_case_and_format(tmp_path):
    old = touch(tmp_path / "old", "a.jpg", "a.png", "B.JPG", "x/c.jpg", "gone.jpg")
    new = touch(tmp_path / "new", "a.jpg", "a.png", "b.heic", "x/c.jpg", "y/c.jpg")
    found = namesakes(old, new)
    names = {p.id: (p.before.picture.path.name, p.after.picture.path.name) for p in found.pairs}
    assert names == {
        "a": ("a.jpg", "a.jpg"),
        "a_2": ("a.png", "a.png"),
        "b": ("B.JPG", "b.heic"),
        "x_c": ("c.jpg", "c.jpg"),
    }
    assert found.unmatched == [old / "gone.jpg", new / "y/c.jpg"]


def test_folder_without_photographs_says_so(tmp_path):
    with pytest.raises(InputError, match="holds no photographs"):
        frames_in(touch(tmp_path, "notes.txt"))
