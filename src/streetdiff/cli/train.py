from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.label_options import DATASET_HELP, LabelSettings, with_label_options
from streetdiff.cli.options import Device, Json
from streetdiff.cli.output import finish
from streetdiff.cli.train_options import TrainSettings, Unchanged, with_train_options
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options


@with_vlm_options
@with_label_options
@with_train_options
def command(
    *,
    datasets: Annotated[list[Path], typer.Argument(help=f"{DATASET_HELP} Several train jointly.")],
    out: Annotated[
        Path, typer.Option(metavar="MODEL", help="The model's folder. A rerun resumes in it.")
    ],
    unchanged: Unchanged = None,
    training: TrainSettings,
    labels: LabelSettings,
    vlm: VlmSettings,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Train a detector on labelled pairs, for use as --detector MODEL."""
    result = streetdiff.train(
        *datasets,
        out=out,
        unchanged=unchanged or (),
        training=training,
        labels=labels,
        vlm=vlm,
        device=device,
    )
    finish(result, as_json)
