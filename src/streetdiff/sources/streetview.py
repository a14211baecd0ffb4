"""Google's Street View Static API, asked by panorama id, and published lists of such ids."""

import base64
import binascii
import hmac
import io
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from typing import Any, Self
from urllib.parse import urlencode

import httpx
import numpy as np
import pandas as pd
from PIL import Image

from streetdiff.engine.http import PassingError, ThrottledError
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Stage, content_key
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.panel.tables import LAT, LON, Column, Table, TableSource, header_key, read_table
from streetdiff.sources import web
from streetdiff.sources.search import Sieve
from streetdiff.sources.web import Reply, Wanted, file_stem, read_photograph

KEY_VARIABLE = "GOOGLE_MAPS_API_KEY"
SIGNING_VARIABLE = "GOOGLE_MAPS_SIGNING_SECRET"
API_URL = "https://maps.googleapis.com"
PER_MINUTE = 30_000

SIDE_PX = 640
"""The most that the API gives."""
HFOV_DEG = 90
FIRST_YEAR = 2007

LICENCE = "Google Maps Platform Terms of Service"
TERMS_NOTICE = (
    "Google's terms let you keep panorama ids, but restrict storing Street View imagery, deriving "
    "data from it, and testing models on it. Check that your agreement covers your use: "
    "https://cloud.google.com/maps-platform/terms"
)

_PATH = "/maps/api/streetview"
_PLACEHOLDER_RGB = (228, 227, 223)
_PLACEHOLDER_SHARE = 0.9  # Google's sample is 97% that grey. The rest is its lettering.


@dataclass(frozen=True)
class Panorama:
    """What the metadata endpoint said of an id on the day that it was `checked`."""

    checked: date
    found: bool
    year: int | None = None
    month: int | None = None
    lat: float | None = None
    lon: float | None = None
    credit: str | None = None


@dataclass(frozen=True)
class StreetView:
    service: web.Service
    signing_key: bytes = field(default=b"", repr=False)

    @classmethod
    def at(cls, base_url: str | None) -> Self:
        # Takes the host alone, or the image endpoint's whole address.
        url = web.base_url(base_url or API_URL).removesuffix(_PATH)
        key = web.secret_from(KEY_VARIABLE, needed="a key for the Street View Static API")
        try:
            signing_key = base64.urlsafe_b64decode(web.secret_from(SIGNING_VARIABLE))
        except binascii.Error:
            raise InputError(f"{SIGNING_VARIABLE} is not URL-safe base64. Copy it again.") from None
        return cls(web.Service("Street View", PER_MINUTE, url, key), signing_key)

    def check(self, panorama_id: str) -> Panorama:
        path = self._signed(f"{_PATH}/metadata", urlencode({"pano": panorama_id}))
        reply = self.service.get(path, _read_metadata)
        today = datetime.now(UTC).date()
        # Another panorama's id would mean another capture, which the index's label is not about.
        if reply.status != "OK" or reply.pano_id not in (None, panorama_id):
            return Panorama(today, found=False)
        dated = re.match(r"(\d{4})(?:-(0[1-9]|1[0-2]))?\b", reply.date or "")
        if dated and not FIRST_YEAR <= int(dated[1]) <= today.year:
            dated = None
        place = reply.location or _Location()
        return Panorama(
            today,
            found=True,
            year=int(dated[1]) if dated else None,
            month=int(dated[2]) if dated and dated[2] else None,
            lat=place.lat,
            lon=place.lng,
            credit=reply.copyright,
        )

    def photograph(self, wanted: Wanted) -> bytes:
        return self.service.get(self._signed(_PATH, wanted.address), _read_view)

    def _signed(self, path: str, query: str) -> str:
        request = f"{path}?{query}&{urlencode({'key': self.service.secret})}"
        if not self.signing_key:
            return request
        as_sent = httpx.URL(self.service.url + request).raw_path
        signature = base64.urlsafe_b64encode(hmac.digest(self.signing_key, as_sent, "sha1"))
        return f"{request}&signature={signature.decode()}"


def view(panorama_id: str, heading_deg: float) -> Wanted:
    """A level, square view from a panorama."""
    query = {
        "pano": panorama_id,
        "size": f"{SIDE_PX}x{SIDE_PX}",
        "heading": f"{heading_deg:g}",
        "fov": HFOV_DEG,
        "pitch": 0,
        "return_error_code": "true",
    }
    path = f"images/{file_stem(panorama_id)}_{heading_deg:g}.jpg"
    return Wanted(panorama_id, path, urlencode(query))


@dataclass(frozen=True)
class Check(Stage[str, Panorama]):
    street_view: StreetView

    title = "Checking panorama ids"
    value_type = Panorama
    threads = web.THREADS

    def key(self, item: str) -> str:
        return content_key("street view metadata", self.street_view.service.url, item)

    def __call__(self, item: str) -> Panorama:
        return self.street_view.check(item)


class _Location(Reply):
    lat: float | None = None
    lng: float | None = None


class _Metadata(Reply):
    status: str | None = None
    error_message: str | None = None
    pano_id: str | None = None
    date: str | None = None
    location: _Location | None = None
    copyright: str | None = None


