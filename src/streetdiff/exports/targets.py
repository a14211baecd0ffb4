"""Where an export goes. The run lists the files of each of its exports, so an export holds no list.

So one run never replaces the export of another, nor a file that it did not write.
"""

import os
from pathlib import Path

from streetdiff import migrations
from streetdiff.engine.paths import route
from streetdiff.engine.stage import content_key
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.runs.folder import (
    MANIFEST,
    REPLACED,
    STORE,
    read_manifest,
    refuse_if_foreign,
    write_manifest,
    writer_of,
)

EXPORT = "export"


def layer_writer(root: Path, path: Path, *, overwrite: bool) -> Writer:
    """For the one file `path`, exported from the run in `root`."""
    run, files = writer_of(root), _writer(root, path.parent, overwrite)
    if run.owns(path):
        raise InputError(f"{path} belongs to the folder being exported. Choose another --out.")
    migrations.inherit_layers(files, run)
    return files


def folder_writer(root: Path, out: Path, format: str, *, overwrite: bool) -> Writer:
    """For the folder `out`, which must be new, empty, or this run's export in `format`."""
    if out.resolve() == root.resolve():
        raise InputError(f"{out} is the folder being exported. Choose another --out.")
    files, kind = _writer(root, out, overwrite), kind_of(format)
    refuse_if_foreign(files, kind)
    manifest = read_manifest(out) or {}
    migrations.inherit_export(files, kind)
    files.check([out / MANIFEST])
    files.check_edits()
    if manifest.get("kind") != kind:
        write_manifest(files, kind, {})
    return files


def kind_of(format: str) -> str:
    return f"export --format {format}"


def _writer(root: Path, folder: Path, overwrite: bool) -> Writer:
    listing = root / STORE / "exports" / content_key(route(folder.resolve(), root))[:16]
    kept, aside = listing if os.access(root, os.W_OK) else None, root / REPLACED / EXPORT
    return Writer(folder, kept, overwrite=overwrite, aside=aside)
