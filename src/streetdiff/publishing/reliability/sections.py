"""The sections of the report: each a few sentences, then the picture, then the table."""

from collections.abc import Callable

import pandas as pd

from streetdiff.panel.scores import Scores
from streetdiff.panel.transitions import Role
from streetdiff.publishing.page import Note, Paragraph, Part, Section, Table
from streetdiff.publishing.reliability import areas, charts, effects
from streetdiff.publishing.reliability.findings import accounting, methods
from streetdiff.publishing.reliability.parts import ESTIMATE, Chart, Piece, chart, table
from streetdiff.stats.analysis import Analysis
from streetdiff.stats.contrast import variability
from streetdiff.stats.regression import ALPHA
from streetdiff.wording import count, listed, p_value, signed, spaced

FIGURE_NAMES = (
    "event_study",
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


def sections(analysis: Analysis, scores: Scores) -> tuple[list[Section], list[Chart]]:
    """The sections that this panel can fill, ending with the methods, and their charts."""
    builders: dict[str, Callable[[Analysis], list[Piece]]] = {
        "The effect": effects.section,
        "The noise": _noise,
        "One standpoint": _standpoint,
        "Change against control": _contrast,
        "Drift" if analysis.panel.labelled else "Mean change": _drift,
        f"By {scores.by}": _groups,
        "Image statistics": _acquisition,
        "Sample size": _power,
        "Map": areas.section,
        "The panel": _panel,
    }
    built = {title: pieces for title, build in builders.items() if (pieces := build(analysis))}
    built["Methods"] = [
        Paragraph(methods(analysis, scores)),
        Table(
            accounting(analysis, scores),
            f"All {count(len(scores.table.rows), 'row')} accounted for. "
            "tables/excluded.csv lists those set aside.",
        ),
        Paragraph(
            "Every table is also a CSV file in tables/, and every figure an SVG in figures/."
            + " For a paper, the main tables are there as LaTeX and Markdown, the figures as PDF, "
            "and the paragraph above as methods.md." * analysis.has_findings
        ),
    ]

    def on_page(pieces: list[Piece]) -> list[Part]:
        shown = (piece for piece in pieces if not isinstance(piece, Chart) or piece.on_page)
        return [piece.figure if isinstance(piece, Chart) else piece for piece in shown]

    drawn = [piece for pieces in built.values() for piece in pieces if isinstance(piece, Chart)]
    return [Section(title, on_page(pieces)) for title, pieces in built.items()], drawn


def _height(analysis: Analysis) -> float:
    return charts.height_for(len(analysis.panel.dimensions))


def _noise(analysis: Analysis) -> list[Piece]:
    rows = analysis.noise
    if rows["same_place"].isna().all():
        return []
    street = "an unchanged street" if analysis.panel.labelled else "a street"
    text = (
        f"A second photograph of {street} brings other light, weather and traffic. The yardstick "
        "for it is the difference between the mean scores of two standpoints in one city, which is "
        "what a map of that city exists to show. Those means are steadier than any one photograph, "
        "so the difference between single frames is given too."
    )
    parts: list[Piece] = [
        Paragraph(text),
        chart(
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
    means = rows.loc[analysis.panel.averaged].mean()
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
                f"Averaging a standpoint's views takes the difference from "
                f"{analysis.panel.printed(means['one_view'])} to "
                f"{analysis.panel.printed(means['views_averaged'])} points, or to "
                f"{means['views_averaged'] / means['one_view']:.0%} of one view's."
            )
        )
    return [
        *parts,
        table(analysis, rows.reset_index(), "Table: noise by dimension"),
        table(analysis, analysis.ladder, "Table: every rung by dimension"),
    ]


def _standpoint(analysis: Analysis) -> list[Piece]:
    panel = analysis.panel
    if not len(panel.pairs.having(panel.baseline)):
        return []
    changes = panel.pairs.having(Role.CHANGE)
    candidates = (changes if len(changes) else panel.pairs).about["standpoint"].unique()
    standpoint = panel.standpoints["epochs"][candidates].idxmax()
    names = analysis.overall_dimensions or panel.averaged
    if (contrast := analysis.dated_contrast) is not None:
        names = list(contrast.set_index("dimension")["p"][names].sort_values().index)
    caption = (
        f"Left: the {'changed ' * bool(len(changes))}standpoint with the most visits, averaged "
        f"over its views{', with labelled change shaded' * bool(len(changes))}. Right: how far "
        "each of its frame pairs moved over all dimensions, placed among the "
        f"{'control ' * panel.labelled}frame pairs. A percentile describes a pair and tests "
        "nothing."
    )
    return [chart("standpoint", 3, caption, charts.example, analysis, standpoint, names[:3])]


def _contrast(analysis: Analysis) -> list[Piece]:
    rows, dated = analysis.contrast, analysis.dated_contrast
    if rows is None or analysis.contrast_by_city is None:
        return []
    if dated is None:
        return [Note(f"No contrast can be estimated: {analysis.why_no_contrast}.", "neutral")]
    text = (
        "Each estimate is how much further scores moved across a labelled change than the controls "
        "of its city moved over the same dates. A shift of the whole city is therefore no finding. "
    ) + (
        "Unlike the effect, this takes just the one step across each change."
        if analysis.effects
        else "The pooled, city-weighted and adjusted contrasts ignore dates, and are given only "
        "for comparison with published figures."
    )
    parts: list[Piece] = [Paragraph(text)]
    cities = analysis.cities
    one_sided = (cities[["control_transitions", "change_transitions"]] == 0).any(axis=1)
    if one_sided.any():
        names = listed(cities["city"][one_sided])
        parts.append(Note(f"Only the pooled contrast includes {names}: no changes or no controls."))
    caption = "Estimates with 95% intervals, each for one dimension and clustered by standpoint."
    columns = ["dimension", *ESTIMATE]
    by_city = analysis.contrast_by_city[["city", *columns]]
    return [
        *parts,
        chart("contrast", 1.2 * _height(analysis), caption, charts.contrast, analysis, rows),
        table(analysis, dated[columns], "Against controls over the same dates.", folded=False),
        table(analysis, rows[["dimension", "method", *ESTIMATE]], "Table: every method"),
        table(analysis, by_city, "Table: city by city, over the same dates"),
    ]


def _drift(analysis: Analysis) -> list[Piece]:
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
            f"It {verb} with the {row.against} "
            f"({signed(row.slope, analysis.panel.decimals() + 1)} points a year, "
            f"r = {signed(row.r, 3)}, clustered p {p})."
        )
    caption = (
        f"The {noun} with 95% intervals clustered by standpoint. The band is the drift floor. "
        "The panels on the right average the dimensions; a group of fewer than three standpoints "
        "is left blank."
    )
    return [
        Paragraph(" ".join(sentences)),
        chart("drift", max(3.6, _height(analysis)), caption, charts.drift, analysis),
        table(
            analysis, analysis.drift[["dimension", *ESTIMATE]], "Table: by dimension", decimals=3
        ),
        table(
            analysis,
            analysis.drift_by_era[["era", "dimension", *ESTIMATE]],
            "Table: by era",
            decimals=3,
        ),
        table(analysis, analysis.by_interval, "Table: absolute difference by interval"),
    ]


