"""The commands that work on scores alone."""

from pathlib import Path
from typing import Annotated

import typer

import streetdiff
from streetdiff.cli.options import DayFirst, Json, Out, finish


def analyze(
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


def plan(
    effect: Annotated[float | None, typer.Option(help="The change to resolve, in points.")] = None,
    transitions: Annotated[
        int | None, typer.Option(help="Change transitions on hand, in place of --effect.")
    ] = None,
    sd_change: Annotated[float | None, typer.Option(help="SD of change transitions.")] = None,
    sd_control: Annotated[float | None, typer.Option(help="SD of control transitions.")] = None,
    controls: Annotated[int | None, typer.Option(help="Number of control transitions.")] = None,
    pilot: Annotated[
        Path | None,
        typer.Option("--from", metavar="DIR", help="A study or analysis to take figures from."),
    ] = None,
    dimension: Annotated[
        str | None, typer.Option(help="The pilot's dimension. Default: a typical one.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Give the transitions that an effect needs, or the smallest effect that a design resolves."""
    result = streetdiff.plan(
        pilot,
        effect=effect,
        transitions=transitions,
        sd_change=sd_change,
        sd_control=sd_control,
        controls=controls,
        dimension=dimension,
    )
    finish(result, as_json)


def simulate(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A .csv or .parquet file.")],
    seed: Annotated[int, typer.Option(help="The same seed gives the same table.")] = 0,
    controls: Annotated[int, typer.Option(help="Standpoints that never change.")] = 435,
    changed: Annotated[int, typer.Option(help="Standpoints that do.")] = 193,
    visits: Annotated[float, typer.Option(help="Mean visits to a standpoint.")] = 6.44,
    headings: Annotated[int, typer.Option(help="Views at each visit.")] = 2,
    effect: Annotated[
        float | None, typer.Option(help="Step of every dimension. Default: the paper's four.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a synthetic scores table, to try a design before collecting anything."""
    result = streetdiff.simulate(
        out=out,
        seed=seed,
        controls=controls,
        changed=changed,
        visits=visits,
        headings=headings,
        effect=effect,
    )
    finish(result, as_json)
