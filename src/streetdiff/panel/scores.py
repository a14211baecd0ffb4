"""The scores table: which columns are dimensions, and which rows can be used."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.imagery.statistics import STATISTICS
from streetdiff.panel.cells import as_values
from streetdiff.panel.tables import LAT, LON, Column, Table, TableSource, header_key, read_table
from streetdiff.wording import spaced

DIMENSIONS = (
    "safe",
    "lively",
    "beautiful",
    "wealthy",
    "boring",
    "depressing",
    "greenery",
    "enclosure",
    "building_condition",
    "cleanliness",
    "road_condition",
    "walkability",
)
FLIPPED = ("boring", "depressing")
"""Stored as given, and reported as 10 minus the score, so that positive means better."""
SCALE = (0.0, 10.0)


_COLUMNS = (
    Column("standpoint", aliases=("standpoint_id", "place", "place_id", "point_id"), required=True),
    Column("date", "date", ("capture_date", "captured_at", "datetime", "timestamp"), required=True),
    Column("view"),
    Column("heading", "number", ("heading_deg", "compass_angle", "bearing"), bounds=(-360, 720)),
    Column("city"),
    Column("change_point", "flag"),
    LAT,
    LON,
    Column("instrument"),
    Column("panorama_id", aliases=("pano_id",)),
    *(Column(name, "number") for name in STATISTICS),
)
# Headers of columns that often hold small numbers and are never scores.
_BOOKKEEPING = re.compile(
    r"index|row|no|number|year|month|day|hour|visit|epoch|wave|replicate|version|seed|pitch|roll|"
    r"yaw|h?fov|width|height|zoom|x|y|elevation|altitude|weight|unnamed.*|(camera|is)[_ ].*|"
    r"(.*[_ ])?(id|deg|m|px|year|month|version)",
    re.IGNORECASE,
)
_CELLS_SAMPLED = 1000
_SCORE_ADVICE = "Correct it or leave it blank. For another range of scores, pass --scale LOW HIGH."


@dataclass(frozen=True)
class Scores:
    table: Table
    """Every row, with scores as given."""
    dimensions: tuple[str, ...]
    scale: tuple[float, float]
    excluded: pd.Series
    """Why each row that adds no score was set aside, by row number."""
    instrument: str | None
    by: str | None
    """The column of the user's own groups."""
    notes: tuple[str, ...]
    """What was decided in reading the table, for the user to check."""


def read_scores(
    source: TableSource,
    *,
    dimensions: Sequence[str] = (),
    scale: tuple[float, float] = SCALE,
    instrument: str | None = None,
    by: str | None = None,
    day_first: bool | None = None,
) -> Scores:
    """Read one instrument's scores.

    Unless `dimensions` names them, they are those of the twelve that the table has, and any other
    column of numbers on `scale` that changes between visits.
    """
    if not scale[0] < scale[1]:
        raise InputError(f"--scale {scale[0]:g} {scale[1]:g} must give the lowest score first.")
    known = {header_key(name): name for name in DIMENSIONS}
    named = list(dict.fromkeys(known.get(header_key(name), name) for name in dimensions))
    if taken := [name for name in named if _declared(name)]:
        raise InputError(f"{taken[0]} describes a photograph, so it cannot be a dimension.")
    columns = [*_COLUMNS]
    score = Column("", "number", required=bool(named), bounds=scale, advice=_SCORE_ADVICE)
    columns += [replace(score, name=name) for name in named or DIMENSIONS]
    if by:
        if header_key(by) in map(header_key, named or DIMENSIONS):
            raise InputError(f"--by {by} is a score. Name a column of groups, such as a district.")
        by = _declared(by) or by
        columns = [replace(c, required=True) if c.name == by else c for c in columns]
        columns += [] if _declared(by) else [Column(by, required=True)]
    table = read_table(source, columns, day_first=day_first)

    notes: list[str] = []
    if not named:
        own, notes = _own_dimensions(table, {column.name for column in columns}, scale)
        for name in own:
            table.rows[name] = table.read(replace(score, name=name))
        named = [name for name in DIMENSIONS if name in table.rows] + own
    scored = tuple(name for name in named if table.rows[name].notna().any())
    if not scored:
        raise InputError(
            f"{table.name} has no column of scores from {scale[0]:g} to {scale[1]:g}. "
            "Name each with --dimension, and give another range with --scale LOW HIGH."
        )
    if empty := [name for name in named if name not in scored]:
        notes.append(f"These dimensions have no scores and are left out: {', '.join(empty)}.")
    has_scores = table.rows[list(scored)].notna().any(axis=1)
    instrument, foreign = _one_instrument(table, has_scores, instrument)
    excluded = _exclusions(table, has_scores, foreign)
    return Scores(table, scored, scale, excluded, instrument, by, tuple(notes))


