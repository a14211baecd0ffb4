"""The one reader and the two writers of every table: frames, scores, pairs and data sets."""

import csv
import io
import math
import os
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Literal, TypeAlias

import pandas as pd
import pyarrow as pa
from bs4.dammit import UnicodeDammit
from pyarrow import parquet

from streetdiff.engine.files import whole_file
from streetdiff.errors import InputError
from streetdiff.panel import cells
from streetdiff.panel.cells import as_dates

TableSource: TypeAlias = str | os.PathLike[str] | pd.DataFrame

MAX_TABLE_MB = 1_000
MAX_CELLS = 100_000_000
"""Five million rows of scores. A million, with their image statistics, have 26 million cells."""
MAX_COLUMNS = 2_000

_DELIMITERS = ",;\t|"
_ROWS_SEARCHED_FOR_HEADER = 50
_ROWS_PER_CHUNK = 100_000  # Bounds the Python strings that are alive at once.
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Column:
    """A column to look for. Case, spaces and punctuation in the header do not matter.

    Text and paths come back as strings, numbers as floats, dates as times with no zone, and
    flags as nullable booleans. Blank cells are missing values: test them with `pd.isna`.
    """

    name: str
    kind: Literal["text", "number", "date", "flag", "path"] = "text"
    aliases: tuple[str, ...] = ()
    required: bool = False
    """The header must have it."""
    filled: bool = False
    """No cell of it may be blank."""
    bounds: tuple[float, float] = (-math.inf, math.inf)
    advice: str = ""
    """What to do about a cell that cannot be read."""


LAT = Column("lat", "number", ("latitude",), bounds=(-90, 90))
LON = Column("lon", "number", ("lng", "long", "longitude"), bounds=(-180, 360))


@dataclass(frozen=True)
class Table:
    name: str
    """What messages call it."""
    rows: pd.DataFrame
    """Indexed by the row numbers that a spreadsheet shows. Declared columns that the table has
    carry their declared names and kinds; the others are kept as they were, as text in a CSV."""
    folder: Path
    """What relative paths start from."""

    def error(self, row: Hashable, column: str, problem: str) -> InputError:
        return InputError(f"{self.name}, row {row}, column {column}: {problem}")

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
        try:
            match column.kind:
                case "text":
                    text = cells.as_text(raw).str.normalize("NFC")  # One spelling of each accent.
                    values = text.str.replace("\N{NO-BREAK SPACE}", " ")
                case "number":
                    values = cells.as_numbers(raw, *column.bounds)
                case "date":
                    values = as_dates(raw, day_first)
                case "flag":
                    values = cells.as_flags(raw)
                case "path":
                    values = cells.as_paths(raw, self.folder)
        except cells.CellError as error:
            raise self.error(error.row, column.name, f"{error} {column.advice}".strip()) from None
        if column.filled and (blank := values.isna()).any():
            raise self.error(blank.idxmax(), column.name, "it is blank. Fill it or remove the row.")
        return values


def read_table(
    source: TableSource, columns: Sequence[Column], *, day_first: bool | None = None
) -> Table:
    """Read a CSV file, a Parquet file or a data frame, dropping only rows that are wholly blank.

    `day_first` settles dates such as 03/04/2019 where no other date in the column does.
    """
    if isinstance(source, pd.DataFrame):
        table = Table("the data frame", _numbered(source), Path.cwd())
    else:
        path = Path(source)
        table = Table(str(path), _load(path, columns), path.absolute().parent)
    table = replace(table, rows=_under_declared_names(table, columns))
    if table.rows.empty:
        raise InputError(f"{table.name} has a header and no rows.")
    for column in columns:
        if column.name in table.rows:
            table.rows[column.name] = table.read(column, day_first=day_first)
    return table


def write_csv(path: Path, rows: pd.DataFrame) -> None:
    """Write `rows` so that a spreadsheet runs none of it and `read_table` gets it all back."""
    safe = rows.copy(deep=False)
    for name in rows:
        if rows[name].dtype.kind in "OU":
            safe[name] = cells.guarded(rows[name].astype("str").mask(rows[name].isna()))
    safe.columns = cells.guarded(pd.Series(rows.columns, dtype="str"))
    with whole_file(path) as scratch:
        safe.to_csv(scratch, index=False)


def write_parquet(path: Path, rows: pd.DataFrame) -> None:
    with whole_file(path) as scratch:
        rows.to_parquet(scratch, index=False)


def header_key(header: object) -> str:
    """What is left of a header when case, spaces and punctuation are ignored."""
    return re.sub(r"[\W_]+", "", str(header).casefold())


