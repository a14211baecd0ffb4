"""The log of a review: each decision about a folder's pairs, kept as soon as it is made."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter, ValidationError

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.corrections import Decision, Review
from streetdiff.engine import salvage
from streetdiff.engine.files import naming_disk
from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError
from streetdiff.runs.folder import STORE
from streetdiff.runs.pair_files import Record

DECISIONS = Path(STORE, "decisions.sqlite")

_JSON: TypeAdapter[Decision] = TypeAdapter(
    Decision, config=ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
)
_SCHEMA = """
CREATE TABLE IF NOT EXISTS decisions (
    number INTEGER PRIMARY KEY, pair TEXT, basis TEXT, decision TEXT, undone INTEGER DEFAULT 0,
    made TEXT DEFAULT CURRENT_TIMESTAMP
);
CREATE INDEX IF NOT EXISTS by_pair ON decisions (pair);
CREATE TABLE IF NOT EXISTS seen (pair TEXT PRIMARY KEY, record BLOB);
"""


def basis_of(comparison: Comparison) -> str:
    """Names what a person was shown. Stored decisions carry it, so its recipe must not change.

    Objects' names are left out, so that another VLM voids nothing. The common view and the
    alignment are in, because they move when a photograph is exchanged.
    """
    shown = [
        (
            [(o.id, o.mask_class, o.direction, o.bbox, o.bbox_before) for o in one.objects],
            round(one.common_view * 1e4),
            [round(value * 100) for value in one.before_to_after or ()],
            bool(one.obstacle),
        )
        for one in comparison.detections
    ]
    return content_key(shown)[:16]


def basis_or_none(comparison: Comparison | None) -> str:
    """A pair that could not be compared has the basis "none", and can still be discarded."""
    return basis_of(comparison) if comparison else "none"


@dataclass(frozen=True)
class Entry:
    number: int
    pair: str
    basis: str
    decision: Decision


class Decisions:
    """Nothing is deleted. A decision about another detection waits, and counts if that returns."""

    def __init__(self, root: Path) -> None:
        self.path = root / DECISIONS

    def record(self, pair: str, comparison: Comparison | None, decision: Decision) -> None:
        with self._database() as database:
            # A new decision ends the chance to redo, as in any editor.
            database.execute("UPDATE decisions SET undone = 2 WHERE undone = 1")
            database.execute(
                "INSERT INTO decisions (pair, basis, decision) VALUES (?, ?, ?)",
                (pair, basis_or_none(comparison), _JSON.dump_json(decision).decode()),
            )

    def review(self, pair: str, comparison: Comparison) -> Review:
        return applied(self.about(pair), comparison)

    def about(self, pair: str) -> list[Entry]:
        return list(self._entries("NOT undone AND pair = ? ORDER BY number", pair))

    def by_pair(self) -> dict[str, list[Entry]]:
        entries: dict[str, list[Entry]] = {}
        for entry in self._entries("NOT undone ORDER BY number"):
            entries.setdefault(entry.pair, []).append(entry)
        return entries

    def undoable(self) -> Iterator[Entry]:
        """The latest first."""
        return self._entries("NOT undone ORDER BY number DESC")

    def redoable(self) -> Iterator[Entry]:
        """The one undone last comes first."""
        return self._entries("undone = 1 ORDER BY number")

    def set_undone(self, entry: Entry, undone: bool) -> None:
        with self._database() as database:
            database.execute(
                "UPDATE decisions SET undone = ? WHERE number = ?", (undone, entry.number)
            )

    def seen(self, pair: str) -> Record | None:
        """The detection that the pair's reviewer saw, if it has been kept."""
        with self._database() as database:
            row = database.execute("SELECT record FROM seen WHERE pair = ?", (pair,)).fetchone()
        return Record.from_json(row[0]) if row else None

    def keep_seen(self, pair: str, record: Record) -> None:
        with self._database() as database:
            database.execute("INSERT OR REPLACE INTO seen VALUES (?, ?)", (pair, record.as_json()))

    def forget_seen(self, pair: str) -> None:
        with self._database() as database:
            database.execute("DELETE FROM seen WHERE pair = ?", (pair,))

    def _entries(self, condition: str, *values: str) -> Iterator[Entry]:
        if not self.path.exists():
            return
        with self._database() as database:
            query = f"SELECT number, pair, basis, decision FROM decisions WHERE {condition}"
            rows = database.execute(query, values).fetchall()
        for number, pair, basis, decision in rows:
            try:
                yield Entry(number, pair, basis, _JSON.validate_json(decision))
            except ValidationError:
                raise InputError(
                    f"{self.path} holds a decision that this release cannot read: upgrade it."
                ) from None

    @contextmanager
    def _database(self) -> Iterator[sqlite3.Connection]:
        """A connection for each use leaves one file, whole at any moment, to copy or back up."""
        self.path.parent.mkdir(exist_ok=True)
        try:
            with (
                naming_disk(self.path),
                closing(sqlite3.connect(self.path, isolation_level=None, timeout=60)) as database,
            ):
                database.executescript(_SCHEMA)
                yield database
        except sqlite3.DatabaseError as error:
            if not salvage.is_damage(error):
                raise
            raise InputError(self._rebuild()) from None

    def _rebuild(self) -> str:
        damaged, saved = salvage.set_aside(self.path), set()
        with self._database() as database:
            for row in salvage.readable_rows(damaged):
                with suppress(ValueError):
                    match row:
                        case (
                            number,
                            None,
                            bytes(pair),
                            bytes(basis),
                            bytes(said),
                            undone,
                            bytes(made),
                        ):
                            _JSON.validate_json(said)
                            texts = pair.decode(), basis.decode(), said.decode()
                            insert = "INSERT OR REPLACE INTO decisions VALUES (?, ?, ?, ?, ?, ?)"
                            database.execute(insert, (number, *texts, undone, made.decode()))
                            saved.add(number)
                        case (_, bytes(pair), bytes(record)):
                            self.keep_seen(pair.decode(), Record.from_json(record))
        return (
            f"{self.path} was damaged, and is kept as {damaged.name}. A new file has the "
            f"{len(saved):,} decisions that could still be read. Restore a backup, or run the same "
            "command again to go on with those."
        )


def applied(entries: Iterable[Entry], comparison: Comparison) -> Review:
    """A pair under those of its decisions that were made on this very comparison."""
    basis = basis_of(comparison)
    return Review.of(comparison, (entry.decision for entry in entries if entry.basis == basis))
