"""`audit conditions`: what real weather and light do to the six image statistics."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import pandas as pd

from streetdiff.engine.running import EngineName
from streetdiff.errors import InputError
from streetdiff.experiments import conditions
from streetdiff.experiments.bases import flat, perturbations, with_regions
from streetdiff.experiments.perturbation import CASE, case_of
from streetdiff.experiments.sample import CLEAN, Sample, draw, is_clean, list_photographs
from streetdiff.imagery.perturbations.families import need_regions
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.panel.tables import Table, TableSource
from streetdiff.report.audits.conditions import conditions_page
from streetdiff.vlm.settings import VlmSettings
from streetdiff.workflows.audits.auditing import Audit, AuditResult, auditing, statistics_of


def audit_conditions(
    photographs: TableSource,
    *,
    out: str | os.PathLike[str],
    sample: int = 150,
    seed: int = 0,
    dry_run: bool = False,
    device: str = "auto",
    engine: EngineName = "local",
) -> AuditResult:
    """Profile each labelled condition, and fit the perturbations that imitate one to it.

    The table has `path` and any of `weather`, `lighting_condition`, `quality`, `glare` and
    `reflection`. A folder with a subfolder for each kind of weather also serves. Every photograph
    is profiled, and up to `sample` clean ones are perturbed. No VLM is asked.
    """
    table = _labelled(list_photographs(photographs))
    labels = table.rows.set_index("path")[conditions.label_columns(table.rows)]
    reference = replace(table, rows=table.rows[is_clean(table.rows[labels.columns[0]])])
    if reference.rows.empty:
        raise InputError(
            f"{table.name}: no {labels.columns[0]} label is a clean one, such as clear, day, good "
            "or no, and the other conditions are measured against those. Add some."
        )
    clean = draw(reference, sample, admit=flat, only_clean=True, seed=seed)
    settings = [VlmSettings("none", dry_run=dry_run)]
    with auditing(out, "conditions", settings, clean, device=device, engine=engine) as audit:
        if dry_run:
            return audit.rehearsal()
        statistics = statistics_of({path: PhotoFile(Path(path)) for path in labels.index}, audit)
        corpus = conditions.Corpus(statistics, labels.loc[statistics.index])
        fits, curves = _fits(corpus, clean, audit, device)
        tables = {
            "profiles": corpus.profiles(),
            "fits": fits,
            "statistics": corpus.labels.join(statistics).reset_index(names="path"),
        }
        page = conditions_page(tables["profiles"], fits, curves)
        return audit.publish(page, tables, ["profiles", "fits"], sample=sample, seed=seed)


def _labelled(table: Table) -> Table:
    rows = table.rows
    if not conditions.label_columns(rows):
        folders = rows["path"].map(lambda path: Path(path).parent.name.casefold())
        if not is_clean(folders.rename("weather")).any():
            raise InputError(
                f"{table.name} has no condition labels. Give a table with path and any of "
                f"{', '.join(CLEAN)}, or a folder with subfolders such as clear and fog."
            )
        rows = rows.assign(weather=folders)
    return replace(table, rows=rows.dropna(subset=conditions.label_columns(rows), how="all"))


def _fits(
    corpus: conditions.Corpus, clean: Sample, audit: Audit, device: str
) -> tuple[pd.DataFrame, Mapping[str, pd.Series]]:
    real = corpus.counterparts()
    levels, bases = conditions.levels_to_try(real), clean.bases
    if need_regions(levels):
        bases = with_regions(bases, device, audit.folder.results, audit.tally)
    measured = statistics_of({case_of(one): one for one in perturbations(bases, levels)[0]}, audit)
    measured.index = pd.MultiIndex.from_tuples(measured.index, names=CASE)
    fitted = {
        family: conditions.fit(corpus, family, real[family], own.droplevel("family"))
        for family, own in measured.groupby("family", sort=False)
    }
    rows = pd.DataFrame(row for row, _ in fitted.values())
    return rows, {family: curve for family, (_, curve) in fitted.items()}
