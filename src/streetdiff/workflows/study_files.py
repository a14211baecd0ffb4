"""The tables, summary, manifest and report of a study."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine.files import write_json
from streetdiff.panel.scores import read_scores
from streetdiff.panel.tables import write_csv, write_parquet
from streetdiff.panel.transitions import build_panel
from streetdiff.report import pairs, verdicts
from streetdiff.report import pairs as pair_report
from streetdiff.report import timelines as timelines_report
from streetdiff.report.page import FIGURES, Bullets, Note, Page, Part, Section, Table, write_page
from streetdiff.report.reliability.files import write_files
from streetdiff.report.reliability.sections import FIGURE_NAMES
from streetdiff.results import Result
from streetdiff.runs import index, readings, runner, timelines
from streetdiff.runs.folder import REPORT, SCORES, SUMMARY, TABLES, OutputFolder, read_manifest
from streetdiff.runs.reviewed import review_notes
from streetdiff.runs.timelines import second_looks
from streetdiff.stats.analysis import analyse
from streetdiff.vlm.client import Estimate, Vlm
from streetdiff.vlm.validity import validity_of
from streetdiff.wording import count
from streetdiff.workflows.analyze import reanalyse
from streetdiff.workflows.studying import PAIRS, Gathered

_FROM_SCORES = ("same_place", "between_place", "same_place_share")
_TRANSITIONS = ("control_transitions", "change_transitions")
_PER_FRAME = (SCORES, "evidence.parquet", "frame_pairs.parquet", "transitions.parquet")


@dataclass(frozen=True, kw_only=True)
class StudyResult(Result):
    changes: pd.DataFrame | None = None
    """The rows of changes.csv. None without masks."""
    scores: pd.DataFrame | None = None
    """The rows of tables/scores.parquet. None if nothing was scored."""
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """Each CSV file in tables/, by its name without the suffix."""
    report: Path | None = None
    """None after a dry run."""


@dataclass
class _Draft:
    """What the parts of a study add to its report and its summary."""

    summary: dict[str, Any]
    notes: list[Note]
    findings: list[str] = field(default_factory=list)
    """The first opens the report."""
    sections: list[Section] = field(default_factory=list)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


def publish(
    run: Gathered, folder: OutputFolder, *, title: str, notes: Sequence[Note] = ()
) -> StudyResult:
    if run.design.vlm.dry_run:
        estimate = run.vlm.estimate if run.vlm else Estimate(None, None)
        return StudyResult(
            headline=estimate.headline, summary=estimate.summary, failures=tuple(run.failures)
        )
    root = folder.path
    _remove_outdated(run, root)
    draft = _Draft(dict.fromkeys(_FROM_SCORES + _TRANSITIONS), [*notes, *_cautions(run)])
    changes = _add_verdicts(draft, run, root)
    if changes is not None and not changes.empty:
        _add_timelines(draft, run, folder)
    scores = _add_scores(draft, run, run.vlm, folder) if run.vlm else None
    reviewed = [Note(text) for text in review_notes(root)]
    draft.notes += reviewed
    if run.pairing.table.empty:
        draft.findings.insert(0, run.pairing.why_no_pair())
    failures = [(failure.item, failure.cause) for failure in run.failures]
    draft.sections += [_pairing_section(run), *pair_report.failures_section(failures)]

    finding, *others = draft.findings
    lead: list[Part] = [*([Bullets(others)] if others else []), *draft.notes]
    write_page(root / REPORT, Page(title, finding, draft.sections, lead))
    summary = draft.summary | _counts(run) | {"finding": finding}
    cautions = [*(note.text for note in draft.notes), *draft.summary.get("notes", ())]
    summary["notes"] = list(dict.fromkeys(cautions))
    write_json(root / SUMMARY, summary)
    _describe(run, folder, list(draft.tables))
    reanalyse(root)
    lines = [*draft.findings[:4], *(f"Note: {note.text}" for note in (*notes, *reviewed))]
    return StudyResult(
        headline="\n".join([*lines, f"Report: {root / REPORT}"]),
        summary=summary,
        failures=tuple(run.failures),
        stopped=run.stopped,
        changes=changes,
        scores=scores,
        tables=draft.tables,
        report=root / REPORT,
    )


def _remove_outdated(run: Gathered, root: Path) -> None:
    """A folder shows its latest run. What an earlier one computed stays in the store."""
    earlier = (read_manifest(root) or {}).get("tables", ())
    outdated = [file for file in (root / TABLES).glob("*.csv") if file.stem in earlier]
    if run.found is None:
        runner.clear_others(root / PAIRS, ())
        outdated += [root / index.CHANGES, root / index.INDEX]
    if not run.has_scores:
        outdated += [root / "areas.geojson", *(root / TABLES / name for name in _PER_FRAME)]
        outdated += [root / FIGURES / f"{name}.svg" for name in FIGURE_NAMES]
    for file in outdated:
        file.unlink(missing_ok=True)


def _cautions(run: Gathered) -> list[Note]:
    notes = [Note(f"This run is unfinished. {run.stopped}", "alert")] if run.stopped else []
    if run.failures:
        notes.append(Note(f"{count(len(run.failures), 'item')} failed: see the last section."))
    if not run.pairing.dated and run.readings:
        text = (
            "The folders give an order but no usable dates. The years 2000 and 2001 stand in for "
            "old and new, so figures about intervals and the calendar mean nothing."
        )
        notes.append(Note(text))
    notes += map(Note, run.vlm.warnings if run.vlm else ())
    return notes + [Note(text, "neutral") for text in run.labelled.notes]


def _add_verdicts(draft: _Draft, run: Gathered, root: Path) -> pd.DataFrame | None:
    judged = [rows for rows in (run.found, run.opinions) if rows is not None]
    if not judged:
        return None
    rows = index.with_places(judged[0], run.labelled.with_roles(run.pairing.table))
    changes = None
    if run.found is None:
        draft.findings.append(verdicts.opinions_finding(rows))
        draft.sections.append(verdicts.opinions_section(rows))
    else:
        if run.opinions is not None:
            rows = rows.merge(run.opinions, on="id")
        changes = index.write_changes(root, rows)
        _add_changes(draft, run, changes, root)
    tables = {"verdict_rates": verdicts.rates(rows), "vlm_change": run.opinions}
    for name, table in tables.items():
        if table is not None:
            write_csv(root / TABLES / f"{name}.csv", table)
            draft.tables[name] = table
    rates = draft.tables["verdict_rates"]
    draft.findings[1:1] = verdicts.rate_findings(rates)
    draft.sections += verdicts.rates_section(rates)
    draft.summary["verdict_rates"] = rates.to_dict("records")
    return changes


def _add_changes(draft: _Draft, run: Gathered, changes: pd.DataFrame, root: Path) -> None:
    draft.summary |= pair_report.tally(changes)
    if changes.empty:
        return
    draft.findings.append(pair_report.finding(changes))
    draft.sections.append(
        pairs.pictured_changes(root, changes, run.vlm, run.design.detector, f"{PAIRS}/<id>/")
    )
    if run.opinions is not None:
        cards = pairs.cards(root, verdicts.disagreements_to_show(changes))
        draft.findings.append(verdicts.disagreement_finding(changes))
        draft.sections.append(verdicts.disagreement_section(changes, cards))
        draft.summary["disagreements"] = len(verdicts.disagreements(changes))


def _add_timelines(draft: _Draft, run: Gathered, folder: OutputFolder) -> None:
    if run.stopped:
        look = timelines.recalled(folder.results)
    else:
        look = second_looks(run.pairing.pairs, run.design.detector, folder)
    if followed := timelines.follow_study(folder.path, look):
        write_csv(folder.path / TABLES / "timelines.csv", followed.table)
        draft.findings.append(timelines_report.finding(followed.table))
        draft.sections.insert(1, timelines_report.section(followed.lines, followed.table))
        draft.tables["timelines"] = followed.table
        draft.summary |= followed.summary
    else:
        (folder.path / FIGURES / f"{timelines_report.FIGURE}.svg").unlink(missing_ok=True)


def _add_scores(
    draft: _Draft, run: Gathered, vlm: Vlm, folder: OutputFolder
) -> pd.DataFrame | None:
    if run.readings is None:
        return None
    if not run.has_scores:
        draft.findings.append("No photograph was scored.")
        return None
    visits, root, known = run.labelled.visits, folder.path, validity_of(vlm)
    table = readings.scores_table(visits, run.readings, folder.results, root)
    scores = read_scores(table, dimensions=list(vlm.instrument.dimensions), by=run.design.by)
    analysis = analyse(
        build_panel(scores),
        rungs=run.rungs,
        failing=known.failing,
        grouped=run.design.by is not None,
        since=run.design.since,
    )
    written = write_files(analysis, scores, root, validity=known.note)
    evidence = readings.evidence_table(table, visits, run.readings)
    write_parquet(root / TABLES / "evidence.parquet", evidence)
    # With too few pairs for the scores to show anything, the masks have more to say.
    if analysis.too_few and draft.findings:
        draft.findings.append(" ".join([written.finding, *written.findings]))
        draft.sections.append(Section("The scores", written.notes))
    else:
        draft.findings = [written.finding, *draft.findings, *written.findings]
        draft.notes += written.notes
    draft.sections += written.sections
    draft.tables |= written.tables
    draft.summary |= {**written.summary, "frames_scored": written.summary["frames"]}
    return table


def _pairing_section(run: Gathered) -> Section:
    caption = (
        f"{count(len(run.pairing.frames), 'row')} gave {count(len(run.pairing.table), 'pair')}, "
        "which are in pairs.csv. rejected.csv gives the reason for each row set aside."
    )
    return Section("From photographs to pairs", [Table(run.pairing.funnel, caption)])


def _counts(run: Gathered) -> dict[str, Any]:
    seen = run.labelled.visits.dropna(subset="picture")
    counts = {
        "frames": len(seen),
        "standpoints": seen["standpoint"].nunique(),
        "pairs": len(run.pairing.table),
        "failed": len(run.failures),
        "vlm_calls": run.vlm.calls if run.vlm else 0,
        "stopped": run.stopped,
    }
    if not run.has_scores:
        steps = run.labelled.steps
        for name in _TRANSITIONS:
            role = name.removesuffix("_transitions")
            counts[name] = 0 if steps is None else int((steps["role"] == role).sum())
    return counts


def _describe(run: Gathered, folder: OutputFolder, tables: list[str]) -> None:
    design = run.design
    folder.describe(
        detector=run.comparer and run.comparer.describe(),
        vlm=run.vlm and run.vlm.describe(),
        instrument=run.readings and run.readings.instrument,
        options={
            "masks": design.masks,
            "scores": design.scored,
            "ask_change": design.ask_change,
            "noise_floor": design.noise_floor,
            "pair_by": run.panel.by,
            "gates": design.gates,
            "headings_deg": list(design.headings_deg),
            "by": design.by,
            "treated": design.treated and design.treated.name,
            "since": design.since and design.since.isoformat(),
        },
        tables=tables,
    )
