"""Which standpoints were treated and when: from a layer and its dates, or from changes seen."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd
import shapely

from streetdiff.errors import InputError
from streetdiff.panel.cells import CellError, as_dates, as_text, as_values
from streetdiff.panel.layers import Layer, reached
from streetdiff.panel.scores import Scores, column_named
from streetdiff.panel.transitions import month_number
from streetdiff.wording import count

FEATURE, STANDPOINT = "feature", "standpoint"
"""The levels of clustering that name no column."""
MAPPED = "first_mapped"
"""The column in which `fetch osm` dates each feature."""

_RING_NOTE = "Left out for spillover, having come within {:g} m of a treatment untreated: {}."
_YEAR = r"\d{4}(?:\.0)?"
# 0 is that of did and csdid, 10000 that of fixest, and the rest are databases' and people's.
_NEVER = (
    r"(?:0+|[2-9]999|10000|99999+)(?:\.0)?|[2-9]999[-/]\d\d.*|.*[-/.][2-9]999|\+?inf(?:inity)?|∞|"
    r"no|false|control|untreated|planned|proposed|"
    r"(?:never|not)(?:[ _-]?(?:yet|treated|built|open(?:ed)?))*"
)


def label_intervention(
    scores: Scores,
    layer: Layer,
    since: str | date,
    *,
    buffer_m: float = 0,
    ring_m: float = 0,
    cluster: str | None = None,
    day_first: bool | None = None,
) -> Scores:
    """Date each standpoint's treatment by the first feature to reach it, and replace the labels.

    The table gains `treated_since` and `treated_by`, between which the change came, and
    `treated_feature`. It also gains the layer's column `cluster`, unless it has its own. A
    standpoint that is first within `ring_m` of a feature's reach, and not in it, is left out.
    """
    table, rows = scores.table, scores.credible_rows
    if not {"lat", "lon"} <= set(rows):
        raise InputError(f"{table.name} needs the columns lat and lon for --treated.")
    features, dated_by = _dates(layer, since, day_first)
    if not buffer_m and not (layer.is_polygon | features["never"]).all():
        raise InputError(
            f"{layer.table.name} holds points or lines, which have no inside. "
            "Say how many metres they reach with --buffer, such as --buffer 50."
        )
    features["treated_feature"] = layer.feature_names()
    from_layer = cluster and cluster not in (FEATURE, STANDPOINT) and layer.table.header(cluster)
    if cluster and from_layer and not column_named(table, cluster):
        features[cluster] = as_text(layer.table.rows[from_layer])

    standpoint = rows["standpoint"]
    positions = rows[["lon", "lat"]].groupby(standpoint).first()
    near = reached(layer.shapes, positions, buffer_m).join(features, on="feature")
    if near.empty:
        where = f"within {buffer_m:g} m of" if buffer_m else "inside"
        raise InputError(
            f"No standpoint of {table.name} lies {where} {layer.table.name}. "
            "GeoJSON gives longitude first, then latitude."
        )
    # A feature with no date may have come first, so it leaves the standpoint's date unknown.
    near = near.sort_values(
        ["never", "treated_since", "distance_m", "feature"], na_position="first"
    )
    first = near.drop_duplicates("point").set_index("point")[features.columns]
    added = first.drop(columns="never").reindex(standpoint).set_axis(rows.index)

    undated = first.index[first["treated_since"].isna() & ~first["never"]]
    unplaced = positions.index[positions.isna().any(axis=1)]
    wanted = f"{layer.table.name} was visited both before and after {dated_by}"
    labels = _labels(rows, added["treated_since"], wanted)
    added["change_point"] = labels.mask(standpoint.isin(undated.union(unplaced)))
    built = features["treated_since"][~features["never"]]
    own = first["treated_since"].reindex(positions.index)
    ringed = (
        _in_ring(layer.shapes[built.index], built, positions, own, buffer_m + ring_m)
        if ring_m
        else []
    )
    added = added.mask(standpoint.isin(ringed), axis=0)
    rows = pd.concat([table.rows.drop(columns=added.columns, errors="ignore"), added], axis=1)

    reach = f", widened by {buffer_m:g} m," if buffer_m else ""
    replaced = ", in place of the table's own" * ("change_point" in table.rows)
    notes = {
        f"Labels come from {layer.name}{reach} and {dated_by}{replaced}.": True,
        f"Read as never treated, so that their streets are controls: "
        f"{count(features['never'].sum(), 'feature')}.": features["never"].any(),
        f"Neither treated nor control: {count(len(undated), 'standpoint')} at a feature with no "
        f"date, and {len(unplaced):,} with no position.": len(undated) + len(unplaced),
        _RING_NOTE.format(ring_m, count(len(ringed), "standpoint")): ring_m,
        "Where a date is only a year, visits in that year are left out of the effect.": (
            rows["treated_by"] > rows["treated_since"]
        ).any(),
        "These dates say when a feature was mapped in OpenStreetMap, which is not when it was "
        "built. Late mapping shrinks the effect and can look like a pre-trend.": MAPPED in dated_by,
    }
    said = (*scores.notes, *(text for text, applies in notes.items() if applies))
    return replace(scores, table=replace(table, rows=rows), notes=said)


def _dates(layer: Layer, since: str | date, day_first: bool | None) -> tuple[pd.DataFrame, str]:
    """Each feature's `treated_since`, `treated_by` and `never`, and their source in words."""
    attributes = layer.table.rows
    column = layer.table.header(since) if isinstance(since, str) else None
    text = as_values(attributes[column] if column else pd.Series(str(since), attributes.index))
    never = text.str.fullmatch(_NEVER, case=False, na=False)
    text = text.mask(never)
    only_year = text.str.fullmatch(_YEAR, na=False)
    try:
        start = as_dates(text.mask(only_year, text.str[:4] + "-01"), day_first)
    except CellError as error:
        if column:
            advice = 'Write "never" for a feature that was not built, or leave it blank if unknown.'
            problem = f"{error} {advice}"
            raise layer.table.error(error.row, column, problem) from None
        raise InputError(
            f"--since: {error} Or name a column of {layer.name}, "
            f"which has: {', '.join(attributes)[:300] or 'none'}."
        ) from None
    if start.isna().all():
        what = f"the column {column} holds no date" if column else f'"{since}" is not a usable date'
        raise InputError(f"--since: {what}. Write it as 2019-03-04.")
    end = start.mask(only_year, start + pd.DateOffset(years=1))
    dated_by = f"the dates in its column {column}" if column else f"the date {start.min():%Y-%m-%d}"
    return pd.DataFrame({"treated_since": start, "treated_by": end, "never": never}), dated_by


