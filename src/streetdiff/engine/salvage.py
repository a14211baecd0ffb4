"""Saving the rows that a damaged SQLite file still holds.

SQLite reaches a table's pages from its root, and stops at the first bad one. But any page of rows
is a valid root by itself. So a copy of the file gets a sound first page, and SQLite is told that a
table starts at each of the other pages in turn. (Its `.recover` is in no build for Python.)
"""

import json
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_ANY_TABLE = "CREATE TABLE page (a, b, c, d, e, f, g)"
"""As wide as the widest of streetdiff's tables."""
_PAGE_COUNT = slice(28, 32)
"""In the file's header. With 0 there, SQLite goes by the file's size."""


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


def readable_rows(path: Path) -> Iterator[tuple[Any, ...]]:
    """Of every table: the rowid and seven columns, of which those that a row lacks are None.

    A row may come twice, and any may hold garbage.
    """
    with TemporaryDirectory(dir=path.parent) as scratch:
        copy = _with_sound_header(path, Path(scratch))
        with closing(sqlite3.connect(copy, isolation_level=None)) as database:
            database.text_factory = _text_or_none
            database.executescript("PRAGMA writable_schema = ON; PRAGMA synchronous = OFF")
            (pages,) = database.execute("PRAGMA page_count").fetchone()
            for page in range(2, pages + 1):
                database.execute("PRAGMA writable_schema = ON")
                database.execute("DELETE FROM sqlite_master")
                database.execute(
                    "INSERT INTO sqlite_master VALUES ('table', 'page', 'page', ?, ?)",
                    (page, _ANY_TABLE),
                )
                database.execute("PRAGMA writable_schema = RESET")
                for order in ("ASC", "DESC"):  # A bad row hides those beyond it.
                    with suppress(sqlite3.DatabaseError):
                        yield from database.execute(f"SELECT rowid, * FROM page ORDER BY 1 {order}")
                        break


def is_json(cell: object) -> bool:
    """Whether a salvaged cell is JSON text that came through whole."""
    with suppress(ValueError):
        if isinstance(cell, str):
            json.loads(cell)
            return True
    return False


def _with_sound_header(path: Path, folder: Path) -> Path:
    """A copy of the file and its write-ahead log, with the first page of an empty database."""
    empty, copy = folder / "empty", folder / "copy"
    with closing(sqlite3.connect(empty)) as database:
        database.execute("PRAGMA journal_mode = WAL")
    first_page = bytearray(empty.read_bytes())
    first_page[_PAGE_COUNT] = bytes(4)
    shutil.copyfile(path, copy)
    with suppress(FileNotFoundError):
        shutil.copyfile(f"{path}-wal", f"{copy}-wal")
    with copy.open("r+b") as file:
        file.write(first_page)
    return copy


def _text_or_none(content: bytes) -> str | None:
    try:
        return content.decode()
    except UnicodeDecodeError:
        return None
