"""Frames and pairs that can be read, but cannot be what they say."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.calibration import why_no_camera
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.panel.frames import warn_of_photographs
from streetdiff.panel.gates import Gate, Gates
from streetdiff.panel.pairs import SIDES, Pair, Photograph
from streetdiff.panel.standpoints import earth_centred_m
from streetdiff.panel.tables import Table, warn_of

FAR_APART_M = 50
"""More than two phones' GPS tags differ at one spot, even between tall buildings."""


def strays(rows: pd.DataFrame, limit_m: float = FAR_APART_M) -> pd.Series:
    """Why each row that is not where the most of its standpoint's rows are cannot be used.

    Where no place has more than half of them, nobody can tell which is meant, and all are strays.
    """
    placed = rows.reindex(columns=["standpoint", "lat", "lon"]).dropna()
    if placed.empty:
        return pd.Series(dtype="str")
    standpoint = pd.Series(pd.factorize(placed["standpoint"])[0], placed.index)
    at = pd.DataFrame(earth_centred_m(placed), placed.index)
    off_middle = (at - at.groupby(standpoint).transform("median")).pow(2).sum(axis=1)
    central = off_middle.groupby(standpoint).transform("idxmin")
    apart_m = _apart_m(placed, placed.loc[central])
    far = apart_m > limit_m
    stray = far | (far.groupby(standpoint).transform("mean") >= 0.5)
    spread_m = apart_m.groupby(standpoint).transform("max")[stray]
    return spread_m.map(
        lambda m: f"its standpoint's name is shared by places {_in_words(m)} apart"
    ).astype("str")


def without_strays(frames: pd.DataFrame, gates: Gates) -> pd.DataFrame:
    """`frames`, with a gate on those that their standpoint's name would pair with another place."""
    reasons = strays(frames[frames["gate"].isna()], max(FAR_APART_M, gates.max_distance_m))
    warn_of(f"{frames['path'][row]} is set aside: {why}." for row, why in reasons.items())
    gate = frames["gate"].mask(frames.index.isin(reasons.index), str(Gate.DISTANCE))
    return frames.assign(gate=gate, reason=reasons.reindex(frames.index).fillna(frames["reason"]))


def check_standpoints(table: Table) -> None:
    """Refuse a standpoint that is in two cities."""
    for problem in two_cities(table.name, table.rows):
        raise InputError(problem)


def two_cities(name: str, rows: pd.DataFrame) -> Iterator[str]:
    """A message for each standpoint whose rows name different cities."""
    rows = rows.reindex(columns=["standpoint", "city"]).dropna()
    firsts = rows.drop_duplicates()
    usual = firsts.index.to_series().groupby(firsts["standpoint"]).transform("first")
    for row, first in usual[usual != usual.index].items():
        yield (
            f'{name}, row {row}, column city: standpoint "{rows["standpoint"][row]}" has '
            f'"{rows["city"][row]}" here and "{rows["city"][first]}" in row {first}. Give a '
            "standpoint one city, and different places different names."
        )


def check_paths(table: Table) -> None:
    """Refuse one file that is listed for two visits, which would show a street that never moves."""
    listed = table.rows[["path", "date"]].dropna().drop_duplicates()
    if (again := listed["path"].duplicated()).any():
        row = again.idxmax()
        path, date = listed.loc[row]
        first = (listed["path"] == path).idxmax()
        problem = (
            f"{path} is dated {date:%Y-%m-%d} here and {listed['date'][first]:%Y-%m-%d} in row "
            f"{first}. One photograph has one date: correct the path or the date."
        )
        raise table.error(row, "path", problem)


def check_copies(pairs: pd.DataFrame, frames: pd.DataFrame) -> None:
    """Warn of the rows of a table of pairs that hold one photograph under two names."""
    digests = frames.reindex(columns=["path", "digest"]).dropna().groupby("path")["digest"].first()
    before, after = (pairs[side].map(digests) for side in SIDES)
    copies = pairs[(before == after) & (pairs["before"] != pairs["after"])]
    warn_of(map(_copy, copies["before"], copies["after"]))


def check_tags(pairs: Sequence[Pair]) -> dict[str, str]:
    """Warn of lenses that cannot be read. Returns, by id, the pairs whose tags are far apart."""
    causes: list[tuple[str, str]] = []

    def place(photograph: Photograph) -> tuple[str, float | None, float | None]:
        picture = photograph.picture
        with suppress(ItemError):  # It is reported when its turn comes.
            if isinstance(picture, PhotoFile):
                tags = read_metadata(picture.path)
                if (cause := why_no_camera(tags, photograph.stated)) and not photograph.camera():
                    causes.append((picture.name, cause))
                return picture.name, tags.columns.get("lat"), tags.columns.get("lon")
        return picture.name, None, None

    before, after = (
        pd.DataFrame([place(getattr(pair, side)) for pair in pairs], columns=["name", "lat", "lon"])
        for side in SIDES
    )
    warn_of_photographs(causes)
    return {
        pair.id: f"The GPS tags of {first} and {second} are {_in_words(distance_m)} apart."
        for pair, first, second, distance_m in zip(
            pairs, before["name"], after["name"], _apart_m(before, after), strict=True
        )
        if distance_m > FAR_APART_M
    }


def _apart_m(first: pd.DataFrame, second: pd.DataFrame) -> pd.Series:
    offsets_m = earth_centred_m(first) - earth_centred_m(second)
    return pd.Series(np.linalg.norm(offsets_m, axis=1), first.index)


def _in_words(distance_m: float) -> str:
    return f"{distance_m:,.0f} m" if distance_m < 10_000 else f"{distance_m / 1000:,.0f} km"


def _copy(before: str, after: str) -> str:
    return f"{before} and {after} are copies of one file, so their pair can show no change."
