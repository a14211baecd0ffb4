"""The commands that work on scores alone, and on the layers that date an intervention."""

from pathlib import Path
from typing import Annotated, Any

import typer

import streetdiff
from streetdiff.cli.fetch import BaseUrl
from streetdiff.cli.options import DayFirst, Encoding, Json, Out, Overwrite, finish, option_group
from streetdiff.errors import InputError

_EFFECT = "Effect of an intervention"


def _effect_options(
    treated: Annotated[
        Path | None,
        typer.Option(
            metavar="LAYER",
            help="Where it took place: GeoJSON, GeoPackage, Shapefile or GeoParquet, in any CRS.",
            rich_help_panel=_EFFECT,
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="DATE|COLUMN",
            help="When: one date, or the layer's column of dates.",
            rich_help_panel=_EFFECT,
        ),
    ] = None,
    buffer: Annotated[
        float,
        typer.Option(
            metavar="METRES",
            help="How far each feature reaches. Points and lines need it.",
            rich_help_panel=_EFFECT,
        ),
    ] = 0,
    cluster: Annotated[
        str | None,
        typer.Option(
            metavar="LEVEL",
            help="feature, standpoint or a column. Default: feature, if there are 20 or more.",
            rich_help_panel=_EFFECT,
        ),
    ] = None,
    covariate: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN",
            help="Adjust for this, and do not take it as a score; repeat for more.",
            rich_help_panel=_EFFECT,
        ),
    ] = None,
) -> dict[str, Any]:
    return {
        "treated": treated,
        "since": since,
        "buffer_m": buffer,
        "cluster": cluster,
        "covariates": covariate or (),
    }


with_effect_options = option_group("effect", _effect_options)
"""Gives a command `effect`: the keyword arguments that `analyze` and `study` share."""

Areas = Annotated[
    Path | None,
    typer.Option(metavar="LAYER", help="Map these neighbourhoods in place of hexagons."),
]


def _dimensions(given: list[str]) -> tuple[list[str], dict[str, tuple[float, float]]]:
    """The names and own scales in values such as safe and gvi=0:100."""
    names, scales = [], {}
    for text in given:
        name, _, scale = text.rpartition("=")
        if name and ":" in scale:
            low, _, high = scale.partition(":")
            try:
                scales[name] = float(low), float(high)
            except ValueError:
                raise InputError(f"--dimension {text}: write its scale as {name}=0:100.") from None
        names.append(name if name in scales else text)
    return names, scales


@with_effect_options
def analyze(
    *,
    scores: Annotated[Path, typer.Argument(help="A table of scores, or a study's folder.")],
    out: Out,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Also analyse these groups, such as districts."),
    ] = None,
    effect: dict[str, Any],
    areas: Areas = None,
    dimension: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN[=LOW:HIGH]",
            help="A score column, with any scale of its own; repeat for more. Default: all found.",
        ),
    ] = None,
    scale: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="The range of the scores. Default: 0 10."),
    ] = None,
    instrument: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which one, if the table has several.")
    ] = None,
    map_margin: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS", help="Change beyond drift that areas resolve. Default: 0.2."
        ),
    ] = None,
    day_first: DayFirst = None,
    encoding: Encoding = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Report what a table of scores can support: noise, drift, effects and a map."""
    dimensions, scales = _dimensions(dimension or [])
    result = streetdiff.analyze(
        scores,
        out=out,
        by=by,
        **effect,
        areas=areas,
        dimensions=dimensions,
        scale=scale,
        scales=scales,
        instrument=instrument,
        map_margin=map_margin,
        day_first=day_first,
        encoding=encoding,
        overwrite=overwrite,
    )
    finish(result, as_json)


def plan(
    effect: Annotated[float | None, typer.Option(help="The change to resolve, in points.")] = None,
    transitions: Annotated[
        int | None, typer.Option(help="Change transitions on hand, in place of --effect.")
    ] = None,
    sd_change: Annotated[float | None, typer.Option(help="SD of change transitions.")] = None,
    sd_control: Annotated[float | None, typer.Option(help="SD of control transitions.")] = None,
    controls: Annotated[int | None, typer.Option(help="Number of control transitions.")] = None,
    pilot: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="A study or analysis to take figures from."),
    ] = None,
    dimension: Annotated[
        str | None, typer.Option(help="The pilot's dimension. Default: a typical one.")
    ] = None,
    encoding: Encoding = None,
    as_json: Json = False,
) -> None:
    """Give the transitions that an effect needs, or the smallest effect that a design resolves."""
    result = streetdiff.plan(
        pilot,
        effect=effect,
        transitions=transitions,
        sd_change=sd_change,
        sd_control=sd_control,
        controls=controls,
        dimension=dimension,
        encoding=encoding,
    )
    finish(result, as_json)


def simulate(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet file.")],
    seed: Annotated[int, typer.Option(help="The same seed gives the same table.")] = 0,
    controls: Annotated[int, typer.Option(help="Standpoints that never change.")] = 435,
    changed: Annotated[int, typer.Option(help="Standpoints that do.")] = 193,
    visits: Annotated[float, typer.Option(help="Mean visits to a standpoint.")] = 6.44,
    headings: Annotated[int, typer.Option(help="Views at each visit.")] = 2,
    effect: Annotated[
        float | None, typer.Option(help="Step of every dimension. Default: the paper's four.")
    ] = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a synthetic scores table, to try a design before collecting anything."""
    result = streetdiff.simulate(
        out=out,
        seed=seed,
        controls=controls,
        changed=changed,
        visits=visits,
        headings=headings,
        effect=effect,
        overwrite=overwrite,
    )
    finish(result, as_json)


def fetch_osm(
    area: Annotated[
        str,
        typer.Option(
            "--area",
            "--bbox",
            metavar="W,S,E,N|FILE",
            help="The edges of a box in degrees, or a GeoJSON file of polygons.",
        ),
    ],
    osm_filter: Annotated[
        str,
        typer.Option("--filter", help='Which features, such as "highway=cycleway" (as in ohsome).'),
    ],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write features.geojson.")],
    base_url: BaseUrl = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Build a layer for --treated from OpenStreetMap's history. Needs OHSOME_API_KEY.

    Each feature is dated by when it was first mapped, which is not when it was built.
    """
    result = streetdiff.fetch_osm(
        area, osm_filter=osm_filter, out=out, base_url=base_url, overwrite=overwrite
    )
    finish(result, as_json)
