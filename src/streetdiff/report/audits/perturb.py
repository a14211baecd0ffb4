"""The report of `audit perturb`."""

from collections.abc import Mapping

import pandas as pd

from streetdiff.experiments.false_alarms import Alarms
from streetdiff.experiments.noise_floor import REORDER
from streetdiff.experiments.perturbation import Response
from streetdiff.report.audits import charts
from streetdiff.report.audits.parts import (
    NOTHING_MEASURED,
    alarm_gallery,
    chart,
    few_photographs,
    table,
)
from streetdiff.report.page import Bullets, Page, Paragraph, Part, Section
from streetdiff.report.reliability.charts import height_for
from streetdiff.report.wording import as_reported, count, listed, signed, spaced

Tables = Mapping[str, pd.DataFrame]


def perturb_page(responses: Mapping[str, Response], alarms: Alarms | None, tables: Tables) -> Page:
    findings = [_response_finding(model, one.peaks) for model, one in responses.items()]
    sections = [
        _response_section(model, one, f"_{number}" * (number > 1))
        for number, (model, one) in enumerate(responses.items(), start=1)
    ]
    if "agreement" in tables:
        findings.insert(0, _agreement_finding(tables["agreement"], len(responses)))
    if "direction" in tables:
        sections.append(_direction_section(tables))
    if alarms and "false_alarms" in tables:
        findings.append(_alarm_finding(tables["false_alarms"]))
        sections.append(_alarm_section(alarms, tables))
    if len(skipped := tables["skipped"]):
        by_level = skipped.groupby(["family", "level"], sort=False)["reason"]
        rows = by_level.agg(photographs="size", such_as="first").reset_index()
        sections.append(Section("Levels that cannot apply", [table(rows)]))
    first, *others = findings or [NOTHING_MEASURED]
    lead: list[Part] = [Bullets(others)] if others else []
    if responses:
        lead += few_photographs(min(len(one.noise.baseline) for one in responses.values()))
    return Page("Perturbation audit", first, sections, lead)


def _response_finding(model: str, peaks: pd.DataFrame) -> str:
    tested, counted = peaks["counts"].count(), peaks[peaks["counts"].fillna(False)]
    if not tested:
        return f"Too few photographs were scored to test the response of {model}."
    finding = (
        f"For {model}, {len(counted)} of {tested} family-by-dimension cells move by more than "
        "both chance and the noise floor"
    )
    if counted.empty:
        return f"{finding}."
    top = counted.loc[counted["shift"].abs().idxmax()]
    return (
        f"{finding}. The largest is {as_reported(top['dimension'])} under {spaced(top['family'])} "
        f"{top['level']:g}: {signed(top['shift'])} points."
    )


def _response_section(model: str, one: Response, suffix: str) -> Section:
    peaks, doses = one.peaks, one.doses
    families = peaks["family"].nunique()
    scaled = peaks["shift_sd"].notna().any()
    column, unit = ("shift_sd", "SDs between photographs") if scaled else ("shift", "points")
    floor = "the larger of the JPEG and question-order rungs"
    if reason := one.noise.reasons.get(REORDER):
        floor = f"the JPEG rung alone, since {reason}"
    parts: list[Part] = [
        chart(
            f"response{suffix}",
            height_for(families) + 0.6,
            lambda figure: charts.surface(figure, peaks, column, unit),
            "Each family at the level that moves the scores most, so each row is an upper bound. "
            "The gutter has its mean absolute shift. Positive is a better-looking street.",
        ),
        Paragraph(
            "A dot marks a cell that passes two tests: its 95% bootstrap interval excludes zero, "
            f"and its shift exceeds that dimension's noise floor, which is {floor}."
        ),
        chart(
            f"dose_response{suffix}",
            0.5 + 1.7 * charts.panel_rows(families),
            lambda figure: charts.dose_curves(figure, doses, one.noise.floor),
            "Shift against level. Each family's most affected dimension is named, and drawn with "
            "its 95% intervals and its noise floor. A dashed line marks the paper's real fog.",
        ),
        table(peaks, "The response, cell by cell", folded=True),
        table(doses, "Every level", folded=True),
    ]
    return Section(f"Response of {model}", parts)


def _agreement_finding(agreement: pd.DataFrame, models: int) -> str:
    finding = (
        f"The {models} models agree on the direction of the shift in "
        f"{agreement['same_sign'].sum()} of {count(len(agreement), 'dimension')}"
    )
    if reversals := [spaced(name) for name in agreement["dimension"][agreement["reversal"]]]:
        finding += f". One model clearly raises what another clearly lowers: {listed(reversals)}"
    return f"{finding}."


def _direction_section(tables: Tables) -> Section:
    direction = tables["direction"]
    parts: list[Part] = [
        chart(
            "direction",
            height_for(len(direction) // 2 + 6),
            lambda figure: charts.directions(figure, direction),
            "The mean shift over all families, on the photographs and levels that every model "
            "scored, with 95% intervals. A filled marker has a Holm-adjusted p below 0.05.",
        ),
        Paragraph(
            "Judge by p, a t-test across photographs. The paper's test of the families' signs is "
            "beside it as p sign. All families share one noisy baseline, so that test finds a "
            "direction far more often than one time in twenty when there is none."
        ),
        table(direction, decimals=3),
    ]
    if "agreement" in tables:
        caption = "Pearson's correlation between the models' family-by-dimension shifts."
        parts += [table(tables["correlations"], caption), table(tables["agreement"])]
    return Section("Direction", parts)


def _alarm_finding(rates: pd.DataFrame) -> str:
    alarms, pairs, undecided = rates[["false_alarms", "pairs", "cannot_tell"]].sum()
    raised = rates[rates["false_alarms"] > 0].sort_values("false_alarms", ascending=False)
    worst = listed(f"{spaced(one.family)} ({one.false_alarms})" for one in raised.itertuples())
    return (
        f"The detector reports change in {alarms:,} of {count(pairs, 'perturbed pair')}"
        f"{f': {worst}' * bool(alarms)}.{f' It cannot tell in {undecided:,}.' * bool(undecided)}"
    )


def _alarm_section(alarms: Alarms, tables: Tables) -> Section:
    rates = tables["false_alarms"]
    shares = rates.assign(row=rates["family"], value=rates["rate"], series="")
    parts: list[Part] = [
        chart(
            "false_alarms",
            height_for(len(rates)),
            lambda figure: charts.rates(
                figure.subplots(), shares, "Photographs with a false alarm"
            ),
            "The share of photographs for which any level of the family is called changed, with "
            "Wilson's 95% interval. Each is compared with its own perturbation.",
        ),
        table(rates),
        table(tables["false_alarms_by_level"], "Every level", folded=True),
        *alarm_gallery(alarms.worst),
    ]
    return Section("False alarms of the detector", parts)
