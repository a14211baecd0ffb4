"""The arguments and options of the commands that take a panel."""

from pathlib import Path
from typing import Annotated

import typer

_PANEL = "Pairing"

Panel = Annotated[
    Path, typer.Argument(help="A frames table, a folder of photographs, or the old folder of two.")
]
New = Annotated[Path | None, typer.Argument(help="The new folder, if PANEL is the old one.")]
By = Annotated[
    str, typer.Option(help="auto, name, position or appearance.", rich_help_panel=_PANEL)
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
