"""Tell real street change from the noise of photographing a street twice.

Each command is a function of the same name. They are imported on first use, so that importing
streetdiff costs nothing and only the functions that run a network load torch.
"""

from importlib import import_module
from typing import Any

from streetdiff.errors import InputError, ItemError, RunStoppedError, StreetdiffError

__version__ = "0.1.0"

_FUNCTIONS = (
    "analyze",
    "annotate",
    "audit_conditions",
    "audit_noise",
    "audit_optics",
    "audit_perturb",
    "audit_prompts",
    "audit_validity",
    "compare",
    "demo",
    "evaluate",
    "export",
    "fetch_mapillary",
    "fetch_panoramax",
    "fetch_streetview",
    "import_streetscapes",
    "import_zensvi",
    "pair",
    "perturb",
    "plan",
    "refresh",
    "simulate",
    "study",
    "train",
    "view",
)

__all__ = ["InputError", "ItemError", "RunStoppedError", "StreetdiffError"]


def __getattr__(name: str) -> Any:
    if name not in _FUNCTIONS:
        raise AttributeError(f"module 'streetdiff' has no attribute {name!r}")
    return getattr(import_module(f"streetdiff.workflows.{name}"), name)
