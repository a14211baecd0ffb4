"""Photographs from a service to files, each whole and checked."""

import io
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from pathlib import Path

import httpx
from PIL import Image

from streetdiff.engine import running
from streetdiff.engine.files import write_bytes
from streetdiff.engine.stage import Done, Failed, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import MAX_MEGAPIXELS, open_image
from streetdiff.results import RunLog
from streetdiff.sources.web import THREADS, GoneError, PassingError, refusal


@dataclass(frozen=True)
class Wanted:
    source_id: str
    path: str
    """Relative to the output folder."""
    address: str
    """What the service needs in order to find it."""

    def __str__(self) -> str:
        return self.path


def file_stem(source_id: str) -> str:
    """The id, if it is harmless as a file name, and otherwise a digest of it."""
    harmless = re.fullmatch(r"[A-Za-z0-9_-]{1,100}", source_id)
    return source_id if harmless else content_key(source_id)[:32]


def read_photograph(reply: httpx.Response) -> bytes:
    """The body of a reply that should be an image. Error pages and half images never reach disk."""
    if reply.status_code in (httpx.codes.NOT_FOUND, httpx.codes.GONE):
        raise GoneError("the photograph is no longer there.")
    if not reply.is_success:
        raise refusal(reply)
    try:
        with open_image(io.BytesIO(reply.content)) as image:
            image.draft("L", (1, 1))  # Reads every block of a JPEG, at an eighth of the size.
            image.load()
    except Image.DecompressionBombError:
        raise ItemError(
            f"the photograph is over the limit of {MAX_MEGAPIXELS} megapixels."
        ) from None
    except (OSError, SyntaxError, ValueError):
        raise PassingError("the reply is not a whole image.") from None
    return reply.content


@dataclass(frozen=True)
class Downloads:
    saved: dict[str, date]
    """By path, the day on which each photograph that is now on disk was first retrieved."""
    gone: set[str]
    downloaded: int


@dataclass(frozen=True)
class Download(Stage[Wanted, date | None]):
    """The day on which a photograph was saved, or None if the service no longer has it."""

    get: Callable[[Wanted], bytes]
    folder: Path
    attempt: str = ""

    title = "Downloading photographs"
    value_type = date | None
    threads = THREADS

    def key(self, item: Wanted) -> str:
        return content_key("download", item.path, self.attempt)

    def __call__(self, item: Wanted) -> date | None:
        if not (self.folder / item.path).exists():
            try:
                write_bytes(self.folder / item.path, self.get(item))
            except GoneError:
                return None
        return _today()

    def missing(self, items: Sequence[Wanted]) -> list[Wanted]:
        return [item for item in items if not (self.folder / item.path).exists()]

    def run(self, items: Sequence[Wanted], store: Store, log: RunLog) -> Downloads:
        """Download whatever has no file, even if the store remembers downloading it."""
        missing = self.missing(items)
        days = {done.item: done.value for done in log.kept(self._outcomes(items, store), str)}
        # A stop can come before the photographs that are already here have had their turn.
        absent = set(self.missing(items))
        saved = {
            item.path: days.get(item) or running.run_one(self, item, store) or _today()
            for item in items
            if item not in absent
        }
        gone = {item.path for item, day in days.items() if day is None and item in absent}
        return Downloads(saved, gone, len(missing) - len(absent))

    def _outcomes(
        self, items: Sequence[Wanted], store: Store
    ) -> Iterator[Done[Wanted, date | None] | Failed[Wanted]]:
        again = []
        for outcome in running.run_locally(self, items, store) if items else ():
            if isinstance(outcome, Done) and not outcome.fresh and self.missing([outcome.item]):
                again.append(outcome.item)
            else:
                yield outcome
        if again:
            yield from running.run_locally(replace(self, attempt=uuid.uuid4().hex), again, store)


def _today() -> date:
    return datetime.now(UTC).date()
