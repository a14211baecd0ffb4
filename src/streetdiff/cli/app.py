"""The `streetdiff` command: its subcommands, and errors turned into messages and exit statuses."""

import pkgutil
import sqlite3
import sys
from importlib import import_module
from typing import Annotated, NoReturn

import typer

import streetdiff
from streetdiff import cli
from streetdiff.errors import InputError, StreetdiffError

GROUPS = {
    "fetch": "Download repeat photographs of an area, with their frames table.",
    "import": "Turn another tool's downloads into a frames table.",
    "audit": "Measure how far an instrument moves when the street does not.",
}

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


def _add_commands() -> None:
    groups = {name: typer.Typer(help=text, no_args_is_help=True) for name, text in GROUPS.items()}
    for module in pkgutil.iter_modules(cli.__path__):
        command = getattr(import_module(f"streetdiff.cli.{module.name}"), "command", None)
        group, _, name = module.name.rpartition("_")
        if command:
            groups.get(group, app).command(name)(command)
    for name, commands in groups.items():
        app.add_typer(commands, name=name)


_add_commands()


def main() -> None:
    try:
        app(prog_name="streetdiff")
    except InputError as error:
        _exit(str(error), status=2)
    except StreetdiffError as error:
        _exit(str(error), status=1)
    except (OSError, sqlite3.OperationalError) as error:
        _exit(f"{error}. Finished work is kept: run the same command again to resume.", status=1)


def _exit(message: str, *, status: int) -> NoReturn:
    typer.echo(f"Error: {message}", err=True)
    sys.exit(status)
