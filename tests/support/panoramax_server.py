"""A Panoramax catalogue on loopback: no paging, no date filter, and pictures behind redirects."""

import math

from support.imagery_service import ImageryService, Reply


class PanoramaxServer(ImageryService):
    def answer(self, request):
        match request.path.split("/")[1:]:
            case ["search"]:
                return self._search(request.query)
            case ["pictures", number, size]:
                return Reply(status=302, headers={"Location": f"/storage/{number}/{size}"})
            case ["storage", number, _]:
                return Reply(self.photos[int(number)].content)
        return Reply({"message": "Not found", "status_code": 404}, 404)

    def _search(self, query):
        west, south, east, north = map(float, query["bbox"].split(","))
        centre = ((west + east) / 2, (south + north) / 2)
        inside = [p for p in self.photos if west <= p.lon <= east and south <= p.lat <= north]
        inside.sort(key=lambda photo: math.dist((photo.lon, photo.lat), centre))
        features = [self._item(photo) for photo in inside[: int(query.get("limit", 10))]]
        return Reply({"features": features, "links": []})

    def _item(self, photo):
        pictures = f"{self.url}/pictures/{self.photos.index(photo)}"
        return photo.record(
            {
                "id": photo.id,
                "type": "Feature",
                "collection": f"drive-{photo.date[:10]}",
                "geometry": {"type": "Point", "coordinates": [photo.lon, photo.lat]},
                "providers": [{"name": "mapper", "roles": ["producer"]}],
                "assets": {size: {"href": f"{pictures}/{size}.jpg"} for size in ("hd", "sd")},
                "properties": {
                    "datetime": f"{photo.date[:10]}T12:00:00+00:00",
                    "license": "CC-BY-SA-4.0",
                    "view:azimuth": round(photo.heading),
                    "pers:interior_orientation": {"field_of_view": photo.hfov},
                },
            }
        )
