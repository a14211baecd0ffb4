"""Mapillary's tiles, graph and thumbnails on loopback. Set MAPILLARY_TOKEN to TOKEN."""

import math

import mapbox_vector_tile
import shapely
from support.imagery_service import ImageryService, Reply

TOKEN = "MLY|4242|f00dfacef00dface"
EXTENT = 4096
FIELDS = {
    *("id", "captured_at", "sequence", "creator", "width", "height", "exif_orientation"),
    *("geometry", "computed_geometry", "compass_angle", "computed_compass_angle"),
    *("computed_rotation", "camera_type", "camera_parameters", "merge_cc", "quality_score"),
    *(f"thumb_{size}_url" for size in (256, 1024, 2048, "original")),
}


def error(status, code, message, **more):
    return Reply(
        {"error": {"message": message, "type": "MLYApiException", "code": code, **more}}, status
    )


DELETED = error(400, 100, "Object does not exist", error_subcode=33)
THROTTLED = error(403, 4, "Application request limit reached")
OUTAGE = error(500, 2, "Service temporarily unavailable")
TOO_MUCH = error(500, 1, "Please reduce the amount of data you're asking for")


class MapillaryServer(ImageryService):
    """A photo's own position and heading go in the tiles, and are also its refined ones.

    Ids are digits. Photographs are taken to be wider than they are high.
    """

    def __init__(self, photos=()):
        super().__init__(photos)
        self.deleted = set()
        """Still in the tiles, but not in the graph."""
        self.dropped = set()
        """Silently left out of batches."""
        self.largest_batch = 200
        self.signature = "1"
        """Changing it expires every thumbnail address given out so far."""

    def answer(self, request):
        match request.path.split("/")[1:]:
            case ["thumbs", id_, _]:
                signed = request.query["oe"] == self.signature
                return Reply(self.photo(id_).content) if signed else Reply(b"Expired", 403)
            case _ if request.query.get("access_token") != TOKEN and (
                request.headers.get("Authorization") != f"OAuth {TOKEN}"
            ):
                return error(500, 190, "Invalid OAuth 2.0 Access Token")
            case ["maps", "vtp", "mly1_public", "2", "14", x, y]:
                return Reply(self._tile(int(x), int(y)))
        fields = {"id", *request.query["fields"].split(",")}
        if fields - FIELDS:
            return error(500, 100, "Tried accessing nonexisting field")
        if request.path != "/images":
            id_ = request.path[1:]
            return DELETED if id_ in self.deleted else Reply(self._image(id_, fields))
        ids = set(request.query["image_ids"].split(","))
        if len(ids) > self.largest_batch:
            return TOO_MUCH
        listed = sorted(ids - self.deleted - self.dropped, reverse=True)
        return Reply({"data": [self._image(id_, fields) for id_ in listed]})

    def _tile(self, x, y):
        features = []
        for photo in self.photos:
            across = (photo.lon + 180) / 360 * 2**14 - x
            mercator = math.log(math.tan(math.pi / 4 + math.radians(photo.lat) / 2))
            up = y + 1 - (1 - mercator / math.pi) / 2 * 2**14
            if -0.02 <= across <= 1.02 and -0.02 <= up <= 1.02:  # Tiles overlap by a buffer.
                properties = {
                    "id": int(photo.id),
                    "captured_at": photo.epoch_ms,
                    "compass_angle": float(photo.heading),
                    "is_pano": photo.hfov == 360,
                }
                point = shapely.Point(across * EXTENT, up * EXTENT)
                features.append({"geometry": point, "properties": properties})
        layers = [{"name": "image", "features": features}] if features else []
        return mapbox_vector_tile.encode(layers)

    def _image(self, id_, fields):
        photo = self.photo(id_)
        point = {"type": "Point", "coordinates": [photo.lon, photo.lat]}
        flat = photo.hfov != 360
        focal = 0.5 / math.tan(math.radians(photo.hfov / 2))
        record = {
            "id": id_,
            "captured_at": photo.epoch_ms,
            "geometry": point,
            "computed_geometry": point,
            "compass_angle": photo.heading,
            "computed_compass_angle": photo.heading,
            "camera_type": "perspective" if flat else "spherical",
            "camera_parameters": [focal, 0, 0] if flat else [],
            "sequence": f"drive-{photo.date[:10]}",
            "creator": {"id": "7", "username": "mapper"},
            "thumb_2048_url": f"{self.url}/thumbs/{id_}/2048?oe={self.signature}",
            "thumb_original_url": f"{self.url}/thumbs/{id_}/original?oe={self.signature}",
        }
        return {name: value for name, value in photo.record(record).items() if name in fields}
