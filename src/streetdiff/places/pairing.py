"""Any PANEL argument, turned into frames, standpoints and pairs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias, get_args

import numpy as np
import pandas as pd

from streetdiff.engine.paths import short_names, without_folders
from streetdiff.engine.progress import notice, warn
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import IMAGE_SUFFIXES
from streetdiff.imagery.pixels import Mask
from streetdiff.panel.frames import (
    COLUMNS,
    check_paths,
    check_standpoints,
    digests_in,
    inspected,
    photo_files,
    read_frames,
    without_strays,
)
from streetdiff.panel.gates import Gate, Gates, apart_m, funnel, heading_gap_deg
from streetdiff.panel.pairs import Pair, check_copies, pairs_in, unique_ids
from streetdiff.panel.standpoints import pair_by_position, pair_epochs
from streetdiff.panel.tables import TableSource
from streetdiff.places.retrieval import best_matches
from streetdiff.results import Failure
from streetdiff.sources.folders import frames_in, namesakes, with_routes

By: TypeAlias = Literal["auto", "name", "position", "appearance"]
Folder: TypeAlias = str | os.PathLike[str]

STAND_IN_DATES = {False: pd.Timestamp("2000-01-01"), True: pd.Timestamp("2001-01-01")}
"""For old and new, where two folders give an order but no dates."""

_TEXT = ("path", "standpoint", "view", "projection", "gate", "reason")
_NUMBERS = ("lat", "lon", "heading", "candidate")


@dataclass(frozen=True)
class PanelInput:
    """A PANEL argument that has been read and checked, with no photograph opened yet."""

    name: str
    frames: pd.DataFrame
    kind: Literal["table", "folder", "two folders"]
    by: By
    labelled: bool


@dataclass(frozen=True)
class Pairing:
    frames: pd.DataFrame
    """Every row of the input under the frames table's columns, and `camera`. `gate` and `reason`
    are blank where it is in a pair, and `view` where it is not to be scored."""
    table: pd.DataFrame
    """A row per pair of consecutive epochs, as in pairs.csv but with absolute paths."""
    labelled: bool
    """Whether the input had change points."""
    dated: bool
    """False if the dates in `frames` are stand-ins that only keep old before new."""

    @property
    def pairs(self) -> list[Pair]:
        return list(pairs_in(self.table, digests_in(self.frames)))

    @property
    def funnel(self) -> pd.DataFrame:
        return funnel(self.frames["gate"])

    @property
    def failures(self) -> tuple[Failure, ...]:
        """The photographs that are missing or unreadable."""
        bad = self.frames[(self.frames["gate"] == Gate.FILE) & self.frames["path"].notna()]
        return tuple(map(Failure, bad["path"], bad["reason"]))

    @property
    def rejected(self) -> pd.DataFrame:
        """Each row that is in no pair, why, and how the nearest miss stood to it."""
        rows = self.frames[self.frames["gate"].notna()]
        other = self.frames.reindex(rows["candidate"]).set_axis(rows.index)
        return rows[["path", "standpoint", "date", "gate", "reason"]].assign(
            date=rows["date"] if self.dated else pd.NaT,
            candidate=other["path"],
            distance_m=apart_m(rows, other).round(2),
            heading_gap_deg=heading_gap_deg(rows["heading"], other["heading"]).round(1),
            gap_days=(other["date"] - rows["date"]).dt.days.abs() if self.dated else np.nan,
        )

    def tables(self, folder: Path) -> dict[str, pd.DataFrame]:
        """As they are written to `folder`, by file. rejected.csv names no photograph's folder."""
        rejected, names = self.rejected, short_names(self.frames["path"].dropna())
        shown = {column: rejected[column].map(names) for column in ("path", "candidate")}
        shown["reason"] = rejected["reason"].map(without_folders, na_action="ignore")
        return {
            "pairs.csv": with_routes(self.table, ["before", "after"], folder),
            "rejected.csv": rejected.assign(**shown),
            "funnel.csv": self.funnel,
        }

    def why_no_pair(self) -> str:
        """What removed the last photographs, and then the others."""
        counts = self.funnel.query("removed > 0")[::-1]
        reasons = self.frames.groupby("gate")["reason"].first()
        causes = (f"{n} at {gate} ({reasons[gate].rstrip('.')})" for gate, n, _ in counts.values)
        finding = f"No two photographs make a pair. Set aside: {'; '.join(causes)}."
        soon = self.frames["gate"].isin([Gate.TIME_GAP, Gate.BURST]).any()
        return finding + " A smaller --min-gap-days pairs visits within one month." * int(soon)


