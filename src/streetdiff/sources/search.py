"""Listing a source's photographs: their records, the area to search, and what is set aside."""

import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
import shapely
from scipy.spatial import KDTree

from streetdiff.engine import running
from streetdiff.engine.stage import Done, Failed, Stage
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.metadata import read_metadata
from streetdiff.panel.gates import EARTH_RADIUS_M, Gate, Gates, earth_centred_m
from streetdiff.panel.layers import read_polygons
from streetdiff.panel.standpoints import pair_by_position
from streetdiff.sources.web import Downloads, Wanted, file_stem

EARLIEST_YEAR = 1990
"""A digital photograph dated before this had a clock that was never set."""


@dataclass(frozen=True, kw_only=True)
class Record:
    """One photograph, in the columns of a frames table."""

    source_id: str
    date: datetime | None = None
    lat: float | None = None
    lon: float | None = None
    heading: float | None = None
    false_heading: bool = False
    """The file's own tag is known to be no compass bearing, and `heading` cannot replace it."""
    projection: str | None = None
    hfov: float | None = None
    """Across the longer side, until `with_upright_hfov` has seen which side that is."""
    focal: float | None = None
    k1: float | None = None
    k2: float | None = None
    pitch: float | None = None
    roll: float | None = None
    crop_left: float | None = None
    crop_top: float | None = None
    crop_width: float | None = None
    crop_height: float | None = None
    sequence: str | None = None
    credit: str | None = None
    licence: str | None = None
    url: str | None = None
    """Where to get it at about 2,048 pixels wide."""
    original_url: str | None = None


def as_rows(records: Iterable[Record]) -> pd.DataFrame:
    columns = {field.name: field.type for field in fields(Record)}
    rows = pd.DataFrame(map(vars, records), columns=list(columns))
    numbers = [name for name, kind in columns.items() if kind == float | None]
    return rows.astype(dict.fromkeys(numbers, float) | {"date": "datetime64[us]"})


def with_upright_hfov(rows: pd.DataFrame) -> pd.DataFrame:
    """Downloaded records, with `hfov` across the width of each upright photograph."""

    def across_deg(path: str, long_side_deg: float) -> float:
        with suppress(ItemError):
            width, height = read_metadata(Path(path)).size
            if width < height:
                half = math.atan(math.tan(math.radians(long_side_deg / 2)) * width / height)
                return max(1, round(2 * math.degrees(half), 2))
        return long_side_deg

    if "hfov" not in rows:
        return rows
    known = rows.dropna(subset="hfov")
    return rows.assign(hfov=pd.Series(map(across_deg, known["path"], known["hfov"]), known.index))


def believable(moment: datetime | None) -> datetime | None:
    """`moment` by its own clock, unless that clock cannot have been right."""
    if moment is None or not EARLIEST_YEAR <= moment.year <= datetime.now(UTC).year:
        return None
    return moment.replace(tzinfo=None)


def from_epoch_ms(milliseconds: float | None) -> datetime | None:
    try:
        return believable(datetime.fromtimestamp((milliseconds or 0) / 1000, UTC))
    except (OverflowError, OSError, ValueError):
        return None


class Sieve:
    """Takes rows out of a table of photographs, and remembers the reason for each."""

    def __init__(self) -> None:
        self._removed: list[pd.DataFrame] = []

    def keep(self, rows: pd.DataFrame, wanted: pd.Series, otherwise: str) -> pd.DataFrame:
        """The `wanted` rows. The others are set aside, with `otherwise` as the reason."""
        if not wanted.all():
            self._removed.append(rows.loc[~wanted, ["source_id"]].assign(reason=otherwise))
        return rows[wanted]

    def placed_and_dated(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = self.keep(rows, rows["lat"].notna() & rows["lon"].notna(), "no position")
        return self.keep(rows, rows["date"].notna(), "no believable date")

    def on_disk(self, rows: pd.DataFrame, got: Downloads) -> pd.DataFrame:
        """The rows whose `path` is now there, with the day on which it was `retrieved`."""
        rows = self.keep(rows, ~rows["path"].isin(got.gone), "its photograph is gone")
        return rows.assign(retrieved=rows["path"].map(got.saved)).dropna(subset="retrieved")

    @property
    def set_aside(self) -> pd.DataFrame:
        """`source_id` and `reason`, in the order of removal."""
        nothing = pd.DataFrame(columns=["source_id", "reason"])
        return pd.concat(self._removed or [nothing], ignore_index=True)

    @property
    def counts(self) -> dict[str, int]:
        counts = self.set_aside["reason"].value_counts(sort=False)
        return {reason: int(count) for reason, count in counts.items()}

    @property
    def sentence(self) -> str:
        """The counts in words, or nothing if there are none."""
        counts = "; ".join(f"{reason} ({count:,})" for reason, count in self.counts.items())
        return counts and f"Set aside: {counts}."


# The area

AreaLike: TypeAlias = str | os.PathLike[str] | Sequence[float] | Mapping[str, Any]
"""West, south, east and north in degrees, as text or numbers; or GeoJSON, as a file or mapping."""

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)"


