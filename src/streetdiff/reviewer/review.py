"""`review`: a local page on which a person accepts or corrects a folder's masks."""

import os
import socket
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from werkzeug.serving import WSGIRequestHandler, make_server

from streetdiff.engine.progress import notice
from streetdiff.errors import InputError
from streetdiff.report.wording import count
from streetdiff.reviewer.desk import Desk
from streetdiff.reviewer.server import LOOPBACK, create_app
from streetdiff.workflows.folder import output_folder, read_manifest
from streetdiff.workflows.masks.compared import read_index
from streetdiff.workflows.masks.reviewed import REVIEW_TABLE, states, write_states
from streetdiff.workflows.result import Result
from streetdiff.workflows.studies.reanalysis import reanalyse


@dataclass(frozen=True, kw_only=True)
class ReviewResult(Result):
    pairs: pd.DataFrame
    """The rows of review.csv."""
    report: Path | None
    """Of a study's analysis under the review's change points, if it gave any."""


def review(
    folder: str | os.PathLike[str], *, port: int = 0, browser: bool = True, device: str = "auto"
) -> ReviewResult:
    """Serve the page until Finish is pressed or the call is interrupted.

    Args:
        folder: The output of `annotate`, `compare`, `study` or `refresh`.
        port: On 127.0.0.1. With 0, any that is free.
        browser: Whether to open the page. Its address is printed either way.
    """
    root = Path(folder)
    with serving(root, port=port, device=device) as (url, desk):
        if desk.set_aside:
            notice(desk.set_aside)
        notice(f"Reviewing {root} at {url}")
        notice("Each decision is saved at once. Press Finish on the page, or Ctrl-C here.")
        if browser:
            # A text browser would hold this thread, and the terminal.
            threading.Thread(target=webbrowser.open, args=(url,), daemon=True).start()
        with suppress(KeyboardInterrupt):
            while not desk.finished.wait(0.2):  # On Windows, Ctrl-C cannot break an endless wait.
                pass
    return _concluded(root)


@contextmanager
def serving(root: Path, *, port: int = 0, device: str = "auto") -> Iterator[tuple[str, Desk]]:
    """The page's address. The folder is held, so that no rerun changes it under the reviewer."""
    if read_index(root).empty:
        raise InputError(f"{root} holds no pair to review.")
    manifest = read_manifest(root) or {}
    with output_folder(root, manifest["kind"]), _listening(port) as listener:
        desk = Desk(root, manifest, device)
        app, path = create_app(desk)
        server = make_server(
            LOOPBACK, port, app, threaded=True, request_handler=_Quiet, fd=listener.fileno()
        )
        thread = threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True)
        thread.start()
        try:
            yield f"http://{LOOPBACK}:{listener.getsockname()[1]}{path}", desk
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


def _concluded(root: Path) -> ReviewResult:
    rows = write_states(root / REVIEW_TABLE, states(root))
    counts = {
        name: int((rows["status"] == name).sum())
        for name in ("accepted", "discarded", "unreviewed")
    }
    lines = [
        f"Of {count(len(rows), 'pair')}: "
        + ", ".join(f"{number:,} {name}" for name, number in counts.items())
        + f". See {root / REVIEW_TABLE}."
    ]
    if analysis := reanalyse(root):
        lines.append(f"With the review's change points: {analysis.headline}")
    summary = {"pairs": len(rows), **counts, "set_aside": int(rows["set_aside"].sum())}
    return ReviewResult(
        headline="\n".join(lines),
        summary=summary | {"analysis": analysis and analysis.summary},
        pairs=rows,
        report=analysis.report if analysis else None,
    )
