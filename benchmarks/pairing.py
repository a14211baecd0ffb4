"""Time and memory of `pair` on 500,000 synthetic positions, from the table to the files.

python benchmarks/pairing.py
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

POSITIONS = 500_000
METRES_PER_DEGREE = 111_195


def drives(random: np.random.Generator) -> pd.DataFrame:
    """2,000 drives of 750 m, both ways along 100 streets: about 130 neighbours within 10 m."""
    drive, step = np.divmod(np.arange(POSITIONS), 250)
    return pd.DataFrame(
        {
            "north_m": step * 3 + random.normal(0, 2, POSITIONS),
            "east_m": drive % 100 * 80 + random.normal(0, 2, POSITIONS),
            "heading": random.choice([0, 180], 2000)[drive] + random.normal(0, 5, POSITIONS),
            "day": random.integers(0, 3650, 2000)[drive],
        }
    )


def revisits(random: np.random.Generator) -> pd.DataFrame:
    """Every position in a pair of its own, which gives the most standpoints."""
    place, visit = np.divmod(np.arange(POSITIONS), 2)
    north_m = place // 500 * 50 + random.normal(0, 1, POSITIONS)
    return pd.DataFrame(
        {"north_m": north_m, "east_m": place % 500 * 50, "heading": 90, "day": visit * 700}
    )


def main() -> None:
    for layout in (drives, revisits):
        shots = layout(np.random.default_rng(0))
        frames = {
            "path": [f"images/{number}.jpg" for number in range(POSITIONS)],
            "date": np.datetime64("2015-01-01") + shots["day"].to_numpy(),
            "lat": shots["north_m"] / METRES_PER_DEGREE,
            "lon": shots["east_m"] / METRES_PER_DEGREE,
            "heading": shots["heading"] % 360,
        }
        with tempfile.TemporaryDirectory() as scratch:
            table, out = Path(scratch, "frames.csv"), Path(scratch, "out")
            pd.DataFrame(frames).to_csv(table, index=False)
            command = ["-m", "streetdiff", "pair", table, "--table-only", "--out", out]
            start = time.perf_counter()
            _, status, usage = os.wait4(subprocess.Popen([sys.executable, *command]).pid, 0)
            elapsed_s = time.perf_counter() - start
        if status:
            sys.exit(f"{layout.__name__}: the command failed.")
        print(
            f"{layout.__name__}: {elapsed_s:.0f} s ({usage.ru_utime + usage.ru_stime:.0f} s of "
            f"processor time), {usage.ru_maxrss / 2**20:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()
