"""`fetch` and `import`: photographs from a service or another tool, and a layer of map features."""

import math
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import geopandas
import pandas as pd

from streetdiff.engine import running
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Done, Failed
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.options import AREA, PREPARE, command
from streetdiff.panel.frames import COLUMNS
from streetdiff.panel.gates import Gates
from streetdiff.panel.intervention import MAPPED
from streetdiff.panel.tables import TableSource
from streetdiff.publishing.listings import ListingRecord, draw
from streetdiff.results import Result, RunLog
from streetdiff.runs.folder import OutputFolder, output_folder, read_manifest
from streetdiff.sources import imports, streetview
from streetdiff.sources.folders import with_routes
from streetdiff.sources.mapillary import Mapillary
from streetdiff.sources.osm import CREDIT, Ohsome
from streetdiff.sources.panoramax import Panoramax
from streetdiff.sources.search import (
    CELL_DEG,
    CELL_M,
    Area,
    AreaLike,
    AreaService,
    Enquiry,
    Period,
    Search,
    Sieve,
    with_upright_hfov,
)
from streetdiff.sources.web import Download, Wanted
from streetdiff.wording import count, listed

FRAMES = "frames.csv"
SET_ASIDE = "set_aside.csv"
SURVIVAL = "survival.csv"
LAYER = "features.geojson"

_MAPPED_IS_NOT_BUILT = (
    "The date of mapping is not the date of building: a feature may be mapped years late, or "
    "while it is still planned. Check the dates against local records."
)


@dataclass(frozen=True, kw_only=True)
class FetchResult(Result):
    table: Path | None
    """The frames table to give to `study` or `pair`. A dry run writes none."""
    frames: pd.DataFrame = field(repr=False)
    """Its rows, with absolute paths. After a dry run, the photographs that would be fetched."""
    set_aside: pd.DataFrame = field(repr=False)
    """`source_id` and `reason` for each photograph that was left out."""


@dataclass(frozen=True, kw_only=True)
class OsmResult(Result):
    features: geopandas.GeoDataFrame
    layer: Path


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
    search, service = Search.of(area, gates or Gates(), since, until), Mapillary.at(base_url)
    with _claimed(out, "fetch mapillary", overwrite=overwrite) as folder:
        return _fetch_area(service, search, folder, original, refresh, dry_run)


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
    search, service = Search.of(area, gates or Gates(), since, until), Panoramax.at(base_url)
    with _claimed(out, "fetch panoramax", overwrite=overwrite) as folder:
        return _fetch_area(service, search, folder, original, refresh, dry_run)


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
    rows = streetview.read_index(
        index,
        headers=columns or {},
        date_format=date_format,
        day_first=day_first,
        change_labels=[change_labels] if isinstance(change_labels, str) else change_labels,
        encoding=encoding,
    )
    service = streetview.StreetView.at(base_url)
    with _claimed(out, "fetch streetview", SURVIVAL, overwrite=overwrite) as folder:
        earlier = _earlier_frames(folder)
        aims = pd.Series([*headings, *rows.get("heading", ())], dtype=float) % 360
        kept = earlier["source_id"].isin(rows["panorama_id"]) & earlier["heading"].isin(aims)
        _refuse_to_drop(folder, earlier[~kept])
        _tell_terms_once(folder)
        return _fetch_index(service, rows, headings, folder, dry_run)


