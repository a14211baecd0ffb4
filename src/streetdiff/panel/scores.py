"""The scores table: its layouts, its dimensions and their scales, and which rows can be used."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self, TypeAlias

import pandas as pd
import shapely

from streetdiff.errors import InputError
from streetdiff.imagery.pixels import STATISTICS
from streetdiff.panel.cells import as_text, as_values, in_future, is_error
from streetdiff.panel.frames import strays
from streetdiff.panel.layers import read_features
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
from streetdiff.wording import count, listed, spaced

Scale: TypeAlias = tuple[float, float]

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
_ADJECTIVES = DIMENSIONS[:6]
SCALE = (0.0, 10.0)
PERCENT = (0.0, 100.0)
_FRACTION = (0.0, 1.0)
_LIKERT = (1.0, 5.0)

_COLUMNS = (
    replace(STANDPOINT, aliases=("standpoint_id", "place", "place_id", "point_id"), required=True),
    Column(
        "date",
        "date",
        ("capture_date", "captured_at", "datetime", "timestamp"),
        required=True,
        future=True,
    ),
    Column("view"),
    Column("heading", "number", ("heading_deg", "compass_angle", "bearing"), bounds=(-360, 720)),
    Column("city"),
    Column("change_point", "flag"),
    LAT,
    LON,
    Column("instrument"),
    Column("panorama_id", "id", aliases=("pano_id",)),
    Column("treated_since", "date", future=True),
    Column("treated_by", "date", future=True),
    Column("treated_feature"),
    *(Column(name, "number") for name in STATISTICS),
)
DECLARED = tuple(column.name for column in _COLUMNS)
"""The columns, other than scores, that an analysis reads without being told to."""
# Headers of columns that often hold small numbers and are never scores.
_BOOKKEEPING = re.compile(
    r"index|row|no|number|year|month|day|hour|visit|epoch|wave|replicate|version|seed|pitch|roll|"
    r"yaw|h?fov|width|height|zoom|x|y|elevation|altitude|weight|unnamed.*|(camera|is)[_ ].*|"
    r"(.*[_ ])?(id|deg|m|px|year|month|version)",
    re.IGNORECASE,
)
# The field's usual indices of a view, which come as fractions or percentages.
_VIEW_INDEX = re.compile(r"gvi|svi|svf|bvi|.*view(index|factor)|(green|sky|building)share")
_CELLS_SAMPLED = 1000
_SCORES_TO_JUDGE_SCALE = 30
"""Fewer than this may keep to a corner of their scale by chance."""
MAX_CATEGORIES = 20
_SCORE_ADVICE = (
    "Correct it or leave it blank. For another range of scores, pass --scale LOW HIGH, or "
    "--dimension NAME=LOW:HIGH for this column alone."
)


@dataclass(frozen=True)
class Scores:
    table: Table
    """Every row, with scores as given."""
    scales: Mapping[str, Scale]
    """Each dimension's lowest and highest possible score."""
    excluded: pd.Series
    """Why each row that adds no score was set aside, by row number."""
    misplaced: pd.Index
    """Those of them whose date or position cannot be right."""
    instrument: str | None
    by: str | None
    """The column of the user's own groups."""
    covariates: tuple[str, ...]
    notes: tuple[str, ...]
    """What was decided in reading the table, for the user to check."""

    @property
    def dimensions(self) -> tuple[str, ...]:
        return tuple(self.scales)

    @property
    def credible_rows(self) -> pd.DataFrame:
        """Every row, without the date, position and city of those that are misplaced."""
        rows = self.table.rows
        wrong = rows.index.isin(self.misplaced)
        where_and_when = rows.columns.intersection(["date", "lat", "lon", "city"])
        return rows.assign(**{name: rows[name].mask(wrong) for name in where_and_when})


