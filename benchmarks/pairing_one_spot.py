"""How the time to pair by position grows when every frame shares one spot.

python benchmarks/pairing_one_spot.py
"""

import time

import numpy as np
import pandas as pd

from streetdiff.panel.gates import Gates
from streetdiff.panel.standpoints import pair_by_position

SIZES = (10_000, 20_000, 80_000)
METRE = 1 / 111_195


def one_spot(rows: int, jitter_m: float, turn_deg: float) -> pd.DataFrame:
    random = np.random.default_rng(0)
    lat, lon = random.normal([[52.5], [13.3]], jitter_m * METRE, (2, rows))
    heading = random.uniform(0, turn_deg, rows)
    date = pd.date_range("2019-01-01", "2021-12-31", periods=rows)
    return pd.DataFrame({"lat": lat, "lon": lon, "heading": heading, "date": date})


def seconds(frames: pd.DataFrame) -> float:
    start = time.process_time()
    pair_by_position(frames, Gates())
    return time.process_time() - start


def main() -> None:
    cases = {"fixed camera": (0, 0), "GPS jitter": (1.5, 0), "jitter, any heading": (1.5, 360)}
    for name, case in cases.items():
        times = [seconds(one_spot(rows, *case)) for rows in SIZES]
        growth = ", ".join(
            f"{rows:,} rows {each:.2f} s ({each / times[0]:.1f}×)"
            for rows, each in zip(SIZES, times, strict=True)
        )
        print(f"{name}: {growth}")


if __name__ == "__main__":
    main()
