"""Fine-tune the default detector on London's `train` rows, and score it on the `test` rows.

    python benchmarks/tuning.py LONDON OUT

LONDON is what that set's `unpack` wrote. The report sets the tuned detector beside the untuned one.
"""

import sys
from pathlib import Path

import streetdiff
from streetdiff import LabelSettings, TrainSettings

if __name__ == "__main__":
    london, out = map(Path, sys.argv[1:])
    result = streetdiff.train(
        london / "pairs.csv",
        out=out / "tuned",
        training=TrainSettings(start_from="default", cache=out / "features"),
        labels=LabelSettings(boxes=london / "things.csv"),
        blur=False,
    )
    print(result.headline)
