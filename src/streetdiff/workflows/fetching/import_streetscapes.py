"""`streetdiff import streetscapes`."""

import os

from streetdiff.errors import InputError
from streetdiff.sources import streetscapes
from streetdiff.sources.on_disk import paths_by_id
from streetdiff.sources.records import Sieve
from streetdiff.workflows.fetching.acquired import Acquired
from streetdiff.workflows.fetching.importing import existing_folder, import_rows


def import_streetscapes(
    folder: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    images: str | os.PathLike[str] | None = None,
) -> Acquired:
    """Write a frames table for the Global Streetscapes photographs that are on this machine.

    `folder` holds the tables, and the photographs too unless `images` names their folder.
    """
    tables = existing_folder(folder)
    paths = paths_by_id(existing_folder(images or folder))
    if not paths:
        raise InputError(f"{images or folder} holds no photographs. Give their folder to --images.")
    rows, sieve = streetscapes.read_tables(tables, paths), Sieve()
    rows = sieve.keep(rows.assign(path=rows["uuid"].map(paths)), rows["listed"], "in no table")
    extra = ("uuid", *streetscapes.CONDITIONS)
    return import_rows(rows, sieve, out, "import streetscapes", extra=extra)
