import re
from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli import options
from streetdiff.cli.output import finish


def command(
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
    )
    finish(result, as_json)
