"""Asking a web service within its limits, keeping its key, and downloading its photographs."""

import io
import logging
import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime
from functools import cache
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

import httpx
import pydantic
from PIL import Image

import streetdiff
from streetdiff.engine import running
from streetdiff.engine.files import write_bytes
from streetdiff.engine.http import (
    PassingError,
    RateLimiter,
    ThrottledError,
    retry_after_s,
    size_limit,
    with_retries,
)
from streetdiff.engine.stage import Done, Failed, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.imagery.pictures import MAX_MEGAPIXELS, open_image
from streetdiff.results import RunLog

T = TypeVar("T")

THREADS = 8
ATTEMPTS = 7
FIRST_WAIT_S = 1.0
"""Waits double from here, so the attempts outlast an outage of a minute."""
TIMEOUT = httpx.Timeout(60, connect=10)
MAX_REPLY_MB = 200
"""Room for a 16384×8192 panorama at the highest JPEG quality."""

_SECRET_PARAMETER = re.compile(r"\b(access_token|key|signature)=[^&\s\"]+")


class GoneError(ItemError):
    """The service no longer has the item. That is an answer, and not a failure."""


@dataclass(frozen=True)
class Service:
    """An endpoint and its limits. Equal services share one allowance within a process."""

    name: str
    per_minute: int
    url: str = ""
    """Blank where the service's own replies supply whole addresses."""
    secret: str = field(default="", repr=False)
    follow_redirects: bool = False

    def get(
        self,
        path: str,
        read: Callable[[httpx.Response], T],
        *,
        params: Mapping[str, str | int] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> T:
        """What `read` makes of the reply. It raises PassingError to have the request repeated."""
        # Of threads that race here, setdefault hands all the same limiter. A cache would not.
        limiter = _TRAFFIC.get(self) or _TRAFFIC.setdefault(self, RateLimiter(self.per_minute, 60))
        try:
            return with_retries(
                lambda: read(self._send(self.url + path, params, headers)),
                limiter,
                attempts=ATTEMPTS,
                first_wait_s=FIRST_WAIT_S,
            )
        except (ItemError, RunStoppedError) as error:
            raise type(error)(self._tell(str(error))) from None

    def _send(
        self, url: str, params: Mapping[str, str | int] | None, headers: Mapping[str, str] | None
    ) -> httpx.Response:
        try:
            return _client().get(
                url, params=params, headers=headers, follow_redirects=self.follow_redirects
            )
        except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.TooManyRedirects):
            raise ItemError("it gave an address that leads nowhere.") from None
        except httpx.RequestError as error:
            raise PassingError(f"no whole reply came ({error or type(error).__name__}).") from None

    def _tell(self, message: str) -> str:
        """Name the service, and blank out the key, which servers echo in their complaints."""
        if self.secret:
            for spelling in (self.secret, quote(self.secret), quote_plus(self.secret)):
                message = message.replace(spelling, "…")
        return f"{self.name}: {_without_secrets(message)}"


def refusal(reply: httpx.Response, detail: str = "") -> ItemError:
    """The error that an unwanted reply's status stands for, where its body says no better."""
    message = f"HTTP {reply.status_code}: {detail or reply.reason_phrase}".rstrip(". :") + "."
    if reply.status_code == httpx.codes.TOO_MANY_REQUESTS:
        return ThrottledError(message, retry_after_s(reply.headers))
    if reply.is_server_error or reply.status_code == httpx.codes.REQUEST_TIMEOUT:
        return PassingError(message, retry_after_s(reply.headers))
    return ItemError(message)


def json_object(reply: httpx.Response) -> dict[str, Any]:
    """The reply's JSON object, or an empty one if its body is anything else."""
    try:
        body = reply.json()
    except ValueError:
        return {}
    return body if isinstance(body, dict) else {}


def base_url(url: str) -> str:
    """The address that a user gave for a service, ready to have a path appended."""
    if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", url):
        raise InputError("--base-url must start with http:// or https://, and have no ?query.")
    return url.rstrip("/")


def secret_from(variable: str, *, needed: str | None = None) -> str:
    """A key from the environment. `needed` says where to get one, if there is no doing without."""
    secret = os.environ.get(variable, "").strip()
    if needed and not secret:
        raise InputError(f"Set {variable} to {needed}.")
    if not re.fullmatch(r"[!-~]*", secret):
        raise InputError(f"{variable} holds a space or a character that no key has. Copy it again.")
    return secret


_TRAFFIC: dict[Service, RateLimiter] = {}


@cache
def _client() -> httpx.Client:
    logging.getLogger("httpx").addFilter(_redact)
    agent = f"streetdiff/{streetdiff.__version__}"
    hooks = {"response": [size_limit(MAX_REPLY_MB)]}
    return httpx.Client(timeout=TIMEOUT, headers={"User-Agent": agent}, event_hooks=hooks)


def _redact(record: logging.LogRecord) -> bool:
    """httpx logs each address, and two of the services take their key nowhere else."""
    record.msg, record.args = _without_secrets(record.getMessage()), ()
    return True


def _without_secrets(text: str) -> str:
    return _SECRET_PARAMETER.sub(r"\1=…", text)


# Reading a reply


class Reply(pydantic.BaseModel, coerce_numbers_to_str=True, allow_inf_nan=False):
    """Part of a service's reply. A field that is absent, null or malformed is None."""

    @pydantic.field_validator("*", mode="wrap")
    @classmethod
    def _or_none(cls, value: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> Any:
        try:
            return validate(value)
        except pydantic.ValidationError:
            return None


class Point(Reply):
    coordinates: list[float] | None = None


def lon_lat(*points: Point | None) -> tuple[float, float] | tuple[None, None]:
    """The first of these GeoJSON points that is a place on Earth."""
    for point in points:
        match point and point.coordinates:
            case [lon, lat, *_] if abs(lon) <= 180 and abs(lat) <= 90:
                return lon, lat
    return None, None


# Downloading photographs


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
