"""A content-addressed store of stage values, in SQLite."""

import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path
from types import TracebackType
from typing import Generic, Self

from pydantic import ConfigDict, TypeAdapter

from streetdiff.engine.stage import Done, Failed, Item, Stage, Value
from streetdiff.errors import ItemError


class Store:
    """JSON by key. Each `put` is committed before it returns, so a killed run loses nothing.

    Threads may share a store. Without a path it lives in memory. One that `keeps` nothing is for
    work whose result the caller stores in another form.
    """

    def __init__(self, path: Path | None = None, *, keeps: bool = True) -> None:
        self._keeps = keeps
        if path is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = threading.Lock()
        self._db = sqlite3.connect(
            path or ":memory:", isolation_level=None, check_same_thread=False, timeout=60
        )
        self._db.execute("PRAGMA journal_mode = WAL")
        self._db.execute("PRAGMA synchronous = NORMAL")
        self._db.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value TEXT)")

    def get(self, key: str) -> str | None:
        with self._lock:
            row = self._db.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def put(self, key: str, value: str) -> None:
        if not self._keeps:
            return
        with self._lock:
            self._db.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", (key, value))

    def values(self) -> Iterator[str]:
        """Streams them in the order in which they were stored."""
        for (value,) in self._db.execute("SELECT value FROM results ORDER BY rowid"):
            yield value

    def contents(self) -> dict[str, str]:
        with self._lock:
            return dict(self._db.execute("SELECT key, value FROM results"))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._lock:
            self._db.close()


_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


class StageStore(Generic[Item, Value]):
    def __init__(self, stage: Stage[Item, Value], store: Store) -> None:
        self._stage = stage
        self._store = store
        # pydantic takes a config for a container but not for a bare dataclass, hence the 1-tuple.
        self._codec: TypeAdapter[tuple[Value]] = TypeAdapter(
            tuple[stage.value_type],  # type: ignore[name-defined]
            config=_JSON,
        )

    def look_up(self, item: Item) -> Done[Item, Value] | Failed[Item] | str:
        """The item's outcome if it needs no work, and otherwise the key to `record` it under."""
        try:
            key = self._stage.key(item)
        except ItemError as error:
            return Failed(item, str(error))
        stored = self._store.get(key)
        if stored is None:
            return key
        return Done(item, self._codec.validate_json(stored)[0], key, fresh=False)

    def record(self, item: Item, key: str, value: Value) -> Done[Item, Value]:
        if self._stage.stored:
            self._store.put(key, self._codec.dump_json((value,)).decode())
        return Done(item, value, key, fresh=True)
