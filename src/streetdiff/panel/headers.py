"""Where a table's header is, below any titles, and what it calls each column."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence, Set
from itertools import accumulate, islice, zip_longest
from typing import NamedTuple

ROWS_SEARCHED = 50

_UNIT = re.compile(
    r"[(\[].*[)\]]|°|%|deg(rees?)?|points?|[ymd]+[-/.][ymd]+([-/.][ymd]+)?|[01] ?(-|–|to) ?\d+",
    re.IGNORECASE,
)
_STARTS_AS_NUMBER = re.compile(r"[-+−.]?\d")


class Header(NamedTuple):
    delimiter: str
    row: int
    """Its last, counted from 1."""
    names: list[str]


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
