"""`--look-for` on real London streets, with each of seven kinds of thing as the phrase.

python benchmarks/look_for.py FOLDER [--split train]

FOLDER is what the set's `unpack` wrote. A pair is *wanted* if a sure change of that kind is
labelled in it, and it counts if an object lies on such a thing. *Other* pairs changed, but in no
thing of that kind. Any object counts against those, and against the *unchanged* ones.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from detector_london import is_on

from streetdiff.detect.default.detector import default_detector
from streetdiff.detect.explain import explain
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pictures import PhotoFile

PHRASES = ("scaffolding", "crane", "banner", "barrier", "road marking", "billboard", "hoarding")


def trials(folder: Path, split: str) -> Iterator[dict[str, object]]:
    things = pd.read_csv(folder / "things.csv")
    for pair in pd.read_csv(folder / "pairs.csv").query("split == @split").itertuples():
        photographs = PhotoFile(folder / pair.before), PhotoFile(folder / pair.after)
        detection = default_detector(DetectorSettings()).detect(*photographs)
        for phrase in PHRASES:
            own = things[(things["id"] == pair.id) & (things["kind"] == phrase)]
            if len(own) and not own["sure"].any():
                continue
            group = "wanted" if len(own) else "other" if pair.changed else "unchanged"
            told, _ = explain(detection, *photographs, None, DetectorSettings(look_for=phrase))
            counted = [
                found.found_by
                for found in told.lasting
                if own.empty or any(is_on(found, thing) for thing in own.itertuples())
            ]
            yield {
                "phrase": phrase,
                "group": group,
                "filter alone": "detector" in counted,
                "with search": bool(counted),
            }


def report(rows: pd.DataFrame) -> str:
    rows = pd.concat([rows, rows.assign(phrase="all")]).assign(pairs=1)
    return rows.groupby(["group", "phrase"]).sum().to_string()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", default="test")
    arguments = parser.parse_args()
    print(report(pd.DataFrame(trials(arguments.folder, arguments.split))))
