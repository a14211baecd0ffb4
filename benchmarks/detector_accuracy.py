"""The default detector against its targets, whole and with each part taken out in turn.

python benchmarks/detector_accuracy.py ../shared/data [--split train] [--ablate]
"""

import argparse
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from cachetools import LRUCache, cached
from detector_cases import SUITES, Case

from streetdiff.detect.default.detector import Detector
from streetdiff.detect.default.head import Belief
from streetdiff.detect.detection import Detection, MaskClass
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pixels import Mask
from streetdiff.models.detr import Detr
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.sam2 import Sam2


def without(name: str, stand_in: object) -> AbstractContextManager[object]:
    return patch(f"streetdiff.detect.{name}", stand_in)


def peak(mask: Mask, belief: Belief) -> float:
    return float(belief.look.on_canvas(belief.of(MaskClass.OBJECT))[mask].max())


ABLATIONS = {
    "no closer look": without("detector.closer_window", lambda *_: None),
    "no place check": without("detector.obstacle", lambda _: None),
    "no doubts": without("regions.conviction", peak),
    "no upheaval": without("regions.upheaval", lambda *_, **__: 0),
    "no seasons": without("regions._seasonal", lambda _: []),
    "no SAM2": without("detector.outlined", lambda regions, *_: regions),
    "no DETR": without("movers.recognised", lambda region, _: region),
}


def run_each_network_once() -> None:
    """However many ablations ask it about an image."""
    for network, method in ((Dinov2, "at_depths"), (Sam2, "look_at"), (Detr, "movers")):
        remember = cached(LRUCache(8), key=lambda _, image, **__: image.tobytes())
        setattr(network, method, remember(getattr(network, method)))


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
    parser.add_argument("--ablate", action="store_true")
    arguments = parser.parse_args()
    run_each_network_once()
    detector = Detector(DetectorSettings())
    variants = {"whole": nullcontext()} | (ABLATIONS if arguments.ablate else {})
    rows = {name: [] for name in variants}
    for case in cases(arguments.data, arguments.split):
        for name, variant in variants.items():
            with variant:
                rows[name].append(score(case, detector.detect(case.before, case.after)))
    for name, scored in rows.items():
        print(name, table(scored).to_string(float_format="{:.3f}".format, na_rep=""), sep="\n")
