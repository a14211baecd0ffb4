"""`streetdiff fetch mapillary`."""

import streetdiff
from streetdiff.cli import fetch_options as fetch
from streetdiff.cli import pairing_options as pairing
from streetdiff.cli.options import Json, Out
from streetdiff.cli.output import finish


def command(
    area: fetch.Area,
    out: Out,
    since: fetch.Since = None,
    until: fetch.Until = None,
    max_distance: pairing.MaxDistance = 10,
    max_heading: pairing.MaxHeading = 20,
    min_gap_days: pairing.MinGapDays = None,
    same_season: pairing.SameSeason = False,
    original: fetch.Original = False,
    refresh: fetch.Refresh = False,
    dry_run: fetch.DryRun = False,
    base_url: fetch.BaseUrl = None,
    as_json: Json = False,
) -> None:
    """Download an area's repeat photographs from Mapillary. Needs MAPILLARY_TOKEN."""
    result = streetdiff.fetch_mapillary(
        area,
        out=out,
        since=since,
        until=until,
        max_distance_m=max_distance,
        max_heading_deg=max_heading,
        min_gap_days=min_gap_days,
        same_season=same_season,
        original=original,
        refresh=refresh,
        dry_run=dry_run,
        base_url=base_url,
    )
    finish(result, as_json)
