"""What can be read, but cannot be what it says, is refused or set aside by its row."""

import numpy as np
import pandas as pd
import pytest
from support.labelled import write_image
from support.scenes import photograph, save
from support.scores import table

import streetdiff
from streetdiff.panel.pairs import read_pairs
from streetdiff.panel.scores import read_scores
from streetdiff.panel.transitions import build_panel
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
    ("dates", "cause"),
    [
        (["15-03-04", "17-06-25"], "2004-03-15 or 2015-03-04"),
        (["190601"], "1906-01-01 or 2019-06-01"),
        (["2019.6", "2019.1"], "row 3.*January, or October"),
        (["2019.03", "2019.1"], "row 3.*January, or October"),
        (["2019.5"], "decimal year"),
    ],
)
def test_a_date_that_has_two_readings_is_refused(read, dates, cause):
    with pytest.raises(streetdiff.InputError, match=cause):
        read(dated(*dates))


@pytest.mark.parametrize(
    ("dates", "first"),
    [
        (["15/06/65", "20/06/19"], "1965-06-15"),
        (["Jun-19"], "2019-06-01"),
        (["201206", "201103"], "2012-06-01"),
        (["2019.1", "2019.10"], "2019-01-01"),
        (["2000-01", "2019-06-15"], "2000-01-01"),
        (["1980-01-01", "2019-01-01"], "1980-01-01"),
        (["2000-01-01", "2002-06-15"], "2000-01-01"),
        (["1980-01-01_00:00:00", "2019-06-15"], "NaT"),
    ],
)
def test_a_date_with_one_likely_reading_gets_it(read, dates, first):
    frames, said = read(dated(*dates))
    assert (str(frames["date"].iloc[0])[:10], said) == (first, "")


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (
            "b.jpg,s,2020-06,,,Paris",
            'row 3, column city: standpoint "s" has "Paris" here and "Bonn"',
        ),
        ("b.jpg,1.23457E+15,2020-06,,,", "row 3.*a spreadsheet rounded"),
        ("a.jpg,s,2020-06,48,7,", "2020-06-01 here and 2019-06-01 in row 2"),
    ],
)
def test_rows_that_contradict_each_other_are_refused(read, second, cause):
    with pytest.raises(streetdiff.InputError, match=cause):
        read(f"path,standpoint,date,lat,lon,city a.jpg,s,2019-06,48,7,Bonn {second}")


VISITS = """standpoint,date,lat,lon,safe
    a,2015-06,48.1,7,9 a,2016-06,48,7,5 a,2017-06,48,7,6 a,2018-06,0,0,7 a,2091-06,48,7,1
    b,2015-06,48,7,5 b,2016-06,49,7,9"""


def test_scores_from_another_place_or_the_future_are_set_aside_by_name():
    scores = read_scores(table(VISITS))
    assert scores.excluded.index.tolist() == [1, 5, 6, 7]
    assert "far apart: 3 rows (1, 6 and 7), at a and b" in " ".join(scores.notes)
    assert "future: 1 row (5)" in " ".join(scores.notes)
    panel = build_panel(scores)
    assert panel.transitions.scores["safe"].tolist() == [1, 1]
    assert panel.standpoints["lat"].tolist() == [48]


def test_names_that_merged_cells_left_blank_in_a_csv_are_refused():
    with pytest.raises(streetdiff.InputError, match=r"row 2, column standpoint.*merged cells"):
        read_scores(table("standpoint,date,safe a,2015-06,1 ,2016-06,2 b,2015-06,3 ,2016-06,4"))


def test_a_photograph_whose_name_and_tags_disagree_on_its_date_is_in_no_pair(tmp_path):
    for name, year in {"1965-06": 2020, "2018-06": 2018, "2019-06": 2019}.items():
        tagged = f"{year}:06:15 10:00:00"
        save(tmp_path / f"in/mill/{name}.jpg", photograph(year, size=(64, 48)), date=tagged)
    assert len(streetdiff.pair(tmp_path / "in", out=tmp_path / "out").pairs) == 1
    assert "its name says 1965-06" in (tmp_path / "out/rejected.csv").read_text()


def test_a_photograph_from_the_future_is_set_aside_by_name(tmp_path, caplog):
    rows = table(dated("2018-06", "2019-06", "2091-06"))
    pairs = streetdiff.pair(rows, out=tmp_path, table_only=True).pairs
    assert pairs["id"].tolist() == ["s_2018-06_2019-06"]
    assert "row 3, column date: 2091-06-01 is in the future" in caplog.text
    assert "2.jpg" in (tmp_path / "rejected.csv").read_text()


def test_a_pair_of_one_file_gets_a_warning(tmp_path, caplog):
    read_pairs(pd.DataFrame({"id": ["p"], "before": "a.jpg", "after": "a.jpg"}))
    assert "paired with itself" in caplog.text
    for name in ("2019-06.jpg", "2020-06.jpg"):
        save(tmp_path / "in/mill" / name, photograph(0, size=(64, 48)))
    streetdiff.pair(tmp_path / "in", out=tmp_path / "out")
    assert "copies of one file" in caplog.text


def test_a_pair_dated_backwards_is_refused():
    dates = {"before_date": "2021-06", "after_date": "2019-06"}
    with pytest.raises(streetdiff.InputError, match="later than the after_date of 2019-06-01"):
        read_pairs(pd.DataFrame({"id": ["p"], "before": "a.jpg", "after": "b.jpg", **dates}))


def test_namesakes_from_far_apart_are_set_aside(tmp_path):
    for name, lat in {"old/a": 48, "new/a": 48.01, "old/b": 48, "new/b": 48.0001}.items():
        save(tmp_path / f"{name}.jpg", photograph(lat, size=(64, 48)), at=(lat, 7))
    result = streetdiff.pair(tmp_path / "old", tmp_path / "new", out=tmp_path / "out")
    assert len(result.pairs) == 1
    assert "shared by places 1,112 m apart" in (tmp_path / "out" / "rejected.csv").read_text()

    (pair,), _ = read_input(tmp_path / "old", tmp_path / "new", None)
    assert pair.id == "b"
    for side in ("old", "new"):
        (tmp_path / side / "b.jpg").unlink()
    with pytest.raises(streetdiff.InputError, match="1,112 m apart"):
        streetdiff.compare(tmp_path / "old", tmp_path / "new", out=tmp_path / "compared")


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
    read_input(tmp_path / "old", tmp_path / "new", None)
    assert caplog.text.count("panorama, but no tag") == warnings