def _labels(rows: pd.DataFrame, since: pd.Series, wanted: str) -> pd.Series:
    """True on a treated standpoint's first visit from its date on."""
    dates, standpoint = rows["date"], rows["standpoint"]
    first_visit = dates.groupby(standpoint).transform("min")
    first_after = dates.where(dates >= since).groupby(standpoint).transform("min")
    if not (first_after > first_visit).any():
        raise InputError(f"No standpoint inside {wanted}.")
    # A label on the first visit spans no transition, but keeps a treated standpoint that has no
    # later visit out of the controls.
    labels = since.notna() & (dates == first_after.fillna(first_visit))
    return labels.astype("boolean")


def dated_features(layer: Layer, since: str | date, day_first: bool | None) -> pd.DataFrame:
    """By name, each feature's `geometry` and the date `since` that it was read with."""
    dates, _ = _dates(layer, since, day_first)
    start = dates["treated_since"]
    written = start.dt.strftime("%Y-%m-%d").mask(
        dates["treated_by"] > start, start.dt.strftime("%Y")
    )
    table = pd.DataFrame({"since": written.mask(dates["never"], "never"), "geometry": layer.shapes})
    return table.set_axis(layer.feature_names())


def label_events(scores: Scores, *, ring_m: float = 0) -> Scores:
    """Take each standpoint's first `change_point` as its treatment, from that visit on."""
    table, rows = scores.table, scores.credible_rows
    labels = rows.reindex(columns=["change_point"])["change_point"].astype("boolean")
    standpoint = rows["standpoint"]
    own = rows["date"].where(labels.fillna(False)).groupby(standpoint).min()
    if own.isna().all():
        raise InputError(f"--events: no standpoint of {table.name} has such a change.")
    since = standpoint.map(own)
    added = pd.DataFrame({"change_point": labels, "treated_since": since, "treated_by": since})
    notes = []
    if ring_m:
        positions = rows.reindex(columns=["lon", "lat"]).groupby(standpoint).first()
        if positions.dropna().empty:
            raise InputError(f"{table.name} needs the columns lat and lon for --ring.")
        changed = positions[own.notna()].dropna()
        points = pd.Series(shapely.points(changed.to_numpy(float)), changed.index)
        ringed = _in_ring(points, own, positions, own, ring_m)
        added = added.mask(standpoint.isin(ringed), axis=0)
        notes.append(_RING_NOTE.format(ring_m, count(len(ringed), "standpoint")))
    rows = table.rows.drop(columns="treated_feature", errors="ignore").assign(**added)
    return replace(scores, table=replace(table, rows=rows), notes=(*scores.notes, *notes))


def _in_ring(
    shapes: pd.Series, dates: pd.Series, positions: pd.DataFrame, own: pd.Series, reach_m: float
) -> list[str]:
    """The standpoints within `reach_m` of a shape that may have come before their `own` date."""
    near = reached(shapes, positions, reach_m)
    in_time = near["feature"].map(dates) >= near["point"].map(own)
    return list(near["point"][~in_time].unique())


@dataclass(frozen=True)
class Treatment:
    standpoints: pd.DataFrame
    """By standpoint number: the first month that may be treated (`start`), the first that surely
    is (`settled`), both blank where never, and the `feature` and `group` that it may cluster by."""
    cluster: str | None
    """FEATURE, STANDPOINT or the name of the column behind `group`. None leaves the choice open."""


def treatment_of(scores: Scores, names: pd.Series, cluster: str | None = None) -> Treatment | None:
    """The treatment of the standpoints `names`, if the table dates one."""
    rows = scores.credible_rows
    if "treated_since" not in rows or rows["treated_since"].isna().all():
        if cluster:
            raise InputError("--cluster applies to an effect, so it needs --treated.")
        return None
    group = column_named(scores.table, cluster) if cluster else None
    if cluster and cluster not in (FEATURE, STANDPOINT) and group is None:
        raise InputError(
            f"--cluster {cluster}: give {FEATURE}, {STANDPOINT}, or a column of the table or layer."
        )
    since = rows["treated_since"]
    by = rows["treated_by"].fillna(since) if "treated_by" in rows else since

    def first_month_from(moment: pd.Series) -> pd.Series:
        """A month that was visited before `moment`, and not after it, is still a month before."""
        month = month_number(moment)
        then = rows["date"].where(month_number(rows["date"]) == month)
        return month + (then.groupby(rows["standpoint"]).transform("max") < moment)

    about = pd.DataFrame(
        {
            "start": first_month_from(since),
            "settled": first_month_from(by),
            "feature": rows.get("treated_feature", np.nan),
            "group": rows[group] if group else np.nan,
        }
    )
    per_standpoint = about.groupby(rows["standpoint"]).first()
    return Treatment(per_standpoint.reindex(names).set_axis(names.index), cluster)
