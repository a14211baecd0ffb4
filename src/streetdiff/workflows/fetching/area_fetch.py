"""Fetching an area from any service: list it, pair the listing, download what is paired."""

import os
from datetime import UTC, datetime
from functools import partial

import pandas as pd

from streetdiff.errors import InputError, RunStoppedError
from streetdiff.sources.downloads import Download, Wanted, file_stem
from streetdiff.sources.survey import CELL_DEG, CELL_M, AreaService, Search, Survey
from streetdiff.workflows.fetching import acquired
from streetdiff.workflows.folder import OutputFolder, output_folder, read_manifest


def fetch_area(
    service: AreaService,
    search: Search,
    out: str | os.PathLike[str],
    *,
    original: bool,
    refresh: bool,
    dry_run: bool,
) -> acquired.Acquired:
    with output_folder(out, f"fetch {service.name}") as folder:
        survey = Survey(search, folder.results, _edition(folder, refresh))
        rows = _worth_downloading(service, survey, original)
        folder.describe(listed=survey.edition, refreshing=False)
        if rows.empty and survey.failed:
            raise RunStoppedError(f"{survey.failed[0].item}: {survey.failed[0].cause}")
        if rows.empty and not dry_run:
            raise InputError(_nothing_left(survey))
        wanted = [Wanted(*row) for row in rows[["source_id", "path", "address"]].to_numpy()]
        download = Download(partial(service.photograph, original=original), folder.path)
        counts = {
            "listed": survey.edition,
            "found": survey.found,
            "repeat_cells": survey.repeat_cells,
            "paired": len(rows),
            "standpoints": rows["standpoint"].nunique(),
            "to_download": len(download.missing(wanted)),
        }
        finding = (
            f"As listed on {survey.edition[:10]}, the area has {survey.found:,} photographs, and "
            f"{survey.repeat_cells:,} cells of {CELL_M} m by {CELL_DEG}° seen in two or more "
            f"years. {len(rows):,} photographs pair, at {counts['standpoints']:,} standpoints."
        )
        haul = download.run([] if dry_run else wanted, folder.results)
        if not dry_run:
            rows = survey.sieve.keep(rows, ~rows["path"].isin(haul.gone), "its photograph is gone")
            rows = rows.assign(retrieved=rows["path"].map(haul.saved)).dropna(subset="retrieved")
        frames = acquired.frames_of(rows.assign(source=service.name))
        frames = acquired.with_absolute_paths(frames, folder.path)
        table = None if dry_run else acquired.write_tables(folder.path, frames, survey.sieve)
    outcome = (
        f"{counts['to_download']:,} would be downloaded."
        if dry_run
        else f"{haul.downloaded:,} were downloaded now, and {len(frames):,} are in {table}."
    )
    failures = acquired.failures_of([*survey.failed, *haul.failed])
    return acquired.Acquired(
        headline="\n".join(filter(None, [finding, survey.sieve.sentence, outcome])),
        summary=counts
        | {
            "downloaded": haul.downloaded,
            "frames": None if dry_run else len(frames),
            "failed": len(failures),
            "set_aside": survey.sieve.counts,
            "table": table,
        },
        failures=failures,
        stopped=haul.stopped,
        table=table,
        frames=frames,
        set_aside=survey.sieve.set_aside,
    )


def _edition(folder: OutputFolder, refresh: bool) -> str:
    """When the folder's listing was begun. A refresh that was cut short is resumed, not redone."""
    manifest = read_manifest(folder.path) or {}
    if "listed" in manifest and (manifest["refreshing"] or not refresh):
        return str(manifest["listed"])
    listed = datetime.now(UTC).isoformat()
    folder.describe(listed=listed, refreshing=refresh)
    return listed


def _worth_downloading(service: AreaService, survey: Survey, original: bool) -> pd.DataFrame:
    rows = service.list(survey)
    rows["address"] = rows["original_url" if original else "url"]
    rows = survey.sieve.keep(rows, rows["address"].notna(), "no photograph to download")
    rows = survey.paired(rows).sort_values(["standpoint", "date"])
    subfolder = "originals" if original else "images"
    return rows.assign(path=[f"{subfolder}/{file_stem(id_)}.jpg" for id_ in rows["source_id"]])


def _nothing_left(survey: Survey) -> str:
    if not survey.found:
        return (
            f"The area has no photographs, as listed on {survey.edition[:10]}. Check that "
            "longitude comes before latitude, or pass --refresh to list it again."
        )
    return (
        f"None of the area's {survey.found:,} photographs can be paired. {survey.sieve.sentence} "
        "Try a larger area, other dates or wider gates."
    )
