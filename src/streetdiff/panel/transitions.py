"""Scores arranged as epochs, frame pairs and transitions.

An epoch is a standpoint in one month, and a frame is one view of it. A frame pair is the later
frame minus the earlier, for one view in consecutive epochs that have scores. A transition is the
mean of a step's frame pairs. Standpoints are numbered in the order of their names, and months
from January of the year 0.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from streetdiff.imagery.pixels import STATISTICS
from streetdiff.panel.frames import is_labelled
from streetdiff.panel.scores import FLIPPED, SCALE, Scale, Scores
from streetdiff.panel.tables import Table
from streetdiff.wording import decimals_to_show

NO_CITY = "(no city)"
NO_GROUP = "(blank)"

# Wide enough for the wander of a vehicle's compass, and narrow enough to keep apart views that
# were rendered every 30°.
VIEW_SPAN_DEG = 25


class Role(StrEnum):
    CONTROL = "control"
    CHANGE = "change"
    NEITHER = "neither"
    UNLABELLED = "unlabelled"


@dataclass(frozen=True)
class Scored:
    """Two tables on one index, kept apart so that a dimension may have any name."""

    about: pd.DataFrame
    scores: pd.DataFrame

    def __len__(self) -> int:
        return len(self.about)

    def where(self, keep: pd.Series) -> "Scored":
        return Scored(self.about[keep], self.scores[keep])

    def having(self, *roles: Role) -> "Scored":
        return self.where(self.about["role"].isin(roles))

    def on(self, dimensions: Iterable[str]) -> "Scored":
        return Scored(self.about, self.scores[list(dimensions)])

    def averaged(self) -> "Scored":
        """With one column, "overall", that is the mean of the dimensions."""
        return Scored(self.about, self.scores.mean(axis=1).to_frame("overall"))


@dataclass(frozen=True)
class Panel:
    """Scores here are flipped where need be, so that higher is better."""

    standpoints: pd.DataFrame
    """name, city, cluster, role, lat, lon, group, epochs and views, by standpoint number."""
    frames: Scored
    """About: standpoint, month, view, epoch (its rank at the standpoint), city, cluster, role,
    and any image statistics."""
    pairs: Scored
    """About: what transitions have, and view, before and after (row numbers in `frames`)."""
    transitions: Scored
    """About: standpoint, earlier, later, interval_years, city, cluster and role."""
    labelled: bool
    scales: Mapping[str, Scale]
    covariates: pd.DataFrame
    """Numbers on the index of `frames`, with a column of 0 and 1 for each category but one."""

    @property
    def dimensions(self) -> list[str]:
        return list(self.frames.scores.columns)

    @property
    def baseline(self) -> Role:
        """The role of what measures the noise."""
        return Role.CONTROL if self.labelled else Role.UNLABELLED

    @property
    def points(self) -> pd.Series:
        """One point of the ten-point scale, in each dimension's units."""
        widths = {name: high - low for name, (low, high) in self.scales.items()}
        return pd.Series(widths, dtype=float) / (SCALE[1] - SCALE[0])

    def on_one_scale(self, dimensions: Iterable[str]) -> list[str]:
        """Those that can be averaged: the ones from 0 to 10, or else on the commonest scale."""
        scales = {name: self.scales[name] for name in dimensions}
        counts = Counter(scales.values())
        chosen = SCALE if SCALE in counts else max(counts, key=counts.__getitem__, default=None)
        return [name for name, scale in scales.items() if scale == chosen]

    @property
    def averaged(self) -> list[str]:
        """The dimensions that overall figures average."""
        return self.on_one_scale(self.dimensions)

    @property
    def scale(self) -> Scale:
        """That of the overall figures."""
        return self.scales[self.averaged[0]]

    @property
    def point(self) -> float:
        """One point of the ten-point scale, in the units of the overall figures."""
        return float(self.points[self.averaged[0]])

    def decimals(self, dimension: str | None = None) -> int:
        """To print a dimension, or else an overall figure, to about a hundredth of a point."""
        point = self.points[dimension] if dimension else self.point
        return max(2, 2 - round(math.log10(point)))

    def printed(self, value: float) -> str:
        """An overall figure, with enough digits for its scale."""
        return f"{value:.{decimals_to_show(abs(value), self.decimals())}f}"


