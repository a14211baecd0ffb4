"""The commands of map upkeep: surveying a route, and exporting what changed."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import streetdiff
from streetdiff.cli.detector_options import with_detector_options
from streetdiff.cli.options import (
    BlurAgain,
    DayFirst,
    Encoding,
    Engine,
    Json,
    NoBlur,
    Out,
    Overwrite,
    finish,
)
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options
from streetdiff.detect.settings import DetectorSettings

_TWICE = "Give it twice if the passes differ, the old one's first."


@with_vlm_options
@with_detector_options
def survey(
    *,
    old: Annotated[
        Path,
        typer.Argument(
            help="The earlier pass: a video beside its .gpx, a folder or a frames table."
        ),
    ],
    new: Annotated[Path, typer.Argument(help="The later pass.")],
    out: Out,
    spacing: Annotated[
        float, typer.Option(metavar="METRES", help="Between the frames that are compared.")
    ] = 3.0,
    hfov: Annotated[
        list[float] | None,
        typer.Option(metavar="DEGREES", help=f"Across the picture, where no tag says. {_TWICE}"),
    ] = None,
    time_offset: Annotated[
        list[float] | None,
        typer.Option(
            metavar="SECONDS", help=f"Add to a video's clock to get its track's. {_TWICE}"
        ),
    ] = None,
    detector: DetectorSettings,
    vlm: VlmSettings,
    day_first: DayFirst = None,
    engine: Engine = "local",
    encoding: Encoding = None,
    no_blur: NoBlur = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """List each change between two drives or walks once, where the thing stands."""
    result = streetdiff.survey(
        old,
        new,
        out=out,
        spacing_m=spacing,
        hfov_deg=hfov,
        time_offset_s=time_offset or 0.0,
        detector=detector,
        vlm=vlm,
        day_first=day_first,
        engine=engine,
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    finish(result, as_json)


def demo_drives(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to write them.")] = Path("drives"),
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write two short rendered drives, with their tracks, to try `survey` on."""
    finish(streetdiff.demo_drives(out=out, overwrite=overwrite), as_json)


def export(
    folder: Annotated[
        Path,
        typer.Argument(metavar="DIR", help="The output of annotate, compare, study or survey."),
    ],
    kind: Annotated[
        Literal["geojson", "gpkg", "csv", "maproulette", "coco", "dataset", "release"],
        typer.Option(
            "--format",
            case_sensitive=False,
            help="A layer of changes (the first four), COCO outlines, a data set for `train`, or "
            "a release without images.",
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A folder, or a layer's file. By default, DIR/export."),
    ] = None,
    unreviewed: Annotated[
        bool | None,
        typer.Option(
            "--unreviewed/--reviewed-only",
            help="Whether to include what is model-labelled. By default, all but dataset do.",
        ),
    ] = None,
    temporary: Annotated[
        bool, typer.Option("--temporary", help="In a layer, also the changes that did not last.")
    ] = False,
    min_confidence: Annotated[
        float,
        typer.Option(metavar="C", help="In a layer, leave out unaccepted changes below this."),
    ] = 0.0,
    blur: BlurAgain = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write a folder's changes, with the corrections of its review, for other tools."""
    result = streetdiff.export(
        folder,
        format=kind,
        out=out,
        unreviewed=unreviewed,
        temporary=temporary,
        min_confidence=min_confidence,
        blur=blur,
        overwrite=overwrite,
    )
    finish(result, as_json)
