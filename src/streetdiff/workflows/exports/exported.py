"""What the formats of `export` share."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from streetdiff.errors import InputError
from streetdiff.workflows.folder import OutputFolder, output_folder
from streetdiff.workflows.masks.reviewed import ReviewedPair, states
from streetdiff.workflows.result import Result


@dataclass(frozen=True, kw_only=True)
class ExportResult(Result):
    path: Path
    """The main file: changes.geojson, annotations.json, pairs.csv or a release's README.md."""


@dataclass(frozen=True)
class Selection:
    root: Path
    unreviewed: bool

    def takes(self, reviewed: ReviewedPair) -> bool:
        wanted = ("accepted", "unreviewed") if self.unreviewed else ("accepted",)
        return reviewed.status in wanted and reviewed.review is not None

    def require_some(self) -> None:
        if not (self.unreviewed or (states(self.root)["status"] == "accepted").any()):
            raise InputError(
                f"No pair of {self.root} has been accepted. Run `streetdiff review {self.root}`, "
                "or pass --unreviewed to export the model's own labels."
            )


@contextmanager
def export_folder(out: Path, format: str, root: Path) -> Iterator[OutputFolder]:
    if out.resolve() == root.resolve():
        raise InputError(f"{out} is the folder being exported. Choose another --out.")
    with output_folder(out, f"export --format {format}") as folder:
        yield folder


def remove_others(files: Iterable[Path], written: Iterable[Path]) -> None:
    """What an earlier export held, such as the photographs of a pair that was since discarded."""
    for outdated in set(files) - set(written):
        outdated.unlink()
