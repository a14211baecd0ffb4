"""Distances and angles between photographs, and the limits within which two of them pair."""

import math
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetdiff.errors import InputError

EARTH_RADIUS_M = 6_371_008.8
DEFAULT_GAP_DAYS = 28
"""The shortest month, so that any two months pass when dates carry no day."""
SEASON_MONTHS = 1
"""A season is a calendar month and its two neighbours, which holds in either hemisphere."""

_LONGEST_GAP_IN_MONTH_DAYS = 30


class Gate(StrEnum):
    """Why a photograph is in no pair, in the order in which the gates apply."""

    FILE = "file"
    DATE = "date"
    POSITION = "position"
    DISTANCE = "distance"
    HEADING = "heading"
    TIME_GAP = "time_gap"
    SEASON = "season"
    APPEARANCE = "appearance"
    BURST = "burst"
    PARTNER = "partner"


@dataclass(frozen=True, kw_only=True)
class Gates:
    """The limits of distance, heading and time within which two photographs pair.

    Args:
        max_distance_m (--max-distance METRES): Between two visits of a standpoint that is found by
            position.
        max_heading_deg (--max-heading DEGREES): Between the headings of a pair.
        min_gap_days (DAYS): Between two visits. Given, it also lets two days of one month pair,
            though their scores are still averaged. By default, another month and, unless the
            standpoint is named, 28 days.
        same_season: Pair only within a calendar month either way.

    Raises:
        InputError: A limit is out of range.

    Example:
        >>> streetdiff.pair("frames.csv", out="pairs", gates=streetdiff.Gates(min_gap_days=7))
    """

    max_distance_m: float = 10.0
    max_heading_deg: float = 20.0
    min_gap_days: float | None = None
    same_season: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.max_distance_m <= 1000:
            raise InputError(
                f"--max-distance {self.max_distance_m:g}: give metres, above 0 and up to 1000."
            )
        if not 0 <= self.max_heading_deg <= 180:
            raise InputError(f"--max-heading {self.max_heading_deg:g}: give 0 to 180 degrees.")
        if not self.gap_days >= 0:
            raise InputError(f"--min-gap-days {self.min_gap_days}: give 0 or more days.")

    @property
    def gap_days(self) -> float:
        return DEFAULT_GAP_DAYS if self.min_gap_days is None else self.min_gap_days

    @property
    def within_month(self) -> bool:
        """Whether two days of one month can be two visits."""
        return self.min_gap_days is not None and self.min_gap_days <= _LONGEST_GAP_IN_MONTH_DAYS

    @property
    def visit_dtype(self) -> str:
        """Dates that are equal as this NumPy type belong to one visit."""
        return "datetime64[D]" if self.within_month else "datetime64[M]"

    # These three take numbers or arrays alike. Months are counted from any January.

    def turned_away(self, first_deg: Any, second_deg: Any) -> Any:
        """A heading of NaN matches any other."""
        return heading_gap_deg(first_deg, second_deg) > self.max_heading_deg

    def too_soon(self, days_apart: Any, months_apart: Any) -> Any:
        one_visit = (days_apart if self.within_month else months_apart) == 0
        return (abs(days_apart) < self.gap_days) | one_visit

    def out_of_season(self, months_apart: Any) -> Any:
        return self.same_season & (abs((months_apart + 6) % 12 - 6) > SEASON_MONTHS)

    def reason(self, gate: Gate) -> str:
        period = "on the same day" if self.within_month else "in the same month"
        return {
            Gate.FILE: "it has no photograph",
            Gate.DATE: "it has no date, or its clock was never set or ran ahead",
            Gate.POSITION: "it has neither a standpoint nor a position",
            Gate.DISTANCE: f"no other photograph is within {self.max_distance_m:g} m",
            Gate.HEADING: f"no photograph there faces within {self.max_heading_deg:g}° of it",
            Gate.TIME_GAP: f"another visit there is {period} or within {self.gap_days:g} days",
            Gate.SEASON: "the other visits there are in another season",
            Gate.APPEARANCE: "no photograph from another time shows the same place",
            Gate.BURST: "another photograph stands for the same visit",
            Gate.PARTNER: "no photograph is left to pair it with",
        }[gate]


def heading_gap_deg(first_deg: Any, second_deg: Any) -> Any:
    """Smallest angle between two compass headings, from 0 to 180."""
    return abs((first_deg - second_deg + 180) % 360 - 180)


def funnel(gate: pd.Series) -> pd.DataFrame:
    """`gate`, `removed` and `left`, from each photograph's gate (blank where it is paired)."""
    removed = gate.value_counts().reindex([str(name) for name in Gate], fill_value=0)
    counts = removed.to_frame("removed").assign(left=len(gate) - removed.cumsum())
    return counts.rename_axis("gate").reset_index()


def earth_centred_m(frames: pd.DataFrame) -> NDArray[np.float64]:
    """Points whose straight-line distances are ground distances, across 180° and the poles too."""
    return _earth_centred_m(frames[["lat", "lon"]].to_numpy(float, na_value=np.nan))


def ground_distance_m(first: tuple[float, float], second: tuple[float, float]) -> float:
    """Between two nearby positions, each a latitude and a longitude."""
    return math.dist(*_earth_centred_m(np.array([first, second])))


def _earth_centred_m(positions: NDArray[np.float64]) -> NDArray[np.float64]:
    lat, lon = np.radians(positions).T
    directions = [np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    return np.asarray(EARTH_RADIUS_M * np.column_stack(directions))


def apart_m(first: pd.DataFrame, second: pd.DataFrame) -> pd.Series:
    """Row by row, between two tables with `lat` and `lon`. It has the index of the first."""
    offsets_m = earth_centred_m(first) - earth_centred_m(second)
    return pd.Series(np.linalg.norm(offsets_m, axis=1), first.index)


def distance_in_words(distance_m: float) -> str:
    return f"{distance_m:,.0f} m" if distance_m < 10_000 else f"{distance_m / 1000:,.0f} km"
