"""`fetch` and `import`: photographs from a service or from another tool, and their frames table."""

import math
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine import running
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Done, Failed
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.options import AREA, PREPARE, command
from streetdiff.panel import frames
from streetdiff.panel.gates import Gates
from streetdiff.panel.tables import Column, TableSource, read_table, write_table, write_with_paths
from streetdiff.results import Result, RunLog
from streetdiff.runs.folder import OutputFolder, output_folder, read_manifest
from streetdiff.sources import imports, streetview, zensvi
from streetdiff.sources.downloads import Download, Downloads, Wanted, file_stem
from streetdiff.sources.imports import are_images, paths_by_id
from streetdiff.sources.mapillary import Mapillary
from streetdiff.sources.panoramax import Panoramax
from streetdiff.sources.records import Sieve, with_upright_hfov
from streetdiff.sources.search import (
    CELL_DEG,
    CELL_M,
    AreaLike,
    AreaService,
    Period,
    Search,
    Survey,
)
from streetdiff.sources.streetview import as_checked, read_index
from streetdiff.wording import count, listed

FRAMES = "frames.csv"
SET_ASIDE = "set_aside.csv"
SURVIVAL = "survival.csv"
_TABLES = FRAMES, SET_ASIDE


@dataclass(frozen=True, kw_only=True)
class FetchResult(Result):
    table: Path | None
    """The frames table to give to `study` or `pair`. A dry run writes none."""
    frames: pd.DataFrame = field(repr=False)
    """Its rows, with absolute paths. After a dry run, the photographs that would be fetched."""
    set_aside: pd.DataFrame = field(repr=False)
    """`source_id` and `reason` for each photograph that was left out."""


def frames_of(rows: pd.DataFrame, *, extra: Sequence[str] = ()) -> pd.DataFrame:
    """The frames table's columns in their order, without optional ones that are wholly blank."""
    table = rows.reindex(columns=[*frames.COLUMNS, *extra]).reset_index(drop=True)
    return table.loc[:, table.notna().any() | table.columns.isin(["path", "date"])]


def write_tables(files: Writer, table: pd.DataFrame, sieve: Sieve) -> Path:
    """Write both tables. The paths in `table` are absolute."""
    write_table(files, files.root / SET_ASIDE, sieve.set_aside)
    path = files.root / FRAMES
    write_with_paths(files, path, table.assign(date=table["date"].dt.floor("s")), ["path"])
    return path


def _earlier_frames(files: Writer) -> pd.DataFrame:
    """The photographs in the table that an earlier run wrote, if it is not to be overwritten."""
    names = ["source_id", "lat", "lon", "heading", "date"]
    columns = [Column("source_id"), *(Column(name, "number") for name in names[1:-1])]
    if files.overwrite or not (files.root / FRAMES).is_file():
        return pd.DataFrame(columns=names)
    table = read_table(files.root / FRAMES, [*columns, Column("date", "date"), Column("path")])
    return table.rows.dropna(subset="path").reindex(columns=names)


def _refuse_to_drop(files: Writer, lost: pd.DataFrame) -> None:
    if len(lost):
        files.permit(
            f"{files.root / FRAMES} lists {count(len(lost), 'photograph')} that this run would "
            f"drop ({listed(lost['source_id'].astype(str).unique(), limit=4)})."
        )


