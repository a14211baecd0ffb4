"""A content-addressed store of stage values, in SQLite."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, Generic, Self

from pydantic import ConfigDict, TypeAdapter

from streetdiff.engine import salvage
from streetdiff.engine.files import naming_disk
from streetdiff.engine.stage import Done, Failed, Item, Stage, Value
from streetdiff.errors import InputError, ItemError

_PUT = "INSERT OR REPLACE INTO results VALUES (?, ?)"
_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


class Store:
    """JSON by key. Each `put` is committed before it returns, so a killed run loses nothing.

    Threads may share a store. Without a path it lives in memory. One that `keeps` nothing is for
    work whose result the caller stores in another form. A file that proves damaged is set aside and
    replaced by what can be read of it, and InputError says so.
    """

    def __init__(self, path: Path | None = None, *, keeps: bool = True) -> None:
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
        self._path, self._keeps, self._lock = path, keeps, threading.Lock()
        with self._guarded():
            self._open()

    def get(self, key: str) -> str | None:
        with self._guarded():
            row = self._db.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put(self, key: str, value: str) -> None:
        if self._keeps:
            with self._guarded():
                self._db.execute(_PUT, (key, value))

    def values(self) -> Iterator[str]:
        return (value for _, value in self.items())

    def items(self) -> Iterator[tuple[str, str]]:
        """Streams them in the order in which they were stored."""
        with self._guarded():
            rows = self._db.execute("SELECT key, value FROM results ORDER BY rowid")
        while True:
            with self._guarded():
                row = rows.fetchone()
            if row is None:
                return
            yield row

    def contents(self) -> dict[str, str]:
        with self._guarded():
            return dict(self._db.execute("SELECT key, value FROM results"))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._db.close()

    def _open(self) -> None:
        if self._path and self._path.exists() and not os.access(self._path.parent, os.W_OK):
            # SQLite reads a file with a write-ahead log only if it can write beside it, or is told
            # that nobody else can.
            address = f"{self._path.resolve().as_uri()}?immutable=1"
            self._db = sqlite3.connect(address, uri=True, check_same_thread=False)
            self._keeps = False
            return
        self._db = sqlite3.connect(
            self._path or ":memory:", isolation_level=None, check_same_thread=False, timeout=60
        )
        self._db.text_factory = partial(str, errors="replace")
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value TEXT)")

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock, naming_disk(self._path) if self._path else nullcontext():
            try:
                yield
            except sqlite3.DatabaseError as error:
                if not (self._path and salvage.is_damage(error)):
                    raise
                raise InputError(self._rebuild(self._path)) from None

    def _rebuild(self, path: Path) -> str:
        self._db.close()
        damaged = salvage.set_aside(path)
        self._open()
        self._db.execute("BEGIN")
        for _, key, value, *_ in salvage.readable_rows(damaged):
            if isinstance(key, str) and salvage.is_json(value):
                self._db.execute(_PUT, (key, value))
        self._db.execute("COMMIT")
        (saved,) = self._db.execute("SELECT count(*) FROM results").fetchone()
        return (
            f"{path} was damaged, and is kept as {damaged.name}. A new file has the {saved:,} "
            "entries that could still be read. Restore a backup, or run the same command again to "
            "redo the rest: --dry-run counts any calls that this takes."
        )


@cache
def _adapter_for(kind: Any) -> TypeAdapter[Any]:
    """pydantic takes a config for a container but not for a bare dataclass, hence the 1-tuple."""
    return TypeAdapter(tuple[kind], config=_JSON)


class Codec(Generic[Value]):
    """The values of one type as JSON text, with bytes in base64."""

    def __init__(self, kind: Any) -> None:
        self._adapter: TypeAdapter[tuple[Value]] = _adapter_for(kind)

    def dump(self, value: Value) -> str:
        return self._adapter.dump_json((value,)).decode()[1:-1]

    def load(self, text: str) -> Value:
        """May raise ValueError."""
        return self._adapter.validate_json(f"[{text}]")[0]


class StageStore(Generic[Item, Value]):
    """A stage's values in a store, each as a JSON list of one."""

    def __init__(self, stage: Stage[Item, Value], store: Store) -> None:
        self._stage, self._store, self._codec = stage, store, Codec[Value](stage.value_type)

    def look_up(self, item: Item) -> Done[Item, Value] | Failed[Item] | str:
        """The item's outcome if it needs no work, and otherwise the key to `record` it under."""
        try:
            key = self._stage.key(item)
        except ItemError as error:
            return Failed(item, str(error))
        stored = self._store.get(key)
        with suppress(ValueError):  # A garbled value is computed again.
            if stored is not None:
                return Done(item, self._codec.load(stored[1:-1]), key, fresh=False)
        return key

    def record(self, item: Item, key: str, value: Value) -> Done[Item, Value]:
        if self._stage.stored:
            self._store.put(key, f"[{self._codec.dump(value)}]")
        return Done(item, value, key, fresh=True)
