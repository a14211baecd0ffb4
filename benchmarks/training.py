"""Train each backbone on TSUNAMI, and score it on the test pairs and on unchanged pairs.

    python benchmarks/training.py ../shared/data OUT [ROW ...]

A row is a backbone, or `correlation+unchanged`, which also trains on the unchanged pairs' `train`
split. Scores are those of `evaluate --detector`. Finished work in OUT is kept.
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
from streetdiff.learn.options import TrainSettings

TARGET_F1 = 0.85
STEPS = {"correlation": None, "correlation+unchanged": None, "rscd": 200, "c3po": 200}
"""None is the quick preset's own."""
ROWS = (*STEPS, "gescf")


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
    result |= {name: still["false_alarms"][name] for name in ("pixel_share", "called_changed")}
    if row.startswith("correlation"):
        table = pd.DataFrame(planted(data, out))
        found = streetdiff.evaluate(table, detector=detector, out=out / f"{row}-planted").summary
        result |= {"planted": found["pairs"], "planted_found": found["objects"]["recall"]}
    return result


def main(data: str, out: str, *rows: str) -> None:
    results = pd.DataFrame(measure(row, Path(data), Path(out)) for row in rows or ROWS)
    print(results.to_string(index=False, float_format="%.3f"))
    if (results.query("row == 'correlation'")["estimate"] < TARGET_F1).any():
        sys.exit(f"The quick preset is below its target of {TARGET_F1}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
