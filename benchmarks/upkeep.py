"""Size and recall of a database that `refresh` keeps up, against never updating and keeping all.

python benchmarks/upkeep.py DATA OUT    # DATA has michigan/, tsunami/ and gardens_point/

Michigan: the database starts at visit 1, is refreshed with each even visit, and is then asked
about the next one. TSUNAMI has two visits, so its queries are crops of the later photographs,
which flatters every policy that holds those. Gardens Point supplies other places to get lost in.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import streetdiff
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.panel.frames import read_frames
from streetdiff.places import retrieval
from streetdiff.places.retrieval import summaries
from streetdiff.runs.refresh import EVERYTHING, NEVER, PLANNED


def michigan(data: Path, out: Path) -> pd.DataFrame:
    visits = read_frames(data / "michigan" / "frames.csv").rows[["path", "standpoint", "date"]]
    walk = sorted((data / "gardens_point" / "day_left").iterdir())[::4]
    others = pd.DataFrame(
        {"path": map(str, walk), "standpoint": "walk", "date": visits["date"].min()}
    )
    frames = pd.concat([visits, others], ignore_index=True).assign(lat=np.nan, lon=np.nan)
    month = frames["date"].dt.month.to_numpy()
    with Store() as store:
        found = summaries([PhotoFile(Path(path)) for path in frames["path"]], store)
    looks, places = np.array([found[row] for row in frames.index]), retrieval.Places.of(frames, 25)
    held, ranked = dict.fromkeys([NEVER, PLANNED, EVERYTHING], month == 1), []
    for visit in range(2, 12, 2):
        new = month == visit
        plan = streetdiff.refresh(frames[held[PLANNED]], frames[new], out=out, vlm="none").plan
        taken = frames["path"].isin(plan["new"][plan["action"] != "keep"])
        dropped = frames["path"].isin(plan["old"][plan["action"] == "replace"])
        held[PLANNED] = np.array(held[PLANNED] & ~dropped | taken)
        held[EVERYTHING] = held[EVERYTHING] | new
        ranked.append(retrieval.ranks(frames, looks, places, month == visit + 1, held))
    table = retrieval.recall(pd.concat(ranked))
    return table.assign(size=table["policy"].map(lambda policy: held[policy].sum()))


def tsunami(data: Path, out: Path) -> pd.DataFrame:
    pairs = pd.read_csv(data / "tsunami" / "pairs.csv", dtype=str).query("split == 'test'")
    (out / "crops").mkdir(parents=True, exist_ok=True)
    for pair in pairs.itertuples():
        Image.open(data / "tsunami" / pair.after).crop((200, 10, 900, 214)).save(
            out / "crops" / f"{pair.id}.png"
        )
    old, new, queries = (
        pd.DataFrame({"path": list(paths), "date": None, "standpoint": list(pairs["id"])})
        for paths in (
            map((data / "tsunami").joinpath, pairs["before"]),
            map((data / "tsunami").joinpath, pairs["after"]),
            (out / "crops" / f"{name}.png" for name in pairs["id"]),
        )
    )
    result = streetdiff.refresh(old, new, queries=queries, out=out / "plan", vlm="none")
    return pd.read_csv(result.report.parent / "tables" / "recall.csv")


def main(data: Path, out: Path) -> None:
    for measure in (michigan, tsunami):
        table = measure(data.absolute(), out.absolute() / measure.__name__)
        wide = table.pivot_table("recall", ["gap", "queries", "policy", "size"], "k", sort=False)
        print(measure.__name__, wide.round(2), sep="\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]))
