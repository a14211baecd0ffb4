from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.detector_options import DetectorSettings, with_detector_options
from streetdiff.cli.label_options import DATASET_HELP, LabelSettings, Limit, with_label_options
from streetdiff.cli.options import Json, Out
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options


@with_vlm_options
@with_detector_options
@with_label_options
def command(
    *,
    dataset: Annotated[Path, typer.Argument(help=DATASET_HELP)],
    out: Out,
    split: Annotated[
        str | None, typer.Option(help="val (the default), train, test or all.")
    ] = None,
    limit: Limit = None,
    seed: Annotated[int, typer.Option(help="As given to `train`, for the same val pairs.")] = 0,
    labels: LabelSettings,
    detector: DetectorSettings,
    vlm: VlmSettings,
    as_json: Json = False,
) -> None:
    """Score a detector at each threshold of geometric and semantic matching."""
    result = streetdiff.sweep(
        dataset,
        out=out,
        detector=detector,
        split=split,
        limit=limit,
        seed=seed,
        labels=labels,
        vlm=vlm,
    )
    finish(result, as_json)
