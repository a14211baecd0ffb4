"""What a report says about an update plan for a place-recognition database."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from streetdiff.engine.paths import short_names
from streetdiff.places.upkeep import ALL, DEPTHS, Action
from streetdiff.publishing import style
from streetdiff.publishing.page import ChangeList, Figure, Note, Part, Section, Table
from streetdiff.wording import count

NEVER, PLANNED, EVERYTHING = "never update", "this plan", "keep everything"

_COLOURS = {NEVER: style.GREY, PLANNED: style.RED, EVERYTHING: style.BLUE}


def finding(plan: pd.DataFrame, sizes: Mapping[str, int]) -> str:
    replace, add = (int((plan["action"] == one).sum()) for one in (Action.REPLACE, Action.ADD))
    return (
        f"Replace {replace:,} of {count(sizes[NEVER], 'photograph')} and add {add:,}. The database "
        f"then holds {sizes[PLANNED]:,}, against {sizes[EVERYTHING]:,} if everything were kept."
    )


def recall_finding(recall: pd.DataFrame) -> str:
    first = recall[(recall["gap"] == ALL) & (recall["k"] == 1)].set_index("policy")
    plan = first.loc[PLANNED]
    return (
        f"The right place comes first for {plan['recall']:.0%} of "
        f"{count(int(plan['queries']), 'query', 'queries')} (95% interval {plan['ci_low']:.0%} to "
        f"{plan['ci_high']:.0%}), against {first['recall'][NEVER]:.0%} without updating and "
        f"{first['recall'][EVERYTHING]:.0%} with everything kept."
    )


def plan_section(plan: pd.DataFrame) -> Section:
    names = {side: plan[side].map(short_names(plan[side].dropna())) for side in ("old", "new")}
    rows = plan[["action", "old", "new", "reason", "pair"]].assign(**names)
    caption = "No file was touched. The plan is in plan.csv, and what it leaves in database.csv."
    return Section("The plan", [ChangeList(rows, caption, key="pair", filters=["action"])])


def recall_section(recall: pd.DataFrame | None, sizes: Mapping[str, int]) -> Section:
    held = pd.DataFrame({"policy": list(sizes), "photographs": list(sizes.values())})
    parts: list[Part] = [Table(held, "The size of the database under each policy.")]
    if recall is None:
        text = "To measure recall, give --queries: other photographs, with their places."
        return Section("Size", [*parts, Note(text, "neutral")])
    wide = recall.pivot_table("recall", ["gap", "queries", "policy"], "k", sort=False)
    wide = wide.rename(columns="recall at {}".format).reset_index()
    caption = "The intervals are in tables/recall.csv."
    return Section("Size and recall", [_figure(recall), *parts, Table(wide, caption)])


def _figure(recall: pd.DataFrame) -> Figure:
    gaps = list(recall["gap"].unique())
    with style.drawing(height_in=2.9) as figure:
        panels = figure.subplots(1, len(DEPTHS), sharey=True)
        for axes, depth in zip(panels, DEPTHS, strict=True):
            for shift, (policy, colour) in enumerate(_COLOURS.items(), start=-1):
                rows = recall[(recall["policy"] == policy) & (recall["k"] == depth)]
                across = np.arange(len(gaps)) + 0.2 * shift
                axes.vlines(across, rows["ci_low"], rows["ci_high"], colour, linewidth=0.8)
                axes.plot(across, rows["recall"], "o", color=colour, markersize=4, label=policy)
            axes.set(title=f"Recall at {depth}", ylim=(-0.03, 1.03), xlim=(-0.6, len(gaps) - 0.4))
            axes.set_xticks(range(len(gaps)), gaps, rotation=45, ha="right")
            axes.grid(axis="y")
        figure.legend(*panels[0].get_legend_handles_labels(), ncols=3, loc="outside upper right")
    caption = (
        "The share of queries with the right place among the first results, by the time since the "
        "old database saw that place. Bars are 95% intervals. Retrieval is by pooled DINOv2 "
        "features: another system will give other figures."
    )
    return Figure.of("recall", figure, caption)
