from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.options import Json
from streetdiff.cli.output import finish


def command(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet file.")],
    seed: Annotated[int, typer.Option(help="The same seed gives the same table.")] = 0,
    controls: Annotated[int, typer.Option(help="Standpoints that never change.")] = 435,
    changed: Annotated[int, typer.Option(help="Standpoints that do.")] = 193,
    visits: Annotated[float, typer.Option(help="Mean visits to a standpoint.")] = 6.44,
    headings: Annotated[int, typer.Option(help="Views at each visit.")] = 2,
    effect: Annotated[
        float | None, typer.Option(help="Step of every dimension. Default: the paper's four.")
    ] = None,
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
    )
    finish(result, as_json)
