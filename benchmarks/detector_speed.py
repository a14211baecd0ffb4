"""A warm comparison, as a ratio to plain fp32 transformers doing less.

    python benchmarks/detector_speed.py ../shared/data

The baseline runs DINOv2-small on two 504 px images and the SAM2.1-tiny encoder on one. Set
STREETDIFF_PRECISION=float32 for the ratios without bfloat16, and STREETDIFF_RUNTIME=torch for those
without OpenVINO.
"""

import resource
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch
from detector_cases import Case, tsunami, unchanged
from transformers import Dinov2Model, Sam2Model

import streetdiff
from streetdiff.models.hub import checkpoint

TARGETS = {"changed": 1.0, "unchanged": 0.3}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def plain_transformers() -> Callable[[], object]:
    settings = streetdiff.DetectorSettings()
    dino = Dinov2Model.from_pretrained(checkpoint(settings.features).folder)
    sam = Sam2Model.from_pretrained(checkpoint(settings.segmenter).folder)
    pair, one = torch.rand(2, 3, 504, 504), torch.rand(1, 3, 1024, 1024)
    return torch.inference_mode()(lambda: (dino(pair), sam.get_image_embeddings(one)))


def compared(case: Case) -> tuple[str, float]:
    """From two files to the masks, overlay and report on disk."""
    with tempfile.TemporaryDirectory() as out:
        start = time.perf_counter()
        result = streetdiff.compare(case.before.name, case.after.name, out=out, vlm="none")
        return result.verdict, time.perf_counter() - start


if __name__ == "__main__":
    data = Path(sys.argv[1])
    warm_up, *changed = islice(tsunami(data, "test"), 9)
    # Every other pair, so that no photograph's features are left from the pair before.
    cases = [*changed, *islice(unchanged(data, "test"), 0, None, 2)]
    compared(warm_up)
    times = defaultdict(list)
    for verdict, spent in map(compared, cases):
        times[verdict].append(spent)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    baseline = plain_transformers()
    base = statistics.median([seconds(baseline) for _ in range(6)][1:])
    print(f"baseline {base:.2f} s; peak memory of the comparisons {peak_gb:.1f} GB")
    for verdict, target in TARGETS.items():
        spent = times[verdict]
        mean, worst = statistics.mean(spent), max(spent)
        print(
            f"{verdict}: {len(spent)} pairs, mean {mean:.2f} s, {mean / base:.2f}× "
            f"(slowest {worst / base:.2f}×, target {target}×)"
        )
