"""Recovery of the synthetic panel, coverage of 95% intervals, and the map under drift alone.

python benchmarks/analysis_coverage.py [--panels 2000]
"""

import argparse

import pandas as pd

from streetdiff.engine.progress import track
from streetdiff.panel.scores import read_scores
from streetdiff.panel.transitions import Panel, Role, build_panel
from streetdiff.stats import areas, contrast, noise
from streetdiff.stats.regression import estimates
from streetdiff.stats.synthetic import MEAN_STEPS, Survey, synthetic_scores

STEPPED = list(MEAN_STEPS)


def draw(survey: Survey, seed: int) -> Panel:
    return build_panel(read_scores(synthetic_scores(survey, seed)))


def figures(panel: Panel) -> dict[str, float]:
    table = noise.by_dimension(panel).mean()
    gaps = noise.by_interval(panel.pairs.having(Role.CONTROL)).set_index("years")["same_place"]
    timing = noise.drift_timing(panel.transitions.having(Role.CONTROL)).set_index("against")["r"]
    return {
        **table[["same_place", "views_averaged", "between_place", "share_of_frames"]],
        **gaps[["<1", "4–8"]].rename("{} years".format),
        **timing.add_prefix("r with "),
    }


def intervals(panel: Panel) -> pd.DataFrame:
    drifts = estimates(panel.transitions.having(Role.CONTROL)).assign(method="drift")
    return pd.concat([drifts, contrast.contrast(panel.transitions)])


def coloured(panel: Panel) -> pd.Series:
    """Whether each tested area is shown as changed. No labels, so only the fixed floor helps."""
    found = areas.area_map(panel, areas.before_and_after(panel))
    status = found.areas["status"]
    return status[status != areas.Status.TOO_FEW] == areas.Status.CHANGED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panels", type=int, default=2000)
    panels = parser.parse_args().panels

    recovered, tables = [], []
    for seed in track(range(panels), "Panels", panels):
        panel = draw(Survey(), seed)
        tables.append(intervals(panel))
        if seed % 10 == 0:
            recovered.append(figures(panel))
    print(f"Over {len(recovered)} synthetic panels:")
    print(pd.DataFrame(recovered).agg(["mean", "std"]).T.round(3))

    table = pd.concat(tables, ignore_index=True)
    each = [table["method"], table["dimension"]]
    # The adjusted and dated contrasts aim at the planted steps. The others also hold drift or the
    # mix of cities, so their target is their own mean over the panels.
    planted = table["dimension"].map(MEAN_STEPS).fillna(0)
    truth = planted.where(
        table["method"].isin(["adjusted", "dated"]),
        table["estimate"].groupby(each).transform("mean"),
    )
    covered = truth.between(table["ci_low"], table["ci_high"]).groupby(each).mean()
    print(f"\nMean estimates over {panels} panels:")
    print(table["estimate"].groupby(each).mean().unstack()[STEPPED].round(3))
    print("\nCoverage of 95% intervals, by dimension (target 0.93 to 0.97):")
    print(covered.groupby("method").agg(["min", "mean", "max"]).round(3))

    quiet = Survey(controls=4000, changed=0, steps={})
    maps = []
    for seed in range(max(1, panels // 100)):
        unlabelled = synthetic_scores(quiet, seed).drop(columns="change_point")
        maps.append(coloured(build_panel(read_scores(unlabelled))))
    tested = pd.concat(maps)
    print(f"\nUnder drift alone, {tested.sum()} of {len(tested)} tested areas were coloured.")


if __name__ == "__main__":
    main()