def _read_metadata(reply: httpx.Response) -> _Metadata:
    """Failures come with HTTP 200 too."""
    metadata = _Metadata.model_validate(web.json_object(reply))
    message = (metadata.error_message or metadata.status or reply.reason_phrase).rstrip(".")
    if metadata.status == "REQUEST_DENIED" or reply.status_code == httpx.codes.FORBIDDEN:
        raise _denied(message)
    match metadata.status:
        case "OK" | "ZERO_RESULTS" | "NOT_FOUND":
            return metadata
        case "OVER_QUERY_LIMIT":
            raise ThrottledError(f"the key is over its quota ({message}).")
        case "INVALID_REQUEST":
            raise ItemError(f"the id was refused as malformed ({message}).")
        case None if not reply.is_success:
            raise web.refusal(reply)
    raise PassingError(f"it could not answer ({metadata.status or 'no status'}).")


def _read_view(reply: httpx.Response) -> bytes:
    if reply.status_code == httpx.codes.FORBIDDEN:
        raise _denied("HTTP 403")
    content = read_photograph(reply)
    with Image.open(io.BytesIO(content)) as image:
        offset = np.abs(np.asarray(image.convert("RGB"), int) - _PLACEHOLDER_RGB).max(axis=2)
    if (offset <= 2).mean() > _PLACEHOLDER_SHARE:
        raise web.GoneError("it sent the grey picture that stands for no imagery.")
    return content


def _denied(message: str) -> RunStoppedError:
    return RunStoppedError(
        f"the request was denied ({message}). Check {KEY_VARIABLE}, that its project has the "
        f"Street View Static API and quota left, and {SIGNING_VARIABLE} if it needs signatures."
    )


# An index of panorama ids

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
        Column("heading", "number", bounds=(-360, 720)),
    )
}


def read_index(
    source: TableSource,
    *,
    headers: Mapping[str, str],
    date_format: str | None,
    day_first: bool | None,
    change_labels: Collection[str],
    encoding: str | None = None,
) -> pd.DataFrame:
    """A row per visit, with the COLUMNS other than the year and month.

    `headers` says what the index calls a column, where that is none of its usual names. Headings
    are read only if it names their column, since each other view is billed anew.
    """
    columns = dict(COLUMNS)
    if date_format:
        columns["date"] = replace(columns["date"], kind="text", required=True)
    if change_labels:
        columns["change_point"] = replace(columns["change_point"], kind="text", required=True)
    columns = _under_headers(columns, headers)
    unasked = None if "heading" in headers else columns.pop("heading", None)
    table = read_table(source, list(columns.values()), day_first=day_first, encoding=encoding)
    if unasked and (found := [name for name in table.rows if header_key(name) == "heading"]):
        notice(
            f"The index's own headings are not used. For them, pass --column heading={found[0]}."
        )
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
    rows["heading"] = rows["heading"].round(2) % 360
    unused = ["year", "month", *([] if "heading" in headers else ["heading"])]
    return _without_repeats(rows.drop(columns=unused))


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


def views_of(visits: pd.DataFrame, headings: Sequence[float], sieve: Sieve) -> pd.DataFrame:
    """A row for each photograph to download, under the index of its visit."""
    rows = visits[visits["found"].notna()].assign(source_id=visits["panorama_id"])
    rows = sieve.keep(rows, rows["panorama_id"].notna(), "no id")
    rows = sieve.keep(rows, rows["found"].astype(bool), "the id no longer resolves")
    rows = sieve.keep(rows, rows["date"].notna(), "no believable date")
    placed = rows["standpoint"].notna() | (rows["lat"].notna() & rows["lon"].notna())
    rows = sieve.keep(rows, placed, "no position")
    distinct = sorted({float(heading) % 360 for heading in headings})
    aimed = rows.reindex(columns=["heading"])["heading"].notna()
    rows = pd.concat([rows[aimed], *(rows[~aimed].assign(heading=each) for each in distinct)])
    wanted = [*map(view, rows["panorama_id"], rows["heading"])]
    return rows.assign(
        address=[item.address for item in wanted],
        path=[item.path for item in wanted],
        projection="perspective",
        hfov=HFOV_DEG,
        credit=rows["credit"].fillna("© Google"),
        licence=LICENCE,
    ).sort_index(kind="stable")


def with_lost_visits(visits: pd.DataFrame, views: pd.DataFrame) -> pd.DataFrame:
    """The views on disk and, in a labelled index, a row with no path for each visit without any.

    Otherwise a change at a lost visit would vanish, and its standpoint would pass for a control.
    """
    lost = visits[~visits.index.isin(views.index) & visits["change_point"].notna().any()]
    return pd.concat([views, lost.drop(columns="credit")]).sort_index(kind="stable")


def survival(visits: pd.DataFrame) -> dict[str, Any]:
    """How many of the ids that were checked still resolve, and what that leaves of the panel."""
    checked = visits.dropna(subset=["panorama_id", "found"])
    alive = checked[checked["found"]]
    ids, surviving = checked["panorama_id"].nunique(), alive["panorama_id"].nunique()
    months = alive["date"].dt.to_period("M").groupby(alive["standpoint"]).nunique()
    named = visits["standpoint"].notna().any()
    return {
        "panoramas": ids,
        "surviving": surviving,
        "survival": surviving / ids if ids else None,
        "redated": alive.loc[alive["redated"], "panorama_id"].nunique(),
        "standpoints": visits["standpoint"].nunique() if named else None,
        "standpoints_with_two_visits": int((months > 1).sum()) if named else None,
    }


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
    """A view counts once at a standpoint, as a change point if any of its rows says so."""
    labels_first = rows.sort_values("change_point", ascending=False, kind="stable")
    repeated = labels_first.filter(["standpoint", "panorama_id", "heading"]).duplicated()
    return labels_first[~repeated | labels_first["panorama_id"].isna()].sort_index()
