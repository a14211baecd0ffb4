"""What a comparison costs, as a ratio to plain float32 transformers doing less.

    python benchmarks/detector_speed.py ../shared/data [warm|cold|first] [--pairs N] [--cpu-time]

warm    A pair from two files to its masks, overlay and report. The baseline, which takes turns with
        it, runs DINOv2-small on two 504 px images and the SAM2.1-tiny encoder on one.
cold    One `compare` in a new process, against importing torch and the model classes.
first   The same with no network yet compiled, against a later one. The models must be downloaded.

ONEDNN_MAX_CPU_ISA=AVX512_CORE_BF16 switches AMX off, and AVX2 imitates an older laptop.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import mean, median

import torch
from detector_cases import Case, tsunami, unchanged

import streetdiff
from streetdiff.detect.default.detector import Detector
from streetdiff.models.runtime import Runtime, machine, pretrained

TARGETS = {"unchanged": 0.3, "changed": 0.5}
IMPORTS = "import torch; from transformers import Dinov2Model, OwlViTModel, Sam2Model"

Clock = Callable[[], float]


def cpu_seconds() -> float:
    """Of this process and its children."""
    return sum(os.times()[:4])


def seconds(work: Callable[[], object], clock: Clock) -> float:
    start = clock()
    work()
    return clock() - start


def plain_transformers() -> Callable[[], object]:
    from transformers import Dinov2Model, Sam2Model

    settings = streetdiff.DetectorSettings()
    dino, sam = (
        pretrained(Dinov2Model, settings.features),
        pretrained(Sam2Model, settings.segmenter),
    )
    pair, one = torch.rand(2, 3, 504, 504), torch.rand(1, 3, 1024, 1024)
    return torch.inference_mode()(lambda: (dino(pair), sam.get_image_embeddings(one)))


def unchanged_by_set(data: Path, pairs: int) -> Iterator[Case]:
    """Every other pair, so that no photograph's features are left from the pair before."""
    sets = defaultdict(list)
    for case in unchanged(data, "test"):
        sets[case.group].append(case)
    for cases in sets.values():
        yield from cases[::2][:pairs]


def warm(data: Path, pairs: int, clock: Clock) -> None:
    def compared(case: Case) -> tuple[str, float]:
        with tempfile.TemporaryDirectory() as out:
            start = clock()
            result = streetdiff.compare(case.before.name, case.after.name, out=out, vlm="none")
            return result.verdict, clock() - start

    opening, *changed = islice(tsunami(data, "test"), pairs + 1)
    compared(opening)
    Detector(streetdiff.DetectorSettings()).movers(opening.after)  # Loads what few pairs need.
    baseline, baseline_s, times = plain_transformers(), [], defaultdict(list)
    baseline()
    for number, case in enumerate([*changed, *unchanged_by_set(data, pairs)]):
        if number % 6 == 0:
            baseline_s.append(seconds(baseline, clock))
        verdict, spent_s = compared(case)
        times[case.group, verdict].append(spent_s)
    base_s = median(baseline_s)
    print(f"baseline {base_s:.2f} s ({min(baseline_s):.2f} to {max(baseline_s):.2f})")
    for (group, verdict), spent in times.items():
        print(
            f"{group}, {verdict}: {len(spent)} pairs, mean {mean(spent):.2f} s, "
            f"{mean(spent) / base_s:.2f}× (slowest {max(spent) / base_s:.2f}×, "
            f"target {TARGETS.get(verdict, 'none')})"
        )


def in_new_process(*arguments: str, clock: Clock, **variables: str) -> float:
    run = partial(subprocess.run, check=True, capture_output=True, env=os.environ | variables)
    return seconds(partial(run, [sys.executable, *arguments]), clock)


def command_s(case: Case, clock: Clock, **variables: str) -> float:
    with tempfile.TemporaryDirectory() as out:
        command = ["compare", case.before.name, case.after.name, "--out", out]
        return in_new_process("-m", "streetdiff", *command, clock=clock, **variables)


def peak_memory() -> str:
    peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    return f"peak memory so far {peak_gb:.1f} GB (target 2.5)"


def cold(data: Path, pairs: int, clock: Clock) -> None:
    for case in islice(tsunami(data, "test"), pairs):
        ours_s, imports_s = command_s(case, clock), in_new_process("-c", IMPORTS, clock=clock)
        print(f"new process {ours_s:.1f} s, {ours_s / imports_s:.2f}× the imports")
    print(peak_memory())


def first(data: Path, _pairs: int, clock: Clock) -> None:
    case = next(iter(tsunami(data, "test")))
    with tempfile.TemporaryDirectory() as cache:
        first_s, later_s = (command_s(case, clock, STREETDIFF_CACHE=cache) for _ in range(2))
    print(f"first {first_s:.0f} s, later {later_s:.0f} s, {first_s / later_s:.1f}× (target 2)")
    print(peak_memory())


if __name__ == "__main__":
    # A child's peak memory counts its parent's, so `warm` runs last.
    parts = {"cold": cold, "first": first, "warm": warm}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--pairs", type=int, default=8, help="From each set.")
    parser.add_argument("--cpu-time", action="store_true", help="For one thread on a busy machine.")
    options = parser.parse_args()
    runtime = Runtime.choose()
    print(
        f"{machine(runtime.device)['name']}, {torch.get_num_threads()} threads, "
        f"{runtime.library} in {runtime.precision}"
    )
    for name in [options.part] if options.part else parts:
        parts[name](
            options.data, options.pairs, cpu_seconds if options.cpu_time else time.perf_counter
        )
