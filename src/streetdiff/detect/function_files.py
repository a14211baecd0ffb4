"""The files that a user's detector depends on: its own code, its weights and its settings.

They are read off its source. Watching it run would miss what a library in C or Rust opens, and what
it loads only for its first pair. A file too many merely costs a run that was not needed.
"""

import ast
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec
from itertools import product, takewhile
from pathlib import Path

from streetdiff.engine.stage import content_key, file_digest

_WEIGHTS = frozenset(
    ".bin .caffemodel .ckpt .engine .gguf .h5 .joblib .keras .msgpack .npy .npz .onnx .pb "  # noqa: SIM905
    ".pickle .pkl .pt .pt2 .pth .safetensors .tflite .weights".split()
)
_SETTINGS = frozenset({".cfg", ".ini", ".json", ".toml", ".yaml", ".yml"})
_WRITING = re.compile(r"write_\w+|touch|save\w*|imwrite|mkdir|makedirs|to_csv")
_WRITE_MODE = re.compile(r"[awx][bt+]*")
_PATH_IN_TEXT = re.compile(r"""[^\s"',=]+\.\w+""")
_SMALL_BYTES = 16e6
"""A larger file is known by its size and time of change, since a run asks several times."""


def sources_of(spec: ModuleSpec) -> set[Path]:
    """The module's file, and those of the user's own modules that it imports, at any depth."""
    found: set[Path] = set()
    waiting = [Path(str(spec.origin)).absolute()]
    for package in spec.submodule_search_locations or ():
        waiting += Path(package).absolute().rglob("*.py")
    while waiting:
        if (source := waiting.pop()) not in found:
            found.add(source)
            waiting += _imported_by(source)
    return found


def files_named_in(sources: Iterable[Path]) -> set[Path]:
    """Weights beside the sources, and what their strings and environment variables lead to."""
    found: set[Path] = set()
    for source in sources:
        tree, folders = _parsed(source), {source.parent, source.parent.parent, Path.cwd()}
        beside = source.parent.iterdir()
        found |= {f for f in beside if f.suffix in _WEIGHTS or f.stem == source.stem}
        names, written = _strings(tree), _written(tree)
        names |= {os.environ[name] for name in names if name in os.environ}
        named_folders = {one for one in _paths(names - written, folders) if one.is_dir()}
        for folder in named_folders:
            below = (file for depth in ("*", "*/*", "*/*/*") for file in folder.glob(depth))
            found |= {file for file in below if file.suffix in _WEIGHTS}
        read = {name for name in names if name not in written or Path(name).suffix in _WEIGHTS}
        found |= set(_paths(read, folders | named_folders))
    for file in [file for file in found if file.suffix in _SETTINGS and _is_small(file)]:
        names = set(_PATH_IN_TEXT.findall(file.read_text(errors="replace")))
        found |= {f for f in _paths(names, {file.parent, Path.cwd()}) if f.suffix in _WEIGHTS}
    return set(filter(Path.is_file, found))


def version_of(file: Path) -> str:
    if _is_small(file):
        return file_digest(file)
    return content_key(file.name, file.stat().st_size, file.stat().st_mtime_ns)


def _is_small(file: Path) -> bool:
    return file.is_file() and os.access(file, os.R_OK) and file.stat().st_size < _SMALL_BYTES


def _parsed(source: Path) -> ast.AST:
    with suppress(SyntaxError, ValueError):  # Loading it will say so.
        return ast.parse(source.read_bytes())
    return ast.parse("")


def _imported_by(source: Path) -> Iterator[Path]:
    """Installed packages are left out, except the one that `source` is part of."""
    packages = list(takewhile(lambda folder: (folder / "__init__.py").is_file(), source.parents))
    for node in ast.walk(_parsed(source)):
        roots = [source.parent, Path.cwd()]
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            roots = list(source.parents)[node.level - 1 : node.level] if node.level else roots
        else:
            continue
        roots = [root for root in roots if root.name not in ("site-packages", "dist-packages")]
        for parts in (name.split(".") for name in names):
            own = [top.parent for top in packages[-1:] if top.name == parts[0]]
            for root, end in product(roots + own, range(1, len(parts) + 1)):
                module = root.joinpath(*parts[:end])
                yield from filter(Path.is_file, [module / "__init__.py", module.with_suffix(".py")])


def _strings(tree: ast.AST) -> set[str]:
    values = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {value for value in values if isinstance(value, str) and re.search(r"\w", value)}


def _written(tree: ast.AST) -> set[str]:
    """The strings that name what the code writes, such as a log, which changes with every run."""
    targets: list[ast.AST] = []
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = ast.unparse(call.func).rpartition(".")[2]
        opens = name == "open" and any(map(_WRITE_MODE.fullmatch, _strings(call)))
        if opens or _WRITING.fullmatch(name):
            targets += [call.func, *call.args[: not name.startswith("write_")]]
    variables = {node.id for one in targets for node in ast.walk(one) if isinstance(node, ast.Name)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign) and variables & set(map(ast.unparse, node.targets)):
            targets.append(node.value)
    return set().union(*map(_strings, targets))


def _paths(names: Iterable[str], folders: Iterable[Path]) -> Iterator[Path]:
    """What exists of the names, or matches them as patterns, from any of the folders."""
    for name, folder in product(names, folders):
        with suppress(OSError, ValueError, RuntimeError):  # Most strings are no paths at all.
            path = folder / Path(name).expanduser()
            matches = path.parent.glob(path.name) if "*." in path.name else [path]
            yield from filter(Path.exists, matches)
