"""What persistence leaves of the detector's alarms on the Michigan panel, where nothing was built.

python benchmarks/persistence.py FRAMES.csv OUT
"""

import sys

import streetdiff


def main(frames: str, out: str) -> None:
    result = streetdiff.study(frames, out=out, vlm="none")
    summary, objects = result.summary, result.changes["objects"].sum()
    print(f"{summary['changed']} of {summary['pairs']} pairs changed, with {objects} objects")
    print(result.tables["timelines"]["status"].value_counts().to_string())


if __name__ == "__main__":
    main(*sys.argv[1:3])