def build_panel(scores: Scores) -> Panel:
    table = scores.table
    rows = scores.credible_rows.dropna(subset="standpoint")
    numbers, names = pd.factorize(rows["standpoint"], sort=True)
    keys = pd.DataFrame({"standpoint": numbers, "month": month_number(rows["date"])})
    labels = rows["change_point"].astype(float) if is_labelled(table.name, rows) else None
    standpoints = pd.DataFrame(
        {
            "name": names,
            "city": _one_per_standpoint(table, rows, keys, "city", NO_CITY),
            "group": _one_per_standpoint(table, rows, keys, scores.by, NO_GROUP),
            "cluster": _clusters(rows, keys, len(names)),
            "role": Role.UNLABELLED if labels is None else _roles(labels, keys),
        }
    ).astype({"role": pd.CategoricalDtype([role.value for role in Role])})
    positions = rows.reindex(columns=["lat", "lon"]).groupby(keys["standpoint"]).first()
    standpoints = standpoints.join(positions)

    used = ~rows.index.isin(scores.excluded.index)
    frames, covariates = _frames(scores, rows[used], keys[used].astype(int), standpoints)
    seen = frames.about.groupby("standpoint").agg(
        epochs=("month", "nunique"), views=("view", "nunique")
    )
    pairs = _pairs(frames, labels, keys)
    return Panel(
        standpoints.join(seen, how="inner"),
        frames,
        pairs,
        _transitions(pairs),
        labels is not None,
        scores.scales,
        covariates,
    )


def month_number(dates: pd.Series) -> pd.Series:
    return dates.dt.year * 12 + dates.dt.month - 1


def month_start(months: pd.Series) -> pd.Series:
    """Month numbers as dates."""
    since_1970 = (months.to_numpy() - 1970 * 12).astype("datetime64[M]")
    return pd.Series(since_1970.astype("datetime64[s]"), months.index)


def _roles(labels: pd.Series, keys: pd.DataFrame) -> pd.Series:
    """A control is never labelled 1, and is labelled 0 at every visit after its first."""
    visits = labels.groupby([keys["standpoint"], keys["month"]]).max()
    revisit = visits.index.get_level_values("standpoint").duplicated()
    unknown = (visits.isna() & revisit).groupby("standpoint").any()
    changed = labels.groupby(keys["standpoint"]).max() == 1
    roles = pd.Series(Role.CONTROL.value, changed.index)
    roles[unknown.reindex(roles.index, fill_value=True)] = Role.NEITHER.value
    return roles.mask(changed, Role.CHANGE.value)


def _one_per_standpoint(
    table: Table, rows: pd.DataFrame, keys: pd.DataFrame, column: str | None, blank: str
) -> pd.Series:
    values = rows[column] if column in rows else pd.Series(index=rows.index, dtype="str")
    values = values.astype("str").mask(values.isna()).astype("category")
    grouped = values.groupby(keys["standpoint"])
    usual = grouped.transform("first")
    if (differs := values.notna() & (values != usual)).any():
        row = differs.idxmax()
        raise table.error(
            row,
            str(column),
            f'standpoint "{rows["standpoint"][row]}" has "{values[row]}" here and "{usual[row]}" '
            "above. Give a standpoint one value, and different places different names.",
        )
    return grouped.first().astype("str").fillna(blank).astype("category")


def _clusters(rows: pd.DataFrame, keys: pd.DataFrame, count: int) -> np.ndarray:
    """Standpoints that share a panorama are one cluster."""
    if "panorama_id" not in rows:
        return np.arange(count)
    standpoint = keys["standpoint"][rows["panorama_id"].notna()]
    first = standpoint.groupby(rows["panorama_id"].dropna()).transform("first")
    links = coo_array((np.ones(len(first)), (standpoint, first)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1])


def _views(rows: pd.DataFrame, standpoint: pd.Series) -> pd.Series:
    """The view's own name or, failing that, the first of a run of nearby headings."""
    given = rows.reindex(columns=["view", "heading"])
    views = given["view"].astype("str").mask(given["view"].isna())
    aimed = views.isna() & given["heading"].notna()
    if aimed.any():
        anchors = _anchor_headings(standpoint[aimed], given["heading"][aimed] % 360)
        views = views.fillna(anchors.astype("category").cat.rename_categories(str).astype("str"))
    return views.fillna("").astype("category")


