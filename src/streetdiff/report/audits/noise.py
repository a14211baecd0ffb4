"""The report of `audit noise`."""

import pandas as pd

from streetdiff.experiments.noise_floor import BETWEEN, ORDERS, OVERALL, QUALITIES
from streetdiff.report.audits import charts
from streetdiff.report.audits.parts import NOTHING_MEASURED, chart, few_photographs, table
from streetdiff.report.page import Note, Page, Paragraph, Part, Section
from streetdiff.report.reliability.charts import height_for
from streetdiff.report.wording import listed, signed

TITLE = "Noise audit"


def noise_page(model: str, ladder: pd.DataFrame, block: pd.DataFrame) -> Page:
    overall = ladder[ladder["dimension"] == OVERALL]
    *rungs, between = overall.itertuples()
    measured = [rung for rung in rungs if pd.isna(rung.reason)]
    if not measured:
        return Page(TITLE, NOTHING_MEASURED, [])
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
    return Page(TITLE, f"{finding}.", sections, [*lead, *few_photographs(between.photographs)])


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