def with_absolute_paths(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    root = folder.resolve()
    return table.assign(path=table["path"].map(lambda path: str(root / path), na_action="ignore"))


def _log_of(failed: Iterable[Failed[Any]]) -> RunLog:
    return RunLog({str(outcome.item): outcome.cause for outcome in failed})


def fetch_area(
    service: AreaService,
    search: Search,
    out: str | os.PathLike[str],
    *,
    original: bool,
    refresh: bool,
    dry_run: bool,
    overwrite: bool,
) -> FetchResult:
    with output_folder(out, f"fetch {service.name}", overwrite=overwrite, writes=_TABLES) as folder:
        survey = Survey(search, folder.results, _edition(folder, refresh))
        rows = _worth_downloading(service, survey, original)
        folder.describe(listed=survey.edition, refreshing=False)
        if rows.empty and survey.failed:
            raise RunStoppedError(f"{survey.failed[0].item}: {survey.failed[0].cause}")
        if rows.empty and not dry_run:
            raise InputError(_nothing_left(survey))
        if not dry_run and len(earlier := _earlier_frames(folder.files)):
            # Within the search, a new listing or other gates may rightly pair otherwise.
            kept = search.holds(earlier) | earlier["source_id"].isin(rows["source_id"])
            _refuse_to_drop(folder.files, earlier[~kept])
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
        log = _log_of(survey.failed)
        got = download.run([] if dry_run else wanted, folder.results, log)
        if not dry_run:
            rows = survey.sieve.keep(rows, ~rows["path"].isin(got.gone), "its photograph is gone")
            rows = rows.assign(retrieved=rows["path"].map(got.saved)).dropna(subset="retrieved")
        frames = frames_of(rows.assign(source=service.name))
        frames = with_absolute_paths(frames, folder.path)
        frames = frames if dry_run else with_upright_hfov(frames)
        table = None if dry_run else write_tables(folder.files, frames, survey.sieve)
    outcome = (
        f"{counts['to_download']:,} would be downloaded."
        if dry_run
        else f"{got.downloaded:,} were downloaded now, and {len(frames):,} are in {table}."
    )
    failures = log.failures
    return FetchResult(
        headline="\n".join(filter(None, [finding, survey.sieve.sentence, outcome])),
        summary=counts
        | {
            "downloaded": got.downloaded,
            "frames": None if dry_run else len(frames),
            "failed": len(failures),
            "set_aside": survey.sieve.counts,
            "table": table,
        },
        failures=failures,
        stopped=log.stopped,
        table=table,
        frames=frames,
        set_aside=survey.sieve.set_aside,
    )


def _edition(folder: OutputFolder, refresh: bool) -> str:
    """When the folder's listing was begun. A refresh that was cut short is resumed, not redone."""
    manifest = read_manifest(folder.path) or {}
    if "listed" in manifest and (manifest["refreshing"] or not refresh):
        return str(manifest["listed"])
    now = datetime.now(UTC).isoformat()
    folder.describe(listed=now, refreshing=refresh)
    return now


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


@command(PREPARE, AREA)
def fetch_mapillary(
    area: AreaLike,
    *,
    out: str | os.PathLike[str],
    since: Period | None = None,
    until: Period | None = None,
    gates: Gates | None = None,
    original: bool = False,
    refresh: bool = False,
    dry_run: bool = False,
    base_url: str | None = None,
    overwrite: bool = False,
) -> FetchResult:
    """Download the Mapillary photographs of an area that pair, and write their frames table.

    The token comes from the environment, as MAPILLARY_TOKEN.

    Returns:
        `table`, the path of the frames table; its `frames`; and what was `set_aside`, with reasons.

    Raises:
        InputError: An option is unusable, or no two photographs of the area pair.
        RunStoppedError: The service refuses, or lists nothing. Finished work is kept.

    Example:
        >>> streetdiff.fetch_mapillary((7.73, 48.50, 7.74, 48.51), out="area", since=2019).table
    """
    search = Search.of(area, gates or Gates(), since, until)
    service = Mapillary.at(base_url)
    return fetch_area(
        service,
        search,
        out,
        original=original,
        refresh=refresh,
        dry_run=dry_run,
        overwrite=overwrite,
    )


@command(PREPARE, AREA)
def fetch_panoramax(
    area: AreaLike,
    *,
    out: str | os.PathLike[str],
    since: Period | None = None,
    until: Period | None = None,
    gates: Gates | None = None,
    original: bool = False,
    refresh: bool = False,
    dry_run: bool = False,
    base_url: str | None = None,
    overwrite: bool = False,
) -> FetchResult:
    """Download the Panoramax photographs of an area that pair, and write their frames table.

    No key is needed.

    Args:
        base_url (URL): One instance's `/api`, in place of the federated catalogue.

    Returns:
        `table`, the path of the frames table; its `frames`; and what was `set_aside`, with reasons.

    Raises:
        InputError: An option is unusable, or no two photographs of the area pair.
        RunStoppedError: The service refuses, or lists nothing. Finished work is kept.

    Example:
        >>> streetdiff.fetch_panoramax((7.73, 48.50, 7.74, 48.51), out="area", since=2019).table
    """
    search = Search.of(area, gates or Gates(), since, until)
    service = Panoramax.at(base_url)
    return fetch_area(
        service,
        search,
        out,
        original=original,
        refresh=refresh,
        dry_run=dry_run,
        overwrite=overwrite,
    )


@command(PREPARE)
def fetch_streetview(
    index: TableSource,
    *,
    out: str | os.PathLike[str],
    columns: Mapping[str, str] | None = None,
    date_format: str | None = None,
    day_first: bool | None = None,
    change_labels: Collection[str] = (),
    headings: Sequence[float] = (0, 180),
    dry_run: bool = False,
    base_url: str | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> FetchResult:
    """Check each panorama id of an index, download those that survive, and write a frames table.

    The key comes from the environment, as GOOGLE_MAPS_API_KEY. Each image is billed.

    Args:
        index: A table with a panorama id for each visit.
        columns (--column NAME=HEADER): The index's own header for `panorama_id`, `date`, `year`,
            `month`, `standpoint`, `lat`, `lon`, `city`, `change_point` or `heading`. Headings are
            read only if named here.
        date_format (FORMAT): A `strptime` format for unusual dates, such as `%y%m`.
        change_labels (--change-label VALUE): A value that marks a change point, if not 1.
        headings (--heading DEGREES): From north, to request for each row that has no heading of its
            own.
        dry_run: Check the ids, which is free, and download nothing.

    Returns:
        `table`, the path of the frames table; its `frames`; and what was `set_aside`, with reasons.

    Raises:
        InputError: The index is unusable, or leaves nothing to download.
        RunStoppedError: The key is refused. Finished work is kept.

    Example:
        >>> streetdiff.fetch_streetview("index.csv", out="panel", dry_run=True).summary["survival"]
    """
    if not headings or not all(map(math.isfinite, headings)):
        raise InputError("--heading: give at least one, in degrees from north.")
    rows = read_index(
        index,
        headers=columns or {},
        date_format=date_format,
        day_first=day_first,
        change_labels=[change_labels] if isinstance(change_labels, str) else change_labels,
        encoding=encoding,
    )
    service = streetview.StreetView.at(base_url)
    writes = *_TABLES, SURVIVAL
    with output_folder(out, "fetch streetview", overwrite=overwrite, writes=writes) as folder:
        ids = rows["panorama_id"].dropna().unique().tolist()
        earlier = _earlier_frames(folder.files)
        aims = pd.Series([*headings, *rows.get("heading", ())], dtype=float) % 360
        kept = earlier["source_id"].isin(ids) & (earlier["heading"] % 360).isin(aims)
        _refuse_to_drop(folder.files, earlier[~kept])
        _tell_terms_once(folder)
        checks = [*running.run_locally(streetview.Check(service), ids, folder.results)]
        failed = [check for check in checks if isinstance(check, Failed)]
        visits = as_checked(rows, {c.item: c.value for c in checks if isinstance(c, Done)})
        write_table(folder.files, folder.path / SURVIVAL, visits.drop(columns="credit"))
        sieve = Sieve()
        views = _views(visits, headings, sieve)
        if views.empty and failed:
            raise RunStoppedError(f"{failed[0].item}: {failed[0].cause}")
        if views.empty and not dry_run:
            raise InputError(f"The index leaves nothing to download. {sieve.sentence}")
        wanted = list(dict.fromkeys(views["wanted"]))
        download = Download(service.photograph, folder.path)
        counts = _survival(visits) | {"to_download": len(download.missing(wanted))}
        log = _log_of(failed)
        got = download.run([] if dry_run else wanted, folder.results, log)
        rows = views if dry_run else _with_lost_visits(visits, views, got, sieve)
        frames = frames_of(rows.assign(source="streetview"))
        frames = with_absolute_paths(frames, folder.path)
        table = None if dry_run else write_tables(folder.files, frames, sieve)
    photographs, lost = int(frames["path"].notna().sum()), int(frames["path"].isna().sum())
    outcome = (
        f"{counts['to_download']:,} photographs would be requested, and billed."
        if dry_run
        else f"{got.downloaded:,} photographs were downloaded now. {table} has {photographs:,}, "
        f"and the labels of {lost:,} lost visits."
    )
    failures = log.failures
    return FetchResult(
        headline="\n".join(filter(None, [_in_words(counts), sieve.sentence, outcome])),
        summary=counts
        | {
            "downloaded": got.downloaded,
            "frames": None if dry_run else photographs,
            "lost_visits": None if dry_run else lost,
            "failed": len(failures),
            "set_aside": sieve.counts,
            "table": table,
        },
        failures=failures,
        stopped=log.stopped,
        table=table,
        frames=frames,
        set_aside=sieve.set_aside,
    )


def _tell_terms_once(folder: OutputFolder) -> None:
    if not (read_manifest(folder.path) or {}).get("terms_shown"):
        notice(streetview.TERMS_NOTICE)
        folder.describe(terms_shown=True)


def _views(visits: pd.DataFrame, headings: Sequence[float], sieve: Sieve) -> pd.DataFrame:
    """A row for each photograph to download, under the index of its visit."""
    rows = visits[visits["found"].notna()].assign(source_id=visits["panorama_id"])
    rows = sieve.keep(rows, rows["panorama_id"].notna(), "no id")
    rows = sieve.keep(rows, rows["found"].astype(bool), "the id no longer resolves")
    rows = sieve.keep(rows, rows["date"].notna(), "no believable date")
    placed = rows["standpoint"].notna() | (rows["lat"].notna() & rows["lon"].notna())
    rows = sieve.keep(rows, placed, "no position")
    distinct = sorted({float(heading) % 360 for heading in headings})
    aimed = rows.reindex(columns=["heading"])["heading"].notna()
    rows = pd.concat([rows[aimed], *(rows[~aimed].assign(heading=each) for each in distinct)])
    wanted = [*map(streetview.view, rows["panorama_id"], rows["heading"])]
    return rows.assign(
        wanted=wanted,
        path=[item.path for item in wanted],
        projection="perspective",
        hfov=streetview.HFOV_DEG,
        credit=rows["credit"].fillna("© Google"),
        licence=streetview.LICENCE,
    ).sort_index(kind="stable")


def _with_lost_visits(
    visits: pd.DataFrame, views: pd.DataFrame, got: Downloads, sieve: Sieve
) -> pd.DataFrame:
    """The views on disk and, in a labelled index, a row with no path for each visit without any.

    Otherwise a change at a lost visit would vanish, and its standpoint would pass for a control.
    """
    views = sieve.keep(views, ~views["path"].isin(got.gone), "its photograph is gone")
    views = views.assign(retrieved=views["path"].map(got.saved)).dropna(subset="retrieved")
    lost = visits[~visits.index.isin(views.index) & visits["change_point"].notna().any()]
    return pd.concat([views, lost.drop(columns="credit")]).sort_index(kind="stable")


def _survival(visits: pd.DataFrame) -> dict[str, Any]:
    checked = visits.dropna(subset=["panorama_id", "found"])
    alive = checked[checked["found"]]
    ids, surviving = checked["panorama_id"].nunique(), alive["panorama_id"].nunique()
    months = alive["date"].dt.to_period("M").groupby(alive["standpoint"]).nunique()
    named = visits["standpoint"].notna().any()
    return {
        "panoramas": ids,
        "surviving": surviving,
        "survival": surviving / ids if ids else None,
        "redated": alive.loc[alive["redated"], "panorama_id"].nunique(),
        "standpoints": visits["standpoint"].nunique() if named else None,
        "standpoints_with_two_visits": int((months > 1).sum()) if named else None,
    }


def _in_words(counts: Mapping[str, Any]) -> str:
    words = (
        f"{counts['surviving']:,} of {counts['panoramas']:,} panorama ids still resolve "
        f"({counts['survival'] or 0:.1%}), {counts['redated']:,} of them with another date than "
        "the index's."
    )
    if counts["standpoints"] is None:
        return words
    return (
        f"{words} {counts['standpoints_with_two_visits']:,} of {counts['standpoints']:,} "
        "standpoints keep two or more visits."
    )


def existing_folder(folder: str | os.PathLike[str]) -> Path:
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder.")
    return Path(folder)


def import_rows(
    rows: pd.DataFrame,
    sieve: Sieve,
    out: str | os.PathLike[str],
    kind: str,
    *,
    overwrite: bool,
    extra: Sequence[str] = (),
) -> FetchResult:
    """`rows` has absolute paths, and `extra` names columns to keep beyond the table's own."""
    rows = sieve.keep(rows, rows["path"].notna(), "no image file")
    rows = sieve.placed_and_dated(rows)
    rows = sieve.keep(rows, ~rows["path"].duplicated(), "listed twice")
    rows = sieve.keep(rows, are_images(rows["path"]), "the file is not an image")
    if rows.empty:
        raise InputError(f"There is nothing to import. {sieve.sentence}")
    frames = frames_of(rows, extra=extra)
    with output_folder(out, kind, overwrite=overwrite, writes=_TABLES) as folder:
        earlier = _earlier_frames(folder.files)
        _refuse_to_drop(folder.files, earlier[~earlier["source_id"].isin(rows["source_id"])])
        table = write_tables(folder.files, frames, sieve)
    return FetchResult(
        headline=f"{len(frames):,} photographs are in {table}. {sieve.sentence}".strip(),
        summary={"frames": len(frames), "set_aside": sieve.counts, "table": table},
        table=table,
        frames=frames,
        set_aside=sieve.set_aside,
    )


@command(PREPARE)
def import_zensvi(
    folder: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    encoding: str | None = None,
    overwrite: bool = False,
) -> FetchResult:
    """Write a frames table for a folder of ZenSVI downloads. The photographs are not copied.

    Args:
        folder: Where `gsv_pids.csv`, `mly_pids.csv` or `kv_pids.csv` is. Mapillary's lenses and
            refined positions come from `pids_urls.csv`, if that is there.
        out (DIR): The folder for `frames.csv`.

    Returns:
        `table`, the path of the frames table; its `frames`; and what was `set_aside`, with reasons.

    Raises:
        InputError: There is no index, or no usable photograph.

    Example:
        >>> streetdiff.import_zensvi("downloads", out="panel").table
    """
    rows = zensvi.read_download(existing_folder(folder), encoding)
    if (rows["source"] == "streetview").any():
        notice(streetview.TERMS_NOTICE)
    return import_rows(rows, Sieve(), out, "import zensvi", overwrite=overwrite)


@command(PREPARE)
def import_streetscapes(
    folder: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str],
    images: str | os.PathLike[str] | None = None,
    encoding: str | None = None,
    overwrite: bool = False,
) -> FetchResult:
    """Write a frames table for the Global Streetscapes photographs that are on this machine.

    Args:
        folder: Where the published tables are.
        out (DIR): The folder for `frames.csv`.
        images (DIR): Where the photographs are, if elsewhere.

    Returns:
        `table`, the path of the frames table; its `frames`; and what was `set_aside`, with reasons.

    Raises:
        InputError: The tables lack a position or a date, or no photograph is usable.

    Example:
        >>> streetdiff.import_streetscapes("streetscapes", out="panel").table
    """
    tables = existing_folder(folder)
    paths = paths_by_id(existing_folder(images or folder))
    if not paths:
        raise InputError(f"{images or folder} holds no photographs. Give their folder to --images.")
    rows, sieve = imports.read_tables(tables, paths, encoding), Sieve()
    rows = sieve.keep(rows.assign(path=rows["uuid"].map(paths)), rows["listed"], "in no table")
    extra = ("uuid", *imports.CONDITIONS)
    return import_rows(rows, sieve, out, "import streetscapes", overwrite=overwrite, extra=extra)