def read_scores(
    source: TableSource,
    *,
    dimensions: Sequence[str] = (),
    scale: Scale | None = None,
    scales: Mapping[str, Scale] | None = None,
    instrument: str | None = None,
    by: str | None = None,
    covariates: Sequence[str] = (),
    cluster: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
) -> Scores:
    """Read one instrument's scores, from a column for each dimension or from long form.

    Unless `dimensions` names them, they are those of the twelve that the table has, and any other
    column of numbers on its scale that changes between visits. A dimension's scale is its entry
    in `scales`, or `scale`, or else what its values suggest. No column that is named by `by`,
    `covariates` or `cluster` is a dimension.
    """
    stated = {header_key(name): bounds for name, bounds in (scales or {}).items()}
    for low, high in (*stated.values(), scale or SCALE):
        if not -math.inf < low < high < math.inf:
            raise InputError(f"--scale {low:g} {high:g} must give the lowest score first.")
    named = list(dict.fromkeys(map(_usual_name, dimensions)))
    if taken := [name for name in named if _declared(name)]:
        raise InputError(f"{taken[0]} describes a photograph, so it cannot be a dimension.")
    if by and header_key(by) in map(header_key, named or DIMENSIONS):
        raise InputError(f"--by {by} is a score. Name a column of groups, such as a district.")
    if both := [name for name in covariates if header_key(name) in map(header_key, named)]:
        raise InputError(f"{both[0]} cannot be both a --dimension and a --covariate.")
    by = by and (_declared(by) or by)
    columns = [replace(c, required=True) if c.name == by else c for c in _COLUMNS]
    columns += [Column(by, required=True)] if by and not _declared(by) else []
    table = without_null_island(read_placed_table(source, columns, day_first, encoding))
    described = [column.name for column in columns]
    if long := LongForm.of(table, described, DIMENSIONS):
        table = long.spread(table)

    adjusting = tuple(dict.fromkeys(_read_covariate(table, name) for name in covariates))
    described += [*adjusting, *filter(None, [cluster and column_named(table, cluster)])]
    table, names, notes = _find_dimensions(table, named, described, scale, stated)
    if unknown := [name for name in scales or () if header_key(name) not in map(header_key, names)]:
        raise InputError(f"A scale is given for {unknown[0]}, which is not among the dimensions.")
    found, doubts = _scales(table, names, scale, stated)
    for name, bounds in found.items():
        table.rows[name] = table.read(Column(name, "number", bounds=bounds, advice=_SCORE_ADVICE))
    if long:
        notes.append(f"Read in long form: {long.names} names the dimension of each {long.values}.")
        table = long.fold(table, described)

    scored = {name: bounds for name, bounds in found.items() if table.rows[name].notna().any()}
    if not scored:
        low, high = scale or SCALE
        raise InputError(
            f"{table.name} has no column of scores from {low:g} to {high:g}. "
            "Name each with --dimension, and give another range with --scale LOW HIGH."
        )
    if empty := [name for name in names if name not in scored]:
        notes.append(f"These dimensions have no scores and are left out: {', '.join(empty)}.")
    has_scores = table.rows[list(scored)].notna().any(axis=1)
    instrument, foreign = _one_instrument(table, has_scores, instrument)
    _refuse_once_merged(table, has_scores)
    misplaced, named_rows = _misplaced(table)
    excluded = _exclusions(table, has_scores, foreign, misplaced)
    said = (*notes, *doubts, *named_rows)
    return Scores(table, scored, excluded, misplaced.index, instrument, by, adjusting, said)


def column_named(table: Table, name: str) -> str | None:
    """The column that a user means by `name`."""
    return table.header(name, _declared(name) or name)


def _required(table: Table, name: str) -> str:
    if (column := column_named(table, name)) is None:
        raise table.no_column(name)
    return column


def _usual_name(header: str) -> str:
    return next((name for name in DIMENSIONS if header_key(name) == header_key(header)), header)


def _declared(header: str) -> str | None:
    for column in _COLUMNS:
        if header_key(header) in map(header_key, (column.name, *column.aliases)):
            return column.name
    return None


