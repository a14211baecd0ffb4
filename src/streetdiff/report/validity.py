"""The report of `audit validity`."""

import math
from collections.abc import Sequence

import pandas as pd

from streetdiff.experiments.validity import FEWEST_PHOTOGRAPHS, USEFUL_RHO
from streetdiff.report import style
from streetdiff.report.page import Bullets, Figure, Note, Page, Paragraph, Part, Section, Table
from streetdiff.report.wording import cell, count, listed, spaced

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
