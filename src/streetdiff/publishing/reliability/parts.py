"""How the sections of an analysis make their figures and tables."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeAlias

import matplotlib.figure
import pandas as pd

from streetdiff.panel.scores import FLIPPED, as_reported, change_in_words
from streetdiff.publishing import style
from streetdiff.publishing.page import Figure, Part, Table
from streetdiff.stats.analysis import Analysis
from streetdiff.wording import decimals_to_show, with_interval

P = ParamSpec("P")

ESTIMATE = ["estimate", "ci_low", "ci_high", "p_holm", "transitions", "reason"]
_HEADINGS = {
    "ci_low": "95% from",
    "ci_high": "to",
    "p_holm": "p (Holm)",
    "p_adjusted": "p (adjusted)",
    "icc": "ICC",
    "r2": "R²",
    "f": "F",
    "se": "SE",
    "reason": "why undefined",
}


@dataclass(frozen=True)
class Chart:
    """A figure for the page, which can also be saved for print."""

    figure: Figure
    drawing: matplotlib.figure.Figure
    on_page: bool = True

    def pdf(self) -> bytes:
        buffer = io.BytesIO()
        self.drawing.set_layout_engine("none")  # It was laid out for the page.
        with style.applied():
            self.drawing.savefig(buffer, format="pdf", metadata={"CreationDate": None})
        return buffer.getvalue()


Piece: TypeAlias = Part | Chart


def chart(
    name: str,
    height_in: float,
    caption: str,
    draw: Callable[Concatenate[matplotlib.figure.Figure, P], None],
    *args: P.args,
    **kwargs: P.kwargs,
) -> Chart:
    with style.drawing(height_in) as figure:
        draw(figure, *args, **kwargs)
    return Chart(Figure.of(name, figure, caption), figure)


def table(
    analysis: Analysis, rows: pd.DataFrame, caption: str, *, folded: bool = True, decimals: int = 2
) -> Table:
    rows = rows.dropna(axis=1, how="all")
    if "dimension" in rows:
        labels = {name: label(analysis, name) for name in analysis.panel.dimensions}
        rows = rows.assign(dimension=rows["dimension"].map(lambda name: labels.get(name, name)))
    rows = rows.fillna({name: "" for name in ("reason", "change") if name in rows})
    decimals += max(map(analysis.panel.decimals, analysis.panel.dimensions)) - 2
    decimals = decimals_to_show(rows.filter(regex="^se(_|$)").min().min(), decimals)
    if "ci_low" in rows:
        decimals = decimals_to_show((rows["ci_high"] - rows["ci_low"]).min() / 2, decimals)
    return Table(rows.rename(columns=_HEADINGS), caption, decimals, folded)


def estimate(analysis: Analysis, row: Any, label: str = "") -> str:
    """A row's estimate and interval. That of a reversed dimension also says what it means."""
    decimals = analysis.panel.decimals(row.dimension)
    text = with_interval(row.estimate, row.ci_low, row.ci_high, decimals, label)
    if row.dimension in FLIPPED and row.ci_low * row.ci_high > 0:
        return f"{text.removesuffix(')')}: {change_in_words(row.dimension, row.estimate)})"
    return text


def label(analysis: Analysis, dimension: str) -> str:
    """A dimension's name in a table, with any scale of its own."""
    low, high = scale = analysis.panel.scales[dimension]
    own = f" ({low:g} to {high:g})" * (scale != analysis.panel.scale)
    return as_reported(dimension) + own + " †" * (dimension in analysis.failing)
