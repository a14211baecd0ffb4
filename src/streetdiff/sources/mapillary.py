"""Mapillary: vector tiles to list an area, the graph for each image's detail, then thumbnails."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, NamedTuple, Self

import httpx
import pandas as pd
from scipy.spatial.transform import Rotation

from streetdiff.engine.http import PassingError, ThrottledError
from streetdiff.engine.stage import Stage, content_key
from streetdiff.errors import InputError, ItemError, RunStoppedError, require_extra
from streetdiff.sources import web
from streetdiff.sources.search import Enquiry, Record, Tile, as_rows, from_epoch_ms
from streetdiff.sources.web import Point, Reply, Wanted, lon_lat, read_photograph

LICENCE = "CC-BY-SA-4.0"

_PROJECTIONS = {
    "perspective": "perspective",
    "fisheye": "fisheye",
    "spherical": "equirectangular",
    "equirectangular": "equirectangular",
}
_NO_COMPASS = -1
_LONGEST_FOCAL = 10  # Under 6° across, which only a failed reconstruction gives.
_STEEPEST_DEG = 40  # Twice the largest pitch or roll in a sample of Mapillary's records.


class Creator(Reply):
    id: str | None = None
    username: str | None = None


class ImageFields(Reply):
    id: str | None = None
    captured_at: float | None = None
    geometry: Point | None = None
    computed_geometry: Point | None = None
    compass_angle: float | None = None
    computed_compass_angle: float | None = None
    computed_rotation: tuple[float, float, float] | None = None
    camera_type: str | None = None
    camera_parameters: tuple[float, float, float] | None = None
    exif_orientation: int | None = None
    sequence: str | None = None
    creator: Creator | None = None
    thumb_1024_url: str | None = None
    thumb_2048_url: str | None = None
    thumb_original_url: str | None = None

    def record(self) -> Record:
        """Refined position and heading where the image was reconstructed, and otherwise its own."""
        pitch, roll = self._tilt_deg()
        if max(abs(pitch or 0), abs(roll or 0)) > _STEEPEST_DEG:
            # The reconstruction failed, and the heading is a part of the same rotation.
            unturned = {"computed_rotation": None, "computed_compass_angle": None}
            return self.model_copy(update=unturned).record()
        lon, lat = lon_lat(self.computed_geometry, self.geometry)
        projection = _PROJECTIONS.get(self.camera_type or "")
        focal, k1, k2 = self._lens(projection)
        creator = self.creator or Creator()
        return Record(
            source_id=self.id or "",
            date=from_epoch_ms(self.captured_at),
            lat=lat,
            lon=lon,
            heading=heading_deg(self.computed_compass_angle, self.compass_angle),
            projection=projection,
            focal=focal,
            k1=k1,
            k2=k2,
            pitch=pitch,
            roll=roll,
            sequence=self.sequence,
            credit=credit(creator.username, creator.id),
            licence=LICENCE,
            url=self.thumb_2048_url or self.thumb_original_url or self.thumb_1024_url,
            original_url=self.thumb_original_url or self.thumb_2048_url or self.thumb_1024_url,
        )

    def _lens(self, projection: str | None) -> tuple[float, float, float] | tuple[None, None, None]:
        known = projection in ("perspective", "fisheye")
        if known and self.camera_parameters and 0 < self.camera_parameters[0] <= _LONGEST_FOCAL:
            return self.camera_parameters
        return None, None, None

    def _tilt_deg(self) -> tuple[float, float] | tuple[None, None]:
        if not self.computed_rotation or not any(self.computed_rotation):
            return None, None
        # The last column is the world's up, along the camera's right, down and forward.
        right, down, forward = Rotation.from_rotvec(self.computed_rotation).as_matrix()[:, 2]
        pitch = math.degrees(math.atan2(forward, math.hypot(right, down)))
        roll = math.degrees(math.atan2(-right, -down))
        if self.exif_orientation not in (None, 1):
            roll = (roll + 45) % 90 - 45  # The rotation is the sensor's; the thumbnail is upright.
        return pitch, roll


def heading_deg(*angles: float | None) -> float | None:
    return next((angle % 360 for angle in angles if angle not in (None, _NO_COMPASS)), None)


def credit(username: str | None, user_id: str | None) -> str:
    author = username or (user_id and f"user {user_id}")
    return f"{author}, Mapillary" if author else "Mapillary contributors"


# The service

TOKEN_VARIABLE = "MAPILLARY_TOKEN"
TILES_URL = "https://tiles.mapillary.com"
GRAPH_URL = "https://graph.mapillary.com"

IMAGE_ZOOM = 14
"""The only zoom whose tiles list single images."""
TILES_PER_DAY = 50_000
TILES_PER_MINUTE = 50
"""Addresses are reported to be blocked from 60."""
GRAPH_PER_MINUTE = 10_000
THUMBNAILS_PER_MINUTE = 3_000
IDS_PER_REQUEST = 200
"""As many as Mapillary's own viewer asks for."""
REFINEMENT_SLACK_M = 30
"""Tiles hold unrefined positions. Refining moves one by a median of 7 m, and a pair has two."""

