"""How close `annotate` comes to people's masks, beside the detector that it starts from.

python benchmarks/annotation.py PAIRS.csv OUT [--split test] [--limit N] [--vlm MODEL]
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import streetdiff
from streetdiff.detect.detection import MaskClass

CHANGE = (MaskClass.OBJECT, MaskClass.VEGETATION, MaskClass.TRANSIENT)
"""PCD's masks take in foliage and vehicles."""


def scores(out: Path, pairs: pd.DataFrame) -> dict[str, float]:
    """Over all pixels. A blank `mask` means that nothing changed."""
    hits = marked = true = 0
    for pair in pairs.itertuples():
        found = np.isin(np.array(Image.open(out / pair.id / "mask.png")), CHANGE)
        truth = pd.notna(pair.mask) and np.array(Image.open(pair.mask).convert("L")) > 127
        hits, marked, true = (
            hits + (found & truth).sum(),
            marked + found.sum(),
            true + np.sum(truth),
        )
    return {
        "precision": hits / max(marked, 1),
        "recall": hits / max(true, 1),
        "f1": 2 * hits / max(marked + true, 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("pairs", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--split", default="test")
    parser.add_argument("--limit", type=int, default=1000)
    parser.add_argument("--vlm", default="local")
    options = parser.parse_args()
    pairs = pd.read_csv(options.pairs, dtype=str).query("split == @options.split")
    pairs = pairs.iloc[:: -(-len(pairs) // options.limit)]
    for column in ("before", "after", "mask"):
        pairs[column] = pairs[column].map(options.pairs.absolute().parent.joinpath, "ignore")
    runs = {
        "compare": lambda out: streetdiff.compare(pairs=pairs, out=out, vlm="none"),
        "annotate": lambda out: streetdiff.annotate(pairs, out=out, vlm=options.vlm),
    }
    rows = {}
    for name, run in runs.items():
        started = time.process_time()
        changed = run(options.out / name).summary["changed"]
        cost = {"changed": changed, "cpu_s_a_pair": (time.process_time() - started) / len(pairs)}
        rows[name] = scores(options.out / name, pairs) | cost
    print(f"{len(pairs)} pairs")
    print(pd.DataFrame(rows).T.round(2))


if __name__ == "__main__":
    main()
