"""The report of `audit optics`."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from streetdiff.experiments.false_alarms import DETECTOR, Alarms
from streetdiff.experiments.optics import CONDITIONS, RESIDUAL_FIELD, RESIDUAL_YAW_DEG, Pairs
from streetdiff.report.audits import charts
from streetdiff.report.audits.parts import (
    NOTHING_MEASURED,
    PHOTO_SIDE,
    alarm_gallery,
    chart,
    table,
)
from streetdiff.report.page import Bullets, Card, Gallery, Page, Paragraph, Part, Photo, Section
from streetdiff.report.wording import count, listed

Tables = Mapping[str, pd.DataFrame]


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
    interval = f"95% interval {first.ci_low:.0%} to {first.ci_high:.0%}"
    clauses = [
        f"{first.rate:.0%} {said[first.condition]} ({interval})",
        *(f"{one.rate:.0%} {said[one.condition]}" for one in others),
    ]
    subject = "the detector" if instrument == DETECTOR else instrument
    scenes = count(rates["pairs"].max(), "unchanged scene")
    finding = f"Of {scenes}, {subject} reports change in {listed(clauses)}."
    if undecided := rates["cannot_tell"].sum():
        finding += f" It cannot tell in {count(undecided, 'pair')}."
    return finding


def _perception_finding(model: str, moves: pd.DataFrame) -> str:
    sizes = listed(f"{one.difference:.2f} ({one.condition})" for one in moves.itertuples())
    return f"Between the two frames, a score of {model} moves by {sizes} points on average."


def _cameras_section(pairs: Pairs) -> Section:
    name = next(iter(pairs))[0]
    cards = [
        Card(
            f"{Path(name).name}, {condition}",
            [
                Photo.of(picture.load(), label, longest_side=PHOTO_SIDE)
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
            "With Wilson's 95% intervals.",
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
