"""How well an instrument's scores agree with people's ratings of the same photographs."""

import math
import re
from collections.abc import Iterable, Mapping
from itertools import combinations
from statistics import NormalDist

import pandas as pd

FEWEST_PHOTOGRAPHS = 10
USEFUL_RHO = 0.3
"""Cohen's conventional mark for a moderate correlation."""

_Z = NormalDist().inv_cdf(0.975)
_NOUNS = {
    "safe": ("safety", "safer"),
    "lively": ("liveliness", "livelier"),
    "beautiful": ("beauty",),
    "wealthy": ("wealth", "wealthier"),
    "boring": ("boredom",),
}
_NOT_A_RATING = {"count", "err", "error", "n", "rank", "raters", "sd", "se", "std", "var", "votes"}


def match_columns(headers: Iterable[str], dimensions: Iterable[str]) -> dict[str, str]:
    """The dimension that each column rates, going by its header: `lab_safety_mean` rates `safe`."""
    spellings = {
        f"_{spelling}_": name for name in dimensions for spelling in (name, *_NOUNS.get(name, ()))
    }
    rated = {}
    for header in headers:
        words = re.findall(r"[^\W_]+", header.casefold())
        found = [spelling for spelling in spellings if spelling in f"_{'_'.join(words)}_"]
        if found and _NOT_A_RATING.isdisjoint(words):
            rated[header] = spellings[max(found, key=len)]
    return rated


def agreement(
    scores: pd.DataFrame, ratings: pd.DataFrame, rated: Mapping[str, str]
) -> pd.DataFrame:
    """A row for each column of ratings. Both tables have a row per photograph, on one index.

    `rival` is the other dimension that follows the ratings most closely. If it does as well as the
    dimension that was meant to, the instrument does not tell the two apart.
    """
    rows = []
    for column, dimension in rated.items():
        people = ratings[column].reindex(scores.index).dropna()
        own = scores.loc[people.index]
        rhos = pd.Series({name: _rho(own[name], people) for name in own}, dtype=float)
        low, high = rho_interval(rhos[dimension], len(people))
        rivals = rhos.drop(dimension).dropna()
        rival = rivals.abs().idxmax() if len(rivals) else None
        rows.append(
            {
                "dimension": dimension,
                "ratings": column,
                "n": len(people),
                "spearman": rhos[dimension],
                "ci_low": low,
                "ci_high": high,
                "verdict": _verdict(own[dimension], low, high),
                "rival": rival,
                "rival_spearman": rivals.get(rival, math.nan),
            }
        )
    return pd.DataFrame(rows)


def human_agreement(ratings: pd.DataFrame, rated: Mapping[str, str]) -> pd.DataFrame:
    """How well two columns that rate one dimension agree, as a yardstick for the instrument."""
    rows = []
    for first, second in combinations(rated, 2):
        if rated[first] == rated[second]:
            both = ratings[[first, second]].dropna()
            rho = _rho(both[first], both[second])
            rows.append(
                (rated[first], first, second, len(both), rho, *rho_interval(rho, len(both)))
            )
    columns = ["dimension", "first", "second", "n", "spearman", "ci_low", "ci_high"]
    return pd.DataFrame(rows, columns=columns)


def rho_interval(rho: float, n: int) -> tuple[float, float]:
    """Bonett and Wright's 95% interval for Spearman's correlation."""
    if math.isnan(rho) or n < FEWEST_PHOTOGRAPHS:
        return math.nan, math.nan
    if abs(rho) >= 1:
        return rho, rho
    margin = _Z * math.sqrt((1 + rho**2 / 2) / (n - 3))
    return math.tanh(math.atanh(rho) - margin), math.tanh(math.atanh(rho) + margin)


def _rho(first: pd.Series, second: pd.Series) -> float:
    if min(first.nunique(), second.nunique()) < 2:
        return math.nan
    return float(first.corr(second, method="spearman"))


def _verdict(scores: pd.Series, low: float, high: float) -> str:
    if len(scores) >= FEWEST_PHOTOGRAPHS and scores.nunique() == 1:
        return "constant"
    if low >= USEFUL_RHO:
        return "agrees"
    if high < USEFUL_RHO:
        return "fails"
    return "related" if low > 0 else "cannot_tell"
