"""`refresh`: an update plan for a place-recognition database. It deletes nothing."""

import math
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from streetdiff.detect.settings import DetectorLike, detector_settings
from streetdiff.engine.running import EngineName
from streetdiff.errors import InputError
from streetdiff.options import FIND, command
from streetdiff.panel.tables import TableSource
from streetdiff.publishing.pair_files import check_folders
from streetdiff.publishing.pairs import CHANGES
from streetdiff.publishing.refresh import DATABASE, PLAN, draw
from streetdiff.results import Result, RunLog
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import PAIRS, REPORT, output_folder
from streetdiff.runs.refresh import RefreshRecord, Surveys, read_surveys
from streetdiff.runs.reruns import Earlier, folders_for
from streetdiff.runs.runner import PairRunner, described_vlm
from streetdiff.vlm.client import open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.wording import count, listed
from streetdiff.workflows.compare import headline, planned

_WRITES = (PLAN, DATABASE, CHANGES, REPORT)


@dataclass(frozen=True, kw_only=True)
class RefreshResult(Result):
    plan: pd.DataFrame
    """The rows of plan.csv, with absolute paths. Empty after a dry run."""
    recall: pd.DataFrame | None = None
    """The rows of tables/recall.csv. None without queries."""
    report: Path | None = None


@command(FIND)
def refresh(
    old: TableSource,
    new: TableSource,
    *,
    out: str | os.PathLike[str],
    queries: TableSource | None = None,
    radius_m: float = 25.0,
    look_for: str | None = None,
    detector: DetectorLike = "default",
    vlm: VlmLike = "local",
    day_first: bool | None = None,
    device: str | None = None,
    engine: EngineName = "local",
    redetect: bool | Collection[str] = False,
    encoding: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> RefreshResult:
    """Plan which photographs of a place-recognition database to keep, replace or add.

    Nothing is deleted or moved. New photographs are not compared with each other, so thin out a
    burst first.

    Args:
        old: The database, as a folder or a frames table.
        new: The newer photographs, likewise.
        queries (PANEL): Other photographs, each with a standpoint or a position, for measuring
            recall.
        radius_m (--radius METRES): Photographs further apart are different places. The default is
            the field's convention.

    Returns:
        The `plan`, with an action and a reason in each row, and `recall` if there were queries.

    Raises:
        InputError: The input or an option cannot be used, or the run would drop results of `out`.

    Example:
        >>> streetdiff.refresh("database", "new", out="update").plan
    """
    if not 0 < radius_m < math.inf:
        raise InputError(f"--radius must be above 0 metres, not {radius_m:g}.")
    settings = detector_settings(detector, look_for, device)
    given = read_surveys(old, new, queries, day_first, encoding)
    paths, log = [path for one in given.values() for path in one.frames["path"].dropna()], RunLog()
    claim = output_folder(
        out,
        "refresh",
        overwrite=overwrite,
        writes=_WRITES,
        engine=engine,
        blur=Blur.of(blur, settings),
    )
    with claim as folder:
        settings, earlier = folder.detector(settings), Earlier(folder)
        then = record.matched if (record := folder.earlier(RefreshRecord)) else None
        if then and (missing := then.resolved(folder.path).missing_from(given)):
            folder.files.permit(
                f"{folder.path} holds a plan made with {count(len(missing), 'photograph')} that "
                f"this run lacks ({listed(missing, limit=4)})."
            )
        model = open_vlm(vlm, folder.replies, device=settings.device)
        surveys = Surveys(given, radius_m, settings, folder.results, earlier.digests(paths, log))
        log.extend(surveys.failures)
        pairs, folders = surveys.pairs, folders_for(surveys.table["id"], PAIRS, earlier.folders)
        check_folders(earlier, folders)
        # At the same radius, a pair can only give way to a better match among added ones.
        if then and then.radius_m != radius_m:
            earlier.permit_loss(earlier.lost_by(pairs, folders))
        runner = PairRunner(settings, model, folder.results, log)
        if as_settings(vlm).dry_run:
            cost = planned(runner, pairs, folder)
            return RefreshResult(
                headline=cost.headline,
                summary=cost.summary,
                failures=cost.failures,
                plan=pd.DataFrame(),
            )
        found = runner.record(pairs, folders, earlier, redetect).at(surveys.table)
        matched = surveys.matched.routed(folder.path)
        folder.describe(
            options={"radius_m": radius_m},
            detector=runner.describe(),
            vlm=described_vlm(model, folder),
        )
        folder.keep(RefreshRecord(found, runner.course, matched))
        drawn = draw(folder)
    recall = None if drawn.recall is None else drawn.recall.to_dict("records")
    return RefreshResult(
        headline=headline(drawn, folder.path),
        summary={**drawn.actions, "sizes": drawn.sizes, "recall": recall, **drawn.course.summary},
        failures=log.failures,
        stopped=log.stopped,
        plan=drawn.plan,
        recall=drawn.recall,
        report=folder.path / REPORT,
    )