def _numbered(rows: pd.DataFrame) -> pd.DataFrame:
    named_levels = [name for name in rows.index.names if name is not None and name not in rows]
    rows = rows.reset_index(named_levels) if named_levels else rows
    return rows.set_axis(pd.RangeIndex(1, len(rows) + 1)).rename(columns=str).dropna(how="all")


def _load(path: Path, columns: Sequence[Column]) -> pd.DataFrame:
    try:
        _refuse_if_large(path, size=path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if content.startswith(_WORKBOOKS):
        raise InputError(f"{path} is a workbook or an archive. Save the table as CSV.")
    if not content.strip():
        raise InputError(f"{path} is empty.")
    try:
        if content.startswith(b"PAR1"):
            return _parse_parquet(path, content)
        text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
        return _parse_csv(path, text or "", columns)
    except (pa.ArrowException, OSError, ValueError, csv.Error) as error:
        cause = str(error).split("C error: ")[-1].strip()
        raise InputError(f"{path} cannot be read as a CSV or Parquet table: {cause}") from None


def _refuse_if_large(path: Path, *, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    for found, limit, unit in (
        (math.ceil(size / 1e6), MAX_TABLE_MB, "MB"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if found > limit:
            raise InputError(
                f"{path} holds {found:,} {unit}, over the limit of {limit:,}. "
                "Remove the columns that are not needed, or split it by city."
            )


def _parse_parquet(path: Path, content: bytes) -> pd.DataFrame:
    about = parquet.read_metadata(io.BytesIO(content))
    size = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    _refuse_if_large(path, size=size, rows=about.num_rows, columns=about.num_columns)
    return _numbered(pd.read_parquet(io.BytesIO(content)))


def _parse_csv(path: Path, text: str, columns: Sequence[Column]) -> pd.DataFrame:
    delimiter, header_row, header = _find_header(text, columns)
    _refuse_if_large(path, rows=max(map(text.count, "\n\r")), columns=len(header))
    chunks = pd.read_csv(
        io.BytesIO(text.encode()),
        sep=delimiter,
        skiprows=header_row - 1,
        names=range(len(header) + 1),  # The spare column takes a trailing delimiter.
        dtype="str",
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        chunksize=_ROWS_PER_CHUNK,
    )
    rows = pd.concat(chunks, ignore_index=True)
    rows = rows.set_axis(rows.index + header_row).apply(cells.as_text).apply(cells.unguarded)
    names = rows.iloc[0].dropna()
    body = rows.iloc[1:].dropna(how="all")
    # Joining files end to end repeats their header.
    body = body[~(body[names.index] == names).all(axis=1)]
    if (overflowing := body.loc[:, names.index.max() + 1 :].notna().any(axis=1)).any():
        raise InputError(
            f"{path}, row {overflowing.idxmax()}: it has more cells than the header. "
            f'Put quotes around any value that holds "{delimiter}".'
        )
    return body[names.index].set_axis(list(names), axis=1)


def _find_header(text: str, columns: Sequence[Column]) -> tuple[str, int, list[str]]:
    """The delimiter, row number and cells of the early row that names the most known columns."""
    known = {header_key(name) for column in columns for name in (column.name, *column.aliases)}
    opening = text[: csv.field_size_limit()]
    candidates = [
        (delimiter, number, row)
        for delimiter in _DELIMITERS
        for number, row in enumerate(
            islice(
                csv.reader(
                    io.StringIO(opening, newline=""), delimiter=delimiter, skipinitialspace=True
                ),
                _ROWS_SEARCHED_FOR_HEADER,
            ),
            start=1,
        )
    ]

    def likeness(candidate: tuple[str, int, list[str]]) -> tuple[int, int]:
        keys = [key for cell in candidate[2] if (key := header_key(cell))]
        return len(known.intersection(keys)), len(keys)

    return max(candidates, key=likeness)


def _under_declared_names(table: Table, columns: Sequence[Column]) -> pd.DataFrame:
    headers = list(table.rows.columns)
    keys = [header_key(header) for header in headers]
    names = list(headers)
    for column in columns:
        spellings = map(header_key, (column.name, *column.aliases))
        if found := next((key for key in spellings if key in keys), None):
            names = [column.name if k == found else n for k, n in zip(keys, names, strict=True)]
        elif column.required:
            raise InputError(
                f"{table.name} has no column {column.name}. "
                f"Its columns are: {', '.join(headers)[:300]}. Rename one, or add it."
            )
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{table.name} has two columns named {repeated[0]}. Remove or rename one.")
    return table.rows.set_axis(names, axis=1)
