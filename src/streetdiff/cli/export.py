from pathlib import Path
from typing import Annotated, Literal

import typer

import streetdiff
from streetdiff.cli.options import Json
from streetdiff.cli.output import finish


def command(
    folder: Annotated[
        Path, typer.Argument(metavar="DIR", help="The output of annotate, compare or study.")
    ],
    kind: Annotated[
        Literal["geojson", "coco", "dataset", "release"],
        typer.Option(
            "--format",
            case_sensitive=False,
            help="Changes for a map, COCO outlines, a data set for `train`, or a release without "
            "images.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A folder, or a .geojson file. By default, DIR/export."),
    ] = None,
    unreviewed: Annotated[
        bool | None,
        typer.Option(
            "--unreviewed/--reviewed-only",
            help="Whether to include model-labelled pairs. By default, all but dataset do.",
        ),
    ] = None,
    temporary: Annotated[
        bool, typer.Option("--temporary", help="In GeoJSON, also the changes that did not last.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Write a folder's changes, with the corrections of its review, for other tools."""
    result = streetdiff.export(
        folder, format=kind, out=out, unreviewed=unreviewed, temporary=temporary
    )
    finish(result, as_json)
