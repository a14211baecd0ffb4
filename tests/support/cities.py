"""A simulated city of pairs with known truth, a detector that errs, and a random review of it."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd

from streetdiff.panel.verdicts import VERDICTS
from streetdiff.stats import sampling
from streetdiff.stats.shares import Reviewed, Tally, shares


@dataclass(frozen=True)
class City:
    """A share or a rate is one number, or one for each area."""

    share: object = 0.05
    recall: object = 0.67
    false_alarms: object = 0.12
    pairs: int = 4000
    areas: int = 1
    per_standpoint: int = 1
    """Pairs at each standpoint. Seven in ten of them share its truth."""
    cannot_tell: float = 0.1

    def panel(self, random):
        standpoint = np.arange(self.pairs) // self.per_standpoint
        area = standpoint % self.areas
        share, recall, alarms = (
            np.broadcast_to(one, self.areas)[area]
            for one in (self.share, self.recall, self.false_alarms)
        )
        own, shared, follows, called, unsure, noise = random.random((6, self.pairs))
        changed = np.where(follows < 0.7, shared[standpoint], own) < share
        verdict = np.where(called < np.where(changed, recall, alarms), 2, 0)
        verdict[unsure < self.cannot_tell] = 1
        confidence = 0.85 * noise + 0.15 * (changed & (recall > alarms))
        return Panel(standpoint, area, changed, verdict, confidence)


@dataclass(frozen=True)
class Panel:
    standpoint: np.ndarray
    area: np.ndarray
    changed: np.ndarray
    verdict: np.ndarray
    confidence: np.ndarray

    @property
    def band(self):
        return sampling.bands(self.verdict, self.confidence)

    @property
    def shares(self):
        return np.bincount(self.area, self.changed) / np.bincount(self.area)

    def draw(self, random):
        """Each pair's weight, and the order of review."""
        band = self.band
        weights = sampling.draw_weights(band, self.area)
        return weights, sampling.draw_order(weights, self.area * sampling.BANDS + band, random)

    def chances(self, reviews, design, random):
        """Of the pairs that are drawn, and missing for the others."""
        pairs = len(self.area)
        chance = np.full(pairs, reviews / pairs)
        if design == "stratified":
            weights, order = self.draw(random)
            chance = sampling.chances(weights, reviews)
        elif design == "mostly alarms":  # Each pair by a toss of its own.
            chance = sampling.chances(np.array([1.0, 4, 10])[self.verdict], reviews)
            return np.where(random.random(pairs) < chance, chance, np.nan)
        elif design == "standpoints":
            order = np.argsort(random.random(pairs)[self.standpoint])
        else:
            order = random.permutation(pairs)
        chance[order[reviews:]] = np.nan
        return chance

    def reviewed(self, chance):
        changed = np.where(np.isnan(chance), np.nan, self.changed)
        return Reviewed(self.band, self.standpoint, np.ones(len(chance)), chance, changed)

    def table(self, chance):
        """As another detector's user would give it to `rates`. Areas are squares in a row of 4."""
        spot = np.random.default_rng(0).uniform(0.05, 0.95, (len(chance), 2))[self.standpoint]
        first = np.where(np.arange(len(chance)) // 7 % 2, 2016, 2020)
        return pd.DataFrame(
            {
                "id": np.arange(len(chance)),
                "standpoint": self.standpoint,
                "before_date": pd.to_datetime(first.astype(str), format="%Y"),
                "after_date": pd.to_datetime((first + 2).astype(str), format="%Y"),
                "verdict": np.array(VERDICTS)[self.verdict],
                "confidence": self.confidence.round(3),
                "reviewed": pd.Series(self.changed * 1, dtype="Int64").mask(np.isnan(chance)),
                "inclusion_prob": chance,
                "district": pd.Series(self.area).map("District {}".format),
                "lat": 50 + (self.area // 4 + spot[:, 0]) / 100,
                "lon": 8 + (self.area % 4 + spot[:, 1]) / 100,
            }
        )


def together(tallies):
    """The shares of every panel in one call, along an axis before the groups."""
    sums = ([getattr(tally, field.name) for tally in tallies] for field in fields(Tally))
    return shares(Tally(*(np.stack(arrays, axis=-3) for arrays in sums)))


def judged(panels, reviews, design, random):
    """Bias, coverage and width over a random review of each panel.

    `review alone` is the width from the same answers with no detector, and `simple sample` that
    from as many answers drawn with equal chances.
    """
    areas, tallies = len(panels[0].shares), []
    for panel in panels:
        own, even = (panel.reviewed(panel.chances(reviews, d, random)) for d in (design, "simple"))
        versions = own, *(replace(one, band=0 * one.band) for one in (own, even))
        tallies.append([Tally.of(one, panel.area, areas) for one in versions])
    found, alone, simple = map(together, zip(*tallies, strict=True))
    truth = np.array([panel.shares for panel in panels]).round(8)
    # Areas eight apart have the same true share and error rates, so their errors are averaged.
    errors = pd.DataFrame((found.estimate - truth).reshape(-1, min(areas, 8)))
    worst = errors[errors.mean().abs().idxmax()]
    covered = (found.low <= truth) & (truth <= found.high)
    return {
        "bias": np.nanmean(errors),
        "worst area": worst.mean(),
        "its se": worst.sem(),
        "coverage": covered[~np.isnan(found.estimate)].mean(),
        "width": np.nanmean(found.high - found.low),
        "review alone": np.nanmean(alone.high - alone.low),
        "simple sample": np.nanmean(simple.high - simple.low),
    }
