"""The review's routes. No address names a file: pairs go by number, and pictures are redrawn."""

import secrets
import sqlite3
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from flask import Blueprint, Flask, Response, abort, request
from pydantic import Field, TypeAdapter, ValidationError
from werkzeug.exceptions import HTTPException

from streetdiff.detect.corrections import Classify, Describe, Judge, ObjectKey, Reset, Weigh
from streetdiff.detect.detection import Side
from streetdiff.engine.files import as_json
from streetdiff.errors import StreetdiffError
from streetdiff.reviewer.desk import Desk

LOOPBACK = "127.0.0.1"

T = TypeVar("T")
_Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class _Click:
    view: Annotated[int, Field(ge=0)]
    side: Side
    point: tuple[_Share, _Share]


_DECISION: TypeAdapter[Judge | Weigh | Classify | Describe | Reset] = TypeAdapter(
    Annotated[Judge | Weigh | Classify | Describe | Reset, Field(discriminator="kind")]
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(desk: Desk) -> tuple[Flask, str]:
    """The app, and the path of its page. The path is a secret, against other users of a machine."""
    path = f"/{secrets.token_urlsafe(12)}/"
    app = Flask(__name__, static_url_path=f"{path}static")
    # Another site can point its own name at this machine, and then counts as the same origin.
    app.config.update(TRUSTED_HOSTS=[LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=10_000)
    app.register_blueprint(_routes(desk, app), url_prefix=path)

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
        for name, value in (_HEADERS | {"Cache-Control": "no-store"}).items():
            response.headers.setdefault(name, value)
        return response

    @app.errorhandler(404)
    def not_found(error: HTTPException) -> Response:
        return _json({"error": "Nothing is here. Open the address that the command printed."}, 404)

    @app.errorhandler(HTTPException)
    def refused(error: HTTPException) -> Response:
        return _json({"error": error.description}, error.code or 500)

    @app.errorhandler(StreetdiffError)
    @app.errorhandler(OSError)
    @app.errorhandler(sqlite3.Error)
    def failed(error: Exception) -> Response:
        return _json({"error": str(error)}, 422)

    return app, path


def _routes(desk: Desk, app: Flask) -> Blueprint:
    routes = Blueprint("review", __name__)

    @routes.get("")
    def page() -> Response:
        return app.send_static_file("index.html")

    @routes.get("queue")
    def queue() -> Response:
        return _json(desk.queue())

    @routes.get("pairs/<int:number>")
    def pair(number: int) -> Response:
        return _json(desk.sheet(number))

    @routes.get("pairs/<int:number>/<int:view>/<any(before, after):side>.jpg")
    def photograph(number: int, view: int, side: Side) -> Response:
        kept = {"Cache-Control": "private, max-age=3600"}
        return Response(desk.jpeg(number, view, side), mimetype="image/jpeg", headers=kept)

    @routes.post("pairs/<int:number>/decide")
    def decide(number: int) -> Response:
        return _json(desk.decide(number, _body(_DECISION)))

    @routes.post("pairs/<int:number>/outline")
    def outline(number: int) -> Response:
        click = _body(TypeAdapter(_Click))
        return _json(desk.outline(number, click.view, click.side, click.point))

    @routes.post("pairs/<int:number>/outline-again")
    def outline_again(number: int) -> Response:
        key: ObjectKey = _body(TypeAdapter(ObjectKey))
        return _json(desk.outline_again(number, key))

    @routes.post("<any(undo, redo):way>")
    def retrace(way: str) -> Response:
        return _json(desk.retrace(undoing=way == "undo"))

    @routes.post("analyse")
    def analyse() -> Response:
        return _json({"finding": desk.analyse()})

    @routes.get("analysis")
    def analysis() -> Response:
        policy = {"Content-Security-Policy": "frame-ancestors 'none'"}  # It brings the rest.
        return Response(desk.analysis or abort(404), mimetype="text/html", headers=policy)

    @routes.post("finish")
    def finish() -> Response:
        response = _json({})
        response.call_on_close(desk.finished.set)
        return response

    return routes


def _body(shape: TypeAdapter[T]) -> T:
    try:
        return shape.validate_json(request.get_data())
    except ValidationError as error:
        abort(400, f"{error.errors()[0]['msg']}.")


def _json(value: Any, status: int = 200) -> Response:
    return Response(as_json(value), status, mimetype="application/json")
