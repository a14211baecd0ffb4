"""The sections of the report: each a few sentences, then the picture, then the table."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec

import matplotlib.figure
import pandas as pd

from streetdiff.panel.scores import Scores, as_reported
from streetdiff.panel.transitions import Role
from streetdiff.report import style
from streetdiff.report.page import Figure, Note, Paragraph, Part, Section, Table
from streetdiff.report.reliability import areas, charts
from streetdiff.report.reliability.findings import METHOD_NAMES, accounting, methods
from streetdiff.stats.analysis import Analysis
from streetdiff.stats.areas import CAPTURE_DAY_SD, Status
from streetdiff.stats.contrast import variability
from streetdiff.stats.regression import ALPHA
from streetdiff.wording import count, listed, p_value, signed, spaced

P = ParamSpec("P")

FIGURE_NAMES = (
    "ladder",
    "standpoint",
    "contrast",
    "drift",
    "groups",
    "acquisition",
    "power",
    "map",
    "panel",
)

_ESTIMATE = ["estimate", "ci_low", "ci_high", "p_holm", "transitions", "reason"]
_HEADINGS = {
    "ci_low": "95% from",
    "ci_high": "to",
    "p_holm": "p (Holm)",
    "p_adjusted": "p (adjusted)",
    "icc": "ICC",
    "r2": "R²",
    "reason": "why undefined",
}


def sections(analysis: Analysis, scores: Scores) -> list[Section]:
    """The sections that this panel can fill. The last two are the panel and the methods."""
    builders: dict[str, Callable[[Analysis], list[Part]]] = {
        "The noise": _noise,
        "One standpoint": _standpoint,
        "Change against control": _contrast,
        "Drift" if analysis.panel.labelled else "Mean change": _drift,
        f"By {scores.by}": _groups,
        "Image statistics": _acquisition,
        "Sample size": _power,
        "Map": _map,
        "The panel": _panel,
    }
    built = [
        Section(title, parts) for title, build in builders.items() if (parts := build(analysis))
    ]
    closing: list[Part] = [
        Paragraph(methods(analysis, scores.instrument)),
        Table(
            accounting(analysis, scores),
            f"All {count(len(scores.table.rows), 'row')} accounted for. "
            "tables/excluded.csv lists those set aside.",
        ),
        Paragraph(
            "Every table is also a CSV file in tables/, and every figure an SVG in figures/."
        ),
    ]
    return [*built, Section("Methods", closing)]


def _figure(
    name: str,
    height_in: float,
    caption: str,
    draw: Callable[Concatenate[matplotlib.figure.Figure, P], None],
    *args: P.args,
    **kwargs: P.kwargs,
) -> Figure:
    with style.drawing(height_in) as figure:
        draw(figure, *args, **kwargs)
    return Figure.of(name, figure, caption)


def _table(
    analysis: Analysis, rows: pd.DataFrame, caption: str, *, folded: bool = True, decimals: int = 2
) -> Table:
    rows = rows.dropna(axis=1, how="all")
    if "dimension" in rows:
        marks = rows["dimension"].isin(analysis.failing).map({True: " †", False: ""})
        rows = rows.assign(dimension=rows["dimension"].map(as_reported).astype("str") + marks)
    if "reason" in rows:
        rows = rows.fillna({"reason": ""})
    return Table(rows.rename(columns=_HEADINGS), caption, decimals, folded)


def _height(analysis: Analysis) -> float:
    return charts.height_for(len(analysis.panel.dimensions))


def _noise(analysis: Analysis) -> list[Part]:
    table = analysis.noise
    if table["same_place"].isna().all():
        return []
    street = "an unchanged street" if analysis.panel.labelled else "a street"
    text = (
        f"A second photograph of {street} brings other light, weather and traffic. The yardstick "
        "for it is the difference between the mean scores of two standpoints in one city, which is "
        "what a map of that city exists to show. Those means are steadier than any one photograph, "
        "so the difference between single frames is given too."
    )
    parts: list[Part] = [
        Paragraph(text),
        _figure(
            "ladder",
            _height(analysis),
            "Mean absolute difference in points. Each pale track is as long as the difference "
            "between two places, and each percentage is a share of it.",
            charts.ladder,
            analysis,
        ),
    ]
    rungs = analysis.ladder.drop_duplicates("rung").dropna(subset="reason")
    parts += [
        Paragraph(f"{rung.rung} cannot apply: {rung.reason.rstrip('.')}.")
        for rung in rungs.itertuples()
    ]
    means = table.mean()
    if not analysis.too_few and pd.notna(means["icc"]):
        parts.append(
            Paragraph(
                f"Of the variance in how far a pair moves, {means['between_standpoint_share']:.0%} "
                "lies between standpoints, where chance alone would put "
                f"{means['chance_share']:.0%} (intraclass correlation {means['icc']:z.2f})."
            )
        )
    if means["one_view"] > 0:
        parts.append(
            Paragraph(
                f"Averaging a standpoint's views takes the difference from {means['one_view']:.2f} "
                f"to {means['views_averaged']:.2f} points, or to "
                f"{means['views_averaged'] / means['one_view']:.0%} of one view's."
            )
        )
    return [
        *parts,
        _table(analysis, table.reset_index(), "Table: noise by dimension"),
        _table(analysis, analysis.ladder, "Table: every rung by dimension"),
    ]


def _standpoint(analysis: Analysis) -> list[Part]:
    panel = analysis.panel
    if not len(panel.pairs.having(panel.baseline)):
        return []
    changes = panel.pairs.having(Role.CHANGE)
    candidates = (changes if len(changes) else panel.pairs).about["standpoint"].unique()
    standpoint = panel.standpoints["epochs"][candidates].idxmax()
    names = analysis.trusted or panel.dimensions
    if (contrast := analysis.best_contrast) is not None:
        names = list(contrast.set_index("dimension")["p"][names].sort_values().index)
    caption = (
        f"Left: the {'changed ' * bool(len(changes))}standpoint with the most visits, averaged "
        f"over its views{', with labelled change shaded' * bool(len(changes))}. Right: how far "
        "each of its frame pairs moved over all dimensions, placed among the "
        f"{'control ' * panel.labelled}frame pairs. A percentile describes a pair and tests "
        "nothing."
    )
    return [_figure("standpoint", 3, caption, charts.example, analysis, standpoint, names[:3])]


def _contrast(analysis: Analysis) -> list[Part]:
    table, best = analysis.contrast, analysis.best_contrast
    if table is None or analysis.contrast_by_city is None:
        return []
    if best is None:
        return [Note(f"No contrast can be estimated: {table['reason'].iloc[0]}.", "neutral")]
    cities = analysis.cities
    weighting = (
        "Pooling partly compares cities, so controls are also weighted to the changes' cities."
        if len(cities) > 1
        else "With one city, the pooled and city-weighted contrasts are the same."
    )
    text = (
        "Each estimate is how much further scores moved across a labelled change than across a "
        f"control transition. {weighting} Changes tend to fall in long gaps, which drift further, "
        "so the adjusted contrast also holds the interval equal."
    )
    parts: list[Part] = [Paragraph(text)]
    one_sided = (cities[["control_transitions", "change_transitions"]] == 0).any(axis=1)
    if one_sided.any():
        names = listed(cities["city"][one_sided])
        parts.append(Note(f"The weighted contrasts leave out {names}: no changes or no controls."))
    caption = "Estimates with 95% intervals, each for one dimension and clustered by standpoint."
    method = METHOD_NAMES[best["method"].iloc[0]]
    return [
        *parts,
        _figure("contrast", 1.2 * _height(analysis), caption, charts.contrast, analysis, table),
        _table(analysis, best[["dimension", *_ESTIMATE]], f"The contrast {method}.", folded=False),
        _table(analysis, table[["dimension", "method", *_ESTIMATE]], "Table: all three methods"),
        _table(
            analysis,
            analysis.contrast_by_city[["city", "dimension", *_ESTIMATE]],
            "Table: city by city",
        ),
    ]


def _drift(analysis: Analysis) -> list[Part]:
    if not len(analysis.panel.pairs.having(analysis.panel.baseline)):
        return []
    noun = "drift" if analysis.panel.labelled else "mean change"
    if analysis.drift["se"].isna().all():
        return [Note(f"No {noun} can be estimated: {analysis.drift['reason'].iloc[0]}.", "neutral")]
    sentences = [
        "Drift is the mean signed movement of control standpoints from one visit to the next."
        if analysis.panel.labelled
        else "With no labels, the mean signed movement between visits mixes drift with real change."
    ]
    for row in analysis.timing.dropna(subset=["p", "r"]).itertuples():
        verb = "shows no clear trend" if row.p >= ALPHA else "rises" if row.slope > 0 else "falls"
        p = p_value(row.p).replace("<", "< ") if row.p < 0.001 else f"= {p_value(row.p)}"
        sentences.append(
            f"It {verb} with the {row.against} ({signed(row.slope, 3)} points a year, "
            f"r = {signed(row.r, 3)}, clustered p {p})."
        )
    caption = (
        f"The {noun} with 95% intervals clustered by standpoint. The band is the drift floor. "
        "The panels on the right average the dimensions; a group of fewer than three standpoints "
        "is left blank."
    )
    return [
        Paragraph(" ".join(sentences)),
        _figure("drift", max(3.6, _height(analysis)), caption, charts.drift, analysis),
        _table(
            analysis, analysis.drift[["dimension", *_ESTIMATE]], "Table: by dimension", decimals=3
        ),
        _table(
            analysis,
            analysis.drift_by_era[["era", "dimension", *_ESTIMATE]],
            "Table: by era",
            decimals=3,
        ),
        _table(analysis, analysis.by_interval, "Table: absolute difference by interval"),
    ]


def _groups(analysis: Analysis) -> list[Part]:
    if analysis.groups is None or analysis.group_estimates is None:
        return []
    shown = ["group", "standpoints", "control_transitions", "change_transitions", "same_place"]
    parts: list[Part] = [
        Paragraph(
            "Each group is analysed on its own, with Holm's correction over all groups and "
            "dimensions. A mean change includes drift, so it counts only if its whole interval is "
            f"beyond {analysis.drift_floor:.2f} points, or more where visits are years apart."
        )
    ]
    if (best := analysis.best_group_estimates) is not None:
        drawn = min(best["group"].nunique(), charts.GROUPS_SHOWN)
        caption = (
            f"The {spaced(best['quantity'].iloc[0])} in points, for {count(drawn, 'group')}. Blue "
            "rose and orange fell. Grey is unresolved, which does not mean unchanged."
        )
        height_in = 1 + 0.25 * drawn
        parts.append(_figure("groups", height_in, caption, charts.groups, analysis, best))
    parts.append(_table(analysis, analysis.groups[shown], "Table: the groups"))
    for quantity, rows in analysis.group_estimates.groupby("quantity", sort=False):
        ordered = rows.sort_values("p")[["group", "dimension", *_ESTIMATE]]
        parts.append(_table(analysis, ordered, f"Table: {spaced(quantity)}, clearest first"))
    return parts


def _acquisition(analysis: Analysis) -> list[Part]:
    table = analysis.acquisition
    if table is None or table["r2"].isna().all():
        return []
    text = (
        "If haze, contrast, colour, exposure, sharpness or glare explained the same-place "
        "difference, it could be subtracted. A boosted model tries, from their levels and "
        "differences, the interval and the season, and is scored on standpoints that it did not "
        f"see ({count(table['frame_pairs'].max(), 'frame pair')})."
    )
    caption = (
        "Left: an R² below zero is worse than guessing the mean. Right: Pearson's r between the "
        "difference in a statistic and the difference in a score."
    )
    return [
        Paragraph(text),
        _figure(
            "acquisition", _height(analysis) + 0.4, caption, charts.acquisition, analysis, table
        ),
        _table(analysis, table, "Table: image statistics", decimals=3),
    ]


def _power(analysis: Analysis) -> list[Part]:
    if analysis.too_few or (spread := variability(analysis.power)) is None:
        return []
    caption = (
        "Change transitions needed for 80% power at the 5% level on one typical dimension, "
        f"against {spread.controls:,} controls. Transitions have a standard deviation of "
        f"{spread.sd_control:.2f} at controls and {spread.sd_change:.2f} across a change"
        f"{' (assumed)' if analysis.power['sd_change'].isna().all() else ''}. "
        "streetdiff plan --from DIR gives the figure for any effect or dimension."
    )
    return [
        _figure("power", 2.8, caption, charts.power, analysis),
        _table(analysis, analysis.power, "Table: variability by dimension"),
    ]


def _map(analysis: Analysis) -> list[Part]:
    if (area_map := analysis.map) is None:
        return []
    text = (
        "Each standpoint gives one difference, from before to after. Hexagons are merged until "
        f"they hold {area_map.required:,} standpoints, enough to resolve {area_map.margin:.2f} "
        "points beyond the drift floor; --map-margin trades that for smaller areas. An area is "
        "coloured only if some dimension moved by more than drift could over its interval, with "
        "false discoveries held to 5%. Where all its photographs share two dates, the noise of "
        "those days cannot be measured, and is taken as "
        f"{CAPTURE_DAY_SD * analysis.panel.point:.2f}."
    )
    caption = (
        "Only cells that hold a standpoint are drawn. Colour follows an area's clearest "
        "dimension, which is named for one area in each city. Grey does not mean "
        "unchanged. areas.geojson has every area"
    )
    hidden = area_map.points["city"].nunique() > areas.CITIES_SHOWN
    caption += ", in these cities and the smaller ones." if hidden else "."
    parts: list[Part] = [
        Paragraph(text),
        _figure("map", areas.height_in(area_map), caption, areas.draw, area_map),
    ]
    if unmapped := len(analysis.panel.standpoints) - len(area_map.points):
        parts.append(
            Paragraph(
                "Not mapped, lacking a position or a view seen both before and "
                f"after: {count(unmapped, 'standpoint')}."
            )
        )
    tested = area_map.areas[area_map.areas["status"] != Status.TOO_FEW]
    if len(tested):
        parts.append(
            _table(analysis, tested.drop(columns=["se", "df", "p"]), "Table: tested areas")
        )
    return parts


def _panel(analysis: Analysis) -> list[Part]:
    shown = min(len(analysis.cities), charts.CITIES_SHOWN)
    caption = (
        "Standpoints by city, and when they were photographed. A marker's area counts frames, and "
        "the number on the right is the median count of visits to a standpoint."
    )
    if shown < len(analysis.cities):
        caption += f" These are the {shown} largest cities."
    return [
        _figure("panel", 1.3 + 0.3 * shown, caption, charts.composition, analysis),
        _table(analysis, analysis.cities, "Table: cities"),
    ]
