"""How much changed, by group, period and kind, and how often the detector was wrong.

The table of pairs is that of `panel.verdicts`, with a `group` and a `period` if there are any.
"""

from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import special

from streetdiff.panel.verdicts import VERDICTS
from streetdiff.stats.accuracy import wilson
from streetdiff.stats.regression import ALPHA, Array
from streetdiff.stats.sampling import Z_95, bands
from streetdiff.stats.shares import Reviewed, Shares, Tally, bisect, shares

ALL = "all"
"""The group and the period of a row that takes in every one."""
NO_GROUP = "(none)"
NO_KIND = "(not named)"
CLOSE = 0.05
"""A group is like the whole if all of its interval is within this of the whole's share."""

_SURELY_DRAWN = 5
"""A verdict of which a sample should hold this many pairs, and holds none, was left out of it."""
_MOST_LEFT_OUT = 0.02
"""A group has bounds and no estimate if more of its pairs had no chance of being drawn."""


class Standing(StrEnum):
    """A group's share against that of all the pairs."""

    MORE = "more"
    LESS = "less"
    ALIKE = "alike"
    UNRESOLVED = "unresolved"
    NOT_REVIEWED = "not reviewed"


@dataclass(frozen=True)
class Rates:
    table: pd.DataFrame
    """A row for each group and period. The first is for all the pairs."""
    kinds: pd.DataFrame | None
    """The same by kind of change, for the groups, if there is a corrected share and any kind."""
    errors: pd.DataFrame | None
    """The detector's precision, recall and false-alarm rate, if there is a corrected share."""
    unjudged: int
    """Pairs of which the reviewer could not tell."""
    left_out: int
    """Pairs that had no chance of being drawn."""
    chances_misfit: bool
    """Whether the reviewed pairs' chances imply far more or fewer pairs than there are."""

    @property
    def overall(self) -> pd.Series:
        return self.table.iloc[0]

    @property
    def drawn(self) -> int:
        """Pairs that were reviewed at random."""
        return int(self.overall["drawn"])

    @property
    def known(self) -> int:
        """Pairs that were sure to be reviewed, or that someone chose to."""
        return int(self.overall["reviewed"]) - self.drawn

    @property
    def corrected(self) -> bool:
        return bool(pd.notna(self.overall["ci_low"]))

    @property
    def groups(self) -> pd.DataFrame:
        """Each group's row for all periods."""
        return self.table[(self.table["group"] != ALL) & (self.table["period"] == ALL)]

    @property
    def periods(self) -> pd.DataFrame:
        """Each period's row for all groups."""
        return self.table[(self.table["group"] == ALL) & (self.table["period"] != ALL)]


def change_rates(pairs: pd.DataFrame) -> Rates:
    reviewed, left_out = _reviewed(pairs)
    rows = pairs.assign(
        weight=reviewed.weight,
        standpoint=reviewed.standpoint,
        left_out=left_out,
        years=((pairs["after_date"] - pairs["before_date"]).dt.days / 365.25).round(2),
    )
    groupings = [_Grouping.of(rows, keys) for keys in _subsets(rows, ["group", "period"])]
    tables = [_table(rows, reviewed, grouping) for grouping in groupings]
    table = pd.concat(tables, ignore_index=True)
    overall = table.iloc[0]
    if "group" in rows:
        standings = _standings(reviewed, groupings[1], overall)
        table["standing"] = pd.Series(standings, range(1, 1 + len(standings)), dtype="str")
    corrected = pd.notna(overall["ci_low"])
    drawn = reviewed.chance < 1
    inverses = 1 / reviewed.chance[drawn]
    stood_for = (drawn | np.isnan(reviewed.chance)).sum()
    return Rates(
        table=table,
        kinds=_kinds(rows, reviewed) if corrected else None,
        errors=_errors(rows, reviewed) if corrected and not left_out.any() else None,
        unjudged=int((pairs["reviewed"] == "cannot_tell").sum()),
        left_out=int(left_out.sum()),
        chances_misfit=bool(
            drawn.any() and abs(inverses.sum() - stood_for) > 4 * np.linalg.norm(inverses)
        ),
    )


