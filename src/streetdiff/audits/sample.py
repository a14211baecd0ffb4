"""The photographs that an audit runs on: listed, filtered, drawn evenly, and prepared."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.detect import pipeline
from streetdiff.detect.detection import Surface
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.calibration import camera_of
from streetdiff.imagery.effects import Regions, view_ahead
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.perturbations import Base, Level, Perturbed, assumed_camera
from streetdiff.imagery.pictures import IMAGE_SUFFIXES, PhotoFile, Picture, verify
from streetdiff.imagery.pixels import STATISTICS, size_of
from streetdiff.imagery.rendering import VirtualView, share_outside
from streetdiff.panel.frames import (
    POSED_CAMERA_COLUMNS,
    camera_columns,
    is_panorama,
    settle_cameras,
)
from streetdiff.panel.tables import Column, Table, TableSource, read_table
from streetdiff.results import RunLog
from streetdiff.runs.readings import MeasureStatistics
from streetdiff.sources.folders import photographs_in

PANORAMA_VIEW_DEG = 90.0
"""As wide as the frames that a study scores."""


class FindRegions(Stage[Picture, Regions]):
    title = "Finding sky, ground and plants"
    value_type = Regions

    def __init__(self, settings: DetectorSettings) -> None:
        self.settings = settings
        self.device = settings.device

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        return pipeline.detector_fingerprint(self.settings)

    def key(self, item: Picture) -> str:
        return content_key("regions", self._fingerprint, item.digest)

    def __call__(self, item: Picture) -> Regions:
        # A rerun never loads torch.
        from streetdiff.detect.default.detector import default_detector

        surfaces = default_detector(self.settings).surfaces(item)
        sky, ground, plants = (surfaces == s for s in (Surface.SKY, Surface.GROUND, Surface.PLANT))
        return Regions.of(sky=sky, ground=ground, plants=plants)


def open_base(picture: Picture, stated: Mapping[str, Any], seed: int = 0) -> Base:
    """The picture with its camera, or with the assumed one. May raise ItemError."""
    if isinstance(picture, PhotoFile):
        verify(picture.path)
        size = read_metadata(picture.path).size
    else:
        size = size_of(picture.load())
    return Base(picture, camera_of(picture, stated) or assumed_camera(size), seed=seed)


def flat(base: Base) -> Base | str:
    """A flat photograph as it is, and a panorama as the view ahead, as a study would show it."""
    if not base.camera.is_panorama:
        return base
    view = view_ahead(base.camera, PANORAMA_VIEW_DEG)
    if share_outside(base.camera, view):
        return "a panorama too narrow for a whole view"
    return replace(base, picture=VirtualView(base.picture, base.camera, view), camera=view)


def with_regions(bases: Sequence[Base], device: str, store: Store, log: RunLog) -> list[Base]:
    stage = FindRegions(DetectorSettings(device=device))
    outcomes = running.run(stage, [base.picture for base in bases], store)
    found = {done.item.digest: done.value for done in log.kept(outcomes)}
    return [replace(base, regions=found.get(base.picture.digest)) for base in bases]


def statistics_of(pictures: Mapping[Any, Picture], store: Store, log: RunLog) -> pd.DataFrame:
    """The six image statistics, with a row for each label whose picture can be read."""
    outcomes = running.run(MeasureStatistics(), list(pictures.values()), store)
    measured = {done.item.name: astuple(done.value) for done in log.kept(outcomes)}
    rows = {label: measured[one.name] for label, one in pictures.items() if one.name in measured}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows)), STATISTICS, dtype=float)


def perturbations(
    bases: Iterable[Base], levels: Sequence[Level]
) -> tuple[list[Perturbed], pd.DataFrame]:
    """Each photograph at each level that can apply, and a table of those that cannot."""
    pictures, skipped = [], []
    for base in bases:
        for level in levels:
            if reason := base.obstacle(level):
                skipped.append((base.picture.name, level.family, level.value, reason))
            else:
                pictures.append(Perturbed(base, level))
    return pictures, pd.DataFrame(skipped, columns=["photograph", "family", "level", "reason"])


# Listing the photographs, and drawing a sample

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


def list_photographs(source: TableSource, encoding: str | None = None) -> Table:
    """A table with `path`, a folder or one photograph. Labels come back in lower case."""
    if not isinstance(source, pd.DataFrame):
        path = Path(source)
        if tables := [path / name for name in _TABLES_IN_A_FOLDER if (path / name).is_file()]:
            notice(f"Reading {tables[0]}.")
            source = tables[0]
        elif path.is_dir() or path.suffix.lower() in IMAGE_SUFFIXES:
            files = photographs_in(path) if path.is_dir() else [path.absolute()]
            return Table(str(path), pd.DataFrame({"path": list(map(str, files))}), path.absolute())
    table = read_table(source, _COLUMNS, encoding=encoding)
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


def draw_sample(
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
