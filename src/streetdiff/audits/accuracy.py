"""Scores against people's ratings, and verdicts against labels or against the swapped pair's."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations
from pathlib import Path
from statistics import NormalDist

import pandas as pd

from streetdiff.audits.sample import statistics_of
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.pipeline import Pipeline
from streetdiff.engine.progress import warn
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.learn.datasets import read_datasets
from streetdiff.learn.labels import LabelSettings, read_mask
from streetdiff.panel.gates import Gates
from streetdiff.panel.pairs import SIDES, Pair, read_pairs
from streetdiff.panel.tables import Column, TableSource, read_table
from streetdiff.places.pairing import pair_up, read_panel
from streetdiff.results import RunLog
from streetdiff.runs.readings import ask_about
from streetdiff.stats.accuracy import against_labels, wilson
from streetdiff.vlm.change import CHANGE_PROMPTS, require_two_images
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score
from streetdiff.wording import count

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
_PATH = Column("path", "path", ("file", "filename", "image", "photo"), required=True, filled=True)


def read_ratings(
    source: TableSource,
    rated: Mapping[str, str] | None,
    dimensions: list[str],
    encoding: str | None,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """A row of mean ratings for each path, and the dimension that each column rates."""
    named = [Column(column, "number", required=True) for column in rated or ()]
    table = read_table(source, [_PATH, *named], encoding=encoding)
    rated = dict(rated or match_columns(table.rows, dimensions))
    if not rated:
        raise InputError(
            f"{table.name} has no column named after a dimension ({', '.join(dimensions)}). "
            "Say which is which, as in --rated COLUMN=safe."
        )
    if unknown := [name for name in rated.values() if name not in dimensions]:
        raise InputError(f"--rated: {unknown[0]} is not one of {', '.join(dimensions)}.")
    values = pd.DataFrame({column: table.read(Column(column, "number")) for column in rated})
    paths = table.rows["path"].map(lambda path: str(Path(path)))
    people = values.groupby(paths, sort=False).mean().dropna(how="all")
    if people.empty:
        raise InputError(f"{table.name}: every cell of {', '.join(rated)} is blank.")
    return people, rated


def read_scores(vlm: Vlm, paths: Iterable[str], log: RunLog) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The scores and the evidence for them, each with a row per photograph that was scored."""
    pictures = [PhotoFile(Path(path)) for path in paths]
    said = {done.item.name: done.value for done in log.kept(score(vlm, pictures))}
    index = pd.Index([one.name for one in pictures if one.name in said], name="path")
    dimensions = list(vlm.instrument.dimensions)
    return (
        pd.DataFrame([said[path].scores for path in index], index, dimensions, dtype=float),
        pd.DataFrame([said[path].evidence for path in index], index, dimensions),
    )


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


# The three change prompts, on pairs whose answer is known


def ask_each_prompt(
    vlm: Vlm, pairs: Mapping[str, Pair], labels: pd.DataFrame, store: Store, log: RunLog
) -> pd.DataFrame:
    """A row for each labelled pair and prompt: the model's verdict, beside the label."""
    try:
        require_two_images(vlm)
    except RunStoppedError as error:
        vlm.limiter.stop(str(error))
    before, after = (
        statistics_of({name: getattr(one, side).picture for name, one in pairs.items()}, store, log)
        for side in SIDES
    )
    labels = labels[labels.index.isin(before.index) & labels.index.isin(after.index)]
    labels = labels.assign(acquisition_difference=_acquisition_difference(before, after))
    readable = [pairs[name] for name in labels.index]
    answers = [
        ask_about(readable, vlm, store, log, prompt=prompt).assign(prompt=prompt)
        for prompt in CHANGE_PROMPTS
    ]
    verdicts = pd.concat(answers, ignore_index=True).join(labels, on="id")
    return verdicts.set_axis(verdicts.columns.str.removeprefix("vlm_"), axis=1)


