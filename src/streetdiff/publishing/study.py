"""Writing a study: its tables, summary, manifest and report. Nothing is computed here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from streetdiff.engine.paths import without_folders
from streetdiff.engine.writer import Writer
from streetdiff.panel.tables import write_table
from streetdiff.publishing import pairs as pair_report
from streetdiff.publishing import timelines, verdicts
from streetdiff.publishing.analysis import AREAS, METHODS, draw_analysis, write_methods
from streetdiff.publishing.page import (
    FIGURES,
    Bullets,
    Note,
    Page,
    Part,
    Section,
    Table,
    write_page,
)
from streetdiff.runs import index
from streetdiff.runs.folder import (
    PAIRS,
    REPORT,
    SCORES,
    SUMMARY,
    TABLES,
    OutputFolder,
    read_manifest,
)
from streetdiff.runs.runner import clear_others, described_vlm
from streetdiff.runs.study import Analysed, Study
from streetdiff.wording import count

_FROM_SCORES = ("same_place", "between_place", "same_place_share")
_TRANSITIONS = ("control_transitions", "change_transitions")
_SET_BY_CONTROLS = (
    "Controls that set the threshold flatter the rate over all controls. Go by the rate on the "
    "pairs that did not set it."
)
_PER_FRAME = (SCORES, "evidence.parquet", "frame_pairs.parquet", "transitions.parquet")


@dataclass
class Contents:
    """What the parts of a study add to its report and its summary."""

    summary: dict[str, Any]
    notes: list[Note]
    findings: list[str] = field(default_factory=list)
    """The first opens the report."""
    sections: list[Section] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    headline: str = ""

    def add_table(self, files: Writer, name: str, table: pd.DataFrame) -> None:
        write_table(files, files.root / TABLES / f"{name}.csv", table)
        self.tables[name] = table


def write_study(
    run: Study, folder: OutputFolder, *, title: str, notes: Sequence[Note] = ()
) -> Contents:
    root, files = folder.path, folder.files
    contents = Contents(dict.fromkeys(_FROM_SCORES + _TRANSITIONS), [*notes, *_cautions(run)])
    _add_verdicts(contents, run, files)
    _add_timelines(contents, run, files)
    if run.analysed:
        _add_scores(contents, run.analysed, files)
    elif run.readings:
        contents.findings.append("No photograph was scored.")
    _remove_outdated(run, files, contents.tables)
    reviewed = pair_report.review_notes(root, run.changes)
    contents.notes += reviewed
    if run.changes is not None and "review" in run.changes:
        account = pair_report.finding(run.changes)
        contents.findings.sort(key=lambda finding: finding != account)
    if run.pairing.table.empty:
        contents.findings.insert(0, run.pairing.why_no_pair())
    failures = list(run.log.causes.items())
    contents.sections += [_pairing_section(run), *pair_report.failures_section(failures)]

    finding, *others = contents.findings
    lead: list[Part] = [*([Bullets(others)] if others else []), *contents.notes]
    write_page(files, Page(title, finding, contents.sections, lead))
    cautions = [*(note.text for note in contents.notes), *contents.summary.get("notes", ())]
    contents.summary |= _counts(run) | {"finding": finding, "notes": list(dict.fromkeys(cautions))}
    files.write_json(root / SUMMARY, contents.summary)
    _describe(run, folder, list(contents.tables))
    lines = [*contents.findings[:4], *(f"Note: {note.text}" for note in (*notes, *reviewed))]
    contents.headline = "\n".join([*lines, f"Report: {root / REPORT}"])
    return contents


def _remove_outdated(run: Study, files: Writer, tables: Collection[str]) -> None:
    """A folder shows its latest run. What an earlier one computed stays in the store."""
    root = files.root
    earlier = (read_manifest(root) or {}).get("tables", ())
    files.remove(*(root / TABLES / f"{name}.csv" for name in earlier if name not in tables))
    if run.changes is None:
        clear_others(files, root / PAIRS, ())
        files.remove(root / index.CHANGES, root / index.INDEX)
    if run.followed is None:
        files.remove(root / FIGURES / f"{timelines.FIGURE}.svg")
    if run.analysed is None:
        files.remove(*(root / TABLES / name for name in _PER_FRAME))
        files.remove(root / AREAS, root / METHODS)
        files.prune(root / FIGURES)
        files.prune(root / TABLES)


def _cautions(run: Study) -> list[Note]:
    notes = (
        [Note(f"This run is unfinished. {without_folders(run.log.stopped)}", "alert")]
        if run.log.stopped
        else []
    )
    if run.log.failures:
        notes.append(Note(f"{count(len(run.log.failures), 'item')} failed: see the last section."))
    if not run.pairing.dated and run.readings:
        text = (
            "The folders give an order but no usable dates. The years 2000 and 2001 stand in for "
            "old and new, so figures about intervals and the calendar mean nothing."
        )
        notes.append(Note(text))
    if run.kept_masks:
        notes.append(
            Note("The masks are an earlier run's. This one skipped the detector.", "neutral")
        )
    notes += map(Note, run.vlm.warnings if run.vlm else ())
    return notes + [Note(text, "neutral") for text in run.labelled.notes]


def _add_verdicts(contents: Contents, run: Study, files: Writer) -> None:
    if run.rates is None:
        return
    if run.changes is not None:
        _add_changes(contents, run, run.changes, files)
    elif run.opinions is not None:
        rows = run.with_places(run.opinions)
        contents.findings.append(verdicts.opinions_finding(rows))
        contents.sections.append(verdicts.opinions_section(rows))
    contents.add_table(files, "verdict_rates", run.rates)
    if run.opinions is not None:
        contents.add_table(files, "vlm_change", run.opinions)
    contents.findings[1:1] = verdicts.rate_findings(run.rates)
    if run.calibration:
        contents.findings.insert(1, run.calibration.finding)
        contents.summary |= run.calibration.summary
        contents.notes.append(Note(_SET_BY_CONTROLS, "neutral"))
    contents.sections += verdicts.rates_section(run.rates)
    contents.summary["verdict_rates"] = run.rates.to_dict("records")


def _add_changes(contents: Contents, run: Study, changes: pd.DataFrame, files: Writer) -> None:
    contents.summary |= pair_report.tally(changes)
    if changes.empty:
        return
    contents.findings.append(pair_report.finding(changes))
    contents.sections.append(
        pair_report.pictured_changes(
            files, changes, run.vlm if run.design.masks else None, run.design.detector
        )
    )
    if run.opinions is not None:
        cards = pair_report.cards(files.root, verdicts.disagreements_to_show(changes))
        contents.findings.append(verdicts.disagreement_finding(changes))
        contents.sections.append(verdicts.disagreement_section(changes, cards))
        contents.summary["disagreements"] = len(verdicts.disagreements(changes))


def _add_timelines(contents: Contents, run: Study, files: Writer) -> None:
    if (followed := run.followed) is None:
        return
    contents.add_table(files, "timelines", followed.table)
    contents.findings.append(timelines.finding(followed))
    contents.sections.insert(1, timelines.section(followed))
    contents.summary |= followed.summary


def _add_scores(contents: Contents, found: Analysed, files: Writer) -> None:
    written = draw_analysis(files, found.record)
    notes = [*map(Note, written.cautions), *(Note(text, "neutral") for text in written.notes)]
    write_table(files, files.root / TABLES / "evidence.parquet", found.evidence)
    # With too few pairs for the scores to show anything, the masks have more to say.
    if not found.record.analysis.has_findings and contents.findings:
        contents.findings.append(" ".join([written.finding, *written.findings]))
        contents.sections.append(Section("The scores", notes))
    else:
        contents.findings = [written.finding, *contents.findings, *written.findings]
        contents.notes += notes
        write_methods(files, written.methods)
    contents.sections.append(written)  # type: ignore[arg-type]
    contents.tables |= written.tables
    contents.summary |= {**written.summary, "frames_scored": written.summary["frames"]}


def _pairing_section(run: Study) -> Section:
    caption = (
        f"{count(len(run.pairing.frames), 'row')} gave {count(len(run.pairing.table), 'pair')}, "
        "which are in pairs.csv. rejected.csv gives the reason for each row set aside."
    )
    return Section("From photographs to pairs", [Table(run.pairing.funnel, caption)])


def _counts(run: Study) -> dict[str, Any]:
    seen = run.labelled.visits.dropna(subset="picture")
    counts = {
        "frames": len(seen),
        "standpoints": seen["standpoint"].nunique(),
        "pairs": len(run.pairing.table),
        "failed": len(run.log.failures),
        "vlm_calls": run.vlm.calls if run.vlm else 0,
        "stopped": run.log.stopped,
    }
    if run.analysed is None:
        steps = run.labelled.steps
        for name in _TRANSITIONS:
            role = name.removesuffix("_transitions")
            counts[name] = 0 if steps is None else int((steps["role"] == role).sum())
    return counts


def _describe(run: Study, folder: OutputFolder, tables: list[str]) -> None:
    folder.describe(
        detector=run.detector,
        vlm=described_vlm(run.vlm, folder.path, kept=run.kept_masks),
        instrument=run.readings and run.readings.instrument,
        options=run.design.options | {"masks": run.changes is not None, "pair_by": run.panel.by},
        tables=tables,
    )
