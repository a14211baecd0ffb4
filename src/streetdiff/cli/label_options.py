"""The options of every command that reads a labelled data set."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from streetdiff.cli.groups import option_group
from streetdiff.learn.options import LabelSettings

__all__ = ["DATASET_HELP", "LabelSettings", "Limit", "with_label_options"]

DATASET_HELP = "A table of id,before,after,mask, or a folder in a benchmark's own layout."

Limit = Annotated[
    int | None, typer.Option(metavar="N", help="Score only N pairs of each set, evenly spread.")
]


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Labels")


def _settings(
    mask_polarity: Annotated[
        Literal["white", "black"] | None,
        _option("--mask-polarity", None, "The shade that marks change in the masks."),
    ] = None,
    mask_colours: Annotated[
        bool, _option("--mask-colours", None, "Red is class 1, green class 2 and blue class 3.")
    ] = False,
    count_not_in_view: Annotated[
        bool, _option("--count-not-in-view", None, "Count class 3 as change, as NYC-CD does.")
    ] = False,
    exclude: Annotated[
        Path | None, _option("--exclude", "FILE", "Ids to leave out, one to a line.")
    ] = None,
) -> LabelSettings:
    return LabelSettings(
        mask_polarity=mask_polarity,
        mask_colours=mask_colours,
        count_not_in_view=count_not_in_view,
        exclude=exclude,
    )


with_label_options = option_group("labels", _settings)
"""Replaces a command's parameter `labels: LabelSettings`."""
