from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.engine_options import Engine
from streetdiff.cli.options import Device, Json, Out
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options
from streetdiff.detect.settings import DetectorSettings

_DEFAULT = DetectorSettings()


@with_vlm_options
def command(
    *,
    pairs: Annotated[Path, typer.Argument(help="A table of id,before,after, or the old folder.")],
    new: Annotated[
        Path | None, typer.Argument(help="The new folder, with the same file names.")
    ] = None,
    out: Out,
    blank: Annotated[
        bool, typer.Option("--blank", help="Paint out people and vehicles first, for privacy.")
    ] = False,
    detector: Annotated[
        str, typer.Option(metavar="MODEL", help="default, or a folder that `train` wrote.")
    ] = _DEFAULT.model,
    grounder: Annotated[
        str, typer.Option(metavar="MODEL", help="Words to masks: vlm, or a Grounding DINO model.")
    ] = _DEFAULT.grounder,
    segmenter: Annotated[
        str, typer.Option(metavar="MODEL", help="A SAM2 model.")
    ] = _DEFAULT.segmenter,
    vlm: VlmSettings,
    device: Device = "auto",
    engine: Engine = "local",
    as_json: Json = False,
) -> None:
    """Propose change masks for unlabelled pairs, to review and then train on."""
    settings = DetectorSettings(detector, grounder=grounder, segmenter=segmenter, device=device)
    result = streetdiff.annotate(
        pairs, new, out=out, blank=blank, detector=settings, vlm=vlm, engine=engine
    )
    finish(result, as_json)
