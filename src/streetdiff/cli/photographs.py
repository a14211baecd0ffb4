"""The commands that pair photographs and render views."""

import re
from pathlib import Path
from typing import Annotated, Literal

import typer

import streetdiff
from streetdiff.cli import options
from streetdiff.cli.options import finish, option_group
from streetdiff.panel.gates import Gates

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
        help="Days between two visits. Give it to pair visits within one month.",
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


@with_gates
def pair(
    *,
    panel: Panel,
    out: options.Out,
    new: New = None,
    by: By = "auto",
    gates: Gates,
    table_only: Annotated[
        bool, typer.Option("--table-only", help="Trust the table, and open no photograph.")
    ] = False,
    day_first: options.DayFirst = None,
    device: options.Device = "auto",
    encoding: options.Encoding = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Find standpoints and pairs of repeat photographs, with no scoring."""
    result = streetdiff.pair(
        panel,
        new,
        out=out,
        by=by,
        gates=gates,
        table_only=table_only,
        day_first=day_first,
        device=device,
        encoding=encoding,
        overwrite=overwrite,
    )
    finish(result, as_json)


def view(
    image: Annotated[Path, typer.Argument(help="A panorama, or a photograph with a known lens.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The image to write.")],
    heading: Annotated[
        float | None, typer.Option(help="Degrees from north.", show_default="the photograph's")
    ] = None,
    pitch: Annotated[float, typer.Option(help="Degrees above the horizon.")] = 0,
    fov: Annotated[float, typer.Option(help="Degrees from side to side.")] = 90,
    size: Annotated[str, typer.Option(metavar="WxH", help="Pixels.")] = "640x640",
    source_projection: Annotated[
        str | None, typer.Option(help="IMAGE is perspective, fisheye or equirectangular.")
    ] = None,
    source_fov: Annotated[float | None, typer.Option(help="Degrees that IMAGE spans.")] = None,
    source_heading: Annotated[
        float | None, typer.Option(help="The heading of IMAGE's centre.", show_default="tags, or 0")
    ] = None,
    overwrite: options.Overwrite = False,
    as_json: options.Json = False,
) -> None:
    """Render what a virtual pinhole camera sees of a photograph."""
    if not (sides := re.fullmatch(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*", size)):
        raise streetdiff.InputError(f"--size {size}: write width and height as 640x480.")
    result = streetdiff.view(
        image,
        out=out,
        heading_deg=heading,
        pitch_deg=pitch,
        fov_deg=fov,
        size=(int(sides[1]), int(sides[2])),
        source_projection=source_projection,
        source_fov_deg=source_fov,
        source_heading_deg=source_heading,
        overwrite=overwrite,
    )
    finish(result, as_json)
