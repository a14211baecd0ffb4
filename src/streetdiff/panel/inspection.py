"""Opening each photograph once, to learn its camera and tags or that it cannot be read."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine import running
from streetdiff.engine.keys import content_key
from streetdiff.engine.stage import Failed, Stage
from streetdiff.engine.store import Store
from streetdiff.imagery.calibration import camera_of, columns_of
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.loading import verify
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.panel.frames import POSED_CAMERA_COLUMNS
from streetdiff.panel.gates import Gate


@dataclass(frozen=True)
class _File:
    row: int
    picture: PhotoFile
    stated: Mapping[str, Any]


@dataclass(frozen=True)
class _Findings:
    camera: Camera | None
    date: datetime | None
    lat: float | None
    lon: float | None
    heading: float | None


class _Inspect(Stage[_File, _Findings]):
    title = "Reading photographs"
    value_type = _Findings

    def key(self, item: _File) -> str:
        return content_key("inspect", item.picture.digest, item.stated)

    def __call__(self, item: _File) -> _Findings:
        verify(item.picture.path)
        tags = read_metadata(item.picture.path).columns
        camera = camera_of(item.picture, item.stated)
        return _Findings(camera, *map(tags.get, ("date", "lat", "lon", "heading")))


def inspected(frames: pd.DataFrame, store: Store, *, use_tags: bool) -> pd.DataFrame:
    """`frames` with each `camera`, and with a `gate` and `reason` where the file is unusable.

    With `use_tags`, a file's own date and position replace those in `frames`.
    """
    present = frames.loc[frames["path"].notna(), ["path", *POSED_CAMERA_COLUMNS]]

    def file(row: int, path: str, *cells: Any) -> _File:
        stated = zip(POSED_CAMERA_COLUMNS, cells, strict=True)
        return _File(row, PhotoFile(Path(path)), {name: v for name, v in stated if pd.notna(v)})

    learnt: dict[int, dict[str, Any]] = {}
    files = (file(*row) for row in present.itertuples())
    for outcome in running.run(_Inspect(), files, store, total=len(present)):
        if isinstance(outcome, Failed):
            learnt[outcome.item.row] = {"gate": str(Gate.FILE), "reason": outcome.cause}
            continue
        found = outcome.value
        columns: dict[str, Any] = {"camera": found.camera, "heading": found.heading}
        columns |= columns_of(found.camera) if found.camera else outcome.item.stated
        if use_tags:
            columns |= {"date": found.date, "lat": found.lat, "lon": found.lon}
        learnt[outcome.item.row] = columns
    new = pd.DataFrame.from_dict(learnt, orient="index").dropna(axis=1, how="all")
    new = new.reindex(frames.index)
    return frames.assign(**{name: new[name].where(new[name].notna(), frames[name]) for name in new})
