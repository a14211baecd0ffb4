"""The default detector against its targets, whole or with one part taken out.

python benchmarks/detector_accuracy.py ../shared/data [--split train] [--without PART]
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from detector_cases import SUITES, Case

from streetdiff.detect.detection import Detection
from streetdiff.detect.detector import Detector
from streetdiff.detect.settings import DetectorSettings


def score(case: Case, detection: Detection) -> dict[str, object]:
    mask = detection.mask()
    marked, lasting = np.isin(mask, (1, 2, 4)), mask == 1
    row = {
        "group": case.group,
        "name": case.name,
        "changed": detection.verdict == "changed",
        "cannot_tell": detection.verdict == "cannot_tell",
        "class 1": lasting.mean(),
        "marked": marked.mean(),
    }
    if case.group == "tsunami":
        row["F1"] = 2 * (marked & case.truth).sum() / (marked.sum() + case.truth.sum())
    elif case.truth is not None:
        row["found"] = (mask[case.truth] == (4 if case.group == "cyclist" else 1)).mean() > 0.5
    return row


def table(rows: Iterable[dict[str, object]]) -> pd.DataFrame:
    groups = pd.DataFrame(rows).drop(columns="name").groupby("group", sort=False)
    return groups.mean().astype(float).assign(pairs=groups.size())


def cases(data: Path, split: str) -> Iterator[Case]:
    for suite in SUITES:
        yield from suite(data, split)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    detector = Detector(DetectorSettings())
    chosen = cases(arguments.data, arguments.split)
    rows = [score(case, detector.detect(case.before, case.after)) for case in chosen]
    print(table(rows).to_string(float_format="{:.3f}".format, na_rep=""))
