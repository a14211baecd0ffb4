"""The effect of an intervention: in sentences, in figures and as a section of the report."""

import math

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from streetdiff.panel.intervention import FEATURE, STANDPOINT
from streetdiff.panel.scores import Scale, as_reported
from streetdiff.publishing.page import Note, Paragraph
from streetdiff.publishing.reliability.charts import short
from streetdiff.publishing.reliability.parts import ESTIMATE, Piece, chart, estimate, label, table
from streetdiff.publishing.style import BLUE, GREY, INK, PALE
from streetdiff.stats.analysis import Analysis
from streetdiff.stats.effects import EVENT_YEARS, MIN_FEATURES, Effects
from streetdiff.stats.regression import ALPHA
from streetdiff.wording import count, listed, p_value

_PER_ROW = 3
_IN_HEADLINE = 3


def headline(analysis: Analysis, effects: Effects) -> str:
    """The effect, with whatever stands against it."""
    rows = effects.table[effects.table["dimension"].isin(analysis.trusted)]
    if rows["p"].isna().all():
        return f"No effect can be estimated: {rows['reason'].iloc[0]}."
    rows = rows.dropna(subset="p").sort_values("p", kind="stable")
    failed = effects.failed_pre_trends
    failed = failed[failed["dimension"].isin(rows["dimension"])]
    sound = rows[~rows["dimension"].isin(failed["dimension"])]
    clear = sound[sound["p_holm"] < ALPHA]
    sentences = []
    if len(failed):
        sentences.append(
            f"Pre-trends fail for {listed(map(as_reported, failed['dimension']), 4)} "
            f"({_p(failed['p'].min())}): treated streets were already moving apart from the "
            "controls, so no effect can be claimed there."
        )
    if len(clear):
        sentences.append(
            "Against streets not yet treated, the intervention changed "
            f"{_estimates(analysis, clear)}."
        )
    elif len(sound):
        holm = " after Holm's correction" * bool(sound["p"].iloc[0] < ALPHA)
        sentences.append(
            f"Against streets not yet treated, no {'other ' * bool(len(failed))}effect is "
            f"resolved{holm}: the clearest is on {_estimates(analysis, sound.head(1), 'at')}."
        )
    return " ".join([*sentences, *_doubts(effects)])


def _p(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p_value(p)}"


def _estimates(analysis: Analysis, rows: pd.DataFrame, link: str = "by") -> str:
    phrases = [
        f"{as_reported(row.dimension)} {link} {estimate(analysis, row, '95% interval ' * (not at))}"
        for at, row in enumerate(rows.itertuples())
    ]
    return listed(phrases, _IN_HEADLINE + 1)


def _doubts(effects: Effects) -> list[str]:
    counts, doubts = effects.counts, []
    if not effects.comparison.within_city:
        doubts.append(
            "No comparable controls lie in the same city, so a shift of that city would read as "
            "an effect."
        )
    if effects.few_clusters:
        doubts.append(
            f"It rests on too few clusters ({counts['clusters']:,} treated) to be relied on."
        )
    elif effects.cluster == STANDPOINT and not effects.cluster_was_chosen:
        doubts.append(
            f"With {count(counts['features'], 'treated feature')}, too few to cluster by, "
            "intervals may be too narrow."
        )
    return doubts


def findings(analysis: Analysis, effects: Effects) -> list[str]:
    rows, counts = effects.table, effects.counts
    if rows["p"].isna().all():
        return []
    found = [
        f"The effect is the mean over {count(counts['treated_frames'], 'frame')} at "
        f"{count(counts['treated_standpoints'], 'treated standpoint')}, each against untreated "
        f"standpoints in {_compared_with(effects)}."
    ]
    rest = rows[(rows["p_holm"] >= ALPHA) & rows["dimension"].isin(analysis.trusted)]
    if len(rest):
        names = listed(map(as_reported, rest["dimension"]))
        found.append(f"No effect is resolved on {names}. That does not show that there is none.")
    if effects.failed_pre_trends.empty and effects.pre_trends["p"].notna().any():
        found.append("Before treatment, no difference in trend from the controls is resolved.")
    return found


def _compared_with(effects: Effects) -> str:
    return f"the same {effects.comparison.period}{' and city' * effects.comparison.within_city}"


def cautions(effects: Effects) -> list[str]:
    if effects.table["p"].isna().all():
        return []
    counts, tests = effects.counts, effects.pre_trends
    notes = {
        f"Errors are clustered by standpoint, since clustering by feature takes {MIN_FEATURES}. "
        "That treats the standpoints along one feature as independent. If a column groups them, "
        "such as by street or block, give it to --cluster.": (
            effects.cluster == STANDPOINT and not effects.cluster_was_chosen
        ),
        f"Pre-trends cannot be tested: {tests['reason'].iloc[0]}. The effect assumes that treated "
        "and control streets would have moved alike.": tests["p"].isna().all(),
        "Too few controls were photographed in the same month as the treated streets, so they are "
        f"compared within a {effects.comparison.period}. The seasons are allowed for, but not "
        "a sudden shift inside it.": effects.comparison.period != "month",
        f"Left out of the effect: {count(counts['frames_without_comparison'], 'treated frame')} "
        "with no visit before treatment, or no controls at the time.": (
            counts["frames_without_comparison"]
        ),
        f"Left out of the effect: {count(counts['frames_without_covariates'], 'frame')} with a "
        "blank covariate.": counts["frames_without_covariates"],
    }
    return [text for text, applies in notes.items() if applies]


