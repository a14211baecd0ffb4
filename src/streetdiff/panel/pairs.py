"""Pairs of photographs, the table that lists them with their cameras, and checks on both."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.calibration import camera_of, is_overruled, why_no_camera
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.panel.frames import (
    FAR_APART_M,
    POSED_CAMERA_COLUMNS,
    camera_columns,
    digests_in,
    settle_cameras,
    warn_of_photographs,
)
from streetdiff.panel.gates import (
    apart_m,
    distance_in_words,
    ground_distance_m,
    heading_gap_deg,
)
from streetdiff.panel.tables import (
    LAT,
    LON,
    Column,
    Table,
    TableSource,
    read_table,
    warn_of,
)

SIDES = ("before", "after")
TOGETHER_M = 25
"""Cameras within this distance stand at one place, allowing for two receivers' errors."""
FACING_APART_DEG = 50
"""Beyond this angle, two usual lenses share less than a quarter of their view."""

_COLUMNS = (
    Column("id", "id", required=True, filled=True),
    *(Column(side, "path", required=True, filled=True) for side in SIDES),
    Column("caption"),
    *(column for side in SIDES for column in camera_columns(f"{side}_")),
    *(replace(one, name=f"{side}_{one.name}", aliases=()) for side in SIDES for one in (LAT, LON)),
)
_LONGEST_ID = 200  # File systems allow 255 bytes.


class Location(NamedTuple):
    """Where a camera stood and which way it faced, in degrees. What is not known is NaN."""

    lat: float = math.nan
    lon: float = math.nan
    heading_deg: float = math.nan


@dataclass(frozen=True)
class Photograph:
    """A picture, and what a table states about its camera."""

    picture: Picture
    stated: Mapping[str, Any] = field(default_factory=dict)
    located: Location | None = None
    """From a table or a track."""

    def camera(self) -> Camera | None:
        """Opens the file, so it may raise ItemError."""
        return camera_of(self.picture, self.stated)

    @cached_property
    def key(self) -> tuple[Any, ...]:
        """What the picture and its camera follow from, for a `content_key`. May raise ItemError."""
        given = self.picture.digest, self.stated
        return (*given, self.camera()) if is_overruled(self.picture, self.stated) else given

    @cached_property
    def location(self) -> Location:
        """From a table or a track, or else from the file's tags."""
        tags: Mapping[str, Any] = {}
        if isinstance(self.picture, PhotoFile):
            with suppress(ItemError):  # It fails its pair when it is compared.
                tags = read_metadata(self.picture.path).columns
        found = self.located or Location(tags.get("lat", math.nan), tags.get("lon", math.nan))
        heading = self.stated.get("heading", tags.get("heading"))
        if heading is not None and math.isnan(found.heading_deg):
            return found._replace(heading_deg=heading)
        return found


@dataclass(frozen=True)
class Pair:
    id: str
    """Unique, and usable as the name of a folder."""
    before: Photograph
    after: Photograph
    caption: str | None = None
    """What changed, in words. None if the table has no such column."""
    view: Camera | None = None
    """The only part to compare, for photographs whose cameras and poses are known exactly."""

    @property
    def stood_together(self) -> bool:
        """Whether known positions put the two cameras at one place."""
        return ground_distance_m(self.before.location[:2], self.after.location[:2]) <= TOGETHER_M

    @property
    def faced_apart(self) -> bool:
        """Whether known headings say that the two cameras looked at different things."""
        headings = self.before.location.heading_deg, self.after.location.heading_deg
        return bool(heading_gap_deg(*headings) > FACING_APART_DEG)


