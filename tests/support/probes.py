"""Stages that report on the process that runs them."""

import os
import signal
import time
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from streetdiff.engine.stage import Stage, content_key
from streetdiff.errors import InputError, ItemError


@dataclass(frozen=True)
class Where:
    square: int
    node: str
    process: int
    model: float
    gpus: str


@cache
def _model():
    """Differs each time that it is loaded."""
    return time.time()


@dataclass
class Locate(Stage):
    """13 fails, 99 ends the run, and 20 kills its worker if it can create the file `fuse`."""

    fuse: Path | None = None
    device: str | None = None
    pause_s: float = 0
    title = "Locating"
    value_type = Where

    def key(self, item):
        return content_key(item)

    def before_sending(self, item):
        if item == 7:
            raise ItemError("held back")

    def __call__(self, item):
        import ray

        if item == 13:
            raise ItemError("unlucky")
        if item == 99:
            raise InputError("unusable")
        if item == 20 and self.fuse and not self.fuse.exists():
            self.fuse.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        time.sleep(self.pause_s)
        node, gpus = ray.get_runtime_context().get_node_id(), str(ray.get_gpu_ids())
        return Where(item**2, node, os.getpid(), _model(), gpus)
