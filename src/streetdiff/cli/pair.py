from typing import Annotated

import typer

import streetdiff
from streetdiff.cli import options, pairing_options
from streetdiff.cli.output import finish


@pairing_options.with_gates
def command(
    *,
    panel: pairing_options.Panel,
    out: options.Out,
    new: pairing_options.New = None,
    by: pairing_options.By = "auto",
    gates: pairing_options.Gates,
    table_only: Annotated[
        bool, typer.Option("--table-only", help="Trust the table, and open no photograph.")
    ] = False,
    day_first: options.DayFirst = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Find standpoints and pairs of repeat photographs, with no scoring."""
    result = streetdiff.pair(
        panel,
        new,
        out=out,
        by=by,
        gates=gates,
        table_only=table_only,
        day_first=day_first,
        device=device,
    )
    finish(result, as_json)
