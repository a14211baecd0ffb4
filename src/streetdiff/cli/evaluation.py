"""The command that scores detectors, and the options for reading labels."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import streetdiff
from streetdiff.cli.detector_options import with_detector_options
from streetdiff.cli.options import Json, finish, option_group
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options
from streetdiff.detect.settings import DetectorSettings
from streetdiff.learn.options import LabelSettings

DATASET_HELP = "A table of id,before,after,mask, or a folder in a benchmark's own layout."

Limit = Annotated[
    int | None, typer.Option(metavar="N", help="Score only N pairs of each set, evenly spread.")
]


def _label_option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Labels")


def _label_settings(
    mask_polarity: Annotated[
        Literal["white", "black"] | None,
        _label_option("--mask-polarity", None, "The shade that marks change in the masks."),
    ] = None,
    mask_colours: Annotated[
        bool,
        _label_option("--mask-colours", None, "Red is class 1, green class 2 and blue class 3."),
    ] = False,
    count_not_in_view: Annotated[
        bool, _label_option("--count-not-in-view", None, "Count class 3 as change, as NYC-CD does.")
    ] = False,
    exclude: Annotated[
        Path | None, _label_option("--exclude", "FILE", "Ids to leave out, one to a line.")
    ] = None,
) -> LabelSettings:
    return LabelSettings(
        mask_polarity=mask_polarity,
        mask_colours=mask_colours,
        count_not_in_view=count_not_in_view,
        exclude=exclude,
    )


with_label_options = option_group("labels", _label_settings)
"""Replaces a command's parameter `labels: LabelSettings`."""


@with_vlm_options
@with_detector_options
@with_label_options
def evaluate(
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
