"""What the stand-ins for Mapillary, Panoramax and Street View share: real HTTP on loopback.

photos = [Photo("1", "2019-06-01", content=old_jpeg), Photo("2", "2023-06-01", content=new_jpeg)]
with PanoramaxServer(photos) as server:
    streetdiff.fetch_panoramax(AREA, out=folder, base_url=server.url)
"""

import io
import json
import math
import threading
import zlib
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pandas as pd
from PIL import Image

LAT, LON = 52.5150, 13.3800
AREA = "13.378,52.514,13.382,52.516"
"""A box of about 270 by 220 m round LAT and LON."""
METRES_PER_DEGREE = 111_195


def jpeg(seed="", size=(64, 48)):
    """A small picture whose colour depends on `seed`."""
    file = io.BytesIO()
    Image.new("RGB", size, tuple(zlib.crc32(seed.encode()).to_bytes(4)[:3])).save(file, "JPEG")
    return file.getvalue()


@dataclass
class Photo:
    id: str
    date: str
    east_m: float = 0
    north_m: float = 0
    heading: float = 0
    hfov: float = 70
    """360 makes it a panorama."""
    content: bytes | None = None
    """The file to serve. Street View also takes a function from a heading to a file."""
    fields: dict = field(default_factory=dict)
    """Replaces fields of the service's record. None removes one."""

    def __post_init__(self):
        self.content = self.content or jpeg(self.id)
        self.lat = LAT + self.north_m / METRES_PER_DEGREE
        self.lon = LON + self.east_m / (METRES_PER_DEGREE * math.cos(math.radians(LAT)))
        self.epoch_ms = pd.Timestamp(self.date).value // 1_000_000

    def record(self, usual):
        return {name: value for name, value in (usual | self.fields).items() if value is not None}


@dataclass(frozen=True)
class Request:
    target: str
    headers: dict

    @property
    def path(self):
        return urlsplit(self.target).path

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query))


@dataclass(frozen=True)
class Reply:
    body: bytes | dict = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    hang_up: bool = False
    """Close the connection half way through the body."""


class ImageryService:
    """Serves `photos`, which a test may change at any time, and records `requests`."""

    def __init__(self, photos=()):
        self.photos = list(photos)
        self.requests = []
        self._faults = []
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.request_queue_size = 64
        self._server.service = self

    def __enter__(self):
        self._server.server_bind()
        self._server.server_activate()
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def fail(self, matching, reply, times=math.inf):
        """Give `reply` to the next `times` requests whose path and query hold `matching`."""
        self._faults.append([matching, reply, times])

    def recover(self):
        self._faults.clear()
        self.requests.clear()

    def asked(self, matching):
        return [request for request in self.requests if matching in request.target]

    def photo(self, id_):
        return next((photo for photo in self.photos if photo.id == id_), None)

    def answer(self, request):
        raise NotImplementedError

    def _reply_to(self, request):
        with self._lock:
            self.requests.append(request)
            for fault in self._faults:
                if fault[0] in request.target and fault[2] > 0:
                    fault[2] -= 1
                    return fault[1]
        return self.answer(request)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        reply = self.server.service._reply_to(Request(self.path, dict(self.headers)))
        body = json.dumps(reply.body).encode() if isinstance(reply.body, dict) else reply.body
        self.send_response(reply.status)
        for name, value in {"Content-Length": len(body), **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body[: len(body) // 2] if reply.hang_up else body)

    def log_message(self, *_):
        pass
