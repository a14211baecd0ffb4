"""The pages of `sweep` and `ablate`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from streetdiff.report import style
from streetdiff.report.page import Figure, Page, Part, Section, Table
from streetdiff.report.pairs import failures_section
from streetdiff.report.wording import count, spaced

_RULE = "Scores are means of per-image scores, over the pairs with change."
_NO_F1 = "Nothing changed in any of the pairs, so there is no F1: see the false alarms."


def sweep_page(
    table: pd.DataFrame, pairs: int, split: str, failures: Sequence[tuple[str, str]]
) -> Page:
    plain, swept = table.iloc[0], table.iloc[1:]
    caption = "Each matching keeps the segments that have more than its overlap in the first mask."
    finding = _NO_F1
    parts: list[Part] = [Table(table, caption, 3)]
    if pd.notna(plain["f1"]):
        best = swept.loc[swept["f1"].idxmax()]
        options = best[["geometric_overlap", "semantic_overlap"]].dropna().items()
        flags = " ".join(f"--{name.replace('_', '-')} {value:g}" for name, value in options)
        finding = (
            f"On {count(pairs, f'{split} pair')}, mean per-image F1 is {plain['f1']:.3f} without "
            f"matching, and at best {best['f1']:.3f} with it ({flags})."
        )
        parts.insert(0, _sweeps(swept, plain["f1"]))
    return Page(
        "Threshold sweeps", finding, [Section("Scores", parts), *failures_section(failures)]
    )


def ablation_page(
    steps: pd.DataFrame, language: pd.DataFrame, split: str, failures: Sequence[tuple[str, str]]
) -> Page:
    f1 = steps.groupby("method", sort=False)["f1"].mean().dropna()
    finding = _NO_F1
    if len(f1) > 1:
        best = f1.iloc[1:].idxmax()
        finding = (
            f"On {split} pairs, mean per-image F1 is {f1.iloc[0]:.3f} for {f1.index[0]} alone. "
            f"The best addition, {best.partition(' + ')[2]}, gives {f1[best]:.3f}."
        )
    caption = "Each step on the same pairs. Intervals are 95%, from resampling them."
    sections = [Section("Step by step", _compared(steps, "steps", caption))]
    if len(language):
        caption = f"The two models' own masks, on all the {split} pairs of each set."
        sections.append(Section("Language, by data set", _compared(language, "language", caption)))
    return Page("Ablation", finding, [*sections, *failures_section(failures)])


def _sweeps(swept: pd.DataFrame, plain_f1: float) -> Figure:
    groups = swept.groupby("sweep", sort=False)
    with style.drawing(height_in=2.8) as figure:
        panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
        for axes, (kind, rows) in zip(panels, groups, strict=True):
            for measure in ("precision", "recall", "f1"):
                axes.plot(rows[f"{kind}_overlap"], rows[measure], marker="o", label=measure)
            axes.axhline(plain_f1, color=style.GREY, linestyle="--", label="f1 without matching")
            axes.set(title=f"{kind} overlap".capitalize(), ylim=(0, 1.03))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return Figure.of("sweep", figure, _RULE)


def _compared(table: pd.DataFrame, name: str, caption: str) -> list[Part]:
    table = table.assign(method=table["method"].map(spaced))
    rows = table.dropna(subset="f1").sort_values("set", kind="stable")
    if rows.empty:
        return [Table(table, caption, 3)]
    several = rows["set"].nunique() > 1
    with style.drawing(height_in=0.8 + 0.28 * len(rows)) as figure:
        axes, places = figure.subplots(), np.arange(len(rows))
        axes.hlines(places, rows["f1_ci_low"], rows["f1_ci_high"], color=style.GREY)
        axes.plot(rows["f1"], places, "o")
        axes.set_yticks(places, rows["set"] + ": " + rows["method"] if several else rows["method"])
        axes.set(xlabel="mean per-image F1", xlim=(0, 1.02), ylim=(len(rows) - 0.5, -0.5))
    return [Figure.of(name, figure, caption), Table(table, _RULE, 3)]
