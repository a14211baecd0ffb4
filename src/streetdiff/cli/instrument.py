from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.options import Json
from streetdiff.cli.output import finish


def command(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new TOML file.")],
    as_json: Json = False,
) -> None:
    """Write a copy of the built-in prompts, to edit and pass with --instrument."""

    finish(streetdiff.instrument(out=out), as_json)
