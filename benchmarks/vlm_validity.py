"""A VLM's `safe` against people, and its `greenery` against green pixels, on half of Place Pulse.

    python benchmarks/vlm_validity.py PLACE_PULSE_FOLDER OUT [--vlm MODEL] [--half development]

The built-in questions were chosen on the even rows of scores.csv. The odd rows are held out.
"""

import argparse
from pathlib import Path

import pandas as pd

import streetdiff
from streetdiff.imagery.pictures import load_rgb

RATED = {"pp2_safety": "safe", "lab_safety_mean": "safe", "green_pixels": "greenery"}


def green_share(path: Path) -> float:
    red, green, blue = load_rgb(path).astype(int).transpose(2, 0, 1)
    return float(((green > red + 3) & (green > blue + 10)).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--vlm", default="local")
    parser.add_argument("--half", choices=["development", "held-out"], default="held-out")
    options = parser.parse_args()

    rows = pd.read_csv(options.data / "scores.csv").iloc[int(options.half == "held-out") :: 2]
    paths = [options.data / file for file in rows["file"]]
    rows = rows.assign(file=list(map(str, paths)), green_pixels=list(map(green_share, paths)))
    result = streetdiff.audit_validity(rows, out=options.out, rated=RATED, vlm=options.vlm)
    print(result.agreement.round(2).to_string(index=False))
    print(pd.DataFrame(result.summary["human_agreement"]).round(2).to_string(index=False))
    with_safe = result.scores.corr(method="spearman")["safe"].drop("safe")
    print(f"Each other dimension against safe:\n{with_safe.round(2).to_string()}")


if __name__ == "__main__":
    main()
