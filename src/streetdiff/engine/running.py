"""The choice of engine, and the one call that runs a stage on whichever was chosen."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

from streetdiff.engine import local
from streetdiff.engine.progress import track
from streetdiff.engine.stage import Done, Failed, Item, Stage, Value
from streetdiff.engine.store import Store
from streetdiff.errors import InputError

if TYPE_CHECKING:
    from streetdiff.engine.cluster import Cluster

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
            local.outcomes(stage, items, store)
            if chained
            else local.run(stage, items, store, total=total)
        )
    return track(cluster.run(stage, items, store), stage.title, total)
