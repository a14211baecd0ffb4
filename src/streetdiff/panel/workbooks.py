"""The rows of an Excel workbook, as the text that its user sees."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Set
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils import range_boundaries

from streetdiff.errors import InputError
from streetdiff.panel.cells import UNCALCULATED
from streetdiff.panel.headers import ROWS_SEARCHED, header_key

# openpyxl gives merged ranges only by holding every cell in memory, and takes an absent
# fullCalcOnLoad for true. These find the three things that its streaming reader does not tell.
_MERGED = re.compile(rb"""<(?:\w+:)?mergeCell\s+ref=["']([A-Z]+\d+:[A-Z]+\d+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[\s/>]")
_TO_BE_CALCULATED = re.compile(rb"""fullCalcOnLoad=["'](?:1|true)""")


def rows_of(path: Path, content: bytes, known: Set[str]) -> Iterator[list[str]]:
    """Those of the visible sheet whose header names the most `known` columns.

    A merged cell gives its value to all that it covers. A cell that holds an error, or a formula
    with no stored result, reads as that and its address, such as "#REF! in E6".
    """
    sheet = _table_sheet(path, _opened(content, results=True), known)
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
        texts = [_text(cell, blank) for cell in row]
        covering = [area for area in covering if area[2] >= number]
        for left, right, bottom in merged.pop(number, ()):
            is_title = bottom == number and not covering and sum(map(bool, texts)) == 1
            if left < len(texts) and texts[left] and not is_title:
                covering.append((left, right, bottom, texts[left]))
        for left, right, _, text in covering:
            texts += [""] * (right - len(texts))
            texts[left:right] = [text] * (right - left)
        yield texts


def _opened(content: bytes, *, results: bool) -> Any:
    """With the stored results of its formulas, or else with the formulas."""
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
    formulas = _opened(content, results=False)[sheet.title]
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


def _text(cell: Any, uncalculated: Set[str]) -> str:
    value = cell.value
    if uncalculated and getattr(cell, "coordinate", None) in uncalculated:
        return f"{UNCALCULATED} in {cell.coordinate}"
    if value is None:
        return ""
    if cell.data_type == "e":
        return f"{value} in {cell.coordinate}"
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)
