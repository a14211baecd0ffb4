"""A CSV, Excel or Parquet file as rows of cells, refused before it is parsed if it is too large."""

import csv
import io
import math
import re
import warnings
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from datetime import datetime
from itertools import accumulate, islice, product, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from bs4.dammit import UnicodeDammit
from pyarrow import parquet

from streetdiff.errors import InputError
from streetdiff.panel import cells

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


class Header(NamedTuple):
    delimiter: str
    row: int
    """Its last, counted from 1."""
    names: list[str]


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
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _refuse_if_large(path, size=sum(part.file_size for part in archive.infolist()))
        with warnings.catch_warnings(action="ignore"):  # They are about styles, which are not read.
            text = _as_csv(path, _workbook_rows(path, content, known))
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


# Finding the header

ROWS_SEARCHED = 50

_UNIT = re.compile(
    r"[(\[].*[)\]]|°|%|deg(rees?)?|points?|[ymd]+[-/.][ymd]+([-/.][ymd]+)?|[01] ?(-|–|to) ?\d+",
    re.IGNORECASE,
)
_STARTS_AS_NUMBER = re.compile(r"[-+−.]?\d")


def header_key(header: object) -> str:
    """What is left of a header when case, spaces and punctuation are ignored."""
    return re.sub(r"[\W_]+", "", str(header).casefold())


def find_header(text: str, known: Set[str], delimiters: str) -> Header:
    """The early row that names the most `known` columns, with a second row above or below it."""
    opening = text[: csv.field_size_limit()]
    tables = {delimiter: _first_rows(opening, delimiter) for delimiter in delimiters}

    def likeness(candidate: tuple[str, int]) -> tuple[int, int]:
        delimiter, at = candidate
        keys = [key for cell in tables[delimiter][at] if (key := header_key(cell))]
        return len(known & set(keys)), len(keys)

    candidates = ((delimiter, at) for delimiter, rows in tables.items() for at in range(len(rows)))
    delimiter, at = max(candidates, key=likeness)
    above, names, below = [[], *tables[delimiter], []][at : at + 3]
    if _is_lower_row(names, below, known):
        return Header(delimiter, at + 2, _combined(names, below, known))
    if _is_upper_row(above, names, known):
        return Header(delimiter, at + 1, _combined(above, names, known))
    return Header(delimiter, at + 1, names)


def _first_rows(text: str, delimiter: str) -> list[list[str]]:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in islice(rows, ROWS_SEARCHED)]


def _is_lower_row(names: Sequence[str], row: Sequence[str], known: Set[str]) -> bool:
    """Whether `row` holds words, and nothing that could be a value of a known column."""
    words = [
        (name, cell)
        for name, cell in zip_longest(names, row, fillvalue="")
        if header_key(cell) and cell != name
    ]
    starts_with_value = any(
        name and cell and cell != name for name, cell in zip(names[:1], row, strict=False)
    )
    return (
        bool(words)
        and not starts_with_value
        and all(
            _UNIT.fullmatch(cell)
            or not (header_key(name) in known or _STARTS_AS_NUMBER.match(cell))
            for name, cell in words
        )
    )


def _is_upper_row(row: Sequence[str], names: Sequence[str], known: Set[str]) -> bool:
    """Whether `row` names a column that `names` leaves blank, or tells two alike apart."""
    pairs = list(zip_longest(row, names, fillvalue=""))
    fills = any(
        cell and not name and (at or header_key(cell) in known)  # The first may be a title.
        for at, (cell, name) in enumerate(pairs)
    )
    filled = list(filter(None, names))
    return fills or (len(set(filled)) < len(filled) and any(row[1:]))


def _combined(upper: Sequence[str], lower: Sequence[str], known: Set[str]) -> list[str]:
    """One name from a column's two, where an upper one also spans the blanks to its right."""
    pairs = list(zip_longest(upper, lower, fillvalue=""))
    tops = [top for top, _ in pairs]
    groups: Iterator[str] = accumulate(tops, lambda last, top: top or last)
    lowers, uppers = Counter(lower), Counter(upper)

    def name(group: str, top: str, bottom: str) -> str:
        if not bottom or bottom == top or (top and _UNIT.fullmatch(bottom)):
            return top
        both = f"{group} {bottom}"
        usual = next((one for one in (both, bottom, top) if header_key(one) in known), None)
        if lowers[bottom] == 1 or usual == both:
            return usual or bottom
        return top if top and uppers[top] == 1 and "" not in upper[upper.index(top) :] else both

    return [name(group, *pair) for group, pair in zip(groups, pairs, strict=True)]


