"""The `streetdiff` command: flags into a call, and its result or error into text and a status."""

import errno
import inspect
import io
import json
import sqlite3
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

import streetdiff
from streetdiff.cli import values
from streetdiff.cli.commands import GENERAL, Command, Option, commands
from streetdiff.engine.progress import on_standard_error
from streetdiff.errors import InputError, StreetdiffError

if TYPE_CHECKING:
    from streetdiff.results import Result

FAILURES_SHOWN = 50

GROUPS = {
    "audit": "Measure how far an instrument moves when the street does not.",
    "fetch": "Download an area's repeat photographs, or map features.",
    "import": "Turn another tool's downloads into a frames table.",
}
"""The function `audit_noise` is the command `audit noise`."""

PRINTING = tuple(
    Option(name, flags, None, bool, False, meaning, GENERAL)
    for name, flags, meaning in (
        ("as_json", ("--json",), "Print one JSON object on standard output."),
        ("quiet", ("--quiet", "-q"), "Show no progress, only warnings and the result."),
    )
)
"""The options that every command has, and no function."""

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"streetdiff {streetdiff.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Tell real street change from the noise of photographing a street twice."""


def words_of(command: Command) -> list[str]:
    """A command's name as it is typed."""
    group, _, member = command.function.partition("_")
    return [group, member] if group in GROUPS else [command.function.replace("_", "-")]


def _add_commands() -> None:
    groups: dict[str, typer.Typer] = {}
    for command in commands():
        match words_of(command):
            case [name]:
                app.command(name, rich_help_panel=command.heading)(_callback(command))
            case [group, name]:
                if group not in groups:
                    groups[group] = typer.Typer(help=GROUPS[group], no_args_is_help=True)
                    app.add_typer(groups[group], name=group, rich_help_panel=command.heading)
                groups[group].command(name)(_callback(command))


def _callback(command: Command) -> Callable[..., None]:
    """A function with a parameter for each flag, since Typer reads the flags from a signature."""

    def run(context: typer.Context, as_json: bool, quiet: bool, **typed: Any) -> None:
        # The parser fills `params` in the order in which the options were typed.
        given = {name: typed[name] for name in context.params if typed.get(name) is not None}
        with on_standard_error(quiet=quiet):
            _print(_call(command, given), as_json)

    keyword = inspect.Parameter.KEYWORD_ONLY
    context = inspect.Parameter("context", keyword, annotation=typer.Context)
    parameters = [context, *map(_parameter, (*command.options, *PRINTING))]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {one.name: one.annotation for one in parameters}
    run.__doc__ = command.description
    return run


def _parameter(option: Option) -> inspect.Parameter:
    """What is not typed is None here, and so is left to the function's own default."""
    shown: dict[str, Any] = {"metavar": option.metavar, "help": option.meaning}
    if option.flags:
        panel = None if option.heading == GENERAL else option.heading
        declared = typer.Option(*option.flags, rich_help_panel=panel, case_sensitive=False, **shown)
    else:
        declared = typer.Argument(**shown)
    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if option.required else None,
        annotation=Annotated[option.type | None, declared],
    )


def _call(command: Command, given: dict[str, Any]) -> "Result":
    function = getattr(streetdiff, command.function)
    signature = inspect.signature(function)
    arguments, settings = _sorted(command.options, given)
    for (parameter, kind), fields in settings.items():
        # A default of None can mean "none at all", as for an audit's detector.
        if fields or signature.parameters[parameter].default is not None:
            arguments[parameter] = values.settings_of(getattr(streetdiff, kind), fields)
    if command.function == "evaluate":
        first = next((name for name in given if name in ("detector_model", "predictions")), None)
        arguments = values.with_named_models(arguments, detector_leads=first == "detector_model")
    bound = signature.bind_partial()
    bound.arguments.update(arguments)
    result: Result = function(*bound.args, **bound.kwargs)
    return result


def _sorted(
    options: Iterable[Option], given: dict[str, Any]
) -> tuple[dict[str, Any], dict[tuple[str, str], dict[str, Any]]]:
    """The function's own arguments, and the fields of its settings by parameter and class."""
    arguments: dict[str, Any] = {}
    settings: dict[tuple[str, str], dict[str, Any]] = {}
    for option in options:
        into = arguments
        if option.settings:
            into = settings.setdefault((option.parameter, option.settings), {})
        if option.name in given:
            name, typed = option.field or option.parameter, given[option.name]
            into[name] = values.PARSERS[name](typed) if name in values.PARSERS else typed
    return arguments, settings


def _print(result: "Result", as_json: bool) -> None:
    """Print `result`, and exit with status 1 if items failed or the run was cut short."""
    from streetdiff.engine import files

    for failure in result.failures[:FAILURES_SHOWN]:
        named = failure.item in failure.cause
        typer.echo(f"Failed: {'' if named else f'{failure.item}: '}{failure.cause}", err=True)
    if len(result.failures) > FAILURES_SHOWN:
        typer.echo(f"... and {len(result.failures) - FAILURES_SHOWN} more failures.", err=True)
    if result.stopped:
        typer.echo(f"Stopped: {result.stopped}", err=True)
    if result.headline:  # Of the processes that train one model, only the first has one.
        summary = json.dumps(json.loads(files.as_json(result.summary))) if as_json else None
        typer.echo(summary or result.headline)
    if not result.complete:
        raise typer.Exit(1)


_add_commands()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Redirected on Windows, it has a code page that lacks most characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="streetdiff")
    except InputError as error:
        _exit(str(error), status=2)
    except StreetdiffError as error:
        _exit(str(error), status=1)
    except ModuleNotFoundError as error:
        if error.name != "torch":
            raise
        _exit("This needs PyTorch 2.6 or later, which pip lacks for Intel Macs.", status=2)
    except (OSError, sqlite3.OperationalError) as error:
        _exit(
            f"{_cause(error)} Finished work is kept: run the same command again to resume.",
            status=1,
        )


def _cause(error: Exception) -> str:
    if not (isinstance(error, OSError) and error.filename):
        return f"{error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full ({error.strerror}), so {error.filename} cannot be written."
    return f"{error.filename}: {error.strerror}."


def _exit(message: str, *, status: int) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    sys.exit(status)
