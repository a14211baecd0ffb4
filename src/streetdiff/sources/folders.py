"""Frames from folders of photographs, with what their names say about place and date."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

from streetdiff.engine.progress import warn
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import PhotoFile, image_files
from streetdiff.panel.cells import CellError, as_dates
from streetdiff.panel.pairs import Pair, Photograph, unique_ids

_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_DATE = re.compile(
    rf"""(?<!\d)(?:
        {_YEAR}[-_.]{_MONTH}(?:[-_.]{_DAY}(?!\d))?    # 2019-06, 2019_06_01
        | {_YEAR}{_MONTH}{_DAY}(?:\d{{6}})?           # IMG_20190601_101500
        | [0-3]?\d[-_.][0-3]?\d[-_.]{_YEAR}           # 01.06.2019
        | ^{_MONTH}[-_.]{_YEAR}$ | ^{_YEAR}{_MONTH}$  # Alone only: in a longer name these
        | ^{_YEAR}$                                   # are as likely to be counters.
    )(?![\da-f])""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Namesakes:
    """The photographs of two folders, matched by name whatever their case and format."""

    pairs: list[Pair]
    unmatched: list[Path]


def frames_in(folder: Path, *, day_first: bool | None = None) -> pd.DataFrame:
    """`path`, `standpoint` and `date`, from names alone.

    A photograph's subfolder is its standpoint, unless the subfolder is named by a date.
    """
    files = photographs_in(folder)
    places, dates = [], []
    for file in files:
        subfolders = file.relative_to(folder.absolute()).parent.parts
        places.append("/".join(name for name in subfolders if not _DATE.fullmatch(name)) or None)
        names = (file.stem, *reversed(subfolders), folder.name)
        dates.append(next(filter(None, map(_date_in, names)), None))
    try:
        date = as_dates(pd.Series(dates, dtype="str"), day_first)
    except CellError as error:
        raise InputError(f"{pd.Series(files)[error.row]}: {error}") from None
    paths, standpoints = pd.Series(map(str, files)), pd.Series(places, dtype="str")
    return pd.DataFrame({"path": paths, "standpoint": standpoints, "date": date})


def namesakes(old: Path, new: Path) -> Namesakes:
    """Files pair by their path inside the folder, and failing that by the path without suffix."""
    left = {folder: photographs_in(folder) for folder in (old, new)}
    if old.samefile(new):
        warn(f"{old} is both the old and the new folder, so each photograph pairs with itself.")
    matched: list[tuple[Path, Path]] = []
    for exact in (True, False):
        before, after = (_by_name(folder, left[folder], exact) for folder in (old, new))
        matched += [(before[name], after[name]) for name in before if name in after]
        taken = {file for files in matched for file in files}
        left = {folder: [file for file in left[folder] if file not in taken] for folder in left}
    matched.sort()
    ids = unique_ids(str(file.relative_to(new.absolute()).with_suffix("")) for _, file in matched)
    pairs = [
        Pair(name, Photograph(PhotoFile(first)), Photograph(PhotoFile(second)))
        for name, (first, second) in zip(ids, matched, strict=True)
    ]
    return Namesakes(pairs, left[old] + left[new])


def photographs_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    # The masks and figures of an earlier run are not photographs of the street.
    manifests = folder.absolute().glob("*/**/manifest.json")
    outputs = {file.parent for file in manifests if b'"format_version"' in file.read_bytes()}
    files = [file for file in image_files(folder.absolute()) if outputs.isdisjoint(file.parents)]
    if not files:
        raise InputError(f"{folder} holds no photographs (JPEG, PNG, HEIC, WebP, AVIF or TIFF).")
    return files


def with_routes(rows: pd.DataFrame, path_columns: Iterable[str], start: Path) -> pd.DataFrame:
    """With paths that start from the folder `start`, so that both can be moved together."""

    @cache
    def route(folder: str) -> str:
        try:
            return Path(os.path.relpath(Path(folder).resolve(), start.resolve())).as_posix()
        except ValueError:  # Windows has no relative path to another drive.
            return folder

    def relative(file: str) -> str:
        folder, name = os.path.split(file)
        return file if "://" in file else f"{route(folder)}/{name}"

    routes = {name: rows[name].map(relative, na_action="ignore") for name in path_columns}
    return rows.assign(**routes)


def _by_name(folder: Path, files: list[Path], exact: bool) -> dict[str, Path]:
    inside = (file.relative_to(folder.absolute()) for file in files)
    return dict(zip(map(str if exact else _loosely, inside), files, strict=True))


def _loosely(name: Path) -> str:
    """macOS writes an accent as a second character, and other systems as part of its letter."""
    return unicodedata.normalize("NFC", str(name.with_suffix(""))).casefold()


def _date_in(name: str) -> str | None:
    if not (match := _DATE.search(name)):
        return None
    # A year alone stands for its middle.
    return f"{match[0]}-07" if len(match[0]) == 4 else match[0].replace("_", "-")