@command(PREPARE, AREA)
def fetch_osm(
    area: AreaLike,
    *,
    osm_filter: str,
    out: str | os.PathLike[str],
    base_url: str | None = None,
    overwrite: bool = False,
) -> OsmResult:
    """Build a layer of today's OpenStreetMap features, with the date when each was first mapped.

    It asks version 2 of the ohsome API, and needs a free key in OHSOME_API_KEY. The date of
    mapping is not the date of building.

    Args:
        osm_filter (--filter TEXT): In ohsome's filter language, such as `highway=cycleway and
            geometry:line`.
        out (DIR): The folder in which to write features.geojson.

    Returns:
        The path of the `layer`, and its `features`: `osm` (type and id), the tags `name` and
        `start_date`, `first_mapped` and `credit`.

    Raises:
        InputError: The key is not set, the filter or area is refused, or nothing matches.
        RunStoppedError: The key is refused, or its quota is spent.
        ItemError: The service keeps failing.

    Example:
        >>> lanes = streetdiff.fetch_osm(
        ...     "13.37,52.50,13.42,52.53", osm_filter="highway=cycleway", out="lanes"
        ... )
        >>> streetdiff.analyze(
        ...     "scores.csv", out="effect", treated=lanes.layer, since="first_mapped", buffer_m=30
        ... )
    """
    if not osm_filter.strip():
        raise InputError('--filter is empty. Give one such as "highway=cycleway".')
    where, ohsome = Area.of(area), Ohsome.at(base_url)
    with output_folder(out, "fetch osm", overwrite=overwrite, writes=[LAYER]) as folder:
        features = geopandas.GeoDataFrame(ohsome.features(where, osm_filter), crs=4326)
        layer, earlier = folder.path / LAYER, _earlier_tables(folder).get(LAYER, features)
        if lost := sorted(set(earlier["osm"]) - set(features["osm"])):
            folder.files.permit(
                f"{layer} has {count(len(lost), 'feature')} that this run would drop "
                f"({listed(lost, limit=4)})."
            )
        folder.describe(options={"filter": osm_filter, "boxes": where.boxes()}, credit=CREDIT)
        _publish(folder, {LAYER: features})
    first, last = features[MAPPED].agg(["min", "max"])
    lines = [
        f"Wrote {count(len(features), 'feature')} to {layer}, first mapped from {first} to {last}.",
        f"Note: {_MAPPED_IS_NOT_BUILT}",
        f"Use it as: --treated {layer} --since {MAPPED} --buffer METRES. {CREDIT}.",
    ]
    summary = {
        "features": len(features),
        "first": first,
        "last": last,
        "notes": [_MAPPED_IS_NOT_BUILT],
    }
    return OsmResult(headline="\n".join(lines), summary=summary, features=features, layer=layer)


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
    rows, sieve = imports.read_zensvi(_existing(folder), encoding), Sieve()
    if (rows["source"] == "streetview").any():
        notice(streetview.TERMS_NOTICE)
    frames = _in_order(imports.usable(rows, sieve))
    with _claimed(out, "import zensvi", overwrite=overwrite) as claimed:
        return _imported(frames, sieve, claimed)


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
    tables, paths = _existing(folder), imports.paths_by_id(_existing(images or folder))
    if not paths:
        raise InputError(f"{images or folder} holds no photographs. Give their folder to --images.")
    rows, sieve = imports.read_streetscapes(tables, paths, encoding), Sieve()
    rows = sieve.keep(rows.assign(path=rows["uuid"].map(paths)), rows["listed"], "in no table")
    frames = _in_order(imports.usable(rows, sieve), extra=("uuid", *imports.CONDITIONS))
    with _claimed(out, "import streetscapes", overwrite=overwrite) as claimed:
        return _imported(frames, sieve, claimed)


# Downloading


@dataclass
class _Listing:
    """The photographs that a fetch has chosen, and what it found in choosing them."""

    folder: OutputFolder
    get: Callable[[Wanted], bytes]
    rows: pd.DataFrame
    """Each has a `source_id`, a `path` in the folder, and an `address` at the service."""
    sieve: Sieve
    failed: Sequence[Failed[Any]]
    finding: str
    counts: Mapping[str, Any]
    downloaded: int = 0

    def __post_init__(self) -> None:
        if self.rows.empty and self.failed:
            raise RunStoppedError(f"{self.failed[0].item}: {self.failed[0].cause}")
        distinct = self.rows[["source_id", "path", "address"]].drop_duplicates()
        self._wanted = [Wanted(*row) for row in distinct.to_numpy()]
        self._stage = Download(self.get, self.folder.path)
        self._log = RunLog({str(outcome.item): outcome.cause for outcome in self.failed})
        self.to_download = len(self._stage.missing(self._wanted))

    def download(self) -> pd.DataFrame:
        """The rows whose photographs are on disk afterwards."""
        got = self._stage.run(self._wanted, self.folder.results, self._log)
        self.downloaded = got.downloaded
        return self.sieve.on_disk(self.rows, got)

    def result(
        self, outcome: str, frames: pd.DataFrame, table: Path | None = None, **counts: int | None
    ) -> FetchResult:
        """A dry run has no `table`."""
        summary = {
            **self.counts,
            "to_download": self.to_download,
            "downloaded": self.downloaded,
            "frames": int(frames["path"].count()) if table else None,
            **counts,
            "failed": len(self._log.failures),
            "set_aside": self.sieve.counts,
            "table": table,
        }
        return FetchResult(
            headline="\n".join(filter(None, [self.finding, self.sieve.sentence, outcome])),
            summary=summary,
            failures=self._log.failures,
            stopped=self._log.stopped,
            table=table,
            frames=frames,
            set_aside=self.sieve.set_aside,
        )


