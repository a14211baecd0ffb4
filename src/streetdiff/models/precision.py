"""The precisions that networks run at, and how a device's name asks for one.

An output folder keeps the precision that it began with, by adding it to the name of the device. It
then goes wherever the name does: into settings, stages and Ray's workers.

Importing this does not import torch.
"""

import os
from typing import Literal, TypeAlias, cast, get_args

from streetdiff.errors import InputError

Precision: TypeAlias = Literal["float32", "bfloat16", "int8", "int8-bfloat16"]
"""int8 is for linear layers. The rest is in float32, or else in bfloat16."""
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


def at_precision(device: str, precision: Precision | None) -> str:
    """The name of a device on which networks run at `precision`, such as "cuda@bfloat16"."""
    name, _ = split_device(device)
    return f"{name}@{precision}" if precision else name


def split_device(device: str) -> tuple[str, Precision | None]:
    """The device's own name, and the precision that `at_precision` gave it, if any."""
    name, _, precision = device.partition("@")
    return (name, precision) if precision in PRECISIONS else (device, None)


def precision_served(served_model: str) -> Precision | None:
    """From the name on an embedded model's reply, such as "753c1752602b in float32"."""
    return next((one for one in PRECISIONS if served_model.endswith(f" in {one}")), None)
