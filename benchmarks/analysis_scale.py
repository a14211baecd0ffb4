"""Time and peak memory of `streetdiff analyze` on CSV files of 100,000 and a million rows.

python benchmarks/analysis_scale.py [--full]

--full adds what a study's table has: fractional scores, some missing, and image statistics.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

import streetdiff
from streetdiff.imagery.statistics import STATISTICS
from streetdiff.panel.scores import DIMENSIONS

ROWS_PER_STANDPOINT = 12.8


def write_scores(path: Path, rows: int, full: bool) -> None:
    standpoints = round(rows / ROWS_PER_STANDPOINT)
    changed = round(0.3 * standpoints)
    scores = streetdiff.simulate(controls=standpoints - changed, changed=changed).scores[:rows]
    scores["date"] = scores["date"].dt.date
    if full:
        random = np.random.default_rng(0)
        for name in DIMENSIONS:
            jittered = (scores[name] + random.uniform(-0.5, 0.5, len(scores))).clip(0, 10)
            scores[name] = jittered.round(4).mask(random.random(len(scores)) < 0.01)
        scores[list(STATISTICS)] = random.random((len(scores), len(STATISTICS))).round(4)
    csv.write_csv(pa.table(scores), path)


def measure(folder: Path, rows: int, full: bool) -> float:
    path = folder / f"{rows}.csv"
    # A child's peak memory starts from its parent's, so the table is made in another process.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_scores, path, rows, full).result()
    command = [sys.executable, "-m", "streetdiff", "analyze", path, "--out", folder / str(rows)]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("analyze failed")
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{rows:>9,} rows: {seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 1e6:.2f} GB")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    full = parser.parse_args().full
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(Path(folder), rows, full) for rows in (100_000, 1_000_000))
    print(f"Ten times the rows take {large / small:.1f} times as long (targets: 12, 60 s, 4 GB).")


if __name__ == "__main__":
    main()
