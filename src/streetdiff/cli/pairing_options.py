"""The arguments and options of the commands that take a panel."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from streetdiff.cli.groups import option_group
from streetdiff.panel.gates import Gates

__all__ = ["By", "Gates", "Headings", "New", "Panel", "with_gates"]

_PANEL = "Pairing"

Panel = Annotated[
    Path, typer.Argument(help="A frames table, a folder of photographs, or the old folder of two.")
]
New = Annotated[Path | None, typer.Argument(help="The new folder, if PANEL is the old one.")]
By = Annotated[
    Literal["auto", "name", "position", "appearance"],
    typer.Option(help="How photographs get a standpoint.", rich_help_panel=_PANEL),
]
MaxDistance = Annotated[
    float, typer.Option(help="Metres between two visits of a standpoint.", rich_help_panel=_PANEL)
]
MaxHeading = Annotated[
    float, typer.Option(help="Degrees between the headings of a pair.", rich_help_panel=_PANEL)
]
MinGapDays = Annotated[
    float | None,
    typer.Option(
        help="Days between two visits.",
        show_default="28; at a named standpoint, any other month",
        rich_help_panel=_PANEL,
    ),
]
SameSeason = Annotated[
    bool,
    typer.Option(
        "--same-season",
        help="Pair only within a calendar month either way.",
        rich_help_panel=_PANEL,
    ),
]
Headings = Annotated[
    list[float] | None,
    typer.Option(
        "--heading",
        help="A heading at which to score panoramas. Repeat it for each.",
        show_default="0 and 180",
        rich_help_panel=_PANEL,
    ),
]


def _gates(
    max_distance: MaxDistance = Gates.max_distance_m,
    max_heading: MaxHeading = Gates.max_heading_deg,
    min_gap_days: MinGapDays = None,
    same_season: SameSeason = False,
) -> Gates:
    return Gates(
        max_distance_m=max_distance,
        max_heading_deg=max_heading,
        min_gap_days=min_gap_days,
        same_season=same_season,
    )


with_gates = option_group("gates", _gates)
