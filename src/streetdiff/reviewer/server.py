"""`review`: a local page on which a person accepts or corrects a folder's masks, and its routes."""

import os
import secrets
import socket
import sqlite3
import threading
import webbrowser
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

import pandas as pd
from flask import Blueprint, Flask, Response, abort, request, send_from_directory
from pydantic import Field, TypeAdapter, ValidationError
from werkzeug.exceptions import HTTPException
from werkzeug.serving import WSGIRequestHandler, make_server

from streetdiff.detect.corrections import Classify, Describe, Judge, ObjectKey, Reset, Weigh
from streetdiff.detect.detection import Side
from streetdiff.engine.files import as_json
from streetdiff.engine.progress import notice, warn
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, StreetdiffError
from streetdiff.report.page import STATIC
from streetdiff.results import Result
from streetdiff.reviewer.session import Session, Sheet
from streetdiff.reviewer.survey import SurveySession
from streetdiff.runs.blurring import Blur
from streetdiff.runs.decisions import Decisions
from streetdiff.runs.folder import REPORT, output_folder, read_manifest
from streetdiff.runs.index import read_index
from streetdiff.runs.reviewed import REVIEW_TABLE, states, write_states
from streetdiff.runs.survey import is_survey
from streetdiff.wording import count
from streetdiff.workflows import survey
from streetdiff.workflows.analyze import reanalyse
from streetdiff.workflows.republish import republish

LOOPBACK = "127.0.0.1"

T = TypeVar("T")
AnySession: TypeAlias = Session | SurveySession
_Share = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class _Click:
    view: Annotated[int, Field(ge=0)]
    side: Side
    point: tuple[_Share, _Share]


@dataclass(frozen=True)
class _Other:
    other: Annotated[int, Field(ge=0)]


