"""What a source says about its photographs, and which of them are set aside and why."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd
import pydantic

from streetdiff.errors import ItemError
from streetdiff.imagery.metadata import read_metadata

EARLIEST_YEAR = 1990
"""A digital photograph dated before this had a clock that was never set."""


class Reply(pydantic.BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    """Part of a service's reply. A field that is absent, null or malformed is None."""

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _or_none(cls, value: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except pydantic.ValidationError:
            return None


class Point(Reply):
    coordinates: list[float] | None = None


def lon_lat(*points: Point | None) -> tuple[float, float] | tuple[None, None]:
    """The first of these GeoJSON points that is a place on Earth."""
    for point in points:
        match point and point.coordinates:
            case [lon, lat, *_] if abs(lon) <= 180 and abs(lat) <= 90:
                return lon, lat
    return None, None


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
