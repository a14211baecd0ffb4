"""Time and peak memory of `streetdiff analyze` on CSV files of up to a million rows.

python benchmarks/analysis_scale.py [--full] [--treated] [--rows N ...]

--full adds what a study's table has: fractional scores, some missing, and image statistics.
--treated adds the effect of 50 lanes that open in different years.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import shapely
from pyarrow import csv

import streetdiff
from streetdiff.imagery.pixels import STATISTICS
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


def write_lanes(path: Path) -> None:
    """Ten in each of the five synthetic cities, which lie a degree apart on the equator."""
    starts = [(city - 20.02, 0.003 * (lane - 5)) for city in range(5) for lane in range(10)]
    lines = [shapely.LineString([(lon, lat), (lon + 0.04, lat)]) for lon, lat in starts]
    opened = [f"{2011 + number % 10}-{1 + number % 12:02d}" for number in range(len(lines))]
    geopandas.GeoDataFrame({"opened": opened}, geometry=lines, crs=4326).to_file(path)


def measure(folder: Path, rows: int, full: bool, treated: bool) -> None:
    path = folder / f"{rows}.csv"
    # A child's peak memory starts from its parent's, so the table is made in another process.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_scores, path, rows, full).result()
    command = [sys.executable, "-m", "streetdiff", "analyze", path, "--out", folder / str(rows)]
    if treated:
        write_lanes(folder / "lanes.gpkg")
        command += ["--treated", folder / "lanes.gpkg", "--since", "opened", "--buffer", "60"]
    start = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit("analyze failed")
    cpu = usage.ru_utime + usage.ru_stime
    print(f"{rows:>9,} rows: {seconds:.1f} s ({cpu:.1f} s of CPU), {usage.ru_maxrss / 1e6:.2f} GB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--treated", action="store_true")
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    options = parser.parse_args()
    print("Targets for a million rows: 120 s and 3 GB, and 12 times as long as for 100,000.")
    with tempfile.TemporaryDirectory() as folder:
        for rows in options.rows:
            measure(Path(folder), rows, options.full, options.treated)


if __name__ == "__main__":
    main()
