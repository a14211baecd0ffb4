"""Finding a model's files: in a folder, in the local cache, or by download.

Files are asked for by name, as transformers does, since a mirror of the hub may have no listing.
Weights are only ever safetensors: loading a model must not run its author's code.
"""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import constants
from huggingface_hub.utils import build_hf_headers, http_stream_backoff, tqdm
from huggingface_hub.utils.tqdm import (
    are_progress_bars_disabled,
    disable_progress_bars,
    enable_progress_bars,
)

from streetdiff.engine.files import whole_file, write_json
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
_TWO_TOWERS = ("owlvit", "siglip")
"""Kinds of model whose text tower, up to three quarters of the weights, most runs never use."""


@dataclass(frozen=True)
class Checkpoint:
    name: str
    revision: str
    """The hub's commit, or a digest of a local folder's files."""
    image_folder: Path
    """Holds the config and the weights, but perhaps not those of a text tower."""

    @cached_property
    def folder(self) -> Path:
        """Holds the whole model. What it lacks is downloaded now."""
        if Path(self.name).is_dir():
            return self.image_folder
        with _download_errors(self.name):
            return _whole_copy(self.name) or _download(self.name)

    @property
    def config(self) -> dict[str, Any]:
        """The model's config.json, for what can be known without loading it."""
        return _read(self.image_folder / _CONFIG)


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
        return Checkpoint(name, content_key([file_digest(path) for path in files]), folder)
    with _download_errors(name):
        folder = _whole_copy(name) or _image_tower(name) or _download(name)
    return Checkpoint(name, folder.name, folder)


@contextmanager
def _download_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # The hub's client raises from several unrelated families.
        raise InputError(
            f"The model {name} {_what_is_cached(name)} could not be downloaded "
            f"({type(error).__name__}). Check the name, or fetch it on a connected machine with: "
            f"hf download {name}"
        ) from error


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


def _lock(name: str) -> FileLock:
    """One process fetches, and others wait."""
    locks = Path(constants.HF_HUB_CACHE, ".locks")
    locks.mkdir(parents=True, exist_ok=True)
    return FileLock(locks / f"streetdiff-{content_key(name)[:16]}.lock")


def _begun(name: str) -> Path:
    """The cache's folder for the model, with its config at least."""
    folder = _snapshot(name)
    if folder and (folder / _CONFIG).is_file():
        return folder
    with _lock(name), _bars(shown=False):
        commit = begun.name if (begun := _snapshot(name)) else None
        return Path(hub.hf_hub_download(name, _CONFIG, revision=commit)).parent


def _download(name: str) -> Path:
    """Weights come last: with them a copy looks whole."""
    folder = _begun(name)
    with _lock(name):
        if not _missing(folder):
            return folder
        with _bars(shown=False):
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
    with _announced(name, sum(file.file_size or 0 for file in found)):
        for file in files:
            hub.hf_hub_download(name, file, revision=folder.name)


def _image_tower(name: str) -> Path | None:
    """A folder with a two-tower model less its text tower, if the hub can send that alone."""
    snapshot = _begun(name)
    if _read(snapshot / _CONFIG).get("model_type") not in _TWO_TOWERS:
        return None
    if (snapshot / _WEIGHTS).is_file():
        return snapshot
    folder = _record_of(snapshot).with_suffix("")
    if not (folder / _WEIGHTS).is_file():
        with _lock(name), suppress(_NoRangesError):
            if not (folder / _WEIGHTS).is_file():
                _download_image_tower(name, snapshot, folder)
    return folder if (folder / _WEIGHTS).is_file() else None


def _download_image_tower(name: str, snapshot: Path, folder: Path) -> None:
    """A safetensors file is a header's length, a header of tensors' offsets, and their bytes."""
    url = hub.hf_hub_url(name, _WEIGHTS, revision=snapshot.name)
    start = 8 + int.from_bytes(b"".join(_range(url, 0, 8)), "little")
    listed = json.loads(b"".join(_range(url, 8, start)))
    kept = {"__metadata__": listed.pop("__metadata__", {})}
    spans: list[list[int]] = []
    size = 0
    for key, tensor in sorted(listed.items(), key=lambda item: item[1]["data_offsets"]):
        if "text_model" not in key.split("."):
            first, end = tensor["data_offsets"]
            kept[key] = tensor | {"data_offsets": [size, size := size + end - first]}
            if spans and spans[-1][1] == first:
                first = spans.pop()[0]
            spans.append([first, end])
    header = json.dumps(kept).encode()
    header += b" " * (-len(header) % 8)

    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(snapshot / _CONFIG, folder / _CONFIG)
    with (
        _announced(f"the image tower of {name}", size),
        tqdm(desc=_WEIGHTS, total=size, unit="B", unit_scale=True, disable=None) as bar,
        whole_file(folder / _WEIGHTS) as scratch,
        scratch.open("wb") as file,
    ):
        file.write(len(header).to_bytes(8, "little") + header)
        for first, end in spans:
            for chunk in _range(url, start + first, start + end):
                bar.update(file.write(chunk))


class _NoRangesError(Exception):
    """The weights are in shards, or a mirror sends only whole files."""


def _range(url: str, start: int, end: int) -> Iterator[bytes]:
    """These bytes of a file. A reply that stops short is asked for again from where it stopped."""
    while start < end:
        asked, span = start, f"{start}-{end - 1}"
        with http_stream_backoff(
            "GET",
            url,
            headers=build_hf_headers() | {"Range": f"bytes={span}", "Accept-Encoding": "identity"},
            follow_redirects=True,
            timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT,
        ) as reply:
            if not reply.headers.get("Content-Range", "").startswith(f"bytes {span}/"):
                raise _NoRangesError
            with suppress(Exception):  # Its family depends on the release of the hub's client.
                for chunk in reply.iter_bytes():
                    start += len(chunk)
                    yield chunk
        if start == asked or start > end:
            raise ConnectionError(f"{url} did not send bytes {span}.")


@contextmanager
def _announced(what: str, size: int) -> Iterator[None]:
    notice(f"Downloading {what} ({size / 1e6:,.0f} MB) from huggingface.co. This happens once.")
    with _bars(shown=logger.isEnabledFor(logging.INFO)):
        yield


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
