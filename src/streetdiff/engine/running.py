"""Running a stage over many items: in this process, or on the cluster that its store names."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Literal, TypeAlias, get_args

from streetdiff.engine.progress import track, without_bars
from streetdiff.engine.stage import Done, Failed, Item, Stage, Value
from streetdiff.engine.store import StageStore, Store
from streetdiff.errors import InputError, ItemError, require_extra

if TYPE_CHECKING:
    from streetdiff.engine.cluster import Cluster

GRACE_S = 3
"""After Ctrl-C, how long work in flight is waited for. A reply may already have been paid for."""

_CANCELLED: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancelled", default=())
"""An event for each run that this thread works for, from the outermost in."""


def raise_if_cancelled() -> None:
    """For work on a thread, before each request: nothing is sent for a run that has ended."""
    if any(event.is_set() for event in _CANCELLED.get()):
        raise CancelledError


def run(
    stage: Stage[Item, Value],
    items: Iterable[Item],
    store: Store,
    *,
    total: int | None = None,
    chained: bool = False,
) -> Iterator[Done[Item, Value] | Failed[Item]]:
    """Stream `items` through `stage`, skipping those that `store` already holds.

    Each value is stored the moment it exists. With several threads, outcomes arrive in the order
    in which they finish; if an error ends the run, the work in flight is finished and stored first.
    Ctrl-C waits for it for `GRACE_S` only. From Ray, outcomes hold copies of their items.

    `chained` items stream from another stage. Locally the two keep step, so one bar serves both.
    """
    total = len(items) if total is None and isinstance(items, Sized) else total
    if isinstance(store, ClusterStore) and stage.portable and total != 1:
        return track(store.cluster.run(stage, items, store), stage.title, total)
    if chained:
        return _Runner(stage, store).each(items)
    return run_locally(stage, items, store, total=total)


def run_locally(
    stage: Stage[Item, Value], items: Iterable[Item], store: Store, *, total: int | None = None
) -> Iterator[Done[Item, Value] | Failed[Item]]:
    """As `run`, but in this process even if the store has a cluster."""
    total = len(items) if total is None and isinstance(items, Sized) else total
    return track(_Runner(stage, store).each(items), stage.title, total)


def run_one(stage: Stage[Item, Value], item: Item, store: Store) -> Value:
    """One item's value, from the store if it is there. A failure raises ItemError."""
    outcome = _Runner(stage, store).one(item)
    if isinstance(outcome, Failed):
        raise ItemError(outcome.cause)
    return outcome.value


class _Runner(Generic[Item, Value]):
    def __init__(self, stage: Stage[Item, Value], store: Store) -> None:
        self._stage = stage
        self._ledger = StageStore(stage, store)

    def one(self, item: Item) -> Done[Item, Value] | Failed[Item]:
        found = self._ledger.look_up(item)
        return self._compute(item, found) if isinstance(found, str) else found

    def each(self, items: Iterable[Item]) -> Iterator[Done[Item, Value] | Failed[Item]]:
        return map(self.one, items) if self._stage.threads == 1 else self._concurrently(items)

    def _concurrently(self, items: Iterable[Item]) -> Iterator[Done[Item, Value] | Failed[Item]]:
        in_flight: dict[str, Future[Done[Item, Value] | Failed[Item]]] = {}

        def collect() -> Iterator[Done[Item, Value] | Failed[Item]]:
            wait(in_flight.values(), return_when=FIRST_COMPLETED)
            for key in [key for key, future in in_flight.items() if future.done()]:
                yield in_flight.pop(key).result()

        cancelled = threading.Event()
        patience_s: float | None = None
        try:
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
                in_flight[found] = _in_background(partial(self._compute, item, found), cancelled)
            while in_flight:
                yield from collect()
        except (KeyboardInterrupt, GeneratorExit):  # The second, if it strikes the consumer.
            patience_s = GRACE_S
            raise
        finally:
            cancelled.set()
            wait(in_flight.values(), patience_s)

    def _compute(self, item: Item, key: str) -> Done[Item, Value] | Failed[Item]:
        try:
            with without_bars():
                return self._ledger.record(item, key, self._stage(item))
        except ItemError as error:
            return Failed(item, str(error))


def _in_background(work: Callable[[], Value], cancelled: threading.Event) -> Future[Value]:
    """On a daemon thread. Python would wait at exit for an executor's, even on a hung server."""
    future: Future[Value] = Future()

    def settle() -> None:
        _CANCELLED.set((*_CANCELLED.get(), cancelled))
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(settle,), daemon=True).start()
    return future


@contextmanager
def _cancelled_afterwards() -> Iterator[None]:
    """A notebook keeps an interrupted run's traceback, and with it streams that never close."""
    cancelled = threading.Event()
    token = _CANCELLED.set((*_CANCELLED.get(), cancelled))
    try:
        yield
    finally:
        cancelled.set()
        _CANCELLED.reset(token)


EngineName: TypeAlias = Literal["local", "ray"]


class ClusterStore(Store):
    """A store whose missing values `run` has computed on a Ray cluster."""

    def __init__(self, path: Path | None, cluster: "Cluster") -> None:
        super().__init__(path)
        self.cluster = cluster


@contextmanager
def open_engine(name: EngineName) -> Iterator[Callable[[Path | None], Store]]:
    """Gives a function that opens a store whose stages run on that engine.

    Ray starts only when there is work for it. No request is sent once the block has ended.
    """
    if name not in get_args(EngineName):
        raise InputError(f"--engine {name}: choose {' or '.join(get_args(EngineName))}.")
    if name == "local":
        with _cancelled_afterwards():
            yield Store
        return
    require_extra("ray", "ray", "--engine ray")
    from streetdiff.engine.cluster import Cluster

    with Cluster() as cluster, _cancelled_afterwards():
        yield partial(ClusterStore, cluster=cluster)


def on_cluster(store: Store) -> bool:
    return isinstance(store, ClusterStore)
