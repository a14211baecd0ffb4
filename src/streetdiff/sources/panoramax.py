"""Panoramax: an open catalogue, searched box by box."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

import httpx
import pandas as pd
from pydantic import Field

from streetdiff.engine.http import PassingError
from streetdiff.engine.stage import Failed, Stage, content_key
from streetdiff.errors import RunStoppedError
from streetdiff.panel.gates import heading_gap_deg
from streetdiff.sources import web
from streetdiff.sources.search import Box, Enquiry, Record, as_rows, believable
from streetdiff.sources.web import Point, Reply, Wanted, lon_lat, read_photograph

CATALOGUE_URL = "https://api.panoramax.xyz/api"

SEARCH_LIMIT = 2_000
"""About 10 MB of reply. There is no paging, so a box that fills it is split in four."""
SMALLEST_BOX_DEG = 1e-6
PER_MINUTE = 600
"""Panoramax publishes no limit, and volunteers run its servers."""
AZIMUTH_STEP_DEG = 1
"""The catalogue gives azimuths in whole degrees."""
_READING = 2
"""Raise this with any change to how an item is read, so that stored listings go stale."""


@dataclass(frozen=True)
class Panoramax:
    catalogue: web.Service
    pictures: web.Service

    name = "panoramax"

    @classmethod
    def at(cls, base_url: str | None) -> Self:
        url = web.base_url(base_url or CATALOGUE_URL)
        return cls(
            web.Service("Panoramax", PER_MINUTE, url, follow_redirects=True),
            web.Service("Panoramax", PER_MINUTE, follow_redirects=True),
        )

    def list(self, enquiry: Enquiry) -> pd.DataFrame:
        area, search = enquiry.search.area, SearchBox(self.catalogue, enquiry.edition)
        boxes, records = area.boxes(), []
        while boxes:
            answers, boxes = enquiry.ask(search, boxes), []
            for done in answers:
                box, full = done.item, len(done.value) >= SEARCH_LIMIT
                if full and max(box.east - box.west, box.north - box.south) > SMALLEST_BOX_DEG:
                    boxes += filter(area.overlaps, box.quarters())
                    continue
                if full:
                    cause = f"Panoramax lists only {SEARCH_LIMIT:,} photographs at one point."
                    enquiry.failed.append(Failed(box, cause))
                records += done.value
        rows = as_rows(records)
        rows = enquiry.sought(rows.replace({"source_id": {"": None}}))
        # The file has that yaw as its heading, which would be taken for a bearing.
        return enquiry.sieve.keep(rows, ~rows["false_heading"].astype(bool), "a yaw and no azimuth")

    def photograph(self, wanted: Wanted, *, original: bool) -> bytes:
        return self.pictures.get(wanted.address, read_photograph)


@dataclass(frozen=True)
class SearchBox(Stage[Box, list[Record]]):
    service: web.Service
    edition: str

    title = "Searching the area"
    value_type = list[Record]
    threads = 4

    def key(self, item: Box) -> str:
        return content_key(
            "panoramax", _READING, self.service.url, self.edition, SEARCH_LIMIT, item
        )

    def __call__(self, item: Box) -> list[Record]:
        # The catalogue ignores `datetime`, so dates are filtered afterwards.
        params: dict[str, str | int] = {"bbox": str(item), "limit": SEARCH_LIMIT}
        features = self.service.get("/search", _read_search, params=params)
        return [_Item.model_validate(feature).record() for feature in features]


def _read_search(reply: httpx.Response) -> list[dict[str, Any]]:
    body = web.json_object(reply)
    if reply.status_code == httpx.codes.NOT_FOUND:
        raise RunStoppedError("there is no catalogue at that address. Most end in /api.")
    if not reply.is_success:
        raise web.refusal(reply, str(body.get("message", "")))
    if not isinstance(features := body.get("features"), list):
        raise PassingError("the reply is not a list of photographs.")
    return [feature if isinstance(feature, dict) else {} for feature in features]


class _Lens(Reply):
    field_of_view: float | None = Field(None, ge=1, le=360)
    sensor_array_dimensions: tuple[float, float] | None = None
    visible_area: tuple[float, float, float, float] | None = None

    def crop(self) -> dict[str, float]:
        """The part of the sphere that a panorama holds, from its margins in pixels."""
        if not (self.visible_area and self.sensor_array_dimensions):
            return {}
        left, top, right, bottom = self.visible_area
        width, height = self.sensor_array_dimensions
        if min(self.visible_area) < 0 or left + right >= width or top + bottom >= height:
            return {}
        return {
            "crop_left": left / width,
            "crop_top": top / height,
            "crop_width": 1 - (left + right) / width,
            "crop_height": 1 - (top + bottom) / height,
        }


class _Properties(Reply):
    taken: datetime | None = Field(None, alias="datetime")
    azimuth: float | None = Field(None, alias="view:azimuth")
    yaw: float | None = Field(None, alias="pers:yaw")
    pitch: float | None = Field(None, alias="pers:pitch", ge=-90, le=90)
    roll: float | None = Field(None, alias="pers:roll", ge=-180, le=180)
    lens: _Lens | None = Field(None, alias="pers:interior_orientation")
    license: str | None = None

    @property
    def heading_deg(self) -> float | None:
        """The bearing of the image's centre. The yaw is the azimuth's angle from that centre.

        A yaw that repeats the azimuth, though, was copied from the file's own bearing.
        """
        if self.azimuth is None:
            return None
        copied = heading_gap_deg(self.yaw or 0, self.azimuth) < AZIMUTH_STEP_DEG
        return (self.azimuth - (0 if copied else self.yaw or 0)) % 360


class _Asset(Reply):
    href: str | None = None


class _Assets(Reply):
    sd: _Asset | None = None
    hd: _Asset | None = None


class _Provider(Reply):
    name: str | None = None


class _Item(Reply):
    id: str | None = None
    collection: str | None = None
    geometry: Point | None = None
    properties: _Properties | None = None
    assets: _Assets | None = None
    providers: list[_Provider] | None = None

    def record(self) -> Record:
        about = self.properties or _Properties.model_validate({})
        lens = about.lens or _Lens.model_validate({})
        panorama = lens.field_of_view == 360
        flat = lens.field_of_view is not None and lens.field_of_view < 180
        assets = self.assets or _Assets()
        sd, hd = ((asset or _Asset()).href for asset in (assets.sd, assets.hd))
        names = {each.name.casefold(): each.name for each in self.providers or () if each.name}
        lon, lat = lon_lat(self.geometry)
        return Record(
            source_id=self.id or "",
            date=believable(about.taken),
            lat=lat,
            lon=lon,
            heading=about.heading_deg,
            false_heading=about.azimuth is None and bool(about.yaw),
            projection="equirectangular" if panorama else "perspective" if flat else None,
            hfov=lens.field_of_view if flat else None,
            pitch=about.pitch,
            roll=about.roll,
            sequence=self.collection,
            credit=", ".join([*names.values(), "Panoramax"]),
            licence=about.license,
            url=sd or hd,
            original_url=hd or sd,
            **(lens.crop() if panorama else {}),
        )
