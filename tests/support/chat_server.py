"""A scripted OpenAI-compatible server on loopback.

    with ChatServer(lambda call: ratings(call, call.images[0].mean() // 26)) as server:
        streetdiff.study(..., vlm=server.settings())    # or cli(..., *server.options)

The script takes a `Call`. It returns the model's words (a string, or a dict to send as JSON), or
a `Raw` for a fault. The two-image probe is answered correctly unless `probe=False`.

Before its first score is bought a model is shown `SIGHT_PROBES` single cards. Unless `sees=False`
these are answered correctly, and kept in `server.probes` and not in `server.calls`.
"""

import base64
import io
import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
from PIL import Image

from streetdiff.vlm.settings import VlmSettings

MODEL = "scripted"
SIGHT_PROBES = 2


@dataclass
class Call:
    body: dict
    headers: dict
    """By lower-case name."""
    number: int
    """Counted from 0, in order of arrival."""
    path: str = ""
    at: float = field(default_factory=time.monotonic)

    def _parts(self, kind):
        return [part[kind] for part in self.body["messages"][-1]["content"] if kind in part]

    @property
    def prompt(self):
        return self._parts("text")[-1]

    @property
    def is_sight_probe(self):
        return self.prompt.startswith("This image is one plain colour")

    @cached_property
    def files(self):
        return [
            base64.b64decode(part["url"].partition(",")[2]) for part in self._parts("image_url")
        ]

    @cached_property
    def images(self):
        return [np.array(Image.open(io.BytesIO(file)).convert("RGB")) for file in self.files]

    @property
    def keys(self):
        """The keys that the answer must have, in order."""
        form = self.body.get("response_format")
        return list(form["json_schema"]["schema"]["properties"]) if form else []


@dataclass
class Raw:
    """A whole HTTP response. A body of None drops the connection."""

    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(content, *, finish_reason="stop", model=MODEL, **message):
    text = json.dumps(content) if isinstance(content, dict) else content
    choice = {
        "index": 0,
        "finish_reason": finish_reason,
        "message": {"role": "assistant", "content": text, **message},
    }
    usage = {"prompt_tokens": 900, "completion_tokens": 300, "total_tokens": 1200}
    return Raw({"object": "chat.completion", "model": model, "choices": [choice], "usage": usage})


def ratings(call, score):
    """A perception answer. `score` is one value for every dimension, or a function of its name."""
    return {
        name: {"evidence": f"signs of {name}", "score": score(name) if callable(score) else score}
        for name in call.keys
    }


def by_brightness(call):
    """Rates every dimension from 0 for a black image to 10 for a white one."""
    return ratings(call, round(call.images[0].mean() / 25.5))


def colour_name(image):
    red, green, blue = image.mean(axis=(0, 1)) > 128
    return "yellow" if red and green else "red" if red else "blue" if blue else "green"


def seen_colour(call):
    name = colour_name(call.images[0])
    return {"colour": name} if call.keys else name


class ChatServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, script=by_brightness, *, probe=True, sees=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script = script
        self.calls = []
        self.probes = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.options = ("--vlm", MODEL, "--vlm-url", self.url)
        self._probe, self._sees = probe, sees
        self._lock = threading.Lock()

    def settings(self, model=MODEL, **options):
        return VlmSettings(model, url=self.url, **options)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_post(self, path, content, headers):
        return self.respond(json.loads(content), headers, path)

    def respond(self, body, headers, path=""):
        call = Call(body, headers, 0, path)
        if self._sees and call.is_sight_probe:
            self.probes.append(call)
            return completion(seen_colour(call))
        with self._lock:
            call.number = len(self.calls)
            self.calls.append(call)
        if self._probe and call.keys == ["first", "second"]:
            return completion(dict(zip(call.keys, map(colour_name, call.images), strict=True)))
        answer = self.script(call)
        return answer if isinstance(answer, Raw) else completion(answer)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        content = self.rfile.read(int(self.headers["Content-Length"]))
        self._send(self.server.handle_post(self.path, content, self._headers()))

    def do_GET(self):
        self._send(self.server.handle_get(self.path, self._headers()))

    def do_DELETE(self):
        self._send(self.server.handle_delete(self.path))

    def _headers(self):
        return {name.lower(): value for name, value in self.headers.items()}

    def _send(self, raw):
        if raw.body is None:
            self.close_connection = True
            return
        content = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(content)}
        self.send_response(raw.status)
        for name, value in (headers | raw.headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def handle(self):
        with suppress(ConnectionError):  # Tests kill their clients.
            super().handle()

    def log_message(self, *_):
        pass
