"""`streetdiff fetch streetview`."""

import math
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pandas as pd

from streetdiff.engine import local
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Done, Failed
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.panel.tables import TableSource, write_csv
from streetdiff.sources import streetview
from streetdiff.sources.downloads import Download, Haul
from streetdiff.sources.panorama_index import as_checked, read_index
from streetdiff.sources.records import Sieve
from streetdiff.workflows.fetching import acquired
from streetdiff.workflows.folder import OutputFolder, output_folder, read_manifest

SURVIVAL = "survival.csv"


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
) -> acquired.Acquired:
    """Check each panorama id of an index, download those that survive, and write a frames table.

    `columns` gives the index's own header for `panorama_id`, `date`, `year`, `month`,
    `standpoint`, `lat`, `lon`, `city` or `change_point`. `change_labels` are the values that mark
    a change point, if not 1. `dry_run` checks the ids, which is free, and downloads nothing.
    The key comes from the environment, as GOOGLE_MAPS_API_KEY.
    """
    if not headings or not all(map(math.isfinite, headings)):
        raise InputError("--heading: give at least one, in degrees from north.")
    listed = read_index(
        index,
        headers=columns or {},
        date_format=date_format,
        day_first=day_first,
        change_labels=[change_labels] if isinstance(change_labels, str) else change_labels,
    )
    service = streetview.StreetView.at(base_url)
    with output_folder(out, "fetch streetview") as folder:
        _tell_terms_once(folder)
        ids = listed["panorama_id"].dropna().unique().tolist()
        checks = [*local.run(streetview.Check(service), ids, folder.results)]
        failed = [check for check in checks if isinstance(check, Failed)]
        visits = as_checked(listed, {c.item: c.value for c in checks if isinstance(c, Done)})
        write_csv(folder.path / SURVIVAL, visits.drop(columns="credit"))
        sieve = Sieve()
        views = _views(visits, headings, sieve)
        if views.empty and failed:
            raise RunStoppedError(f"{failed[0].item}: {failed[0].cause}")
        if views.empty and not dry_run:
            raise InputError(f"The index leaves nothing to download. {sieve.sentence}")
        wanted = list(dict.fromkeys(views["wanted"]))
        download = Download(service.photograph, folder.path)
        counts = _survival(visits) | {"to_download": len(download.missing(wanted))}
        haul = download.run([] if dry_run else wanted, folder.results)
        rows = views if dry_run else _with_lost_visits(visits, views, haul, sieve)
        frames = acquired.frames_of(rows.assign(source="streetview"))
        frames = acquired.with_absolute_paths(frames, folder.path)
        table = None if dry_run else acquired.write_tables(folder.path, frames, sieve)
    photographs, lost = int(frames["path"].notna().sum()), int(frames["path"].isna().sum())
    outcome = (
        f"{counts['to_download']:,} photographs would be requested, and billed."
        if dry_run
        else f"{haul.downloaded:,} photographs were downloaded now. {table} has {photographs:,}, "
        f"and the labels of {lost:,} lost visits."
    )
    failures = acquired.failures_of([*failed, *haul.failed])
    return acquired.Acquired(
        headline="\n".join(filter(None, [_in_words(counts), sieve.sentence, outcome])),
        summary=counts
        | {
            "downloaded": haul.downloaded,
            "frames": None if dry_run else photographs,
            "lost_visits": None if dry_run else lost,
            "failed": len(failures),
            "set_aside": sieve.counts,
            "table": table,
        },
        failures=failures,
        stopped=haul.stopped,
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
    rows = pd.concat([rows.assign(heading=heading) for heading in distinct])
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
    visits: pd.DataFrame, views: pd.DataFrame, haul: Haul, sieve: Sieve
) -> pd.DataFrame:
    """The views on disk and, in a labelled index, a row with no path for each visit without any.

    Otherwise a change at a lost visit would vanish, and its standpoint would pass for a control.
    """
    views = sieve.keep(views, ~views["path"].isin(haul.gone), "its photograph is gone")
    views = views.assign(retrieved=views["path"].map(haul.saved)).dropna(subset="retrieved")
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
