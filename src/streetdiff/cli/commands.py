"""The commands and their options, as the public functions declare them (see streetdiff/options.py).

They are read from the source, and not imported, so that `--help` loads no pandas and no torch.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, TypeAlias

import streetdiff
from streetdiff import options
from streetdiff.cli.values import PARSERS

GENERAL = "General"
SETTINGS = {
    "VlmSettings": "Vision-language model",
    "DetectorSettings": "Detector",
    "Gates": "Pairing",
    "LabelSettings": "Labels",
    "TrainSettings": "Training",
}
"""The classes whose fields are flags, and the heading over those."""

_SEQUENCES = {"Sequence", "Collection", "Iterable", "list"}
_SCALARS = {"PathLike": Path, "Path": Path, "str": str, "float": float, "int": int, "bool": bool}
"""A flag has the first of these types that its parameter accepts."""


@dataclass(frozen=True)
class Option:
    parameter: str
    flags: tuple[str, ...]
    """Empty for an argument."""
    metavar: str | None
    type: Any
    required: bool
    meaning: str
    heading: str
    settings: str | None = None
    """For a field of a class of settings, that class."""
    field: str | None = None

    @property
    def name(self) -> str:
        return f"{self.parameter}_{self.field}" if self.field else self.parameter


@dataclass(frozen=True)
class Command:
    function: str
    heading: str
    description: str
    options: tuple[Option, ...]


def commands() -> list[Command]:
    """Each function in `streetdiff`, in the order of `--help`."""
    names = [name for name in dir(streetdiff) if name.islower()]
    return sorted(map(_command, names), key=lambda one: options.HEADINGS.index(one.heading))


# From declarations to options


@dataclass(frozen=True)
class _Parameter:
    name: str
    types: tuple[ast.expr, ...]
    """Every part of its annotation, with aliases spelled out."""
    default: Any
    required: bool
    positional: bool = False
    variadic: bool = False

    @property
    def type_names(self) -> set[str]:
        return {_last_name(part) for part in self.types}


def _command(name: str) -> Command:
    module, function = _definition("streetdiff", name)
    assert isinstance(function, ast.FunctionDef)
    (marker,) = (one for one in function.decorator_list if isinstance(one, ast.Call))
    heading, *shared = (getattr(options, _last_name(one)) for one in marker.args)
    docstring = ast.get_docstring(function) or ""
    entries = options.described(docstring, *shared)
    declared = [
        option
        for parameter in _parameters(module, function.args)
        for option in _options(parameter, entries[parameter.name])
    ]
    # `look_for` and the like are short for a field of the settings, whose flag serves for both.
    fields = {one.flags for one in declared if one.field}
    distinct = (one for one in declared if one.field or one.flags not in fields)
    opening = re.split(r"^(?:Args|Returns):", docstring, flags=re.MULTILINE)[0]
    paragraphs = (" ".join(part.split()) for part in opening.strip().split("\n\n"))
    return Command(name, heading, "\n\n".join(paragraphs), tuple(distinct))


def _options(parameter: _Parameter, entry: options.Entry) -> Iterator[Option]:
    if entry.brackets == "Python only":
        return
    settings = next((name for name in SETTINGS if name in parameter.type_names), None)
    if settings is None:
        yield _option(parameter, entry)
        return
    module, kind = _definition("streetdiff", settings)
    assert isinstance(kind, ast.ClassDef)
    entries = options.described(ast.get_docstring(kind) or "")
    only = re.findall(r"\w+", entry.brackets)[1:]
    for number, field in enumerate(_fields(module, kind)):
        if entries[field.name].brackets == "Python only" or (only and field.name not in only):
            continue
        # Several settings differ in their first field, which names the model.
        several = number == 0 and bool(parameter.type_names & _SEQUENCES)
        option = _option(replace(field, variadic=several), entries[field.name])
        option = replace(option, parameter=parameter.name, heading=SETTINGS[settings])
        yield replace(option, settings=settings, field=field.name)


def _option(parameter: _Parameter, entry: options.Entry) -> Option:
    words = entry.brackets.removesuffix("; required").split()
    flags = [word for word in words if word.startswith("--")]
    kind, flag = _type(parameter), parameter.name.replace("_", "-")
    if not (flags or parameter.positional):
        is_switch = kind is bool and parameter.default is not False
        flags = [f"--{flag}/--no-{flag}" if is_switch else f"--{flag}"]
    repeats = bool(flags) and getattr(kind, "__origin__", None) is list
    meaning = entry.meaning.partition(" In Python,")[0] + " Repeatable." * repeats
    return Option(
        parameter.name,
        tuple(flags),
        " ".join(word for word in words if word not in flags) or None,
        kind,
        parameter.required or entry.brackets.endswith("; required"),
        meaning + _stated(parameter.default, meaning),
        GENERAL if entry.section == "Args" else entry.section,
    )


def _type(parameter: _Parameter) -> Any:
    """What the parser reads for a parameter."""
    if parser := PARSERS.get(parameter.name):
        return parser.__annotations__["typed"]
    names = parameter.type_names
    constants = [part.value for part in parameter.types if isinstance(part, ast.Constant)]
    kind: Any = next((kind for name, kind in _SCALARS.items() if name in names), None)
    if kind is None:
        kind = Literal[tuple(one for one in constants if isinstance(one, str))]
    if parameter.variadic or names & _SEQUENCES or ... in constants:
        return list[kind]
    return tuple[kind, kind] if "tuple" in names else kind


def _stated(default: Any, meaning: str) -> str:
    if not default or "y default" in meaning:
        return ""
    if default is True:
        return " On by default."
    values = default if isinstance(default, tuple) else [default]
    return f" Default: {' and '.join(str(one).removesuffix('.0') for one in values)}."


# Reading the source

_Definition: TypeAlias = ast.FunctionDef | ast.ClassDef | ast.expr | None


def _parameters(module: str, signature: ast.arguments) -> Iterator[_Parameter]:
    def read(one: ast.arg, default: ast.expr | None, **how: bool) -> _Parameter:
        types = tuple(_parts(module, one.annotation))
        return _Parameter(one.arg, types, _value(module, default), default is None, **how)

    required = [None] * (len(signature.args) - len(signature.defaults))
    for one, default in zip(signature.args, [*required, *signature.defaults], strict=True):
        yield read(one, default, positional=True)
    if signature.vararg:
        several = read(signature.vararg, None, positional=True, variadic=True)
        yield replace(several, required=not signature.args)
    yield from map(read, signature.kwonlyargs, signature.kw_defaults)


def _fields(module: str, kind: ast.ClassDef) -> Iterator[_Parameter]:
    for line in kind.body:
        if isinstance(line, ast.AnnAssign) and line.value:
            types = tuple(_parts(module, line.annotation))
            yield _Parameter(_last_name(line.target), types, _value(module, line.value), False)


def _parts(module: str, annotation: ast.expr | None) -> Iterator[ast.expr]:
    for part in ast.walk(annotation) if annotation else ():
        if isinstance(part, ast.expr):
            yield part
        if isinstance(part, ast.Name):
            home, alias = _definition(module, part.id)
            if isinstance(alias, ast.expr):
                yield from _parts(home, alias)


def _value(module: str, default: _Definition) -> Any:
    """A default that is a literal, a constant or a class's constant. Any other is None."""
    match default:
        case ast.Name(name):
            return _value(*_definition(module, name))
        case ast.Attribute(ast.Name(owner), name):
            home, kind = _definition(module, owner)
            fields = _fields(home, kind) if isinstance(kind, ast.ClassDef) else ()
            return next((one.default for one in fields if one.name == name), None)
        case ast.Tuple(parts):
            return tuple(_value(module, part) for part in parts)
        case ast.Constant(value):
            return value
    return None


def _last_name(node: ast.expr) -> str:
    return getattr(node, "id", None) or getattr(node, "attr", "")


def _definition(module: str, name: str) -> tuple[str, _Definition]:
    """Follow a name to the module of streetdiff that defines it. It is None if none does."""
    match _names(module).get(name):
        case (home, original):
            return _definition(home, original)
        case definition:
            return module, definition


@cache
def _names(module: str) -> dict[str, _Definition | tuple[str, str]]:
    """What a module defines, and the module and name of what it imports from streetdiff."""
    path = Path(streetdiff.__file__).parent.joinpath(*module.split(".")[1:])
    files = path / "__init__.pyi", path / "__init__.py", path.with_suffix(".py")
    names: dict[str, _Definition | tuple[str, str]] = {}
    for line in ast.parse(next(filter(Path.is_file, files)).read_bytes()).body:
        match line:
            case ast.FunctionDef(name) | ast.ClassDef(name):
                names[name] = line
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                names[name] = value
            case ast.ImportFrom(str(source), imported, level):
                home = f"{module}.{source}" if level else source
                if home.startswith("streetdiff."):
                    names |= {one.asname or one.name: (home, one.name) for one in imported}
    return names
