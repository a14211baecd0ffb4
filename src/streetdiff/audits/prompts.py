"""The three change prompts, set against pairs whose answer is known."""

import pandas as pd

from streetdiff.detect.detection import MaskClass
from streetdiff.engine.progress import warn
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.learn.datasets import read_datasets
from streetdiff.learn.labels import LabelSettings, read_mask
from streetdiff.panel.gates import Gates
from streetdiff.panel.pairs import Pair, read_pairs
from streetdiff.panel.tables import Column, TableSource, read_table
from streetdiff.places.pairing import pair_up, read_panel
from streetdiff.results import RunLog
from streetdiff.stats.rates import against_labels
from streetdiff.vlm.change import CHANGE_PROMPTS
from streetdiff.wording import count


def prompt_scores(verdicts: pd.DataFrame) -> pd.DataFrame:
    """The paper's Table 1, from a row for each pair and prompt."""
    return pd.DataFrame(
        {"prompt": prompt, **against_labels(verdicts[verdicts["prompt"] == prompt])}
        for prompt in CHANGE_PROMPTS
    )


def acquisition_difference(before: pd.DataFrame, after: pd.DataFrame) -> pd.Series:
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
