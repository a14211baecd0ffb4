"""Columns of cells, as people type them, turned into text, numbers, flags and paths."""

import os
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import pandas as pd

MISSING = ("na", "n/a", "#n/a", "nan", "nat", "null", "none", "<na>", "-", "--", "–", "—", ".", "?")

_FLAGS = dict.fromkeys(("1", "1.0", "1,0", "true", "t", "yes", "y"), True) | dict.fromkeys(
    ("0", "0.0", "0,0", "false", "f", "no", "n"), False
)
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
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


def guarded(text: pd.Series) -> pd.Series:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    risky = text.str.match(_FORMULA, na=False) & ~text.str.fullmatch(_NUMBER, na=False)
    return text.mask(risky, "'" + text)


def unguarded(text: pd.Series) -> pd.Series:
    """Undo `guarded`."""
    if not text.str.startswith("'", na=False).any():
        return text
    return text.mask(text.str.match("'" + _FORMULA, na=False), text.str[1:])


def as_text(cells: pd.Series) -> pd.Series:
    """Trimmed text, missing where blank. The float 7.0 is the id 7."""
    if pd.api.types.is_float_dtype(cells) and (cells.dropna() % 1 == 0).all():
        cells = cells.astype("Int64")
    text = cells.astype("str").mask(cells.isna()).str.strip()
    return text.mask(text == "")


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
    refuse(cells, text.notna() & ~text.isin(_FLAGS), "is neither 1 nor 0. Write 1, 0 or nothing.")
    return text.map(_FLAGS).astype("boolean")


def as_paths(cells: pd.Series, folder: Path) -> pd.Series:
    """Absolute paths as text, with relative ones taken from `folder`. Addresses are left alone."""

    def resolve(path: str) -> str:
        if "://" in path:
            return path
        # Joining strings is several times faster than pathlib, which tells over a million rows.
        return os.path.join(folder, os.path.expanduser(path.replace("\\", "/")))  # noqa: PTH111, PTH118

    return as_text(as_values(cells).map(resolve, na_action="ignore"))
