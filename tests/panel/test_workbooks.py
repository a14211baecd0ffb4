import io
import re
import zipfile

import openpyxl
import pandas as pd
import pytest

from streetdiff import InputError
from streetdiff.panel.scores import read_scores
from streetdiff.panel.tables import Column, read_table

MASK = Column("mask", "path")
HEADER = ["standpoint", "date", "safe", "lively"]
ROWS = [["a", "2015-06", 1, 2], ["a", "2016-06", 3, 4], ["b", "2015-06", 5, 6]]


@pytest.fixture
def saved(tmp_path):
    def saved(rows, merged=(), stored=None):
        """`stored` replaces the empty result that openpyxl gives each formula."""
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append(row)
        for area in merged:
            book.active.merge_cells(area)
        book.save(content := io.BytesIO())
        path = tmp_path / "t.xlsx"
        with zipfile.ZipFile(content) as old, zipfile.ZipFile(path, "w") as new:
            for name in old.namelist():
                xml = old.read(name).decode()
                if stored is not None:
                    xml = re.sub(r"</f><v ?(/>|></v>)", f"</f><v>{stored}</v>", xml)
                    xml = xml.replace("><f>", ' t="str"><f>') if stored == "" else xml
                new.writestr(name, xml)
        return path

    return saved


def as_rows(path):
    rows = read_scores(path).table.rows
    return rows.assign(date=rows["date"].dt.strftime("%Y-%m"))[HEADER].to_numpy().tolist()


@pytest.mark.parametrize(
    ("top", "merged"),
    [
        ([["standpoint", "date", "Scores"], [None, None, "safe", "lively"]], "A1:A2 B1:B2 C1:D1"),
        ([["Visit", None, "Scores"], HEADER], "A1:B1 C1:D1"),
        ([["Scores by visit"], HEADER], "A1:D1"),
        ([HEADER, [None, None, "(0-10)", "(0-10)"]], ""),
    ],
)
def test_a_header_may_take_two_rows(saved, top, merged):
    assert as_rows(saved([*top, *ROWS], merged.split())) == ROWS


def test_an_index_as_pandas_saves_it_gives_every_row_its_name(tmp_path):
    rows = pd.DataFrame(ROWS, columns=HEADER).set_index(["standpoint", "date"])
    rows.to_excel(tmp_path / "index.xlsx")
    pd.concat({"Scores": rows}, axis=1).to_excel(tmp_path / "both.xlsx")
    assert as_rows(tmp_path / "index.xlsx") == as_rows(tmp_path / "both.xlsx") == ROWS


@pytest.mark.parametrize("stored", [None, 0])
def test_a_formula_that_was_never_worked_out_is_refused_by_its_address(saved, stored):
    with pytest.raises(InputError, match=r"column safe: .* no stored result, in C5\."):
        read_scores(saved([HEADER, *ROWS, ["b", "2016-06", "=3+4", 8]], stored=stored))
    with pytest.raises(InputError, match=r"column shade: .* no stored result, in C2\."):
        read_scores(saved([[*HEADER[:2], "shade"], ["b", "2016-06", "=3+4"]], stored=stored))
    with pytest.raises(InputError, match=r"column mask: .* no stored result, in B2\."):
        read_table(saved([["id", "mask"], ["p", '=A2&".png"']], stored=stored), [MASK])


def test_a_stored_result_is_read_even_if_it_is_empty(saved):
    assert as_rows(saved([HEADER, ["a", "2015-06", "=3+4", 2]], stored=7))[0][2] == 7
    path = saved([["id", "mask"], ["p", '=IF(1,"","x")']], stored="")
    assert read_table(path, [MASK]).rows["mask"].isna().all()


@pytest.mark.parametrize("error", ["#N/A", "#DIV/0!", "#REF!", "#NAME?"])
def test_an_error_is_refused_in_a_column_that_is_read_and_only_there(saved, error):
    with pytest.raises(InputError, match=r"column mask: .* in B2"):
        read_table(saved([["id", "mask"], ["p", error]]), [MASK])
    assert as_rows(saved([[*HEADER, "check"], *([*row, error] for row in ROWS)])) == ROWS


def test_a_table_on_two_sheets_is_refused_until_one_is_hidden(saved):
    book = openpyxl.load_workbook(path := saved([HEADER, *ROWS]))
    other = book.copy_worksheet(book.active)
    book.save(path)
    with pytest.raises(InputError, match="both the sheets"):
        read_scores(path)
    other.sheet_state = "hidden"
    book.save(path)
    assert as_rows(path) == ROWS
