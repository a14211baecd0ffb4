"""How busy a 16-slot server is kept, and what twelve embedded scores of a frame cost.

    python benchmarks/vlm_speed.py [served|local] [--model NAME] [--frames N] [--cpu-time]

The embedded model's baseline is release 0.1's way: float32, with the questions as a padded batch.
"""

import argparse
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import median
from unittest import mock

import cv2
import numpy as np
import torch

import streetdiff
from streetdiff.engine.stage import Done
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import InMemory, PhotoFile, Picture, load_rgb
from streetdiff.imagery.pixels import Rgb, encode
from streetdiff.models import local_vlm
from streetdiff.models.precision import Precision
from streetdiff.models.runtime import machine
from streetdiff.models.runtime import options as options_on
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score
from streetdiff.vlm.settings import EMBEDDED_MODEL, VlmSettings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.chat_server import Call, ChatServer, ratings

LATENCY_S = 0.5
SLOTS = 16
FRAMES = 480
CPU = torch.device("cpu")
DEMO = Path(streetdiff.__file__).parent / "workflows" / "demo_panel"


def frame(seed: int) -> InMemory:
    """Street View's size, with grain so that it is as hard to compress as a photograph."""
    random = np.random.default_rng(seed)
    shapes = cv2.resize(random.integers(0, 240, (40, 40, 3), np.uint8), (640, 640))
    return InMemory(shapes + random.integers(0, 16, shapes.shape, np.uint8))


def served(what: str, frames: Sequence[Picture], concurrency: int) -> None:
    slots = threading.Semaphore(SLOTS)

    def slowly(call: Call) -> dict[str, object]:
        with slots:
            time.sleep(LATENCY_S)
        call.body["messages"].clear()  # The server keeps its calls, and these are large.
        return ratings(call, call.number % 11)

    with ChatServer(slowly) as server, Store() as store:
        vlm = Vlm(server.settings(concurrency=concurrency), store)
        start = time.perf_counter()
        scored = sum(isinstance(outcome, Done) for outcome in score(vlm, frames))
        elapsed_s = time.perf_counter() - start
    busy = scored * LATENCY_S / SLOTS / elapsed_s
    print(f"--concurrency {concurrency}: {scored} {what} kept it {busy:.0%} busy (target 85%)")


def served_both_ways() -> None:
    """A file goes as it is. A rendered view must first become a PNG, while its slot stands idle."""
    views = [frame(seed) for seed in range(FRAMES)]
    with tempfile.TemporaryDirectory() as scratch:
        files = [PhotoFile(Path(scratch) / f"{number}.jpg") for number in range(FRAMES)]
        for file, view in zip(files, views, strict=True):
            file.path.write_bytes(encode(view.pixels, "JPEG"))
        served("JPEG files", files, SLOTS)
    served("views", views, SLOTS)
    served("views", views, SLOTS + SLOTS // 2)


def local(model: str, frames: int, clock: Callable[[], float]) -> None:
    with Store() as store:
        vlm = Vlm(VlmSettings(f"local:{model}", dry_run=True), store)
        list(score(vlm, [frame(0)]))
        ((asked,),) = vlm.describe()["prompts"].values()

    def timed(precision: Precision, pixels: Rgb) -> tuple[float, np.ndarray]:
        network, start = local_vlm.local_vlm(model, "cpu", precision), clock()
        log_odds = network.yes_log_odds(pixels, asked["questions"])
        return clock() - start, np.array(log_odds)

    precisions: list[Precision] = ["float32", "int8"]
    if ("torch", "bfloat16") in options_on(CPU):
        precisions.append("bfloat16")
    baseline_s, rows = [], defaultdict(list)
    for path in sorted(DEMO.glob("*_*.jpg"))[:frames]:
        pixels = load_rgb(path)
        with mock.patch.object(local_vlm, "_PLAIN_POSITIONS", ()):
            base_s, expected = timed("float32", pixels)
        baseline_s.append(base_s)
        for precision in precisions:
            spent_s, log_odds = timed(precision, pixels)
            rows[precision].append((spent_s / base_s, np.abs(log_odds - expected).mean()))
    print(f"{machine(CPU)['name']}: baseline {median(baseline_s):.2f} s a frame")
    for precision, found in rows.items():
        ratio, difference = np.median(found, axis=0)
        print(f"{precision}: {ratio:.2f}× (target 0.6×), log-odds differ by {difference:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["served", "local"])
    parser.add_argument("--model", default=EMBEDDED_MODEL)
    parser.add_argument("--frames", type=int, default=4)
    parser.add_argument("--cpu-time", action="store_true", help="For one thread on a busy machine.")
    options = parser.parse_args()
    if options.part != "served":
        clock = time.process_time if options.cpu_time else time.perf_counter
        local(options.model, options.frames, clock)
    if options.part != "local":
        served_both_ways()
