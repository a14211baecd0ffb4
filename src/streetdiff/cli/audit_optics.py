from pathlib import Path
from typing import Annotated, Literal

import typer

import streetdiff
from streetdiff.cli import audit_options, options
from streetdiff.cli.engine_options import Engine
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings


@audit_options.with_several_vlms
def command(
    panoramas: Annotated[Path, typer.Argument(help="A folder of panoramas, or a table of them.")],
    out: options.Out,
    vlm: list[VlmSettings],
    detector: audit_options.Detector = None,
    prompt: Annotated[
        Literal["task", "artefacts", "threshold"], typer.Option(help="The change prompt.")
    ] = "threshold",
    sample: audit_options.Sample = 40,
    seed: audit_options.Seed = 0,
    device: options.Device = "auto",
    engine: Engine = "local",
    as_json: options.Json = False,
) -> None:
    """Measure the change reported when one scene is seen through two cameras."""
    result = streetdiff.audit_optics(
        panoramas,
        out=out,
        vlm=vlm,
        detector=detector,
        prompt=prompt,
        sample=sample,
        seed=seed,
        device=device,
        engine=engine,
    )
    finish(result, as_json)
