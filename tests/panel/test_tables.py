import csv
import io
from datetime import datetime

import openpyxl
import pandas as pd
import pytest

import streetdiff
from streetdiff import InputError
from streetdiff.engine.writer import Writer
from streetdiff.panel.tables import LAT, LON, Column, read_table, write_table
from streetdiff.panel.verdicts import read_verdicts

COLUMNS = (
    Column("id", required=True, filled=True),
    Column("date", "date"),
    Column("score", "number", bounds=(0, 10)),
    Column("changed", "flag"),
    Column("path", "path"),
    LAT,
    LON,
)
CLEAN = "id,date,score,changed,lat,note\n007,2019-06-25,7.5,1,42.125,Café\nNA,2021-03-04,7,0,,\n"


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, COLUMNS, **options).rows

    return read


@pytest.mark.parametrize(("last", "rows"), [("Total,9.5", 2), ("Mean,4.8", 2), ("Total,3", 3)])
def test_a_full_last_row_is_dropped_only_if_it_sums_the_others(read, last, rows):
    assert len(read(f"id,score\na,7.5\nb,2\n{last}\n")) == rows


def test_declared_columns_get_their_kinds_and_ids_stay_text(read):
    rows = read(CLEAN)
    assert rows.loc[2].tolist() == ["007", pd.Timestamp(2019, 6, 25), 7.5, True, 42.125, "Café"]
    assert rows.loc[3, "id"] == "NA"
    assert rows.loc[3, ["lat", "note"]].isna().all()


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("2019-06-25,7.5,1", "２０１９-０６-２５,７.５,１"),
        CLEAN.replace("\n", "\r"),
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("note\n", "note\n,,-,-,-,\n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        "Survey, by date\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace("id,date", "ID,Date ").replace("lat", "Latitude"),
        CLEAN.replace(",1,", ",Yes,").replace(",0,", ",FALSE,"),
        CLEAN.replace("2019-06-25", "25/06/2019").replace("2021-03-04", "04/03/2021"),
        CLEAN.replace(",7,", ",7/10,").replace(",,", ",N/A,"),
        CLEAN.replace("score,changed,lat,note", "Results,,Place,\n,,score,changed,lat,note"),
        CLEAN.replace("id,date,score,changed,lat,note", ",,score,changed,lat,note\nid,date,,,,"),
        CLEAN.replace("note\n", "note\n,yyyy-mm-dd,(0-10),,deg,\n"),
        CLEAN + "Total,,14.5,1,42.125,\n",
        CLEAN.replace(",1,", ",1.0E+00,").replace(",0,", ",0.00,"),
        CLEAN.replace("NA,", CLEAN.splitlines()[0] + "\nNA,"),
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(read, saved):
    expected = read(CLEAN).reset_index(drop=True)
    pd.testing.assert_frame_equal(read(saved).reset_index(drop=True), expected)


@pytest.mark.parametrize(
    "spelling",
    [
        *("2019-06", "06/2019", "2019:06:01 10:00:00", "1559383200000", "1559383200", "20190601"),
        *("Jun-19", "June 2019", "1 Jun 2019", "01.06.2019", "43617", "2019/6/1", "201906"),
        "2019-06-01T00:30:00+09:00",
    ],
)
def test_date_spellings_give_the_same_day(read, spelling):
    assert str(read(f"id,date\na,{spelling}\n").loc[2, "date"].date()) == "2019-06-01"


def test_a_spreadsheets_serial_time_is_the_time_that_was_typed(read):
    assert str(read("id,date\na,45426.3958333333\n").loc[2, "date"]) == "2024-05-14 09:30:00"


@pytest.mark.parametrize("unset", ["", "0", "1970-01-01", "0000:00:00 00:00:00"])
def test_an_unset_clock_is_no_date(read, unset):
    assert read(f"id,date\na,{unset}\n")["date"].isna().all()


def test_day_first_settles_an_ambiguous_date(read):
    assert read("id,date\na,03/04/2019", day_first=True).loc[2, "date"].month == 4
    assert read("id,date\na,03/04/2019", day_first=False).loc[2, "date"].month == 3


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Title\n\nid,date\n\na,03/04/2019", "t.csv, row 5, column date: .* March or April"),
        ("id,date\na,13/04/2019\nb,04/13/2019", "row 3.*month first"),
        ("id,date\na,2019", "year and a month"),
        ("id,date\na,2019-02-30", "not a date"),
        ("id,score\na,11", 'row 2, column score: "11" is outside 0 to 10'),
        ("id,score\na,3/5", "not a number"),
        ("id,score\na,7,5", "row 2: it has more cells"),
        ("id,path\na,#N/A", "row 2, column path: .* look-up that failed"),
        ("id,path\na,#REF!", "row 2, column path: .* error #REF!"),
        ("id,changed\na,maybe", "neither 1 nor 0"),
        ("id,score\n,3", "row 2, column id: it is blank"),
        ("name,score\na,3", "no column id. Its columns are: name, score"),
        ("id,Score,score\na,1,2", "two columns named score"),
        ("id,score\n", "no rows"),
        ('id,note\na,x\nb,"Anna\nc,x\nd,"Bob"\n', 'row 3: the quote before "Anna" is never closed'),
        ('id,note\na,"two\nlines"\nb,"Anna', "row 3: .* never closed"),
        ("", "is empty"),
        (b"PK\x03\x04", "Save the table as CSV"),
        (b"PAR1 cut short", "cannot be read"),
    ],
)
def test_an_unusable_table_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_paths_start_from_the_table(read, tmp_path):
    paths = read("id,path\na,photos\\a.jpg\nb,/b.jpg\nc,\n")["path"]
    assert paths.dropna().tolist() == [str(tmp_path / "photos/a.jpg"), "/b.jpg"]


