from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.detector_options import DetectorSettings
from streetdiff.cli.label_options import DATASET_HELP, LabelSettings, Limit, with_label_options
from streetdiff.cli.options import Device, Json, Out
from streetdiff.cli.output import finish
from streetdiff.cli.train_options import TrainSettings, Unchanged, with_train_options
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options


@with_vlm_options
@with_label_options
@with_train_options
def command(
    *,
    datasets: Annotated[list[Path], typer.Argument(help=f"{DATASET_HELP} Several train jointly.")],
    out: Out,
    unchanged: Unchanged = None,
    limit: Limit = None,
    grounder: Annotated[
        str, typer.Option(metavar="MODEL", help="Words to masks: vlm, or a Grounding DINO model.")
    ] = DetectorSettings.grounder,
    training: TrainSettings,
    labels: LabelSettings,
    vlm: VlmSettings,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure what language and each matching add to a backbone, which may also be gescf."""
    result = streetdiff.ablate(
        *datasets,
        out=out,
        unchanged=unchanged or (),
        limit=limit,
        grounder=grounder,
        training=training,
        labels=labels,
        vlm=vlm,
        device=device,
    )
    finish(result, as_json)
