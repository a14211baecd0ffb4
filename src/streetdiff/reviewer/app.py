"""The local web server of a review: its guards, and the routes that every kind of review has."""

import secrets
import socket
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeAlias, TypeVar

from flask import Blueprint, Flask, Response, abort, render_template, request, send_from_directory
from pydantic import TypeAdapter, ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from streetdiff.detect.detection import Side
from streetdiff.engine.files import as_json
from streetdiff.errors import InputError, StreetdiffError
from streetdiff.publishing.maps import Tiles, tile_hosts
from streetdiff.publishing.page import STATIC

LOOPBACK = "127.0.0.1"

Sheet: TypeAlias = dict[str, Any]
"""All that the page shows of one item, with its `number`, `id` and `revision`."""

_OWN_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Reviewable(Protocol):
    """Items to review, such as pairs or a survey's changes. They are numbered from 0."""

    finished: threading.Event

    def queue(self) -> dict[str, Any]:
        """The folder's `name`, a row for each item in `pairs`, and what else its page needs."""

    def sheet(self, number: int) -> Sheet: ...

    def revision(self, number: int) -> str:
        """It changes with each decision about the item."""

    def jpeg(self, number: int, view: int, side: Side) -> bytes: ...

    def retrace(self, *, undoing: bool) -> Sheet:
        """Undo or redo one decision, and give the item that it was about."""


class Turns:
    """Writes take turns, and none may rest on what another tab has changed since it was shown.

    A page says in `If-Match` what it believes: the `revision` of the pair's sheet or, to undo and
    redo, how many `writes` there have been.
    """

    def __init__(self, session: Reviewable) -> None:
        self._session, self.lock, self.writes = session, threading.Lock(), 0

    def on_pair(self, number: int, write: Callable[[], Sheet]) -> Response:
        with self.lock:
            stale = "Another tab has changed this one, so nothing was saved. This is how it stands."
            return self._written(write, self._session.revision(number), stale)

    def on_log(self, write: Callable[[], Sheet]) -> Response:
        with self.lock:
            stale = "Another tab has made decisions too. Reload this page to undo or redo."
            return self._written(write, str(self.writes), stale)

    def _written(self, write: Callable[[], Sheet], current: str, stale: str) -> Response:
        if request.if_match and current not in request.if_match:
            abort(412, stale)
        sheet = write()
        self.writes += 1
        return json_response(sheet | {"writes": self.writes})


T = TypeVar("T")
S = TypeVar("S", bound=Reviewable)
AddRoutes: TypeAlias = Callable[[Blueprint, S, Turns], None]


@contextmanager
def served(
    session: S, page: str, add_routes: AddRoutes[S], port: int = 0, tiles: Tiles | None = None
) -> Iterator[str]:
    """Serve the template `page` on this machine alone, and give its address.

    `add_routes` adds the requests that only this kind of review has, such as its decisions. A
    map on the page may load `tiles`.
    """
    app, path = _app(session, page, add_routes, tiles)
    with _listening(port) as listener:
        server = make_server(
            LOOPBACK, port, app, threaded=True, request_handler=_Quiet, fd=listener.fileno()
        )
        thread = threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True)
        thread.start()
        try:
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}{path}"
        finally:
            server.shutdown()
            thread.join()


def request_body(shape: TypeAdapter[T]) -> T:
    try:
        return shape.validate_json(request.get_data())
    except ValidationError as error:
        abort(400, f"{error.errors()[0]['msg']}.")


def json_response(value: Any, status: int = 200) -> Response:
    return Response(as_json(value), status, mimetype="application/json")


def _app(session: S, page: str, add_routes: AddRoutes[S], tiles: Tiles | None) -> tuple[Flask, str]:
    """The app, and the path of its page. The path is a secret, against other users of a machine."""
    path = f"/{secrets.token_urlsafe(12)}/"
    app = Flask(__name__, static_folder=None)
    # Another site can point its own name at this machine, and then counts as the same origin.
    app.config.update(TRUSTED_HOSTS=[LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=10_000)
    turns = Turns(session)
    routes = _shared_routes(session, page, turns)
    add_routes(routes, session, turns)
    app.register_blueprint(routes, url_prefix=path)

    @app.before_request
    def refuse_other_sites() -> None:
        own = request.host_url.rstrip("/")
        site = request.headers.get("Sec-Fetch-Site", "none")
        # A link in a notebook or an editor's terminal may open the page, which shows nothing back.
        opening = request.path == path and request.headers.get("Sec-Fetch-Dest") == "document"
        if (request.origin or own) != own or not (opening or site in ("none", "same-origin")):
            abort(403, "Requests from other sites are refused.")
        if request.method == "POST" and not request.is_json:
            abort(415, "Send JSON.")

    @app.after_request
    def add_headers(response: Response) -> Response:
        pictures = f"img-src 'self' data: {tile_hosts(tiles)}"
        policy = f"default-src 'self'; {pictures}; frame-ancestors 'none'"
        for name, value in (_HEADERS | {"Content-Security-Policy": policy}).items():
            response.headers.setdefault(name, value)
        return response

    @app.errorhandler(404)
    def not_found(error: HTTPException) -> Response:
        return json_response(
            {"error": "Nothing is here. Open the address that the command printed."}, 404
        )

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> Response:
        return json_response({"error": error.description}, error.code or 500)

    @app.errorhandler(StreetdiffError)
    @app.errorhandler(OSError)
    @app.errorhandler(sqlite3.Error)
    def failed(error: Exception) -> Response:
        return json_response({"error": str(error)}, 422)

    return app, path


def _shared_routes(session: Reviewable, page: str, turns: Turns) -> Blueprint:
    routes = Blueprint("review", __name__)

    @routes.get("")
    def html() -> str:
        return render_template(page)

    @routes.get("static/<path:name>")
    def script_or_style(name: str) -> Response:
        """The review's own, or else one that it shares with reports."""
        own = name in {path.name for path in _OWN_STATIC.iterdir()}
        return send_from_directory(_OWN_STATIC if own else STATIC, name)

    @routes.get("queue")
    def queue() -> Response:
        return json_response({"writes": turns.writes} | session.queue())

    @routes.get("pairs/<int:number>")
    def pair(number: int) -> Response:
        return json_response(session.sheet(number))

    @routes.get("pairs/<int:number>/<int:view>/<any(before, after):side>.jpg")
    def photograph(number: int, view: int, side: Side) -> Response:
        kept = {"Cache-Control": "private, max-age=3600"}
        return Response(session.jpeg(number, view, side), mimetype="image/jpeg", headers=kept)

    @routes.post("<any(undo, redo):way>")
    def retrace(way: str) -> Response:
        return turns.on_log(lambda: session.retrace(undoing=way == "undo"))

    @routes.post("finish")
    def finish() -> Response:
        response = json_response({})
        response.call_on_close(session.finished.set)
        return response

    return routes


class _Quiet(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """The terminal is for what the person needs to read."""


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError):
        raise InputError(f"Port {port} is taken or not allowed. Leave out --port.") from None
