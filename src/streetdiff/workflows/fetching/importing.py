"""Writing a frames table for photographs that stay where another tool put them."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.sources.on_disk import are_images
from streetdiff.sources.records import Sieve
from streetdiff.workflows.fetching import acquired
from streetdiff.workflows.folder import output_folder


def existing_folder(folder: str | os.PathLike[str]) -> Path:
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder.")
    return Path(folder)


def import_rows(
    rows: pd.DataFrame,
    sieve: Sieve,
    out: str | os.PathLike[str],
    kind: str,
    *,
    extra: Sequence[str] = (),
) -> acquired.Acquired:
    """`rows` has absolute paths, and `extra` names columns to keep beyond the table's own."""
    rows = sieve.keep(rows, rows["path"].notna(), "no image file")
    rows = sieve.placed_and_dated(rows)
    rows = sieve.keep(rows, ~rows["path"].duplicated(), "listed twice")
    rows = sieve.keep(rows, are_images(rows["path"]), "the file is not an image")
    if rows.empty:
        raise InputError(f"There is nothing to import. {sieve.sentence}")
    frames = acquired.frames_of(rows, extra=extra)
    with output_folder(out, kind) as folder:
        table = acquired.write_tables(folder.path, frames, sieve)
    return acquired.Acquired(
        headline=f"{len(frames):,} photographs are in {table}. {sieve.sentence}".strip(),
        summary={"frames": len(frames), "set_aside": sieve.counts, "table": table},
        table=table,
        frames=frames,
        set_aside=sieve.set_aside,
    )
