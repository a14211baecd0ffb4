"""Finding a model's files: in a folder, in the local cache, or by download.

Files are asked for by name, as transformers does, since a mirror of the hub may have no listing.
Weights are only ever safetensors: loading a model must not run its author's code.
"""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import constants
from huggingface_hub.utils.tqdm import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

from streetdiff.engine.files import write_json
from streetdiff.engine.progress import logger, notice
from streetdiff.engine.stage import content_key, file_digest
from streetdiff.errors import InputError

_DIGESTED = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]
"""The files that make a folder's revision, which is part of stored keys."""

_CONFIG = "config.json"
_WEIGHTS = "model.safetensors"
_SHARD_INDEX = "model.safetensors.index.json"
_VOCABULARIES = ("tokenizer.json", "vocab.txt", "vocab.json", "tokenizer.model", "spiece.model")
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
_CHAT_TEMPLATES = ("chat_template.json", "chat_template.jinja")
_SMALL_FILES = (
    *_VOCABULARIES,
    *_PROCESSORS,
    *_CHAT_TEMPLATES,
    "added_tokens.json",
    "generation_config.json",
    "merges.txt",
    "special_tokens_map.json",
    "tokenizer_config.json",
    "video_preprocessor_config.json",
    _SHARD_INDEX,
)


@dataclass(frozen=True)
class Checkpoint:
    name: str
    folder: Path
    revision: str
    """The hub's commit, or a digest of a local folder's files."""

    @property
    def config(self) -> dict[str, Any]:
        """The model's config.json, for what can be known without loading it."""
        return _read(self.folder / _CONFIG)


@cache
def checkpoint(name: str) -> Checkpoint:
    """The model with this hub name, or in this folder.

    A whole cached copy is used without asking the hub, and a partial one is completed at its own
    commit, so that an update upstream cannot change the instrument in the middle of a study.
    """
    if Path(name).is_dir():
        folder = Path(name)
        if _lacks_vocabulary(folder):
            raise InputError(f"The model {name} has no tokenizer.json or vocab.txt.")
        files = sorted(path for pattern in _DIGESTED for path in folder.glob(pattern))
        return Checkpoint(name, folder, content_key([file_digest(path) for path in files]))
    try:
        folder = _whole_copy(name) or _download(name)
    except InputError:
        raise
    except Exception as error:  # The hub's client raises from several unrelated families.
        raise InputError(
            f"The model {name} {_what_is_cached(name)} could not be downloaded "
            f"({type(error).__name__}). Check the name, or fetch it on a connected machine with: "
            f"hf download {name}"
        ) from error
    return Checkpoint(name, folder, folder.name)


def _snapshot(name: str) -> Path | None:
    """The cache's folder for the model, however little is in it."""
    for file in (_CONFIG, _WEIGHTS, _SHARD_INDEX):
        if isinstance(path := hub.try_to_load_from_cache(name, file), str):
            return Path(path).parent
    return None


def _whole_copy(name: str) -> Path | None:
    folder = _snapshot(name)
    return folder if folder and not _missing(folder) else None


def _what_is_cached(name: str) -> str:
    with suppress(ValueError):  # Not a name that the hub could have.
        if folder := _snapshot(name):
            return f"is in the local cache without {', '.join(_missing(folder))}, which"
    return "is not a folder, is not in the local cache, and"


def _missing(folder: Path) -> list[str]:
    """The files still to fetch. Without some of them transformers guesses, and says nothing."""
    missing = [file for file in (_CONFIG, *_weights(folder)) if not (folder / file).is_file()]
    if _lacks_vocabulary(folder):
        missing.append(_VOCABULARIES[0])
    absent = _read(_record_of(folder)).get("absent", [])
    for alternatives in _settings_files(folder):
        possible = [file for file in alternatives if file not in absent]
        if possible and not any((folder / file).is_file() for file in possible):
            missing.append(possible[0])
    return missing


def _record_of(snapshot: Path) -> Path:
    """Lists the files that the hub lacks. Its client notes them too, but not from every mirror."""
    return snapshot.parents[1] / "streetdiff" / f"{snapshot.name}.json"


