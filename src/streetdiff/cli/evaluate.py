from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.detector_options import DetectorSettings, with_detector_options
from streetdiff.cli.label_options import DATASET_HELP, LabelSettings, Limit, with_label_options
from streetdiff.cli.options import Json
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options


@with_vlm_options
@with_detector_options
@with_label_options
def command(
    *,
    dataset: Annotated[Path, typer.Argument(help=DATASET_HELP)],
    predictions: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Score these masks, as `compare --pairs` writes them."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a report, with the worst cases.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(help="train, val, test or all. By default, test if there is one.")
    ] = None,
    limit: Limit = None,
    labels: LabelSettings,
    detector: DetectorSettings,
    vlm: VlmSettings,
    as_json: Json = False,
) -> None:
    """Score a detector against labelled masks, false alarms included."""
    result = streetdiff.evaluate(
        dataset,
        detector=detector,
        predictions=predictions,
        out=out,
        split=split,
        limit=limit,
        labels=labels,
        vlm=vlm,
    )
    finish(result, as_json)
