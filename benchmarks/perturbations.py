"""What a perturbation level costs beside a JPEG round trip, and an audit's memory against its size.

python benchmarks/perturbations.py PHOTOGRAPH

The photograph is brought to 3 megapixels. Times are CPU time, so other work disturbs them little.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import fmean, median

import cv2
import numpy as np

import streetdiff
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.effects import Regions
from streetdiff.imagery.perturbations import Base, Perturbed, levels_of
from streetdiff.imagery.pictures import InMemory, load_rgb
from streetdiff.imagery.pixels import Rgb, encode, resize
from streetdiff.vlm.settings import VlmSettings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.chat_server import Call, ChatServer, ratings

SIZE = (2048, 1536)
PHOTOGRAPHS = (8, 32, 96)


def cpu_s(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def speed(pixels: Rgb) -> None:
    def round_trip() -> None:
        cv2.imdecode(cv2.imencode(".jpg", pixels)[1], cv2.IMREAD_COLOR)

    third = np.broadcast_to(np.arange(SIZE[1])[:, None] * 3 // SIZE[1], SIZE[::-1])
    regions = Regions.of(sky=third == 0, plants=third == 1, ground=third == 2)
    base = Base(InMemory(pixels), Camera.pinhole(SIZE, 90, 0), regions)
    trips, times = [], defaultdict(list)
    for level in levels_of():
        if not base.obstacle(level):
            trips.append(cpu_s(round_trip))
            times[level.family].append(cpu_s(Perturbed(base, level).load))
    trip_s, every = median(trips), [one for own in times.values() for one in own]
    print(", ".join(f"{family} {fmean(own) / trip_s:.1f}×" for family, own in times.items()))
    print(
        f"{len(every)} levels: {fmean(every) * 1000:.0f} ms each on average, which is "
        f"{fmean(every) / trip_s:.1f}× a JPEG round trip of {trip_s * 1000:.0f} ms"
    )


def audit_peak_mb(folder: Path, photographs: int, vlm: VlmSettings) -> float:
    """The networks are left out, since their memory is fixed and would hide any growth."""
    out = folder.with_name(f"out{photographs}")
    streetdiff.audit_perturb(
        folder, out=out, vlm=vlm, families="yaw,glare,defocus", strongest=True, sample=photographs
    )
    # Unlike getrusage, this does not inherit the peak of the process that holds the server.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def memory(pixels: Rgb) -> None:
    def script(call: Call) -> dict[str, object]:
        call.body["messages"].clear()  # The server would otherwise keep every image.
        return ratings(call, call.number % 11)

    with tempfile.TemporaryDirectory() as scratch, ChatServer(script) as server:
        (folder := Path(scratch, "photographs")).mkdir()
        for number in range(max(PHOTOGRAPHS)):
            shifted = np.roll(pixels, 20 * number, axis=1)
            (folder / f"{number}.jpg").write_bytes(encode(shifted, "JPEG"))
        for photographs in PHOTOGRAPHS:
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                audit = partial(audit_peak_mb, folder, photographs, server.settings(concurrency=4))
                print(f"{photographs} photographs: at most {fresh.submit(audit).result():.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photograph", type=Path)
    pixels = resize(load_rgb(parser.parse_args().photograph), SIZE)
    speed(pixels)
    memory(pixels)


if __name__ == "__main__":
    main()