class Box(NamedTuple):
    west: float
    south: float
    east: float
    north: float

    def __str__(self) -> str:
        return ",".join(np.format_float_positional(edge, 9, trim="-") for edge in self)

    def quarters(self) -> list["Box"]:
        lon, lat = (self.west + self.east) / 2, (self.south + self.north) / 2
        return [
            Box(west, south, east, north)
            for west, east in ((self.west, lon), (lon, self.east))
            for south, north in ((self.south, lat), (lat, self.north))
        ]


class Tile(NamedTuple):
    """A square of the Web Mercator map, counted from the north-west."""

    zoom: int
    x: int
    y: int

    def __str__(self) -> str:
        return f"{self.zoom}/{self.x}/{self.y}"

    def lon_lat(self, across: float, down: float) -> tuple[float, float]:
        """Where the point lies that is these fractions of the way into the tile."""
        x, y = (self.x + across) / 2**self.zoom, (self.y + down) / 2**self.zoom
        return 360 * x - 180, math.degrees(math.atan(math.sinh(math.pi * (1 - 2 * y))))

    @property
    def box(self) -> Box:
        return Box(*self.lon_lat(0, 1), *self.lon_lat(1, 0))

    def quarters(self) -> list["Tile"]:
        zoom, x, y = self.zoom + 1, 2 * self.x, 2 * self.y
        return [Tile(zoom, x + right, y + down) for right in (0, 1) for down in (0, 1)]


@dataclass(frozen=True)
class Area:
    shape: Any
    """A shapely polygon or several, in degrees of longitude and latitude."""

    @classmethod
    def of(cls, area: AreaLike) -> Self:
        if isinstance(area, str) and re.fullmatch(r"[-−+\d.,;\s()\[\]]+", area):
            area = [float(number) for number in re.findall(_NUMBER, area.replace("−", "-"))]
        if isinstance(area, str | os.PathLike):
            shape = read_polygons(Path(area))
        elif isinstance(area, Mapping):
            shape = read_polygons(area)
        else:
            shape = _from_box(area)
        shapely.prepare(shape)
        return cls(shape)

    def boxes(self) -> list[Box]:
        """A box round each separate part."""
        return [Box(*part.bounds) for part in shapely.get_parts(self.shape)]

    def overlaps(self, box: Box) -> bool:
        return bool(self.shape.intersects(shapely.box(*box)))

    def holds(self, lon: pd.Series, lat: pd.Series) -> pd.Series:
        return pd.Series(shapely.intersects_xy(self.shape, lon, lat), index=lon.index, dtype=bool)

    def tiles(self, zoom: int) -> Iterator[Tile]:
        """The tiles that cover the area."""
        pending = [Tile(0, 0, 0)]
        while pending:
            tile = pending.pop()
            if not self.overlaps(tile.box):
                continue
            if tile.zoom == zoom:
                yield tile
            else:
                pending += tile.quarters()


def _from_box(edges: Sequence[float]) -> Any:
    order = "Give west,south,east,north in degrees, such as 13.37,52.51,13.39,52.52"
    if len(edges) != len(Box._fields):
        raise InputError(f"The box has {len(edges)} numbers. {order}.")
    west, south, east, north = edges
    # A box may cross the 180° meridian, but one that goes most of the way round has swapped sides.
    width_deg = (east - west) % 360 if west > east else east - west
    sides_fit = abs(west) <= 180 and abs(east) <= 180 and 0 < width_deg <= 180
    if not (sides_fit and -90 <= south < north <= 90):
        raise InputError(f"{west:g},{south:g},{east:g},{north:g} is not a box. {order}.")
    spans = [(west, east)] if west < east else [(west, 180), (-180, east)]
    return shapely.union_all([shapely.box(left, south, right, north) for left, right in spans])


# One search of a service

Item = TypeVar("Item")
Value = TypeVar("Value")
Period: TypeAlias = str | int | date
"""A year, a month or a day: 2019, 2019-06 or 2019-06-30."""

CELL_M = 20
CELL_DEG = 45


@dataclass(frozen=True)
class Search:
    area: Area
    gates: Gates
    since: pd.Timestamp
    until: pd.Timestamp

    @classmethod
    def of(cls, area: AreaLike, gates: Gates, since: Period | None, until: Period | None) -> Self:
        """Both ends are included, so that `until="2019"` runs to the end of that year."""
        first = _period("--since", since or "1900").start_time
        last = _period("--until", until or "2200").end_time
        if first > last:
            raise InputError(f"--since {since} is later than --until {until}.")
        return cls(Area.of(area), gates, first, last)

    def holds(self, rows: pd.DataFrame) -> pd.Series:
        """Whether each photograph lies in the area and the period."""
        inside = self.area.holds(rows["lon"], rows["lat"])
        return rows["date"].between(self.since, self.until) & inside