def overall_share(pairs: pd.DataFrame) -> Shares:
    """Of all the pairs together, as the first row of `change_rates` has it."""
    return shares(Tally.of(_reviewed(pairs)[0], np.zeros(len(pairs), int), 1))


def bands_of(pairs: pd.DataFrame) -> NDArray[np.intp]:
    verdicts = pd.Index(VERDICTS).get_indexer(pairs["verdict"])
    return bands(verdicts, pairs["confidence"].to_numpy(float))


def _reviewed(pairs: pd.DataFrame) -> tuple[Reviewed, NDArray[np.bool_]]:
    """The pairs as numbers, and those that were left out of the draw, which nobody has judged."""
    answered, stated = pairs["reviewed"].notna(), pairs["inclusion_prob"]
    drawn = answered & (stated < 1)
    of_verdict = drawn.groupby(pairs["verdict"])
    chance = stated.fillna(drawn.mean()).mask(answered, 0)
    expected = chance.groupby(pairs["verdict"]).transform("sum")
    passed_over = ~of_verdict.transform("any") & (expected >= _SURELY_DRAWN)
    left_out = ~answered & ((stated == 0) | passed_over) & drawn.any()
    standpoint, names = pd.factorize(pairs["standpoint"])
    standpoint[standpoint < 0] = len(names) + np.arange((standpoint < 0).sum())
    reviewed = Reviewed(
        band=bands_of(pairs),
        standpoint=standpoint,
        weight=pairs["weight"].fillna(1).to_numpy(float),
        chance=stated.fillna(1).where(answered).mask(left_out, 1).to_numpy(float),
        changed=pairs["reviewed"].map({"changed": 1, "unchanged": 0}).to_numpy(float),
    )
    return reviewed, left_out.to_numpy()


@dataclass(frozen=True)
class _Grouping:
    number: NDArray[np.intp]
    """Of each pair's row in `names`. A pair in no period has one more than the last."""
    names: pd.DataFrame
    """The `group` and `period` of each row."""

    @classmethod
    def of(cls, rows: pd.DataFrame, keys: list[str]) -> "_Grouping":
        everything = pd.DataFrame({"group": [ALL], "period": [ALL]})
        if not keys:
            return cls(np.zeros(len(rows), np.intp), everything)
        grouped = rows.groupby(keys, observed=True)
        names = grouped.size().index.to_frame(index=False).astype("str")
        number = grouped.ngroup().fillna(len(names)).to_numpy(np.intp)
        return cls(number, names.reindex(columns=everything.columns, fill_value=ALL))

    def total(self, values: ArrayLike) -> Array:
        sums = np.bincount(self.number, np.asarray(values, float), len(self.names))
        return sums[: len(self.names)].astype(float)

    def shares(self, reviewed: Reviewed, z: float = Z_95) -> Shares:
        found = shares(Tally.of(reviewed, self.number, len(self.names) + 1), z)
        return Shares(found.estimates[:, :-1], found.lows[:, :-1], found.highs[:, :-1])


def _subsets(rows: pd.DataFrame, keys: list[str]) -> list[list[str]]:
    """None of the `keys` that the rows have, each alone, and both."""
    present = [key for key in keys if key in rows]
    return [[], *([key] for key in present), *([present] if len(present) > 1 else [])]


