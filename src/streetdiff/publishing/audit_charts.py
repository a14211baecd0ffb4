"""The audits' figures."""

import math
import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import PercentFormatter

from streetdiff.audits.noise import BETWEEN, OVERALL
from streetdiff.audits.perturbation import PAPER_FOG_BETA
from streetdiff.imagery.perturbations import FAMILIES
from streetdiff.panel.scores import as_reported
from streetdiff.publishing.page import Figure
from streetdiff.publishing.style import BLUE, GREY, INK, PALE, RED, drawing, height_for, short
from streetdiff.stats.regression import ALPHA
from streetdiff.wording import signed, spaced

_PANELS_PER_ROW = 4
_SCATTERS_PER_ROW = 3
_RATES = ("report_rate", "precision", "recall", "specificity")
_DIVERGING = LinearSegmentedColormap.from_list("shift", [RED, "white", BLUE]).with_extremes(
    bad=PALE
)
_MARKERS = "osD^v"


def ladder(rungs: pd.DataFrame) -> Figure:
    """Each rung in a track as wide as the yardstick, and then dimension by dimension."""
    with drawing(height_for(rungs["dimension"].nunique())) as figure:
        whole, each = figure.subplots(1, 2)
        overall = rungs[rungs["dimension"] == OVERALL]
        rows = np.arange(len(overall))
        track = np.nan_to_num(overall["difference"].iloc[-1]) * overall["reason"].isna()
        whole.barh(rows, track, 0.7, color=PALE)
        colours = [
            GREY if name == BETWEEN else f"C{row}" for row, name in enumerate(overall["rung"])
        ]
        whole.barh(rows, overall["difference"].fillna(0), 0.45, color=colours)
        whole.hlines(rows, overall["ci_low"], overall["ci_high"], INK, lw=1)
        for row, rung in enumerate(overall.itertuples()):
            size = "cannot\napply" if pd.notna(rung.reason) else f"{rung.difference:.2f}"
            _in_gutter(whole, row, size + ("" if pd.isna(rung.share) else f"\n{rung.share:.0%}"))
        _label_rows(whole, [textwrap.fill(name, 14) for name in overall["rung"]])
        whole.set(title="All dimensions", xlabel="Mean absolute difference", xlim=(0, None))

        by_rung = rungs[rungs["dimension"] != OVERALL].groupby("rung", sort=False)
        for (name, own), colour, marker in zip(by_rung, colours, _MARKERS, strict=False):
            if name == BETWEEN:
                each.barh(range(len(own)), own["difference"].fillna(0), 0.7, color=PALE)
                _label_rows(each, [short(spaced(dimension)) for dimension in own["dimension"]])
            elif own["reason"].isna().all():
                each.plot(
                    own["difference"],
                    range(len(own)),
                    marker,
                    c=colour,
                    ms=4,
                    label=name,
                    clip_on=False,
                )
        each.set(title="By dimension", xlabel="Mean absolute difference", xlim=(0, None))
        figure.legend(loc="outside lower right", ncols=3)
    return Figure.of("ladder", figure)


def surface(peaks: pd.DataFrame, number: int) -> Figure:
    """Family against dimension, the largest response first, with a dot on each cell that counts."""
    scaled = peaks["shift_sd"].notna().any()
    column, unit = ("shift_sd", "SDs between photographs") if scaled else ("shift", "points")
    with drawing(height_for(peaks["family"].nunique()) + 0.6) as figure:
        dimensions = peaks["dimension"].unique()
        grid = peaks.pivot(index=["family", "level"], columns="dimension", values=column)[
            dimensions
        ]
        sizes = grid.abs().mean(axis=1).sort_values(ascending=False)
        names = [f"{spaced(family)} {level:g}" for family, level in sizes.index]
        cells = grid.loc[sizes.index].set_axis(names).rename(columns=as_reported)
        axes = _heatmap(figure, cells, f"Shift ({unit})")
        for row, size in enumerate(sizes):
            _in_gutter(axes, row, f"{size:.2f}")
        for cell in peaks[peaks["counts"].fillna(False)].itertuples():
            row = sizes.index.get_loc((cell.family, cell.level))
            axes.plot(
                list(dimensions).index(cell.dimension), row, "o", color=INK, mec="white", ms=5
            )
    return Figure.of(_numbered("response", number), figure)