@dataclass
class Enquiry:
    search: Search
    store: Store
    edition: str
    """Part of each request's key, so that a new edition asks the service afresh."""
    sieve: Sieve = field(default_factory=Sieve)
    failed: list[Failed[Any]] = field(default_factory=list)
    found: int = 0
    repeat_cells: int = 0

    def ask(self, stage: Stage[Item, Value], items: Iterable[Item]) -> Iterator[Done[Item, Value]]:
        for outcome in running.run_locally(stage, items, self.store):
            if isinstance(outcome, Failed):
                self.failed.append(outcome)
            else:
                yield outcome

    def sought(self, listed: pd.DataFrame) -> pd.DataFrame:
        """Count a service's listing, and keep the part that the search asks for."""
        elsewhere = listed["lat"].notna() & ~self.search.area.holds(listed["lon"], listed["lat"])
        rows = listed[~elsewhere].sort_values("source_id", ignore_index=True)
        rows = rows[rows["source_id"].isna() | ~rows["source_id"].duplicated()]
        self.found = len(rows)
        rows = self.sieve.keep(rows, rows["source_id"].notna(), "no id")
        rows = self.sieve.placed_and_dated(rows)
        in_period = rows["date"].between(self.search.since, self.search.until)
        rows = self.sieve.keep(rows, in_period, "outside the dates asked for")
        self.repeat_cells = repeat_cells(rows)
        return rows

    def revisited(self, rows: pd.DataFrame, slack_m: float) -> pd.DataFrame:
        """A cheap first cut, which keeps all that might pair if positions move by `slack_m`."""
        gates = self.search.gates
        cubes = np.floor(earth_centred_m(rows) / (gates.max_distance_m + slack_m))
        cubes, cube = np.unique(cubes, axis=0, return_inverse=True)
        day = rows["date"].to_numpy("datetime64[D]").astype(float)
        dates = pd.Series(day).groupby(cube)
        first, last = dates.min().to_numpy(), dates.max().to_numpy()
        touching = KDTree(cubes).query_pairs(1, p=np.inf, output_type="ndarray")
        one, other = np.concatenate([touching, touching[:, ::-1]]).T
        earliest, latest = first.copy(), last.copy()
        np.minimum.at(earliest, one, first[other])
        np.maximum.at(latest, one, last[other])
        apart = np.maximum(day - earliest[cube], latest[cube] - day) >= gates.gap_days
        reason = f"no photograph nearby is {gates.gap_days:g} days apart"
        return self.sieve.keep(rows, pd.Series(apart, rows.index), reason)

    def paired(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rows that pairing keeps, with their `standpoint`."""
        gates = self.search.gates
        outcome = pair_by_position(rows, gates)
        for gate in Gate:
            passed = outcome.loc[rows.index, "gate"] != str(gate)
            rows = self.sieve.keep(rows, passed, gates.reason(gate))
        return rows.assign(standpoint=outcome.loc[rows.index, "standpoint"])

    def worth_downloading(self, service: "AreaService", *, original: bool) -> pd.DataFrame:
        """The service's photographs that pair, each with its `address` and its `path` to be."""
        rows = service.list(self)
        rows["address"] = rows["original_url" if original else "url"]
        rows = self.sieve.keep(rows, rows["address"].notna(), "no photograph to download")
        rows = self.paired(rows).sort_values(["standpoint", "date"])
        subfolder = "originals" if original else "images"
        return rows.assign(path=[f"{subfolder}/{file_stem(id_)}.jpg" for id_ in rows["source_id"]])

    def why_nothing(self) -> str:
        if not self.found:
            return (
                f"The area has no photographs, as listed on {self.edition[:10]}. Check that "
                "longitude comes before latitude, or pass --refresh to list it again."
            )
        return (
            f"None of the area's {self.found:,} photographs can be paired. {self.sieve.sentence} "
            "Try a larger area, other dates or wider gates."
        )


class AreaService(Protocol):
    """A service that can be searched by area."""

    @property
    def name(self) -> str: ...

    def list(self, enquiry: Enquiry) -> pd.DataFrame:
        """The photographs that might pair, in the columns of a Record."""

    def photograph(self, wanted: Wanted, *, original: bool) -> bytes: ...


def repeat_cells(rows: pd.DataFrame) -> int:
    """How many cells of 20 m by 45° of heading were photographed in two or more calendar years."""
    north = np.floor(np.radians(rows["lat"]) * EARTH_RADIUS_M / CELL_M)
    parallel_m = EARTH_RADIUS_M * np.cos((north + 0.5) * CELL_M / EARTH_RADIUS_M)
    east = np.floor(np.radians(rows["lon"]) * parallel_m / CELL_M)
    sector = rows["heading"] % 360 // CELL_DEG
    years = rows["date"].dt.year.groupby([north, east, sector], dropna=False).nunique()
    return int((years > 1).sum())


def _period(option: str, period: Period) -> pd.Period:
    text = f"{period:%Y-%m-%d}" if isinstance(period, date) else str(period).strip()
    with suppress(ValueError):
        if re.fullmatch(r"\d{4}(-\d\d?){0,2}", text):
            return pd.Period(text, freq="YMD"[text.count("-")])
    raise InputError(f"{option} {text}: write 2019, 2019-06 or 2019-06-30.")