def _declared(header: str) -> str | None:
    for column in _COLUMNS:
        if header_key(header) in map(header_key, (column.name, *column.aliases)):
            return column.name
    return None


def _own_dimensions(
    table: Table, declared: set[str], scale: tuple[float, float]
) -> tuple[list[str], list[str]]:
    """The undeclared columns that look like scores, and notes on what was taken and left."""
    rows = table.rows
    has_revisits = rows["standpoint"].duplicated().any()
    own, left = [], []
    for name in rows.columns.difference(list(declared), sort=False):
        present = rows[name].dropna()
        sample = as_values(present.iloc[:: len(present) // _CELLS_SAMPLED + 1]).dropna()
        numbers = pd.to_numeric(
            sample.str.replace(r"\s*/\s*\d+$", "", regex=True).str.replace(",", "."),
            errors="coerce",
        )
        if _BOOKKEEPING.fullmatch(name) or not numbers.notna().mean() > 0.5:
            continue
        describes_place = has_revisits and rows.groupby("standpoint")[name].nunique().max() <= 1
        is_flag = numbers.isin((0, 1)).all()
        if numbers.between(*scale).mean() > 0.5 and not (describes_place or is_flag):
            own.append(name)
        else:
            left.append(name)
    notes = []
    if own:
        notes.append(
            f"Read as your own dimensions, with higher taken as better: {', '.join(own)}. "
            "To choose others, name each with --dimension."
        )
    if left:
        notes.append(
            "Not read as dimensions, being off the scale, only 0 and 1, or the same at every "
            f"visit: {', '.join(left)}. To analyse one, name it with --dimension."
        )
    return own, notes


def _one_instrument(
    table: Table, has_scores: pd.Series, wanted: str | None
) -> tuple[str | None, pd.Series]:
    """The instrument to analyse, and which rows another one scored."""
    if "instrument" not in table.rows or table.rows["instrument"].isna().all():
        if wanted:
            raise InputError(f"{table.name} names no instrument, so leave out --instrument.")
        return None, pd.Series(False, table.rows.index)
    names = table.rows["instrument"].fillna("unnamed")
    found = sorted(names[has_scores].unique())
    if wanted is None and len(found) > 1:
        raise InputError(
            f"{table.name} holds scores from {len(found)} instruments ({', '.join(found[:10])}), "
            "which cannot be pooled. Choose one with --instrument."
        )
    if wanted is not None and wanted not in found:
        raise InputError(f'{table.name} has no scores from "{wanted}", only: {", ".join(found)}.')
    chosen = wanted or found[0]
    return chosen, has_scores & (names != chosen)


def _exclusions(table: Table, has_scores: pd.Series, foreign: pd.Series) -> pd.Series:
    rows = table.rows
    visit = [name for name in ("standpoint", "date", "view", "heading") if name in rows]
    suspects = rows[rows.duplicated(visit, keep=False)].astype("str")
    causes = {
        "scored by another instrument": foreign,
        "no standpoint": rows["standpoint"].isna(),
        "no date, or a clock that was never set": rows["date"].isna(),
        "no scores (a lost visit, whose label still counts)": ~has_scores,
        "an exact copy of an earlier row": suspects.duplicated().reindex(
            rows.index, fill_value=False
        ),
    }
    reasons = pd.Series(index=rows.index, dtype="str")
    for reason, applies in causes.items():
        reasons = reasons.mask(reasons.isna() & applies, reason)
        if reasons.notna().all():
            raise InputError(
                f"{table.name} has no usable row. The last were set aside for: {reason}."
            )
    return reasons.dropna()


def as_reported(dimension: str) -> str:
    """A dimension's name beside a result, in which positive means better."""
    return spaced(dimension) + " (reversed)" * (dimension in FLIPPED)
