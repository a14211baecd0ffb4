"""Bringing a folder of pairs up to date with its review. It detects nothing."""

import json
from pathlib import Path
from typing import Any

from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.panel.tables import write_table
from streetdiff.publishing import pairs, timelines
from streetdiff.publishing.page import Note, write_page
from streetdiff.publishing.revision import Earlier, stands
from streetdiff.runs.database import Matched
from streetdiff.runs.folder import REPORT, STORE, SUMMARY, TABLES, read_manifest
from streetdiff.runs.index import read_index
from streetdiff.runs.reviewed import write_changes
from streetdiff.runs.timelines import Followed, follow_study, recalled
from streetdiff.workflows.refresh import write_plan

_OLD_PLAN = Note("The plan predates this review. Run `streetdiff refresh` again to follow it.")


def republish(files: Writer) -> tuple[str, dict[str, Any]]:
    """Rewrite changes.csv and the report, with a study's timelines or a database's plan.

    Returns the report's finding, and the counts behind it.
    """
    root = files.root
    kind = (read_manifest(root) or {})["kind"]
    changes = write_changes(files, read_index(root))
    earlier = Earlier.read(root / REPORT, [pairs.detectors_finding(changes)])
    findings, counts = [pairs.finding(changes)], pairs.tally(changes)
    sections = [pairs.changes_section(files, changes, earlier.naming)]
    notes = pairs.review_notes(root, changes)
    if kind in ("study", "demo") and (followed := _followed(root)):
        write_table(files, root / TABLES / "timelines.csv", followed.table)
        findings.append(timelines.finding(followed))
        sections.append(timelines.section(followed))
        counts |= followed.summary
    elif kind == "refresh" and (matched := Matched.read(root)):
        planned = write_plan(matched, files)
        findings += planned.findings
        sections += planned.sections
    elif kind == "refresh":
        notes.append(_OLD_PLAN)
    write_page(files, earlier.revised(findings, notes, sections))
    if (root / SUMMARY).is_file():
        _update_summary(files, findings[0], notes, counts)
    return findings[0], counts


def _followed(root: Path) -> Followed | None:
    with Store(root / STORE / "results.sqlite") as store:
        return follow_study(root, recalled(store))


def _update_summary(files: Writer, finding: str, notes: list[Note], counts: dict[str, int]) -> None:
    path = files.root / SUMMARY
    written = json.loads(path.read_bytes())
    summary = {name: value for name, value in written.items() if not name.startswith("reviewed_")}
    cautions = [*filter(stands, summary.get("notes", ())), *(note.text for note in notes)]
    files.write_json(path, summary | counts | {"finding": finding, "notes": cautions})
