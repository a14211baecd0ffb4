"""The Street View Static API on loopback. Set GOOGLE_MAPS_API_KEY to KEY."""

from support.imagery_service import ImageryService, Reply

KEY = "loopback-key-f00dface"


class StreetViewServer(ImageryService):
    """An id that is not among the photos has lapsed."""

    def answer(self, request):
        allowed = request.query.get("key") == KEY
        photo = self.photo(request.query["pano"])
        if request.path == "/maps/api/streetview/metadata":
            return Reply(self._metadata(photo) if allowed else _denial(request))
        if not allowed:
            return Reply(b"The provided API key is invalid.", 403)
        if request.path != "/maps/api/streetview" or photo is None:
            return Reply(status=404)
        heading = float(request.query["heading"])
        return Reply(photo.content(heading) if callable(photo.content) else photo.content)

    def _metadata(self, photo):
        if photo is None:
            return {"status": "ZERO_RESULTS"}
        return photo.record(
            {
                "status": "OK",
                "pano_id": photo.id,
                "date": photo.date[:7],
                "location": {"lat": photo.lat, "lng": photo.lon},
                "copyright": "© Google",
            }
        )


def _denial(request):
    return {"status": "REQUEST_DENIED", "error_message": f"{request.query['key']} is invalid."}
