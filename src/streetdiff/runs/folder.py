"""The output folder of a command: claimed before anything is written, and held while it runs."""

import base64
import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

import streetdiff
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import records
from streetdiff.engine.files import PARTIAL_FILES, write_json
from streetdiff.engine.progress import notice, warn
from streetdiff.engine.running import EngineName, on_cluster, open_engine
from streetdiff.engine.stage import content_key
from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError
from streetdiff.models.precision import (
    PRECISION_VARIABLE,
    at_precision,
    forced_precision,
)
from streetdiff.runs.blurring import Blur, Blurrer
from streetdiff.wording import listed

FORMAT_VERSION = 2
MANIFEST, REPORT, SUMMARY = "manifest.json", "report.html", "summary.json"
STORE, TABLES, PAIRS, BLANKED = "store", "tables", "pairs", "blanked"
SCORES = "scores.parquet"
LISTING = Path(STORE, "files.jsonl")
REPLACED = Path(STORE, "replaced")
RECORD = Path(STORE, "record.zip")
COMPARISONS = Path(STORE, "comparisons.sqlite")
ENCODINGS = Path(STORE, "encodings")

_R = TypeVar("_R")

_MIGRATIONS = "streetdiff.migrations"
"""It knows every kind of record, so it lies above this module, and is loaded only when needed."""
_LOCK = ".lock"
_SUBJECTS = "subjects"
_LEFT_BY_FILE_BROWSERS = {".DS_Store", "Thumbs.db", "desktop.ini"}


class OutputFolder:
    """store/ holds the record and all else that is known. Other files go through `files`."""

    def __init__(
        self,
        files: Writer,
        kind: str,
        stack: ExitStack,
        blur: Blur | None,
        open_store: Callable[[Path], Store],
    ) -> None:
        self.files = files
        self.path = files.root
        self.kind = kind
        self._stack, self._open_store = stack, open_store
        self._subjects: list[str] | None = None
        self._precision = self.manifest.get("precision")
        self._warn_once = cache(warn)
        self._blur = blur.record if blur else {}
        blur = blur or Blur.recorded(self.manifest)
        blur = replace(blur, device=at_precision(blur.device, self._precision))
        self.blur = Blurrer(blur, lambda: self.results)
        """Every photograph that gets into a file passes through it."""

    @property
    def manifest(self) -> dict[str, Any]:
        """As `describe` last left it."""
        return read_manifest(self.path) or {}

    @cached_property
    def results(self) -> Store:
        """What the stages computed on this machine."""
        return self._stack.enter_context(self._open_store(self.path / STORE / "results.sqlite"))

    @cached_property
    def replies(self) -> Store:
        """What a VLM answered. These may have been paid for, so they have a file of their own."""
        return self._stack.enter_context(self._open_store(self.path / STORE / "replies.sqlite"))

    @cached_property
    def comparisons(self) -> Store:
        """Each finished comparison of a pair. The record and the review log refer to them."""
        return self._stack.enter_context(Store(self.path / COMPARISONS))

    def device(self, name: str) -> str:
        """That device, at the precision that this folder began with. Networks must be given this.

        A new folder takes the fastest, and records it at once, so that an interrupted run resumes
        in it and all of Ray's workers agree.
        """
        if self._precision is None:
            from streetdiff.models.runtime import Runtime  # A rerun loads no torch.

            elsewhere = on_cluster(self.results) and name != "cpu"  # This machine may lack it.
            self._precision = Runtime.choose("auto" if elsewhere else name).precision
            self.describe(**self.manifest | {"precision": self._precision})
        elif (forced := forced_precision()) not in (None, self._precision):
            self._warn_once(
                f"Warning: this folder began in {self._precision}, and {PRECISION_VARIABLE} has "
                f"new work run in {forced}. A borderline verdict may differ between the two."
            )
        return at_precision(name, self._precision)

    def detector(self, settings: DetectorSettings) -> DetectorSettings:
        """That detector, at this folder's precision."""
        return replace(settings, device=self.device(settings.device))

    def keep(self, record: object) -> None:
        """Store the run's record in place of any earlier one. `engine.records` says what fits."""
        records.save(self.path / RECORD, {"kind": self.kind, "record": record}, self.path)

    def record(self, record_type: type[_R]) -> _R:
        """What `keep` last stored, read from the store."""
        return read_record(self.path, record_type)

    def earlier(self, record_type: type[_R]) -> _R | None:
        """As `record`, or None if this command has never finished here."""
        return earlier_record(self.path, self.kind, record_type)

    def keep_copy(self, content: bytes) -> str:
        """Store a file that cannot be drawn, such as an image given in memory. Returns its key."""
        key = content_key("copy", hashlib.sha256(content).hexdigest())
        if self.results.get(key) is None:
            self.results.put(key, json.dumps([base64.urlsafe_b64encode(content).decode()]))
        return key

    def write_copies(self, keys: Mapping[str, str]) -> None:
        """Put each kept copy at its path. One that the store has lost stays as it is."""
        for name, key in keys.items():
            if stored := self.results.get(key):
                self.files.write(self.path / name, base64.urlsafe_b64decode(json.loads(stored)[0]))
            self.files.spare([self.path / name])

    def describe(self, **details: Any) -> None:
        """Record the run's models, prompts and options in the manifest."""
        details = {"precision": self._precision} | details | self._blur
        manifest = _header(self.kind) | details
        write_json(self.path / STORE / MANIFEST, manifest)
        self.files.write_json(self.path / MANIFEST, manifest)

    def prune(self) -> None:
        """For the end of a drawing: remove what an earlier one wrote and this one did not."""
        self.files.prune(self.path, keep=[self.path / MANIFEST])

    def covers(self, subjects: Iterable[str]) -> None:
        """Say what this run has results for, and refuse to drop any of the last finished run's."""
        self._subjects = list(subjects)
        earlier = json.loads(self.results.get(_SUBJECTS) or "[]")
        if dropped := sorted(set(earlier) - set(self._subjects)):
            self.files.permit(
                f"{self.path} holds results that this run would drop: {listed(dropped, limit=4)}."
            )

    def finish(self) -> None:
        if self._subjects is not None:
            self.results.put(_SUBJECTS, json.dumps(self._subjects))


