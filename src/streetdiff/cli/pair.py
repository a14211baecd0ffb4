from typing import Annotated

import typer

import streetdiff
from streetdiff.cli import options, pairing_options
from streetdiff.cli.output import finish


def command(
    panel: pairing_options.Panel,
    out: options.Out,
    new: pairing_options.New = None,
    by: pairing_options.By = "auto",
    max_distance: pairing_options.MaxDistance = 10,
    max_heading: pairing_options.MaxHeading = 20,
    min_gap_days: pairing_options.MinGapDays = None,
    same_season: pairing_options.SameSeason = False,
    table_only: Annotated[
        bool, typer.Option("--table-only", help="Trust the table, and open no photograph.")
    ] = False,
    day_first: options.DayFirst = None,
    device: options.Device = "auto",
    as_json: options.Json = False,
) -> None:
    """Find standpoints and pairs of repeat photographs, with no scoring."""
    result = streetdiff.pair(
        panel,
        new,
        out=out,
        by=by,
        max_distance_m=max_distance,
        max_heading_deg=max_heading,
        min_gap_days=min_gap_days,
        same_season=same_season,
        table_only=table_only,
        day_first=day_first,
        device=device,
    )
    finish(result, as_json)
