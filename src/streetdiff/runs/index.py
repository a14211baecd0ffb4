"""The table of a folder's compared pairs, and reading them back without a model."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.detect.comparison import Comparison, Sight
from streetdiff.detect.detection import Verdict
from streetdiff.engine.paths import route
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.panel.frames import ATTRIBUTION_COLUMNS
from streetdiff.panel.pairs import SIDES, Pair
from streetdiff.panel.tables import (
    LAT,
    LON,
    Column,
    TableSource,
    read_table,
)
from streetdiff.runs import pair_files
from streetdiff.runs.folder import read_manifest
from streetdiff.runs.overlays import described

CHANGES = "changes.csv"
INDEX = Path("tables", "pairs.parquet")
NOT_REACHED = "The run stopped before this pair was finished. Run it again."

_FOUND = {
    "id": "str",
    "verdict": "str",
    "confidence": float,
    "objects": int,
    "changes": "str",
    "reason": "str",
    "common_view": float,
    "folder": "str",
    "before": "str",
    "after": "str",
}
FOUND = list(_FOUND)
"""The columns that `tabulate` gives."""
_RANK = {"changed": 0, "cannot_tell": 1, "unchanged": 2}


@dataclass(frozen=True)
class Outcome:
    pair: Pair
    comparison: Comparison | None
    """None if a photograph cannot be read, or if the run stopped first."""
    problem: str | None = None

    @property
    def result(self) -> dict[str, Any]:
        if self.comparison is None:
            return pair_files.no_result(self.problem or NOT_REACHED)
        return pair_files.result_of(self.comparison)


@dataclass(frozen=True)
class ComparedPair:
    id: str
    folder: Path
    before: PhotoFile
    after: PhotoFile
    verdict: Verdict
    reason: str
    comparison: Comparison | None
    """None if a photograph could not be read, or if the run stopped before this pair."""
    standpoint: str | None = None
    view: str | None = None
    before_date: pd.Timestamp | None = None
    after_date: pd.Timestamp | None = None
    lat: float | None = None
    lon: float | None = None
    """Of the after photograph."""
    role: str | None = None
    """In a labelled study: control, change or neither."""

    @property
    def sights(self) -> list[Sight]:
        """Each detection with its pictures and cameras: one, or one per view of two panoramas."""
        return list(self.comparison.sights(self.before, self.after)) if self.comparison else []


_ABOUT = ["standpoint", "view", "before_date", "after_date", "lat", "lon", "role"]
_CREDITS = [f"{side}_{name}" for side in SIDES for name in ATTRIBUTION_COLUMNS]


def compared_pairs(
    folder: str | os.PathLike[str], ids: Iterable[str] | None = None
) -> Iterator[ComparedPair]:
    """Stream the pairs of a `compare`, `study` or `demo` folder, opening no photograph.

    They come in the order of `ids` or else of the input, which for a study is by standpoint, view
    and date.
    """
    root = Path(folder)
    rows = read_index(root)
    if ids is not None:
        rows = rows.set_index("id").loc[list(ids)].reset_index()
    for values in rows.itertuples(index=False):
        row = dict(zip(rows.columns, values, strict=True))
        record = pair_files.read_record(root / row["folder"])
        before, after = (PhotoFile((root / row[side]).resolve()) for side in SIDES)
        yield ComparedPair(
            row["id"],
            root / row["folder"],
            before,
            after,
            row["verdict"],
            row["reason"],
            record.comparison if record else None,
            **{name: row[name] for name in _ABOUT if pd.notna(row.get(name))},
        )


def read_index(folder: Path) -> pd.DataFrame:
    """The rows of changes.csv, in the order of the input. Paths start from `folder`."""
    if read_manifest(folder) is None or not (folder / INDEX).is_file():
        raise InputError(
            f"{folder} holds no compared pairs. Give the --out of a finished compare or study."
        )
    return pd.read_parquet(folder / INDEX)


def tabulate(outcomes: Iterable[Outcome], folders: Mapping[str, Path], root: Path) -> pd.DataFrame:
    """A row per pair, in the order of `folders`."""
    rows = {one.pair.id: _row(one, folders[one.pair.id], root) for one in outcomes}
    return pd.DataFrame([rows[name] for name in folders], columns=FOUND).astype(_FOUND)


def with_places(found: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame:
    """With what a study's table of pairs knows of each."""
    return found.join(pairs.set_index("id").filter([*_ABOUT, *_CREDITS]), on="id")


def likeliest_first(rows: pd.DataFrame) -> pd.DataFrame:
    order = pd.DataFrame({"rank": rows["verdict"].map(_RANK), "doubt": -rows["confidence"]})
    return rows.loc[order.sort_values(["rank", "doubt"]).index]


def _row(outcome: Outcome, folder: Path, root: Path) -> dict[str, Any]:
    lasting = outcome.comparison.lasting if outcome.comparison else []
    paths = pair_files.photograph_paths(folder, outcome.pair)
    return {name: value for name, value in outcome.result.items() if name in _FOUND} | {
        "id": outcome.pair.id,
        "objects": len(lasting),
        "changes": "; ".join(map(described, lasting)) or None,
        "folder": folder.relative_to(root).as_posix(),
        **{side: route(path, root) for side, path in zip(SIDES, paths, strict=True)},
    }


_ADVICE = "Write dates as 2019-03-04."
_COLUMNS = (
    Column("id", required=True),
    Column("standpoint"),
    Column("view"),
    Column("before_date", "date", advice=_ADVICE),
    Column("after_date", "date", advice=_ADVICE),
    LAT,
    LON,
    *map(Column, _CREDITS),
)


def places_in(table: TableSource, encoding: str | None = None) -> pd.DataFrame:
    """The `id` of a table of pairs, and the columns of place and date that it has."""
    # `before` and `after` only help to find the header.
    rows = read_table(table, [*_COLUMNS, Column("before"), Column("after")], encoding=encoding).rows
    return rows.filter([column.name for column in _COLUMNS])


def with_tags(pair: "ComparedPair") -> "ComparedPair":
    """With its photographs' own position and dates, where no table gave them."""
    found: dict[str, Any] = {}
    with suppress(ItemError):
        if pair.lat is None or pair.lon is None:
            tags = read_metadata(pair.after.path).columns
            found |= {"lat": tags.get("lat"), "lon": tags.get("lon")}
        for name, photograph in (("before_date", pair.before), ("after_date", pair.after)):
            if getattr(pair, name) is None:
                date = read_metadata(photograph.path).columns.get("date")
                found[name] = date and pd.Timestamp(date)
    return replace(pair, **found)
