"""`streetdiff fetch panoramax`."""

import os

from streetdiff.panel.gates import Gates
from streetdiff.sources.area import AreaLike
from streetdiff.sources.panoramax import Panoramax
from streetdiff.sources.survey import Period, Search
from streetdiff.workflows.fetching.acquired import Acquired
from streetdiff.workflows.fetching.area_fetch import fetch_area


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
) -> Acquired:
    """Download the Panoramax photographs of an area that pair, and write their frames table.

    `area` is west, south, east and north in degrees, or GeoJSON. A rerun resumes from the listing
    kept in `out`, and `refresh` lists the area again. `dry_run` counts and downloads nothing.
    No key is needed. `base_url` can name one instance's `/api` in place of the catalogue.
    """
    search = Search.of(area, gates or Gates(), since, until)
    service = Panoramax.at(base_url)
    return fetch_area(service, search, out, original=original, refresh=refresh, dry_run=dry_run)