def dose_curves(doses: pd.DataFrame, floor: pd.Series, number: int) -> Figure:
    """A panel per family. Its most affected dimension has an interval, and the others are faint."""
    with drawing(0.5 + 1.7 * _panel_rows(doses["family"].nunique())) as figure:
        families = doses.groupby("family", sort=False)
        panels = _panels(figure, len(families), sharey=True)
        for axes, (family, own) in zip(panels, families, strict=False):
            most = own["shift"].abs().groupby(own["dimension"]).mean().idxmax()
            neutral = FAMILIES[family].neutral
            for dimension, rows in own.groupby("dimension"):
                curve = rows.set_index("level")[["shift", "ci_low", "ci_high"]]
                if neutral is not None:
                    curve.loc[float(neutral)] = 0.0
                curve = curve.sort_index()
                if dimension == most:
                    axes.plot(curve["shift"], "o-", color=BLUE, ms=3, zorder=3)
                    axes.vlines(
                        curve.index, curve["ci_low"], curve["ci_high"], BLUE, lw=1, zorder=3
                    )
                else:
                    axes.plot(curve["shift"], ".-", color=GREY, lw=0.5, ms=1.5, alpha=0.6)
            if pd.notna(floor[most]):
                axes.axhspan(-floor[most], floor[most], color=PALE, lw=0, zorder=0)
            if family == "scattering":
                axes.axvline(PAPER_FOG_BETA, color=RED, lw=0.8, ls="--")
            axes.set_title(f"{spaced(family)}\n{short(as_reported(most))}", fontsize=8)
            axes.set_xlabel(FAMILIES[family].unit, fontsize=8)
        figure.supylabel("Shift (points)", fontsize=9)
    return Figure.of(_numbered("dose_response", number), figure)


