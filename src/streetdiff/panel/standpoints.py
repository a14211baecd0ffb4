"""Frames grouped into standpoints by position, and those of each standpoint paired by date."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from streetdiff.panel.frames import ATTRIBUTION_COLUMNS, POSED_CAMERA_COLUMNS, is_panorama
from streetdiff.panel.gates import (
    Gate,
    Gates,
    apart_m,
    earth_centred_m,
    heading_gap_deg,
)
from streetdiff.panel.pairs import SIDES, unique_ids

CANDIDATES_AT_ONCE = 1_000_000
"""Keeps memory near 200 MB however densely a street was photographed."""
CROWD = 200
"""More photographs than this in a cube of half the distance gate come from a fixed camera or a long
wait. A few then stand in for the rest as candidates, which keeps the time near linear."""

_GATES = (Gate.DISTANCE, Gate.HEADING, Gate.TIME_GAP, Gate.SEASON, Gate.PARTNER)
"""By the number of gates that a photograph's best candidate passed."""


class _Shot(NamedTuple):
    xyz_m: list[float]
    heading_deg: float
    day: float
    month: int
    visit: int


def pair_by_position(frames: pd.DataFrame, gates: Gates) -> pd.DataFrame:
    """Group photographs into standpoints, at which every two visits pass all the gates.

    `frames` needs `lat`, `lon` and `date`, and may have `heading` and `projection`. A panorama,
    or a photograph with no heading, matches any heading.

    The result has the index of `frames`. `gate` is blank for the photographs that are paired,
    which have a `standpoint` and are one per visit and direction. For the others it names the gate
    that removed them, and `candidate` is the index of the photograph that came closest to passing.
    """
    date = pd.to_datetime(frames["date"], utc=True, format="ISO8601").dt.tz_localize(None)
    placed = frames["lat"].notna() & frames["lon"].notna()
    outcome = pd.DataFrame(index=frames.index, columns=["standpoint", "gate", "candidate"])
    outcome.loc[~placed, "gate"] = str(Gate.POSITION)
    outcome.loc[date.isna(), "gate"] = str(Gate.DATE)
    usable = outcome["gate"].isna().to_numpy()
    if usable.any():
        # Sorted, so that the order of the rows cannot change the standpoints.
        rows = frames.assign(date=date, row=np.arange(len(frames)))[usable]
        order = ["date", "lat", "lon", "heading", "path", "source_id"]
        rows = rows.sort_values([name for name in order if name in rows], kind="stable")
        outcome.iloc[rows["row"].to_numpy()] = _Survey(rows, gates).outcome().to_numpy()
    return outcome