def methods(effects: Effects, covariates: tuple[str, ...]) -> str:
    if effects.table["p"].isna().all():
        return ""
    counts, tests = effects.counts, effects.pre_trends
    level = "treated feature" if effects.cluster == FEATURE else effects.cluster
    failed = listed(map(as_reported, effects.failed_pre_trends["dimension"])) or "no dimension"
    sentences = [
        f"An intervention reached {count(counts['treated_standpoints'], 'standpoint')} at "
        f"{count(counts['features'], 'feature')}, in {count(counts['cohorts'], 'annual cohort')}. "
        "We estimated its average effect on them by difference in differences, with the imputation "
        "estimator of Borusyak, Jaravel and Spiess. Fixed effects for each view of a standpoint "
        f"and for each {'city and ' * effects.comparison.within_city}{effects.comparison.period} "
        "were fitted on frames not yet treated, including those of "
        f"{count(counts['never_treated_standpoints'], 'standpoint')} never treated, and we "
        f"averaged the excess of {count(counts['treated_frames'], 'treated frame')} over that "
        "prediction.",
        (
            f"The fit adjusted for {listed(covariates, 50)}; a covariate that is fixed at a "
            "standpoint had a slope for each year."
            if covariates
            else ""
        ),
        f"The effect's standard errors allow for that fit, are clustered by {level} "
        f"({count(counts['clusters'], 'treated cluster')}) and are corrected for leverage.",
        (
            "Pre-trends were tested on untreated frames alone, by a joint F test of indicators for "
            f"the years before treatment, which rejected at 5% for {failed}."
            if tests["p"].notna().any()
            else "Pre-trends could not be tested."
        ),
    ]
    return " ".join(filter(None, sentences))


def section(analysis: Analysis) -> list[Piece]:
    if (effects := analysis.effects) is None:
        return []
    if effects.table["estimate"].isna().all():
        return [Note(f"No effect can be estimated: {effects.table['reason'].iloc[0]}.", "neutral")]
    text = (
        "Each treated view is set against its own scores before treatment, and against untreated "
        f"streets in {_compared_with(effects)}. A shift that they all share is therefore "
        "no effect. This holds only if the two would have moved alike, which the years before "
        "treatment put to the test: their estimates should lie about zero."
    )
    caption = (
        "Scores against each standpoint's mean before treatment, net of the controls, with 95% "
        "intervals. Hollow points are before treatment. The line and band are the overall effect. "
        f"Year 0 is the first twelve months, and years ±{EVENT_YEARS} take in all beyond them."
    )
    drawn = list(effects.event_study["dimension"].unique())
    height_in = 3.2 if len(drawn) == 1 else 0.7 + 1.8 * math.ceil(len(drawn) / _PER_ROW)
    figure = [chart("event_study", height_in, caption, _draw, analysis, effects)] if drawn else []
    yearly = effects.event_study[["dimension", "event_year", *ESTIMATE]]
    return [
        Paragraph(text),
        *figure,
        table(analysis, results(effects), "The effect of the intervention.", folded=False),
        table(analysis, yearly.rename(columns={"transitions": "visits"}), "Table: year by year"),
        table(analysis, effects.pre_trends, "Table: tests of pre-trends"),
    ]


def results(effects: Effects) -> pd.DataFrame:
    """The effect table as a paper prints it."""
    rows = effects.table[["dimension", "estimate", "se", "ci_low", "ci_high", "p_holm"]]
    return rows.assign(
        **{"p (pre-trends)": effects.pre_trends["p"]},
        treated_visits=effects.table["transitions"],
        clusters=effects.table["clusters"],
        reason=effects.table["reason"],
    )


def _draw(figure: Figure, analysis: Analysis, effects: Effects) -> None:
    by_dimension = effects.event_study.groupby("dimension", sort=False)
    overall = effects.table.set_index("dimension")
    p = effects.pre_trends.set_index("dimension")["p"]
    failed = set(effects.failed_pre_trends["dimension"])
    first, last = effects.event_study["event_year"].agg(["min", "max"])
    years = np.arange(min(first, -1), max(last, 0) + 1)
    shape = math.ceil(len(by_dimension) / _PER_ROW), min(len(by_dimension), _PER_ROW)
    sharing: dict[Scale, Axes] = {}
    for number, (name, rows) in enumerate(by_dimension, start=1):
        scale = analysis.panel.scales[name]
        axes = sharing[scale] = figure.add_subplot(*shape, number, sharey=sharing.get(scale))
        after = [-0.5, years[-1] + 0.5]
        axes.fill_between(after, *overall.loc[name, ["ci_low", "ci_high"]], color=PALE, lw=0)
        axes.plot(after, [overall["estimate"][name]] * 2, color=INK, lw=0.8)
        axes.axhline(0, color=GREY, lw=0.8)
        axes.axvline(-0.5, color=GREY, lw=0.8, ls=":")
        axes.vlines(rows["event_year"], rows["ci_low"], rows["ci_high"], BLUE, lw=1.2)
        faces = np.where(rows["event_year"] < 0, "white", BLUE)
        axes.scatter(rows["event_year"], rows["estimate"], 16, faces, edgecolors=BLUE, zorder=3)
        verdict = "untested" if pd.isna(p[name]) else "fail, " * (name in failed) + _p(p[name])
        axes.set_title(short(label(analysis, name)), pad=13)
        axes.annotate(f"Pre-trends: {verdict}", (0, 1.02), xycoords="axes fraction", fontsize=7)
        axes.set(xticks=years, xlim=(years[0] - 0.5, after[1]))
        axes.tick_params(labelsize=7)
    figure.supxlabel("Years since treatment", fontsize=9)
    figure.supylabel("Difference in score", fontsize=9)
