"""Write docs/reference.md from the public functions and classes."""

import dataclasses
import inspect
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args, get_origin

import streetdiff
from streetdiff.cli.app import PRINTING, words_of
from streetdiff.cli.commands import GENERAL, Option, commands

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"

OPENING = """\
# Reference

`scripts/write_reference.py` writes this page from the code. Each command is also a function of the
same name, with `_` for a space, and `help(streetdiff.compare)` gives its arguments, result and an
example. Only the names in `streetdiff` itself, and the results that they return, are kept stable.
[Formats](formats.md) has the files, exit statuses and environment variables."""


class Row(NamedTuple):
    """An option as the page shows it, whichever parameter it sets."""

    heading: str
    usage: str
    meaning: str

    @classmethod
    def of(cls, option: Option) -> "Row":
        choices = get_args(option.type) if get_origin(option.type) is Literal else ()
        value = option.metavar or "/".join(choices)
        usage = f"{option.flags[0]} {value}" if option.flags else value or option.name.upper()
        return cls(option.heading, usage.strip(), option.meaning)


def bullets(rows: Iterable[Row]) -> str:
    return "\n".join(f"- `{row.usage}`: {row.meaning}" for row in rows)


def command_sections() -> Iterator[str]:
    """An option that several commands have is described once."""
    every = {one: [*map(Row.of, (*one.options, *PRINTING))] for one in commands()}
    uses = Counter(row for rows in every.values() for row in rows)
    groups: dict[str, list[Row]] = {}
    commonest = {(row.heading, row.usage): row for row, _ in reversed(uses.most_common())}
    for row, count in uses.items():
        often = count >= (4 if row.heading == GENERAL else 2)
        if often and row == commonest[row.heading, row.usage]:
            groups.setdefault(row.heading, []).append(row)
    described = {row for shared in groups.values() for row in shared}
    yield "## Commands"
    for command, rows in every.items():
        whole = [heading for heading, shared in groups.items() if set(shared) <= set(rows)]
        single = (row for row in rows if row in described and row.heading not in whole)
        also = [f"`{row.usage.split()[0]}`" for row in single if uses[row] < len(every)]
        also += (f"[{name}](#{name.lower().replace(' ', '-')}-options)" for name in whole)
        yield f"### `{' '.join(words_of(command))}`"
        yield command.description
        yield bullets(row for row in rows if row not in described)
        yield f"Shares {', '.join(also)}." * bool(also)
    for heading, shared in groups.items():
        yield from (f"## {heading} options", bullets(shared))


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
