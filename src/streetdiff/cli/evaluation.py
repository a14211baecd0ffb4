"""The command that scores detectors, and the options for reading labels."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import typer

import streetdiff
from streetdiff.cli.detector_options import with_several_detectors
from streetdiff.cli.options import (
    Encoding,
    Json,
    NoBlur,
    Overwrite,
    finish,
    option_group,
)
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options
from streetdiff.detect.settings import DetectorSettings
from streetdiff.learn.options import LabelSettings, ProtocolName, model_names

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
    swap: Annotated[
        bool, _label_option("--swap", None, "Take each after photograph as the earlier one.")
    ] = False,
) -> LabelSettings:
    return LabelSettings(
        mask_polarity=mask_polarity,
        mask_colours=mask_colours,
        count_not_in_view=count_not_in_view,
        exclude=exclude,
        swap=swap,
    )


with_label_options = option_group("labels", _label_settings)
"""Replaces a command's parameter `labels: LabelSettings`."""


def _named(typed: str) -> tuple[str | None, str]:
    """A path may have a sign of equality too, as in runs/lr=0.1."""
    name, _, rest = typed.partition("=")
    is_path = Path(typed).exists() or Path(typed.rpartition(":")[0] or typed).exists()
    return (name, rest) if name and rest and not is_path else (None, typed)


@with_vlm_options
@with_several_detectors
@with_label_options
def evaluate(
    *,
    context: typer.Context,
    dataset: Annotated[
        list[Path],
        typer.Argument(
            help=f"{DATASET_HELP} A column changed can replace mask. Several are joined."
        ),
    ],
    predictions: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[NAME=]DIR",
            help="Score these masks or probabilities, as ID.png or ID.npy. Repeat it to compare.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write a report, and tables for a paper.")
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(
            help="train, val, test, all, or a file of ids. By default, test if there is one."
        ),
    ] = None,
    limit: Limit = None,
    protocol: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help=f"Score as a paper does: {', '.join(get_args(ProtocolName))}."
        ),
    ] = None,
    threshold: Annotated[
        float, typer.Option(metavar="P", help="Probabilities above this are change.")
    ] = 0.5,
    recall_at: Annotated[
        float, typer.Option(metavar="R", help="Give the recall of pairs at this false-alarm rate.")
    ] = 0.05,
    labels: LabelSettings,
    detectors: tuple[list[str], DetectorSettings],
    vlm: VlmSettings,
    encoding: Encoding = None,
    no_blur: NoBlur = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Score detectors against labels, side by side, false alarms included."""
    typed, shared = detectors
    folders, models = [*map(_named, predictions or ())], [*map(_named, typed)]
    names = iter(model_names([*folders, *models]))
    saved = {next(names): folder for _, folder in folders}
    run = {next(names): replace(shared, model=model) for _, model in models}
    # The parser fills `params` in the order in which the options were typed.
    leading = next(name for name in context.params if name in ("detector", "predictions"))
    result = streetdiff.evaluate(
        dataset,
        detector=run or shared,
        predictions=saved,
        baseline=next(iter(run), None) if leading == "detector" else None,
        out=out,
        split=split,
        limit=limit,
        protocol=protocol,
        threshold=threshold,
        recall_at=recall_at,
        labels=labels,
        vlm=vlm,
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    finish(result, as_json)
