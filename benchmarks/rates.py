"""Bias, coverage and width of the corrected share of changed pairs, and the time that it takes.

python benchmarks/rates.py [--panels 1000] [--pairs 1000000] [--london TABLE]

`--london` is a table of labelled pairs with `changed`, `verdict` and `confidence`.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pandas as pd

import streetdiff
from streetdiff.panel.verdicts import VERDICTS
from streetdiff.stats import sampling
from streetdiff.stats.shares import Reviewed, Shares, Tally, shares

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cities import City, Panel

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
    "5 reviews an area, 5%": (City(0.05, areas=40), 200, "stratified"),
    "5 reviews an area, 20%": (City(0.2, areas=40), 200, "stratified"),
    "5 reviews, 1% to 50%": (City(np.tile(MIXED, 5), areas=40), 200, "stratified"),
    "the same 5, equal chances": (City(np.tile(MIXED, 5), areas=40), 200, "simple"),
    "the same 5, mostly alarms": (City(np.tile(MIXED, 5), areas=40), 200, "mostly alarms"),
}


def together(tallies: Iterable[Tally]) -> Shares:
    """Every panel in one call, along an axis before the groups."""
    each = list(tallies)
    sums = ([getattr(tally, field.name) for tally in each] for field in fields(Tally))
    return shares(Tally(*(np.stack(arrays, axis=-3) for arrays in sums)))


def without_detector(reviewed: Reviewed) -> Reviewed:
    return replace(reviewed, band=np.zeros_like(reviewed.band))


def judged(panels: list[Panel], reviews: int, design: str, seed: int) -> dict[str, float]:
    random, areas = np.random.default_rng(seed), len(panels[0].shares)
    tallies = []
    for panel in panels:
        own = panel.reviewed(panel.chances(reviews, design, random))
        even = panel.reviewed(panel.chances(reviews, "simple", random))
        versions = own, without_detector(own), without_detector(even)
        tallies.append([Tally.of(one, panel.area, areas) for one in versions])
    found, alone, simple = map(together, zip(*tallies, strict=True))
    truth = np.array([panel.shares for panel in panels]).round(8)
    errors, estimated = found.estimate - truth, ~np.isnan(found.estimate)
    # Areas eight apart have the same true share and error rates, so their errors are averaged.
    biases = np.nanmean(errors.reshape(-1, min(areas, 8)), axis=0)
    return {
        "bias": np.nanmean(errors),
        "worst area": biases[np.abs(biases).argmax()],
        "its se": np.nanstd(errors.reshape(-1, len(biases))[:, np.abs(biases).argmax()])
        / np.sqrt(estimated.sum() / len(biases)),
        "coverage": ((found.low <= truth) & (truth <= found.high))[estimated].mean(),
        "width": np.nanmean(found.high - found.low),
        "review alone": np.nanmean(alone.high - alone.low),
        "simple sample": np.nanmean(simple.high - simple.low),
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

    found = together(tally for panel in panels for tally in tallies(panel))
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


def london(path: Path) -> Panel:
    pairs = pd.read_csv(path)
    return Panel(
        standpoint=pd.factorize(pairs["place"])[0],
        area=np.zeros(len(pairs), int),
        changed=pairs["changed"].to_numpy(bool),
        verdict=pd.Index(VERDICTS).get_indexer(pairs["verdict"]),
        confidence=pairs["confidence"].to_numpy(float),
    )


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
    parser.add_argument("--london", type=Path)
    arguments = parser.parse_args()
    results, random = {}, np.random.default_rng(30)
    for seed, (name, (city, reviews, design)) in enumerate(CASES.items()):
        if drawn := [city.panel(random) for _ in range(arguments.panels)]:
            results[name] = judged(drawn, reviews, design, seed)
    if drawn := [City(0.05, pairs=2000).panel(random) for _ in range(arguments.panels)]:
        results["stopped at ± 3 points, 5%"] = stopped_when_narrow(drawn, 0.03)
    if arguments.london:
        real = london(arguments.london)
        print(f"London: {real.changed.mean():.3f} changed, {(real.verdict == 2).mean():.3f} called")
        for reviews in (10, 20, 40):
            results[f"London, {reviews} reviews"] = judged([real] * 1000, reviews, "stratified", 0)
    print(pd.DataFrame(results).T.round(4).to_string(na_rep=""))
    if arguments.pairs:
        seconds = seconds_for(arguments.pairs)
        print(f"{arguments.pairs:,} pairs from a CSV file: {seconds:.0f} s of processor time")
