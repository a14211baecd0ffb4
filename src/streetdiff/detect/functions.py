"""A user's own model: a function, named as FILE.py:NAME or MODULE:NAME, or given in Python."""

import sys
import uuid
from dataclasses import dataclass
from functools import lru_cache
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from streetdiff.detect.detection import MaskClass, Side
from streetdiff.detect.function_files import files_named_in, sources_of, version_of
from streetdiff.detect.mask_models import Marks
from streetdiff.detect.masks import enlarged
from streetdiff.detect.settings import DetectorSettings, MaskFunction
from streetdiff.engine.stage import content_key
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
        model = settings.model
        function = _load(model, fingerprint(model)) if isinstance(model, str) else model
        return cls(function, settings.name)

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
    return content_key(model.rpartition(":")[2], sorted(versions))


def _find(name: str) -> ModuleSpec:
    """As when Python runs a script or a module, its folder or the current one can be imported."""
    where = name.rpartition(":")[0]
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
def _load(name: str, _version: str) -> MaskFunction:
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
    where, _, attribute = name.rpartition(":")
    function: MaskFunction | None = getattr(module, attribute, None)
    if not callable(function):
        raise InputError(f"--detector {name}: {where} has no function {attribute}.")
    return function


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
