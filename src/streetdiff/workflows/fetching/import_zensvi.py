"""`streetdiff import zensvi`."""

import os

from streetdiff.engine.progress import notice
from streetdiff.sources import streetview, zensvi
from streetdiff.sources.records import Sieve
from streetdiff.workflows.fetching.acquired import Acquired
from streetdiff.workflows.fetching.importing import existing_folder, import_rows


def import_zensvi(folder: str | os.PathLike[str], *, out: str | os.PathLike[str]) -> Acquired:
    """Write a frames table for a folder of ZenSVI downloads. The photographs are not copied."""
    rows = zensvi.read_download(existing_folder(folder))
    if (rows["source"] == "streetview").any():
        notice(streetview.TERMS_NOTICE)
    return import_rows(rows, Sieve(), out, "import zensvi")
