from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.options import Json, Out
from streetdiff.cli.output import finish


def command(
    folder: Annotated[Path, typer.Argument(help="Where the tables are.")],
    out: Out,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where the photographs are, if elsewhere.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a frames table for the Global Streetscapes photographs on this machine."""
    finish(streetdiff.import_streetscapes(folder, out=out, images=images), as_json)
