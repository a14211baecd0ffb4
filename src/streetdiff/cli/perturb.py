from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli import audit_options, options
from streetdiff.cli.output import finish


def command(
    image: Annotated[Path, typer.Argument(help="A photograph or a panorama.")],
    out: options.Out,
    families: audit_options.Families = None,
    source_fov: Annotated[
        float | None, typer.Option(help="Degrees that IMAGE spans.", show_default="tags, or 70")
    ] = None,
    seed: audit_options.Seed = 0,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Write a photograph under fog, blur and 14 other degradations, at 57 levels."""
    result = streetdiff.perturb(
        image, out=out, families=families, source_fov_deg=source_fov, seed=seed, device=device
    )
    finish(result, as_json)
