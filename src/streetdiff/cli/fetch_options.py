"""Options that the fetch commands share."""

from typing import Annotated

import typer

Area = Annotated[
    str,
    typer.Option(
        "--area",
        "--bbox",
        metavar="W,S,E,N|FILE",
        help="West, south, east and north in degrees, or a GeoJSON file of polygons.",
    ),
]
Since = Annotated[
    str | None, typer.Option(metavar="DATE", help="First year, month or day, such as 2019-06.")
]
Until = Annotated[str | None, typer.Option(metavar="DATE", help="Last year, month or day.")]
Original = Annotated[
    bool, typer.Option("--original", help="Download at full size, not 2,048 pixels wide.")
]
Refresh = Annotated[bool, typer.Option("--refresh", help="List the area again, for new imagery.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count, and download no photograph.")]
BaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="Ask this server in place of the public one.")
]