def _table(rows: pd.DataFrame, reviewed: Reviewed, grouping: _Grouping) -> pd.DataFrame:
    found, size = grouping.shares(reviewed), grouping.total(rows["weight"])

    def share_with(chosen: pd.Series) -> Array:
        return grouping.total(rows["weight"] * chosen) / size

    judged = grouping.total(np.isfinite(reviewed.changed)) > 0
    estimable = judged & (share_with(rows["left_out"]) <= _MOST_LEFT_OUT)
    estimate = np.where(estimable, found.estimate, np.nan)
    city_low, city_high = _for_the_city(rows, grouping, found)
    per_year = _per_year(rows, grouping, np.stack([estimate, found.low, found.high]))
    figures = {
        "raw_share": share_with(rows["verdict"] == "changed"),
        "cannot_tell_share": share_with(rows["verdict"] == "cannot_tell"),
        "reviewed": grouping.total(rows["reviewed"].notna()).astype(int),
        "estimate": estimate,
        "ci_low": found.low,
        "ci_high": found.high,
        "drawn": grouping.total(reviewed.chance < 1).astype(int),
        "at_least": found.estimates[0],
        "at_most": found.estimates[1],
        "city_ci_low": city_low,
        "city_ci_high": city_high,
        **dict(zip(("per_year", "per_year_ci_low", "per_year_ci_high"), per_year, strict=True)),
    }
    pairs = grouping.total(np.ones(len(rows))).astype(int)
    return grouping.names.assign(pairs=pairs, **figures).round(6)


def _for_the_city(rows: pd.DataFrame, grouping: _Grouping, found: Shares) -> tuple[Array, Array]:
    """The interval, widened for standpoints that are a random few of the city's.

    A standpoint's pairs count as one, which is the most that they can have in common.
    """
    weights = rows["weight"].groupby([grouping.number, rows["standpoint"]]).transform("sum")
    count = grouping.total(rows["weight"]) ** 2 / grouping.total(rows["weight"] * weights)
    at_least, at_most = found.estimates
    lows, highs = np.vectorize(wilson, "dd")(np.nan_to_num(found.estimates) * count, count)
    low = at_least - np.hypot(at_least - found.low, at_least - lows[0])
    high = at_most + np.hypot(found.high - at_most, highs[1] - at_most)
    return low.clip(0), high.clip(max=1)


def _per_year(rows: pd.DataFrame, grouping: _Grouping, group_shares: Array) -> Array:
    """The steady chance of change in one year that would give each share over the pairs' gaps."""
    dated = (rows["years"] > 0) & (grouping.number < len(grouping.names))
    gaps = rows["weight"][dated].groupby([grouping.number[dated], rows["years"][dated]]).sum()
    number, years = (gaps.index.get_level_values(level).to_numpy() for level in (0, 1))
    number, count = number.astype(np.intp), len(grouping.names)
    size = np.bincount(number, gaps, count)

    def solved(share: Array) -> Array:
        def excess(yearly: Array) -> Array:
            changed = 1 - (1 - np.broadcast_to(yearly, count)[number]) ** years
            return np.asarray(np.bincount(number, gaps.to_numpy() * changed, count) - share * size)

        return np.where((size > 0) & ~np.isnan(share), bisect(excess, 0, 1), np.nan)

    return np.stack([solved(share) for share in group_shares])


def _standings(reviewed: Reviewed, groups: _Grouping, overall: pd.Series) -> NDArray[np.str_]:
    """False discoveries of more or less are held to 5%, by Benjamini and Hochberg's steps."""
    usual = groups.shares(reviewed)
    # A group's error is part of the whole's. The variance of their difference counts this much.
    own = (1 - 2 * groups.total(reviewed.weight) / reviewed.weight.sum()).clip(0) ** 0.5
    at_least, at_most = usual.estimates.round(6)
    above, below = overall["ci_high"] - overall["at_most"], overall["at_least"] - overall["ci_low"]
    tested = found = int(np.isfinite(usual.low).sum())
    more = less = np.zeros(len(groups.names), bool)
    while found:
        z = special.ndtri(1 - ALPHA * found / tested / 2)
        strict = groups.shares(reviewed, z)
        lowest = at_least - np.hypot(own * (at_least - strict.low), above * z / Z_95)
        highest = at_most + np.hypot(own * (strict.high - at_most), below * z / Z_95)
        more, less = lowest > overall["at_most"], highest < overall["at_least"]
        if (more | less).sum() >= found:
            break
        found = int((more | less).sum())
    alike = (usual.low >= overall["at_most"] - CLOSE) & (usual.high <= overall["at_least"] + CLOSE)
    return np.select(
        [more, less, alike, np.isnan(usual.low)],
        [Standing.MORE, Standing.LESS, Standing.ALIKE, Standing.NOT_REVIEWED],
        Standing.UNRESOLVED,
    )


