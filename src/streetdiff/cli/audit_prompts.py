from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli import options
from streetdiff.cli.engine_options import Engine
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options


@with_vlm_options
def command(
    pairs: Annotated[
        Path,
        typer.Argument(help="id,before,after with changed or mask, or a labelled frames table."),
    ],
    out: options.Out,
    vlm: VlmSettings,
    day_first: options.DayFirst = None,
    engine: Engine = "local",
    as_json: options.Json = False,
) -> None:
    """Score the three change prompts against labelled pairs. It needs a served model."""
    result = streetdiff.audit_prompts(pairs, out=out, vlm=vlm, day_first=day_first, engine=engine)
    finish(result, as_json)