def read_panel(
    panel: TableSource,
    new: Folder | None = None,
    *,
    by: By = "auto",
    day_first: bool | None = None,
    encoding: str | None = None,
    by_flag: str = "--by",
) -> PanelInput:
    """A frames table, a folder, or the old and the new folder. Raises InputError if unusable."""
    if by not in get_args(By):
        raise InputError(f"{by_flag} {by}: choose one of {', '.join(get_args(By))}.")
    if not isinstance(panel, pd.DataFrame):
        folder = Path(panel)
        if new is not None:
            return _two_folders(folder, Path(new), by, day_first)
        if (folder / "frames.csv").is_file():
            notice(f"Reading {folder / 'frames.csv'}.")
            panel = folder / "frames.csv"
        elif folder.is_dir():
            frames = _complete(frames_in(folder, day_first=day_first))
            return PanelInput(str(folder), frames, "folder", by, labelled=False)
        elif folder.suffix.lower() in IMAGE_SUFFIXES:
            raise InputError(f"{folder} is one photograph. Give a frames table or a folder.")
    elif new is not None:
        raise InputError("Give a frames table alone, or two folders.")
    table = read_frames(panel, day_first=day_first, encoding=encoding)
    needs = {"auto": ["standpoint", "lat"], "name": ["standpoint"], "position": ["lat"]}
    if by in needs and not table.rows.columns.isin(needs[by]).any():
        wanted = ", or ".join(needs[by]).replace("lat", "lat and lon")
        raise InputError(
            f"{table.name} has no column {wanted}. Add it, or pass {by_flag} appearance."
        )
    check_paths(table)
    if by in ("auto", "name"):
        check_standpoints(table)
    return PanelInput(table.name, _complete(table.rows), "table", by, "change_point" in table.rows)


def pair_up(
    panel: PanelInput,
    gates: Gates,
    store: Store,
    *,
    device: str = "auto",
    open_files: bool = True,
    digests: Mapping[str, str] = {},
) -> Pairing:
    """Unreadable files go first, so that the visits on either side of one pair with each other."""
    frames = panel.frames
    if open_files:
        frames = inspected(frames, store, use_tags=panel.kind != "table", digests=digests)
    frames = _set_aside(frames, frames["path"].isna(), Gate.FILE)
    if panel.by in ("auto", "name"):
        frames = without_strays(frames, gates)
    dated = True
    if panel.kind == "two folders" and panel.by != "position":
        frames, dated = _old_against_new(frames, panel.by, gates, store, device)
    else:
        frames = _set_aside(frames, frames["date"].isna(), Gate.DATE)
        frames = _with_standpoints(frames, panel, gates, store, device)
    frames, table = pair_epochs(frames, gates if dated else Gates())
    reasons = {str(gate): gates.reason(gate) for gate in Gate}
    if panel.kind != "table":
        reasons[Gate.DATE] = "neither its EXIF tags nor its name gives a date such as 2019-06"
    frames["reason"] = frames["reason"].fillna(frames["gate"].map(reasons))
    if panel.kind == "two folders" and panel.by != "position":
        table["id"] = table["standpoint"]
    check_copies(table, frames)
    if not dated:
        warn("Not every pair has dates with the old visit first, so dates are not used.")
        table[["before_date", "after_date"]] = pd.NaT
    return Pairing(frames, table, panel.labelled, dated)


def _complete(frames: pd.DataFrame) -> pd.DataFrame:
    """With every column that later steps read, blank where the input has none."""
    every = dict.fromkeys([*COLUMNS, *frames.columns, *_TEXT, *_NUMBERS, "camera"])
    kinds = dict.fromkeys(_TEXT, "str") | dict.fromkeys(_NUMBERS, "float")
    return frames.reindex(columns=list(every)).astype(kinds | {"change_point": "boolean"})


def _set_aside(frames: pd.DataFrame, which: pd.Series, gate: Gate) -> pd.DataFrame:
    return frames.assign(gate=frames["gate"].mask(which & frames["gate"].isna(), str(gate)))


def _with_standpoints(
    frames: pd.DataFrame, panel: PanelInput, gates: Gates, store: Store, device: str
) -> pd.DataFrame:
    """Each photograph by the first that it has of a named standpoint, a position and its looks."""
    frames = frames.copy()
    if panel.by in ("position", "appearance"):
        frames["standpoint"] = pd.Series(dtype="str")
    unnamed = frames["gate"].isna() & frames["standpoint"].isna()
    placed = unnamed & frames["lat"].notna() & (panel.by in ("auto", "position"))
    by_looks = panel.by == "appearance" or (panel.by == "auto" and panel.kind == "folder")
    frames.update(pair_by_position(frames[placed], gates).astype({"candidate": float}))
    # A standpoint that is found by position may straddle the boundary between two cities.
    found = frames[placed & frames["gate"].isna()]
    frames.update(found.groupby("standpoint")[["city"]].transform("first"))
    if not by_looks:
        return _set_aside(frames, unnamed & ~placed, Gate.POSITION)
    frames.update(_by_appearance(frames[unnamed & ~placed], gates, store, device))
    # The images have shown that these face the same way, whatever a compass said.
    frames.loc[unnamed & ~placed, "view"] = "flat"
    return frames


