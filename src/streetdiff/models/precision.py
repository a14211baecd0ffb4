"""The precisions that networks run at, and how an output folder keeps the one that it began with.

Importing this does not import torch.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, cast, get_args

from streetdiff.engine.progress import warn
from streetdiff.engine.stage import worker_variables
from streetdiff.errors import InputError

Precision: TypeAlias = Literal["float32", "bfloat16", "int8", "int8-bfloat16"]
"""int8 is for linear layers and convolutions. The rest is in float32, or else in bfloat16."""
Library: TypeAlias = Literal["openvino", "torch"]

PRECISIONS: tuple[Precision, ...] = get_args(Precision)
PRECISION_VARIABLE = "STREETDIFF_PRECISION"
LIBRARY_VARIABLE = "STREETDIFF_RUNTIME"


def without_int8(precision: Precision) -> Precision:
    return "bfloat16" if precision.endswith("bfloat16") else "float32"


def is_int8(precision: Precision) -> bool:
    return precision.startswith("int8")


def forced_precision() -> Precision | None:
    return cast(Precision | None, _variable(PRECISION_VARIABLE, PRECISIONS))


def forced_library() -> Library | None:
    return cast(Library | None, _variable(LIBRARY_VARIABLE, get_args(Library)))


def _variable(name: str, choices: tuple[str, ...]) -> str | None:
    value = os.environ.get(name, "").strip().lower()
    if value and value not in choices:
        raise InputError(f"{name}={value}: choose one of {', '.join(choices)}, or leave it unset.")
    return value or None


@dataclass
class KeptPrecision:
    """An output folder's precision: None until a network first runs for it."""

    value: Precision | None
    on_first_use: Callable[[], None]
    _warned: bool = False

    def settle(self, precision: Precision) -> None:
        if self.value is None:
            self.value = precision
            self.on_first_use()
        elif forced_precision() not in (None, self.value) and not self._warned:
            self._warned = True
            warn(
                f"Warning: this folder began in {self.value}, and {PRECISION_VARIABLE} has new "
                f"work run in {precision}. A borderline verdict may differ between the two."
            )


_KEPT: ContextVar[KeptPrecision | None] = ContextVar("kept_precision", default=None)


def kept_precision() -> KeptPrecision | None:
    return _KEPT.get()


@contextmanager
def keeping(manifest: Mapping[str, Any], record: Callable[[], None]) -> Iterator[KeptPrecision]:
    """Within the block, networks run at the precision in a folder's `manifest`, on Ray too.

    If it has none, the first network to run sets it, and `record` is called to write it down.
    """
    kept = KeptPrecision(_recorded(manifest), record)
    token = _KEPT.set(kept)
    try:
        with worker_variables(_for_workers):
            yield kept
    finally:
        _KEPT.reset(token)


def _recorded(manifest: Mapping[str, Any]) -> Precision | None:
    """Release 0.1 wrote its precision only after the embedded VLM's revision."""
    vlm = manifest.get("vlm")
    served = vlm.get("served_models", []) if isinstance(vlm, dict) and vlm.get("revision") else []
    named = [manifest.get("precision"), *map(precision_served, served)]
    return next((name for name in named if name in PRECISIONS), None)


def precision_served(served_model: str) -> Precision | None:
    """From the name on an embedded model's reply, such as "753c1752602b in float32"."""
    return next((one for one in PRECISIONS if served_model.endswith(f" in {one}")), None)


def _for_workers(device: str) -> dict[str, str]:
    """Workers on unlike machines would otherwise each choose for themselves."""
    kept = _KEPT.get()
    if not (precision := forced_precision() or (kept and kept.value)):
        from streetdiff.models.runtime import Runtime

        # This machine may lack the workers' device.
        precision = Runtime.choose("cpu" if device == "cpu" else "auto").precision
    if kept:
        kept.settle(precision)
    return {PRECISION_VARIABLE: precision}
