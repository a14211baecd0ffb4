"""The reports on a VLM itself: `audit noise`, `prompts` and `validity`."""

import math
from collections.abc import Mapping, Sequence

import pandas as pd

from streetdiff.audits.noise import BETWEEN, ORDERS, OVERALL, QUALITIES
from streetdiff.audits.validity import FEWEST_PHOTOGRAPHS, USEFUL_RHO
from streetdiff.panel.pairs import Pair
from streetdiff.publishing import style
from streetdiff.publishing.audits import charts
from streetdiff.publishing.audits.parts import (
    NOTHING_MEASURED,
    PHOTO_SIDE,
    chart,
    few_photographs,
    table,
)
from streetdiff.publishing.page import (
    Bullets,
    Card,
    Figure,
    Gallery,
    Note,
    Page,
    Paragraph,
    Part,
    Photo,
    Section,
    Table,
)
from streetdiff.publishing.reliability.charts import height_for
from streetdiff.wording import cell, count, listed, signed, spaced

NOISE_TITLE = "Noise audit"


def noise_page(model: str, ladder: pd.DataFrame, block: pd.DataFrame) -> Page:
    overall = ladder[ladder["dimension"] == OVERALL]
    *rungs, between = overall.itertuples()
    measured = [rung for rung in rungs if pd.isna(rung.reason)]
    if not measured:
        return Page(NOISE_TITLE, NOTHING_MEASURED, [])
    moves = listed(f"{rung.difference:.2f} ({_lowered(rung.rung)})" for rung in measured)
    finding = f"On the same photograph, a score of {model} moves by {moves} points on average"
    if between.difference > 0:
        finding += f", where two different photographs differ by {between.difference:.2f}"
    lead: list[Part] = [
        Note(f"{rung.rung} cannot apply: {rung.reason}.", "neutral")
        for rung in rungs
        if pd.notna(rung.reason)
    ]
    figure = chart(
        "ladder",
        height_for(ladder["dimension"].nunique()),
        lambda figure: charts.ladder(figure, ladder),
        f"Each rung with its 95% interval. The pale track is the yardstick: {BETWEEN.lower()}.",
    )
    method = (
        "A repeat is the same request, really sent again. The JPEG rung compares qualities "
        f"{QUALITIES[0]} and {QUALITIES[1]}. Photographs take turns at {ORDERS} random orders of "
        "the questions. The yardstick is the mean difference between two of these photographs."
    )
    parts: list[Part] = [
        figure,
        table(overall.drop(columns="dimension"), decimals=3),
        Paragraph(method),
        table(ladder.drop(columns="reason"), "Every rung by dimension", folded=True, decimals=3),
    ]
    sections = [Section("The ladder", parts), *_block_section(block)]
    return Page(
        NOISE_TITLE, f"{finding}.", sections, [*lead, *few_photographs(between.photographs)]
    )


def _lowered(name: str) -> str:
    return name if name[:2].isupper() else name.lower()


def _block_section(block: pd.DataFrame) -> list[Section]:
    overall = block.iloc[0]
    if not overall["photographs"]:
        return []
    text = (
        "Telling the model to judge the place and not the photograph moves a score by "
        f"{overall['difference']:.2f} points on average, and the mean score by "
        f"{signed(overall['shift'])}, so scores from the two prompts must not be pooled."
    )
    if not overall["difference"]:
        text = "Telling the model to judge the place and not the photograph changed no score."
    elif pd.notna(overall["jpeg_ci_low"]):
        lower, higher = overall["jpeg_ci_high"] < 0, overall["jpeg_ci_low"] > 0
        effect = "lowers" if lower else "raises" if higher else "has no clear effect on"
        text += f" The block {effect} the JPEG rung."
    caption = (
        "With the block, less without it. A positive shift is a better-looking street; the JPEG "
        "change is that of the JPEG rung."
    )
    parts: list[Part] = [
        Paragraph(text),
        table(block.drop(columns="photographs"), caption, decimals=3),
    ]
    return [Section("The artefact block", parts)]


