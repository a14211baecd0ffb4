"""The default detector against its targets.

python benchmarks/detector_accuracy.py ../shared/data [--rebuilds FOLDER] [--split train]

`--rebuilds` is the folder that the list's `unpack` wrote. `--rows FILE` keeps a row for each pair,
and `--against FILE` counts the verdicts that differ from such a file's, as of another precision.
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from detector_cases import SUITES, Case, rebuilds

from streetdiff.detect.default.detector import Detector
from streetdiff.detect.detection import Box, Detection, MaskClass
from streetdiff.detect.masks import box_of
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pixels import Floats

MIN_BOX_IOU = 0.6


def box_iou(first: Box, second: Floats) -> float:
    overlap = (np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])).clip(0).prod()
    areas = sum(np.subtract(box[2:], box[:2]).prod() for box in (first, second))
    return overlap / (areas - overlap)


def score(case: Case, detection: Detection) -> dict[str, object]:
    mask = detection.mask()
    marked, lasting = np.isin(mask, (1, 2, 4)), mask == MaskClass.OBJECT
    row = {
        "group": case.group,
        "name": case.name,
        "score": detection.score,
        "changed": detection.verdict == "changed",
        "cannot_tell": detection.verdict == "cannot_tell",
        "class 1": lasting.mean(),
        "marked": marked.mean(),
    }
    if case.group.startswith("tsunami"):
        row["F1"] = 2 * (marked & case.truth).sum() / (marked.sum() + case.truth.sum())
    elif case.group == "sign, same words":
        row["found"] = lasting[case.truth].any()
    elif case.truth is not None:
        row["found"] = (mask[case.truth] == (4 if case.group == "cyclist" else 1)).mean() > 0.5
    if case.kind:
        fits = {one: box_iou(one.bbox, box_of(case.truth)) for one in detection.lasting}
        best = max(fits, key=fits.get, default=None)
        row["own box"] = best is not None and fits[best] >= MIN_BOX_IOU
        row["right kind"] = best.kind == case.kind if row["own box"] else None
    return row


def table(rows: Iterable[dict[str, object]]) -> str:
    """Shares of each group's pairs. `right kind` is of the things that have a box of their own."""
    scored = pd.DataFrame(rows).drop(columns=["name", "score"]).set_index("group").astype(float)
    groups = scored.groupby("group", sort=False)
    means = groups.mean().assign(pairs=groups.size())
    return means.to_string(float_format="{:.3f}".format, na_rep="")


def differing(rows: pd.DataFrame, others: pd.DataFrame) -> str:
    verdicts = ["changed", "cannot_tell"]
    differs = (rows[verdicts] != others[verdicts]).any(axis=1)
    return f"{differs.sum()} of {len(rows)} verdicts differ ({differs.mean():.1%})."


def cases(data: Path, rebuilt: Path | None, split: str) -> Iterator[Case]:
    for suite in SUITES:
        yield from suite(data, split)
    if rebuilt:
        yield from rebuilds(rebuilt, split)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--rebuilds", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--rows", type=Path)
    parser.add_argument("--against", type=Path)
    arguments = parser.parse_args()
    detector = Detector(DetectorSettings())
    rows = [
        score(case, detector.detect(case.before, case.after))
        for case in cases(arguments.data, arguments.rebuilds, arguments.split)
    ]
    if arguments.rows:
        pd.DataFrame(rows).to_csv(arguments.rows, index=False)
    print(table(rows))
    if arguments.against:
        print(differing(pd.DataFrame(rows), pd.read_csv(arguments.against)))