class _Survey:
    def __init__(self, frames: pd.DataFrame, gates: Gates) -> None:
        self._frames = frames
        self._gates = gates
        self._xyz_m = earth_centred_m(frames)
        self._tree = KDTree(self._xyz_m)
        heading = frames.reindex(columns=["heading"])["heading"].mask(is_panorama(frames))
        self._heading_deg = heading.to_numpy(float, na_value=np.nan)
        self._day = frames["date"].to_numpy("datetime64[D]").astype(float)
        self._month = frames["date"].to_numpy("datetime64[M]").astype(int)
        self._visit = frames["date"].to_numpy(gates.visit_dtype).astype(int)
        self._crowd = self._crowds()

    def outcome(self) -> pd.DataFrame:
        passed, candidate, cost = self._best_candidates()
        gate = np.array([str(gate) for gate in _GATES], object)[passed]
        standpoint = np.full(len(gate), None)
        # Oldest first, so that a later visit joins the standpoints that there are; then closest.
        order = np.lexsort((cost, self._visit[candidate], self._visit))
        anchors = order[passed[order] == len(_GATES) - 1]
        lat, lon = self._frames["lat"].tolist(), self._frames["lon"].tolist()
        months = np.datetime_as_string(self._month.astype("datetime64[M]"))
        for visits, bursts in self._groups(anchors.tolist()):
            first = visits[0]
            standpoint[visits] = f"{lat[first]:.6f}_{lon[first]:.6f}_{months[first]}"
            gate[visits] = None
            gate[list(bursts)] = str(Gate.BURST)
            candidate[list(bursts)] = list(bursts.values())
        labels = self._frames.index.to_numpy(object)[candidate]
        labels[pd.isna(gate) | (candidate == np.arange(len(gate)))] = None
        return pd.DataFrame({"standpoint": standpoint, "gate": gate, "candidate": labels})

    def _crowds(self) -> NDArray[np.intp]:
        """A number shared by the photographs of a crowd that face one way, and otherwise -1."""
        cubes = pd.DataFrame(self._xyz_m // (self._gates.max_distance_m / 2))
        cube = cubes.groupby(list(cubes)).ngroup()
        sector = self._heading_deg % 360 // max(self._gates.max_heading_deg / 2, 1)
        crowd = cube.groupby([cube, np.nan_to_num(sector, nan=-1)]).ngroup()
        return np.where(np.bincount(cube)[cube] > CROWD, crowd, -1)

    def _stand_ins(self) -> NDArray[np.intp]:
        """All but the crowds, and the first and last of each crowd in each season that counts."""
        kinds = pd.DataFrame({"crowd": self._crowd, "season": self._month % 12})
        kinds = kinds if self._gates.same_season else kinds[["crowd"]]
        between = kinds.duplicated(keep="first") & kinds.duplicated(keep="last")
        return np.flatnonzero((self._crowd < 0) | ~between)

    def _best_candidates(self) -> tuple[NDArray[np.intp], NDArray[np.intp], NDArray[np.float64]]:
        """For each photograph: how many gates its best candidate passes, which it is, how close."""
        count, radius_m = len(self._xyz_m), self._gates.max_distance_m
        passed, cost = np.zeros(count, np.intp), np.zeros(count)
        stand_ins = self._stand_ins()
        tree = self._tree if len(stand_ins) == count else KDTree(self._xyz_m[stand_ins])
        nearest = stand_ins[tree.query(self._xyz_m, k=2)[1].clip(max=len(stand_ins) - 1)]
        candidate = np.where(nearest[:, 0] == np.arange(count), nearest[:, 1], nearest[:, 0])
        by_place = self._tree.indices
        sizes = tree.query_ball_point(self._xyz_m[by_place], radius_m, return_length=True)
        breaks = np.flatnonzero(np.diff(sizes.cumsum() // CANDIDATES_AT_ONCE)) + 1
        for batch in np.split(by_place, breaks):
            near = KDTree(self._xyz_m[batch]).sparse_distance_matrix(
                tree, radius_m, output_type="ndarray"
            )
            near = near[batch[near["i"]] != stand_ins[near["j"]]]
            one, other = batch[near["i"]], stand_ins[near["j"]]
            months_apart = self._month[other] - self._month[one]
            facing = ~self._gates.turned_away(self._heading_deg[one], self._heading_deg[other])
            apart = facing & ~self._gates.too_soon(self._day[other] - self._day[one], months_apart)
            passes = 1 + facing.astype(int) + apart
            passes += apart & ~self._gates.out_of_season(months_apart)
            turn_deg = heading_gap_deg(self._heading_deg[one], self._heading_deg[other])
            costs = self._cost(near["v"], np.nan_to_num(turn_deg))
            # Most gates first, then the earliest visit, then the lowest cost.
            rank = -1e7 * passes + self._visit[other] + costs / (1 + costs)
            lowest = np.full(len(batch), np.inf)
            np.minimum.at(lowest, near["i"], rank)
            best = rank == lowest[near["i"]]
            passed[one[best]], candidate[one[best]] = passes[best], other[best]
            cost[one[best]] = costs[best]
        return passed, candidate, cost

    def _groups(self, anchors: list[int]) -> list[tuple[list[int], dict[int, int]]]:
        """Each standpoint's visits, anchor first, and which visit each burst frame repeats."""
        columns = (self._xyz_m, self._heading_deg, self._day, self._month, self._visit)
        shots = list(map(_Shot, *(column.tolist() for column in columns)))
        free = [True] * len(shots)
        groups, crowds = [], self._crowd.tolist()
        left_alone: set[tuple[int, float]] = set()
        for anchor in anchors:
            alike = crowds[anchor], shots[anchor].day
            if not free[anchor] or alike in left_alone:
                continue
            near = self._tree.query_ball_point(self._xyz_m[anchor], self._gates.max_distance_m)
            others = [index for index in near if free[index] and index != anchor]
            visits, bursts = self._group(anchor, others, shots)
            if len(visits) > 1:
                groups.append((visits, bursts))
                for index in (*visits, *bursts):
                    free[index] = False
            elif crowds[anchor] >= 0:
                left_alone.add(alike)
        return groups

    def _group(
        self, anchor: int, others: list[int], shots: list[_Shot]
    ) -> tuple[list[int], dict[int, int]]:
        centre = shots[anchor]

        def earliest_then_closest(index: int) -> tuple[int, float, int]:
            shot = shots[index]
            turn_deg = heading_gap_deg(shot.heading_deg, centre.heading_deg)
            distance_m = math.dist(shot.xyz_m, centre.xyz_m)
            return shot.visit, self._cost(distance_m, turn_deg if turn_deg > 0 else 0), index

        turned_away = self._gates.turned_away
        facing = (i for i in others if not turned_away(shots[i].heading_deg, centre.heading_deg))
        visits, visit_in_month, bursts = [anchor], {centre.month: anchor}, {}
        for index in sorted(facing, key=earliest_then_closest):
            shot = shots[index]
            repeated = visit_in_month.get(shot.month)
            may_be_new = repeated is None or self._gates.within_month
            if may_be_new and all(self._is_pair(shot, shots[visit]) for visit in reversed(visits)):
                visits.append(index)
                visit_in_month[shot.month] = index
            elif repeated is not None and not turned_away(
                shot.heading_deg, shots[repeated].heading_deg
            ):
                bursts[index] = repeated
        return visits, bursts

    def _is_pair(self, one: _Shot, other: _Shot) -> bool:
        months_apart = other.month - one.month
        return not (
            math.dist(one.xyz_m, other.xyz_m) > self._gates.max_distance_m
            or self._gates.turned_away(one.heading_deg, other.heading_deg)
            or self._gates.too_soon(other.day - one.day, months_apart)
            or self._gates.out_of_season(months_apart)
        )

    def _cost(self, distance_m: Any, turn_deg: Any) -> Any:
        """Distance and turn, each as a share of its gate."""
        gates = self._gates
        return distance_m / gates.max_distance_m + turn_deg / max(gates.max_heading_deg, 1)


# Within a standpoint: views, epochs and pairs

PANORAMA = "panorama"
"""The `view` of a panorama, which takes part in every view of its standpoint."""
UNKNOWN_DIRECTION = "flat"


class _Frame(NamedTuple):
    row: int
    standpoint: str
    month: int
    day: float
    heading_deg: float
    panorama: bool
    named_view: Any


@dataclass
class _Outcome:
    view: dict[int, str] = field(default_factory=dict)
    gate: dict[int, Gate] = field(default_factory=dict)
    pairs: list[tuple[int, int, str]] = field(default_factory=list)


def pair_epochs(frames: pd.DataFrame, gates: Gates) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`frames` with `view` and `gate` brought up to date, and the table of pairs.

    Rows with a `gate` already are left out. A frame keeps a `view` if it is to be scored: so do
    repeats within a month, which are averaged, and the frames of a standpoint that has no pair.
    """
    rows = frames[frames["gate"].isna()].sort_values(["standpoint", "date", "path"])
    columns = (
        rows.index,
        rows["standpoint"],
        rows["date"].to_numpy("datetime64[M]").astype(int),
        rows["date"].to_numpy("datetime64[D]").astype(float),
        rows["heading"].astype(float),
        is_panorama(rows),
        rows["view"].astype(object).where(rows["view"].notna(), None),
    )
    outcome = _Outcome()
    each_frame = map(_Frame, *(column.tolist() for column in columns))
    for _, visits in groupby(each_frame, key=lambda frame: frame.standpoint):
        _pair_standpoint(list(visits), gates, outcome)
    frames = frames.assign(
        view=pd.Series(outcome.view, dtype="str"),
        gate=frames["gate"].fillna(pd.Series(outcome.gate, dtype="str")),
    )
    return frames, _pairs_table(frames, outcome.pairs)


def _pair_standpoint(frames: list[_Frame], gates: Gates, outcome: _Outcome) -> None:
    visits = _spaced(frames, gates, outcome)
    panoramas = [frame for frame in visits if frame.panorama]
    views = _flat_views([frame for frame in visits if not frame.panorama], gates)
    if panoramas:
        views[PANORAMA] = panoramas
    epoch = _epochs(visits, gates)
    # For each view, the frame that stands for each epoch: its first flat one, or else a panorama.
    standing = {
        view: {epoch[frame.day]: frame for frame in reversed(members + panoramas)}
        for view, members in views.items()
    }
    epochs = sorted({start for seen in standing.values() if len(seen) > 1 for start in seen})
    pairs = [
        (seen[earlier].row, seen[later].row, view)
        for view, seen in standing.items()
        for earlier, later in pairwise(epochs)
        if earlier in seen and later in seen
        if view == PANORAMA or not (seen[earlier].panorama and seen[later].panorama)
    ]
    outcome.pairs += pairs
    paired = {row for pair in pairs for row in pair[:2]}
    for view, members in views.items():
        for frame in members:
            seen_again = len(standing[view]) > 1
            if seen_again or frame.panorama or not pairs:
                outcome.view[frame.row] = view
            if frame.row in paired:
                continue
            if standing[view][epoch[frame.day]].row != frame.row:
                outcome.gate[frame.row] = Gate.BURST
            elif not seen_again and epoch[visits[0].day] != epoch[visits[-1].day]:
                outcome.gate[frame.row] = Gate.HEADING
            else:
                outcome.gate[frame.row] = Gate.PARTNER


def _epochs(frames: list[_Frame], gates: Gates) -> dict[float, float]:
    """For each day, the first day of its epoch: a month, or a part of one if the gates ask."""
    months = [
        sorted({frame.day for frame in month})
        for _, month in groupby(frames, key=lambda frame: frame.month)
    ]
    epoch = {}
    for days, following in pairwise([*months, [math.inf]]):
        start = days[0]
        for day in days:
            if gates.within_month and min(day - start, following[0] - day) >= gates.gap_days:
                start = day
            epoch[day] = start
    return epoch


def _spaced(frames: list[_Frame], gates: Gates, outcome: _Outcome) -> list[_Frame]:
    """The frames of the longest run of visits that the time gates allow, if any are set."""
    if gates.min_gap_days is None and not gates.same_season:
        return frames
    firsts = [next(month) for _, month in groupby(frames, key=lambda frame: frame.month)]

    def barred(frame: _Frame, last: _Frame) -> Gate | None:
        months_apart = frame.month - last.month
        if gates.min_gap_days and gates.too_soon(frame.day - last.day, months_apart):
            return Gate.TIME_GAP
        return Gate.SEASON if gates.out_of_season(months_apart) else None

    def run_from(start: int) -> Iterator[_Frame]:
        yield (last := firsts[start])
        for frame in firsts[start + 1 :]:
            if not barred(frame, last):
                yield (last := frame)

    run = max((list(run_from(start)) for start in range(len(firsts))), key=len)
    months = {frame.month for frame in run}
    for frame in frames:
        if frame.month not in months:
            reasons = (barred(frame, kept) for kept in run)
            outcome.gate[frame.row] = next(filter(None, reasons), Gate.PARTNER)
    return [frame for frame in frames if frame.month in months]


def _flat_views(frames: list[_Frame], gates: Gates) -> dict[str, list[_Frame]]:
    """Each frame joins the view whose first frame faces most nearly its way, or starts one."""
    views: dict[str, list[_Frame]] = {}
    founders: dict[str, float] = {}
    for frame in sorted(frames, key=lambda frame: math.isnan(frame.heading_deg)):
        if frame.named_view is not None:
            view = frame.named_view
        elif math.isnan(frame.heading_deg):
            view = next(iter(views)) if len(views) == 1 else UNKNOWN_DIRECTION
        else:
            gaps = [(heading_gap_deg(frame.heading_deg, h), name) for name, h in founders.items()]
            gap_deg, view = min(gaps, default=(np.inf, ""))
            if gap_deg > gates.max_heading_deg:
                view = f"flat_{frame.heading_deg % 360:.0f}"
                founders[view] = frame.heading_deg
        views.setdefault(view, []).append(frame)
    return views


def _pairs_table(frames: pd.DataFrame, pairs: list[tuple[int, int, str]]) -> pd.DataFrame:
    chosen = pd.DataFrame(pairs, columns=[*SIDES, "view"]).astype({"view": "str"})
    before, after = (frames.loc[chosen[side]].reset_index(drop=True) for side in SIDES)
    flat = ~(is_panorama(before) | is_panorama(after))
    several_views = chosen["view"].groupby(after["standpoint"]).transform("nunique") > 1
    names = after["standpoint"].astype("str") + ("_" + chosen["view"]).where(several_views, "")
    days = [side["date"].to_numpy("datetime64[D]") for side in (before, after)]
    months = [day.astype("datetime64[M]") for day in days]
    for day, month in zip(days, months, strict=True):
        dates = np.where(months[0] == months[1], day.astype(str), month.astype(str))
        names += "_" + pd.Series(dates, dtype="str")
    table = {
        "id": unique_ids(names),
        "before": before["path"],
        "after": after["path"],
        "standpoint": after["standpoint"],
        "view": chosen["view"],
        "before_date": before["date"],
        "after_date": after["date"],
        "lat": after["lat"],
        "lon": after["lon"],
        "distance_m": apart_m(before, after).round(2),
        "heading_gap_deg": heading_gap_deg(before["heading"], after["heading"])[flat].round(1),
    }
    of_each_side = {
        f"{name}_{column}": side[column]
        for name, side in zip(SIDES, (before, after), strict=True)
        for column in ("lat", "lon", *POSED_CAMERA_COLUMNS, *ATTRIBUTION_COLUMNS)
        if side[column].notna().any()
    }
    return pd.DataFrame(table | of_each_side, index=chosen.index)
