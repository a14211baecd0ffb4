"""One stage's view of a store: typed values in and out."""

from typing import Generic

from pydantic import ConfigDict, TypeAdapter

from streetdiff.engine.stage import Done, Failed, Item, Stage, Value
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError

_JSON = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")


class Ledger(Generic[Item, Value]):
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
