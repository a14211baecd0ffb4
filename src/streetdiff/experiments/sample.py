"""The photographs that an audit runs on: listed, filtered by their labels, and drawn evenly."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from streetdiff.engine.keys import content_key
from streetdiff.engine.progress import notice
from streetdiff.errors import InputError, ItemError
from streetdiff.experiments.bases import open_base
from streetdiff.imagery.loading import IMAGE_SUFFIXES
from streetdiff.imagery.perturbations.perturbed import Base
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.panel.frames import (
    POSED_CAMERA_COLUMNS,
    camera_columns,
    is_panorama,
    settle_cameras,
)
from streetdiff.panel.tables import Column, Table, TableSource, read_table
from streetdiff.sources.folders import photographs_in

_NO = r"(?:no|none|n|false|f|0|0\.0)$"
CLEAN = {
    "weather": "clear|sun",
    "lighting_condition": "day",
    "quality": "good",
    "glare": _NO,
    "reflection": _NO,
}
"""The columns of condition labels, and how the label of clean daylight begins in each."""
STRATA = ("continent", "country", "city")

_COLUMNS = (
    Column("path", "path", ("file", "filename", "image", "photo"), required=True),
    Column("weather", aliases=("condition",)),
    Column("lighting_condition", aliases=("lighting", "time_of_day")),
    *map(Column, ("quality", "glare", "reflection", "standpoint", *STRATA)),
    *camera_columns(""),
)
_TABLES_IN_A_FOLDER = ("frames.csv", "labels.csv")
_NOT_DRAWN = "not drawn"


@dataclass(frozen=True)
class Sample:
    bases: Sequence[Base]
    rows: pd.DataFrame
    """Every listed `path`, with the `reason` that it was set aside, or a blank."""
    strata: str | None
    """The column over whose values the draw was spread."""
    unreadable: dict[str, str]


def list_photographs(source: TableSource) -> Table:
    """A table with `path`, a folder or one photograph. Labels come back in lower case."""
    if not isinstance(source, pd.DataFrame):
        path = Path(source)
        if tables := [path / name for name in _TABLES_IN_A_FOLDER if (path / name).is_file()]:
            notice(f"Reading {tables[0]}.")
            source = tables[0]
        elif path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
            files = photographs_in(path) if path.is_dir() else [path.absolute()]
            return Table(str(path), pd.DataFrame({"path": list(map(str, files))}), path.absolute())
    table = read_table(source, _COLUMNS)
    settle_cameras(table)
    rows = table.rows.dropna(subset="path").drop_duplicates("path")
    if rows.empty:
        raise InputError(f"{table.name}: every cell of the column path is blank.")
    labels = {name: rows[name].str.casefold() for name in CLEAN if name in rows}
    return Table(table.name, rows.assign(**labels), table.folder)


def is_clean(labels: pd.Series) -> pd.Series:
    """For one of the CLEAN columns. A blank is not known to be clean."""
    return labels.str.match(CLEAN[str(labels.name)], na=False)


def unclean(rows: pd.DataFrame) -> pd.Series:
    """Why each row is not a flat photograph in clean daylight. Blank labels are no reason."""
    reasons = pd.Series(None, rows.index, dtype="str")
    for name in rows.columns.intersection(list(CLEAN)):
        reasons = reasons.fillna((f"{name} is " + rows[name]).mask(is_clean(rows[name])))
    panoramas = reasons.isna() & is_panorama(rows)
    flat_remain = (reasons.isna() & ~panoramas).any()
    return reasons.mask(panoramas & flat_remain, "a panorama")


def draw(
    table: Table,
    count: int,
    *,
    admit: Callable[[Base], Base | str],
    only_clean: bool = False,
    seed: int = 0,
) -> Sample:
    """Up to `count` distinct photographs that open. `admit` adapts each, or says why not.

    A larger count keeps the photographs of a smaller one, and so their paid replies.
    """
    if count < 1:
        raise InputError(f"--sample must be 1 or more, not {count}.")
    rows = table.rows
    reasons = unclean(rows) if only_clean else pd.Series(None, rows.index, dtype="str")
    eligible = rows[reasons.isna()]
    strata = next((name for name in STRATA if name in rows and eligible[name].nunique() > 1), None)
    reasons = reasons.fillna(_NOT_DRAWN)
    bases: dict[str, Base] = {}
    unreadable = {}
    for row in _in_turn(eligible, strata, seed):
        picture = PhotoFile(Path(rows.loc[row, "path"]))
        stated = rows.loc[row].filter(POSED_CAMERA_COLUMNS).dropna().to_dict()
        try:
            base = admit(open_base(picture, stated, seed))
        except ItemError as error:
            unreadable[picture.name], base = str(error), "unreadable"
        if isinstance(base, str):
            reasons[row] = base
        elif picture.digest in bases:
            reasons[row] = "a copy of another"
        else:
            reasons[row], bases[picture.digest] = None, base
        if len(bases) == count:
            break
    if not bases:
        causes = "; ".join(f"{n:,}: {why}" for why, n in reasons.value_counts().head(5).items())
        advice = " Pass --no-filter to ignore the labels." * eligible.empty
        first = next(iter(unreadable.values()), "")
        raise InputError(
            f"{table.name} leaves nothing to audit ({causes}).{advice} {first}".strip()
        )
    return Sample(list(bases.values()), rows[["path"]].assign(reason=reasons), strata, unreadable)


def _in_turn(rows: pd.DataFrame, strata: str | None, seed: int) -> pd.Index:
    """Shuffled, with the strata taking turns, and no standpoint twice until each has had one."""
    lots = rows["path"].map(lambda path: content_key(seed, Path(path).parts[-2:]))
    rows = rows.loc[lots.sort_values().index]
    places = rows["standpoint"].fillna(rows["path"]) if "standpoint" in rows else rows["path"]
    lap = rows.groupby(places).cumcount()
    turn = rows.groupby([lap, rows[strata]] if strata else lap, dropna=False).cumcount()
    return pd.DataFrame({"lap": lap, "turn": turn}).sort_values(["lap", "turn"]).index
