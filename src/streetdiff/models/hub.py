"""Finding a model's files: in a folder, in the local cache, or by download."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import LocalEntryNotFoundError

from streetdiff.engine.progress import notice
from streetdiff.engine.stage import content_key, file_digest
from streetdiff.errors import InputError

_WANTED = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
"""Never pickled weights: loading a model must not run its author's code."""


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str
    """The hub's commit, or a digest of a local folder's files."""


@cache
def checkpoint(name: str) -> Checkpoint:
    """The model with this hub name, or in this folder.

    A cached copy is used without asking the hub, so that it works offline and so that an update
    upstream cannot change the instrument in the middle of a study.
    """
    if Path(name).is_dir():
        files = sorted(path for pattern in _WANTED for path in Path(name).glob(pattern))
        return Checkpoint(name, Path(name), content_key([file_digest(path) for path in files]))
    try:
        folder = _cached(name) or _download(name)
    except Exception as error:  # The hub's client raises from several unrelated families.
        raise InputError(
            f"The model {name} is not a folder, is not in the local cache, and could not be "
            f"downloaded ({type(error).__name__}). Check the name, or fetch it on a connected "
            f"machine with: hf download {name}"
        ) from error
    return Checkpoint(name, folder, folder.name)


def _cached(name: str) -> Path | None:
    try:
        folder = Path(_snapshot(name, local_files_only=True))
    except LocalEntryNotFoundError:
        return None
    return folder if any(folder.glob("*.safetensors")) else None


def _download(name: str) -> Path:
    megabytes = sum(file.file_size or 0 for file in _snapshot(name, dry_run=True)) / 1e6
    notice(f"Downloading {name} ({megabytes:,.0f} MB) from huggingface.co. This happens once.")
    return Path(_snapshot(name))


def _snapshot(name: str, **options: Any) -> Any:
    return snapshot_download(name, allow_patterns=_WANTED, ignore_patterns="*/*", **options)