# Workbooks

# openpyxl gives merged ranges only by holding every cell in memory, and takes an absent
# fullCalcOnLoad for true. These find the three things that its streaming reader does not tell.
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s/>]")
_TO_BE_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")


def _workbook_rows(path: Path, content: bytes, known: Set[str]) -> Iterator[list[str]]:
    """The rows of the visible sheet whose header names the most `known` columns.

    A merged cell gives its value to all that it covers. A cell that holds an error, or a formula
    with no stored result, reads as that and its address, such as "#REF! in E6".
    """
    from openpyxl.utils import range_boundaries  # openpyxl is slow to import.

    sheet = _table_sheet(path, _opened_workbook(content, results=True), known)
    with sheet._get_source() as source:
        xml = source.read()
    blank = _uncalculated(content, sheet) if _FORMULA.search(xml) else set()
    merged = defaultdict(list)
    for area in _MERGED.findall(xml):
        left, top, right, bottom = range_boundaries(area.decode())
        merged[top].append((left - 1, right, bottom))
    del xml

    covering: list[tuple[int, int, int, str]] = []
    for number, row in enumerate(sheet.rows, start=1):
        texts = [_cell_text(cell, blank) for cell in row]
        covering = [area for area in covering if area[2] >= number]
        for left, right, bottom in merged.pop(number, ()):
            is_title = bottom == number and not covering and sum(map(bool, texts)) == 1
            if left < len(texts) and texts[left] and not is_title:
                covering.append((left, right, bottom, texts[left]))
        for left, right, _, text in covering:
            texts += [""] * (right - len(texts))
            texts[left:right] = [text] * (right - left)
        yield texts


def _opened_workbook(content: bytes, *, results: bool) -> Any:
    """With the stored results of its formulas, or else with the formulas."""
    import openpyxl

    book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=results)
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # Some programs write a wrong size, which would cut it short.
    return book


def _table_sheet(path: Path, book: Any, known: Set[str]) -> Any:
    def likeness(sheet: Any) -> tuple[int, bool]:
        """The known columns in its header, and whether it has more than that one row."""
        opening = [row for row in islice(sheet.values, ROWS_SEARCHED) if any(row)]
        named = max((len(known & set(map(header_key, row))) for row in opening), default=0)
        return named, len(opening) > 1

    found = {sheet: likeness(sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"}
    best, *others = (sheet for sheet in found if found[sheet] == max(found.values()))
    if others and all(found[best]):
        raise InputError(
            f'{path} has such a table on both the sheets "{best.title}" and "{others[0].title}". '
            "Put all the rows on one sheet, or hide the sheets that are not to be read."
        )
    return best


def _uncalculated(content: bytes, sheet: Any) -> set[str]:
    """The addresses of the formulas that no spreadsheet has worked out."""
    formulas = _opened_workbook(content, results=False)[sheet.title]
    results = {
        # A result of "" is stored as a text that is empty.
        cell.coordinate: "" if cell.data_type == "str" else cell.value
        for written, stored in zip(formulas.rows, sheet.rows, strict=True)
        for formula, cell in zip(written, stored, strict=True)
        if formula.data_type == "f"
    }
    # XlsxWriter, and so pandas, stores 0 for each formula and asks Excel to work them all out.
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        books = [name for name in archive.namelist() if name.endswith("workbook.xml")]
        asks = any(_TO_BE_CALCULATED.search(archive.read(name)) for name in books)
    if asks and set(results.values()) <= {0, None}:
        return set(results)
    return {address for address, result in results.items() if result is None}


def _cell_text(cell: Any, uncalculated: Set[str]) -> str:
    value = cell.value
    if uncalculated and getattr(cell, "coordinate", None) in uncalculated:
        return f"{cells.UNCALCULATED} in {cell.coordinate}"
    if value is None:
        return ""
    if cell.data_type == "e":
        return f"{value} in {cell.coordinate}"
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)
