"""Columns of cells, as people type them, turned into text, numbers, flags and dates."""

import calendar
import os
import re
from collections.abc import Hashable
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
from dateutil import parser

from streetdiff.imagery.metadata import CLOCK_SLACK, CLOCK_STARTS
from streetdiff.wording import listed

MISSING = ("na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "-", "--", "–", "—", ".", "?")

UNCALCULATED = "#UNCALCULATED"
"""What a workbook's formula reads as if no result is stored with it."""
# A CSV file may mean no more by #N/A than a missing number. In a workbook it has its address.
_ERROR = r"#(?:DIV/0!|NAME\?|[A-Z]{3,9}!)|#[A-Z/_0]+[!?]? in [A-Z]+\d+"
_FAILED_LOOKUP = "is a look-up that failed. Correct it, or leave it blank."

_FLAGS = dict.fromkeys(("1", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "false", "f", "no", "n"), False
)
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_ROUNDED = r"\d(?:[.,]\d+)?E\+\d\d"
# Apostrophes are included so that text which already starts with one comes back as it was.
_FORMULA = r"'*[=+\-@\t\r]"


class CellError(Exception):
    """A cell that cannot be read. The table adds the names of its file and column."""

    def __init__(self, row: Hashable, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def refuse(cells: pd.Series, bad: pd.Series, problem: str) -> None:
    """Raise for the first bad cell, quoting it before `problem`."""
    if bad.any():
        row = bad.idxmax()
        raise CellError(row, f'"{cells[row]}" {problem}')


def is_error(cells: pd.Series) -> pd.Series:
    """Which cells hold a spreadsheet's error, such as #REF!, or an uncalculated formula."""
    if cells.dtype != "str":
        return pd.Series(False, cells.index)
    return cells.str.fullmatch(_ERROR, na=False)


def about_errors(errors: pd.Series) -> str:
    """Name the cells, and say what to do."""
    uncalculated = errors[errors.str.startswith(UNCALCULATED)].str.split().str[-1]
    if len(uncalculated):
        return (
            f"formulas with no stored result, in {listed(uncalculated, 6)}. Open the workbook in "
            "Excel or LibreOffice, have it calculate them, and save it."
        )
    return f"the spreadsheet error {listed(errors.unique(), 6)}. Correct it, or leave it blank."


def guarded(text: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not (risky := text.str.match(_FORMULA, na=False)).any():
        return text
    return text.mask(risky & ~text.str.fullmatch(_NUMBER, na=False), "'" + text)


def unguarded(text: pd.Series) -> pd.Series:
    """Undo `guarded`."""
    if not text.str.startswith("'", na=False).any():
        return text
    return text.mask(text.str.match("'" + _FORMULA, na=False), text.str[1:])


def as_text(cells: pd.Series) -> pd.Series:
    """Trimmed text, missing where blank. The float 7.0 is the id 7."""
    if pd.api.types.is_float_dtype(cells) and (cells.dropna() % 1 == 0).all():
        cells = cells.astype("Int64")
    text = cells.astype("str").str.strip()
    return text.mask(text == "")


def as_names(cells: pd.Series) -> pd.Series:
    """Text with one spelling of each accent and space."""
    return as_text(cells).str.normalize("NFC").str.replace("\N{NO-BREAK SPACE}", " ")


def as_ids(cells: pd.Series) -> pd.Series:
    """Names that must tell things apart."""
    names = as_names(cells)
    problem = "is a long id that a spreadsheet rounded. Save the column as text, from its source."
    refuse(names, names.str.fullmatch(_ROUNDED, na=False), problem)
    refuse(names, names == "#N/A", _FAILED_LOOKUP)
    return names


def as_values(cells: pd.Series) -> pd.Series:
    """Text in which the usual ways of writing "no value" are missing too."""
    text = as_text(cells)
    return text.mask(text.str.lower().isin(MISSING))


def as_numbers(cells: pd.Series, low: float = -np.inf, high: float = np.inf) -> pd.Series:
    """Floats from `low` to `high`. Reads 7,5 and 90°, and 7/10 where `high` is 10."""
    try:
        typed = pd.api.types.is_numeric_dtype(cells)
        numbers = (cells if typed else cells.astype("float64[pyarrow]")).astype(float)
    except (ValueError, TypeError, NotImplementedError):
        text = _plain_spelling(as_values(cells), high)
        refuse(cells, text.notna() & ~text.str.fullmatch(_NUMBER, na=False), "is not a number.")
        numbers = text.astype(float)
    refuse(cells, np.isinf(numbers), "is not a finite number.")
    refuse(cells, (numbers < low) | (numbers > high), f"is outside {low:g} to {high:g}.")
    return numbers


def _plain_spelling(text: pd.Series, high: float) -> pd.Series:
    text = text.str.normalize("NFKC")  # Full-width digits, and every kind of space.
    text = text.str.replace("−", "-").str.replace(rf"\s*(?:°|/\s*{high:g})$", "", regex=True)
    for mark, point in ((",", r"\."), (r"\.", ","), ("[ ']", "[.,]?")):
        grouped = text.str.fullmatch(rf"[+-]?\d{{1,3}}(?:{mark}\d{{3}})+{point}\d*", na=False)
        if grouped.any():
            text = text.mask(grouped, text.str.replace(mark, "", regex=True))
    commas = text.str.contains(",", regex=False, na=False)
    like_thousands = text.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", na=False)
    if high >= 1000 and like_thousands.equals(commas):
        refuse(text, commas, "could be a decimal or thousands. Use a point, or no separator.")
    return text.str.replace(",", ".")


def as_flags(cells: pd.Series) -> pd.Series:
    """True, False or missing, from 1/0, yes/no or true/false."""
    text = as_values(cells).str.normalize("NFKC").str.lower()
    text = text.str.replace(r"^([01])(?:[.,]0*)?(?:e[+-]?0+)?$", r"\1", regex=True)
    refuse(cells, text.notna() & ~text.isin(_FLAGS), "is neither 1 nor 0. Write 1, 0 or nothing.")
    return text.map(_FLAGS).astype("boolean")


def as_paths(cells: pd.Series, folder: Path) -> pd.Series:
    """Absolute paths as text, with relative ones taken from `folder`. Addresses are left alone."""

    def resolve(path: str) -> str:
        if "://" in path:
            return path
        # Joining strings is several times faster than pathlib, which tells over a million rows.
        return os.path.join(folder, os.path.expanduser(path.replace("\\", "/")))  # noqa: PTH111, PTH118

    refuse(cells, as_text(cells) == "#N/A", _FAILED_LOOKUP)
    return as_text(as_values(cells).map(resolve, na_action="ignore"))


# Dates

_DTYPE = "datetime64[us]"
_UNIX_EPOCH = datetime(1970, 1, 1)
_SPREADSHEET_EPOCH = datetime(1899, 12, 30)
_YEARS = (1826, 2100)  # The oldest surviving photograph, and a bound that catches typing errors.
_NEARBY_YEARS = 3

_ISO = r"\d{4}-\d\d(?:-\d\d(?:[T ].*)?)?"
_ZONE = r"(:\d\d(?:\.\d+)?)\s*(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"
_YEAR_FIRST = re.compile(r"(\d{4})\s*[-/.:_年]\s*(\d\d?)(?:[-/.:_月]\s*(\d\d?))?[日月.]?([T ].*)?")
_COMPACT = re.compile(r"((?:19|20)\d\d)([01]\d)(?:([0-3]\d)(?:[T_ ]?(\d{6}))?)?")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?:[T, ]+(.*))?")
_MONTH_YEAR = re.compile(r"(\d\d?)[-/.](\d{4})")
_NAMED_MONTH_YEAR = re.compile(r"([A-Za-z]{3,9})[- ](\d\d)")


def as_dates(cells: pd.Series, day_first: bool | None = None) -> pd.Series:
    """Local clock times with no zone. A month alone is its first day.

    Blanks are missing, and so are 1970 and the year 0, which mean that a clock was never set.
    """
    if pd.api.types.is_datetime64_any_dtype(cells):
        dates = cells.dt.tz_localize(None).astype(_DTYPE)
    else:
        text = as_values(cells).str.normalize("NFKC")
        spellings = text.dropna().drop_duplicates()
        dates = (
            _parse_all(spellings, day_first).set_axis(spellings).reindex(text).set_axis(text.index)
        )
    refuse(cells, dates.notna() & ~dates.dt.year.between(*_YEARS), "is not a plausible date.")
    return dates.mask(dates.dt.year == _UNIX_EPOCH.year)


def _parse_all(spellings: pd.Series, day_first: bool | None) -> pd.Series:
    iso = spellings.where(spellings.str.fullmatch(_ISO)).str.replace(_ZONE, r"\1", regex=True)
    dates = pd.to_datetime(iso, format="ISO8601", errors="coerce").astype(_DTYPE)
    others = spellings[dates.isna()]
    _refuse_decimals(others)
    order_is_given = day_first is not None
    if day_first is None:
        day_first = _day_comes_first(others)
    parsed = {}
    for row, spelling in others.items():
        try:
            parsed[row] = _parse(spelling, day_first)
        except (ValueError, OverflowError):
            raise CellError(
                row, f'"{spelling}" is not a date with a year and a month. Write it as 2019-03-04.'
            ) from None
    dates = dates.fillna(pd.Series(parsed, dtype=_DTYPE))
    if not order_is_given:
        _refuse_if_year_may_be_first(others, dates)
    return dates


def _day_comes_first(spellings: pd.Series) -> bool:
    """Let a date such as 25/04/2019 settle the order for the whole column."""
    found = {row: match for row, text in spellings.items() if (match := _YEAR_LAST.fullmatch(text))}
    day_first = [row for row, match in found.items() if int(match[1]) > 12]
    month_first = [row for row, match in found.items() if int(match[3]) > 12]
    if day_first and month_first:
        raise CellError(
            month_first[0],
            f'"{spellings[month_first[0]]}" puts the month first, but row {day_first[0]} '
            f'("{spellings[day_first[0]]}") puts the day first. Write dates as 2019-03-04.',
        )
    if day_first or month_first:
        return bool(day_first)
    for row, match in found.items():
        first, second = int(match[1]), int(match[3])
        # No convention writes the month first with full stops.
        if match[2] != "." and first != second and first and second:
            also = f", or in {_full_year(match[1])}" if len(match[1]) == len(match[4]) else ""
            raise CellError(
                row,
                f'the date "{match[0]}" could be {calendar.month_name[first]} or '
                f"{calendar.month_name[second]}{also}. Write it year first, as 2019-03-04, "
                "or pass --day-first or --month-first.",
            )
    return True


def _parse(text: str, day_first: bool) -> datetime:
    if text.startswith("0000") or text == "0":
        return _UNIX_EPOCH
    if match := _YEAR_FIRST.fullmatch(text) or _COMPACT.fullmatch(text):
        return _at(match[1], match[2], match[3], match[4])
    if match := _YEAR_LAST.fullmatch(text):
        day, month = (match[1], match[3]) if day_first else (match[3], match[1])
        return _at(match[4], month, day, match[5])
    if match := _MONTH_YEAR.fullmatch(text):
        return _at(match[2], match[1], None, None)
    if match := _NAMED_MONTH_YEAR.fullmatch(text):  # How Excel saves 2019-06: Jun-19.
        return _at(match[2], str(parser.parse(f"1 {match[1]} 2000").month), None, None)
    if re.fullmatch(r"\d{5}(\.\d+)?", text):
        return _SPREADSHEET_EPOCH + timedelta(milliseconds=round(float(text) * 86_400_000))
    if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
        return _UNIX_EPOCH + timedelta(seconds=float(text))
    if re.fullmatch(r"\d{12,13}(\.0+)?", text):
        return _UNIX_EPOCH + timedelta(milliseconds=float(text))
    # Two defaults show whether the year or the month was filled in and not read.
    first: datetime = parser.parse(text, default=datetime(2000, 1, 1), ignoretz=True)
    second = parser.parse(text, default=datetime(2004, 3, 1), ignoretz=True)
    if first != second or not re.search("[A-Za-z]{3}", text):
        raise ValueError(text)
    return first if str(first.year) in text else first.replace(year=_full_year(f"{first:%y}"))


def _at(year: str, month: str, day: str | None, clock: str | None) -> datetime:
    date = datetime(_full_year(year), int(month), int(day or 1))
    if not clock:
        return date
    moment: datetime = parser.parse(f"{date:%Y-%m-%d}T{clock.lstrip('T ')}", ignoretz=True)
    return moment


def _full_year(year: str) -> int:
    """Two digits are the latest such year that is not in the future."""
    now = datetime.now().year
    return now - (now - int(year)) % 100 if len(year) == 2 else int(year)


def _refuse_decimals(others: pd.Series) -> None:
    """A spreadsheet saves 2019.10 as 2019.1, and 2019.5 may be the middle of the year."""
    if not others.str.endswith(".10").any():
        problem = "could be January, or October with its last 0 lost. Write it as 2019-10."
        refuse(others, others.str.fullmatch(r"\d{4}\.1"), problem)
    if not others.str.fullmatch(r"\d{4}\.(?:0[1-9]|1[0-2])").any():
        problem = "could be a year and month, or a decimal year. Write it as 2019-03."
        refuse(others, others.str.fullmatch(r"\d{4}\.\d"), problem)


def _refuse_if_year_may_be_first(others: pd.Series, dates: pd.Series) -> None:
    """Six digits, such as 15-03-04, where the whole column could also be year, month and day."""
    others = others[~others.str.fullmatch(r"20\d{4}")]  # A year and a month.
    digits = others.str.extract(r"^(\d\d)[-/.]?(\d\d)[-/.]?(\d\d)(?:[T, ]|$)").dropna()
    other = pd.to_datetime(digits.sum(axis=1).astype("str"), format="%y%m%d", errors="coerce")
    differs = other != dates[other.index].dt.normalize()
    if (other <= datetime.now()).all() and differs.any():
        row = differs.idxmax()
        raise CellError(
            row,
            f'the date "{others[row]}" could be {dates[row]:%Y-%m-%d} or {other[row]:%Y-%m-%d}. '
            "Write it that way, or pass --day-first or --month-first if its year comes last.",
        )


def in_future(dates: pd.Series) -> pd.Series:
    return dates > datetime.now() + CLOCK_SLACK


def is_unset_clock(cells: pd.Series, dates: pd.Series) -> pd.Series:
    """Which dates are where a clock starts, such as 1980-01-01, and far from all the others.

    A month alone is meant as written. So is a column in which each year is its 1 January.
    """
    starts = dates.dt.normalize().isin(pd.to_datetime(list(CLOCK_STARTS)))
    if not starts.any() or (dates.dt.day_of_year.dropna() == 1).all():
        return starts & False
    years = dates[~starts].dt.year.dropna().unique()
    nearby = {year + step for year in years for step in range(-_NEARBY_YEARS, _NEARBY_YEARS + 1)}
    has_day = as_text(cells).str.count(r"\d") > len("201903")
    return starts & has_day & ~dates.dt.year.isin(nearby)
