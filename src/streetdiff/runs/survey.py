"""A survey's record: its drives, the things that they showed, and the assets of a register."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd
from pyproj import Geod

from streetdiff.detect.corrections import Status
from streetdiff.detect.detection import Direction
from streetdiff.imagery.cameras import Camera
from streetdiff.panel.layers import Inventory
from streetdiff.places.histories import Presence, Stretch, middle_of
from streetdiff.places.routes.coverage import COMPARED
from streetdiff.places.routes.findings import LatLon
from streetdiff.results import Failure
from streetdiff.runs.folder import read_manifest

KIND = "survey"
WGS84 = Geod(ellps="WGS84")
_TURN = ("heading_deg", "pitch_deg", "roll_deg")

Polygon: TypeAlias = tuple[tuple[float, float], ...]
"""Its corners, in shares of a picture's width and height."""


@dataclass(frozen=True, slots=True)
class Shot:
    """A frame of a drive."""

    name: str
    path: Path
    camera: Camera
    """Turned as the survey found it to be."""
    point: LatLon | None


@dataclass(frozen=True, eq=False)
class Shots:
    """A drive's frames, as a table because there may be 100,000 of them."""

    rows: pd.DataFrame
    """Each one's `name`, `file`, `lat`, `lon`, its turn, and its `folder` and `lens` by number."""
    folders: tuple[Path, ...]
    lenses: tuple[Camera, ...]

    @classmethod
    def of(cls, shots: Iterable[Shot]) -> Self:
        folders, lenses, rows = dict[Path, int](), dict[Camera, int](), []
        for shot in shots:
            folder = folders.setdefault(shot.path.parent, len(folders))
            unturned = replace(shot.camera, heading_deg=0, pitch_deg=0, roll_deg=0)
            lens = lenses.setdefault(unturned, len(lenses))
            turn = (getattr(shot.camera, name) for name in _TURN)
            point = shot.point or (None, None)
            rows.append((shot.name, shot.path.name, folder, lens, *point, *turn))
        table = pd.DataFrame(rows, columns=["name", "file", "folder", "lens", "lat", "lon", *_TURN])
        return cls(
            table.astype(dict.fromkeys(["lat", "lon", *_TURN], float)), (*folders,), (*lenses,)
        )

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, number: int) -> Shot:
        row = self.rows.iloc[number]
        turn = {name: None if np.isnan(row[name]) else float(row[name]) for name in _TURN}
        return Shot(
            row["name"],
            self.folders[row["folder"]] / row["file"],
            replace(self.lenses[row["lens"]], **turn),
            None if np.isnan(row["lat"]) else (float(row["lat"]), float(row["lon"])),
        )

    def number_of(self, name: str) -> int | None:
        return next(iter(np.flatnonzero(self.rows["name"] == name).tolist()), None)

    @property
    def placed(self) -> pd.DataFrame:
        return self.rows.dropna(subset="lat")


@dataclass(frozen=True)
class Placing:
    """What puts a drive on the map, besides its pictures."""

    time_offset_s: float
    """As it was given or found."""
    hfov_deg: float | None
    track: str | None
    """The digest of a video's track."""


@dataclass(frozen=True, kw_only=True)
class Drive:
    id: int
    """It stays when other drives are added, before it or after."""
    name: str
    """For files that are sent on: a video's name, and never a folder's."""
    date: date | None
    video: str | None
    """The digest of its video, if it is one and that is known."""
    digests: tuple[str, ...]
    """Of its frames, so that ids and decisions never go to a survey of other drives."""
    placing: Placing
    shots: Shots

    @property
    def title(self) -> str:
        return self.date.isoformat() if self.date else self.name


@dataclass(frozen=True, slots=True)
class View:
    """A picture of a thing, or of its empty place."""

    drive: int
    frame: str
    picture: str
    """A sharp picture in the store, by its path from the survey's folder."""
    outline: tuple[Polygon, ...]


@dataclass(frozen=True, slots=True)
class Visit:
    drive: int
    presence: Presence
    view: View | None = None


@dataclass(frozen=True)
class Change:
    direction: Direction
    confidence: float
    before: View
    after: View
    status: Status = "unreviewed"


