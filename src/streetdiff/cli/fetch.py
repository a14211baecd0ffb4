"""The commands that download or import photographs."""

from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.options import Command, DayFirst, Encoding, Json, Out, Overwrite, finish
from streetdiff.cli.photographs import with_gates
from streetdiff.panel.gates import Gates

DryRun = Annotated[bool, typer.Option("--dry-run", help="Count, and download no photograph.")]
BaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="Ask this server in place of the public one.")
]


def area_command(function: str, description: str) -> Command:
    """The command for a service that is searched by area, whose function has this name."""

    def command(
        *,
        area: Annotated[
            str,
            typer.Option(
                "--area",
                "--bbox",
                metavar="W,S,E,N|FILE",
                help="West, south, east and north in degrees, or a GeoJSON file of polygons.",
            ),
        ],
        out: Out,
        since: Annotated[
            str | None,
            typer.Option(metavar="DATE", help="First year, month or day, such as 2019-06."),
        ] = None,
        until: Annotated[
            str | None, typer.Option(metavar="DATE", help="Last year, month or day.")
        ] = None,
        gates: Gates,
        original: Annotated[
            bool, typer.Option("--original", help="Download at full size, not 2,048 pixels wide.")
        ] = False,
        refresh: Annotated[
            bool, typer.Option("--refresh", help="List the area again, for new imagery.")
        ] = False,
        dry_run: DryRun = False,
        base_url: BaseUrl = None,
        overwrite: Overwrite = False,
        as_json: Json = False,
    ) -> None:
        result = getattr(streetdiff, function)(
            area,
            out=out,
            since=since,
            until=until,
            gates=gates,
            original=original,
            refresh=refresh,
            dry_run=dry_run,
            base_url=base_url,
            overwrite=overwrite,
        )
        finish(result, as_json)

    command.__doc__ = description
    return with_gates(command)


fetch_mapillary = area_command(
    "fetch_mapillary",
    "Download an area's repeat photographs from Mapillary. Needs MAPILLARY_TOKEN.",
)


fetch_panoramax = area_command(
    "fetch_panoramax", "Download an area's repeat photographs from Panoramax. Needs no key."
)


def fetch_streetview(
    index: Annotated[Path, typer.Argument(help="A table with a panorama id for each visit.")],
    out: Out,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=HEADER",
            help="The index's header for panorama_id, date, year, month, standpoint, lat, lon, "
            "city, change_point or heading. Repeat it for each. Headings are read only if named.",
        ),
    ] = None,
    date_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="For unusual dates, such as %y%m.")
    ] = None,
    day_first: DayFirst = None,
    change_label: Annotated[
        list[str] | None,
        typer.Option(metavar="VALUE", help="A value that marks a change point, if not 1."),
    ] = None,
    heading: Annotated[
        list[float] | None,
        typer.Option(metavar="DEG", help="A heading to request (default 0 and 180). Repeatable."),
    ] = None,
    dry_run: DryRun = False,
    base_url: BaseUrl = None,
    encoding: Encoding = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Download the panoramas of an index that still exist. Needs GOOGLE_MAPS_API_KEY."""
    named = [text.partition("=") for text in column or ()]
    if not all(header for _, _, header in named):
        raise streetdiff.InputError("Write --column as NAME=HEADER, such as standpoint=site_no.")
    result = streetdiff.fetch_streetview(
        index,
        out=out,
        columns={name.strip(): header for name, _, header in named},
        date_format=date_format,
        day_first=day_first,
        change_labels=change_label or (),
        headings=heading or (0, 180),
        dry_run=dry_run,
        base_url=base_url,
        encoding=encoding,
        overwrite=overwrite,
    )
    finish(result, as_json)


def import_zensvi(
    folder: Annotated[Path, typer.Argument(help="Where gsv_, mly_ or kv_pids.csv is.")],
    out: Out,
    encoding: Encoding = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a frames table for ZenSVI's Street View, Mapillary or KartaView downloads."""
    result = streetdiff.import_zensvi(folder, out=out, encoding=encoding, overwrite=overwrite)
    finish(result, as_json)


def import_streetscapes(
    folder: Annotated[Path, typer.Argument(help="Where the tables are.")],
    out: Out,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the photographs are, if elsewhere.")
    ] = None,
    encoding: Encoding = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a frames table for the Global Streetscapes photographs on this machine."""
    result = streetdiff.import_streetscapes(
        folder, out=out, images=images, encoding=encoding, overwrite=overwrite
    )
    finish(result, as_json)
