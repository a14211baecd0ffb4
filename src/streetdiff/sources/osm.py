"""OpenStreetMap's features, and when each was first mapped, from version 2 of the ohsome API."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import httpx
import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from pyarrow import parquet

from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.panel.intervention import MAPPED
from streetdiff.panel.layers import reached
from streetdiff.sources import web
from streetdiff.sources.search import Area

API_URL = "https://api.heigit.org/ohsome-api/v2"
KEY_VARIABLE = "OHSOME_API_KEY"
CREDIT = "© OpenStreetMap contributors, ODbL 1.0"

_PER_MINUTE = 20
"""ohsome publishes no limit, and one fetch makes two requests for each part of its area."""
_COLUMNS = ["osm_type", "osm_id", "edit_timestamp", "tags", "geom"]
_TAGS_KEPT = ["name", "start_date"]
_SAME_LINE_M = 3
"""A line that is drawn again stays about this close. The far side of a street does not."""
_ALONG = (0.1, 0.3, 0.5, 0.7, 0.9)


@dataclass(frozen=True)
class Ohsome:
    service: web.Service

    @classmethod
    def at(cls, base_url: str | None) -> Self:
        key = web.secret_from(KEY_VARIABLE, needed="a free key from account.heigit.org/signup")
        return cls(web.Service("ohsome", _PER_MINUTE, web.base_url(base_url or API_URL), key))

    def features(self, area: Area, osm_filter: str) -> pd.DataFrame:
        """What matches the filter today, with its `geometry` and the day of its first mapping."""
        # The history does not tell a deleted feature from a current one, so both are asked for.
        current = pd.concat(self._versions(area, osm_filter, "latest")).drop_duplicates("osm")
        current = current[shapely.intersects(area.shape, current["geometry"].to_numpy())]
        current = current.sort_values("osm", ignore_index=True)
        if current.empty:
            raise InputError(f"Nothing in that area matches the filter {osm_filter}.")
        history = [current, *self._versions(area, osm_filter, "earliest/latest")]
        dates = first_mapped(current, pd.concat(history, ignore_index=True))
        dated = current.assign(**{MAPPED: dates.dt.strftime("%Y-%m-%d")}, credit=CREDIT)
        return dated[["osm", *_TAGS_KEPT, MAPPED, "credit", "geometry"]]

    def _versions(self, area: Area, osm_filter: str, time: str) -> Iterator[pd.DataFrame]:
        for box in area.boxes():
            aoi = ",".join(f"{edge:.7f}" for edge in box)
            yield self.service.get(
                "/extraction/features.parquet",
                _read,
                params={"aoi": aoi, "filter": osm_filter, "time": time, "clip": "false"},
                headers={"Authorization": self.service.secret},
            )


def _read(reply: httpx.Response) -> pd.DataFrame:
    if reply.status_code in (httpx.codes.UNAUTHORIZED, httpx.codes.FORBIDDEN):
        raise RunStoppedError(f"{web.refusal(reply, _detail(reply))} Check {KEY_VARIABLE}.")
    if reply.status_code in (httpx.codes.BAD_REQUEST, httpx.codes.UNPROCESSABLE_ENTITY):
        raise InputError(f"ohsome refused the filter or the area: {_detail(reply)}")
    if not reply.is_success:
        raise web.refusal(reply, _detail(reply))
    try:
        rows = parquet.read_table(io.BytesIO(reply.content), columns=_COLUMNS).to_pandas()
        geometry = shapely.from_wkb(rows["geom"].to_numpy(object))
    except (pa.ArrowException, OSError, shapely.errors.ShapelyError):
        raise ItemError("its reply is not a whole table of features. Try a smaller area.") from None
    tags = pd.DataFrame([dict(pairs) for pairs in rows["tags"]], columns=_TAGS_KEPT, dtype="str")
    return tags.assign(
        osm=rows["osm_type"].astype("str") + "/" + rows["osm_id"].astype("str"),
        edited=pd.to_datetime(rows["edit_timestamp"], utc=True).dt.tz_localize(None),
        geometry=geometry,
    )


def _detail(reply: httpx.Response) -> str:
    body = web.json_object(reply)
    detail = body.get("detail") or body.get("error") or ""
    if isinstance(detail, list):
        return "; ".join(str(one.get("msg", "")) for one in detail if isinstance(one, dict))
    return str(detail)


def first_mapped(current: pd.DataFrame, history: pd.DataFrame) -> pd.Series:
    """When each current feature first matched the filter.

    Mappers split and redraw lines, which gives an old lane a new id. So a line dates from when
    most of its length was first covered by any line, and anything else from its own first version.
    """
    dates = current["osm"].map(history.groupby("osm")["edited"].min())
    lines, drawn = (rows[_is_line(rows["geometry"])] for rows in (current, history))
    if lines.empty:
        return dates
    shapes = lines["geometry"].to_numpy()[:, None]
    along = shapely.line_interpolate_point(shapes, _ALONG, normalized=True).ravel()
    positions = pd.DataFrame({"lon": shapely.get_x(along), "lat": shapely.get_y(along)})
    near = reached(drawn["geometry"], positions, _SAME_LINE_M)
    covered = near["feature"].map(drawn["edited"]).groupby(near["point"]).min()
    line = lines.index.to_numpy().repeat(len(_ALONG))[covered.index]
    return covered.groupby(line).median().reindex(dates.index).fillna(dates)


def _is_line(shapes: pd.Series) -> np.ndarray:
    return np.asarray(shapely.get_dimensions(shapes.to_numpy()) == 1)
