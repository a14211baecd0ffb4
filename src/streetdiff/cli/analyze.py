from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.options import DayFirst, Json, Out
from streetdiff.cli.output import finish


def command(
    scores: Annotated[Path, typer.Argument(help="A CSV or Parquet table, or a study's folder.")],
    out: Out,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Also analyse these groups, such as districts."),
    ] = None,
    treated: Annotated[
        Path | None,
        typer.Option(metavar="AREA.geojson", help="Inside is change, outside is control."),
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="DATE", help="When the treated area changed.")
    ] = None,
    dimension: Annotated[
        list[str] | None,
        typer.Option(metavar="COLUMN", help="A score column; repeat for more. Default: all found."),
    ] = None,
    scale: Annotated[
        tuple[float, float] | None,
        typer.Option(metavar="LOW HIGH", help="The range of the scores. Default: 0 10."),
    ] = None,
    instrument: Annotated[
        str | None, typer.Option(metavar="NAME", help="Which one, if the table has several.")
    ] = None,
    map_margin: Annotated[
        float | None,
        typer.Option(
            metavar="POINTS", help="Change beyond drift that areas resolve. Default: 0.2."
        ),
    ] = None,
    day_first: DayFirst = None,
    as_json: Json = False,
) -> None:
    """Report what a table of scores can support: noise, drift, change and a map."""
    result = streetdiff.analyze(
        scores,
        out=out,
        by=by,
        treated=treated,
        since=since,
        dimensions=dimension or (),
        scale=scale,
        instrument=instrument,
        map_margin=map_margin,
        day_first=day_first,
    )
    finish(result, as_json)
