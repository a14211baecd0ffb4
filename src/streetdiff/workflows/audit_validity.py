"""`audit validity`: an instrument against a table of human ratings."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from streetdiff.audits import validity
from streetdiff.engine.paths import short_names, without_folders
from streetdiff.engine.running import EngineName
from streetdiff.engine.stage import Failed
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.options import WEIGH, command
from streetdiff.panel.tables import Column, TableSource, read_table, write_table
from streetdiff.publishing.audits.vlm import validity_page
from streetdiff.publishing.page import write_page
from streetdiff.results import Failure, Result
from streetdiff.runs.folder import REPORT, SCORES, SUMMARY, TABLES, OutputFolder, output_folder
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.instrument import load_instrument
from streetdiff.vlm.perception import Reading, score, score_fingerprint, validity_of
from streetdiff.vlm.settings import VlmLike, as_settings

_PATH = Column("path", "path", ("file", "filename", "image", "photo"), required=True, filled=True)


@dataclass(frozen=True, kw_only=True)
class ValidityResult(Result):
    agreement: pd.DataFrame
    """A row per column of ratings: Spearman's correlation, its 95% interval and a verdict."""
    scores: pd.DataFrame
    """A row per photograph scored, indexed by its path."""
    report: Path | None
    """None after a dry run, whose tables are empty."""


@command(WEIGH)
def audit_validity(
    ratings: TableSource,
    *,
    out: str | os.PathLike[str],
    rated: Mapping[str, str] | None = None,
    vlm: VlmLike = "local",
    device: str = "auto",
    engine: EngineName = "local",
    encoding: str | None = None,
    overwrite: bool = False,
) -> ValidityResult:
    """Score the photographs in a table, and compare the scores with its human ratings.

    Args:
        ratings: A table of `path` and columns of ratings, on any scale where higher means more.
            Rows for one photograph are averaged.
        rated (COLUMN=DIMENSION): The dimension that each column rates. By default it is read from
            headers such as `safe` or `mean_safety`.

    Returns:
        The `agreement` of each rated column, as Spearman's correlation with its interval, and the
        `scores`.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> streetdiff.audit_validity("ratings.csv", out="validity").agreement
    """
    settings = as_settings(vlm)
    if settings.model == "none":
        raise InputError("audit validity needs a model to audit, so --vlm cannot be none.")
    dimensions = list(load_instrument(settings.instrument).dimensions)
    people, rated = _read_ratings(ratings, rated, dimensions, encoding)
    with output_folder(
        out, "audit validity", overwrite=overwrite, writes=(REPORT, SUMMARY), engine=engine
    ) as folder:
        device = folder.device(device) if settings.is_local else device
        model = Vlm(settings, folder.replies, device=device)
        if not settings.dry_run:
            folder.covers([model.name, *map(os.path.basename, people.index)])
        readings: dict[str, Reading] = {}
        failures, stopped = [], None
        try:
            for outcome in score(model, [PhotoFile(Path(path)) for path in people.index]):
                if isinstance(outcome, Failed):
                    failures.append(Failure(outcome.item.name, outcome.cause))
                else:
                    readings[outcome.item.name] = outcome.value
        except RunStoppedError as error:
            stopped = str(error)
        if settings.dry_run:
            return ValidityResult(
                headline=model.estimate.headline,
                summary=model.estimate.summary,
                failures=tuple(failures),
                agreement=pd.DataFrame(),
                scores=pd.DataFrame(),
                report=None,
            )
        in_order = {path: readings[path] for path in people.index if path in readings}
        return _publish(folder, model, in_order, people, rated, tuple(failures), stopped)


def _read_ratings(
    source: TableSource,
    rated: Mapping[str, str] | None,
    dimensions: list[str],
    encoding: str | None,
) -> tuple[pd.DataFrame, dict[str, str]]:
    named = [Column(column, "number", required=True) for column in rated or ()]
    table = read_table(source, [_PATH, *named], encoding=encoding)
    rated = dict(rated or validity.match_columns(table.rows, dimensions))
    if not rated:
        raise InputError(
            f"{table.name} has no column named after a dimension ({', '.join(dimensions)}). "
            "Say which is which, as in --rated COLUMN=safe."
        )
    if unknown := [name for name in rated.values() if name not in dimensions]:
        raise InputError(f"--rated: {unknown[0]} is not one of {', '.join(dimensions)}.")
    values = pd.DataFrame({column: table.read(Column(column, "number")) for column in rated})
    paths = table.rows["path"].map(lambda path: str(Path(path)))
    people = values.groupby(paths, sort=False).mean().dropna(how="all")
    if people.empty:
        raise InputError(f"{table.name}: every cell of {', '.join(rated)} is blank.")
    return people, rated


def _publish(
    folder: OutputFolder,
    model: Vlm,
    readings: Mapping[str, Reading],
    people: pd.DataFrame,
    rated: Mapping[str, str],
    failures: tuple[Failure, ...],
    stopped: str | None,
) -> ValidityResult:
    layout = {
        "index": pd.Index(readings, name="path"),
        "columns": list(model.instrument.dimensions),
    }
    scores = pd.DataFrame([one.scores for one in readings.values()], dtype=float, **layout)
    evidence = pd.DataFrame([one.evidence for one in readings.values()], **layout)
    agreement = validity.agreement(scores, people, rated)
    humans = validity.human_agreement(people.loc[scores.index], rated)
    instrument = score_fingerprint(model)

    frames = scores.assign(instrument=instrument).join(evidence.add_suffix("_evidence"))
    named = frames.rename(index=short_names(frames.index)).reset_index()
    write_table(folder.files, folder.path / TABLES / SCORES, named)
    write_table(folder.files, folder.path / TABLES / "validity.csv", agreement)
    page = validity_page(
        model.name,
        scores,
        people,
        agreement,
        humans,
        cautions=list(filter(None, [stopped, *model.warnings, validity_of(model).measured])),
        failures=[
            without_folders(one.cause if one.item in one.cause else f"{one.item}: {one.cause}")
            for one in failures
        ],
    )
    write_page(folder.files, page)
    report = folder.path / REPORT
    summary = {
        "photographs": len(scores),
        "failed": len(failures),
        "vlm_calls": model.calls,
        "instrument": instrument,
        "validity": agreement.to_dict("records"),
        "human_agreement": humans.to_dict("records"),
        "warnings": model.warnings,
    }
    folder.files.write_json(folder.path / SUMMARY, summary)
    folder.describe(vlm=model.describe(), rated=rated)
    return ValidityResult(
        headline=f"{page.finding}\nReport: {report}",
        summary=summary,
        failures=failures,
        stopped=stopped,
        agreement=agreement,
        scores=scores,
        report=report,
    )
