"""`export`: a folder's changes, with the corrections of its review, in other tools' formats."""

import os
from pathlib import Path
from typing import Literal, TypeAlias, get_args

from streetdiff.engine.progress import warn
from streetdiff.errors import InputError
from streetdiff.exports.changes import ExportResult, LayerExport, Selection, write_changes
from streetdiff.exports.labels import write_coco, write_dataset
from streetdiff.exports.layers import KINDS
from streetdiff.exports.release import write_release
from streetdiff.exports.survey import export_survey
from streetdiff.exports.targets import EXPORT
from streetdiff.options import FIND, command
from streetdiff.runs.folder import read_manifest
from streetdiff.runs.pairs import recorded_pairs
from streetdiff.runs.survey import is_survey
from streetdiff.wording import listed

Format: TypeAlias = Literal[
    "geojson", "gpkg", "csv", "maproulette", "worklist", "coco", "dataset", "release"
]

_FILE_SUFFIXES = {suffix for kind in KINDS.values() for suffix in kind.suffixes}
_LAYERS = listed(KINDS)


@command(FIND)
def export(
    folder: str | os.PathLike[str],
    *,
    format: Format,
    out: str | os.PathLike[str] | None = None,
    unreviewed: bool | None = None,
    temporary: bool = False,
    min_confidence: float = 0.0,
    blur: bool | None = None,
    overwrite: bool = False,
) -> ExportResult:
    """Write a folder's changes, as its review leaves them, for another tool.

    Args:
        folder (DIR): The output of `annotate`, `compare`, `study` or `survey`.
        format: A layer of changes, as `geojson`, `gpkg`, `csv` or a `maproulette` challenge. Of a
            survey, also a `worklist` for a crew, and its GeoPackage holds the register and the
            coverage too. Of pairs, also `coco` outlines, a `dataset` for `train`, or a `release`
            without images.
        out (PATH): A folder or, for a layer, a file. By default it is in DIR/export.
        unreviewed (--unreviewed/--reviewed-only): Whether to include what nobody has accepted,
            marked model-labelled. By default every format but `dataset` does. What was discarded is
            left out.
        temporary: In a layer, also the changes that did not last.
        min_confidence (C): In a layer, leave out changes below this, unless a person accepted them.
        blur: Whether a layer's pictures have people and number plates blurred. By default, as the
            run chose. `coco` and `dataset` are training sets, and always sharp.
        overwrite: Replace another run's export, or files that streetdiff did not write.

    Returns:
        The `path` of the main file, and counts of what was written and left out.

    Raises:
        InputError: The folder is no finished output, or `out` holds something else.

    Example:
        >>> streetdiff.export("survey", format="gpkg", min_confidence=0.5).path
    """
    root = Path(folder)
    if format not in get_args(Format):
        raise InputError(f"--format {format}: choose one of {', '.join(get_args(Format))}.")
    if not 0 <= min_confidence <= 1:
        raise InputError(f"--min-confidence must be from 0 to 1, not {min_confidence:g}.")
    if format not in KINDS:
        if temporary or min_confidence:
            flag = "--temporary" if temporary else "--min-confidence"
            raise InputError(f"{flag} applies only to --format {_LAYERS}.")
        if blur and format != "release":
            raise InputError(
                f"--format {format} is a training set, which stays sharp. `annotate --blank` makes "
                "one without people and vehicles."
            )
        if is_survey(root):
            raise InputError(f"{root} is a survey, whose formats are {_LAYERS}.")
    if format == "release":
        if read_manifest(root) is None:
            raise InputError(f"{root} is not the output of a streetdiff command.")
        if unreviewed is False:
            raise InputError("A release holds every pair, so leave out --reviewed-only.")
    layer = None
    if format in KINDS:
        layer = LayerExport(
            root=root,
            format=format,
            path=_layer_path(root / EXPORT if out is None else Path(out), format),
            temporary=temporary,
            min_confidence=min_confidence,
            blur=blur,
            overwrite=overwrite,
        )
        if is_survey(root):
            return export_survey(layer, unreviewed=unreviewed is not False)
    if format == "worklist":
        raise InputError(f"--format worklist is for the output of `survey`, which {root} is not.")
    chosen = Selection(root, format != "dataset" if unreviewed is None else unreviewed)
    needs_pairs = format != "release"
    if (needs_pairs or recorded_pairs(root)) and (set_aside := chosen.results.set_aside_note()):
        warn(set_aside)
    if layer:
        return write_changes(chosen, layer)
    target = root / EXPORT / format if out is None else Path(out)
    if target.suffix.lower() in _FILE_SUFFIXES:
        raise InputError(f"--format {format} writes several files, so give --out a folder.")
    if format == "release":
        return write_release(root, target, overwrite=overwrite)
    return (write_coco if format == "coco" else write_dataset)(chosen, target, overwrite=overwrite)


def _layer_path(target: Path, format: str) -> Path:
    kind, suffix = KINDS[format], target.suffix.lower()
    if suffix in kind.suffixes:
        return target
    if suffix in _FILE_SUFFIXES or target.is_file():
        raise InputError(f"--format {format}: give --out a folder, or a {kind.suffixes[0]} file.")
    return target / kind.file_name
