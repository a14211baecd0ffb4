"""The folders that hold only tables: those of `pair`, `fetch` and `import`."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from streetdiff.engine.writer import Writer
from streetdiff.panel.tables import write_table
from streetdiff.runs.folder import OutputFolder


@dataclass(frozen=True)
class ListingRecord:
    tables: dict[str, pd.DataFrame]
    """By the name of its file. A photograph's path starts from the folder."""


def draw(folder: OutputFolder) -> None:
    write_tables(folder.files, folder.record(ListingRecord).tables)


def write_tables(files: Writer, tables: Mapping[str, pd.DataFrame]) -> None:
    for name, rows in tables.items():
        if name.endswith(".geojson"):
            files.write(files.root / name, rows.to_json(drop_id=True))
        else:
            write_table(files, files.root / name, rows)
