"""The one writer of what users see. It knows its own files by name and digest."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from streetdiff.engine.files import json_file, naming_disk, whole_file, write_text
from streetdiff.engine.progress import warn
from streetdiff.engine.stage import file_digest
from streetdiff.errors import InputError
from streetdiff.wording import listed

_INHERITED = "inherited"
"""In place of a digest: the file is older than the listing. It may be edited, or someone else's."""
_RECOGNISED = "recognised"
"""The same, but its name shows that streetdiff wrote it."""
_UNCHECKED = frozenset({_INHERITED, _RECOGNISED})


class Writer:
    """Replaces or deletes only a file that it wrote and that nobody has edited since.

    With `overwrite` it also replaces any other file that is in the way, but still deletes none.

    The `listing` has a line `[name, digest]` for each version of each file, by its path from
    `root`. A line is added before its file appears, so a killed run leaves none unaccounted for. A
    null digest withdraws the name. Without a listing, only this writer's own work is known.
    """

    def __init__(
        self,
        root: Path,
        listing: Path | None = None,
        *,
        overwrite: bool = False,
        aside: Path | None = None,
    ) -> None:
        """An inherited file moves to the folder `aside` when it has to give way."""
        self.root, self.overwrite, self._listing, self._aside = root, overwrite, listing, aside
        self._digests: dict[str, set[str]] = {}
        self._written: set[str] = set()
        self._changed: dict[Path, None] = {}
        if listing and listing.is_file():
            for line in listing.read_bytes().splitlines():
                with suppress(ValueError):  # A kill or a full disk can cut a line short.
                    self._remember(*json.loads(line))

    @property
    def changed(self) -> tuple[Path, ...]:
        """The files that this run has made, or given another content."""
        return tuple(self._changed)

    def count_changes_of(self, inner: "Writer") -> None:
        """Add to `changed` what the writer of a folder inside this one did."""
        self._changed |= inner._changed

    @property
    def is_new(self) -> bool:
        """Whether it has no listing yet."""
        return not (self._listing and self._listing.exists())

    def inherit(self, paths: Iterable[Path]) -> None:
        """Begin the listing with files that are there. They may be replaced, but not pruned."""
        self._digests = {self._name(path): {_INHERITED} for path in paths}
        if self._listing and self._digests:
            write_text(self._listing, "".join(_line(name, _INHERITED) for name in self._digests))

    def recognise(self, paths: Iterable[Path]) -> None:
        """Those of `paths` that are inherited may be pruned too."""
        for path in paths:
            if _INHERITED in self._digests.get(self._name(path), ()):
                self._list(path, _RECOGNISED)

    def disown(self) -> None:
        """From now on, every file that is there counts as someone else's."""
        self._digests = {}
        if self._listing:
            write_text(self._listing, "")

    def permit(self, loss: str) -> None:
        """Refuse, unless `overwrite` was given. `loss` is a sentence that says what is at stake."""
        if not self.overwrite:
            raise InputError(f"{loss} Choose another --out, or pass --overwrite.")

    def check(self, paths: Iterable[Path]) -> None:
        """Refuse now, before any work, if writing one of `paths` would be refused."""
        if self.overwrite:
            return
        if theirs := [str(path) for path in paths if path.exists() and not self._gives_way(path)]:
            raise InputError(
                f"This would replace {listed(theirs, limit=4)}, which streetdiff did not write for "
                "this run, or which someone has edited since. Move what you want to keep, choose "
                "another --out, or pass --overwrite."
            )

    def check_edits(self) -> None:
        """As `check`, for every listed file. With `overwrite`, an edited one leaves the listing."""
        edited = [path for path in self._listed() if path.exists() and not self._gives_way(path)]
        self.check(edited)
        for path in edited:
            self._list(path, None)

    def owns(self, path: Path) -> bool:
        """Whether `path` is there, just as it was written."""
        known = self._digests.get(self._name(path))
        return bool(known and path.is_file() and file_digest(path) in known)

    def wrote(self, path: Path) -> bool:
        """Whether this run has written `path`."""
        return self._name(path) in self._written

    def is_listed(self, path: Path) -> bool:
        return self._name(path) in self._digests

    def inherits(self, path: Path) -> bool:
        """Whether `path` is there, and is older than the listing."""
        unchecked = not _UNCHECKED.isdisjoint(self._digests.get(self._name(path), ()))
        return unchecked and self._aside is not None and path.is_file()

    def write(self, path: Path, content: bytes | str) -> None:
        """The file appears whole or not at all. One that has this content already is left alone."""
        data = content.encode() if isinstance(content, str) else content
        if self._make_way(path, hashlib.sha256(data).hexdigest()):
            with whole_file(path) as scratch:
                scratch.write_bytes(data)

    def write_json(self, path: Path, value: object) -> None:
        self.write(path, json_file(value))

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yield a scratch path for a library to fill, and then put that file at `path`."""
        with whole_file(path) as scratch:
            yield scratch
            self._make_way(path, file_digest(scratch))

    def remove(self, *paths: Path) -> None:
        """Delete those that are its own, and the folders that this empties. Others stay."""
        for path in paths:
            if self.owns(path):
                path.unlink()
            elif self.inherits(path):
                self._set_aside(path)
            else:
                continue
            self._list(path, None)
            with suppress(OSError):
                for folder in Path(self._name(path)).parents[:-1]:
                    (self.root / folder).rmdir()

    def spare(self, paths: Iterable[Path]) -> None:
        """Count them as written by this run, so that no pruning deletes them."""
        self._written.update(map(self._name, paths))

    def prune(self, folder: Path, keep: Iterable[Path] = ()) -> None:
        """Delete its own files under `folder` that this run has not written. It spares `keep`."""
        self.spare(keep)
        kept = self._written
        prefix = f"{self._name(folder)}/".removeprefix("./")
        names = [name for name in self._digests if name.startswith(prefix) and name not in kept]
        self.remove(*(self.root / n for n in names if _INHERITED not in self._digests[n]))

    def _make_way(self, path: Path, digest: str) -> bool:
        """List the version that is to come, and say whether it differs from what is there."""
        differs = not (path.is_file() and file_digest(path) == digest)
        if differs:
            if path.is_dir():
                raise InputError(f"{path} is a folder, where a file is to go. Move or rename it.")
            self.check([path])
            if self.inherits(path):
                self._set_aside(path)
            self._changed[path] = None
        if digest not in self._digests.get(self._name(path), ()):
            self._list(path, digest)
        self._written.add(self._name(path))
        return differs

    def _gives_way(self, path: Path) -> bool:
        is_empty = path.is_file() and not path.stat().st_size
        return is_empty or self.inherits(path) or self.owns(path)

    def _set_aside(self, path: Path) -> None:
        assert self._aside is not None
        if not self._aside.exists():
            warn(
                f"{self.root} had no list of the files that streetdiff wrote. Those that are "
                f"replaced move to {self._aside}, in case you edited them."
            )
        first = self._aside / self._name(path)
        places = (first.with_stem(f"{first.stem}-{n}") if n else first for n in count())
        with whole_file(next(place for place in places if not place.exists())) as scratch:
            scratch.write_bytes(path.read_bytes())
        path.unlink()

    def _listed(self) -> list[Path]:
        return [self.root / name for name in self._digests]

    def _name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.root)).as_posix()

    def _remember(self, name: str, digest: str | None) -> None:
        if digest is None:
            self._digests.pop(name, None)
        else:
            self._digests[name] = self._digests.get(name, set()) - _UNCHECKED | {digest}

    def _list(self, path: Path, digest: str | None) -> None:
        if self._listing:
            self._listing.parent.mkdir(parents=True, exist_ok=True)
            with naming_disk(self._listing), self._listing.open("a") as lines:
                lines.write(_line(self._name(path), digest))
        self._remember(self._name(path), digest)


def _line(name: str, digest: str | None) -> str:
    """The line break comes first, so that a line that was cut short spoils no other."""
    return f"\n{json.dumps([name, digest])}"