@contextmanager
def output_folder(
    out: str | os.PathLike[str],
    kind: str,
    *,
    overwrite: bool = False,
    writes: Iterable[str] = (),
    engine: EngineName = "local",
    blur: Blur | None = None,
) -> Iterator[OutputFolder]:
    """Claim `out` for the command `kind`. It must be new, empty, or that command's own.

    It is refused if someone has edited a file of an earlier run, or if another's file has one of
    the names in `writes`. `overwrite` lifts each refusal. While it is held, stages run on `engine`,
    and pictures follow `blur`, or else the choice that the folder records.
    """
    path = Path(out)
    refuse_if_foreign(Writer(path, overwrite=overwrite), kind)
    with ExitStack() as stack:
        open_store = stack.enter_context(open_engine(engine))
        stack.enter_context(_locked(path))
        _migrate(path, kind)
        files = writer_of(path, overwrite=overwrite)
        files.check(path / name for name in writes)
        files.check_edits()
        for abandoned in path.rglob(PARTIAL_FILES):
            abandoned.unlink()
        folder = OutputFolder(files, kind, stack, blur, open_store)
        if (earlier := folder.manifest.get("kind")) != kind:
            if earlier:  # Another command's files are replaced if they are in the way, not pruned.
                files.disown()
            folder.describe()
        try:
            yield folder
        except KeyboardInterrupt:
            notice("Interrupted. Finished work is kept: run the same command again to resume.")
            raise
        folder.finish()


@contextmanager
def existing_folder(
    root: str | os.PathLike[str],
    *,
    overwrite: bool = False,
    blur: bool | None = None,
    device: str = "auto",
) -> Iterator[OutputFolder]:
    """Hold a folder of any command, to review or draw it. `blur` replaces the run's own choice."""
    if (manifest := read_manifest(Path(root))) is None:
        raise InputError(f"{root} is not an output folder of streetdiff's. Give a command's --out.")
    if reason := why_no_record(Path(root)):
        raise InputError(reason)
    is_plain = blur is None and "blur" not in manifest  # It has no photographs, or never chose.
    chosen = None if is_plain else replace(Blur.recorded(manifest, blur), device=device)
    with output_folder(root, manifest["kind"], overwrite=overwrite, blur=chosen) as folder:
        folder.describe(**folder.manifest)  # A migration may have altered it.
        yield folder


