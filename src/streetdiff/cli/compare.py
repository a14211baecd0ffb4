from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.detector_options import DetectorSettings, with_detector_options
from streetdiff.cli.engine_options import Engine
from streetdiff.cli.options import Json, Out
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options


@with_vlm_options
@with_detector_options
def command(
    *,
    before: Annotated[
        Path | None, typer.Argument(help="The earlier photograph, or a folder of them.")
    ] = None,
    after: Annotated[
        Path | None, typer.Argument(help="The later photograph, or a folder with the same names.")
    ] = None,
    pairs: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="Many pairs, as id,before,after.")
    ] = None,
    out: Out,
    detector: DetectorSettings,
    vlm: VlmSettings,
    engine: Engine = "local",
    as_json: Json = False,
) -> None:
    """Outline and name what changed between two photographs, for one pair or many."""
    result = streetdiff.compare(
        before, after, pairs=pairs, out=out, detector=detector, vlm=vlm, engine=engine
    )
    finish(result, as_json)
