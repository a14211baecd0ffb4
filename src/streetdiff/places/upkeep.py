"""A place-recognition database: what to do with a new photograph, and the recall gained."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.detection import MaskClass, Side
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.panel.standpoints import earth_centred_m
from streetdiff.stats.rates import wilson

COVERED = 0.6
"""Two photographs stand for each other if each shows this share of the other."""
ANOTHER_SEASON = 0.1
"""The share of the frame in changed plants from which a second photograph is worth keeping."""


class Action(StrEnum):
    REPLACE = "replace"
    ADD = "add"
    KEEP = "keep"


@dataclass(frozen=True)
class Advice:
    action: Action
    reason: str


def advise(comparison: Comparison) -> Advice:
    """In doubt it adds: a spare photograph costs little, and a lost view cannot be had again."""
    if comparison.verdict == "cannot_tell":
        return Advice(Action.ADD, f"It cannot be compared with the old one. {comparison.reason}")

    def share(side: Side, *kinds: MaskClass) -> float:
        """A view of a panorama that could not be compared counts as out of view."""
        shares = (
            MaskClass.NOT_IN_VIEW in kinds
            if one.obstacle
            else np.isin(one.mask(side), kinds).mean()
            for one in comparison.detections
        )
        return float(np.mean(list(shares)))

    new_only = share("after", MaskClass.NOT_IN_VIEW)
    if comparison.verdict == "changed":
        if 1 - (unseen := share("before", MaskClass.NOT_IN_VIEW, MaskClass.TRANSIENT)) < COVERED:
            lost = f"{unseen:.0%} of the old view is not seen in the new one."
            return Advice(Action.ADD, f"The place changed, but {lost} {comparison.reason}")
        return Advice(Action.REPLACE, f"The place changed. {comparison.reason}")
    if 1 - new_only < COVERED:
        return Advice(Action.ADD, f"Nothing changed, but {new_only:.0%} of its view is new.")
    if (plants := share("after", MaskClass.VEGETATION)) >= ANOTHER_SEASON:
        return Advice(Action.ADD, f"Another season: plants differ in {plants:.0%} of the frame.")
    return Advice(Action.KEEP, "Nothing lasting changed, so the old photograph still serves.")


DEPTHS = (1, 5, 10, 20)
ALL = "all"

_GAPS = {3: "0–3 months", 6: "4–6 months", 12: "7–12 months", 24: "1–2 years", np.inf: "2+ years"}
_UNDATED, _NEW_PLACE = "undated", "new place"
GAPS = (*_GAPS.values(), _UNDATED, _NEW_PLACE, ALL)


@dataclass(frozen=True)
class Places:
    """Which rows of a frames table show one place: by standpoint or, failing that, by distance."""

    standpoints: np.ndarray
    """A number for each name, and -1 for none."""
    points_m: np.ndarray
    radius_m: float

    @classmethod
    def of(cls, frames: pd.DataFrame, radius_m: float) -> "Places":
        return cls(pd.factorize(frames["standpoint"])[0], earth_centred_m(frames), radius_m)

    def same_as(self, row: int) -> Mask:
        return self._compared(row, unknown=False)

    def not_known_apart_from(self, row: int) -> Mask:
        return self._compared(row, unknown=True)

    def _compared(self, row: int, *, unknown: bool) -> Mask:
        distance_m = np.linalg.norm(self.points_m - self.points_m[row], axis=1)
        near = np.where(np.isnan(distance_m), unknown, distance_m <= self.radius_m)
        named = (self.standpoints >= 0) & (self.standpoints[row] >= 0)
        return np.where(named, self.standpoints == self.standpoints[row], near)


def ranks(
    frames: pd.DataFrame,
    summaries: Floats,
    places: Places,
    queries: Mask,
    databases: Mapping[str, Mask],
) -> pd.DataFrame:
    """For each query and database, the `rank` of the first right photograph, and the `gap`.

    The gap is the time since the first database last saw the place. A query of a place that no
    database holds is left out.
    """
    month = (frames["date"].dt.year * 12 + frames["date"].dt.month).to_numpy(float, na_value=np.nan)
    first, held = next(iter(databases.values())), np.any(list(databases.values()), axis=0)
    rows = []
    for query in np.flatnonzero(queries).tolist():
        right, similarity = places.same_as(query), summaries @ summaries[query]
        if not (right & held).any():
            continue
        gap = _gap(month[query] - month[right & first])
        for policy, stored in databases.items():
            best = similarity[right & stored].max(initial=-np.inf)
            rank = 1 + (similarity[stored & ~right] >= best).sum() if best > -np.inf else np.inf
            rows.append((policy, gap, rank))
    return pd.DataFrame(rows, columns=["policy", "gap", "rank"])


def recall(ranked: pd.DataFrame) -> pd.DataFrame:
    """The share of queries answered within each depth `k`, with Wilson's 95% interval."""
    rows = []
    for policy, own in ranked.groupby("policy", sort=False):
        for gap in GAPS:
            found = own["rank"][(own["gap"] == gap) | (gap == ALL)]
            for depth in DEPTHS if len(found) else ():
                hits = int((found <= depth).sum())
                share = hits / len(found)
                rows.append((policy, gap, depth, len(found), share, *wilson(hits, len(found))))
    return pd.DataFrame(
        rows, columns=["policy", "gap", "k", "queries", "recall", "ci_low", "ci_high"]
    )


def _gap(months: np.ndarray) -> str:
    if not len(months):
        return _NEW_PLACE
    if np.isnan(months).all():
        return _UNDATED
    return next(name for most, name in _GAPS.items() if np.nanmin(np.abs(months)) <= most)