def read_record(root: Path, record_type: type[_R]) -> _R:
    """The record of the last finished run in `root`, which need not be held."""
    kind = (read_manifest(root) or {}).get("kind", "")
    if (record := earlier_record(root, kind, record_type)) is None:
        raise InputError(
            why_no_record(root)
            or f"{root} has no record of a finished run. Run the command that made it again: "
            "finished work is not repeated."
        )
    return record


def earlier_record(root: Path, kind: str, record_type: type[_R]) -> _R | None:
    """None if the command `kind` was not the last to finish in `root`."""
    if kind and _is_outdated(root) and not why_no_record(root):
        with _locked(root):
            _migrate(root, kind)
    try:
        kept = records.load(root / RECORD, root)
    except FileNotFoundError:
        return None
    except records.DamagedRecordError:
        raise InputError(
            f"{root / RECORD} is damaged. Restore it, or move it away and run the command that "
            "made the folder again. Replies, results and decisions are kept."
        ) from None
    return records.typed(kept["record"], record_type) if kept["kind"] == kind else None


def why_no_record(root: Path) -> str | None:
    """What to tell of a folder that has no record, if no migration can give it one."""
    return import_module(_MIGRATIONS).why_no_record(root) if _is_outdated(root) else None


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path / _LOCK, blocking=False))
        except Timeout:
            raise InputError(
                f"{path} is in use by another streetdiff process. Wait for it, or stop it."
            ) from None
        except OSError as error:
            raise InputError(f"{path} cannot be written to: {error.strerror}.") from None
        yield


def _is_outdated(root: Path) -> bool:
    """Whether it is an output folder whose store has no manifest of the present format."""
    if (manifest := read_manifest(root)) is None:
        return _has_store(root)
    return manifest["format_version"] < FORMAT_VERSION or not (root / STORE / MANIFEST).exists()


def _migrate(root: Path, kind: str) -> None:
    if _is_outdated(root):
        import_module(_MIGRATIONS).migrate(root, kind)


def writer_of(root: Path, *, overwrite: bool = False) -> Writer:
    return Writer(root, root / LISTING, overwrite=overwrite, aside=root / REPLACED)


def write_manifest(files: Writer, kind: str, details: Mapping[str, Any]) -> None:
    """For a folder that has no store, such as an export."""
    files.write_json(files.root / MANIFEST, _header(kind) | dict(details))


def _header(kind: str) -> dict[str, Any]:
    return {"format_version": FORMAT_VERSION, "kind": kind, "streetdiff": streetdiff.__version__}


def read_manifest(path: Path) -> dict[str, Any] | None:
    """The manifest of a folder that streetdiff wrote, or None for any other folder.

    Where there is one in the store, manifest.json is only a copy of it.
    """
    file = path / STORE / MANIFEST if (path / STORE / MANIFEST).is_file() else path / MANIFEST
    try:
        manifest = json.loads(file.read_bytes())
    except OSError:
        return None
    except ValueError:
        if not _has_store(path):
            return None
        raise InputError(
            f"{file} is damaged. Restore it, or move it away and run the command that "
            "made the folder again. Replies, results and decisions are kept."
        ) from None
    if not isinstance(manifest, dict) or "streetdiff" not in manifest:
        return None
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {manifest['format_version']}, from streetdiff "
            f"{manifest['streetdiff']}. This release reads up to {FORMAT_VERSION}: upgrade it."
        )
    return manifest


def _has_store(path: Path) -> bool:
    names = ("results.sqlite", "replies.sqlite", LISTING.name)
    return any((path / STORE / name).is_file() for name in names)


def refuse_if_foreign(files: Writer, kind: str) -> None:
    """Unless its folder is new, empty, or the output of the command `kind`."""
    path = files.root
    if not path.exists():
        return
    if not path.is_dir():
        raise InputError(f"{path} is a file. Give --out a folder.")
    manifest = read_manifest(path)
    if manifest is None and _has_store(path) and not (path / MANIFEST).exists():
        return
    if manifest is None:
        # A run that was killed as it began leaves a store with nothing whole in it.
        entries = [*path.iterdir(), *(path / STORE).glob("*")]
        names = {one.name for one in entries if not one.match(PARTIAL_FILES)}
        names -= {STORE} if (path / STORE).is_dir() else set()
        if others := sorted(names - {_LOCK} - _LEFT_BY_FILE_BROWSERS):
            files.permit(f"{path} holds other files, such as {others[0]}.")
    elif manifest["kind"] != kind:
        files.permit(f"{path} holds the output of `streetdiff {manifest['kind']}`.")
