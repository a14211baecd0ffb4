"""Tables out, as CSV or Parquet."""

import os
from collections.abc import Iterable
from functools import cache
from pathlib import Path

import pandas as pd

from streetdiff.engine.writer import Writer
from streetdiff.panel import cells


def write_table(files: Writer, path: Path, rows: pd.DataFrame) -> None:
    """Parquet if `path` ends so, or else a CSV of which a spreadsheet runs nothing."""
    if path.suffix.lower() == ".parquet":
        files.write(path, rows.to_parquet(index=False))
        return
    safe = rows.copy(deep=False)
    for name in rows:
        if rows[name].dtype.kind in "OU":
            safe[name] = cells.guarded(rows[name].astype("str").mask(rows[name].isna()))
    safe.columns = cells.guarded(pd.Series(rows.columns, dtype="str"))
    files.write(path, safe.to_csv(index=False))


def write_with_paths(
    files: Writer, path: Path, rows: pd.DataFrame, path_columns: Iterable[str]
) -> None:
    """Write a CSV whose paths start from its own folder, so that both can be moved together."""

    @cache
    def route(folder: str) -> str:
        try:
            return Path(os.path.relpath(Path(folder).resolve(), path.parent.resolve())).as_posix()
        except ValueError:  # Windows has no relative path to another drive.
            return folder

    def relative(file: str) -> str:
        folder, name = os.path.split(file)
        return file if "://" in file else f"{route(folder)}/{name}"

    paths = {name: rows[name].map(relative, na_action="ignore") for name in path_columns}
    write_table(files, path, rows.assign(**paths))
