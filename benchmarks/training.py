"""Train each backbone on TSUNAMI, and score it on the test pairs and on unchanged pairs.

    python benchmarks/training.py ../shared/data OUT [ROW ...]

A row is a backbone, or `correlation+unchanged`, which also trains on the unchanged pairs' `train`
split. Scores are those of `evaluate --detector`. Finished work in OUT is kept.

The row `ablation` runs `ablate` instead. It and `changeclip` read tsunami_captions.csv, which is
model-labelled: a large VLM wrote it from the photographs, without the masks of any test pair.
"""

import sys
import time
from collections.abc import Iterator
from pathlib import Path

import detector_cases
import pandas as pd

import streetdiff
from streetdiff.engine.files import write_bytes
from streetdiff.imagery.pixels import encode
from streetdiff.learn.recipes import TrainSettings

TARGET_F1 = 0.85
TARGET_FALSE_ALARMS = 0.1
TARGET_CPU_S = 2 * 15 * 60
STEPS = {"correlation+unchanged": None, "rscd": 200, "c3po": 200, "changeclip": 200}
"""None is the quick preset's own."""
ROWS = (*STEPS, "gescf", "ablation")
ABLATION_STEPS = 300
PLANTED = 16


def captioned(table: Path) -> pd.DataFrame:
    """A pair that tsunami_captions.csv lacks gets an empty caption."""
    rows = pd.read_csv(table, dtype=str)
    for column in ("before", "after", "mask"):
        rows[column] = rows[column].map(lambda name: str(table.parent / name), na_action="ignore")
    captions = pd.read_csv(Path(__file__).with_name("tsunami_captions.csv"), dtype=str)
    return rows.merge(captions, how="left")


def planted(data: Path, out: Path) -> Iterator[dict[str, object]]:
    """Real objects pasted into unchanged test pairs, which a model must still find."""
    for number, case in enumerate(detector_cases.planted(data, "test")):
        images = {"before": case.before.load(), "after": case.after.load()}
        images["mask"] = case.truth.astype("uint8")
        paths = {column: out / "planted" / f"{number}-{column}.png" for column in images}
        for column, pixels in images.items():
            write_bytes(paths[column], encode(pixels, "PNG"))
        yield {"id": number, **paths}


def measure(row: str, data: Path, out: Path) -> dict[str, object]:
    tsunami, unchanged = data / "tsunami" / "pairs.csv", data / "unchanged.csv"
    if row == "changeclip":
        tsunami, unchanged = captioned(tsunami), captioned(unchanged)
    detector, started = row, time.process_time()
    if row in STEPS:
        backbone, _, negatives = row.partition("+")
        settings = TrainSettings(backbone=backbone, steps=STEPS[row], cache=out / "features")
        detector = streetdiff.train(
            tsunami, out=out / row, unchanged=[unchanged] if negatives else [], training=settings
        ).model
    cpu_s = time.process_time() - started
    scores = streetdiff.evaluate(tsunami, detector=detector, out=out / f"{row}-tsunami").summary
    still = streetdiff.evaluate(unchanged, detector=detector, out=out / f"{row}-unchanged").summary
    result = {"row": row, "training_cpu_s": cpu_s, **scores["rules"]["per_image"]["f1"]}
    result |= {name: scores[name] for name in ("iou", "f1_pooled", "cannot_tell")}
    result |= {
        name: still["false_alarms"][name] for name in ("pixel_share", "called_changed", "pair_rate")
    }
    if row.startswith("correlation"):
        table = pd.DataFrame(planted(data, out))
        folder = out / f"{row}-planted"
        found = streetdiff.evaluate(table, detector=detector, out=folder, limit=PLANTED).summary
        result |= {"planted": found["pairs"], "planted_found": found["objects"]["recall"]}
    return result


def ablation(data: Path, out: Path) -> str:
    settings = TrainSettings(steps=ABLATION_STEPS, cache=out / "features")
    pairs = captioned(data / "tsunami" / "pairs.csv")
    return streetdiff.ablate(pairs, out=out / "ablation", training=settings).headline


def main(data: str, out: str, *rows: str) -> None:
    missed = []
    for row in rows or ROWS:
        if row == "ablation":
            print(ablation(Path(data), Path(out)))
            continue
        result = measure(row, Path(data), Path(out))
        print(pd.DataFrame([result]).to_string(index=False, float_format="%.3f"))
        if row == "correlation+unchanged":
            met = {
                "F1": result["estimate"] >= TARGET_F1,
                "false alarms": result["pair_rate"] <= TARGET_FALSE_ALARMS,
                "time": result["training_cpu_s"] <= TARGET_CPU_S,
            }
            missed += [target for target in met if not met[target]]
    if missed:
        sys.exit(f"The quick preset misses its target for {' and '.join(missed)}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
