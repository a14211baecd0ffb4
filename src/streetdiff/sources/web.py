"""Asking a web service: within its limits, again after a passing fault, and keeping its key."""

import logging
import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar
from urllib.parse import quote, quote_plus

import httpx
import tenacity

import streetdiff
from streetdiff.engine.http import size_limit
from streetdiff.errors import InputError, ItemError, RunStoppedError

T = TypeVar("T")

THREADS = 8
ATTEMPTS = 7
FIRST_WAIT_S = 1.0
"""Waits double from here, so the attempts outlast the minute over which quotas are counted."""
LONGEST_WAIT_S = 120.0
OUTAGE_AFTER = 8
"""This many requests in a row that use up their attempts mean that the service is down."""
RATE_WINDOW_S = 60.0
TIMEOUT = httpx.Timeout(60, connect=10)
MAX_REPLY_MB = 200
"""Room for a 16384×8192 panorama at the highest JPEG quality."""

_RESUME = "Finished work is kept: run the same command again later."
_SECRET_PARAMETER = re.compile(r"\b(access_token|key|signature)=[^&\s\"]+")


class PassingError(ItemError):
    """A fault that may be gone in a moment."""

    retry_after_s = 0.0


class ThrottledError(PassingError):
    """The service asks for fewer requests. If that lasts, no other item would fare better."""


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
        traffic = _traffic(self)
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(PassingError),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=_wait_s,
            reraise=True,
        )
        try:
            value = retrying(lambda: read(self._send(self.url + path, params, headers)))
        except ThrottledError as error:
            raise RunStoppedError(self._tell(f"{error} {_RESUME}")) from None
        except PassingError as error:
            if traffic.gave_up() >= OUTAGE_AFTER:
                raise RunStoppedError(self._tell(f"it keeps failing: {error} {_RESUME}")) from None
            raise ItemError(self._tell(str(error))) from None
        except (ItemError, RunStoppedError) as error:
            raise type(error)(self._tell(str(error))) from None
        traffic.succeeded()
        return value

    def _send(
        self, url: str, params: Mapping[str, str | int] | None, headers: Mapping[str, str] | None
    ) -> httpx.Response:
        _traffic(self).wait_for_turn()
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
        error: PassingError = ThrottledError(message)
    elif reply.is_server_error or reply.status_code == httpx.codes.REQUEST_TIMEOUT:
        error = PassingError(message)
    else:
        return ItemError(message)
    if (seconds := reply.headers.get("Retry-After", "")).isdecimal():
        error.retry_after_s = float(seconds)
    return error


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


class _Traffic:
    def __init__(self, per_minute: int) -> None:
        self._lock = threading.Lock()
        self._turns: deque[float] = deque(maxlen=per_minute)
        self._given_up_in_a_row = 0

    def wait_for_turn(self) -> None:
        with self._lock:
            now = time.monotonic()
            spent = len(self._turns) == self._turns.maxlen
            turn = max(now, self._turns[0] + RATE_WINDOW_S) if spent else now
            self._turns.append(turn)
        time.sleep(turn - now)

    def gave_up(self) -> int:
        with self._lock:
            self._given_up_in_a_row += 1
            return self._given_up_in_a_row

    def succeeded(self) -> None:
        with self._lock:
            self._given_up_in_a_row = 0


_TRAFFIC: dict[Service, _Traffic] = {}


def _traffic(service: Service) -> _Traffic:
    # Of threads that race here, setdefault hands all the same object. functools.cache would not.
    return _TRAFFIC.setdefault(service, _Traffic(service.per_minute))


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


def _wait_s(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    asked_s = error.retry_after_s if isinstance(error, PassingError) else 0.0
    backoff_s = tenacity.wait_exponential(FIRST_WAIT_S) + tenacity.wait_random(0, FIRST_WAIT_S)
    return min(max(asked_s, backoff_s(state)), LONGEST_WAIT_S)
