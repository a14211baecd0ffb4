"""What every HTTP client here shares: the rate limiter, the retry and a limit on a reply's size."""

import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Mapping
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from streetdiff.engine.running import raise_if_cancelled
from streetdiff.errors import ItemError, RunStoppedError

T = TypeVar("T")

LONGEST_WAIT_S = 120
"""A server that asks for more has a quota to reset, and the run is better resumed later."""
OUTAGE_AFTER = 8
"""This many requests in a row that use up their attempts mean that the server is down."""
PAUSES = 10
"""Pauses in a row after which a server that still throttles is given up on. They double from a
quarter of the first wait, and so outlast the minute over which quotas are counted."""

_HISTORY_S = 60
"""The longest span over which the accepted rate is measured, since quotas are per minute."""
# These three were chosen on simulated token buckets and fixed and sliding windows.
_KEPT_SHARE = 0.88
"""Of the rate at which a call was throttled."""
_DOUBLING_S = 30
"""The time in which the rate doubles after a pause. A shorter one meets the limit too often."""
_FIRST_DOUBLING_S = 6
"""The same after the first burst, which says little about the limit."""
_WAKE_S = 0.1
"""How often a waiting call looks whether the run has stopped."""
_RESUME = "Finished work is kept: run the same command again later."


class PassingError(ItemError):
    """A fault that may be gone in a moment."""

    def __init__(self, message: str, retry_after_s: float = 0) -> None:
        super().__init__(message)
        self.retry_after_s = retry_after_s


class ThrottledError(PassingError):
    """The server asks for fewer requests. If that lasts, no other item would fare better."""


class AdaptiveRate:
    """Finds the rate that a server allows. Times are in seconds, on any one clock.

    There is no limit until a call is throttled. Then all calls pause, and go on a little slower,
    but no slower than the server lately accepted them. The rate rises with the cube of the time
    since, as in TCP's CUBIC: it stays near a limit that holds, and soon leaves one that was lifted.
    """

    def __init__(self) -> None:
        self.pauses = 0
        """Since the server last answered."""
        self._accepted: deque[float] = deque()
        self._per_s = math.inf
        self._least_per_s = 0.0
        self._doubling_s = _FIRST_DOUBLING_S
        self._sent_at = self._paused_at = self._resume_at = -math.inf

    def next_turn(self, now: float) -> float:
        if self.pauses > 1 and self._sent_at <= self._paused_at:  # These pauses are spacing enough.
            return self._resume_at
        return max(self._resume_at, self._sent_at + 1 / self._rate_at(now))

    def sent(self, now: float) -> None:
        self._sent_at = now
        self._accepted.append(now)
        while self._accepted[0] < now - _HISTORY_S:
            self._accepted.popleft()

    def hold(self, until: float) -> None:
        self._resume_at = max(self._resume_at, until)

    def throttled(self, sent_at: float, now: float, asked_s: float, first_wait_s: float) -> None:
        if sent_at > self._paused_at:  # Calls that were refused together make one pause.
            if self._per_s < math.inf:
                # After a quiet spell the rate has risen far above what is really sent.
                in_last_second = sum(at > sent_at - 1 for at in self._accepted)
                self._least_per_s = _KEPT_SHARE * min(self._rate_at(sent_at), in_last_second + 1)
                self._doubling_s = self._doubling_s if self.pauses else _DOUBLING_S
            self._paused_at = now
            self.pauses += 1
        if sent_at in self._accepted:
            self._accepted.remove(sent_at)
        backoff_s = first_wait_s * 2 ** (self.pauses - 3) if self.pauses < PAUSES else 0
        self.hold(now + max(asked_s, backoff_s))
        span_s = self._resume_at - min(self._accepted, default=now)
        accepted_per_s = max(len(self._accepted), 1) / min(max(span_s, first_wait_s), _HISTORY_S)
        self._per_s = max(accepted_per_s, self._least_per_s)

    def _rate_at(self, now: float) -> float:
        return self._per_s * (1 + (max(0, now - self._resume_at) / self._doubling_s) ** 3)


