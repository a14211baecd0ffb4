from pathlib import Path
from typing import Annotated

import typer

from streetdiff.cli.options import Json
from streetdiff.cli.output import finish


def command(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A new TOML file.")],
    as_json: Json = False,
) -> None:
    """Write a copy of the built-in prompts, to edit and pass with --instrument."""
    from streetdiff.workflows.instrument import instrument

    finish(instrument(out=out), as_json)
