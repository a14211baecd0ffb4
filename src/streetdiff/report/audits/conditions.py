"""The report of `audit conditions`."""

from collections.abc import Mapping

import pandas as pd

from streetdiff.experiments.conditions import PAPER_FOG_BETA
from streetdiff.imagery.perturbations.families import FAMILIES
from streetdiff.imagery.statistics import STATISTICS
from streetdiff.report.audits import charts
from streetdiff.report.audits.parts import chart, few_photographs, table
from streetdiff.report.page import Bullets, Page, Paragraph, Part, Section
from streetdiff.report.reliability.charts import height_for
from streetdiff.report.wording import listed, signed, spaced
from streetdiff.stats.bootstrap import FEWEST_PHOTOGRAPHS

_UNFITTED = {
    "too_few": f"that needs {FEWEST_PHOTOGRAPHS} real and {FEWEST_PHOTOGRAPHS} clean photographs",
    "no_signature": "the real condition's {} cannot be told from that of clean photographs",
    "opposite": "the real condition moves {} the other way",
    "out_of_reach": "no strength moves {} as far as the real condition does",
}


def conditions_page(
    profiles: pd.DataFrame, fits: pd.DataFrame, curves: Mapping[str, pd.Series]
) -> Page:
    cells = profiles.set_index("condition")[list(STATISTICS)].rename(columns=spaced)
    findings = [*map(_fit_finding, fits.to_dict("records")), _profile_finding(cells)]
    figure = chart(
        "profiles",
        height_for(2 * len(cells)),
        lambda figure: charts.heatmap(figure, cells, "Corpus SDs", numbered=True),
        "Each condition's mean, less that of clear weather, in standard deviations of all the "
        "photographs. Where weather is not labelled, the reference is the clean label.",
    )
    sections = [Section("Profiles", [figure, table(profiles)]), _fits_section(fits, curves)]
    first, *others = findings
    lead: list[Part] = [Bullets(others)] if others else []
    if len(fits):
        lead += few_photographs(fits["clean"].min(), "clean photograph")
    return Page("Conditions audit", first, sections, lead)


def _profile_finding(cells: pd.DataFrame) -> str:
    every = cells.stack().dropna()
    if not every.any():
        return "No condition differs from the reference on any of the six statistics."
    condition, statistic = every.abs().idxmax()
    size = signed(every[condition, statistic], 1)
    return f"The largest displacement is of {statistic} under {condition}: {size} corpus SDs."


def _fit_finding(fit: pd.Series) -> str:
    name = spaced(fit["family"]).capitalize()
    if fit["outcome"] != "fitted":
        reason = _UNFITTED[fit["outcome"]].format(spaced(fit["statistic"]))
        return f"{name} cannot be fitted: {reason}."
    low, high = (
        "beyond the range" if pd.isna(v) else f"{v:.2f}" for v in (fit["ci_low"], fit["ci_high"])
    )
    paper = f", where the paper found {PAPER_FOG_BETA}" * (fit["family"] == "scattering")
    return (
        f"{name} matches the real condition's {spaced(fit['statistic'])} at {fit['unit']} = "
        f"{fit['strength']:.2f} (95% interval {low} to {high}){paper}."
    )


def _fits_section(fits: pd.DataFrame, curves: Mapping[str, pd.Series]) -> Section:
    parts: list[Part] = []
    if len(fits):
        parts += [
            chart(
                "fits",
                0.4 + 2.2 * charts.panel_rows(len(fits)),
                lambda figure: charts.fitted_curves(figure, fits, curves),
                "The mean statistic of clean photographs as a family grows stronger. The level "
                "line is the real condition's mean, and the dark point is the fit.",
            ),
            table(fits),
            Paragraph(
                "One statistic is fitted. The gaps are the root mean square distance to the real "
                "condition on all six, in corpus SDs, before and after perturbing. A gap that "
                "does not shrink means that the family does not resemble the condition."
            ),
        ]
    unfitted = listed((spaced(name) for name in FAMILIES if name not in curves), limit=16)
    parts.append(Paragraph(f"No label here is the real counterpart of {unfitted}."))
    return Section("Fitted strengths", parts)
