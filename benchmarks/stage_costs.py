"""Processor time for each stage of a study, with the real networks, on one thread.

python benchmarks/stage_costs.py FRAMES.csv [--pairs 12]

It takes the first pairs of a frames table. One more is run first and not counted, to load the
models. Each photograph is new to the detector, as it is to a worker in a cluster.
"""

import argparse
import os
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

os.environ["OMP_NUM_THREADS"] = "1"

import cv2

from streetdiff.detect.comparison import Draft
from streetdiff.detect.explain import ExplainPairs
from streetdiff.detect.pipeline import DetectPairs
from streetdiff.detect.rectify import FramedPair, FramePairs
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.store import Store
from streetdiff.panel.gates import Gates
from streetdiff.places.pairing import pair_up, read_panel
from streetdiff.publishing.pair_files import pictures_of
from streetdiff.runs.readings import MeasureStatistics
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score
from streetdiff.vlm.settings import VlmSettings


def timed(name: str, work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    values = [work(items[0])]
    began = time.process_time()
    values += map(work, items[1:])
    print(f"{name:<32}{(time.process_time() - began) / (len(items) - 1):6.2f} s", flush=True)
    return values


def kilobytes(files: Iterable[bytes]) -> float:
    return sum(map(len, files)) / 1e3


def drawn(draft: Draft) -> dict[str, bytes]:
    return pictures_of(draft.reprojected(), (draft.pair.before.picture, draft.pair.after.picture))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("frames", type=Path)
    parser.add_argument("--pairs", type=int, default=12)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    with Store() as store:
        pairs = pair_up(read_panel(options.frames), Gates(), store).pairs[::2][: options.pairs + 1]
        photographs = [pair.after.picture for pair in pairs]
        vlm, detect = Vlm(VlmSettings(), store), DetectPairs(DetectorSettings())

        timed("Image statistics, per frame", MeasureStatistics(), photographs)
        timed("Embedded scores, per frame", lambda one: [*score(vlm, [one])], photographs)
        framed = list(map(FramedPair, pairs, timed("Lining up, per pair", FramePairs(), pairs)))
        found = timed("Detector, per pair", detect, framed)
        drafts = list(map(Draft, framed, found, map(detect.key, framed)))
        timed("Embedded names, per pair", ExplainPairs(detect.settings, vlm), drafts)
        files = timed("Drawing, per pair", drawn, drafts)
    changed = sum(one.reprojected().verdict == "changed" for one in drafts[1:])
    size = sum(kilobytes(one.values()) for one in files) / len(files)
    print(f"{changed} of {len(pairs) - 1} pairs changed. Their files take {size:.0f} kB a pair.")


if __name__ == "__main__":
    main()
