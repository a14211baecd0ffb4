from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.fetch_options import BaseUrl, DryRun
from streetdiff.cli.options import DayFirst, Json, Out
from streetdiff.cli.output import finish


def command(
    index: Annotated[Path, typer.Argument(help="A table with a panorama id for each visit.")],
    out: Out,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=HEADER",
            help="The index's header for panorama_id, date, year, month, standpoint, lat, lon, "
            "city or change_point. Repeat it for each.",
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
    )
    finish(result, as_json)
