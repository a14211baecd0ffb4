"""A user's own model: a function, named as FILE.py:NAME or MODULE:NAME, or given in Python.

Its results are keyed by the files that it depends on: its code, its weights and its settings. These
are read off its source. Watching it run would miss what a library in C or Rust opens, and what it
loads only for its first pair. A file too many merely costs a run that was not needed.
"""

import ast
import os
import re
import sys
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from itertools import product, takewhile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from streetdiff.detect.detection import MaskClass, Side
from streetdiff.detect.mask_models import Marks
from streetdiff.detect.masks import enlarged
from streetdiff.detect.settings import FUNCTION_NAME, DetectorSettings, MaskFunction
from streetdiff.engine.stage import content_key, file_digest
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Rgb, size_of

CUT = 0.5
"""Probabilities above this are change."""

_LOADED: set[str] = set()


@dataclass(frozen=True)
class FunctionMarker:
    function: MaskFunction
    name: str

    @classmethod
    def of(cls, settings: DetectorSettings) -> "FunctionMarker":
        model: Any = settings.model
        if isinstance(model, str):
            model = _load(model, fingerprint(model), settings.device)
        if _is_torch_module(model):
            from streetdiff.detect.torch_modules import as_function

            model = as_function(model)
        return cls(model, settings.name)

    def marks(self, before: Picture, after: Picture, caption: str = "") -> dict[Side, Marks]:
        old, new = before.load().copy(), after.load().copy()
        where = f"On {before.name} and {after.name}, the detector {self.name}"
        try:
            answer = _off_device(self.function(old, new))
        except Exception as error:  # It is the user's code, which may raise anything.
            raise ItemError(f"{where} raised {type(error).__name__}: {error}") from error
        if isinstance(answer, Marks):
            return {"after": answer}
        plane = as_marks(answer, f"{where} returned")
        if plane.dtype.kind == "f":
            return {"after": _cut(plane, new, CUT)}
        labels = enlarged(plane.astype(np.uint8), size_of(new))
        return {"after": Marks(labels > 0 if plane.dtype == bool else labels)}


class Recorder:
    """Stands in for a function: it cuts the probabilities at `threshold`, and keeps them."""

    def __init__(self, settings: DetectorSettings, threshold: float) -> None:
        self._function, self._threshold = FunctionMarker.of(settings).function, threshold
        self.__qualname__ = settings.name
        self.answers: list[Marks] = []

    def __call__(self, before: Rgb, after: Rgb) -> object:
        answer = _off_device(self._function(before, after))
        array = np.asarray(answer)
        if array.dtype.kind != "f" or _fault(array, answer):
            return answer
        self.answers.append(_cut(as_marks(array, ""), after, self._threshold))
        return self.answers[-1]


def as_marks(answer: object, whose: str) -> NDArray[Any]:
    """A model's array as one plane of float32, bool or uint8.

    `whose` opens the message of the ItemError if it is none of these.
    """
    array = np.asarray(answer)
    if fault := _fault(array, answer):
        logits = array.dtype.kind == "f" and array.size > 0 and array.min() < 0
        advice = " Logits need a sigmoid." if logits else ""
        raise ItemError(
            f"{whose} {fault}. It must be rows × columns of probabilities from 0 to 1, of "
            f"booleans, or of classes from 0 to {max(MaskClass):d}.{advice}"
        )
    plane = array if array.ndim == 2 else array.squeeze()
    if plane.dtype.kind == "f":
        return plane.astype(np.float32)
    return plane > 0 if plane.dtype == bool or _black_and_white(plane) else plane.astype(np.uint8)


def _cut(probs: NDArray[Any], photograph: Rgb, threshold: float) -> Marks:
    stretched = np.asarray(cv2.resize(probs, size_of(photograph)), np.float32)
    return Marks(stretched > threshold, stretched)


def _off_device(answer: Any) -> object:
    """A tensor or a list as an array, and anything else as it is."""
    answer = answer.detach().cpu() if hasattr(answer, "detach") else answer
    return np.asarray(answer) if np.ndim(answer) else answer


