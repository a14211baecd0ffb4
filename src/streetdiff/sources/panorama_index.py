"""A published list of Street View panoramas, such as CityPulse's, and what is left of it today."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.panel.tables import LAT, LON, Column, Table, TableSource, header_key, read_table
from streetdiff.sources.streetview import Panorama

COLUMNS = {
    column.name: column
    for column in (
        Column("panorama_id", aliases=("pano_id", "pano", "panorama"), required=True),
        Column("date", "date", aliases=("time", "capture_date")),
        Column("year", "number", bounds=(1900, 2100)),
        Column("month", "number", bounds=(1, 12)),
        Column("standpoint", aliases=("seq_index", "location_id", "site")),
        LAT,
        LON,
        Column("city"),
        Column("change_point", "flag"),
    )
}


def read_index(
    source: TableSource,
    *,
    headers: Mapping[str, str],
    date_format: str | None,
    day_first: bool | None,
    change_labels: Collection[str],
) -> pd.DataFrame:
    """A row per visit, with every one of COLUMNS but the year and month.

    `headers` says what the index calls a column, where that is none of its usual names.
    """
    columns = dict(COLUMNS)
    if date_format:
        columns["date"] = replace(columns["date"], kind="text", required=True)
    if change_labels:
        columns["change_point"] = replace(columns["change_point"], kind="text", required=True)
    columns = _under_headers(columns, headers)
    table = read_table(source, list(columns.values()), day_first=day_first)
    rows = table.rows.reindex(columns=[column.name for column in columns.values()])
    rows = rows.set_axis(list(columns), axis=1).reindex(columns=list(COLUMNS))
    if date_format:
        rows["date"] = _dates_as(date_format, table, columns["date"].name)
    if change_labels:
        rows["change_point"] = _labels(change_labels, table, columns["change_point"].name)
    by_month = pd.to_datetime(rows[["year", "month"]].assign(day=1), errors="coerce")
    rows["date"] = pd.to_datetime(rows["date"]).fillna(by_month)
    rows = rows.dropna(subset=["panorama_id", "change_point"], how="all")
    if rows["panorama_id"].isna().all():
        raise InputError(f"{table.name} has no panorama id in any row.")
    if rows["change_point"].notna().any() and (unplaced := _unplaced(rows)).any():
        raise InputError(
            f"{table.name}, row {unplaced.idxmax()}: it has a label, but no standpoint or "
            "position. Name the column that has one, as in --column standpoint=HEADER."
        )
    rows["change_point"] = rows["change_point"].astype("boolean").astype("Int64")
    return _without_repeats(rows.drop(columns=["year", "month"]))


def as_checked(index: pd.DataFrame, panoramas: Mapping[str, Panorama]) -> pd.DataFrame:
    """The index with the endpoint's date and position in place of its own, and `found`.

    `found` is blank where an id could not be checked. `redated` marks the dates that moved.
    """
    columns = ["checked", "found", "year", "month", "lat", "lon", "credit"]
    said = pd.DataFrame(map(vars, panoramas.values()), list(panoramas), columns)
    said = said.reindex(index["panorama_id"]).set_axis(index.index)
    said = said.astype(dict.fromkeys(("year", "month", "lat", "lon"), float))
    listed = index["date"]
    # A year alone confirms the index's month or, failing that, stands for the middle of the year.
    month = said["month"].fillna(listed.dt.month.where(listed.dt.year == said["year"])).fillna(7)
    date = pd.to_datetime(said[["year"]].assign(month=month, day=1), errors="coerce")
    moved = (date.dt.to_period("M") != listed.dt.to_period("M")) & date.notna() & listed.notna()
    return index.assign(
        date=date.fillna(listed),
        index_date=listed,
        redated=moved,
        lat=said["lat"].fillna(index["lat"]),
        lon=said["lon"].fillna(index["lon"]),
        credit=said["credit"],
        checked=said["checked"],
        found=said["found"].astype("boolean").mask(index["panorama_id"].isna(), False),
    )


def _under_headers(columns: Mapping[str, Column], headers: Mapping[str, str]) -> dict[str, Column]:
    """A header that the user has given to one column is not also taken for another."""
    if unknown := [name for name in headers if name not in columns]:
        raise InputError(f"--column {unknown[0]}: choose from {', '.join(columns)}.")
    taken = set(map(header_key, headers.values()))
    if len(taken) < len(headers):
        raise InputError("--column gives the same header twice.")
    named = {}
    for name, column in columns.items():
        free = [each for each in (name, *column.aliases) if header_key(each) not in taken]
        if name in headers:
            named[name] = replace(column, name=headers[name], aliases=(), required=True)
        elif free or column.required:
            first, *others = free or [name]
            named[name] = replace(column, name=first, aliases=tuple(others))
    return named


def _dates_as(date_format: str, table: Table, header: str) -> pd.Series:
    text = table.rows[header]
    try:
        dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    except ValueError as error:
        raise InputError(f"--date-format {date_format}: {error}.") from None
    if (unread := text.notna() & dates.isna()).any():
        row = unread.idxmax()
        raise table.error(row, header, f'"{text[row]}" does not fit --date-format {date_format}.')
    return dates.dt.tz_localize(None)


def _labels(change_labels: Collection[str], table: Table, header: str) -> pd.Series:
    text = table.rows[header].str.casefold()
    changed = text.isin([label.strip().casefold() for label in change_labels])
    if not changed.any():
        raise InputError(
            f"{table.name}: no row of {header} has --change-label {', '.join(change_labels)}. "
            f"It holds: {', '.join(text.dropna().unique()[:10])}."
        )
    return changed.astype("boolean").mask(text.isna())


def _unplaced(rows: pd.DataFrame) -> pd.Series:
    """Labels that would belong nowhere if their panorama were lost."""
    no_position = rows["lat"].isna() | rows["lon"].isna()
    return rows["change_point"].notna() & rows["standpoint"].isna() & no_position


def _without_repeats(rows: pd.DataFrame) -> pd.DataFrame:
    """A panorama counts once at a standpoint, as a change point if any of its rows says so."""
    labels_first = rows.sort_values("change_point", ascending=False, kind="stable")
    repeated = labels_first.duplicated(["standpoint", "panorama_id"])
    return labels_first[~repeated | labels_first["panorama_id"].isna()].sort_index()
