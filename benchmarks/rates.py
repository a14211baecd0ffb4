"""Bias, coverage and width of the corrected share of changed pairs, and the time that it takes.

python benchmarks/rates.py [--panels 1000] [--pairs 1000000] [--labelled TABLE...]

`--labelled` takes a detector's `verdict` and `confidence` on real pairs, with a `label` of 1 or 0.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import streetdiff
from streetdiff.panel.verdicts import VERDICTS
from streetdiff.stats import sampling
from streetdiff.stats.shares import Reviewed, Tally

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cities import City, Panel, judged, together

UNEVEN = {"recall": np.linspace(0.9, 0.4, 8), "false_alarms": np.linspace(0.03, 0.35, 8)}
MIXED = np.array([0.01, 0.2, 0.05, 0.5, 0.02, 0.3, 0.1, 0.4])
CASES = {
    **{f"share {p:.0%}": (City(p), 400, "stratified") for p in (0.01, 0.05, 0.2, 0.5)},
    "share 5%, equal chances": (City(0.05), 400, "simple"),
    "share 5%, mostly alarms drawn": (City(0.05), 400, "mostly alarms"),
    "a detector that guesses": (City(0.2, 0.3, 0.3), 400, "stratified"),
    "errors differ by area": (City(0.1, areas=8, **UNEVEN), 800, "stratified"),
    "errors and shares differ": (City(MIXED, areas=8, **UNEVEN), 800, "stratified"),
    "the same, equal chances": (City(MIXED, areas=8, **UNEVEN), 800, "simple"),
    "5 pairs a standpoint": (City(0.2, per_standpoint=5), 400, "stratified"),
    "whole standpoints drawn": (City(0.2, per_standpoint=5), 400, "standpoints"),
    "half of 200 pairs reviewed": (City(0.05, pairs=200), 100, "stratified"),
    "170 of 200 reviewed": (City(0.05, pairs=200), 170, "stratified"),
    "5 reviews an area, 5%": (City(0.05, areas=40), 200, "stratified"),
    "5 reviews an area, 20%": (City(0.2, areas=40), 200, "stratified"),
    "5 reviews, 1% to 50%": (City(np.tile(MIXED, 5), areas=40), 200, "stratified"),
    "the same 5, equal chances": (City(np.tile(MIXED, 5), areas=40), 200, "simple"),
    "the same 5, mostly alarms": (City(np.tile(MIXED, 5), areas=40), 200, "mostly alarms"),
}


def stopped_when_narrow(panels: list[Panel], margin: float) -> dict[str, float]:
    """A reviewer looks after every 50 answers, and stops once the interval is within ± `margin`."""
    random, looks = np.random.default_rng(0), range(50, 601, 50)

    def tallies(panel: Panel) -> Iterator[Tally]:
        band, changed = panel.band, panel.changed.astype(float)
        weights, order = panel.draw(random)
        for reviews in looks:
            chance = sampling.chances(weights, reviews)
            chance[order[reviews:]] = np.nan
            pairs = Reviewed(band, panel.standpoint, np.ones(len(band)), chance, changed)
            yield Tally.of(pairs, panel.area, 1)

    found = together([tally for panel in panels for tally in tallies(panel)])
    estimate, low, high = (
        one.reshape(len(panels), -1) for one in (found.estimate, found.low, found.high)
    )
    narrow = high - low <= 2 * margin
    narrow[:, -1] = True
    at = np.arange(len(panels)), narrow.argmax(axis=1)
    truth = np.array([panel.shares[0] for panel in panels])
    return {
        "bias": (estimate[at] - truth).mean(),
        "coverage": ((low[at] <= truth) & (truth <= high[at])).mean(),
        "width": (high - low)[at].mean(),
    }


def labelled(path: Path) -> Panel:
    pairs = pd.read_csv(path)
    return Panel(
        standpoint=np.arange(len(pairs)),
        area=np.zeros(len(pairs), int),
        changed=pairs["label"].to_numpy(bool),
        verdict=pd.Index(VERDICTS).get_indexer(pairs["verdict"]),
        confidence=pairs["confidence"].to_numpy(float),
    )


def missed(row: pd.Series) -> str:
    targets = {
        "bias": abs(row["bias"]) >= 0.005,
        "an area's bias": abs(row["worst area"]) >= 0.005,
        "coverage": not 0.93 <= row["coverage"] <= 0.97,
        "width": row["width"] > row["review alone"],
    }
    return ", ".join(name for name, is_missed in targets.items() if is_missed)


def seconds_for(pairs: int) -> float:
    random = np.random.default_rng(0)
    panel = City(pairs=pairs, areas=40, per_standpoint=4).panel(random)
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "pairs.csv")
        panel.table(panel.chances(2000, "stratified", random)).to_csv(table, index=False)
        start = time.process_time()
        streetdiff.rates(table, out=Path(folder, "out"), by="district", periods=[4])
        return time.process_time() - start


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--panels", type=int, default=1000)
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--labelled", type=Path, nargs="*", default=[])
    arguments = parser.parse_args()
    results, random = {}, np.random.default_rng(30)
    if arguments.panels:
        for name, (city, reviews, design) in CASES.items():
            drawn = [city.panel(random) for _ in range(arguments.panels)]
            results[name] = judged(drawn, reviews, design, random)
        drawn = [City(0.05, pairs=2000).panel(random) for _ in range(arguments.panels)]
        results["stopped at ± 3 points, 5%"] = stopped_when_narrow(drawn, 0.03)
    for path in arguments.labelled:
        real = labelled(path)
        print(f"{path.stem}: {real.shares[0]:.3f} changed, {(real.verdict == 2).mean():.3f} called")
        for reviews in (10, 20, 30):
            found = judged([real] * 2000, reviews, "stratified", random)
            results[f"{path.stem}, {reviews} reviews"] = found
    table = pd.DataFrame(results).T
    if results:
        table["missed"] = table.apply(missed, axis=1)
        print(table.round(4).to_string(na_rep=""))
    if arguments.pairs:
        seconds = seconds_for(arguments.pairs)
        print(f"{arguments.pairs:,} pairs from a CSV file: {seconds:.0f} s of processor time")
