"""The default detector on real London streets, photographed twice.

python benchmarks/detector_london.py FOLDER [--split train] [--kept FILE] [--worst PICTURE]

FOLDER is what the set's `unpack` wrote. `--split further` scores the pairs that this project
labelled and fitted nothing on. `--kept` stores the detections, or reads them if it exists, so that
another way of counting costs no network. `--worst` draws the likeliest false objects.
"""

import argparse
import time
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from sklearn.metrics import brier_score_loss, roc_auc_score

from streetdiff.detect.default.detector import Detector
from streetdiff.detect.detection import Box, ChangedObject, Detection
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pictures import PhotoFile

RECIPE = Path(__file__).parents[1] / "recipe"


def with_our_labels(folder: Path, table: str) -> pd.DataFrame:
    files = folder / table, RECIPE / f"london_{table}"
    return pd.concat(map(pd.read_csv, files), ignore_index=True)


def read_pairs(folder: Path, split: str) -> pd.DataFrame:
    pairs = with_our_labels(folder, "pairs.csv").query("split == @split").dropna(subset="changed")
    pairs["group"] = np.where(pairs["changed"], "changed", "unchanged")
    passes = pd.read_csv(folder / "same_pass.csv").assign(group="one pass")
    return pd.concat([pairs, passes[passes["place"].isin(pairs["place"])]]).set_index("id")


def detections(folder: Path, pairs: pd.DataFrame) -> Iterator[tuple[str, tuple[Detection, float]]]:
    detector = Detector(DetectorSettings())
    for row in pairs.itertuples():
        start = time.process_time()
        detection = detector.detect(PhotoFile(folder / row.before), PhotoFile(folder / row.after))
        yield row.Index, (detection, time.process_time() - start)


def is_on(found: ChangedObject, thing: tuple) -> bool:
    """IoU 0.25, or half of its box inside the thing's and covering a tenth of it."""
    ours = found.bbox if thing.side == "after" else found.bbox_before
    theirs = thing.left, thing.top, thing.right, thing.bottom
    shared = area((*np.maximum(ours[:2], theirs[:2]), *np.minimum(ours[2:], theirs[2:])))
    inside = shared >= max(area(ours) / 2, area(theirs) / 10)
    return inside or shared >= 0.25 * (area(ours) + area(theirs) - shared)


def area(box: Box) -> float:
    return max(box[2] - box[0], 0) * max(box[3] - box[1], 0)


def report(pairs: pd.DataFrame, objects: pd.DataFrame, things: pd.DataFrame) -> str:
    labelled, sure = pairs[pairs["group"] != "one pass"], things[things["sure"] == 1]
    changed, judged = labelled["group"] == "changed", labelled.dropna(subset="score")
    bands = objects.groupby(pd.cut(objects["confidence"], [0, 0.5, 0.7, 1]), observed=True)["on"]
    brier = brier_score_loss(changed[judged.index], judged["score"])
    lines = [
        pd.crosstab(pairs["group"], pairs["verdict"], margins=True).to_string(),
        f"Changed pairs with an object on a thing: {objects.query('on')['pair'].nunique()}",
        f"Objects on a thing: {objects['on'].sum()} of {len(objects)}",
        f"Sure things found: {sure['found'].sum()} of {len(sure)}",
        f"AUC: {roc_auc_score(changed, labelled['score'].fillna(0)):.2f}, with no score as 0; "
        f"{roc_auc_score(changed[judged.index], judged['score']):.2f} over {len(judged)} with one",
        f"Brier score: {brier:.3f}, against {changed[judged.index].var(ddof=0):.3f} for a constant",
        f"Objects on a thing, by confidence:\n{bands.agg(['sum', 'size']).to_string()}",
        f"Seconds of processor time for a pair: {pairs['seconds'].sort_values()[:-3].mean():.2f}",
    ]
    return "\n".join(lines)


def worst_cases(folder: Path, pairs: pd.DataFrame, objects: pd.DataFrame) -> np.ndarray:
    rows = []
    for case in objects[~objects["on"]].nlargest(8, "confidence").itertuples():
        both = []
        for side, box in (("before", case.found.bbox_before), ("after", case.found.bbox)):
            pixels = cv2.imread(str(folder / pairs.loc[case.pair, side]))
            both.append(
                cv2.resize(cv2.rectangle(pixels, box[:2], box[2:], (0, 0, 255)), (340, 255))
            )
        words = f"{case.pair} {case.found.kind} {case.found.direction} {case.confidence:.2f}"
        rows.append(cv2.putText(np.hstack(both), words, (4, 248), 0, 0.5, (0, 0, 255), 2))
    return np.vstack(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--kept", type=Path)
    parser.add_argument("--worst", type=Path)
    arguments = parser.parse_args()
    pairs = read_pairs(arguments.folder, arguments.split)
    if arguments.kept and arguments.kept.exists():
        kept = pd.read_pickle(arguments.kept)
    else:
        kept = dict(detections(arguments.folder, pairs))
        if arguments.kept:
            pd.to_pickle(kept, arguments.kept)
    pairs[["verdict", "score", "seconds"]] = [
        (kept[name][0].verdict, kept[name][0].score, kept[name][1]) for name in pairs.index
    ]
    pairs = pairs.astype({"score": float, "seconds": float})
    things = with_our_labels(arguments.folder, "things.csv").query("id in @pairs.index")
    things["found"] = [
        any(is_on(found, thing) for found in kept[thing.id][0].lasting)
        for thing in things.itertuples()
    ]
    objects = pd.DataFrame(
        {
            "pair": name,
            "found": found,
            "confidence": found.confidence,
            "on": any(is_on(found, thing) for thing in things[things["id"] == name].itertuples()),
        }
        for name in pairs.query("group != 'one pass'").index
        for found in kept[name][0].lasting
    )
    print(report(pairs, objects, things))
    if arguments.worst:
        cv2.imwrite(str(arguments.worst), worst_cases(arguments.folder, pairs, objects))