def doubted(visits: Sequence[Visit], change: Change) -> tuple[Visit, ...]:
    """If the change is false, the drives that seemed to show its place empty did not see it."""
    kept, at = list(visits), [visit.drive for visit in visits].index(change.after.drive)
    away = {"removed": range(at, len(kept)), "appeared": range(at - 1, -1, -1)}
    for place in away.get(change.direction, ()):
        if kept[place].presence == "present":
            break
        kept[place] = replace(kept[place], presence="not_seen")
    return tuple(kept)


@dataclass(frozen=True)
class Place:
    line: tuple[LatLon, ...]
    """One point, or several along a long thing."""
    position: Literal["triangulated", "estimated", "camera", "moved"]
    """How it is known. `estimated` is from one frame, and `moved` is by a reviewer."""
    error_m: float | None
    bearing_deg: float | None = None
    """From the camera of its best picture, clockwise from north."""

    @property
    def point(self) -> LatLon:
        return middle_of(self.line)


@dataclass(frozen=True, slots=True)
class Mark:
    """Where a thing was sighted in one frame, by which a rerun knows it again."""

    frame: str
    """The frame's digest."""
    azimuth_deg: float
    half_width_deg: float
    """From the camera's own axis."""


@dataclass(frozen=True, kw_only=True)
class Thing:
    id: str
    kind: str | None
    label: str
    confidence: float
    """That it is a thing of that kind."""
    sightings: int
    place: Place | None
    visits: tuple[Visit, ...]
    changes: tuple[Change, ...]
    """Both in the order of the drives."""
    marks: tuple[Mark, ...] = ()
    status: Status = "unreviewed"
    """What a reviewer said of the thing itself, where it has no change to judge."""
    merged: tuple[str, ...] = ()
    """The ids of the things that a reviewer merged into it."""

    @property
    def change(self) -> Change | None:
        """The latest that a reviewer has not discarded, or else the latest."""
        standing = [change for change in self.changes if change.status != "discarded"]
        return next(reversed(standing or self.changes), None)

    @property
    def review(self) -> Status:
        return self.change.status if self.change else self.status

    @property
    def view(self) -> View | None:
        """The latest that shows it."""
        shown = (one.view for one in reversed(self.visits) if one.presence == "present")
        return next(filter(None, shown), None)

    def metres_from(self, point: LatLon | None) -> float:
        if self.place is None or point is None:
            return math.inf
        return float(WGS84.inv(*self.place.point[::-1], *point[::-1])[2])


@dataclass(frozen=True, slots=True)
class Asset:
    """What the drives showed of one row of the register."""

    id: str
    kind: str | None
    """None if the register's words for it are not understood."""
    passed: bool
    """Whether any drive came near."""
    thing: str | None = None
    visits: tuple[Visit, ...] = ()
    """Of its spot, if no thing is matched to it."""
    rivals: tuple[str, ...] = ()
    """The assets of its kind that share its spot."""
    stray: str | None = None
    """A thing that may be it, but is too far off to be matched."""


@dataclass(frozen=True, kw_only=True)
class Survey:
    drives: tuple[Drive, ...]
    """The oldest first."""
    things: tuple[Thing, ...]
    """Those that changed, and those that a register may list."""
    earlier: tuple[Thing, ...] = ()
    """Those of earlier runs that this one did not find, and that a decision concerns."""
    stretches: tuple[Stretch, ...]
    inventory: Inventory | None = None
    assets: tuple[Asset, ...] = ()
    """One for each row of the inventory."""
    counts: Mapping[str, Any]
    warnings: tuple[str, ...] = ()
    """They name no folder."""
    failures: tuple[Failure, ...] = ()
    stopped: str | None = None

    @cached_property
    def order(self) -> dict[int, int]:
        """Each drive's place in time, by its id."""
        return {drive.id: place for place, drive in enumerate(self.drives)}

    def drive(self, id: int) -> Drive:
        return self.drives[self.order[id]]

    @property
    def placed(self) -> bool:
        return any(one.span.line for one in self.stretches)

    @property
    def route_m(self) -> float:
        return sum(one.span.length_m for one in self.stretches)

    @property
    def compared_m(self) -> float:
        return sum(one.span.length_m for one in self.stretches if one.span.status == COMPARED)

    @property
    def compared_share(self) -> float:
        return self.compared_m / self.route_m if self.route_m else 0.0


def is_survey(root: Path) -> bool:
    return (read_manifest(root) or {}).get("kind") == KIND
