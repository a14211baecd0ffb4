"""Fine-tune the default detector, and set it beside its untuned self on held-out pairs.

    python benchmarks/tuning.py ../shared/data REBUILDS OUT [pairs] [masks]

`pairs` learns from labels alone: the rebuilds with verified overlap, beside the unchanged pairs.
`masks` learns from the masks of TSUNAMI, beside the same. REBUILDS is the unpacked folder. Weights
tuned on these sets must not be passed on.
"""

import sys
import time
from pathlib import Path

import pandas as pd

import streetdiff
from streetdiff.learn.recipes import TrainSettings


def verified(folder: Path) -> pd.DataFrame:
    rows = pd.read_csv(folder / "pairs.csv", dtype=str).query("overlap == 'verified'")
    paths = {side: [str(folder / name) for name in rows[side]] for side in ("before", "after")}
    return rows.assign(changed=1, set="rebuilds", **paths)


def main(data: str, rebuilds: str, out: str, *parts: str) -> None:
    settings = TrainSettings(start_from="default", cache=Path(out, "features"))
    for part in parts or ("pairs", "masks"):
        changed = (
            verified(Path(rebuilds)) if part == "pairs" else Path(data, "tsunami", "pairs.csv")
        )
        started = time.process_time()
        result = streetdiff.train(
            changed, unchanged=Path(data, "unchanged.csv"), out=Path(out, part), training=settings
        )
        print(f"{result.headline}\n{time.process_time() - started:.0f} s of processor time\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
