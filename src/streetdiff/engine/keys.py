"""Keys that depend on content alone, so that a result goes stale exactly when its inputs change."""

import hashlib
from pathlib import Path

from streetdiff.engine.files import as_json


def content_key(*parts: object) -> str:
    """A digest of JSON-like values and dataclasses. Order counts, a mapping's keys included."""
    return hashlib.sha256(as_json(parts).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
