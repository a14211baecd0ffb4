"""A table of any detector's verdicts on pairs, with what a review found for some of them."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from streetdiff.errors import InputError
from streetdiff.panel.cells import MISSING
from streetdiff.panel.tables import (
    LAT,
    LON,
    STANDPOINT,
    Column,
    Table,
    TableSource,
    header_key,
    read_table,
    without_null_island,
)

VERDICTS = ("unchanged", "cannot_tell", "changed")

_COLUMNS = (
    Column("id", "id"),
    STANDPOINT,
    Column("before_date", "date"),
    Column("after_date", "date"),
    Column("verdict", required=True),
    Column("confidence", "number"),
    Column("kind"),
    Column("reviewed"),
    Column("reviewed_kind"),
    Column(
        "inclusion_prob",
        "number",
        ("inclusion_probability",),
        bounds=(0, 1),
        advice="Give the pair's chance of being drawn, such as 0.05 for one in twenty.",
    ),
    Column("weight", "number", ("survey_weight",), bounds=(0, np.inf)),
    LAT,
    LON,
    Column("city"),
)
COLUMNS = [column.name for column in _COLUMNS]

_SPELLINGS = {
    "changed": r"1(?:[.,]0*)?|true|t|yes|y|changed?",
    "unchanged": r"0(?:[.,]0*)?|false|f|no|n|unchanged|no[ _-]?change|not[ _-]?changed",
    "cannot_tell": r"\?|can(?:not|'t|’t|t)[ _-]?tell|unsure|unclear|unknown",
}
_LONGEST_PERIOD_YEARS = 100


def read_verdicts(
    source: TableSource,
    *,
    by: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """A row for each pair, with all of COLUMNS, and the column `by` as `group`.

    `verdict` is one of VERDICTS, and so is `reviewed` unless it is blank.
    """
    declared = {header_key(column.name): column.name for column in _COLUMNS}
    by = by and declared.get(header_key(by), by)
    columns = [replace(one, required=True) if one.name == by else one for one in _COLUMNS]
    columns += [Column(by, required=True)] if by and by not in COLUMNS else []
    table = without_null_island(read_table(source, columns, day_first=day_first, encoding=encoding))
    if "id" in table.rows:
        table.refuse_repeats("id")
    rows = with_all_columns(table.rows)
    table = replace(table, rows=rows.assign(group=table.rows[by].astype("str")) if by else rows)
    rows = table.rows.assign(
        verdict=_answers(table, "verdict").fillna("cannot_tell"),
        reviewed=_answers(table, "reviewed"),
    )
    for wrong, column, problem in (
        (
            rows["before_date"] > rows["after_date"],
            "before_date",
            "it is later than the after_date. Swap the two, or correct one.",
        ),
        (
            rows["reviewed"].notna() & (rows["inclusion_prob"] == 0),
            "inclusion_prob",
            "a pair that was reviewed cannot have had no chance. Write 1 if someone chose it.",
        ),
        (
            ~(rows["weight"] > 0) & rows["weight"].notna().any(),
            "weight",
            "every pair needs a weight above 0. Fill it, or remove the row or the column.",
        ),
    ):
        if wrong.any():
            raise table.error(wrong.idxmax(), column, problem)
    return rows.assign(reviewed=rows["reviewed"].mask(_drawn_but_blank(rows), "cannot_tell"))


def with_all_columns(rows: pd.DataFrame) -> pd.DataFrame:
    """Just COLUMNS, each of its type, and blank where `rows` lacks it."""
    types = {"number": "float64", "date": "datetime64[us]"}
    return rows.reindex(columns=COLUMNS).astype(
        {column.name: types.get(column.kind, "str") for column in _COLUMNS}
    )


def _answers(table: Table, column: str) -> pd.Series:
    written = table.rows[column]
    meanings: dict[str, str | None] = {}
    for text in written.dropna().unique():
        plain = unicodedata.normalize("NFKC", text).removesuffix(".")
        fits = (word for word, spelt in _SPELLINGS.items() if re.fullmatch(spelt, plain, re.I))
        meanings[text] = next(fits, None)
        if meanings[text] is None and text.lower() not in MISSING:
            problem = (
                f'"{text}" is not 1, 0, changed, unchanged or cannot_tell. Write one of those.'
            )
            raise table.error((written == text).idxmax(), column, problem)
    return written.map(meanings).astype("str")


def _drawn_but_blank(rows: pd.DataFrame) -> pd.Series:
    """The pairs that were drawn and got no answer, in a table that gives chances only for those.

    Where every pair has its chance, the chances add up to the size of the sample. Where only the
    drawn pairs do, their inverses add up to the size of the table.
    """
    chance, blank = rows["inclusion_prob"], rows["reviewed"].isna()
    random = (chance > 0) & (chance < 1)
    if not (random & ~blank).any() or not (chance.isna() & blank).any():
        return pd.Series(False, rows.index)
    misfit_as_all = abs(np.log(chance[random].sum() / (random & ~blank).sum()))
    misfit_as_drawn = abs(np.log((1 / chance[random]).sum() / (random | blank).sum()))
    return blank & (chance > 0) & (misfit_as_drawn < misfit_as_all)


def periods_of(pairs: pd.DataFrame, periods: Sequence[int]) -> pd.Series:
    """The period that holds the middle of each pair's two dates, as categories in order of time.

    `periods` is one length in years, or the years on whose 1 January they begin and end.
    """
    middle = (pairs["before_date"] + (pairs["after_date"] - pairs["before_date"]) / 2).dt.year
    if middle.isna().all():
        raise InputError("--periods needs a before_date and an after_date, and no pair has both.")
    edges = list(periods)
    if len(edges) == 1 and 1 <= edges[0] <= _LONGEST_PERIOD_YEARS:
        first, length = int(pairs["before_date"].min().year), edges[0]
        edges = list(range(first, int(middle.max()) + length + 1, length))
    if len(edges) < 2 or edges != sorted(set(edges)):
        raise InputError(
            f"--periods {','.join(map(str, periods))}: give a length in years, such as 2, or the "
            "years at which periods begin and end, in order, such as 2015,2020,2025."
        )
    names = [f"{start}" + f"–{end - 1}" * (end > start + 1) for start, end in pairwise(edges)]
    found = pd.cut(middle, edges, right=False, labels=names)
    if found.isna().all():
        raise InputError(
            f"--periods: no pair lies from {edges[0]} to {edges[-1]}. The middles of their dates "
            f"run from {middle.min():.0f} to {middle.max():.0f}."
        )
    return found.cat.remove_unused_categories()