def _sampled_numbers(cells: pd.Series) -> pd.Series:
    """Some of the filled cells as numbers, missing where they are not."""
    present = cells[~is_error(cells)].dropna()
    sample = as_values(present.iloc[:: len(present) // _CELLS_SAMPLED + 1]).dropna()
    plain = sample.str.replace(r"\s*/\s*\d+$", "", regex=True).str.replace(",", ".")
    return pd.to_numeric(plain, errors="coerce")


def _read_covariate(table: Table, name: str) -> str:
    """Convert a covariate's column, in place, to numbers or to the names of categories."""
    column = _required(table, name)
    if column in ("standpoint", "date", "change_point"):
        raise InputError(f"--covariate {name}: the analysis already allows for it. Leave it out.")
    if _sampled_numbers(table.rows[column]).notna().mean() > 0.5:
        table.rows[column] = table.read(Column(column, "number"))
        return column
    table.rows[column] = as_values(table.read(Column(column)))
    if not 0 < (kinds := table.rows[column].nunique()) <= MAX_CATEGORIES:
        raise InputError(
            f"--covariate {name} has {kinds:,} different values that are not numbers. "
            f"Give numbers, or from 1 to {MAX_CATEGORIES} categories."
        )
    return column


def _find_dimensions(
    table: Table,
    named: Sequence[str],
    described: Sequence[str],
    scale: Scale | None,
    stated: Mapping[str, Scale],
) -> tuple[Table, list[str], list[str]]:
    """The table with its dimensions under their usual names, those names, and notes."""
    for name in named:
        _required(table, name)
    usual = {header_key(name): name for name in named or DIMENSIONS}
    headers = [c if c in described else usual.get(header_key(c), c) for c in table.rows]
    table = table.with_headers(headers)
    if named:
        return table, list(named), []
    known = [name for name in DIMENSIONS if name in headers and name not in described]
    own, notes = _own_dimensions(table, [*described, *known], scale, stated)
    return table, known + own, notes


def _own_dimensions(
    table: Table, taken: Sequence[str], scale: Scale | None, stated: Mapping[str, Scale]
) -> tuple[list[str], list[str]]:
    """The other columns that look like scores, and notes on what was taken and left."""
    rows = table.rows
    has_revisits = rows["standpoint"].duplicated().any()
    own, left, unread = [], [], []
    for name in rows.columns.difference(list(taken), sort=False):
        if header_key(name) in stated:
            own.append(name)
            continue
        numbers = _sampled_numbers(rows[name])
        if numbers.empty and is_error(rows[name]).any() and not _BOOKKEEPING.fullmatch(name):
            unread.append(name)
            continue
        if _BOOKKEEPING.fullmatch(name) or not numbers.notna().mean() > 0.5:
            continue
        describes_place = has_revisits and rows.groupby("standpoint")[name].nunique().max() <= 1
        is_flag = numbers.isin((0, 1)).all()
        bounds = scale or (PERCENT if _VIEW_INDEX.fullmatch(header_key(name)) else SCALE)
        if numbers.between(*bounds).mean() > 0.5 and not (describes_place or is_flag):
            own.append(name)
        else:
            left.append(name)
    if unread and not own and not set(taken) & set(DIMENSIONS):
        return unread, []  # They must be the scores, and reading them will say what is wrong.
    notes = []
    if unread:
        notes.append(f"Not read, having only errors or uncalculated formulas: {', '.join(unread)}.")
    if own:
        notes.append(
            f"Read as your own dimensions, with higher taken as better: {', '.join(own)}. "
            "To choose others, name each with --dimension."
        )
    if left:
        notes.append(
            "Not read as dimensions, being off the scale, only 0 and 1, or the same at every "
            f"visit: {', '.join(left)}. To analyse one, name it with --dimension, or as "
            "--dimension NAME=LOW:HIGH if it has a scale of its own."
        )
    return own, notes


def _scales(
    table: Table, names: Sequence[str], scale: Scale | None, stated: Mapping[str, Scale]
) -> tuple[dict[str, Scale], list[str]]:
    """Each dimension's scale, and notes on those that the user did not state and may not expect."""
    found = {name: stated.get(header_key(name), scale or SCALE) for name in names}
    unstated = [] if scale else [name for name in names if header_key(name) not in stated]
    numbers = {name: _sampled_numbers(table.rows[name]).dropna() for name in unstated}
    suggested = {name: _suggested_scale(name, numbers[name]) for name in unstated}
    # One instrument gives the twelve on one scale, so one that keeps low among them may be low.
    mixed = len({suggested[n] for n in unstated if n in DIMENSIONS and len(numbers[n])}) > 1
    taken: dict[Scale, list[str]] = {}
    doubted: dict[Scale, list[str]] = {}
    for name, bounds in suggested.items():
        among_others = mixed and name in DIMENSIONS
        if bounds == SCALE or (bounds == _LIKERT and among_others):
            continue
        if bounds == _LIKERT or among_others:
            doubted.setdefault(bounds, []).append(name)
        else:
            taken.setdefault(bounds, []).append(name)
            found[name] = bounds
    notes = [
        f"From their values, the scores for {listed(which)} are read on a scale of 0 to {high:g}, "
        "not 0 to 10. If that is wrong, pass --scale LOW HIGH, or --dimension NAME=LOW:HIGH."
        for (_, high), which in taken.items()
    ] + [
        f"The scores for {listed(which)} keep from {low:g} to {high:g}, and are read on a scale of "
        f"0 to 10. If that is wrong, pass --scale {low:g} {high:g}, or --dimension NAME=LOW:HIGH."
        for (low, high), which in doubted.items()
    ]
    return found, notes


def _suggested_scale(name: str, numbers: pd.Series) -> Scale:
    is_index = bool(_VIEW_INDEX.fullmatch(header_key(name)))
    enough = len(numbers) >= _SCORES_TO_JUDGE_SCALE
    # A few cells off the scale are typing errors, to be reported by their row.
    if (enough or is_index) and numbers.between(*_FRACTION).mean() > 0.99 and (numbers % 1).any():
        return _FRACTION
    if is_index or (name not in DIMENSIONS and (numbers > SCALE[1]).mean() > 0.5):
        return PERCENT
    return _LIKERT if enough and (numbers.min(), numbers.max()) == _LIKERT else SCALE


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


def _refuse_once_merged(table: Table, has_scores: pd.Series) -> None:
    """Merged cells and pivot tables, saved as CSV, give a name only where it changes."""
    names = table.rows["standpoint"]
    blank = names.isna() & has_scores
    if blank.sum() >= names.count() / 2 > 0 and names.dropna().is_unique:
        problem = (
            "it is blank, and no name is given twice, as when merged cells are saved as CSV. "
            "Give the standpoint in every row, or give the .xlsx workbook."
        )
        raise table.error(blank.idxmax(), "standpoint", problem)


def _misplaced(table: Table) -> tuple[pd.Series, list[str]]:
    """Why each row's date or position cannot be right, and notes that name the rows."""
    rows = table.rows
    causes = {
        "its standpoint's name is shared by places far apart": strays(rows).index,
        "its date is in the future": rows.index[in_future(rows["date"])],
    }
    reasons = pd.Series(
        {row: cause for cause, found in causes.items() for row in found}, dtype="str"
    )
    notes = [
        f"Set aside, since {cause}: {count(len(found), 'row')} ({listed(map(str, found), 6)}), "
        f"at {listed(rows['standpoint'][found].dropna().unique(), 6) or 'no standpoint'}."
        for cause, found in causes.items()
        if len(found)
    ]
    return reasons, notes


def _exclusions(
    table: Table, has_scores: pd.Series, foreign: pd.Series, misplaced: pd.Series
) -> pd.Series:
    rows = table.rows
    visit = [name for name in ("standpoint", "date", "view", "heading") if name in rows]
    suspects = rows[rows.duplicated(visit, keep=False)].astype("str")
    causes = {
        "scored by another instrument": foreign,
        "no standpoint": rows["standpoint"].isna(),
        "no date, or a clock that was never set": rows["date"].isna(),
        **{cause: misplaced.reindex(rows.index) == cause for cause in misplaced.unique()},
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


# Dimensions in words


def as_reported(dimension: str) -> str:
    """A dimension's name beside a result, in which positive means better."""
    return spaced(dimension) + " (reversed)" * (dimension in FLIPPED)


def score_rose(dimension: str, reported: float) -> bool:
    """Whether the score as given went up, for a change as it is reported."""
    return (reported > 0) != (dimension in FLIPPED)


def change_in_words(dimension: str, reported: float) -> str:
    """Such as "more boring", "less safe" or "higher greenery"."""
    ways = ("less", "more") if dimension in _ADJECTIVES else ("lower", "higher")
    return f"{ways[bool(score_rose(dimension, reported))]} {spaced(dimension)}"


# Layouts: layers, and long form

_LAYER_SUFFIXES = (".gpkg", ".shp", ".geojson")
_GEOMETRY = ("geometry", "geom")
_NAME_HEADERS = ("dimension", "variable", "attribute", "question", "measure", "metric", "indicator")
_VALUE_HEADERS = ("score", "value", "rating")
_MAX_DIMENSIONS = 100


def read_placed_table(
    source: TableSource, columns: Sequence[Column], day_first: bool | None, encoding: str | None
) -> Table:
    """As `read_table`. A layer's geometry gives `lat` and `lon`, where no columns do."""
    if not isinstance(source, pd.DataFrame) and Path(source).suffix.lower() in _LAYER_SUFFIXES:
        layer = read_features(source)
        try:
            table = read_table(layer.table.rows, columns, day_first=day_first)
        except InputError as error:
            raise InputError(str(error).replace("the data frame", layer.table.name)) from None
        return _placed(replace(table, name=layer.table.name), layer.shapes)
    table = read_table(source, columns, day_first=day_first, encoding=encoding)
    geometry = [name for name in table.rows if _is_geometry(table.rows[name])]
    if not geometry:
        return table
    table = replace(table, rows=table.rows.drop(columns=geometry))
    return table if _has_position(table) else _placed(table, read_features(source).shapes)


def _is_geometry(cells: pd.Series) -> bool:
    if cells.dtype.name == "geometry":
        return True
    return cells.name in _GEOMETRY and any(isinstance(c, bytes) for c in cells.dropna().head(1))


def _has_position(table: Table) -> bool:
    return {"lat", "lon"} <= set(table.rows)


def _placed(table: Table, shapes: pd.Series) -> Table:
    if _has_position(table):
        return table
    points = shapely.point_on_surface(shapes.reindex(table.rows.index, fill_value=None).to_numpy())
    rows = table.rows.assign(lat=shapely.get_y(points), lon=shapely.get_x(points))
    return replace(table, rows=rows)


@dataclass(frozen=True)
class LongForm:
    """The two columns of a table that has a row for each photograph and dimension."""

    names: str
    values: str

    @classmethod
    def of(cls, table: Table, described: Collection[str], known: Collection[str]) -> Self | None:
        """`described` are the columns with other uses, and `known` the usual dimensions."""
        headers = {header_key(name): name for name in table.rows if name not in described}
        usual = set(map(header_key, known))
        values = next((headers[key] for key in _VALUE_HEADERS if key in headers), None)
        if values is None or usual & set(headers):
            return None
        for key, name in headers.items():
            cells = as_text(table.rows[name].dropna().head(_MAX_DIMENSIONS))
            if key in _NAME_HEADERS or cells.map(header_key).isin(usual).mean() > 0.5:
                return cls(name, values)
        return None

    def spread(self, table: Table) -> Table:
        """A column for each dimension. Rows stay as they are, so that errors can name them."""
        given, values = table.read(Column(self.names)), table.rows[self.values]
        if (nameless := given.isna() & values.notna()).any():
            raise table.error(nameless.idxmax(), self.names, "it is blank. Name the dimension.")
        spellings = pd.Series(given.dropna().unique())
        if len(spellings) > _MAX_DIMENSIONS:
            raise InputError(
                f"{table.name} names {len(spellings):,} dimensions in its column {self.names}. "
                "If that is not what the column holds, rename it."
            )
        rows = table.rows.drop(columns=[self.names, self.values])
        for _, same in spellings.groupby(spellings.map(header_key), sort=False):
            name, chosen = same.iloc[0], given.isin(same)
            if header_key(name) in map(header_key, rows):
                raise table.error(chosen.idxmax(), self.names, f"{name} is also a column.")
            rows[name] = values.where(chosen)
        return replace(table, rows=rows.assign(**{self.names: given.str.casefold()}))

    def fold(self, table: Table, described: Collection[str]) -> Table:
        """One row for each photograph of a spread table, under the number of its first."""
        rows = table.rows
        photograph = rows.groupby([c for c in rows if c in described], dropna=False).ngroup()
        repeat = rows.groupby([photograph, self.names], dropna=False).cumcount()
        first_row = rows.index.to_series().groupby([photograph, repeat]).transform("first")
        return replace(table, rows=rows.drop(columns=self.names).groupby(first_row).first())