def _kinds(rows: pd.DataFrame, reviewed: Reviewed) -> pd.DataFrame | None:
    """A real change is of the kind that its reviewer named, or else that the detector did."""
    called = rows["kind"].where(rows["verdict"] == "changed")
    real = rows["reviewed_kind"].fillna(called).where(rows["reviewed"] == "changed")
    if called.isna().all() and real.isna().all():
        return None
    called = called.mask((rows["verdict"] == "changed") & called.isna(), NO_KIND)
    real = real.mask((rows["reviewed"] == "changed") & real.isna(), NO_KIND)
    groupings = [_Grouping.of(rows, keys) for keys in _subsets(rows, ["group"])]
    tables = []
    for kind in sorted({*called.dropna().unique(), *real.dropna().unique()}):
        # Within `changed`, the detector's kind says more of this one than its confidence does.
        band = np.where(called.notna(), 4 + (called == kind), reviewed.band)
        of_kind = replace(reviewed, band=band, changed=reviewed.changed * (real == kind).to_numpy())
        for grouping in groupings:
            found, weight = grouping.shares(of_kind), rows["weight"]
            table = grouping.names[["group"]].assign(
                kind=kind,
                raw_share=grouping.total(weight * (called == kind)) / grouping.total(weight),
                found=grouping.total(real == kind).astype(int),
                estimate=found.estimate,
                ci_low=found.low,
                ci_high=found.high,
            )
            tables.append(table)
    table = pd.concat(tables).round(6)
    return table.sort_values(
        "group", key=lambda name: name != ALL, kind="stable", ignore_index=True
    )


def _errors(rows: pd.DataFrame, reviewed: Reviewed) -> pd.DataFrame:
    """Recall and false alarms are among the pairs that a reviewer can judge."""
    called = (rows["verdict"] == "changed").to_numpy(np.intp)
    found = shares(Tally.of(reviewed, called, 2))
    sizes = np.bincount(called, reviewed.weight, 2)
    figures = np.stack([found.estimates, found.lows, found.highs])
    changed = np.where(sizes > 0, sizes * figures[:, 0], 0)
    unchanged = np.where(sizes > 0, sizes * (1 - figures[[0, 2, 1], 1]), 0)
    table = {
        "precision": (found.estimate[1], found.low[1], found.high[1]),
        "recall": _part_of_sum(changed[:, 1], changed[:, 0]),
        "false_alarm_rate": _part_of_sum(unchanged[:, 1], unchanged[:, 0]),
    }
    columns = ["estimate", "ci_low", "ci_high"]
    return (
        pd.DataFrame.from_dict(table, "index", columns=columns).round(6).reset_index(names="rate")
    )


def _part_of_sum(part: Array, rest: Array) -> tuple[float, float, float]:
    """part / (part + rest), each an independent estimate with its low and high end.

    The interval holds each r for which Zou's interval for (1 − r) × part − r × rest holds zero.
    """
    (a, a_low, a_high), (b, b_low, b_high) = part, rest
    if not a + b > 1e-6:
        return np.nan, np.nan, np.nan

    def end(a_end: float, b_end: float, sign: int) -> float:
        def excess(r: Array) -> Array:
            reach = np.hypot((1 - r) * (a - a_end), r * (b - b_end))
            return np.asarray(r * b - (1 - r) * a - sign * reach)

        return float(bisect(excess, 0, 1))

    return a / (a + b), end(a_low, b_high, -1), end(a_high, b_low, 1)
