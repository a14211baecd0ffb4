"""Encoded photographs on disk, so that a visit that a later run adds costs only its own."""

from dataclasses import dataclass
from pathlib import Path

from streetdiff.detect.detection import Encoding
from streetdiff.engine.files import write_bytes
from streetdiff.imagery.pictures import Picture

MOST_BYTES = 4 * 10**9
"""About 700 photographs. Each saves well under a second, which is not worth a full disk."""


@dataclass(frozen=True)
class Encodings:
    """A folder with a file for the latest photograph of each series. Any may be deleted."""

    folder: Path
    version: str
    """Of all that an encoding depends on, besides its photograph."""

    def restore(self, detector: Encoding, picture: Picture) -> None:
        if (path := self._path(picture)).is_file():
            detector.recall(picture, path.read_bytes)

    def advance(self, detector: Encoding, before: Picture, after: Picture) -> None:
        """Keep the later photograph of a pair that was just compared, in the earlier's place."""
        if (content := detector.encoding(after)) is None:
            return
        for picture in (before, after):
            for path in self.folder.glob(f"{picture.digest}.*"):
                path.unlink()
        if sum(path.stat().st_size for path in self.folder.glob("*")) + len(content) <= MOST_BYTES:
            write_bytes(self._path(after), content)

    def _path(self, picture: Picture) -> Path:
        return self.folder / f"{picture.digest}.{self.version[:16]}"
