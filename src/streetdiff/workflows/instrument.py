"""`instrument`: a copy of the built-in prompts, to edit."""

import os
from pathlib import Path

from streetdiff.engine.files import write_bytes
from streetdiff.errors import InputError
from streetdiff.results import Result
from streetdiff.vlm.instrument import BUILT_IN


def instrument(*, out: str | os.PathLike[str]) -> Result:
    """Write a copy of the built-in prompts, dimensions and generation settings, to edit.

    Args:
        out: A TOML file that does not exist yet. Pass it later as `VlmSettings(instrument=...)`.

    Returns:
        A result whose summary has the file's `path`.

    Raises:
        InputError: If `out` exists.

    Example:
        >>> streetdiff.instrument(out="mine.toml")
    """
    path = Path(out)
    if path.exists():
        raise InputError(f"{path} already exists. Give --out a new file, such as mine.toml.")
    write_bytes(path, BUILT_IN.read_bytes())
    return Result(headline=f"Edit {path}, and pass it with --instrument.", summary={"path": path})
