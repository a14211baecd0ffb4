"""Asking a web service: within its limits, again after a passing fault, and keeping its key."""

import logging
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

import httpx

import streetdiff
from streetdiff.engine.http import PassingError as PassingError
from streetdiff.engine.http import RateLimiter, retry_after_s, size_limit, with_retries
from streetdiff.engine.http import ThrottledError as ThrottledError
from streetdiff.errors import InputError, ItemError, RunStoppedError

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
