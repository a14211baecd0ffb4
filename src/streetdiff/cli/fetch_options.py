"""What the fetch commands share."""

from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.groups import Command
from streetdiff.cli.options import Json, Out
from streetdiff.cli.output import finish
from streetdiff.cli.pairing_options import Gates, with_gates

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
        )
        finish(result, as_json)

    command.__doc__ = description
    return with_gates(command)
