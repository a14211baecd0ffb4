"""A CSV, Excel or Parquet file as rows of cells, refused before it is parsed if it is too large."""

import csv
import io
import math
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Set
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from bs4.dammit import UnicodeDammit
from pyarrow import parquet

from streetdiff.errors import InputError
from streetdiff.panel import cells
from streetdiff.panel.headers import Header, find_header

MAX_TABLE_MB = 1_000
"""On disk, and again when it is decompressed and decoded."""
MAX_CELLS = 100_000_000
"""Five million rows of scores. A million, with their image statistics, have 26 million cells."""
MAX_COLUMNS = 2_000

_DELIMITERS = ",;\t|"
_RULE = re.compile("[-–—=:`]+")
_TOTAL = re.compile(r"(?:grand )?(?:totals?|sum|mean|average):?", re.IGNORECASE)
_ROWS_PER_CHUNK = 100_000  # Bounds the Python strings that are alive at once.
_BYTES_PER_BATCH = 50_000_000


def load(path: Path, known: Set[str], encoding: str | None = None) -> pd.DataFrame:
    """Rows under their header and row numbers. The header is found by the `known` header keys."""
    try:
        _refuse_if_large(path, size=path.stat().st_size)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(f"{path} is an old or a locked workbook. Save the table as CSV or .xlsx.")
    if not content.strip():
        raise InputError(f"{path} is empty.")
    try:
        if content.startswith(b"PAR1"):
            return _parse_parquet(path, content)
        if content.startswith(b"PK\x03\x04"):
            return _parse_workbook(path, content, known)
        return _parse_csv(path, decoded(content, encoding), known)
    except (pa.ArrowException, OSError, ValueError, csv.Error) as error:
        cause = str(error).split("C error: ")[-1].strip()
        raise InputError(f"{path} cannot be read as a CSV or Parquet table: {cause}") from None


def decoded(content: bytes, encoding: str | None = None) -> str:
    """The text of a file that a user saved: Unicode or Windows-1252, unless `encoding` is given."""
    encodings = [encoding] if encoding else ["utf-8", "cp1252"]
    return UnicodeDammit(content, user_encodings=encodings).unicode_markup or ""


def numbered(rows: pd.DataFrame) -> pd.DataFrame:
    """A data frame with its rows counted from 1, and without those that are blank."""
    named_levels = [name for name in rows.index.names if name is not None and name not in rows]
    rows = rows.reset_index(named_levels) if named_levels else rows
    return rows.set_axis(pd.RangeIndex(1, len(rows) + 1)).rename(columns=str).dropna(how="all")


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
    size = 0
    for part in _decoded_sizes(content, about):
        _refuse_if_large(path, size=(size := size + part))
    return numbered(pd.read_parquet(io.BytesIO(content)))


def _decoded_sizes(content: bytes, about: Any) -> Iterator[int]:
    """The bytes that each part would take in memory. A file stores a repeated value only once."""
    leaves = [about.schema.column(number) for number in range(about.num_columns)]
    texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
    plain = parquet.ParquetFile(io.BytesIO(content))
    indexed = parquet.ParquetFile(io.BytesIO(content), read_dictionary=texts)
    for group, (number, leaf) in product(range(about.num_row_groups), enumerate(leaves)):
        chunk = about.row_group(group).column(number)
        yield chunk.num_values * (leaf.length if leaf.length > 0 else 8)
        if leaf.path not in texts:
            continue
        file, rows = indexed, _ROWS_PER_CHUNK
        # Arrow cannot index this encoding. No value is longer than the chunk that holds it.
        if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
            file, rows = plain, _BYTES_PER_BATCH // (chunk.total_uncompressed_size + 1) + 1
        for batch in file.iter_batches(rows, [group], [leaf.path], use_threads=False):
            yield sum(map(_text_bytes, batch.columns))


def _text_bytes(array: Any) -> int:
    if isinstance(array, pa.DictionaryArray):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_text_bytes, array.flatten()))
    return _text_bytes(array.values) if pa.types.is_nested(array.type) else int(array.nbytes)