def _anchor_headings(standpoint: pd.Series, heading: pd.Series) -> pd.Series:
    asked = pd.DataFrame({"standpoint": standpoint, "heading": heading})
    seen = asked.drop_duplicates().sort_values(["standpoint", "heading"], ignore_index=True)
    around = seen.groupby("standpoint")["heading"]
    gap = around.diff().fillna(seen["heading"] + 360 - around.transform("last"))
    # Going round from the widest gap keeps 359° and 1° together.
    start = seen["heading"][gap.groupby(seen["standpoint"]).transform("idxmax")].to_numpy()
    seen = seen.assign(turn=(seen["heading"] - start) % 360).sort_values(["standpoint", "turn"])
    anchors = []
    place, anchor = -1, 0.0
    for at, degrees in zip(seen["standpoint"].tolist(), seen["heading"].tolist(), strict=True):
        if at != place or (degrees - anchor) % 360 > VIEW_SPAN_DEG:
            place, anchor = at, degrees
        anchors.append(anchor)
    return asked.merge(seen.assign(anchor=anchors), how="left")["anchor"].set_axis(asked.index)


def _frames(
    scores: Scores, rows: pd.DataFrame, keys: pd.DataFrame, standpoints: pd.DataFrame
) -> tuple[Scored, pd.DataFrame]:
    statistics = [name for name in STATISTICS if name in rows and rows[name].notna().any()]
    frame = [keys["standpoint"], keys["month"], _views(rows, keys["standpoint"]).rename("view")]
    means = rows[[*scores.dimensions, *statistics]].groupby(frame, observed=True).mean()
    about = means[statistics].reset_index()
    about["epoch"] = about.groupby("standpoint")["month"].rank(method="dense").astype(int)
    values = means[list(scores.dimensions)].reset_index(drop=True)
    for name in values.columns.intersection(FLIPPED):
        values[name] = sum(scores.scales[name]) - values[name]
    about = about.join(standpoints[["city", "cluster", "role"]], on="standpoint")
    if not scores.covariates:
        return Scored(about, values), pd.DataFrame(index=about.index)
    columns = [_as_numbers(rows[name]) for name in scores.covariates]
    covariates = pd.concat(columns, axis=1, ignore_index=True).groupby(frame, observed=True).mean()
    return Scored(about, values), covariates.reset_index(drop=True)


def _as_numbers(covariate: pd.Series) -> pd.DataFrame:
    if pd.api.types.is_numeric_dtype(covariate):
        return covariate.to_frame()
    indicators = pd.get_dummies(covariate, dtype=float, drop_first=covariate.nunique() > 1)
    return indicators.mask(covariate.isna(), axis=0)


def _pairs(frames: Scored, labels: pd.Series | None, keys: pd.DataFrame) -> Scored:
    index = frames.about[["standpoint", "view", "epoch"]]
    links = (
        index.assign(epoch=index["epoch"] + 1)
        .reset_index(names="before")
        .merge(index.reset_index(names="after"))
    )
    before, after = links["before"].to_numpy(), links["after"].to_numpy()
    about = frames.about.loc[after, ["standpoint", "view", "city", "cluster", "role"]]
    months = frames.about["month"].to_numpy()
    about = about.reset_index(drop=True).assign(
        before=before,
        after=after,
        earlier=months[before],
        later=months[after],
        interval_years=(months[after] - months[before]) / 12,
    )
    if labels is not None:
        # Lost visits are still among the labels, so the step that spans one takes its label.
        per_visit = (labels == 1).groupby([keys["standpoint"], keys["month"]]).any()
        so_far = per_visit.groupby("standpoint").cumsum().rename("changes")
        changes = frames.about.join(so_far, on=["standpoint", "month"])["changes"].to_numpy()
        quiet = (about["role"] == Role.CHANGE) & (changes[after] == changes[before])
        about.loc[quiet, "role"] = Role.NEITHER.value
    values = frames.scores.to_numpy()
    return Scored(
        about, pd.DataFrame(values[after] - values[before], columns=frames.scores.columns)
    )


def _transitions(pairs: Scored) -> Scored:
    step = pairs.about.groupby(["standpoint", "later"]).ngroup()
    about = pairs.about.drop(columns=["view", "before", "after"]).groupby(step).first()
    return Scored(about, pairs.scores.groupby(step).mean())
