"""`instrument`: a copy of the built-in prompts, to edit."""

import os
from pathlib import Path

from streetdiff.engine.files import write_bytes
from streetdiff.errors import InputError
from streetdiff.results import Result
from streetdiff.vlm.instrument import BUILT_IN


def instrument(*, out: str | os.PathLike[str]) -> Result:
    """Write the built-in instrument to the new file `out`."""
    path = Path(out)
    if path.exists():
        raise InputError(f"{path} already exists. Give --out a new file, such as mine.toml.")
    write_bytes(path, BUILT_IN.read_bytes())
    return Result(headline=f"Edit {path}, and pass it with --instrument.", summary={"path": path})