PROMPTS_TITLE = "Prompt audit"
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
        return Page(PROMPTS_TITLE, NOTHING_MEASURED, [])
    scores = scores.assign(prompt=scores["prompt"].map(_PROMPTS))
    fullest = scores.loc[scores["pairs"].idxmax()]
    labelled = (fullest["true_positives"] + fullest["false_negatives"]) / fullest["pairs"]
    undecided = scores["cannot_tell"] / (scores["pairs"] + scores["cannot_tell"])
    scores.insert(list(scores).index("cannot_tell") + 1, "cannot_tell_share", undecided)
    rates = listed(
        f"{one.report_rate:.0%} ({one.prompt}; {one.cannot_tell_share:.0%} cannot tell)"
        for one in scores.itertuples()
    )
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
    return Page(PROMPTS_TITLE, finding, sections)


def _gallery(false_positives: pd.DataFrame, pairs: Mapping[str, Pair]) -> Section:
    cards = []
    for one in false_positives.head(SHOWN).itertuples():
        sides = {"before": pairs[one.id].before, "after": pairs[one.id].after}
        photos = [Photo.of(s.picture, n, longest_side=PHOTO_SIDE) for n, s in sides.items()]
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


_PANELS_PER_ROW = 3
_SAID = {
    "agrees": "agree with",
    "related": "are related, perhaps weakly, to",
    "cannot_tell": "can be neither tied to nor ruled out against",
    "fails": "fail to follow",
    "constant": "are constant, and so say nothing of",
}


def finding(model: str, agreement: pd.DataFrame) -> str:
    if agreement["n"].max() < FEWEST_PHOTOGRAPHS:
        return (
            f"Too few rated photographs were scored to judge {model}: "
            f"{agreement['n'].max()}, where at least {FEWEST_PHOTOGRAPHS} are needed."
        )
    clauses = []
    for verdict, said in _SAID.items():
        rows = agreement[agreement["verdict"] == verdict]
        if len(rows):
            clauses.append(f"{said} {listed(map(_with_rho, rows.to_dict('records')))}")
    return f"The scores of {model} {'; they '.join(clauses)}."


def validity_page(
    model: str,
    scores: pd.DataFrame,
    ratings: pd.DataFrame,
    agreement: pd.DataFrame,
    humans: pd.DataFrame,
    *,
    cautions: Sequence[str],
    failures: Sequence[str],
) -> Page:
    results: list[Part] = [
        Table(agreement.assign(verdict=agreement["verdict"].map(spaced))),
        Paragraph(
            f"A dimension agrees if its whole 95% interval is above {USEFUL_RHO}, fails if it is "
            "all below, and is related if it merely excludes zero. The rival is the other "
            "dimension that follows the same ratings best. A rival that does as well means that "
            "the model gives one general impression under several names."
        ),
    ]
    if len(scores):
        results.insert(0, _scatter(scores, ratings, agreement))
    if unrated := [spaced(name) for name in scores if name not in set(agreement["dimension"])]:
        results.append(Paragraph(f"The table has no ratings for {listed(unrated)}."))
    sections = [Section("Scores against ratings", results)]
    if len(humans):
        caption = "How well two sets of ratings agree with each other, on the same photographs."
        sections.append(Section("People against people", [Table(humans, caption)]))
    if failures:
        title = f"{count(len(failures), 'photograph')} without a score"
        sections.append(Section(title, [Bullets(failures)]))
    lead = [Note(caution) for caution in cautions]
    return Page("Validity audit", finding(model, agreement), sections, lead)


def _with_rho(row: dict[str, str | float]) -> str:
    if pd.isna(row["ci_low"]):
        return str(row["ratings"])
    rho, low, high = (cell(row[name], name, 2) for name in ("spearman", "ci_low", "ci_high"))
    return f"{row['ratings']} (Spearman {rho}, 95% interval {low} to {high})"


def _scatter(scores: pd.DataFrame, ratings: pd.DataFrame, agreement: pd.DataFrame) -> Figure:
    columns = min(len(agreement), _PANELS_PER_ROW)
    rows = math.ceil(len(agreement) / columns)
    with style.drawing(height_in=2.7 * rows) as figure:
        for number, row in enumerate(agreement.itertuples(), start=1):
            axes = figure.add_subplot(rows, columns, number)
            people = ratings.loc[scores.index, row.ratings]
            axes.scatter(people, scores[row.dimension], s=14, alpha=0.6, linewidths=0)
            axes.set(xlabel=row.ratings, ylabel="model's score", ylim=(-0.4, 10.4))
            rho = "" if math.isnan(row.spearman) else f": Spearman {row.spearman:z.2f}"
            axes.set_title(f"{spaced(row.dimension)}{rho}")
    return Figure.of("validity", figure, "Each point is one photograph.")
