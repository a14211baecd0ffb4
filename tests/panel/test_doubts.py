"""What can be read, but may not be what was meant, gets a message with its row."""

import numpy as np
import pandas as pd
import pytest
from support.labelled import write_image
from support.scenes import photograph, save

import streetdiff
from streetdiff.panel.encodings import text_encoding
from streetdiff.panel.pairs import read_pairs
from streetdiff.places.pairing import read_panel
from streetdiff.workflows.compare import read_input


@pytest.fixture
def read(tmp_path, caplog):
    def read(text):
        (tmp_path / "t.csv").write_text(text.replace(" ", "\n").replace("_", " "))
        return read_panel(tmp_path / "t.csv").frames, caplog.text

    return read


def dated(*dates):
    return "path,standpoint,date " + " ".join(f"{n}.jpg,s,{date}" for n, date in enumerate(dates))


@pytest.mark.parametrize(
    ("dates", "first", "words"),
    [
        (["15/06/65", "20/06/19"], "1965-06-15", ["row 2", "1965", "2065"]),
        (["Jun-65"], "1965-06-01", ["1965", "2065"]),
        (["15_June_65"], "1965-06-15", ["1965", "2065"]),
        (["Jun-19"], "2019-06-01", ["2019", "two digits"]),
        (["15-03-04", "17-06-25"], "2004-03-15", ["2004-03-15", "2015-03-04"]),
        (["190601"], "1906-01-01", ["1906-01-01", "2019-06-01"]),
        (["2019.6", "2019.1"], "2019-06-01", ["row 3", "2019-01-01", "October"]),
        (["2019-06", "2091-06"], "2019-06-01", ["row 3", "future"]),
        (["1980-01-01_00:00:00"], "1980-01-01", ["before it is set"]),
    ],
)
def test_a_doubtful_date_is_read_with_both_readings_named(read, dates, first, words):
    frames, said = read(dated(*dates))
    assert frames["date"].iloc[0] == pd.Timestamp(first)
    assert [word for word in words if word not in said] == []


@pytest.mark.parametrize(
    "dates", [["25/06/2019"], ["201906", "202003"], ["2019.1", "2019.10"], ["2000-01"], ["43617"]]
)
def test_a_plain_date_gets_no_warning(read, dates):
    assert read(dated(*dates))[1] == ""


def test_a_month_that_lost_its_zero_is_refused(read):
    with pytest.raises(streetdiff.InputError, match=r"row 3.*January, or October"):
        read(dated("2019.03", "2019.1"))


@pytest.mark.parametrize(
    ("second", "words"),
    [
        (
            "b.jpg,s,2020-06,48.1,7,",
            'row 3, column standpoint: "s" is 11 km from where it is in row 2',
        ),
        (
            "b.jpg,s,2020-06,,,Paris",
            'row 3, column city: standpoint "s" has "Paris" here and "Bonn"',
        ),
        ("b.jpg,1.23457E+15,2020-06,,,", "a spreadsheet rounded"),
        ("a.jpg,s,2020-06,48,7,", "2020-06-01 here and 2019-06-01 in row 2"),
        ("b.jpg,s,2020-06,0,0,", "no fix"),
    ],
)
def test_rows_that_contradict_each_other_are_named(read, second, words):
    said = read(f"path,standpoint,date,lat,lon,city a.jpg,s,2019-06,48,7,Bonn {second}")[1]
    assert (words in said, len(said.splitlines())) == (True, 1)


def test_a_pair_of_one_file_gets_a_warning(tmp_path, caplog):
    read_pairs(pd.DataFrame({"id": ["p"], "before": "a.jpg", "after": "a.jpg"}))
    assert "paired with itself" in caplog.text
    for name in ("2019-06.jpg", "2020-06.jpg"):
        save(tmp_path / "in/mill" / name, photograph(0, size=(64, 48)))
    streetdiff.pair(tmp_path / "in", out=tmp_path / "out")
    assert "copies of one file" in caplog.text


def test_a_pair_dated_backwards_gets_a_warning(caplog):
    dates = {"before_date": "2021-06", "after_date": "2019-06"}
    read_pairs(pd.DataFrame({"id": ["p"], "before": "a.jpg", "after": "b.jpg", **dates}))
    assert "2021-06-01 is later than the after_date of 2019-06-01" in caplog.text


def test_namesakes_from_far_apart_get_a_warning(tmp_path, caplog):
    for name, lat in {"old/a": 48, "new/a": 48.01, "old/b": 48, "new/b": 48.0001}.items():
        save(tmp_path / f"{name}.jpg", photograph(lat, size=(64, 48)), at=(lat, 7))
    result = streetdiff.pair(tmp_path / "old", tmp_path / "new", out=tmp_path / "out")
    assert len(result.pairs) == 2
    assert "a.jpg pair by name, but their GPS tags are 1,112 m apart" in caplog.text
    assert "b.jpg" not in caplog.text


def test_a_doubtful_clock_matters_only_where_no_table_gives_the_date(tmp_path, caplog):
    tags = {"date": "2016:06:15 10:00:00", "gps": {"GPSDateStamp": "2023:06:15"}}
    path = save(tmp_path / "in/mill/a.jpg", photograph(0, size=(64, 48)), **tags)
    frames = pd.DataFrame({"path": [str(path)], "standpoint": "mill", "date": "2023-06"})
    streetdiff.pair(frames, out=tmp_path / "out")
    assert caplog.text == ""
    streetdiff.pair(tmp_path / "in", out=tmp_path / "out")
    assert "clock says 2016-06-15 and its GPS says 2023-06-15" in caplog.text


@pytest.mark.parametrize(("width", "warnings"), [(90, 1), (300, 0), (30, 0)])
def test_a_set_of_wide_strips_gets_one_warning_at_most(tmp_path, caplog, width, warnings):
    for side in ("old", "new"):
        for number in range(3):
            pixels = np.random.default_rng(number).integers(0, 255, (20, width, 3))
            write_image(tmp_path / side / f"{number}.png", pixels + (side == "new"))
    with text_encoding(None):
        for _ in range(2):
            read_input(tmp_path / "old", tmp_path / "new", None)
    assert caplog.text.count("panorama, but no tag") == warnings