def read_pairs(source: TableSource, *, encoding: str | None = None) -> list[Pair]:
    """A table of `id,before,after`, with camera columns such as `before_hfov` if it has them."""
    table = read_table(source, _COLUMNS, encoding=encoding)
    table.refuse_repeats("id")
    ids = table.rows["id"]
    unusable = ids.str.contains(r"^\.|[/\\\x00-\x1f]") | (ids.str.encode("utf-8").str.len() > 255)
    if unusable.any():
        row = unusable.idxmax()
        problem = f'"{ids[row]}" cannot name a folder. Keep it short, with no slash or leading dot.'
        raise table.error(row, "id", problem)
    for side in SIDES:
        settle_cameras(table, f"{side}_")
    _check_order(table)
    return list(pairs_in(table.rows))


def _check_order(table: Table) -> None:
    """Warn of a file that is paired with itself, and refuse a before that is the later one."""
    twice = table.rows["after"][table.rows["before"] == table.rows["after"]]
    warn_of(
        f"{table.where(row, 'after')}: {path} is paired with itself, so it can show no change."
        for row, path in twice.items()
    )
    try:
        before, after = (table.read(Column(f"{side}_date", "date", future=True)) for side in SIDES)
    except (KeyError, InputError):  # Dates are optional, and not every command uses them.
        return
    # A month alone reads as its first day, so it is before no other day of that month.
    after_by = after.mask(after.dt.day == 1, after + pd.offsets.MonthEnd())
    if (backwards := before.dt.normalize() > after_by).any():
        row = backwards.idxmax()
        problem = (
            f"{before[row]:%Y-%m-%d} is later than the after_date of {after[row]:%Y-%m-%d}, so "
            "what appeared would read as removed. Swap the photographs, or correct the dates."
        )
        raise table.error(row, "before_date", problem)


def pairs_in(rows: pd.DataFrame, digests: Mapping[str, str] = {}) -> Iterator[Pair]:
    """The pairs of a table that has been read or built already. `digests` are by path."""

    def photograph(row: Mapping[str, Any], side: str) -> Photograph:
        cells = {name: row.get(f"{side}_{name}") for name in POSED_CAMERA_COLUMNS}
        stated = {name: value for name, value in cells.items() if pd.notna(value)}
        position = row.get(f"{side}_lat"), row.get(f"{side}_lon")
        has_fix = all(map(pd.notna, position)) and any(position)  # Without one, a GPS writes 0, 0.
        located = (
            Location(float(row[f"{side}_lat"]), float(row[f"{side}_lon"])) if has_fix else None
        )
        picture = PhotoFile(Path(row[side]), known_digest=digests.get(row[side]))
        return Photograph(picture, stated, located)

    rows = rows.fillna({"caption": ""}) if "caption" in rows else rows
    for values in rows.itertuples(index=False):
        row = dict(zip(rows.columns, values, strict=True))
        yield Pair(
            row["id"], photograph(row, "before"), photograph(row, "after"), row.get("caption")
        )


def unique_ids(names: Iterable[str]) -> list[str]:
    """`names` as folder names that differ even where case is ignored."""
    ids: dict[str, str] = {}
    for name in names:
        plain = re.sub(r"[^\w.\- ]+", "_", name).strip(". ") or "pair"
        plain = chosen = plain.encode()[:_LONGEST_ID].decode(errors="ignore")
        copy = 1
        while chosen.casefold() in ids:
            copy += 1
            chosen = f"{plain}_{copy}"
        ids[chosen.casefold()] = chosen
    return list(ids.values())


# Pairs that can be read, but cannot be what they say


def check_copies(pairs: pd.DataFrame, frames: pd.DataFrame) -> None:
    """Warn of the rows of a table of pairs that hold one photograph under two names."""
    digests = digests_in(frames)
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
        pair.id: f"The GPS tags of {first} and {second} are {distance_in_words(distance_m)} apart."
        for pair, first, second, distance_m in zip(
            pairs, before["name"], after["name"], apart_m(before, after), strict=True
        )
        if distance_m > FAR_APART_M
    }


def _copy(before: str, after: str) -> str:
    return f"{before} and {after} are copies of one file, so their pair can show no change."
