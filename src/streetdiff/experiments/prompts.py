"""The three change prompts, set against pairs whose answer is known."""

import pandas as pd

from streetdiff.stats.alarms import against_labels
from streetdiff.vlm.change import CHANGE_PROMPTS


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
