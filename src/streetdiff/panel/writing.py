"""Tables out, as CSV or Parquet."""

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
