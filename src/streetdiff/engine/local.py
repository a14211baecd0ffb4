"""The engine that runs a stage in this process."""

from collections.abc import Iterable, Iterator, Sized
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Generic

from streetdiff.engine.ledger import Ledger
from streetdiff.engine.progress import track, without_bars
from streetdiff.engine.stage import Done, Failed, Item, Stage, Value
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError


def run(
    stage: Stage[Item, Value], items: Iterable[Item], store: Store, *, total: int | None = None
) -> Iterator[Done[Item, Value] | Failed[Item]]:
    """Stream `items` through `stage`, skipping those that `store` already holds.

    Each value is stored the moment it exists. With several threads, outcomes arrive in the order
    in which they finish; if an error ends the run, the work in flight is finished and stored first.
    """
    if total is None and isinstance(items, Sized):
        total = len(items)
    return track(outcomes(stage, items, store), stage.title, total)


def outcomes(
    stage: Stage[Item, Value], items: Iterable[Item], store: Store
) -> Iterator[Done[Item, Value] | Failed[Item]]:
    """As `run`, with no progress bar."""
    runner = _Runner(stage, store)
    return map(runner.one, items) if stage.threads == 1 else runner.concurrently(items)


def run_one(stage: Stage[Item, Value], item: Item, store: Store) -> Value:
    """One item's value, from the store if it is there. A failure raises ItemError."""
    outcome = _Runner(stage, store).one(item)
    if isinstance(outcome, Failed):
        raise ItemError(outcome.cause)
    return outcome.value


class _Runner(Generic[Item, Value]):
    def __init__(self, stage: Stage[Item, Value], store: Store) -> None:
        self._stage = stage
        self._ledger = Ledger(stage, store)

    def one(self, item: Item) -> Done[Item, Value] | Failed[Item]:
        found = self._ledger.look_up(item)
        return self._compute(item, found) if isinstance(found, str) else found

    def concurrently(self, items: Iterable[Item]) -> Iterator[Done[Item, Value] | Failed[Item]]:
        in_flight: dict[str, Future[Done[Item, Value] | Failed[Item]]] = {}

        def collect() -> Iterator[Done[Item, Value] | Failed[Item]]:
            wait(in_flight.values(), return_when=FIRST_COMPLETED)
            for key in [key for key, future in in_flight.items() if future.done()]:
                yield in_flight.pop(key).result()

        with ThreadPoolExecutor(self._stage.threads) as pool:
            for item in items:
                found = self._ledger.look_up(item)
                # An identical item is being computed: wait for it, so as not to pay twice.
                while isinstance(found, str) and found in in_flight:
                    yield from collect()
                    found = self._ledger.look_up(item)
                if not isinstance(found, str):
                    yield found
                    continue
                if len(in_flight) == self._stage.threads:
                    yield from collect()
                in_flight[found] = pool.submit(self._compute, item, found)
            while in_flight:
                yield from collect()

    def _compute(self, item: Item, key: str) -> Done[Item, Value] | Failed[Item]:
        try:
            with without_bars():
                return self._ledger.record(item, key, self._stage(item))
        except ItemError as error:
            return Failed(item, str(error))
