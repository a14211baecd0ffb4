"""Printing a result, and choosing the exit status."""

from typing import TYPE_CHECKING

import typer

if TYPE_CHECKING:
    from streetdiff.workflows.result import Result

FAILURES_SHOWN = 50


def finish(result: "Result", as_json: bool) -> None:
    """Print `result`, and exit with status 1 if items failed or the run was cut short."""
    from streetdiff.engine import files

    for failure in result.failures[:FAILURES_SHOWN]:
        named = failure.item in failure.cause
        typer.echo(f"Failed: {'' if named else f'{failure.item}: '}{failure.cause}", err=True)
    if len(result.failures) > FAILURES_SHOWN:
        typer.echo(f"... and {len(result.failures) - FAILURES_SHOWN} more failures.", err=True)
    if result.stopped:
        typer.echo(f"Stopped: {result.stopped}", err=True)
    typer.echo(files.as_json(result.summary) if as_json else result.headline)
    if not result.complete:
        raise typer.Exit(1)
