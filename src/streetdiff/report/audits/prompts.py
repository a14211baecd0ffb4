"""The report of `audit prompts`."""

from collections.abc import Mapping

import pandas as pd

from streetdiff.panel.pairs import Pair
from streetdiff.report.audits import charts
from streetdiff.report.audits.parts import NOTHING_MEASURED, PHOTO_SIDE, chart, table
from streetdiff.report.page import Card, Gallery, Page, Paragraph, Part, Photo, Section
from streetdiff.report.wording import cell, count, listed

TITLE = "Prompt audit"
SHOWN = 6

_PROMPTS = {
    "task": "task alone",
    "artefacts": "artefact block",
    "threshold": "threshold too",
}
_INITIALS = {
    "true_positives": "TP",
    "false_positives": "FP",
    "true_negatives": "TN",
    "false_negatives": "FN",
}
_RATES = ("report_rate", "precision", "recall", "specificity")


def prompts_page(
    model: str, scores: pd.DataFrame, false_positives: pd.DataFrame, pairs: Mapping[str, Pair]
) -> Page:
    scores = scores[scores["pairs"] > 0]
    if scores.empty:
        return Page(TITLE, NOTHING_MEASURED, [])
    scores = scores.assign(prompt=scores["prompt"].map(_PROMPTS))
    fullest = scores.loc[scores["pairs"].idxmax()]
    labelled = (fullest["true_positives"] + fullest["false_negatives"]) / fullest["pairs"]
    rates = listed(f"{one.report_rate:.0%} ({one.prompt})" for one in scores.itertuples())
    finding = (
        f"Of {count(fullest['pairs'], 'pair')}, {labelled:.0%} are labelled as changed, and "
        f"{model} reports change in {rates}."
    )
    counts = scores.loc[:, ~scores.columns.str.endswith(("_low", "_high"))]
    ends = pd.concat(
        scores[[name, f"{name}_low", f"{name}_high"]]
        .set_axis(["value", "ci_low", "ci_high"], axis=1)
        .assign(row=name, series=scores["prompt"])
        for name in _RATES
    ).reset_index(drop=True)
    parts: list[Part] = [
        chart(
            "prompts",
            3.6,
            lambda figure: charts.rates(figure.subplots(), ends, "Against the labels"),
            "With Wilson's 95% intervals, which treat pairs as independent. Each prompt adds one "
            "block to the one before: artefacts to disregard, then a threshold for change.",
        ),
        table(
            counts.rename(columns=_INITIALS), "True and false positives and negatives", decimals=3
        ),
    ]
    sections = [Section("The three prompts", parts)]
    if len(false_positives):
        sections.append(_gallery(false_positives, pairs))
    return Page(TITLE, finding, sections)


def _gallery(false_positives: pd.DataFrame, pairs: Mapping[str, Pair]) -> Section:
    cards = []
    for one in false_positives.head(SHOWN).itertuples():
        sides = {"before": pairs[one.id].before, "after": pairs[one.id].after}
        photos = [Photo.of(s.picture.load(), n, longest_side=PHOTO_SIDE) for n, s in sides.items()]
        facts = f"Acquisition difference {cell(one.acquisition_difference, '', 2)}"
        if pd.notna(one.interval_days):
            facts += f", {count(round(one.interval_days), 'day')} apart"
        cards.append(Card(one.id, photos, caption=f"{facts}. The model wrote: {one.evidence}"))
    text = (
        "These pairs are labelled unchanged, and even the strictest prompt calls them changed. "
        "They are those taken most alike and closest in time, so the photograph is least likely to "
        "be the cause. A real change here means that the labels draw the line elsewhere."
    )
    parts: list[Part] = [
        Paragraph(text),
        Gallery(cards),
        table(false_positives, "All of them", folded=True),
    ]
    return Section("False positives", parts)
