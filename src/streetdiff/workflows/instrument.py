"""`instrument`: a copy of the built-in prompts, to edit."""

import os
from pathlib import Path

from streetdiff.engine.writer import Writer
from streetdiff.options import WEIGH, command
from streetdiff.results import Result
from streetdiff.vlm.instrument import BUILT_IN


@command(WEIGH)
def instrument(*, out: str | os.PathLike[str], overwrite: bool = False) -> Result:
    """Write a copy of the built-in prompts, dimensions and generation settings, to edit.

    Args:
        out (FILE): A TOML file, to pass later as --instrument.
        overwrite: Replace a file that is there already.

    Returns:
        A result whose summary has the file's `path`.

    Raises:
        InputError: If `out` exists, with other contents.

    Example:
        >>> streetdiff.instrument(out="mine.toml")
    """
    path = Path(out)
    Writer(path.parent, overwrite=overwrite).write(path, BUILT_IN.read_bytes())
    return Result(headline=f"Edit {path}, and pass it with --instrument.", summary={"path": path})
