"""One search of a service: what it holds in an area, narrowed to what is worth downloading."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from streetdiff.engine import local
from streetdiff.engine.stage import Done, Failed, Stage
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.panel.gates import Gate, Gates
from streetdiff.panel.standpoints import EARTH_RADIUS_M, earth_centred_m, pair_by_position
from streetdiff.sources.area import Area, AreaLike
from streetdiff.sources.downloads import Wanted
from streetdiff.sources.records import Sieve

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


@dataclass
class Survey:
    search: Search
    store: Store
    edition: str
    """Part of each request's key, so that a new edition asks the service afresh."""
    sieve: Sieve = field(default_factory=Sieve)
    failed: list[Failed[Any]] = field(default_factory=list)
    found: int = 0
    repeat_cells: int = 0

    def ask(self, stage: Stage[Item, Value], items: Iterable[Item]) -> Iterator[Done[Item, Value]]:
        for outcome in local.run(stage, items, self.store):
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


class AreaService(Protocol):
    """A service that can be searched by area."""

    @property
    def name(self) -> str: ...

    def list(self, survey: Survey) -> pd.DataFrame:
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
