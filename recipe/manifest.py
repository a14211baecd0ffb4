"""The data that the recipe reads, with one checksum for each set's files."""

import csv
import hashlib
import io
from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from streetdiff.engine.files import write_text
from streetdiff.errors import InputError
from streetdiff.wording import count

MANIFEST = Path(__file__).with_name("manifest.csv")

Folders = Mapping[str, Path | None]
"""By the name of the command's argument: `DATA`, `--london` or `--rebuilds`."""


@dataclass(frozen=True)
class DataSet:
    name: str
    read_by: str
    """The parts that need it, separated by spaces."""
    folder: str
    """A key of Folders."""
    patterns: str
    """Of its files within that folder, separated by spaces."""
    files: int
    sha256: str
    """Of what `sha256sum` prints for its files, in the order of their paths."""

    def as_found(self, folders: Folders) -> Self:
        if (root := folders[self.folder]) is None:
            raise InputError(f"The set {self.name} is needed. Give its folder as {self.folder}.")
        paths = (path for pattern in self.patterns.split() for path in root.glob(pattern))
        # A Mac leaves a hidden twin beside each file that it copies.
        names = sorted({p.relative_to(root).as_posix() for p in paths if p.name[0] != "."})
        listing = "".join(f"{_sha256((root / name).read_bytes())}  {name}\n" for name in names)
        return replace(self, files=len(names), sha256=_sha256(listing.encode()))


def data_sets() -> list[DataSet]:
    rows = csv.DictReader(MANIFEST.read_text(encoding="utf-8").splitlines())
    return TypeAdapter(list[DataSet]).validate_python(list(rows))


def check(parts: Collection[str], folders: Folders) -> None:
    """Raise InputError, naming each set that those parts read and that is not as listed."""
    problems = []
    for listed in _read_by(parts, data_sets()):
        if (found := listed.as_found(folders)) != listed:
            how = f"has {count(found.files, 'file')}, not {listed.files:,}"
            how = "has a file that was altered or renamed" if found.files == listed.files else how
            problems.append(f"{listed.name} {how} ({listed.patterns} in {folders[listed.folder]}).")
    if problems:
        advice = "Copy each again or, if the difference is meant, pass --update-manifest."
        raise InputError("\n".join([f"The data differ from {MANIFEST.name}:", *problems, advice]))


def update(parts: Collection[str], folders: Folders) -> None:
    """List the sets that those parts read as they are now."""
    listed = data_sets()
    found = {one: one.as_found(folders) for one in _read_by(parts, listed)}
    if empty := next((one for one in found.values() if not one.files), None):
        raise InputError(f"{folders[empty.folder]} has no file of the set {empty.name}.")
    table = csv.writer(text := io.StringIO(), lineterminator="\n")
    table.writerow(one.name for one in fields(DataSet))
    table.writerows(astuple(found.get(one, one)) for one in listed)
    write_text(MANIFEST, text.getvalue())


def _read_by(parts: Collection[str], sets: Iterable[DataSet]) -> list[DataSet]:
    return [one for one in sets if set(parts).intersection(one.read_by.split())]


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
