"""Bias and coverage of the contrasts where whole cities shift and changes come late.

python benchmarks/analysis_dated.py [--panels 40]
"""

import argparse
import sys
from pathlib import Path

import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.scores import panel_of
from support.shocks import shocked

from streetdiff.stats import contrast

EFFECT = 0.3
REPLICATES = 25
ALL_YEAR = range(1, 13)
DESIGNS = {
    "one month a wave": {},
    "any month": {"months": ALL_YEAR},
    "any month, 3 cities, missed visits": {"months": ALL_YEAR, "cities": 3, "attendance": 0.7},
    "any month, 40 controls": {"months": ALL_YEAR, "controls": 40, "changed": 40},
    "any month, 15 controls": {"months": ALL_YEAR, "controls": 15, "changed": 40},
    "6 changes": {"months": (5, 6, 7), "changed": 6},
    "5 controls": {"controls": 5},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panels", type=int, default=40)
    panels = parser.parse_args().panels
    tables = []
    for name, design in DESIGNS.items():
        for seed in range(panels):
            panel = panel_of(shocked(seed, effect=EFFECT, dims=REPLICATES, **design))
            tables.append(contrast.contrast(contrast.contrasted(panel)).assign(design=name))
    table = pd.concat(tables).query("method in ['adjusted', 'dated']")
    defined = table["p"].notna()
    table = table.assign(
        defined=defined,
        bias=table["estimate"] - EFFECT,
        coverage=((table["ci_low"] < EFFECT) & (table["ci_high"] > EFFECT)).where(defined),
    )
    figures = table.groupby(["method", "design"], sort=False)[["defined", "bias", "se", "coverage"]]
    print(f"{panels} panels of each design, with {REPLICATES} independent dimensions in each:")
    print(
        figures.mean().astype(float).sort_index(level=0, sort_remaining=False).round(3).to_string()
    )


if __name__ == "__main__":
    main()