def _fetch_area(
    service: AreaService,
    search: Search,
    folder: OutputFolder,
    original: bool,
    refresh: bool,
    dry_run: bool,
) -> FetchResult:
    enquiry = Enquiry(search, folder.results, _edition(folder, refresh))
    rows = enquiry.worth_downloading(service, original=original).assign(source=service.name)
    folder.describe(listed=enquiry.edition, refreshing=False)
    counts = {
        "listed": enquiry.edition,
        "found": enquiry.found,
        "repeat_cells": enquiry.repeat_cells,
        "paired": len(rows),
        "standpoints": rows["standpoint"].nunique(),
    }
    finding = (
        f"As listed on {enquiry.edition[:10]}, the area has {enquiry.found:,} photographs, and "
        f"{enquiry.repeat_cells:,} cells of {CELL_M} m by {CELL_DEG}° seen in two or more years. "
        f"{len(rows):,} photographs pair, at {counts['standpoints']:,} standpoints."
    )
    get = partial(service.photograph, original=original)
    listing = _Listing(folder, get, rows, enquiry.sieve, enquiry.failed, finding, counts)
    if dry_run:
        outcome = f"{listing.to_download:,} would be downloaded."
        return listing.result(outcome, _frames_in(folder, rows))
    if rows.empty:
        raise InputError(enquiry.why_nothing())
    if len(earlier := _earlier_frames(folder)):
        # Within the search, a new listing or other gates may rightly pair otherwise.
        kept = search.holds(earlier) | earlier["source_id"].isin(rows["source_id"])
        _refuse_to_drop(folder, earlier[~kept])
    frames = with_upright_hfov(_frames_in(folder, listing.download()))
    table = _publish_frames(folder, frames, enquiry.sieve)
    outcome = f"{listing.downloaded:,} were downloaded now, and {len(frames):,} are in {table}."
    return listing.result(outcome, frames, table)


def _edition(folder: OutputFolder, refresh: bool) -> str:
    """When the folder's listing was begun. A refresh that was cut short is resumed, not redone."""
    manifest = read_manifest(folder.path) or {}
    if "listed" in manifest and (manifest["refreshing"] or not refresh):
        return str(manifest["listed"])
    now = datetime.now(UTC).isoformat()
    folder.describe(listed=now, refreshing=refresh)
    return now


def _fetch_index(
    service: streetview.StreetView,
    index: pd.DataFrame,
    headings: Sequence[float],
    folder: OutputFolder,
    dry_run: bool,
) -> FetchResult:
    """Checking the ids is free, so even a dry run does it, and writes survival.csv."""
    ids = index["panorama_id"].dropna().unique().tolist()
    checks = [*running.run_locally(streetview.Check(service), ids, folder.results)]
    failed = [check for check in checks if isinstance(check, Failed)]
    answers = {check.item: check.value for check in checks if isinstance(check, Done)}
    visits, sieve = streetview.as_checked(index, answers), Sieve()
    _publish(folder, {SURVIVAL: visits.drop(columns="credit")})
    views, counts = streetview.views_of(visits, headings, sieve), streetview.survival(visits)
    finding = _survival_in_words(counts)
    listing = _Listing(folder, service.photograph, views, sieve, failed, finding, counts)
    if dry_run:
        outcome = f"{listing.to_download:,} photographs would be requested, and billed."
        frames = _frames_in(folder, views.assign(source="streetview"))
        return listing.result(outcome, frames, lost_visits=None)
    if views.empty:
        raise InputError(f"The index leaves nothing to download. {sieve.sentence}")
    rows = streetview.with_lost_visits(visits, listing.download())
    frames = _frames_in(folder, rows.assign(source="streetview"))
    table, lost = _publish_frames(folder, frames, sieve), int(frames["path"].isna().sum())
    outcome = (
        f"{listing.downloaded:,} photographs were downloaded now. {table} has "
        f"{len(frames) - lost:,}, and the labels of {lost:,} lost visits."
    )
    return listing.result(outcome, frames, table, lost_visits=lost)


