"""Every error that streetdiff raises on purpose. Each message says where, what, and what to do."""

import sys
from importlib.util import find_spec


class StreetdiffError(Exception):
    """Base of the errors below."""


class InputError(StreetdiffError):
    """The input or options cannot be used. The command exits with status 2."""


class ItemError(StreetdiffError):
    """One photograph, pair or reply failed. It is listed, and the rest of the run goes on."""


class RunStoppedError(StreetdiffError):
    """Nothing more can be done now, as with a bad key or a spent budget. Finished work is kept."""


def require_extra(extra: str, module: str, needed_by: str) -> None:
    """Raise an InputError unless `module`, which that extra installs, is here."""
    if find_spec(module) is None:
        raise InputError(
            f"{needed_by} needs the {extra} extra. In streetdiff's checkout, run: "
            f'{sys.executable} -m pip install ".[{extra}]"'
        )
