"""The one reader and the one writer of every table: frames, scores, pairs and data sets."""

import codecs
import math
import os
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal, Self, TypeAlias

import pandas as pd

from streetdiff.engine.progress import warn
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.panel import cells
from streetdiff.panel.formats import header_key as header_key
from streetdiff.panel.formats import load, numbered

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame

WARNINGS_SHOWN = 3
OPEN_SEA_DEG = 4.5
"""No street is this near 0, 0. Positions that are must be made up, and 0, 0 is one of them."""


@dataclass(frozen=True)
class Column:
    """A column to look for. Case, spaces and punctuation in the header do not matter.

    Text, ids and paths come back as strings, numbers as floats, dates as times with no zone, and
    flags as nullable booleans. Blank cells are missing values: test them with `pd.isna`.
    """

    name: str
    kind: Literal["text", "id", "number", "date", "flag", "path"] = "text"
    aliases: tuple[str, ...] = ()
    required: bool = False
    """The header must have it."""
    filled: bool = False
    """No cell of it may be blank."""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    future: bool = False
    """Keep dates that lie in the future. Otherwise they are missing."""
    advice: str = ""
    """What to do about a cell that cannot be read."""


LAT = Column("lat", "number", ("latitude",), bounds=(-90, 90))
LON = Column("lon", "number", ("lng", "long", "longitude"), bounds=(-180, 360))
STANDPOINT = Column("standpoint", "id")


@dataclass(frozen=True)
class Table:
    name: str
    """What messages call it."""
    rows: pd.DataFrame
    """Indexed by the row numbers that a spreadsheet shows. Declared columns that the table has
    carry their declared names and kinds; the others are kept as they were, as text in a CSV."""
    folder: Path
    """What relative paths start from."""

    def where(self, row: Hashable, column: str) -> str:
        return f"{self.name}, row {row}, column {column}"

    def error(self, row: Hashable, column: str, problem: str) -> InputError:
        return InputError(f"{self.where(row, column)}: {problem}")

    def header(self, *names: str) -> str | None:
        """The header of the first of `names` that is a column, ignoring case and punctuation."""
        keys = map(header_key, names)
        return next((one for key in keys for one in self.rows if header_key(one) == key), None)

    def no_column(self, name: str) -> InputError:
        return InputError(
            f"{self.name} has no column {name}. "
            f"Its columns are: {', '.join(self.rows)[:300]}. Rename one, or add it."
        )

    def with_headers(self, names: Sequence[str]) -> Self:
        """Its columns under new names, which must all differ."""
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(
                f"{self.name} has two columns named {repeated[0]}. Remove or rename one."
            )
        return replace(self, rows=self.rows.set_axis(names, axis=1))

    def refuse_repeats(self, column: str) -> None:
        """Insist that no two rows share a value of `column`."""
        values = self.rows[column].dropna()
        if (repeated := values.duplicated()).any():
            row = repeated.idxmax()
            first = (values == values[row]).idxmax()
            raise self.error(row, column, f'"{values[row]}" is already in row {first}. Rename one.')

    def read(self, column: Column, *, day_first: bool | None = None) -> pd.Series:
        """Convert the column headed exactly `column.name`, such as one not declared at first."""
        raw = self.rows[column.name]
        if (errors := cells.is_error(raw)).any():
            problem = f"the column has {cells.about_errors(raw[errors])}"
            raise self.error(errors.idxmax(), column.name, problem)
        try:
            match column.kind:
                case "text":
                    values = cells.as_names(raw)
                case "id":
                    values = cells.as_ids(raw)
                case "number":
                    values = cells.as_numbers(raw, *column.bounds)
                case "date":
                    values = cells.as_dates(raw, day_first)
                    values = values.mask(cells.is_unset_clock(raw, values))
                    if not column.future:
                        values = self._without_future(values, column.name)
                case "flag":
                    values = cells.as_flags(raw)
                case "path":
                    values = cells.as_paths(raw, self.folder)
        except cells.CellError as error:
            raise self.error(error.row, column.name, f"{error} {column.advice}".strip()) from None
        if column.filled and (blank := values.isna()).any():
            raise self.error(blank.idxmax(), column.name, "it is blank. Fill it or remove the row.")
        return values

    def _without_future(self, dates: pd.Series, column: str) -> pd.Series:
        future = cells.in_future(dates)
        warn_of(
            f"{self.where(row, column)}: {date:%Y-%m-%d} is in the future, so it is not used."
            for row, date in dates[future].items()
        )
        return dates.mask(future)


def read_table(
    source: TableSource,
    columns: Sequence[Column],
    *,
    day_first: bool | None = None,
    encoding: str | None = None,
) -> Table:
    """Read a CSV, Excel or Parquet file or a data frame, dropping only wholly blank rows.

    `day_first` settles dates such as 03/04/2019 where no other date in the column does. `encoding`
    is that of a CSV file that is neither Unicode nor Windows-1252.
    """
    try:
        codecs.lookup(encoding or "utf-8")
    except (LookupError, ValueError):
        problem = "there is no such encoding. Try cp1251, gbk or shift_jis."
        raise InputError(f"--encoding {encoding}: {problem}") from None
    if isinstance(source, pd.DataFrame):
        table = Table("the data frame", numbered(source), Path.cwd())
    else:
        path = Path(source)
        known = {header_key(name) for column in columns for name in (column.name, *column.aliases)}
        table = Table(str(path), load(path, known, encoding), path.absolute().parent)
    table = table.with_headers(_declared_names(table, columns))
    if table.rows.empty:
        raise InputError(f"{table.name} has a header and no rows.")
    for column in columns:
        if column.name in table.rows:
            table.rows[column.name] = table.read(column, day_first=day_first)
    return table


def without_null_island(table: Table) -> Table:
    """0, 0 is what a GPS with no fix writes, so that position is read as blank."""
    rows = table.rows
    position = rows.reindex(columns=["lat", "lon"])
    no_fix = (position == 0).all(axis=1)
    if not no_fix.any() or (position[~no_fix].abs() < OPEN_SEA_DEG).all(axis=1).any():
        return table
    warn(f"{table.where(no_fix.idxmax(), 'lat')}: 0, 0 means no fix, and is read as blank.")
    return replace(table, rows=rows.assign(**position.mask(no_fix, axis=0)))


def warn_of(problems: Iterable[str]) -> None:
    """Warn of the first few, and count the rest."""
    rest = iter(problems)
    for problem in islice(rest, WARNINGS_SHOWN):
        warn(problem)
    if more := sum(1 for _ in rest):
        warn(f"... and {more:,} more of that kind.")


def _declared_names(table: Table, columns: Sequence[Column]) -> list[str]:
    """The table's headers, with each spelling of one of `columns` replaced by its name."""
    declared = {}
    for column in columns:
        if found := table.header(column.name, *column.aliases):
            declared[header_key(found)] = column.name
        elif column.required:
            raise table.no_column(column.name)
    return [declared.get(header_key(header), header) for header in table.rows]


def write_table(files: Writer, path: Path, rows: pd.DataFrame) -> None:
    """Parquet if `path` ends so, or else a CSV of which a spreadsheet runs nothing."""
    if path.suffix.lower() == ".parquet":
        files.write(path, rows.to_parquet(index=False))
        return
    safe = rows.copy(deep=False)
    for name, dtype in rows.dtypes.items():
        if dtype.kind in "OU":
            safe[name] = cells.guarded(rows[name].astype("str"))
    safe.columns = cells.guarded(pd.Series(rows.columns, dtype="str"))
    files.write(path, safe.to_csv(index=False))
