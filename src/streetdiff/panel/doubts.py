"""Warnings about frames and pairs that can be read, but are unlikely to be what the user meant."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from streetdiff.errors import ItemError
from streetdiff.imagery.calibration import why_no_camera
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.panel.frames import warn_of_photographs
from streetdiff.panel.pairs import SIDES, Pair, Photograph
from streetdiff.panel.standpoints import earth_centred_m
from streetdiff.panel.tables import Table, warn_of

FAR_APART_M = 50
"""More than two phones' GPS tags differ at one spot, even between tall buildings."""

_ROUNDED_ID = r"\d(?:[.,]\d+)?E\+\d\d"
_RENAME = "They are taken as one place: give different places different names."


def check_standpoints(table: Table) -> None:
    """Warn of a standpoint's name that seems to stand for more than one place."""
    if "standpoint" not in table.rows:
        return
    rows = table.rows.reindex(columns=["standpoint", "lat", "lon"]).dropna(subset="standpoint")
    names = rows["standpoint"].drop_duplicates().astype("str")
    if len(rounded := names[names.str.fullmatch(_ROUNDED_ID)]):
        problem = (
            f'"{rounded.iloc[0]}" looks like a long id that a spreadsheet rounded, so different '
            "places may now share it. Save the column as text."
        )
        table.warn(rounded.index[0], "standpoint", problem)
    placed = rows.dropna()
    first = placed.index.to_series().groupby(placed["standpoint"]).transform("first")
    apart_m = _apart_m(placed, placed.loc[first])
    far = placed[apart_m > FAR_APART_M].drop_duplicates("standpoint")
    warn_of(
        f'{table.where(row, "standpoint")}: "{name}" is {_in_words(apart_m[row])} from where it '
        f"is in row {first[row]}. {_RENAME}"
        for row, name in far["standpoint"].items()
    )
    warn_of(two_cities(table.name, table.rows[~table.rows["standpoint"].isin(far["standpoint"])]))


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
    """Warn of one file that is listed at two dates."""
    listed = table.rows[["path", "date"]].dropna().drop_duplicates()
    if not (again := listed["path"].duplicated()).any():
        return
    first = listed.index.to_series().groupby(listed["path"]).transform("first")
    warn_of(
        f"{table.where(row, 'path')}: {path} is dated {date:%Y-%m-%d} here and "
        f"{listed['date'][first[row]]:%Y-%m-%d} in row {first[row]}. One photograph has one date, "
        "and paired with itself it can show no change."
        for row, path, date in listed[again].itertuples()
    )


def check_copies(pairs: pd.DataFrame, frames: pd.DataFrame) -> None:
    """Warn of the rows of a table of pairs that hold one photograph under two names."""
    digests = frames.reindex(columns=["path", "digest"]).dropna().groupby("path")["digest"].first()
    before, after = (pairs[side].map(digests) for side in SIDES)
    copies = pairs[(before == after) & (pairs["before"] != pairs["after"])]
    warn_of(map(_copy, copies["before"], copies["after"]))


def check_distances(pairs: pd.DataFrame) -> None:
    """Warn of the rows of a table of pairs that their names brought together from far apart."""
    far = pairs[pairs["distance_m"] > FAR_APART_M]
    warn_of(map(_far_apart, far["before"], far["after"], far["distance_m"]))


def check_tags(pairs: Sequence[Pair]) -> None:
    """Warn of what the tags hold against pairs that were given by their file names alone."""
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
    table = {"before": before["name"], "after": after["name"]}
    check_distances(pd.DataFrame(table).assign(distance_m=_apart_m(before, after)))


def _apart_m(first: pd.DataFrame, second: pd.DataFrame) -> pd.Series:
    offsets_m = earth_centred_m(first) - earth_centred_m(second)
    return pd.Series(np.linalg.norm(offsets_m, axis=1), first.index)


def _in_words(distance_m: float) -> str:
    return f"{distance_m:,.0f} m" if distance_m < 10_000 else f"{distance_m / 1000:,.0f} km"


def _far_apart(before: str, after: str, distance_m: float) -> str:
    return (
        f"{before} and {after} pair by name, but their GPS tags are {_in_words(distance_m)} "
        "apart. Check that they show one place, or pair them by position."
    )


def _copy(before: str, after: str) -> str:
    return f"{before} and {after} are copies of one file, so their pair can show no change."
