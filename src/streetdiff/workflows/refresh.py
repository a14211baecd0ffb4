"""`refresh`: an update plan for a place-recognition database. It deletes nothing."""

import math
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from streetdiff.detect.settings import DetectorLike, detector_settings
from streetdiff.engine.paths import without_folders
from streetdiff.engine.running import EngineName
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.options import FIND, command
from streetdiff.panel.frames import COLUMNS
from streetdiff.panel.tables import TableSource, write_table, write_with_paths
from streetdiff.places.upkeep import Action
from streetdiff.publishing import pairs as pair_report
from streetdiff.publishing import upkeep as report
from streetdiff.publishing.page import FIGURES, Bullets, Note, Page, Part, Section, write_page
from streetdiff.results import Result, RunLog
from streetdiff.runs import index
from streetdiff.runs.blurring import Blur
from streetdiff.runs.database import Matched, Surveys, read_surveys
from streetdiff.runs.folder import PAIRS, REPORT, TABLES, output_folder
from streetdiff.runs.photographs import keeping_results
from streetdiff.runs.reruns import check_pairs
from streetdiff.runs.reviewed import review_note, reviewed_pairs, write_changes
from streetdiff.runs.runner import PairRunner, folders_for
from streetdiff.vlm.client import open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.wording import count, listed
from streetdiff.workflows.compare import dry_run

PLAN, DATABASE = "plan.csv", "database.csv"
_FILES = (PLAN, DATABASE, index.CHANGES, REPORT)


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
    paths, log = (path for one in given.values() for path in one.frames["path"].dropna()), RunLog()
    with (
        output_folder(
            out,
            "refresh",
            overwrite=overwrite,
            writes=_FILES,
            engine=engine,
            blur=Blur.of(blur, settings),
        ) as folder,
        keeping_results(paths, folder, log),
    ):
        files, root = folder.files, folder.path
        earlier = Matched.read(root)
        if earlier and (missing := earlier.missing_from(given)):
            files.permit(
                f"{root} holds a plan made with {count(len(missing), 'photograph')} that this run "
                f"lacks ({listed(missing, limit=4)})."
            )
        settings = folder.detector(settings)
        model = open_vlm(vlm, folder.replies, device=settings.device)
        surveys = Surveys(given, radius_m, settings, folder.results)
        log.extend(surveys.failures)
        runner = PairRunner(settings, model, folder.results, log)
        if as_settings(vlm).dry_run:
            estimate = dry_run(runner, surveys.pairs, folder)
            return RefreshResult(
                headline=estimate.headline, summary=estimate.summary, plan=pd.DataFrame()
            )
        folders = folders_for(surveys.table["id"], root / PAIRS, ())
        # At the same radius, a pair can only give way to a better match among added photographs.
        if not earlier or earlier.radius_m != radius_m:
            check_pairs(files, surveys.pairs, folders)
        rows = index.tabulate(runner.write(surveys.pairs, folders, folder, redetect), folders, root)
        changes = write_changes(files, index.with_places(rows, surveys.table))
        folder.describe(
            options={"radius_m": radius_m},
            detector=runner.describe(),
            vlm=model and model.describe(),
        )
        matched = surveys.matched
        matched.write(root)
        return _published(write_plan(matched, files), runner, changes, files)


@dataclass(frozen=True)
class Planned:
    plan: pd.DataFrame
    sizes: Mapping[str, int]
    recall: pd.DataFrame | None
    findings: list[str]
    sections: list[Section]


def write_plan(surveys: Matched, files: Writer) -> Planned:
    """Write plan.csv, database.csv and the recall, as any review leaves them."""
    root = files.root
    plan = surveys.plan(reviewed_pairs(root))
    databases = _databases(surveys.frames, plan)
    sizes = {policy: int(held.sum()) for policy, held in databases.items()}
    recall = surveys.recall(databases)
    write_with_paths(files, root / PLAN, plan, ["old", "new"])
    kept = surveys.frames[databases[report.PLANNED]]
    used = [name for name in COLUMNS if name in ("path", "date") or kept[name].notna().any()]
    write_with_paths(files, root / DATABASE, kept[used], ["path"])
    findings = [report.finding(plan, sizes)]
    if recall is None:
        files.remove(root / TABLES / "recall.csv", root / FIGURES / "recall.svg")
    else:
        write_table(
            files, root / TABLES / "recall.csv", recall.assign(size=recall["policy"].map(sizes))
        )
        findings.append(report.recall_finding(recall))
    sections = [report.plan_section(plan), report.recall_section(recall, sizes)]
    return Planned(plan, sizes, recall, findings, sections)


def _published(
    planned: Planned, runner: PairRunner, changes: pd.DataFrame, files: Writer
) -> RefreshResult:
    root, plan, sizes, recall = files.root, planned.plan, planned.sizes, planned.recall
    account = [pair_report.finding(changes)] if "review" in changes else []
    findings, sections = [*account, *planned.findings, *runner.findings], [*planned.sections]
    vlm, set_aside = runner.vlm, review_note(root)
    if len(changes):
        sections.append(pair_report.pictured_changes(files, changes, vlm, runner.settings))
    sections += pair_report.failures_section(list(runner.log.causes.items()))
    cautions = [runner.log.stopped, set_aside, *(vlm.warnings if vlm else ())]
    lead: list[Part] = [Bullets(findings[1:])] if findings[1:] else []
    lead += [Note(without_folders(text)) for text in cautions if text]
    write_page(files, Page("Database update", findings[0], sections, lead))
    return RefreshResult(
        headline="\n".join(filter(None, [*findings, set_aside, f"Report: {root / REPORT}"])),
        summary={
            **{str(action): int((plan["action"] == action).sum()) for action in Action},
            "sizes": sizes,
            "recall": None if recall is None else recall.to_dict("records"),
            **runner.summary,
        },
        failures=runner.log.failures,
        stopped=runner.log.stopped,
        plan=plan,
        recall=recall,
        report=root / REPORT,
    )


def _databases(frames: pd.DataFrame, plan: pd.DataFrame) -> Mapping[str, np.ndarray]:
    """Which frames each policy holds."""
    old = (frames["survey"] == "old").to_numpy()
    new = ((frames["survey"] == "new") & frames["gate"].isna()).to_numpy()
    taken = frames["path"].isin(plan["new"][plan["action"] != Action.KEEP]).to_numpy()
    dropped = frames["path"].isin(plan["old"][plan["action"] == Action.REPLACE]).to_numpy()
    return {
        report.NEVER: old,
        report.PLANNED: (old & ~dropped) | (new & taken),
        report.EVERYTHING: old | new,
    }
