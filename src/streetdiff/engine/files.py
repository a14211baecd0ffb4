"""Files that appear whole or not at all, for stores and caches. Users' files go through Writer."""

import errno
import json
import os
import shutil
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic_core import to_json

from streetdiff.errors import StreetdiffError

PARTIAL_PREFIX = ".partial-"
PARTIAL_FILES = f"{PARTIAL_PREFIX}{'[0-9a-f]' * 32}*"
"""The pattern of what `whole_file` leaves behind if it is killed."""

_FULL_BELOW_BYTES = 2**20


@contextmanager
def naming_disk(path: Path) -> Iterator[None]:
    """A failure to write becomes an OSError that names `path`, and a full disk as its cause.

    SQLite, GDAL and others report a full disk in words of their own, such as "disk I/O error".
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            if error.filename and error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            raise OSError(error.errno, os.strerror(error.errno), str(path)) from error
        if isinstance(error, StreetdiffError):
            raise
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_FULL or _is_full(path):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        if code == sqlite3.SQLITE_IOERR:
            cause = "The disk is full, over its quota or failing"
            raise OSError(errno.EIO, cause, str(path)) from error
        raise


def _is_full(path: Path) -> bool:
    folder = next(folder for folder in path.absolute().parents if folder.exists())
    return shutil.disk_usage(folder).free < _FULL_BELOW_BYTES


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path with `path`'s suffix, and move it into place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}{path.suffix}")
    try:
        with naming_disk(path):
            yield scratch
            scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with whole_file(path) as scratch:
        scratch.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def as_json(value: object, *, indent: int | None = None) -> str:
    """Strict JSON for dataclasses, paths, dates and NumPy values. NaN becomes null."""
    encoded = to_json(value, inf_nan_mode="null", fallback=lambda array: array.tolist())
    return json.dumps(json.loads(encoded), indent=indent, ensure_ascii=False)


def json_file(value: object) -> bytes:
    return f"{as_json(value, indent=2)}\n".encode()


def write_json(path: Path, value: object) -> None:
    write_bytes(path, json_file(value))
