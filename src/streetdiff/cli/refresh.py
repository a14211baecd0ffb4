from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.detector_options import DetectorSettings, with_detector_options
from streetdiff.cli.engine_options import Engine
from streetdiff.cli.options import DayFirst, Json, Out
from streetdiff.cli.output import finish
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options


@with_vlm_options
@with_detector_options
def command(
    *,
    old: Annotated[Path, typer.Argument(help="The database: a folder or a frames table.")],
    new: Annotated[Path, typer.Argument(help="Newer photographs: a folder or a frames table.")],
    out: Out,
    queries: Annotated[
        Path | None,
        typer.Option(metavar="PANEL", help="Other photographs of known places, to measure recall."),
    ] = None,
    radius_m: Annotated[
        float,
        typer.Option("--radius", metavar="METRES", help="Positions this close are one place."),
    ] = 25.0,
    detector: DetectorSettings,
    vlm: VlmSettings,
    day_first: DayFirst = None,
    engine: Engine = "local",
    as_json: Json = False,
) -> None:
    """Plan which photographs of a place-recognition database to keep, replace or add."""
    result = streetdiff.refresh(
        old,
        new,
        out=out,
        queries=queries,
        radius_m=radius_m,
        detector=detector,
        vlm=vlm,
        day_first=day_first,
        engine=engine,
    )
    finish(result, as_json)
