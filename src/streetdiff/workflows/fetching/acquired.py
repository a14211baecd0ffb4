"""What every fetch and import leaves behind: a frames table, and a list of what was set aside."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine.stage import Failed
from streetdiff.panel import frames
from streetdiff.panel.pairs import write_with_paths
from streetdiff.panel.tables import write_csv
from streetdiff.sources.records import Sieve
from streetdiff.workflows.result import Failure, Result

FRAMES = "frames.csv"
SET_ASIDE = "set_aside.csv"


@dataclass(frozen=True, kw_only=True)
class Acquired(Result):
    table: Path | None
    """The frames table to give to `study` or `pair`. A dry run writes none."""
    frames: pd.DataFrame = field(repr=False)
    """Its rows, with absolute paths. After a dry run, the photographs that would be fetched."""
    set_aside: pd.DataFrame = field(repr=False)
    """`source_id` and `reason` for each photograph that was left out."""


def frames_of(rows: pd.DataFrame, *, extra: Sequence[str] = ()) -> pd.DataFrame:
    """The frames table's columns in their order, without optional ones that are wholly blank."""
    table = rows.reindex(columns=[*frames.COLUMNS, *extra]).reset_index(drop=True)
    return table.loc[:, table.notna().any() | table.columns.isin(["path", "date"])]


def write_tables(folder: Path, table: pd.DataFrame, sieve: Sieve) -> Path:
    """Write both tables. The paths in `table` are absolute."""
    write_csv(folder / SET_ASIDE, sieve.set_aside)
    write_with_paths(folder / FRAMES, table.assign(date=table["date"].dt.floor("s")), ["path"])
    return folder / FRAMES


def with_absolute_paths(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    root = folder.resolve()
    return table.assign(path=table["path"].map(lambda path: str(root / path), na_action="ignore"))


def failures_of(failed: Iterable[Failed[Any]]) -> tuple[Failure, ...]:
    return tuple(Failure(str(outcome.item), outcome.cause) for outcome in failed)