def _groups(analysis: Analysis) -> list[Piece]:
    if analysis.groups is None or analysis.group_estimates is None:
        return []
    shown = ["group", "standpoints", "control_transitions", "change_transitions", "same_place"]
    parts: list[Piece] = [
        Paragraph(
            "Each group is analysed on its own, with Holm's correction over all groups and "
            "dimensions. A mean change includes drift, so it counts only if its whole interval is "
            f"beyond {analysis.panel.printed(analysis.drift_floor)} points, or more where visits "
            "are years apart. A contrast uses the group's own controls, over the same dates."
        )
    ]
    if (best := analysis.best_group_estimates) is not None:
        drawn = min(best["group"].nunique(), charts.GROUPS_SHOWN)
        caption = (
            f"The {spaced(best['quantity'].iloc[0])} in points, for {count(drawn, 'group')}. Blue "
            "is better and orange worse. Grey is unresolved, which does not mean unchanged."
        )
        height_in = 1 + 0.25 * drawn
        parts.append(chart("groups", height_in, caption, charts.groups, analysis, best))
    parts.append(table(analysis, analysis.groups[shown], "Table: the groups"))
    for quantity, rows in analysis.group_estimates.groupby("quantity", sort=False):
        ordered = rows.sort_values("p")[["group", "dimension", *ESTIMATE]]
        parts.append(table(analysis, ordered, f"Table: {spaced(quantity)}, clearest first"))
    return parts


def _acquisition(analysis: Analysis) -> list[Piece]:
    rows = analysis.acquisition
    if rows is None or rows["r2"].isna().all():
        return []
    text = (
        "If haze, contrast, colour, exposure, sharpness or glare explained the same-place "
        "difference, it could be subtracted. A boosted model tries, from their levels and "
        "differences, the interval and the season, and is scored on standpoints that it did not "
        f"see ({count(rows['frame_pairs'].max(), 'frame pair')})."
    )
    caption = (
        "Left: an R² below zero is worse than guessing the mean. Right: Pearson's r between the "
        "difference in a statistic and the difference in a score."
    )
    return [
        Paragraph(text),
        chart("acquisition", _height(analysis) + 0.4, caption, charts.acquisition, analysis, rows),
        table(analysis, rows, "Table: image statistics", decimals=3),
    ]


def _power(analysis: Analysis) -> list[Piece]:
    if analysis.too_few or (spread := variability(analysis.typical_power)) is None:
        return []
    caption = (
        "Change transitions needed for 80% power at the 5% level on one typical dimension, "
        f"against {spread.controls:,} controls. Transitions have a standard deviation of "
        f"{analysis.panel.printed(spread.sd_control)} at controls and "
        f"{analysis.panel.printed(spread.sd_change)} across a change"
        f"{' (assumed)' if analysis.power['sd_change'].isna().all() else ''}. "
        "streetdiff plan --from DIR gives the figure for any effect or dimension."
    )
    return [
        chart("power", 2.8, caption, charts.power, analysis),
        table(analysis, analysis.power, "Table: variability by dimension"),
    ]


def _panel(analysis: Analysis) -> list[Piece]:
    shown = min(len(analysis.cities), charts.CITIES_SHOWN)
    caption = (
        "Standpoints by city, and when they were photographed. A marker's area counts frames, and "
        "the number on the right is the median count of visits to a standpoint."
    )
    if shown < len(analysis.cities):
        caption += f" These are the {shown} largest cities."
    return [
        chart("panel", 1.3 + 0.3 * shown, caption, charts.composition, analysis),
        table(analysis, analysis.cities, "Table: cities"),
    ]
