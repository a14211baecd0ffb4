"""Frames grouped into standpoints by position, heading and date."""

import math
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.spatial import KDTree

from streetdiff.panel.frames import is_panorama
from streetdiff.panel.gates import Gate, Gates, heading_gap_deg

EARTH_RADIUS_M = 6_371_008.8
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
