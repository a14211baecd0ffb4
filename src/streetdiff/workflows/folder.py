"""The output folder of a command: claimed before anything is written, and held while it runs."""

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import streetdiff
from streetdiff.engine.files import PARTIAL_PREFIX, write_json
from streetdiff.engine.progress import notice
from streetdiff.engine.running import EngineName, using
from streetdiff.engine.store import Store
from streetdiff.errors import InputError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
STORE = "store"

_LOCK = ".lock"
_LEFT_BY_FILE_BROWSERS = {".DS_Store", "Thumbs.db", "desktop.ini"}


class OutputFolder:
    def __init__(self, path: Path, kind: str, stack: ExitStack) -> None:
        self.path = path
        self._kind = kind
        self._stack = stack

    @cached_property
    def results(self) -> Store:
        """What the stages computed on this machine."""
        return self._stack.enter_context(Store(self.path / STORE / "results.sqlite"))

    @cached_property
    def replies(self) -> Store:
        """What a VLM answered. These may have been paid for, so they have a file of their own."""
        return self._stack.enter_context(Store(self.path / STORE / "replies.sqlite"))

    def describe(self, **details: Any) -> None:
        """Record the run's models, prompts and options in the manifest."""
        header = {
            "format_version": FORMAT_VERSION,
            "kind": self._kind,
            "streetdiff": streetdiff.__version__,
        }
        write_json(self.path / MANIFEST, header | details)


@contextmanager
def output_folder(
    out: str | os.PathLike[str], kind: str, *, engine: EngineName = "local"
) -> Iterator[OutputFolder]:
    """Claim `out` for the command `kind`. It must be new, empty, or that command's own.

    While it is held, stages run on `engine`.
    """
    path = Path(out)
    _refuse_if_foreign(path, kind)
    with ExitStack() as stack:
        stack.enter_context(using(engine))
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path / _LOCK, blocking=False))
        except Timeout:
            raise InputError(
                f"{path} is in use by another streetdiff process. Wait for it, or stop it."
            ) from None
        except OSError as error:
            raise InputError(f"{path} cannot be written to: {error.strerror}.") from None
        for abandoned in path.rglob(f"{PARTIAL_PREFIX}*"):
            abandoned.unlink()
        folder = OutputFolder(path, kind, stack)
        if not (path / MANIFEST).exists():
            folder.describe()
        try:
            yield folder
        except KeyboardInterrupt:
            notice("Interrupted. Finished work is kept: run the same command again to resume.")
            raise


def read_manifest(path: Path) -> dict[str, Any] | None:
    """The manifest of a folder that streetdiff wrote, or None for any other folder."""
    try:
        manifest = json.loads((path / MANIFEST).read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(manifest, dict) or "streetdiff" not in manifest:
        return None
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {manifest['format_version']}, from streetdiff "
            f"{manifest['streetdiff']}. This release reads up to {FORMAT_VERSION}: upgrade it."
        )
    return manifest


def _refuse_if_foreign(path: Path, kind: str) -> None:
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"{path} is a file. Give --out a folder.")
    manifest = read_manifest(path)
    if manifest is None:
        names = {entry.name for entry in path.iterdir()} - {_LOCK} - _LEFT_BY_FILE_BROWSERS
        if others := sorted(name for name in names if not name.startswith(PARTIAL_PREFIX)):
            raise InputError(
                f"{path} holds other files, such as {others[0]}. Give --out a new or empty folder."
            )
    elif manifest["kind"] != kind:
        raise InputError(
            f"{path} holds the output of `streetdiff {manifest['kind']}`. Choose another --out."
        )