def prompt_scores(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The paper's Table 1, from a row for each pair and prompt."""
    return pd.DataFrame(
        {"prompt": prompt, **against_labels(verdicts[verdicts["prompt"] == prompt])}
        for prompt in CHANGE_PROMPTS
    )


def _acquisition_difference(before: pd.DataFrame, after: pd.DataFrame) -> pd.Series:
    """How differently each pair was taken: the RMS gap in the image statistics, in their SDs."""
    spread = pd.concat([before, after]).std().round(6)  # Less is rounding error.
    return (((after - before) / spread.where(spread > 0)) ** 2).mean(axis=1) ** 0.5


def false_positives(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Those of the strictest prompt, by the sum of their ranks in acquisition and in interval."""
    rows = verdicts[verdicts["prompt"] == CHANGE_PROMPTS[-1]]
    rows = rows[(rows["verdict"] == "changed") & ~rows["changed"].astype(bool)]
    keys = ["acquisition_difference", "interval_days"]
    rows = rows.assign(rank=rows[keys].rank(na_option="bottom").sum(axis=1))
    return rows.sort_values(["rank", *keys])[["id", *keys, "kinds", "evidence"]]


_DATES = ("before_date", "after_date")
_COLUMNS = (
    *map(Column, ("id", "before", "after", "mask", "path")),
    Column("changed", "flag", ("change_point", "change", "label")),
    *(Column(name, "date") for name in _DATES),
)


def known_pairs(
    source: TableSource,
    store: Store,
    log: RunLog,
    *,
    day_first: bool | None = None,
    encoding: str | None = None,
) -> tuple[dict[str, Pair], pd.DataFrame]:
    """The pairs by id, and on that index their `changed` and `interval_days`."""
    table = read_table(source, _COLUMNS, day_first=day_first, encoding=encoding)
    rows = table.rows
    if "changed" not in rows and "mask" not in rows:
        raise InputError(
            f"{table.name} has no labels. Give id,before,after and either changed (1 or 0) or "
            "mask, or a frames table with change_point."
        )
    if "before" not in rows and "id" not in rows:
        pairs, rows = _from_frames(source, store, log, day_first, encoding)
    else:
        pairs = read_pairs(source, encoding=encoding)
        if "changed" not in rows:
            rows = rows.assign(changed=_from_masks(source, log, encoding))
    dates = rows.reindex(columns=_DATES).astype("datetime64[s]")
    rows = rows.assign(interval_days=(dates["after_date"] - dates["before_date"]).dt.days.abs())
    labels = rows.dropna(subset="changed").set_index("id")[["changed", "interval_days"]]
    if labels.empty:
        raise InputError(f"{table.name}: no pair has a label.")
    if unlabelled := len(rows) - len(labels):
        warn(f"Leaving out {count(unlabelled, 'pair')} with no label.")
    known = {pair.id: pair for pair in pairs if pair.id in labels.index}
    return known, labels.astype({"changed": bool})


def _from_masks(source: TableSource, log: RunLog, encoding: str | None) -> list[bool | None]:
    labels: list[bool | None] = []
    for one in read_datasets([source], LabelSettings(), encoding=encoding):
        try:
            masks = (read_mask(path, one.encoding) for path in one.masks)
            labels.append(any((mask == MaskClass.OBJECT).any() for mask in masks))
        except ItemError as error:
            log.fail(one.id, str(error))
            labels.append(None)
    return labels


def _from_frames(
    source: TableSource, store: Store, log: RunLog, day_first: bool | None, encoding: str | None
) -> tuple[list[Pair], pd.DataFrame]:
    """A pair changed if any visit after its first month, up to its second, is a change point."""
    pairing = pair_up(read_panel(source, day_first=day_first, encoding=encoding), Gates(), store)
    log.extend(pairing.failures)
    if pairing.table.empty:
        raise InputError(pairing.why_no_pair())
    visits = pairing.frames.reindex(columns=["standpoint", "date", "change_point"])
    spans = pairing.table[["id", "standpoint", *_DATES]].merge(visits)
    first, last, month = (spans[name].to_numpy("datetime64[M]") for name in (*_DATES, "date"))
    within = spans[(first < month) & (month <= last)]
    changed = within["change_point"].astype("Float64").groupby(within["id"]).max()
    return pairing.pairs, pairing.table.assign(changed=pairing.table["id"].map(changed))


# The same pairs, with their photographs swapped


def in_both_orders(pairs: Sequence[Pair], pipeline: Pipeline) -> pd.DataFrame:
    """A row for each pair that was answered both ways: its `verdict`, and its `swapped_verdict`."""
    swapped = [
        replace(one, id=f"{one.id} / swapped", before=one.after, after=one.before) for one in pairs
    ]
    said = {}
    for draft in pipeline.run([*chain(*zip(pairs, swapped, strict=True))]):
        if not draft.problem:
            comparison = draft.reprojected()
            said[draft.pair.id] = comparison.verdict, comparison.reason
    rows = [
        (one.id, *said[one.id], *said[twin.id])
        for one, twin in zip(pairs, swapped, strict=True)
        if one.id in said and twin.id in said
    ]
    return pd.DataFrame(
        rows, columns=["id", "verdict", "reason", "swapped_verdict", "swapped_reason"]
    )


def swap_counts(verdicts: pd.DataFrame) -> pd.DataFrame:
    """One row. A `reversed` pair is `changed` in one order and `unchanged` in the other."""
    both = verdicts[["verdict", "swapped_verdict"]]
    differs = both["verdict"] != both["swapped_verdict"]
    opposite = differs & (both != "cannot_tell").all(axis="columns")
    low, high = wilson(int(differs.sum()), len(both))
    counts = {"pairs": len(both), "different": differs.sum(), "reversed": opposite.sum()}
    return pd.DataFrame([counts | {"rate": differs.mean(), "ci_low": low, "ci_high": high}])