def _two_folders(old: Path, new: Path, by: By, day_first: bool | None) -> PanelInput:
    sides = [frames_in(folder, day_first=day_first) for folder in (old, new)]
    frames = pd.concat([sides[0].assign(new=False), sides[1].assign(new=True)], ignore_index=True)
    matched = namesakes(old, new).pairs
    names = {each.picture.name: pair.id for pair in matched for each in (pair.before, pair.after)}
    frames["standpoint"] = frames["path"].map(names)
    if by == "auto" and not matched:
        notice(f"No file name is in both {old} and {new}, so they are paired by appearance.")
        by = "appearance"
    return PanelInput(f"{old} and {new}", _complete(frames), "two folders", by, labelled=False)


def _old_against_new(
    frames: pd.DataFrame, by: By, gates: Gates, store: Store, device: str
) -> tuple[pd.DataFrame, bool]:
    """One standpoint for each pair, and whether the photographs' own dates can be used."""
    if by == "appearance":
        frames = _old_for_each_new(frames, store, device)
    else:
        alone = frames["standpoint"].isna() & frames["gate"].isna()
        frames = _set_aside(frames, alone, Gate.PARTNER)
        frames.loc[alone, "reason"] = "the other folder has no photograph of this name"
    usable = frames[frames["gate"].isna()]
    visit = pd.Series(usable["date"].to_numpy(gates.visit_dtype), usable["standpoint"])
    is_new = usable["new"].to_numpy()
    out_of_order = visit[is_new] - visit[~is_new] <= pd.Timedelta(0)
    dated = bool(visit.notna().all() and not out_of_order.any())
    dates = frames["date"] if dated else frames["new"].map(STAND_IN_DATES)
    return frames.assign(date=dates, view="flat"), dated


def _by_appearance(frames: pd.DataFrame, gates: Gates, store: Store, device: str) -> pd.DataFrame:
    """`standpoint`, `gate` and `candidate`, as `pair_by_position` gives them.

    Visit by visit, each photograph joins the standpoint of its best earlier match. A standpoint
    takes one photograph a visit, the best, so a walk along a street cannot chain.
    """
    day = frames["date"].to_numpy("datetime64[D]").astype(float)
    month = frames["date"].to_numpy("datetime64[M]").astype(int)
    period = frames["date"].to_numpy(gates.visit_dtype).astype(int)

    def earlier(query: int) -> Mask:
        months_apart = month[query] - month
        barred = gates.too_soon(day[query] - day, months_apart) | gates.out_of_season(months_apart)
        return np.asarray((period[query] > period) & ~barred)

    revisited = len(set(period)) > 1
    matches = best_matches(photo_files(frames), earlier, store, device=device) if revisited else {}
    gate: list[str | None] = [str(Gate.APPEARANCE)] * len(frames)
    candidate = {query: match.index for query, match in matches.items()}
    founder: dict[int, int] = {}
    visits: dict[tuple[int, int], int] = {}
    for query in sorted(matches, key=lambda query: (period[query], -matches[query].agreement)):
        if not (match := matches[query]).verified:
            continue
        first = founder[query] = founder.setdefault(match.index, match.index)
        visit = visits.setdefault((first, period[query]), query)
        gate[first], gate[query] = None, None if visit == query else str(Gate.BURST)
        candidate[query] = match.index if visit == query else visit
    firsts = sorted(set(founder.values()), key=lambda first: (day[first], first))
    names = dict(zip(firsts, _names(frames.iloc[firsts]), strict=True))
    outcome = {
        "standpoint": {row: names[first] for row, first in founder.items() if not gate[row]},
        "gate": dict(enumerate(gate)),
        "candidate": {row: frames.index[other] for row, other in candidate.items() if gate[row]},
    }
    return pd.DataFrame(outcome).sort_index().set_axis(frames.index)


def _old_for_each_new(frames: pd.DataFrame, store: Store, device: str) -> pd.DataFrame:
    """`frames`, with a standpoint for each `new` photograph and its best old match.

    An old photograph gets a row for each time that it is matched. Those rows share a
    `panorama_id`, so that the statistics treat their standpoints as one cluster.
    """
    frames = frames.assign(standpoint=pd.Series(dtype="str"))
    usable = frames[frames["gate"].isna()]
    is_new = usable["new"].to_numpy()
    matches = best_matches(
        photo_files(usable), lambda query: ~is_new & is_new[query], store, device=device
    )
    found = {query: match.index for query, match in matches.items() if match.verified}
    new, old = usable.iloc[list(found)], usable.iloc[list(found.values())]
    names = _names(new)
    nearest = {usable.index[query]: usable.index[match.index] for query, match in matches.items()}
    frames["candidate"] = pd.Series(nearest, dtype=float)
    frames.loc[usable.index, "gate"] = str(Gate.APPEARANCE)
    frames.loc[new.index, "standpoint"] = names
    old = old.assign(standpoint=names, panorama_id=old["path"].map(lambda path: Path(path).name))
    repeated = old.index.duplicated()
    frames.loc[new.index, "gate"] = None
    again = old[repeated].set_axis(len(frames) + np.arange(repeated.sum()))
    return pd.concat([frames.drop(old.index), old[~repeated], again]).sort_index()


def _names(frames: pd.DataFrame) -> list[str]:
    return unique_ids(Path(path).stem for path in frames["path"])