_BAD_TOKEN, _BAD_PARAMETER, _DELETED, _THROTTLED, _OUTAGE = 190, 100, 33, 4, 2
_BLOCKED = (
    "it sent a web page in place of a tile, as it does when it blocks an address for a while. "
    "Finished work is kept: run the same command again in a few hours."
)


class TooMuchDataError(ItemError):
    """The graph wants the request split."""


class Sighting(NamedTuple):
    """What a tile says of an image."""

    source_id: str | None
    lon: float
    lat: float
    date: datetime | None
    heading: float | None
    is_pano: bool


@dataclass(frozen=True)
class Mapillary:
    tiles: web.Service
    graph: web.Service
    thumbnails: web.Service

    name = "mapillary"

    @classmethod
    def at(cls, base_url: str | None) -> Self:
        """`base_url` stands in for both of Mapillary's hosts."""
        base = base_url and web.base_url(base_url)
        token = web.secret_from(TOKEN_VARIABLE, needed="a client token from Mapillary's dashboard")
        return cls(
            web.Service("Mapillary", TILES_PER_MINUTE, base or TILES_URL, token),
            web.Service("Mapillary", GRAPH_PER_MINUTE, base or GRAPH_URL, token),
            web.Service("Mapillary", THUMBNAILS_PER_MINUTE, follow_redirects=True),
        )

    def list(self, enquiry: Enquiry) -> pd.DataFrame:
        seen = enquiry.revisited(enquiry.sought(self._sightings(enquiry)), REFINEMENT_SLACK_M)
        ids = tuple(seen["source_id"])
        batches = [Batch(ids[i : i + IDS_PER_REQUEST]) for i in range(0, len(ids), IDS_PER_REQUEST)]
        answers = [*enquiry.ask(Describe(self, enquiry.edition), batches)]
        rows = as_rows(record for answer in answers for record in answer.value)
        asked = seen[seen["source_id"].isin([id_ for done in answers for id_ in done.item.ids])]
        live = asked["source_id"].isin(rows["source_id"])
        seen = enquiry.sieve.keep(asked, live, "deleted from Mapillary").set_index("source_id")
        seen["projection"] = seen["is_pano"].map({True: "equirectangular"})
        rows = rows.set_index("source_id").reindex(seen.index)
        for column in ("lat", "lon", "date", "heading", "projection"):
            rows[column] = rows[column].where(rows[column].notna(), seen[column])
        return rows.reset_index()

    def photograph(self, wanted: Wanted, *, original: bool) -> bytes:
        try:
            return self.thumbnails.get(wanted.address, read_photograph)
        except ItemError:
            # Addresses are signed for about 30 days, and the stored listing may be older.
            record = self._describe_one(wanted.source_id)
        address = record.original_url if original else record.url
        if address is None:
            raise web.GoneError("Mapillary no longer has a photograph for it.")
        return self.thumbnails.get(address, read_photograph)

    def describe(self, ids: Sequence[str]) -> tuple[Record, ...]:
        """A record for each of `ids` that has not been deleted."""
        try:
            if len(ids) == 1:
                return (self._describe_one(ids[0]),)
            body = self._ask_graph("/images", image_ids=",".join(ids))
        except (web.GoneError, TooMuchDataError) as error:
            if len(ids) > 1:
                return self.describe(ids[: len(ids) // 2]) + self.describe(ids[len(ids) // 2 :])
            if isinstance(error, TooMuchDataError):
                raise
            return ()
        images = _Images.model_validate(body).data or ()
        found = {image.id: (image.record(),) for image in images if image}
        # A batch may leave out live images without a word, so ask for those by themselves.
        return tuple(record for id_ in ids for record in found.get(id_) or self.describe([id_]))

    def _sightings(self, enquiry: Enquiry) -> pd.DataFrame:
        require_extra("mapillary", "mapbox_vector_tile", "Searching Mapillary")
        tiles = [*islice(enquiry.search.area.tiles(IMAGE_ZOOM), TILES_PER_DAY + 1)]
        if len(tiles) > TILES_PER_DAY:
            raise InputError(
                f"The area needs more than the {TILES_PER_DAY:,} tiles that Mapillary allows in a "
                "day. Fetch a smaller one."
            )
        answers = enquiry.ask(ReadTile(self.tiles, enquiry.edition), tiles)
        rows = pd.DataFrame((s for done in answers for s in done.value), columns=Sighting._fields)
        numbers = dict.fromkeys(("lon", "lat", "heading"), float)
        return rows.astype(numbers | {"date": "datetime64[us]"})

    def _describe_one(self, image_id: str) -> Record:
        return ImageFields.model_validate(
            self._ask_graph(f"/{image_id}") | {"id": image_id}
        ).record()

    def _ask_graph(self, path: str, **params: str) -> dict[str, Any]:
        return self.graph.get(
            path,
            _read_graph,
            params=params | {"fields": ",".join(ImageFields.model_fields)},
            headers={"Authorization": f"OAuth {self.graph.secret}"},
        )


@dataclass(frozen=True)
class ReadTile(Stage[Tile, list[Sighting]]):
    service: web.Service
    edition: str

    title = "Reading map tiles"
    value_type = list[Sighting]
    threads = 2  # Decoding, and not the network, is what takes the time.

    def key(self, item: Tile) -> str:
        return content_key("mapillary tile", self.service.url, self.edition, item)

    def __call__(self, item: Tile) -> list[Sighting]:
        path = f"/maps/vtp/mly1_public/2/{item}"
        layer = self.service.get(path, _read_tile, params={"access_token": self.service.secret})
        return [
            _sighting(item, feature, layer["extent"])
            for feature in layer.get("features", ())
            if feature["geometry"]["type"] == "Point"
        ]


@dataclass(frozen=True)
class Batch:
    ids: tuple[str, ...]

    def __str__(self) -> str:
        return f"images {self.ids[0]} to {self.ids[-1]}"


@dataclass(frozen=True)
class Describe(Stage[Batch, tuple[Record, ...]]):
    mapillary: Mapillary
    edition: str

    title = "Reading image details"
    value_type = tuple[Record, ...]
    threads = web.THREADS

    def key(self, item: Batch) -> str:
        return content_key("mapillary images", self.mapillary.graph.url, self.edition, item.ids)

    def __call__(self, item: Batch) -> tuple[Record, ...]:
        return self.mapillary.describe(item.ids)


class _Images(Reply):
    data: list[ImageFields | None] | None = None


class _Error(Reply):
    message: str | None = None
    code: int | None = None
    error_subcode: int | None = None


class _Complaint(Reply):
    error: _Error | None = None


class _TileImage(Reply):
    id: int | None = None
    captured_at: float | None = None
    compass_angle: float | None = None
    is_pano: bool | None = None


def _sighting(tile: Tile, feature: dict[str, Any], extent: int) -> Sighting:
    image = _TileImage.model_validate(feature["properties"])
    across, down = feature["geometry"]["coordinates"]
    return Sighting(
        str(image.id) if image.id else None,
        *tile.lon_lat(across / extent, down / extent),
        from_epoch_ms(image.captured_at),
        heading_deg(image.compass_angle),
        bool(image.is_pano),
    )


def _read_tile(reply: httpx.Response) -> dict[str, Any]:
    """The tile's layer of images, which is absent where there are none."""
    import mapbox_vector_tile
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    if reply.is_redirect or (reply.is_success and reply.content.lstrip(b" ").startswith(b"<")):
        raise RunStoppedError(_BLOCKED)
    _raise_complaint(reply)
    try:
        layers = mapbox_vector_tile.decode(reply.content, default_options={"y_coord_down": True})
    except (DecodeError, IndexError, ValueError):
        raise PassingError("the reply is not a whole vector tile.") from None
    return dict(layers.get("image", {}))


def _read_graph(reply: httpx.Response) -> dict[str, Any]:
    _raise_complaint(reply)
    body = web.json_object(reply)
    if "id" not in body and "data" not in body:
        raise PassingError("the reply describes no image.")
    return body


def _raise_complaint(reply: httpx.Response) -> None:
    """The body says what is wrong. The status can be 500, or even 200, for a bad token."""
    error = _Complaint.model_validate(web.json_object(reply)).error
    if error is None and reply.is_success:
        return
    error = error or _Error()
    message = (error.message or reply.reason_phrase).rstrip(".")
    if error.code == _BAD_TOKEN or reply.status_code == httpx.codes.UNAUTHORIZED:
        raise RunStoppedError(f"the token was refused ({message}). Check {TOKEN_VARIABLE}.")
    if "reduce the amount of data" in message:
        raise TooMuchDataError(f"{message}.")
    if error.code == _BAD_PARAMETER and error.error_subcode == _DELETED:
        raise web.GoneError("the image was deleted.")
    if error.code == _BAD_PARAMETER:
        raise RunStoppedError(f"{message}. Its API may have changed: upgrade streetdiff.")
    if error.code == _THROTTLED:
        raise ThrottledError(f"{message}.")
    if error.code == _OUTAGE:
        raise PassingError(f"{message}.")
    raise web.refusal(reply, message)