def _weights(folder: Path) -> list[str]:
    if (folder / _WEIGHTS).is_file():
        return [_WEIGHTS]
    return sorted(set(_read(folder / _SHARD_INDEX).get("weight_map", {}).values())) or [_WEIGHTS]


def _reads_text(config: dict[str, Any]) -> bool:
    return "vocab_size" in config or "text_config" in config


def _lacks_vocabulary(folder: Path) -> bool:
    has_one = any((folder / file).is_file() for file in _VOCABULARIES)
    return _reads_text(_read(folder / _CONFIG)) and not has_one


def _settings_files(folder: Path) -> Iterator[tuple[str, ...]]:
    """What a model of this kind reads beside its weights. Any one file of each group will do."""
    config = _read(folder / _CONFIG)
    if not _reads_text(config):
        return
    yield ("tokenizer_config.json",)
    if "vision_config" in config or "backbone_config" in config:
        yield _PROCESSORS
    if any(kind.endswith("ForConditionalGeneration") for kind in config.get("architectures") or ()):
        yield ("generation_config.json",)
        if "chat_template" not in _read(folder / "tokenizer_config.json"):
            yield _CHAT_TEMPLATES
    if config.get("model_type") in ("idefics3", "smolvlm"):
        yield ("processor_config.json",)  # It holds the number of tokens for an image.


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (TypeError, ValueError):
        raise InputError(f"{path} is damaged. Delete it, and fetch the model again.") from None


def _download(name: str) -> Path:
    """One process fetches, and others wait. Weights come last: with them a copy looks whole."""
    locks = Path(constants.HF_HUB_CACHE, ".locks")
    locks.mkdir(parents=True, exist_ok=True)
    with FileLock(locks / f"streetdiff-{content_key(name)[:16]}.lock"):
        if folder := _whole_copy(name):
            return folder
        commit = begun.name if (begun := _snapshot(name)) else None
        with _bars(shown=False):
            folder = Path(hub.hf_hub_download(name, _CONFIG, revision=commit)).parent
            absent = [file for file in _SMALL_FILES if not _fetched(name, file, folder.name)]
        write_json(_record_of(folder), {"absent": absent})
        if _lacks_vocabulary(folder):
            raise InputError(f"The model {name} has no tokenizer.json or vocab.txt.")
        _download_weights(name, folder)
        return folder


def _download_weights(name: str, folder: Path) -> None:
    files = [file for file in _weights(folder) if not (folder / file).is_file()]
    if not files:
        return
    found = [_fetched(name, file, folder.name, dry_run=True) for file in files]
    if not all(found):
        raise InputError(
            f"The model {name} has no {', '.join(files)}. Pickled weights are never loaded, "
            "since they can run code. Choose a copy of it with safetensors."
        )
    megabytes = sum(file.file_size or 0 for file in found) / 1e6
    notice(f"Downloading {name} ({megabytes:,.0f} MB) from huggingface.co. This happens once.")
    with _bars(shown=logger.isEnabledFor(logging.INFO)):
        for file in files:
            hub.hf_hub_download(name, file, revision=folder.name)


def _fetched(name: str, file: str, commit: str, **options: Any) -> Any:
    """What the hub's client returns, or None if the model has no such file."""
    try:
        return hub.hf_hub_download(name, file, revision=commit, **options)
    except Exception as error:
        # A mirror's plain 404 arrives as the cause of another error.
        responses = (getattr(each, "response", None) for each in (error, error.__cause__))
        if any(response is not None and response.status_code == 404 for response in responses):
            return None
        raise


@contextmanager
def _bars(*, shown: bool) -> Iterator[None]:
    """The hub's own progress bars, unless HF_HUB_DISABLE_PROGRESS_BARS has settled the matter."""
    if constants.HF_HUB_DISABLE_PROGRESS_BARS is not None:
        yield
        return
    were_shown = not are_progress_bars_disabled()
    (enable_progress_bars if shown else disable_progress_bars)()
    try:
        yield
    finally:
        (enable_progress_bars if were_shown else disable_progress_bars)()
