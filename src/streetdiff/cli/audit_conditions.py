from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli import audit_options, options
from streetdiff.cli.engine_options import Engine
from streetdiff.cli.output import finish


def command(
    photographs: Annotated[
        Path, typer.Argument(help="A table with `path` and labels such as `weather`.")
    ],
    out: options.Out,
    sample: Annotated[
        int, typer.Option(metavar="N", help="Perturb at most this many clean photographs.")
    ] = 150,
    seed: audit_options.Seed = 0,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only check the table. This audit asks no VLM.")
    ] = False,
    device: options.Device = "auto",
    engine: Engine = "local",
    as_json: options.Json = False,
) -> None:
    """Profile real weather and light, and fit the perturbations' strengths to them."""
    result = streetdiff.audit_conditions(
        photographs,
        out=out,
        sample=sample,
        seed=seed,
        dry_run=dry_run,
        device=device,
        engine=engine,
    )
    finish(result, as_json)
