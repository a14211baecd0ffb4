"""`fetch osm`: a dated layer of OpenStreetMap's features, for `analyze --treated`."""

import os
from dataclasses import dataclass
from pathlib import Path

import geopandas

from streetdiff.errors import InputError
from streetdiff.options import AREA, PREPARE, command
from streetdiff.panel.intervention import MAPPED
from streetdiff.results import Result
from streetdiff.runs.folder import output_folder
from streetdiff.sources.osm import CREDIT, Ohsome
from streetdiff.sources.search import Area, AreaLike
from streetdiff.wording import count, listed

LAYER = "features.geojson"
_CAUTION = (
    "The date of mapping is not the date of building: a feature may be mapped years late, or "
    "while it is still planned. Check the dates against local records."
)


@dataclass(frozen=True, kw_only=True)
class OsmResult(Result):
    features: geopandas.GeoDataFrame
    layer: Path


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
        layer = folder.path / LAYER
        earlier = set(geopandas.read_file(layer)["osm"]) if layer.exists() and not overwrite else ()
        if lost := sorted(set(earlier) - set(features["osm"])):
            folder.files.permit(
                f"{layer} has {count(len(lost), 'feature')} that this run would drop "
                f"({listed(lost, limit=4)})."
            )
        folder.files.write(layer, features.to_json(drop_id=True))
        folder.describe(options={"filter": osm_filter, "boxes": where.boxes()}, credit=CREDIT)
    first, last = features[MAPPED].agg(["min", "max"])
    lines = [
        f"Wrote {count(len(features), 'feature')} to {layer}, first mapped from {first} to {last}.",
        f"Note: {_CAUTION}",
        f"Use it as: --treated {layer} --since {MAPPED} --buffer METRES. {CREDIT}.",
    ]
    summary = {"features": len(features), "first": first, "last": last, "notes": [_CAUTION]}
    return OsmResult(headline="\n".join(lines), summary=summary, features=features, layer=layer)
