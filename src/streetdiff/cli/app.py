"""The `streetdiff` command: its subcommands, and errors turned into messages and exit statuses."""

import errno
import io
import sqlite3
import sys
from typing import Annotated, NoReturn

import typer

import streetdiff
from streetdiff.cli import (
    analysis,
    audits,
    changes,
    evaluation,
    fetch,
    learning,
    photographs,
    survey,
)
from streetdiff.cli.options import Command, with_quiet
from streetdiff.errors import InputError, StreetdiffError

_FIND, _WEIGH = "Find change", "Weigh it against the noise"
_TRAIN, _PREPARE = "Train a detector", "Prepare photographs"

PANELS: dict[str, tuple[Command, ...]] = {
    _FIND: (
        changes.demo,
        changes.study,
        changes.compare,
        survey.survey,
        changes.review,
        survey.export,
        changes.refresh,
    ),
    _WEIGH: (analysis.analyze, analysis.plan, analysis.simulate, audits.perturb, audits.instrument),
    _TRAIN: (
        changes.annotate,
        learning.train,
        evaluation.evaluate,
        learning.ablate,
        learning.sweep,
    ),
    _PREPARE: (photographs.pair, photographs.view, survey.demo_drives),
}

GROUPS = {
    "audit": ([audits], _WEIGH, "Measure how far an instrument moves when the street does not."),
    "fetch": (
        [fetch, analysis],
        _PREPARE,
        "Download an area's repeat photographs, or map features.",
    ),
    "import": ([fetch], _PREPARE, "Turn another tool's downloads into a frames table."),
}
"""The modules, panel and help of each group. `audit noise` is their `audit_noise`."""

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
    for panel, commands in PANELS.items():
        for command in commands:
            app.command(rich_help_panel=panel)(with_quiet(command))
    for group, (modules, panel, text) in GROUPS.items():
        members = typer.Typer(help=text, no_args_is_help=True)
        for name, command in (item for module in modules for item in vars(module).items()):
            if name.startswith(f"{group}_"):
                members.command(name.removeprefix(f"{group}_"))(with_quiet(command))
        app.add_typer(members, name=group, rich_help_panel=panel)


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
