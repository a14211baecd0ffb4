"""The review log: all that people have decided about a folder, kept as soon as it is decided."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, TypeVar

from streetdiff.engine import salvage
from streetdiff.engine.files import naming_disk
from streetdiff.engine.store import Codec
from streetdiff.errors import InputError

REVIEW_LOG = Path("store", "review.sqlite")

_D = TypeVar("_D")

_codec: Callable[[Any], Codec[Any]] = cache(Codec)
_SCHEMA = """
CREATE TABLE IF NOT EXISTS log (
    number INTEGER PRIMARY KEY, topic TEXT, subject TEXT, basis TEXT, decision TEXT,
    undone INTEGER DEFAULT 0, made TEXT DEFAULT CURRENT_TIMESTAMP
);
CREATE INDEX IF NOT EXISTS by_subject ON log (topic, subject);
"""
_STANDS, _UNDONE, _ABANDONED = 0, 1, 2
"""The values of `undone`. An abandoned decision was undone, and can no longer be redone."""


@dataclass(frozen=True)
class Entry(Generic[_D]):
    number: int
    subject: str
    """The id of the pair, the change or the sample."""
    basis: str
    """Names what the person was shown, so that the decision is not applied to anything else."""
    decision: _D


class ReviewLog(Generic[_D]):
    """One topic of a folder's log, such as the corrections of pairs or the answers on a sample.

    A topic has its own type of decision, which is anything that pydantic can turn into JSON, and
    its own undo and redo. Nothing is ever deleted.
    """

    def __init__(self, root: Path, topic: str, decision_type: Any) -> None:
        self.path, self._topic = root / REVIEW_LOG, topic
        self._codec: Codec[_D] = _codec(decision_type)

    def add(self, subject: str, basis: str, decision: _D) -> None:
        """A new decision ends the chance to redo, as in any editor."""
        with self._database() as database:
            database.execute(
                "UPDATE log SET undone = ? WHERE topic = ? AND undone = ?",
                (_ABANDONED, self._topic, _UNDONE),
            )
            database.execute(
                "INSERT INTO log (topic, subject, basis, decision) VALUES (?, ?, ?, ?)",
                (self._topic, subject, basis, self._codec.dump(decision)),
            )

    def take_over(self, rows: Iterable[tuple[str, str, _D, int, str | None]]) -> None:
        """For a migration: fill an empty topic, all at once. One that has entries is left alone.

        Each row is a subject, a basis, a decision, its `undone`, and when it was made if known.
        """
        with self._database() as database:
            if not database.execute("SELECT 1 FROM log WHERE topic = ?", [self._topic]).fetchone():
                database.executemany(
                    "INSERT INTO log VALUES (NULL, ?, ?, ?, ?, ?, ?)",
                    (
                        (self._topic, subject, basis, self._codec.dump(decision), undone, made)
                        for subject, basis, decision, undone, made in rows
                    ),
                )

    def open(self) -> None:
        """Make the log's file, which shows that the folder has had a review."""
        with self._database():
            pass

    def entries(self) -> list[Entry[_D]]:
        """Those that stand, the earliest first."""
        return self._where("undone = ?", _STANDS)

    def about(self, subject: str) -> list[Entry[_D]]:
        return self._where("undone = ? AND subject = ?", _STANDS, subject)

    def by_subject(self) -> dict[str, list[Entry[_D]]]:
        entries: dict[str, list[Entry[_D]]] = {}
        for entry in self.entries():
            entries.setdefault(entry.subject, []).append(entry)
        return entries

    def undoable(self) -> list[Entry[_D]]:
        """The latest first."""
        return self.entries()[::-1]

    def redoable(self) -> list[Entry[_D]]:
        """The one undone last comes first."""
        return self._where("undone = ?", _UNDONE)

    def set_undone(self, entry: Entry[_D], undone: bool) -> None:
        with self._database() as database:
            database.execute("UPDATE log SET undone = ? WHERE number = ?", (undone, entry.number))

    def _where(self, condition: str, *values: object) -> list[Entry[_D]]:
        if not self.path.exists():
            return []
        with self._database() as database:
            rows = database.execute(
                "SELECT number, subject, basis, decision FROM log "
                f"WHERE topic = ? AND {condition} ORDER BY number",
                (self._topic, *values),
            ).fetchall()
        try:
            return [
                Entry(number, subject, basis, self._codec.load(decision))
                for number, subject, basis, decision in rows
            ]
        except ValueError:
            raise InputError(
                f"{self.path} holds a decision that this release cannot read: upgrade it."
            ) from None

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """One transaction. A connection for each leaves one whole file, to copy or back up."""
        self.path.parent.mkdir(exist_ok=True)
        try:
            with (
                naming_disk(self.path),
                closing(sqlite3.connect(self.path, timeout=60)) as database,
            ):
                database.executescript(_SCHEMA)
                with database:
                    yield database
        except sqlite3.DatabaseError as error:
            if not salvage.is_damage(error):
                raise
            raise InputError(self._rebuild()) from None

    def _rebuild(self) -> str:
        damaged = salvage.set_aside(self.path)
        with self._database() as database:
            for number, _, *row in salvage.readable_rows(damaged):
                if salvage.is_json(row[3]):
                    insert = "INSERT OR REPLACE INTO log VALUES (?, ?, ?, ?, ?, ?, ?)"
                    database.execute(insert, (number, *row))
            (saved,) = database.execute("SELECT count(*) FROM log").fetchone()
        return (
            f"{self.path} was damaged, and is kept as {damaged.name}. A new file has the "
            f"{saved:,} decisions that could still be read. Restore a backup, or run the same "
            "command again to go on with those."
        )
