"""Running a stage over many items: in this process, or on the cluster if one was chosen."""

from collections.abc import Iterable, Iterator, Sized
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from importlib.util import find_spec
from typing import TYPE_CHECKING, Generic, Literal, TypeAlias, get_args

from streetdiff.engine.progress import track, without_bars
from streetdiff.engine.stage import Done, Failed, Item, Stage, Value
from streetdiff.engine.store import StageStore, Store
from streetdiff.errors import InputError, ItemError

if TYPE_CHECKING:
    from streetdiff.engine.cluster import Cluster


def run_locally(
    stage: Stage[Item, Value], items: Iterable[Item], store: Store, *, total: int | None = None
) -> Iterator[Done[Item, Value] | Failed[Item]]:
    """Stream `items` through `stage`, skipping those that `store` already holds.

    Each value is stored the moment it exists. With several threads, outcomes arrive in the order
    in which they finish; if an error ends the run, the work in flight is finished and stored first.
    """
    if total is None and isinstance(items, Sized):
        total = len(items)
    return track(_outcomes(stage, items, store), stage.title, total)


def _outcomes(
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
        self._ledger = StageStore(stage, store)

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
                in_flight[found] = pool.submit(copy_context().run, self._compute, item, found)
            while in_flight:
                yield from collect()

    def _compute(self, item: Item, key: str) -> Done[Item, Value] | Failed[Item]:
        try:
            with without_bars():
                return self._ledger.record(item, key, self._stage(item))
        except ItemError as error:
            return Failed(item, str(error))


EngineName: TypeAlias = Literal["local", "ray"]

_CLUSTER: ContextVar["Cluster | None"] = ContextVar("cluster", default=None)


@contextmanager
def using(engine: EngineName) -> Iterator[None]:
    """Within this block, `run` uses `engine`. Ray starts only when there is work for it."""
    if engine not in get_args(EngineName):
        raise InputError(f"--engine {engine}: choose {' or '.join(get_args(EngineName))}.")
    if engine == "local":
        yield
        return
    if find_spec("ray") is None:
        raise InputError('--engine ray needs Ray. Install it with: pip install "ray[data]"')
    from streetdiff.engine.cluster import Cluster

    with Cluster() as cluster:
        token = _CLUSTER.set(cluster)
        try:
            yield
        finally:
            _CLUSTER.reset(token)


def on_cluster() -> bool:
    return _CLUSTER.get() is not None


def run(
    stage: Stage[Item, Value],
    items: Iterable[Item],
    store: Store,
    *,
    total: int | None = None,
    chained: bool = False,
) -> Iterator[Done[Item, Value] | Failed[Item]]:
    """As `local.run`. From Ray, outcomes come in any order, and hold copies of their items.

    `chained` items stream from another stage. Locally the two keep step, so one bar serves both.
    """
    if total is None and isinstance(items, Sized):
        total = len(items)
    cluster = _CLUSTER.get()
    if cluster is None or not stage.portable or total == 1:
        return (
            _outcomes(stage, items, store)
            if chained
            else run_locally(stage, items, store, total=total)
        )
    return track(cluster.run(stage, items, store), stage.title, total)
