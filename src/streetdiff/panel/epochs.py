"""The frames of each standpoint sorted into views and epochs, and paired in order of date."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from streetdiff.panel.frames import ATTRIBUTION_COLUMNS, POSED_CAMERA_COLUMNS, is_panorama
from streetdiff.panel.gates import Gate, Gates, heading_gap_deg
from streetdiff.panel.pairs import SIDES, unique_ids
from streetdiff.panel.standpoints import earth_centred_m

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
    distance_m = np.linalg.norm(earth_centred_m(after) - earth_centred_m(before), axis=1)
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
        "distance_m": distance_m.round(2),
        "heading_gap_deg": heading_gap_deg(before["heading"], after["heading"])[flat].round(1),
    }
    of_each_side = {
        f"{name}_{column}": side[column]
        for name, side in zip(SIDES, (before, after), strict=True)
        for column in ("lat", "lon", *POSED_CAMERA_COLUMNS, *ATTRIBUTION_COLUMNS)
        if side[column].notna().any()
    }
    return pd.DataFrame(table | of_each_side, index=chosen.index)
