"""Files that appear whole or not at all."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic_core import to_json

PARTIAL_PREFIX = ".partial-"


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a scratch path with `path`'s suffix, and move it into place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f"{PARTIAL_PREFIX}{uuid.uuid4().hex}{path.suffix}")
    try:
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