def fingerprint(model: str | MaskFunction) -> str:
    """Of the code and files that a name leads to. A function may hold any state, so each call
    differs."""
    if not isinstance(model, str):
        return uuid.uuid4().hex
    sources = sources_of(_find(model))
    versions = map(version_of, sources | files_named_in(sources))
    _, attribute, checkpoint = _parts(model)
    weights = [version_of(checkpoint)] if checkpoint else []
    return content_key(attribute, sorted(versions), *weights)


def _parts(name: str) -> tuple[str, str, Path | None]:
    """The file or module, the name in it, and the checkpoint."""
    parts = FUNCTION_NAME.fullmatch(name)
    assert parts
    checkpoint = Path(parts["checkpoint"]).expanduser() if parts["checkpoint"] else None
    if checkpoint and not checkpoint.is_file():
        raise InputError(f"--detector {name}: there is no file {checkpoint}.")
    return parts["where"], parts["name"], checkpoint


def _is_torch_module(value: Any) -> bool:
    """An instance or a class. Nothing is one until the user's code has imported torch."""
    kind = value if isinstance(value, type) else type(value)
    return "torch" in sys.modules and issubclass(kind, sys.modules["torch"].nn.Module)


def _find(name: str) -> ModuleSpec:
    """As when Python runs a script or a module, its folder or the current one can be imported."""
    where, _, _ = _parts(name)
    is_file = where.endswith(".py")
    folder = str(Path(where).resolve().parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        if is_file:
            spec = spec_from_file_location(f"detector_{Path(where).stem}", where)
        else:
            spec = find_spec(where)
    except Exception as error:  # Finding a module runs its parent packages.
        raise InputError(f"--detector {name}: {type(error).__name__}: {error}") from error
    if not (spec and spec.origin and Path(spec.origin).is_file()):
        raise InputError(
            f"--detector {name}: there is no {'file' if is_file else 'module'} {where}."
        )
    return spec


@lru_cache(maxsize=8)
def _load(name: str, _version: str, device: str) -> Any:
    """From the source itself: an import would serve an earlier version of an edited file."""
    spec = _find(name)
    if name in _LOADED:  # Another of its modules may hold the earlier weights.
        own = sources_of(spec)
        for imported, earlier in list(sys.modules.items()):
            if imported != "__main__" and _file_of(earlier) in own:
                del sys.modules[imported]
    _LOADED.add(name)
    module = sys.modules[spec.name] = module_from_spec(spec)
    try:
        origin = str(spec.origin)
        exec(compile(Path(origin).read_bytes(), origin, "exec"), vars(module))
    except Exception as error:
        del sys.modules[spec.name]
        raise InputError(f"--detector {name}: {type(error).__name__}: {error}") from error
    where, attribute, checkpoint = _parts(name)
    function = getattr(module, attribute, None)
    if not callable(function):
        raise InputError(f"--detector {name}: {where} has no function {attribute}.")
    if not (checkpoint or _is_torch_module(function)):
        return function
    from streetdiff.detect.torch_modules import built

    try:
        return built(function, checkpoint, device)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"--detector {name}: {type(error).__name__}: {error}") from error


def _file_of(module: object) -> Path | None:
    """Not by getattr, which makes a lazy module load."""
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file).absolute() if isinstance(file, str) else None


def _fault(array: np.ndarray, answer: object) -> str | None:
    if array.dtype.kind not in "buif" or array.ndim == 0:
        return "None" if answer is None else f"a value of type {type(answer).__name__}"
    if array.size == 0 or 2 not in (array.ndim, array.squeeze().ndim):
        return f"an array of shape {array.shape}"
    highest = 1 if array.dtype.kind == "f" else max(MaskClass)
    if not (0 <= array.min() <= array.max() <= highest or _black_and_white(array)):
        return f"{array.dtype} values from {array.min():g} to {array.max():g}"
    return None


def _black_and_white(array: np.ndarray) -> bool:
    """A mask as OpenCV and image files hold it."""
    return bool(array.dtype.kind in "ui" and array.any() and np.isin(array, (0, 255)).all())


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
