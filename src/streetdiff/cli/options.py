"""What the commands share: common options, groups of options, and printing a result."""

import inspect
import json
from collections.abc import Callable, Iterable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

import typer

from streetdiff.engine.progress import on_standard_error

if TYPE_CHECKING:
    from streetdiff.results import Result

Out = Annotated[Path, typer.Option(metavar="DIR", help="Output folder. A rerun resumes in it.")]
Overwrite = Annotated[
    bool,
    typer.Option(
        "--overwrite", help="Replace another run's results, or files that streetdiff did not write."
    ),
]
NoBlur = Annotated[
    bool,
    typer.Option("--no-blur", help="Leave people and number plates sharp in reports and exports."),
]
BlurAgain = Annotated[
    bool | None,
    typer.Option(
        "--blur/--no-blur",
        help="Whether to blur people and number plates. By default, as the run chose.",
    ),
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="Of a table that is not Unicode, such as cp1251.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]
Device = Annotated[str, typer.Option(help="auto, cpu, cuda, cuda:N or mps.")]
DayFirst = Annotated[
    bool | None,
    typer.Option("--day-first/--month-first", help="How to read a date such as 03/04/2019."),
]


Engine = Annotated[
    Literal["local", "ray"],
    typer.Option(help="ray uses every core here, or the cluster at RAY_ADDRESS."),
]


Command: TypeAlias = Callable[..., None]


def option_group(parameter: str, build: Callable[..., object]) -> Callable[[Command], Command]:
    """A decorator that replaces a command's `parameter` with the options that `build` takes."""
    options = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def expanded(**arguments: Any) -> None:
            settings = build(**{name: arguments.pop(name) for name in options})
            command(**{parameter: settings}, **arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != parameter]
        return _taking([*own, *options.values()], expanded)

    return decorate


def with_quiet(command: Command) -> Command:
    """Adds --quiet, and prints the command's messages on standard error."""

    @wraps(command)
    def run(*, quiet: bool, **arguments: Any) -> None:
        with on_standard_error(quiet=quiet):
            command(**arguments)

    flag = typer.Option("--quiet", "-q", help="Show no progress, only warnings and the result.")
    quiet = inspect.Parameter(
        "quiet", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Annotated[bool, flag]
    )
    return _taking([*inspect.signature(command).parameters.values(), quiet], run)


def _taking(parameters: Iterable[inspect.Parameter], command: Command) -> Command:
    """Typer reads a command's options from its signature."""
    by_keyword = [p.replace(kind=p.KEYWORD_ONLY) for p in parameters]
    command.__signature__ = inspect.Signature(by_keyword)  # type: ignore[attr-defined]
    command.__annotations__ = {p.name: p.annotation for p in by_keyword}
    return command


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
    typer.echo(
        json.dumps(json.loads(files.as_json(result.summary))) if as_json else result.headline
    )
    if not result.complete:
        raise typer.Exit(1)
