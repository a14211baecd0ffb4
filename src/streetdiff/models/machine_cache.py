"""What is made once on a machine, such as a compiled network, kept in the user's cache folder."""

import os
import time
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from streetdiff.engine.files import whole_file
from streetdiff.engine.progress import warn
from streetdiff.engine.stage import content_key

KEPT_DAYS = 30
"""A file that has not been read for this long belongs to an earlier release or model."""

_CHECKSUM_BYTES = 4
_KEY_DIGITS = 20


def cache_folder() -> Path:
    chosen = os.environ.get("STREETDIFF_CACHE")
    return (Path(chosen).expanduser() if chosen else user_cache_path("streetdiff")) / "compiled"


def cached(title: str, key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this `key`, which must hold all that it depends on.

    A damaged file is made again. Of two processes that lack one, the second waits for the first.
    """
    path = cache_folder() / f"{title}-{content_key(key)[:_KEY_DIGITS]}.bin"
    if (content := _read(path)) is not None:
        return content
    with ExitStack() as stack:
        with suppress(OSError):  # Writing will fail too, and say so.
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_name(f"{title}.lock")))
        if (content := _read(path)) is None:
            content = make()
            _write(path, content)
    return content


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(_CHECKSUM_BYTES)


def _read(path: Path) -> bytes | None:
    try:
        with path.open("rb", buffering=0) as file:
            checksum, content = file.read(_CHECKSUM_BYTES), file.readall()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)
    return content if _checksum(content) == checksum else None


def _write(path: Path, content: bytes) -> None:
    try:
        with whole_file(path) as scratch, scratch.open("wb") as file:
            file.writelines([_checksum(content), content])
    except OSError as error:
        warn(
            f"{path.parent} cannot be written to ({error.strerror}), so every run prepares its "
            "networks again. Set STREETDIFF_CACHE to another folder."
        )
        return
    for other in path.parent.glob(f"*-{'[0-9a-f]' * _KEY_DIGITS}.bin"):
        with suppress(OSError):
            if time.time() - other.stat().st_mtime > KEPT_DAYS * 86400:
                other.unlink()