_DECISION: TypeAdapter[Judge | Weigh | Classify | Describe | Reset] = TypeAdapter(
    Annotated[Judge | Weigh | Classify | Describe | Reset, Field(discriminator="kind")]
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(session: AnySession) -> tuple[Flask, str]:
    """The app, and the path of its page. The path is a secret, against other users of a machine."""
    path = f"/{secrets.token_urlsafe(12)}/"
    app = Flask(__name__, static_url_path=f"{path}static")
    # Another site can point its own name at this machine, and then counts as the same origin.
    app.config.update(TRUSTED_HOSTS=[LOOPBACK, "localhost"], MAX_CONTENT_LENGTH=10_000)
    app.register_blueprint(_routes(session, app), url_prefix=path)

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


class _Turns:
    """Writes take turns, and none may rest on what another tab has changed since it was shown.

    A page says in `If-Match` what it believes: the `revision` of the pair's sheet or, to undo and
    redo, how many `writes` there have been.
    """

    def __init__(self, session: AnySession) -> None:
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
        return _json(sheet | {"writes": self.writes})


def _routes(session: AnySession, app: Flask) -> Blueprint:
    routes, turns = Blueprint("review", __name__), _Turns(session)

    @routes.get("")
    def page() -> Response:
        return app.send_static_file("index.html")

    @routes.get("static/<any('dom.js', 'viewer.js', 'viewer.css'):name>")
    def shared_with_reports(name: str) -> Response:
        return send_from_directory(STATIC, name)

    @routes.get("queue")
    def queue() -> Response:
        return _json({"writes": turns.writes} | session.queue())

    @routes.get("pairs/<int:number>")
    def pair(number: int) -> Response:
        return _json(session.sheet(number))

    @routes.get("pairs/<int:number>/<int:view>/<any(before, after):side>.jpg")
    def photograph(number: int, view: int, side: Side) -> Response:
        kept = {"Cache-Control": "private, max-age=3600"}
        return Response(session.jpeg(number, view, side), mimetype="image/jpeg", headers=kept)

    @routes.post("pairs/<int:number>/decide")
    def decide(number: int) -> Response:
        return turns.on_pair(number, lambda: session.decide(number, _body(_DECISION)))

    @routes.post("<any(undo, redo):way>")
    def retrace(way: str) -> Response:
        return turns.on_log(lambda: session.retrace(undoing=way == "undo"))

    @routes.post("finish")
    def finish() -> Response:
        response = _json({})
        response.call_on_close(session.finished.set)
        return response

    if isinstance(session, SurveySession):
        _add_survey_routes(routes, session, turns)
    else:
        _add_pair_routes(routes, session, turns)
    return routes


def _add_pair_routes(routes: Blueprint, session: Session, turns: _Turns) -> None:
    @routes.post("pairs/<int:number>/outline")
    def outline(number: int) -> Response:
        click = _body(TypeAdapter(_Click))
        return turns.on_pair(
            number, lambda: session.outline(number, click.view, click.side, click.point)
        )

    @routes.post("pairs/<int:number>/outline-again")
    def outline_again(number: int) -> Response:
        key: ObjectKey = _body(TypeAdapter(ObjectKey))
        return turns.on_pair(number, lambda: session.outline_again(number, key))

    @routes.post("analyse")
    def analyse() -> Response:
        with turns.lock:
            return _json({"finding": session.analyse()})

    @routes.get("analysis")
    def analysis() -> Response:
        policy = {"Content-Security-Policy": "frame-ancestors 'none'"}  # It brings the rest.
        return Response(session.analysis or abort(404), mimetype="text/html", headers=policy)


def _add_survey_routes(routes: Blueprint, session: SurveySession, turns: _Turns) -> None:
    @routes.get("pairs/<int:number>/nearest")
    def nearest(number: int) -> Response:
        return _json(session.nearest(number))

    @routes.post("pairs/<int:number>/merge")
    def merge(number: int) -> Response:
        other = _body(TypeAdapter(_Other)).other
        return turns.on_pair(number, lambda: session.merge(number, other))


def _body(shape: TypeAdapter[T]) -> T:
    try:
        return shape.validate_json(request.get_data())
    except ValidationError as error:
        abort(400, f"{error.errors()[0]['msg']}.")


def _json(value: Any, status: int = 200) -> Response:
    return Response(as_json(value), status, mimetype="application/json")


@dataclass(frozen=True, kw_only=True)
class ReviewResult(Result):
    pairs: pd.DataFrame
    """The rows of review.csv. For a survey, those of changes.csv."""
    report: Path | None
    """Of a study's analysis under the review's change points, if it gave any, or of a survey."""


def review(
    folder: str | os.PathLike[str],
    *,
    port: int = 0,
    browser: bool = True,
    device: str = "auto",
    blur: bool | None = None,
    overwrite: bool = False,
) -> ReviewResult:
    """Serve a page on which a person accepts, corrects or discards what was found.

    Each decision is saved at once. The call returns when Finish is pressed or it is interrupted,
    and first brings the folder's report and changes.csv up to date. That detects nothing again.

    Args:
        folder: The output of `annotate`, `compare`, `study`, `refresh` or `survey`.
        port: On 127.0.0.1. With 0, any that is free.
        browser: Whether to open the page. Its address is printed either way.
        device: Where the model that outlines a clicked object runs: `auto`, `cpu`, `cuda` or `mps`.
        blur: Whether the report blurs people and number plates. By default, as the run chose.
            The review page is always sharp.
        overwrite: Replace the folder's report and tables even if someone has edited them.

    Returns:
        What became of each pair, or a survey's changes as the review leaves them.

    Raises:
        InputError: If the folder holds nothing to review or is in use, one of its files was
            edited, or the port is taken.

    Example:
        >>> streetdiff.review("out/study").summary["accepted"]
    """
    root = Path(folder)
    with serving(root, port=port, device=device, overwrite=overwrite) as (url, session):
        if session.set_aside:
            warn(session.set_aside)
        notice(f"Reviewing {root} at {url}")
        notice("Each decision is saved at once. Press Finish on the page, or Ctrl-C here.")
        if browser:
            # A text browser would hold this thread, and the terminal.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            # On Windows, Ctrl-C cannot break an endless wait.
            while not session.finished.wait(0.2):
                pass
    manifest = read_manifest(root) or {}
    chosen = replace(Blur.recorded(manifest, blur), device=device)
    with output_folder(root, manifest["kind"], overwrite=overwrite, blur=chosen) as held:
        if blur is not None:
            held.describe(**manifest)
        if is_survey(root):
            return _survey_concluded(held.files)
        return _concluded(held.files, redraw=blur is not None)


@contextmanager
def serving(
    root: Path, *, port: int = 0, device: str = "auto", overwrite: bool = False
) -> Iterator[tuple[str, AnySession]]:
    """The page's address. The folder is held, so that no rerun changes it under the reviewer."""
    if not is_survey(root) and read_index(root).empty:
        raise InputError(f"{root} holds no pair to review.")
    manifest = read_manifest(root) or {}
    writes = [] if is_survey(root) else [REVIEW_TABLE]
    with (
        output_folder(root, manifest["kind"], overwrite=overwrite, writes=writes) as held,
        _listening(port) as listener,
    ):
        session = SurveySession(root) if is_survey(root) else Session(held.files, manifest, device)
        app, path = create_app(session)
        server = make_server(
            LOOPBACK, port, app, threaded=True, request_handler=_Quiet, fd=listener.fileno()
        )
        thread = threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True)
        thread.start()
        try:
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}{path}", session
        finally:
            server.shutdown()
            thread.join()


class _Quiet(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """The terminal is for what the person needs to read."""


def _listening(port: int) -> socket.socket:
    try:
        return socket.create_server((LOOPBACK, port))
    except (OSError, OverflowError):
        raise InputError(f"Port {port} is taken or not allowed. Leave out --port.") from None


def _survey_concluded(files: Writer) -> ReviewResult:
    result = survey.republish(files)
    return ReviewResult(
        headline=result.headline, summary=result.summary, pairs=result.changes, report=result.report
    )


def _concluded(files: Writer, *, redraw: bool = False) -> ReviewResult:
    root = files.root
    rows = write_states(files, states(root))
    counts = {
        name: int((rows["status"] == name).sum())
        for name in ("accepted", "discarded", "unreviewed")
    }
    lines = [
        f"Of {count(len(rows), 'pair')}: "
        + ", ".join(f"{number:,} {name}" for name, number in counts.items())
        + f". See {root / REVIEW_TABLE}."
    ]
    found: dict[str, Any] = {}
    if redraw or Decisions(root).path.exists():
        finding, found = republish(files)
        lines += [finding, f"Report: {root / REPORT}"]
    if analysis := reanalyse(files):
        lines.append(f"With the review's change points: {analysis.headline}")
    summary = {**found, "pairs": len(rows), **counts, "set_aside": int(rows["set_aside"].sum())}
    return ReviewResult(
        headline="\n".join(lines),
        summary=summary | {"analysis": analysis and analysis.summary},
        pairs=rows,
        report=analysis.report if analysis else None,
    )