def _survival_in_words(counts: Mapping[str, Any]) -> str:
    words = (
        f"{counts['surviving']:,} of {counts['panoramas']:,} panorama ids still resolve "
        f"({counts['survival'] or 0:.1%}), {counts['redated']:,} of them with another date "
        "than the index's."
    )
    if counts["standpoints"] is None:
        return words
    return (
        f"{words} {counts['standpoints_with_two_visits']:,} of {counts['standpoints']:,} "
        "standpoints keep two or more visits."
    )


def _tell_terms_once(folder: OutputFolder) -> None:
    if not (read_manifest(folder.path) or {}).get("terms_shown"):
        notice(streetview.TERMS_NOTICE)
        folder.describe(terms_shown=True)


def _frames_in(folder: OutputFolder, rows: pd.DataFrame) -> pd.DataFrame:
    """The frames table of downloads, with absolute paths."""
    frames, root = _in_order(rows), folder.path.resolve()
    return frames.assign(path=frames["path"].map(lambda path: str(root / path), na_action="ignore"))


# Importing


def _existing(folder: str | os.PathLike[str]) -> Path:
    if not Path(folder).is_dir():
        raise InputError(f"{folder} is not a folder.")
    return Path(folder)


def _imported(frames: pd.DataFrame, sieve: Sieve, folder: OutputFolder) -> FetchResult:
    earlier = _earlier_frames(folder)
    _refuse_to_drop(folder, earlier[~earlier["source_id"].isin(frames["source_id"])])
    table = _publish_frames(folder, frames, sieve)
    return FetchResult(
        headline=f"{len(frames):,} photographs are in {table}. {sieve.sentence}".strip(),
        summary={"frames": len(frames), "set_aside": sieve.counts, "table": table},
        table=table,
        frames=frames,
        set_aside=sieve.set_aside,
    )


# The folder and its record


def _claimed(
    out: str | os.PathLike[str], kind: str, *also_writes: str, overwrite: bool
) -> AbstractContextManager[OutputFolder]:
    return output_folder(out, kind, overwrite=overwrite, writes=(FRAMES, SET_ASIDE, *also_writes))


def _in_order(rows: pd.DataFrame, *, extra: Sequence[str] = ()) -> pd.DataFrame:
    """The frames table's columns in their order, without optional ones that are wholly blank."""
    table = rows.reindex(columns=[*COLUMNS, *extra]).reset_index(drop=True)
    return table.loc[:, table.notna().any() | table.columns.isin(["path", "date"])]


def _earlier_tables(folder: OutputFolder) -> dict[str, pd.DataFrame]:
    return earlier.tables if (earlier := folder.earlier(ListingRecord)) else {}


def _earlier_frames(folder: OutputFolder) -> pd.DataFrame:
    """The photographs that an earlier run listed."""
    columns = ["path", "source_id", "lat", "lon", "heading", "date"]
    frames = _earlier_tables(folder).get(FRAMES, pd.DataFrame())
    return frames.reindex(columns=columns).dropna(subset="path")


def _refuse_to_drop(folder: OutputFolder, lost: pd.DataFrame) -> None:
    if len(lost):
        folder.files.permit(
            f"{folder.path / FRAMES} lists {count(len(lost), 'photograph')} that this run would "
            f"drop ({listed(lost['source_id'].astype(str).unique(), limit=4)})."
        )


def _publish_frames(folder: OutputFolder, frames: pd.DataFrame, sieve: Sieve) -> Path:
    """The paths in `frames` are absolute."""
    rows = with_routes(frames.assign(date=frames["date"].dt.floor("s")), ["path"], folder.path)
    _publish(folder, {SET_ASIDE: sieve.set_aside, FRAMES: rows})
    return folder.path / FRAMES


def _publish(folder: OutputFolder, tables: dict[str, pd.DataFrame]) -> None:
    """Put `tables` in the record, beside any others that it has, and draw the folder."""
    folder.keep(ListingRecord(_earlier_tables(folder) | tables))
    draw(folder)
