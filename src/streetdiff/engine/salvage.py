"""Saving the rows that a damaged SQLite file still holds.

SQLite stops at the first bad page, and Python does not expose its recovery extension. So the leaf
pages are read directly, as https://www.sqlite.org/fileformat2.html lays them out.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

Row = tuple[int | bytes | None, ...]
"""Its rowid, then its columns. Text comes as bytes."""

PAGE_BYTES = 4096
"""SQLite's default, which every file of streetdiff's has. The header may be the damaged part."""

_TABLE_LEAF = 0x0D
_INTEGER_BYTES = {1: 1, 2: 2, 3: 3, 4: 4, 5: 6, 6: 8}
_CONSTANTS = {0: None, 8: 0, 9: 1}
_WAL_HEADER, _FRAME_HEADER = 32, 24


def is_damage(error: sqlite3.DatabaseError) -> bool:
    """As against a full disk or a locked file."""
    return not isinstance(error, sqlite3.OperationalError | sqlite3.ProgrammingError)


def set_aside(path: Path) -> Path:
    """Rename a damaged file, with its journal, to a name that no other has."""
    names = (path.with_suffix(f".damaged-{number}{path.suffix}") for number in count(1))
    kept = next(name for name in names if not name.exists())
    for suffix in ("-wal", "-shm", "-journal", ""):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{kept}{suffix}")
    return kept


def readable_rows(path: Path) -> Iterator[Row]:
    """Of every table. A row that was rewritten may come twice, and any may hold garbage."""
    pages = _pages(path)
    for page in pages.values():
        if len(page) < 8 or page[0] != _TABLE_LEAF:
            continue
        for cell in range(min(_number(page[3:5]), PAGE_BYTES // 2)):
            with suppress(IndexError, KeyError):
                yield _row(page, _number(page[8 + 2 * cell : 10 + 2 * cell]), pages)


def _pages(path: Path) -> dict[int, memoryview]:
    """By number. Those in the write-ahead log are the newer."""
    content, log = memoryview(path.read_bytes()), Path(f"{path}-wal")
    starts = range(0, len(content), PAGE_BYTES)
    pages = {number: content[at : at + PAGE_BYTES] for number, at in enumerate(starts, start=1)}
    frames = memoryview(log.read_bytes() if log.exists() else b"")
    for at in range(_WAL_HEADER, len(frames), _FRAME_HEADER + PAGE_BYTES):
        if frames[at + 8 : at + 16] == frames[16:24]:  # Other salts mark frames of an older log.
            pages[_number(frames[at : at + 4])] = frames[at + _FRAME_HEADER :][:PAGE_BYTES]
    return pages


def _row(page: memoryview, at: int, pages: dict[int, memoryview]) -> Row:
    size, at = _varint(page, at)
    rowid, at = _varint(page, at)
    payload = _payload(page[at:], size, pages)
    body, at = _varint(payload, 0)
    header_end, values = body, list[int | bytes | None]()
    while at < header_end:
        kind, at = _varint(payload, at)
        if kind in _CONSTANTS:
            values.append(_CONSTANTS[kind])
            continue
        length = (kind - 12) // 2 if kind >= 12 else _INTEGER_BYTES[kind]
        value, body = payload[body : body + length], body + length
        values.append(bytes(value) if kind >= 12 else _number(value))
    return rowid, *values


def _payload(cell: memoryview, size: int, pages: dict[int, memoryview]) -> memoryview:
    """A long one begins in its cell, and goes on in a chain of overflow pages."""
    most, least = PAGE_BYTES - 35, (PAGE_BYTES - 12) * 32 // 255 - 23
    if size <= most:
        return cell[:size]
    here = least + (size - least) % (PAGE_BYTES - 4)
    here = here if here <= most else least
    parts, link = [cell[:here]], cell[here : here + 4]
    for _ in range(min(-((here - size) // (PAGE_BYTES - 4)), len(pages))):
        page = pages[_number(link)]
        link = page[:4]
        parts.append(page[4:])
    return memoryview(b"".join(parts))[:size]


def _varint(content: memoryview, at: int) -> tuple[int, int]:
    """The number there, and where it ends."""
    value = 0
    while content[at] & 0x80:
        value, at = value << 7 | content[at] & 0x7F, at + 1
    return value << 7 | content[at], at + 1


def _number(content: memoryview) -> int:
    return int.from_bytes(content)