def test_written_text_is_no_formula_and_comes_back_whole(tmp_path):
    ids = ["-Xy_z", "=1+1", "'=1", "@home", "+a", "'plain", "-12"]
    rows = pd.DataFrame({"id": ids, "lon": -83.5, "=note": "x"})
    for name in ("t.csv", "t.parquet"):
        write_table(Writer(tmp_path), tmp_path / name, rows)
    cells = {cell for row in csv.reader((tmp_path / "t.csv").read_text().split()) for cell in row}
    assert {cell for cell in cells if cell[0] in "=+-@"} == {"-12", "-83.5"}
    for source in (tmp_path / "t.csv", tmp_path / "t.parquet", rows):
        assert read_table(source, COLUMNS).rows.to_dict("list") == rows.to_dict("list")


def test_an_accent_has_one_spelling(read):
    assert read("id\nCafé\nCafe\N{COMBINING ACUTE ACCENT}\n")["id"].nunique() == 1


def test_a_cell_may_span_lines_but_one_that_looks_like_rows_is_refused(read, caplog):
    rows = read('id,score,note\na,1,"two\nlines, ""quoted"""\nb,2,5" tall\n')
    assert (rows["note"].tolist(), caplog.text) == (['two\nlines, "quoted"', '5" tall'], "")
    with pytest.raises(InputError, match="row 2: the quote"):
        read('id,score,note\na,1,"\nb,2,x\nc,3,"\n')


def test_a_workbook_reads_as_the_clean_table(read):
    book = openpyxl.Workbook()
    book.active.append(["Notes on the survey"])
    sheet = book.create_sheet("Visits")
    for row in (
        ["Visits; by date"],
        ["ID", "Date", "score", "changed", "lat", "note"],
        ["007", datetime(2019, 6, 25), 7.5, True, 42.125, "Café"],
        ["NA", "2021-03-04", 7.0, 0],
    ):
        sheet.append(row)
    book.save(saved := io.BytesIO())
    pd.testing.assert_frame_equal(read(saved.getvalue()), read(CLEAN).set_axis(pd.RangeIndex(3, 5)))


@pytest.mark.parametrize(("name", "encoding"), [("南京路", "gbk"), ("Арбат", "cp1251")])
def test_an_encoding_can_be_given(tmp_path, caplog, name, encoding):
    text = f"path,standpoint,date\na.jpg,{name},2015-06\nb.jpg,{name},2019-06\n"
    (path := tmp_path / "t.csv").write_bytes(text.encode(encoding))
    options = {"out": tmp_path / "out", "table_only": True}
    pairs = streetdiff.pair(path, encoding=encoding, **options).pairs
    assert (pairs["standpoint"].item(), caplog.text) == (name, "")
    with pytest.raises(InputError, match="--encoding klingon"):
        streetdiff.pair(path, encoding="klingon", **options)


def test_verdicts_as_a_model_or_another_keyboard_writes_them():
    written = pd.DataFrame({"verdict": ["Changed.", "ｕｎｃｈａｎｇｅｄ", "１", "."]})
    verdicts = ["changed", "unchanged", "changed", "cannot_tell"]
    assert read_verdicts(written)["verdict"].tolist() == verdicts
