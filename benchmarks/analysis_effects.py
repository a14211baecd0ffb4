"""Bias and coverage of the effect, and the level and power of its test of pre-trends.

python benchmarks/analysis_effects.py [--panels 500] [--seed 0] [DESIGN ...]

Every design has citywide shocks, uneven visits, and effects that differ by cohort and grow.
A panel has twelve dimensions with independent noise, so each gives twelve trials.
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

from streetdiff.engine.progress import track

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.rollouts import estimate, rollout, true_effect

DESIGNS = {
    "few-lanes": {"lanes": 6, "per_lane": 20},
    "many-lanes": {"lanes": 24, "lane_sd": 0.3},
    "sparse": {"lanes": 24, "cities": 2, "capture_months": 168},
    "pre-trend": {"lanes": 24, "pre_trend": 0.1},
}
NAMES = [f"score {number}" for number in range(12)]


def trial(design: str, seed: int) -> pd.DataFrame:
    scores, layer = rollout(seed, dimensions=NAMES, **DESIGNS[design])
    found, truth = estimate(scores, layer, NAMES), true_effect(scores)
    table = found.table
    return pd.DataFrame(
        {
            "bias": table["estimate"] - truth,
            "se": table["se"],
            "coverage": (table["ci_low"] <= truth) & (truth <= table["ci_high"]),
            "pre_trends_fail": found.pre_trends["p"] < 0.05,
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=list(DESIGNS))
    parser.add_argument("--panels", type=int, default=500)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    seeds = range(options.seed, options.seed + options.panels)
    print("Targets, with no pre-trend: no bias, and coverage from 0.93 to 0.97.")
    for design in options.designs:
        trials = pd.concat(trial(design, seed) for seed in track(seeds, design, len(seeds)))
        means = trials.mean()
        print(
            f"{design}: bias {means['bias']:+.4f} ± {trials['bias'].sem():.4f}, "
            f"SD {trials['bias'].std():.4f}, mean SE {means['se']:.4f}, "
            f"coverage {means['coverage']:.1%}, pre-trends fail {means['pre_trends_fail']:.1%}",
            flush=True,
        )


if __name__ == "__main__":
    main()
