"""`export`: a folder's changes, with the corrections of its review, in other tools' formats."""

import os
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from streetdiff.engine.progress import warn
from streetdiff.errors import InputError
from streetdiff.exports.changes import ExportResult, Selection, write_geojson
from streetdiff.exports.labels import write_coco, write_dataset
from streetdiff.exports.release import write_release
from streetdiff.runs.folder import read_manifest
from streetdiff.runs.index import read_index
from streetdiff.runs.reviewed import review_note

Format: TypeAlias = Literal["geojson", "coco", "dataset", "release"]

_FILE_SUFFIXES = (".geojson", ".json")


def export(
    folder: str | os.PathLike[str],
    *,
    format: Format,
    out: str | os.PathLike[str] | None = None,
    unreviewed: bool | None = None,
    temporary: bool = False,
) -> ExportResult:
    """Write the output of `annotate`, `compare` or `study` for another tool. It runs no model.

    Args:
        format: `geojson` for a map, `coco` outlines, a `dataset` for `train`, or a `release`
            without images.
        out: A folder or, for GeoJSON, a file. By default it is in `folder`/export.
        unreviewed: Whether to include pairs that nobody has accepted, marked model-labelled. By
            default every format but `dataset` does. Discarded pairs are left out.
        temporary: In GeoJSON, also the changes that did not last.
    """
    root = Path(folder)
    if format not in get_args(Format):
        raise InputError(f"--format {format}: choose one of {', '.join(get_args(Format))}.")
    if temporary and format != "geojson":
        raise InputError("--temporary applies only to --format geojson.")
    if format != "release":
        read_index(root)
    elif read_manifest(root) is None:
        raise InputError(f"{root} is not the output of a streetdiff command.")
    elif unreviewed is False:
        raise InputError("A release holds every pair, so leave out --reviewed-only.")
    if set_aside := review_note(root):
        warn(set_aside)
    target = root / "export" / format if out is None else Path(out)
    is_file = target.suffix.lower() in _FILE_SUFFIXES
    chosen = Selection(root, format != "dataset" if unreviewed is None else unreviewed)
    if format == "geojson":
        named = (root / "export" if out is None else target) / "changes.geojson"
        return write_geojson(chosen, target if is_file else named, temporary=temporary)
    if is_file:
        raise InputError(f"--format {format} writes several files, so give --out a folder.")
    if format == "release":
        return write_release(root, target)
    return (write_coco if format == "coco" else write_dataset)(chosen, target)
