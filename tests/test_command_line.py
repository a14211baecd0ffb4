"""The command line follows from the functions. test_released.py checks each flag's effect."""

import inspect
import subprocess
import sys

import typer
from support import surface

import streetdiff
from streetdiff.cli.app import app
from streetdiff.cli.commands import commands


def test_help_loads_no_library_of_arrays_or_tables():
    program = (
        "import sys\n"
        "from streetdiff.cli.app import app\n"
        "app(['train', '--help'], standalone_mode=False)\n"
        "sys.exit(', '.join({'numpy', 'pandas', 'torch'} & set(sys.modules)) or 0)"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert "--learning-rate" in ran.stdout


def test_no_command_has_one_flag_for_two_things():
    for name, command in surface.commands():
        flags = surface.flags(command)
        assert len(flags) == len(set(flags)), name


def test_what_is_read_from_the_source_is_what_python_sees():
    for command in commands():
        parameters = inspect.signature(getattr(streetdiff, command.function)).parameters
        needed = {name for name, one in parameters.items() if one.default is one.empty}
        needed -= {name for name, one in parameters.items() if one.kind == one.VAR_POSITIONAL}
        assert needed <= {one.parameter for one in command.options if one.required or one.settings}
        assert {one.parameter for one in command.options} <= set(parameters)


def test_help_in_python_has_the_shared_options_in_the_order_of_the_signature():
    docstring = streetdiff.fetch_panoramax.__doc__
    places = [docstring.index(f"\n    {name}") for name in ("area (", "out (", "overwrite:")]
    assert places == sorted(places)
    assert "in place of the federated catalogue" in docstring
    assert "in place of the public one" not in docstring


def test_the_first_model_that_is_typed_is_the_baseline():
    root = typer.main.get_command(app)
    detector, saved = ["--detector", "Mine=gescf"], ["--predictions", "masks"]
    assert "baseline=Mine" in surface.call_for(["evaluate", "set", *detector, *saved], root)
    assert "baseline=None" in surface.call_for(["evaluate", "set", *saved, *detector], root)
