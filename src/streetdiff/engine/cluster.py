"""The engine that runs a stage on Ray Data. Workers compute, and this process alone stores."""

import logging
import os
import pickle
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, redirect_stdout, suppress
from functools import cache, cached_property
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any, Self
from unittest import mock

import pyarrow as pa

import streetdiff
from streetdiff.engine.progress import logger, notice, warn, without_bars
from streetdiff.engine.stage import Done, Failed, Item, Stage, Value
from streetdiff.engine.store import StageStore, Store
from streetdiff.errors import InputError, ItemError, StreetdiffError

GPU_SHARE = 0.5
"""Two workers to a card: the networks are small, and each worker also waits on its processor."""

_BLOCK_ROWS = {"network": 4, "plain": 64}
"""At most: some seconds of work, which is what a killed worker loses."""
_SCHEMA = pa.schema({"key": pa.string(), "item": pa.large_binary()})
QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DATA_USAGE_DISABLED": "1",
    "RAY_BACKEND_LOG_LEVEL": "fatal",
    "RAY_DATA_DISABLE_PROGRESS_BARS": "1",
}
ON_LOOPBACK = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
"""Despite its name, this keeps Ray on the loopback address on every system."""
API_SERVER = "ray._private.node.Node.start_api_server"
"""Never started. Even with the dashboard and usage reports off, it asks the metadata addresses of
three clouds where it is running, and Ray has no setting against that."""
_PASSED_ON = ("STREETDIFF_PRECISION", "STREETDIFF_RUNTIME")


class Cluster:
    """The Ray that this process has joined, or else the one at RAY_ADDRESS, or else a new one."""

    def __init__(self) -> None:
        self._stack = ExitStack()
        self._warn_once = cache(warn)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(
        self, stage: Stage[Item, Value], items: Iterable[Item], store: Store
    ) -> Iterator[Done[Item, Value] | Failed[Item]]:
        """Items wait in a file. All are read first, so chained stages never compete for workers."""
        ledger = StageStore(stage, store)
        twins: dict[str, list[Item]] = {}
        with tempfile.TemporaryDirectory(prefix="streetdiff-") as scratch:
            queue = str(Path(scratch, "queue.arrow"))
            with pa.ipc.new_file(queue, _SCHEMA) as writer:
                for item in items:
                    found = ledger.look_up(item)
                    if not isinstance(found, str):
                        yield found
                    elif stage.stored and found in twins:
                        twins[found].append(item)
                    elif held_back := _held_back(stage, item):
                        yield held_back
                    else:
                        twins[found] = []
                        writer.write(
                            pa.record_batch([[found], [pickle.dumps(item)]], schema=_SCHEMA)
                        )
            if not twins:
                return
            for key, item, value in self._computed(stage, queue):
                for each in (item, *twins.pop(key, ())):
                    if isinstance(value, ItemError):
                        yield Failed(each, str(value))
                    elif isinstance(value, StreetdiffError):
                        raise value
                    else:
                        yield ledger.record(each, key, value)

    def _computed(self, stage: Stage[Item, Value], queue: str) -> Iterator[tuple[str, Item, Any]]:
        ray = self._ray
        rows = pa.ipc.open_file(pa.memory_map(queue)).read_all()
        present = ray.cluster_resources()
        on_gpu = "GPU" in present and (stage.device or "").startswith(("auto", "cuda"))
        room = min(present.get("CPU", 0), present["GPU"] / GPU_SHARE if on_gpu else len(rows))
        workers = max(1, min(int(room), len(rows)))
        most = _BLOCK_ROWS["network" if stage.device else "plain"]
        step = max(1, min(most, len(rows) // (4 * workers)))
        blocks = [rows.slice(start, step) for start in range(0, len(rows), step)]
        from ray import cloudpickle  # Unlike pickle, it carries a user's own function.

        dataset = ray.data.from_blocks(blocks).map_batches(
            _Worker,
            fn_constructor_args=(
                cloudpickle.dumps(stage),
                streetdiff.__version__,
                _surroundings(),
            ),
            batch_size=step,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=workers),
            num_cpus=1,
            num_gpus=GPU_SHARE if on_gpu else 0,
        )
        dataset.context.issue_detectors_config.detectors = []  # They would ask the API server.
        for block in dataset.iter_batches(
            batch_size=None, batch_format="pyarrow", prefetch_batches=0
        ):
            for row in block.to_pylist():
                value, warnings = pickle.loads(row["value"])
                for message in warnings:
                    self._warn_once(message)
                yield row["key"], pickle.loads(row["item"]), value

    @cached_property
    def _ray(self) -> Any:
        address = os.environ.get("RAY_ADDRESS", "local")
        for name, value in (QUIET_RAY | (ON_LOOPBACK if address == "local" else {})).items():
            os.environ.setdefault(name, value)  # Ray reads these as it is imported.
        import ray
        import ray.data

        logging.getLogger("ray.data").setLevel(logging.ERROR)
        if ray.is_initialized():
            return ray
        self._stack.enter_context(redirect_stdout(sys.stderr))  # Ray prints its warnings.
        notice("Starting Ray." if address == "local" else f"Joining the Ray cluster at {address}.")
        with mock.patch(API_SERVER):
            try:
                ray.init(
                    address,
                    include_dashboard=False,
                    logging_level=logging.ERROR,
                    log_to_driver=False,
                )
            except (ConnectionError, ValueError) as error:
                raise InputError(f"RAY_ADDRESS={address}: Ray cannot be reached. {error}") from None
        self._stack.callback(ray.shutdown)
        return ray


class _Worker:
    """Lives for a whole stage, so the stage's models load once."""

    def __init__(
        self, stage: bytes, version: str, surroundings: tuple[str, dict[str, str]]
    ) -> None:
        folder, variables = surroundings
        os.environ.update(variables)
        with suppress(OSError):
            os.chdir(folder)
        self._warnings = BufferingHandler(capacity=sys.maxsize)
        self._warnings.setLevel(logging.WARNING)
        logger.addHandler(self._warnings)
        self._version = version
        self._stage = pickle.loads(stage) if version == streetdiff.__version__ else None

    def __call__(self, block: pa.Table) -> pa.Table:
        """Each value goes back with the warnings that came with it, which nobody sees here."""
        values = []
        for item in block["item"].to_pylist():
            value = self._value(item)
            values.append(
                pickle.dumps((value, [one.getMessage() for one in self._warnings.buffer]))
            )
            self._warnings.flush()
        return block.append_column("value", pa.array(values, pa.large_binary()))

    def _value(self, item: bytes) -> object:
        if self._stage is None:
            return InputError(
                f"A Ray worker has streetdiff {streetdiff.__version__}, and this machine has "
                f"{self._version}. Install the same release on every node."
            )
        try:
            with without_bars():
                return self._stage(pickle.loads(item))
        except StreetdiffError as error:
            return error


def _held_back(stage: Stage[Item, Value], item: Item) -> Failed[Item] | None:
    try:
        stage.before_sending(item)
    except ItemError as error:
        return Failed(item, str(error))
    return None


def _surroundings() -> tuple[str, dict[str, str]]:
    """What a worker needs to read relative paths and to run networks as this process would."""
    given = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
    return str(Path.cwd()), given
