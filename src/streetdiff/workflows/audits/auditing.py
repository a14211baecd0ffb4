"""What the audits share: their instruments, their output folder and their result."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd

from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.files import write_json
from streetdiff.engine.running import EngineName
from streetdiff.errors import InputError
from streetdiff.experiments.sample import Sample
from streetdiff.experiments.tally import Tally
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.statistics import STATISTICS
from streetdiff.panel.tables import write_csv, write_parquet
from streetdiff.report.audits.parts import sample_section
from streetdiff.report.page import FIGURES, Figure, Note, Page, write_page
from streetdiff.report.pairs import failures_section
from streetdiff.report.wording import count
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.settings import VlmLike, VlmSettings, as_settings
from streetdiff.vlm.standing import standing
from streetdiff.workflows.analysis_folder import REPORT, SUMMARY, TABLES
from streetdiff.workflows.folder import OutputFolder, output_folder, read_manifest
from streetdiff.workflows.result import Failure, Result
from streetdiff.workflows.studies.scoring import MeasureStatistics

Vlms: TypeAlias = VlmLike | Sequence[VlmLike]
"""One model, or several to compare."""

_PER_FRAME = "scores"
"""This table is Parquet, as in a study. The others are CSV."""


@dataclass(frozen=True, kw_only=True)
class AuditResult(Result):
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    """What is in the folder tables/, by name. Empty after a dry run."""
    report: Path | None = None


@dataclass(frozen=True)
class Audit:
    """One run in its folder."""

    folder: OutputFolder
    vlms: Sequence[Vlm]
    dry_run: bool
    sample: Sample | None
    tally: Tally

    def rehearsal(self, detector_pairs: int = 0) -> AuditResult:
        """The result of a dry run."""
        estimates = {vlm.name: vlm.estimate for vlm in self.vlms}
        lines = [f"{name}: {estimate.headline}" for name, estimate in estimates.items()]
        lines = lines or ["Dry run: no VLM would be asked."]
        if detector_pairs:
            lines.append(f"The detector would compare {count(detector_pairs, 'pair')}.")
        models = {name: estimate.summary for name, estimate in estimates.items()}
        counted = ("calls", "cached", "input_tokens", "output_tokens")
        costs = [estimate.cost for estimate in estimates.values()]
        summary = {
            "dry_run": True,
            "vlm_calls": 0,
            **{name: sum(model[name] for model in models.values()) for name in counted},
            "cost": None if None in costs else sum(filter(None, costs)),
            "models": models,
            "detector_pairs": detector_pairs,
        }
        return AuditResult(headline="\n".join(lines), summary=summary, failures=self._failures)

    def publish(
        self,
        page: Page,
        tables: Mapping[str, pd.DataFrame],
        summarised: Sequence[str],
        *,
        detector: DetectorSettings | None = None,
        **options: Any,
    ) -> AuditResult:
        """Replace the folder's report and tables. Those `summarised` go in the summary too."""
        root, failures = self.folder.path, self._failures
        warnings = [warning for vlm in self.vlms for warning in vlm.warnings]
        known = [standing(vlm).measured for vlm in self.vlms]
        cautions = [Note(text) for text in (self.tally.stopped, *warnings, *known) if text]
        sections = [*page.sections]
        summary: dict[str, Any] = {"finding": page.finding}
        if self.sample:
            tables = {**tables, "sample": self.sample.rows}
            sections.append(sample_section(self.sample))
            summary["photographs"] = len(self.sample.bases)
        sections += failures_section([(one.item, one.cause) for one in failures])
        summary |= {
            "failed": len(failures),
            "vlm_calls": sum(vlm.calls for vlm in self.vlms),
            **{name: _records(tables[name]) for name in summarised if name in tables},
            "warnings": warnings,
        }
        page = replace(page, lead=[*page.lead, *cautions], sections=sections)
        files = _replace_files(root, page, tables)
        write_json(root / SUMMARY, summary)
        self.folder.describe(
            vlms=[vlm.describe() for vlm in self.vlms],
            detector=detector and detector.fingerprint(),
            options=options,
            files=files,
        )
        return AuditResult(
            headline=f"{page.finding}\nReport: {root / REPORT}",
            summary=summary,
            failures=failures,
            stopped=self.tally.stopped,
            tables=tables,
            report=root / REPORT,
        )

    @property
    def _failures(self) -> tuple[Failure, ...]:
        return tuple(Failure(*one) for one in self.tally.causes.items())


@contextmanager
def auditing(
    out: str | os.PathLike[str],
    name: str,
    settings: Sequence[VlmSettings],
    sample: Sample | None,
    *,
    device: str,
    engine: EngineName,
) -> Iterator[Audit]:
    """Claim `out` for `audit NAME`, and open the models over its reply cache."""
    dry_run = any(one.dry_run for one in settings)
    with output_folder(out, f"audit {name}", engine=engine) as folder:
        vlms = [
            Vlm(replace(one, dry_run=dry_run), folder.replies, device=device)
            for one in settings
            if one.model != "none"
        ]
        names = [vlm.name for vlm in vlms]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise InputError(f"--vlm names {repeated[0]} twice. Give each model once.")
        yield Audit(folder, vlms, dry_run, sample, Tally(dict(sample.unreadable if sample else {})))


def all_settings(vlm: Vlms) -> list[VlmSettings]:
    return list(map(as_settings, [vlm] if isinstance(vlm, str | VlmSettings) else vlm))


def one_model(vlm: VlmLike, audit: str) -> list[VlmSettings]:
    if (settings := as_settings(vlm)).model == "none":
        raise InputError(f"audit {audit} needs a model to audit, so --vlm cannot be none.")
    return [settings]


def statistics_of(pictures: Mapping[Any, Picture], audit: Audit) -> pd.DataFrame:
    """The six image statistics, with a row for each label whose picture can be read."""
    outcomes = running.run(MeasureStatistics(), list(pictures.values()), audit.folder.results)
    measured = {done.item.name: astuple(done.value) for done in audit.tally.kept(outcomes)}
    rows = {label: measured[one.name] for label, one in pictures.items() if one.name in measured}
    return pd.DataFrame(list(rows.values()), pd.Index(list(rows)), STATISTICS, dtype=float)


def _replace_files(root: Path, page: Page, tables: Mapping[str, pd.DataFrame]) -> list[str]:
    """Write the page and the tables, remove those of an earlier run, and list the new ones."""
    parts = (part for section in page.sections for part in section.parts)
    files = [f"{FIGURES}/{part.name}.svg" for part in parts if isinstance(part, Figure)]
    for name, rows in tables.items():
        suffix, write = ("parquet", write_parquet) if name == _PER_FRAME else ("csv", write_csv)
        files.append(f"{TABLES}/{name}.{suffix}")
        write(root / files[-1], rows)
    write_page(root / REPORT, page)
    stale = set((read_manifest(root) or {}).get("files", ())) - set(files)
    for path in (*root.glob(f"{TABLES}/*"), *root.glob(f"{FIGURES}/*")):
        if path.relative_to(root).as_posix() in stale:
            path.unlink()
    return files


def _records(rows: pd.DataFrame) -> list[dict[str, Any]]:
    return list(rows.astype(object).where(rows.notna(), None).to_dict("records"))
