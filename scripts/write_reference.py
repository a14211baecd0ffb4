"""Write docs/reference.md from the commands' own help and the public classes."""

import dataclasses
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import typer

import streetdiff
from streetdiff.cli.app import app

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
GENERAL = "General"

OPENING = """\
# Reference

`scripts/write_reference.py` writes this page from the code. Each command is also a function of the
same name, with `_` for a space, and `help(streetdiff.compare)` gives its arguments, result and an
example. Only the names in `streetdiff` itself, and the results that they return, are kept stable.
[Formats](formats.md) has the files, exit statuses and environment variables."""


class Option(NamedTuple):
    panel: str
    usage: str
    meaning: str


def commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    return [choice for part in get_args(annotation) for choice in choices(part)]


def options(command: Any) -> Iterator[Option]:
    parameters = inspect.signature(command.callback).parameters
    for one in command.params:
        declared = parameters[one.name]
        value = one.metavar or "/".join(choices(declared.annotation))
        if one.param_type_name == "argument":
            usage = value or one.name.upper()
        else:
            usage = f"{'/'.join([one.opts[0], *one.secondary_opts])} {value}".strip()
        stated = type(one.default) in (int, float, str) and one.default
        meaning = (one.help or "") + (f" Default: {one.default}." if stated else "")
        yield Option(one.rich_help_panel or GENERAL, usage, meaning)


def bullets(listed: Iterable[Option]) -> str:
    return "\n".join(f"- `{one.usage}`: {one.meaning}".removesuffix(": ") for one in listed)


def command_sections() -> Iterator[str]:
    """An option that several commands have is described once."""
    every = dict(commands(typer.main.get_command(app)))
    uses = Counter(option for command in every.values() for option in options(command))
    panels: dict[str, list[Option]] = {}
    commonest = {one.usage: one for one, _ in reversed(uses.most_common())}
    for one, count in uses.items():
        if one == commonest[one.usage] and count >= (4 if one.panel == GENERAL else 2):
            panels.setdefault(one.panel, []).append(one)
    described = {one for shared in panels.values() for one in shared}
    yield "## Commands"
    for name, command in every.items():
        own = list(options(command))
        whole = [panel for panel, shared in panels.items() if set(shared) <= set(own)]
        single = (one for one in own if one in described and one.panel not in whole)
        also = [f"`{one.usage.split()[0]}`" for one in single if uses[one] < len(every)]
        also += (f"[{panel}](#{panel.lower().replace(' ', '-')}-options)" for panel in whole)
        yield f"### `{name}`"
        yield " ".join(command.help.split()) + f" Shares {', '.join(also)}." * bool(also)
        yield bullets(one for one in own if one not in described)
    for panel, shared in panels.items():
        yield from (f"## {panel} options", bullets(shared))


def attributes(kind: Any) -> list[str]:
    properties = inspect.getmembers(kind, lambda member: isinstance(member, property))
    return [*(one.name for one in dataclasses.fields(kind)), *dict(properties)]


def class_section() -> Iterator[str]:
    rows = ["| Class | Attributes |", "|---|---|"]
    for name in streetdiff.__all__:
        if dataclasses.is_dataclass(kind := getattr(streetdiff, name)):
            inherited = attributes(kind.__base__) if kind.__base__ is not object else []
            own = (one for one in attributes(kind) if one not in inherited and one[0] != "_")
            rows.append(f"| `{name}` | {', '.join(f'`{one}`' for one in own)} |")
    yield "## Settings and results"
    yield "A group of flags is one frozen value in Python. Every result extends `Result`."
    yield "\n".join(rows)


def reference() -> str:
    return "\n\n".join(filter(None, [OPENING, *command_sections(), *class_section()])) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