def directions(table: pd.DataFrame) -> Figure:
    """Each model's mean shift by dimension, filled where the t-test resolves it."""
    with drawing(height_for(len(table) // 2 + 6)) as figure:
        axes = figure.subplots()
        ends = table.rename(columns={"shift": "value", "model": "series", "dimension": "row"})
        _intervals(
            axes, ends.assign(row=ends["row"].map(as_reported), hollow=~(table["p_holm"] < ALPHA))
        )
        axes.axvline(0, color=GREY, lw=0.8)
        axes.set_xlabel("Mean shift over the families (points)")
    return Figure.of("direction", figure)


def false_alarms(table: pd.DataFrame) -> Figure:
    shares = table.assign(row=table["family"], value=table["rate"], series="")
    with drawing(height_for(len(table))) as figure:
        _rates(figure.subplots(), shares, "Photographs with a false alarm")
    return Figure.of("false_alarms", figure)


def false_change(table: pd.DataFrame) -> Figure:
    shares = table.assign(row=table["condition"], series=table["instrument"], value=table["rate"])
    with drawing(2.8) as figure:
        _rates(figure.subplots(), shares, "Pairs called changed")
    return Figure.of("false_change", figure)


def perception(moves: pd.DataFrame) -> Figure:
    ends = moves.rename(columns={"condition": "row", "instrument": "series", "difference": "value"})
    with drawing(2.8) as figure:
        _intervals(figure.add_subplot(xlabel="Points"), ends)
    return Figure.of("perception", figure)


def profiles(displaced: pd.DataFrame) -> Figure:
    with drawing(height_for(2 * len(displaced))) as figure:
        _heatmap(figure, displaced, "Corpus SDs", numbered=True)
    return Figure.of("profiles", figure)


def fitted_curves(fits: pd.DataFrame, curves: Mapping[str, pd.Series]) -> Figure:
    """For each family, the statistic against strength, and where it meets the real condition's."""
    with drawing(0.4 + 2.2 * _panel_rows(len(fits))) as figure:
        for axes, fit in zip(
            _panels(figure, len(fits), sharey=False), fits.itertuples(), strict=False
        ):
            axes.plot(curves[fit.family], "o-", color=BLUE, ms=3)
            axes.axhline(fit.target, color=RED, lw=1)
            axes.plot(fit.strength, fit.target, "o", color=INK, ms=5)
            axes.set(title=spaced(fit.family), xlabel=fit.unit, ylabel=spaced(fit.statistic))
    return Figure.of("fits", figure)


def prompts(scores: pd.DataFrame) -> Figure:
    ends = pd.concat(
        scores[[name, f"{name}_low", f"{name}_high"]]
        .set_axis(["value", "ci_low", "ci_high"], axis=1)
        .assign(row=name, series=scores["prompt"])
        for name in _RATES
    )
    with drawing(3.6) as figure:
        _rates(figure.subplots(), ends.reset_index(drop=True), "Against the labels")
    return Figure.of("prompts", figure)


def validity(scores: pd.DataFrame, ratings: pd.DataFrame, agreement: pd.DataFrame) -> Figure:
    """A panel for each column of `ratings`, whose rows are those of `scores`."""
    columns = min(len(agreement), _SCATTERS_PER_ROW)
    rows = math.ceil(len(agreement) / columns)
    with drawing(2.7 * rows) as figure:
        for number, row in enumerate(agreement.itertuples(), start=1):
            axes = figure.add_subplot(rows, columns, number)
            axes.scatter(ratings[row.ratings], scores[row.dimension], s=14, alpha=0.6, linewidths=0)
            axes.set(xlabel=row.ratings, ylabel="model's score", ylim=(-0.4, 10.4))
            rho = "" if math.isnan(row.spearman) else f": Spearman {row.spearman:z.2f}"
            axes.set_title(f"{spaced(row.dimension)}{rho}")
    return Figure.of("validity", figure)


def _numbered(name: str, number: int) -> str:
    """The first model's figure has the plain name."""
    return name if number == 1 else f"{name}_{number}"


def _heatmap(figure: Canvas, cells: pd.DataFrame, legend: str, *, numbered: bool = False) -> Axes:
    axes = figure.subplots()
    limit = cells.abs().fillna(0).to_numpy().max() or 1
    shown = axes.imshow(cells, _DIVERGING, aspect="auto", vmin=-limit, vmax=limit)
    figure.colorbar(shown, label=legend, shrink=0.7, pad=0.04).outline.set_visible(False)
    axes.set_xticks(range(cells.shape[1]), map(short, cells.columns), rotation=40, ha="right")
    axes.set_yticks(range(len(cells)), map(short, cells.index))
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    for (row, column), value in np.ndenumerate(cells.to_numpy()) if numbered else ():
        if not math.isnan(value):
            colour = "white" if abs(value) > 0.7 * limit else INK
            axes.text(column, row, signed(value, 1), color=colour, ha="center", va="center")
    return axes


def _rates(axes: Axes, table: pd.DataFrame, title: str) -> None:
    """`_intervals` for shares."""
    _intervals(axes, table)
    axes.set(title=title, xlim=(-0.02, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="x")


def _intervals(axes: Axes, table: pd.DataFrame) -> None:
    """A `value` from `ci_low` to `ci_high` for each `row` and `series`. Some may be `hollow`."""
    names = list(table["row"].unique())
    groups = table.groupby("series", sort=False)
    for number, (series, own) in enumerate(groups):
        offset = 0.6 * ((number + 0.5) / len(groups) - 0.5)
        rows, colour = own["row"].map(names.index) + offset, f"C{number}"
        values, low, high = (own[name].astype(float) for name in ("value", "ci_low", "ci_high"))
        marker = _MARKERS[number % len(_MARKERS)]
        axes.hlines(rows, low, high, colour, lw=1.2)
        axes.plot(values, rows, marker, color=colour, ms=4.5, label=series)
        if "cannot_tell_share" in own:
            axes.plot(own["cannot_tell_share"], rows, "x", color=colour, ms=7, mew=0.8)
        if "hollow" in own:
            hollow = own["hollow"]
            axes.plot(values[hollow], rows[hollow], marker, color=colour, mfc="white", ms=4.5)
    _label_rows(axes, [short(spaced(name)) for name in names])
    if len(groups) > 1:
        axes.legend(loc="upper left", bbox_to_anchor=(0, -0.16), borderaxespad=0.8)


def _panel_rows(panels: int) -> int:
    return math.ceil(panels / _PANELS_PER_ROW)


def _panels(figure: Canvas, count: int, *, sharey: bool) -> list[Axes]:
    grid = figure.subplots(
        _panel_rows(count), min(count, _PANELS_PER_ROW), sharey=sharey, squeeze=False
    )
    for spare in grid.flat[count:]:
        spare.remove()
    return list(grid.flat[:count])


def _label_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.4, -0.6)
    axes.tick_params(left=False)


def _in_gutter(axes: Axes, row: int, text: str) -> None:
    axes.text(1.02, row, text, transform=axes.get_yaxis_transform(), va="center", fontsize=8)
