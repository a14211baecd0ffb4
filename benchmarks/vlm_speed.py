"""How busy a 16-slot server is kept, and what twelve local dimensions cost beside one question.

python benchmarks/vlm_speed.py [served|local] [--vlm local:MODEL]
"""

import argparse
import resource
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

import cv2
import numpy as np

from streetdiff.engine.stage import Done
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import InMemory, PhotoFile, Picture
from streetdiff.imagery.pixels import encode
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.crops import shows
from streetdiff.vlm.perception import score
from streetdiff.vlm.settings import VlmSettings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.chat_server import Call, ChatServer, ratings

LATENCY_S = 0.5
SLOTS = 16
FRAMES = 480
LOCAL_REPEATS = 3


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


def local(model: str) -> None:
    with Store() as store:
        vlm = Vlm(VlmSettings(model), store)
        shows(vlm, frame(0), ["a street"])  # Loads the weights.
        one_s, twelve_s = [], []
        for seed in range(1, LOCAL_REPEATS + 1):
            picture, start = frame(seed), time.perf_counter()
            shows(vlm, picture, ["a safe street"])
            middle = time.perf_counter()
            list(score(vlm, [picture]))
            one_s.append(middle - start)
            twelve_s.append(time.perf_counter() - middle)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"One question {median(one_s):.2f} s, twelve dimensions {median(twelve_s):.2f} s: "
        f"{median(twelve_s) / median(one_s):.2f}× (target 2.5×). Peak memory {peak_gb:.1f} GB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["served", "local"])
    parser.add_argument("--vlm", default="local")
    options = parser.parse_args()
    if options.part != "served":
        local(options.vlm)
    if options.part != "local":
        served_both_ways()
