"""Standpoints from the look of photographs that have no name or position in common."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import Mask
from streetdiff.panel.gates import Gate, Gates
from streetdiff.panel.pairs import unique_ids

if TYPE_CHECKING:
    from streetdiff.detect.retrieval import Eligible, Match


def standpoints(frames: pd.DataFrame, gates: Gates, store: Store, device: str) -> pd.DataFrame:
    """`standpoint`, `gate` and `candidate`, as `pair_by_position` gives them.

    Month by month, each photograph joins the standpoint of its best earlier match. A standpoint
    takes one photograph a month, the best, so a walk along a street cannot chain.
    """
    day = frames["date"].to_numpy("datetime64[D]").astype(float)
    month = frames["date"].to_numpy("datetime64[M]").astype(int)

    def earlier(query: int) -> Mask:
        months_apart = month[query] - month
        barred = gates.too_soon(day[query] - day, months_apart) | gates.out_of_season(months_apart)
        return np.asarray((months_apart > 0) & ~barred)

    matches = _matches(frames, earlier, store, device) if len(set(month)) > 1 else {}
    gate: list[str | None] = [str(Gate.APPEARANCE)] * len(frames)
    candidate = {query: match.index for query, match in matches.items()}
    founder: dict[int, int] = {}
    visits: dict[tuple[int, int], int] = {}
    for query in sorted(matches, key=lambda query: (month[query], -matches[query].agreement)):
        if not (match := matches[query]).verified:
            continue
        first = founder[query] = founder.setdefault(match.index, match.index)
        visit = visits.setdefault((first, month[query]), query)
        gate[first], gate[query] = None, None if visit == query else str(Gate.BURST)
        candidate[query] = match.index if visit == query else visit
    firsts = sorted(set(founder.values()), key=lambda first: (day[first], first))
    names = dict(zip(firsts, _names(frames.iloc[firsts]), strict=True))
    outcome = {
        "standpoint": {row: names[first] for row, first in founder.items() if not gate[row]},
        "gate": dict(enumerate(gate)),
        "candidate": {row: frames.index[other] for row, other in candidate.items() if gate[row]},
    }
    return pd.DataFrame(outcome).sort_index().set_axis(frames.index)


def old_for_each_new(frames: pd.DataFrame, store: Store, device: str) -> pd.DataFrame:
    """`frames`, with a standpoint for each `new` photograph and its best old match.

    An old photograph gets a row for each time that it is matched. Those rows share a
    `panorama_id`, so that the statistics treat their standpoints as one cluster.
    """
    frames = frames.assign(standpoint=pd.Series(dtype="str"))
    usable = frames[frames["gate"].isna()]
    is_new = usable["new"].to_numpy()
    matches = _matches(usable, lambda query: ~is_new & is_new[query], store, device)
    found = {query: match.index for query, match in matches.items() if match.verified}
    new, old = usable.iloc[list(found)], usable.iloc[list(found.values())]
    names = _names(new)
    nearest = {usable.index[query]: usable.index[match.index] for query, match in matches.items()}
    frames["candidate"] = pd.Series(nearest, dtype=float)
    frames.loc[usable.index, "gate"] = str(Gate.APPEARANCE)
    frames.loc[new.index, "standpoint"] = names
    old = old.assign(standpoint=names, panorama_id=old["path"].map(lambda path: Path(path).name))
    repeated = old.index.duplicated()
    frames.loc[new.index, "gate"] = None
    again = old[repeated].set_axis(len(frames) + np.arange(repeated.sum()))
    return pd.concat([frames.drop(old.index), old[~repeated], again]).sort_index()


def _matches(
    frames: pd.DataFrame, eligible: "Eligible", store: Store, device: str
) -> Mapping[int, "Match"]:
    from streetdiff.detect.retrieval import best_matches

    pictures = [PhotoFile(Path(path)) for path in frames["path"]]
    return best_matches(pictures, eligible, store, device=device)


def _names(frames: pd.DataFrame) -> list[str]:
    return unique_ids(Path(path).stem for path in frames["path"])
