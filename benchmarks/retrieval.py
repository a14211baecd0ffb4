"""How often retrieval puts the right place first on Gardens Point.

python benchmarks/retrieval.py FOLDER    # with day_left/ and day_right/ in it
"""

import sys
from pathlib import Path

import numpy as np

from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import PhotoFile, image_files
from streetdiff.places.retrieval import best_matches

TOLERANCE_FRAMES = 2
ELSEWHERE_FRAMES = 15


def main(folder: Path) -> None:
    database, queries = (image_files(folder / walk) for walk in ("day_left", "day_right"))
    pictures = [PhotoFile(path) for path in database + queries]
    place = np.r_[np.arange(len(database)), np.arange(len(queries))]
    stored = np.arange(len(pictures)) < len(database)

    def elsewhere(query: int) -> np.ndarray:
        return stored & ~stored[query] & (abs(place - place[query]) >= ELSEWHERE_FRAMES)

    with Store() as store:
        found = best_matches(pictures, lambda query: stored & ~stored[query], store)
        absent = best_matches(pictures, elsewhere, store)
    columns = {
        "right place first": [
            abs(place[match.index] - place[query]) <= TOLERANCE_FRAMES
            for query, match in found.items()
        ],
        "verified": [match.verified for match in found.values()],
        "verified with the right place withheld": [match.verified for match in absent.values()],
    }
    half = len(queries) // 2
    parts = {
        "first half (tuning)": slice(half),
        "second half": slice(half, None),
        "all": slice(None),
    }
    for name, part in parts.items():
        shares = (f"{label} {np.mean(values[part]):.0%}" for label, values in columns.items())
        print(f"{name}: {', '.join(shares)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
