from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.options import Device, Json
from streetdiff.cli.output import finish


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The output of annotate, compare or study.")
    ],
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="On 127.0.0.1. With 0, any that is free.")
    ] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Accept or correct the masks in a local page. Each decision is saved at once."""
    finish(streetdiff.review(folder, port=port, browser=browser, device=device), as_json)
