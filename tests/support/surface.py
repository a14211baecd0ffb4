"""The public surface as data: functions, arguments, flags and the attributes of results."""

import dataclasses
import functools
import inspect
import typing
from unittest import mock

import pytest
import typer

import streetdiff
from streetdiff.cli.app import app


def arguments(function):
    """Each as `name`, `*name` if it is keyword-only, and `=default` if it has one."""
    return [
        "*" * (one.kind == one.KEYWORD_ONLY)
        + one.name
        + ("" if one.default is one.empty else f"={one.default!r}")
        for one in inspect.signature(function).parameters.values()
    ]


def commands(group=None, prefix=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def flags(command):
    return [flag for one in command.params for flag in (*one.opts, *one.secondary_opts)]


def attributes(kind):
    names = {one.name for one in dataclasses.fields(kind)} | set(dir(kind))
    return sorted(name for name in names if not name.startswith("_"))


def returned(function):
    """The attributes of each kind of result that the function may return."""
    hint = typing.get_type_hints(function)["return"]
    kinds = typing.get_args(hint) or [hint]
    if function is streetdiff.compare:
        kinds = [*kinds, *hint.__subclasses__()]
    return sorted({name for kind in kinds for name in attributes(kind)})


class _CalledError(Exception):
    pass


def call_for(words, root):
    """What the command line passes to its function, with settings spelled out field by field."""
    name = "_".join(words[:2]) if words[0] in ("audit", "fetch", "import") else words[0]
    function = getattr(streetdiff, name := name.replace("-", "_"))

    @functools.wraps(function)
    def spy(*positional, **keywords):
        bound = inspect.signature(function).bind(*positional, **keywords)
        bound.apply_defaults()
        raise _CalledError(bound.arguments)

    with mock.patch.object(streetdiff, name, spy), pytest.raises(_CalledError) as called:
        root.main(words, standalone_mode=False)
    return {*_leaves("", called.value.args[0])}


def _leaves(name, value):
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        for key, one in value.items():
            yield from _leaves(key, one)
    elif isinstance(value, list | tuple):
        for one in value:
            yield from _leaves(name, one)
    else:
        yield f"{name}={value}"
