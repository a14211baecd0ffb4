from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.engine_options import Engine
from streetdiff.cli.options import Device, Json, Out
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options


@with_vlm_options
def command(
    ratings: Annotated[Path, typer.Argument(help="A table with `path` and columns of ratings.")],
    out: Out,
    vlm: VlmSettings,
    rated: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COLUMN=DIMENSION",
            help="Which dimension a column rates, if its header does not say. Repeat for more.",
        ),
    ] = None,
    device: Device = "auto",
    engine: Engine = "local",
    as_json: Json = False,
) -> None:
    """Compare an instrument's scores with human ratings of the same photographs."""
    pairs = [entry.rpartition("=") for entry in rated or ()]
    if not all(column and dimension for column, _, dimension in pairs):
        raise typer.BadParameter("write COLUMN=DIMENSION, as in q1=safe.", param_hint="--rated")
    columns = {column: dimension for column, _, dimension in pairs}
    result = streetdiff.audit_validity(
        ratings, out=out, rated=columns, vlm=vlm, device=device, engine=engine
    )
    finish(result, as_json)