def _parse_workbook(path: Path, content: bytes, known: Set[str]) -> pd.DataFrame:
    from streetdiff.panel import workbooks  # It imports openpyxl, which is slow.

    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _refuse_if_large(path, size=sum(part.file_size for part in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # They are about styles, which are not read.
            text = _as_csv(path, workbooks.rows_of(path, content, known))
    except (
        zipfile.BadZipFile,
        zlib.error,
        LookupError,
        OSError,
        SyntaxError,
        TypeError,
        ValueError,
    ):
        raise InputError(
            f"{path} is an archive, or a workbook that cannot be read. "
            "Save the table as CSV or .xlsx."
        ) from None
    if not text.strip(',"\r\n'):
        raise InputError(f"{path} is empty.")
    return _rows_of(path, text, find_header(text, known, ","))


def _as_csv(path: Path, rows: Iterable[list[str]]) -> str:
    """A sheet can hold one long text in every cell, so it is measured as it grows."""
    text = io.StringIO()
    writer = csv.writer(text)
    for number, values in enumerate(rows, start=1):
        while values and not values[-1]:
            values.pop()
        size = text.tell() + sum(map(len, values))
        _refuse_if_large(path, size=size, rows=number, columns=len(values) or 1)
        writer.writerow(values)
    return text.getvalue()


def _parse_csv(path: Path, text: str, known: Set[str]) -> pd.DataFrame:
    header = find_header(text, known, _DELIMITERS)
    _check_quotes(path, text, header)
    return _rows_of(path, text, header)


def _check_quotes(path: Path, text: str, header: Header) -> None:
    """A quote that is never closed swallows the rows after it, up to the next quote."""
    if '"' not in text:
        return
    edge = re.escape(header.delimiter) + r"\r\n"
    one_line = r'(?:[^"\r\n]++|"")*+'
    # The pattern steps over everything else, and stops only at a quoted cell with a line break.
    cell = rf' *+(?:"{one_line}"[^{edge}]*+|(?!")[^{edge}]*+)'
    broken = re.compile(rf'(?:{cell}[{edge}])*+ *"({one_line}(?![^\r\n])(?:[^"]++|"")*+)("?)')
    row, position = 1, 0
    while found := broken.match(text, position):
        row += len(text[position : found.start(1)].splitlines()) - 1
        position, inner = found.end(), found[1]
        closed = found[2] and re.compile(rf" *(?:[{edge}]|\Z)").match(text, position)
        swallows = inner.count(header.delimiter) >= max(len(header.names) - 1, 1)
        opening = (
            f'{path}, row {row}: the quote before "{inner.partition(chr(10))[0].strip()[:40]}"'
        )
        if not closed and (swallows or not found[2]):
            raise InputError(f"{opening} is never closed. Close it, or remove it.")
        # In prose a comma is followed by a space.
        bare = len(re.findall(rf"{re.escape(header.delimiter)}(?! )", inner))
        if swallows and bare >= len(header.names) - 1:
            raise InputError(
                f"{opening} closes only on a later line, which would make one cell of "
                f"{len(inner.splitlines())} rows. Close it, or remove it."
            )


def _rows_of(path: Path, text: str, found: Header) -> pd.DataFrame:
    delimiter, header_row, header = found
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
    written = rows.iloc[0].dropna()
    names = cells.unguarded(cells.as_text(pd.Series(header, dtype="str"))).dropna()
    if (unread := cells.is_error(names)).any():
        raise InputError(f"{path}: its header has {cells.about_errors(names[unread])}")
    body = rows.iloc[1:].dropna(how="all")
    # Joining files end to end repeats their header.
    body = body[~(body[written.index] == written).all(axis=1)]
    # A rule below the header, or the fence of a table that was pasted from a page, is no row.
    ends = body.iloc[[0, -1]] if len(body) else body
    body = body.drop(
        ends.index[[bool(_RULE.fullmatch(row.str.cat())) for _, row in ends.iterrows()]]
    )
    if _ends_in_totals(body):
        body = body.iloc[:-1]
    if (overflowing := body.loc[:, names.index.max() + 1 :].notna().any(axis=1)).any():
        raise InputError(
            f"{path}, row {overflowing.idxmax()}: it has more cells than the header. "
            f'Put quotes around any value that holds "{delimiter}".'
        )
    return body[names.index].set_axis(list(names), axis=1)


def _ends_in_totals(body: pd.DataFrame) -> bool:
    """Whether the last row is a word such as Total, with numbers that cannot be a row's own.

    Either it has a blank that no other row has, or each is its column's sum or mean.
    """
    if len(body) < 2 or body.iloc[-1].isna().all():
        return False
    last, others = body.iloc[-1], body.iloc[:-1]
    label, *figures = last.dropna()
    if not _TOTAL.fullmatch(label) or any(figure[0].isalpha() for figure in figures):
        return False
    lacks = last.isna() & others.notna().all()
    sums = [_ends_in_sum(body[column]) for column in last.dropna().index[1:]]
    return bool(lacks.any() or (sums and all(sums)))


def _ends_in_sum(column: pd.Series) -> bool:
    """Or in the mean, as a spreadsheet would round it."""
    try:
        numbers = cells.as_numbers(column)
    except cells.CellError:
        return False
    totals = numbers.iloc[:-1].agg(["sum", "mean"])
    return any(math.isclose(total, numbers.iloc[-1], rel_tol=0.05) for total in totals)
