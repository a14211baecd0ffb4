"""The reports on how a photograph was taken: `audit perturb`, `optics` and `conditions`."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from streetdiff.audits.conditions import PAPER_FOG_BETA
from streetdiff.audits.false_alarms import DETECTOR, Alarms
from streetdiff.audits.noise import REORDER
from streetdiff.audits.optics import CONDITIONS, RESIDUAL_FIELD, RESIDUAL_YAW_DEG, Pairs
from streetdiff.audits.perturbation import Response
from streetdiff.imagery.perturbations import FAMILIES
from streetdiff.imagery.pixels import STATISTICS
from streetdiff.panel.scores import as_reported
from streetdiff.publishing.audits import charts
from streetdiff.publishing.audits.parts import (
    NOTHING_MEASURED,
    PHOTO_SIDE,
    alarm_gallery,
    chart,
    few_photographs,
    table,
)
from streetdiff.publishing.page import Bullets, Card, Gallery, Page, Paragraph, Part, Photo, Section
from streetdiff.publishing.reliability.charts import height_for
from streetdiff.stats.response import FEWEST_PHOTOGRAPHS
from streetdiff.wording import count, listed, signed, spaced

Tables = Mapping[str, pd.DataFrame]

_CROSS = "A cross marks the share of pairs for which the answer is cannot tell."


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
        f"{f': {worst}' * bool(alarms)}. It cannot tell in {undecided:,} ({undecided / pairs:.0%})."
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
            f"Wilson's 95% interval. Each is compared with its own perturbation. {_CROSS}",
        ),
        table(rates),
        table(tables["false_alarms_by_level"], "Every level", folded=True),
        *alarm_gallery(alarms.worst),
    ]
    return Section("False alarms of the detector", parts)


def optics_page(pairs: Pairs, alarms: Alarms | None, tables: Tables) -> Page:
    findings, sections = [], [_cameras_section(pairs)]
    if "false_change" in tables:
        rates = tables["false_change"].groupby("instrument", sort=False)
        findings += [_change_finding(name, own) for name, own in rates]
        sections.append(_change_section(alarms, tables))
    if "perception" in tables:
        moves = tables["perception"].dropna(subset="difference").groupby("instrument", sort=False)
        findings += [_perception_finding(name, own) for name, own in moves]
        sections += [_perception_section(tables["perception"])] * bool(len(moves))
    if len(inliers := tables["keypoints"]):
        text = (
            f"The median pair has {inliers['raw'].median():,g} keypoint inliers before normalising "
            f"and {inliers['normalised'].median():,g} after. Normalising gives more in "
            f"{(inliers['normalised'] > inliers['raw']).sum()} of {count(len(inliers), 'pair')}."
        )
        method = "An inlier is a SIFT match within 3 pixels of the best homography."
        parts: list[Part] = [
            Paragraph(f"{text} {method}"),
            table(inliers, "Each panorama", folded=True),
        ]
        sections.append(Section("Keypoints", parts))
    first, *others = findings or [NOTHING_MEASURED]
    return Page("Optics audit", first, sections, [Bullets(others)] if others else [])


def _change_finding(instrument: str, rates: pd.DataFrame) -> str:
    said = {
        "raw": "through two cameras",
        "normalised": "once both are normalised",
        "identical": "through one camera twice",
    }
    first, *others = rates.itertuples()
    interval = f"95% interval {first.ci_low:.0%} to {first.ci_high:.0%}; "
    clauses = [
        f"{one.rate:.0%} {said[one.condition]} ({interval * (one is first)}"
        f"{one.cannot_tell_share:.0%} cannot tell)"
        for one in (first, *others)
    ]
    subject = "the detector" if instrument == DETECTOR else instrument
    scenes = count(rates["pairs"].max(), "unchanged scene")
    return f"Of {scenes}, {subject} reports change in {listed(clauses)}."


def _perception_finding(model: str, moves: pd.DataFrame) -> str:
    sizes = listed(f"{one.difference:.2f} ({one.condition})" for one in moves.itertuples())
    return f"Between the two frames, a score of {model} moves by {sizes} points on average."


def _cameras_section(pairs: Pairs) -> Section:
    name = next(iter(pairs))[0]
    cards = [
        Card(
            f"{Path(name).name}, {condition}",
            [
                Photo.of(picture, label, longest_side=PHOTO_SIDE)
                for picture, label in zip(pairs[name, condition], ("narrow", "wide"), strict=True)
            ],
        )
        for condition in CONDITIONS[:2]
    ]
    method = (
        "Both frames of a pair come from one panorama, so any change is false. Raw frames span 61° "
        "by 48° and 96° by 64°, and point 4° apart. Normalised frames are resampled into the view "
        f"that both cover, with {RESIDUAL_YAW_DEG}° of yaw and {RESIDUAL_FIELD:.0%} of field left "
        "as the error of a real alignment. Identical frames are the narrow one twice."
    )
    return Section("The two cameras", [Gallery(cards), Paragraph(method)])


def _change_section(alarms: Alarms | None, tables: Tables) -> Section:
    rates = tables["false_change"]
    shares = rates.assign(row=rates["condition"], series=rates["instrument"], value=rates["rate"])
    parts: list[Part] = [
        chart(
            "false_change",
            2.8,
            lambda figure: charts.rates(figure.subplots(), shares, "Pairs called changed"),
            f"With Wilson's 95% intervals. {_CROSS}",
        ),
        table(rates),
        table(
            tables["tests"], "Panoramas called changed under one condition only: McNemar's test."
        ),
    ]
    if len(tables["kinds"]):
        parts.append(table(tables["kinds"], "The kinds of change that were named."))
    return Section("False change", [*parts, *alarm_gallery(alarms.worst if alarms else {})])


def _perception_section(moves: pd.DataFrame) -> Section:
    ends = moves.assign(
        row=moves["condition"], series=moves["instrument"], value=moves["difference"]
    )
    figure = chart(
        "perception",
        2.8,
        lambda figure: charts.intervals(figure.add_subplot(xlabel="Points"), ends),
        "The mean absolute difference in score between the two frames, with 95% intervals. "
        "Identical frames are really scored twice.",
    )
    return Section("Perception", [figure, table(moves, decimals=3)])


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
