"""`review`: a local page on which a person accepts or corrects a folder's masks."""

import os
import threading
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import pandas as pd

from streetdiff.engine.progress import notice, warn
from streetdiff.errors import InputError
from streetdiff.options import FIND, command
from streetdiff.publishing import survey
from streetdiff.publishing.maps import Tiles
from streetdiff.publishing.pairs import REVIEW_TABLE, Drawn, review_table, tally
from streetdiff.publishing.rates import SAMPLE
from streetdiff.publishing.study import DrawnStudy
from streetdiff.results import Result
from streetdiff.reviewer.app import served
from streetdiff.reviewer.sample import SampleSession, add_routes
from streetdiff.reviewer.session import Session, add_pair_routes
from streetdiff.reviewer.survey import SurveySession, add_survey_routes
from streetdiff.runs.folder import REPORT, OutputFolder, existing_folder
from streetdiff.runs.pairs import REVIEWED, PairResults
from streetdiff.runs.survey import Survey, is_survey
from streetdiff.wording import count
from streetdiff.workflows.report import draw

AnySession: TypeAlias = Session | SampleSession | SurveySession


@dataclass(frozen=True, kw_only=True)
class ReviewResult(Result):
    pairs: pd.DataFrame
    """The rows of review.csv. For a survey, those of changes.csv, and for a sample its answers."""
    report: Path | None
    """Of a study's analysis under the review's change points, if it gave any, or of a survey."""


@command(FIND)
def review(
    folder: str | os.PathLike[str],
    *,
    sample: int | None = None,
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
        folder (DIR): The output of `annotate`, `compare`, `study`, `refresh` or `survey`.
        sample (N): In place of that, say of this many pairs, drawn at random, whether each changed.
            The detector's answer is hidden, and `rates` corrects its share with yours. Stop at any
            time, and give a larger number to go on.
        port (N): On 127.0.0.1. With 0, any that is free.
        browser: Whether to open the page. Its address is printed either way.
        device: Where the model that outlines a clicked object runs: `auto`, `cpu`, `cuda` or `mps`.
        blur: Whether the report blurs people and number plates. By default, as the run chose. The
            review page is always sharp.
        overwrite: Replace the folder's report and tables even if someone has edited them.

    Returns:
        What became of each pair, or a survey's changes as the review leaves them.

    Raises:
        InputError: If the folder holds nothing to review or is in use, one of its files was
            edited, or the port is taken.

    Example:
        >>> streetdiff.review("out/study").summary["accepted"]
    """
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, not {port}.")
    if sample is not None and sample < 1:
        raise InputError(f"--sample must be 1 or more, not {sample}.")
    root = Path(folder)
    with serving(root, sample=sample, port=port, device=device, overwrite=overwrite) as (
        url,
        session,
    ):
        if not isinstance(session, SampleSession) and session.set_aside:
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
    with existing_folder(root, overwrite=overwrite, blur=blur, device=device) as held:
        if is_survey(root):
            return _survey_concluded(held)
        return _sample_concluded(held) if sample else _concluded(held)


@contextmanager
def serving(
    root: Path,
    *,
    sample: int | None = None,
    port: int = 0,
    device: str = "auto",
    overwrite: bool = False,
) -> Iterator[tuple[str, AnySession]]:
    """The page's address. The folder is held, so that no rerun changes it under the reviewer."""
    if not is_survey(root) and PairResults(root).rows.empty:
        raise InputError(f"{root} holds no pair to review.")
    if sample and is_survey(root):
        raise InputError(
            f"{root} is a survey. --sample draws from the pairs of a study or comparison."
        )
    with existing_folder(root, overwrite=overwrite) as held:
        if sample:
            drawn = SampleSession(PairResults(root), sample)
            with served(drawn, "sample.html", add_routes, port) as url:
                yield url, drawn
        elif is_survey(root):
            changes, tiles = SurveySession(root, held.record(Survey)), Tiles.of_folder(root)
            with served(changes, "survey.html", add_survey_routes, port, tiles) as url:
                yield url, changes
        else:
            held.files.check([root / REVIEW_TABLE])
            pairs = Session(held, device)
            with served(pairs, "pairs.html", add_pair_routes, port) as url:
                yield url, pairs


def _survey_concluded(folder: OutputFolder) -> ReviewResult:
    result = survey.draw(folder)
    return ReviewResult(
        headline=result.headline, summary=result.summary, pairs=result.changes, report=result.report
    )


def _sample_concluded(folder: OutputFolder) -> ReviewResult:
    drawn = draw(folder)
    assert isinstance(drawn, Drawn)
    assert drawn.pairs
    rates = drawn.pairs.rates
    assert rates
    answered = rates.record.pairs.dropna(subset="reviewed")
    lines = [f"{count(len(answered), 'pair')} reviewed so far. See {folder.path / SAMPLE}."]
    return ReviewResult(
        headline="\n".join([*lines, rates.finding, f"Report: {folder.path / REPORT}"]),
        summary=rates.summary,
        pairs=answered,
        report=folder.path / REPORT,
    )


def _concluded(folder: OutputFolder) -> ReviewResult:
    root, results = folder.path, PairResults(folder.path)
    results.decisions.log.open()
    drawn, rows = draw(folder), review_table(results)
    assert isinstance(drawn, Drawn)
    assert drawn.pairs
    counts = {
        name: int((rows["status"] == name).sum())
        for name in ("accepted", "discarded", "unreviewed")
    }
    tallied = ", ".join(f"{number:,} {name}" for name, number in counts.items())
    lines = [f"Of {count(len(rows), 'pair')}: {tallied}. See {root / REVIEW_TABLE}."]
    lines += [drawn.pairs.finding, f"Report: {root / REPORT}"]
    summary = tally(drawn.pairs.changes) | counts | {"set_aside": int(rows["set_aside"].sum())}
    analysis, page = None, root / REVIEWED / REPORT
    if isinstance(drawn, DrawnStudy):
        analysis = drawn.reviewed
        summary |= {name: n for name, n in drawn.summary.items() if name.endswith("_changes")}
    if analysis:
        lines += [f"With the review's change points: {analysis.finding}", f"Report: {page}"]
    return ReviewResult(
        headline="\n".join(lines),
        summary={**summary, "analysis": analysis and analysis.summary},
        pairs=rows,
        report=page if analysis else None,
    )
