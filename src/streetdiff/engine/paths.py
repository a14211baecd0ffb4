"""Paths as a run stores them, and as they may stand in what is sent on.

A report, a table of results or an export names no folder outside the run: such a name can give away
a user or a client.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

_FOLDERS = re.compile(
    r"""(^|:\ ) (['"]?)      # A message's paths open a clause, and may be quoted.
        (?:(?!:\ ).)* [/\\]  # Folders may have spaces, and nearly anything else.
        (?= [^/\\:]+ \.[A-Za-z]\w{1,6} \b )""",
    re.VERBOSE,
)


def route(path: str | Path, root: Path) -> str:
    """The way from `root` to `path`, so that the two can be moved together."""
    file = Path(path).parent.resolve() / Path(path).name
    same_drive = file.drive == root.resolve().drive
    return Path(os.path.relpath(file, root.resolve()) if same_drive else file).as_posix()


def shown(path: str | Path, root: Path, start: Path | None = None) -> str:
    """A file of the run in `root` by its route from `start`, and any other by its name alone.

    The route starts from `root` if there is no `start`, or if it would name an outside folder.
    """
    inside = Path(route(path, root))
    if inside.is_absolute() or ".." in inside.parts:
        return inside.name
    on_the_way = Path(route(root.resolve(), start or root))
    if start is None or set(on_the_way.parts[:-1]) - {".."}:
        return inside.as_posix()
    return route(path, start)


def without_folders(message: str) -> str:
    """An error's message, or an item's name, with each path cut to its file's name."""
    return _FOLDERS.sub(r"\1\2", message)


def model_name(model: str) -> str:
    """A model that was given as a folder keeps that folder's name. One from the hub stays whole."""
    if with_weights := re.fullmatch(r"(.*?:\w+)@(.+)", model):
        return f"{model_name(with_weights[1])}@{Path(with_weights[2]).name}"
    given = re.sub(r"^[a-z]{2,}:", "", model)
    provider = model.removesuffix(given)
    on_disk = Path(given).is_absolute() or given.startswith((".", "~")) or Path(given).exists()
    return provider + Path(given).name if on_disk else model


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """Each file's name, with only as many of its folders as tell it from its namesakes."""
    parts = {path: Path(path).parts for path in paths}
    tails = Counter(one[start:] for one in set(parts.values()) for start in range(len(one)))

    def shortest(one: tuple[str, ...]) -> str:
        own = (one[start:] for start in reversed(range(len(one))) if tails[one[start:]] == 1)
        return Path(*next(own, one)).as_posix()

    return {path: shortest(one) for path, one in parts.items()}
