from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.options import Json
from streetdiff.cli.output import finish


def command(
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
    )
    finish(result, as_json)