class RateLimiter:
    """Counts and spaces the calls to one server, for all the threads of a process.

    It admits `calls` in any `per_s` seconds, fewer if the server throttles, and `budget` in all.
    """

    def __init__(self, calls: int = 1, per_s: float = 0, *, budget: int | None = None) -> None:
        self.calls = 0
        self.stopped: str | None = None
        """Why no more calls are admitted."""
        self.unanswered = 0
        """Requests given up on since the server last answered one."""
        self._per_s = per_s
        self._budget = budget
        self._latest: deque[float] = deque([-math.inf] * calls, maxlen=calls)
        self._rate = AdaptiveRate()
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[type["RateLimiter"], tuple[()]]:
        """A worker's copy has no limits: the original admits each call before it is sent there."""
        return RateLimiter, ()

    @property
    def paced(self) -> bool:
        return self._per_s > 0

    def admit(self, delay_s: float = 0) -> float:
        """Wait for this call's turn, count it and give its time. May raise RunStoppedError."""
        earliest = time.monotonic() + delay_s
        while True:
            with self._lock:
                self._require_budget()
                now = time.monotonic()
                turn = max(earliest, self._latest[0] + self._per_s, self._rate.next_turn(now))
                if turn <= now:
                    self.calls += 1
                    self._latest.append(now)
                    self._rate.sent(now)
                    return now
            time.sleep(min(turn - now, _WAKE_S))

    def spend(self) -> None:
        """Count a call that waits for no turn, such as one line of a batch."""
        with self._lock:
            self._require_budget()
            self.calls += 1

    def refuse_if_stopped(self) -> None:
        raise_if_cancelled()
        if self.stopped:
            raise RunStoppedError(self.stopped)

    def stop(self, reason: str) -> None:
        with self._lock:
            self.stopped = self.stopped or reason

    def hold(self, seconds: float) -> None:
        """Admit no call for this long."""
        with self._lock:
            self._rate.hold(time.monotonic() + seconds)

    def throttled(self, sent_at: float, asked_s: float, first_wait_s: float) -> int:
        """Slow down. Gives the number of pauses since the server last answered."""
        with self._lock:
            self._rate.throttled(sent_at, time.monotonic(), asked_s, first_wait_s)
            return self._rate.pauses

    def answered(self) -> None:
        with self._lock:
            self.unanswered = self._rate.pauses = 0

    def gave_up(self) -> int:
        with self._lock:
            self.unanswered += 1
            return self.unanswered

    def _require_budget(self) -> None:
        if self._budget is not None and self.calls >= self._budget:
            self.stop(
                f"The budget of {self._budget} calls (--max-calls) is spent. "
                "The replies are kept: run the command again to go on."
            )
        self.refuse_if_stopped()


def with_retries(
    request: Callable[[], T], limiter: RateLimiter, *, attempts: int, first_wait_s: float
) -> T:
    """Make the request in its turn, and again after a PassingError, with waits that double.

    Being throttled uses up no attempt. Raises ItemError if this request cannot succeed, and
    RunStoppedError if no other would.
    """
    failures, delay_s = 0, 0.0
    while True:
        sent_at, delay_s = limiter.admit(delay_s), 0
        try:
            value = request()
        except PassingError as error:
            if (asked_s := error.retry_after_s) > LONGEST_WAIT_S:
                asks = f"It asks for a wait of {asked_s / 60:.0f} minutes."
                raise RunStoppedError(f"{error} {asks} {_RESUME}") from None
            if isinstance(error, ThrottledError):
                if limiter.throttled(sent_at, asked_s, first_wait_s) >= PAUSES:
                    raise RunStoppedError(f"{error} Slowing down did not help. {_RESUME}") from None
                continue
            if asked_s:
                limiter.hold(asked_s)
            if (failures := failures + 1) >= attempts:
                raise _given_up(error, limiter, attempts) from None
            # Up to half as much again, so that threads do not retry in step.
            delay_s = first_wait_s * 2 ** (failures - 1) * random.uniform(1, 1.5)
        except ItemError:
            limiter.answered()
            raise
        else:
            limiter.answered()
            return value


def _given_up(error: PassingError, limiter: RateLimiter, attempts: int) -> Exception:
    if limiter.gave_up() < OUTAGE_AFTER:
        return ItemError(f"{error} It was tried {attempts} times.")
    return RunStoppedError(
        f"{error} It keeps failing: {OUTAGE_AFTER} requests in a row went unanswered. {_RESUME}"
    )


def retry_after_s(headers: Mapping[str, str]) -> float:
    """The wait that a reply's headers ask for, or 0. Their names must be in lower case."""
    try:
        if milliseconds := headers.get("retry-after-ms"):
            return max(0, float(milliseconds) / 1000)
        after = headers.get("retry-after", "0")
        is_date = ":" in after
        return max(
            0, parsedate_to_datetime(after).timestamp() - time.time() if is_date else float(after)
        )
    except ValueError:
        return 0


def size_limit(megabytes: int) -> Callable[[Any], None]:
    """A response hook for httpx, or for the openai package's fork of it.

    It raises ItemError as soon as the body, once decompressed, has passed the limit.
    """

    def read(response: Any) -> None:
        chunks, size = [], 0
        for chunk in response.iter_bytes():
            if (size := size + len(chunk)) > megabytes * 1e6:
                raise ItemError(f"A reply was over the limit of {megabytes} MB.")
            chunks.append(chunk)
        response._content = b"".join(chunks)  # As Response.read does, which takes no limit.

    return read
