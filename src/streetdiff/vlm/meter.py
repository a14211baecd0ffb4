"""The gate that every call passes: it counts them, spaces them, and shuts when the run stops."""

import threading
import time

from streetdiff.errors import ItemError

NOT_ASKED = "not asked"
"""The cause of a failure that is no fault of its item: the run has stopped, or is a dry one."""


class RateLimiter:
    """Shared by the threads of one process."""

    def __init__(self, max_calls: int | None, calls_per_minute: float | None) -> None:
        self.calls = 0
        self.stopped: str | None = None
        self.unanswered = 0
        """Requests given up on since the server last answered one."""
        self._max_calls = max_calls
        self._calls_per_minute = calls_per_minute
        self._next_call_at = 0.0
        self._changed = threading.Condition()

    def __reduce__(self) -> tuple[type["RateLimiter"], tuple[None, None]]:
        """A worker's copy has no limits: the original admits each call before it is sent there."""
        return RateLimiter, (None, None)

    @property
    def paced(self) -> bool:
        return self._calls_per_minute is not None

    def admit(self, delay_s: float = 0) -> None:
        """Wait for this call's turn, and count it. Raises ItemError if the run has stopped."""
        earliest = time.monotonic() + delay_s
        with self._changed:
            while not self.stopped:
                wait_s = max(earliest, self._next_call_at) - time.monotonic()
                if self.calls == self._max_calls:
                    self.stop(
                        f"The budget of {self._max_calls} calls (--max-calls) is spent. "
                        "The replies are kept: run the command again to go on."
                    )
                elif wait_s > 0:
                    self._changed.wait(wait_s)
                else:
                    self.calls += 1
                    if self._calls_per_minute:
                        self.hold(60 / self._calls_per_minute)
                    return
        raise ItemError(NOT_ASKED)

    def refuse_if_stopped(self) -> None:
        """Spares the pictures that remain from being drawn and encoded for nothing."""
        if self.stopped:
            raise ItemError(NOT_ASKED)

    def hold(self, seconds: float) -> None:
        """Admit no call for this long."""
        with self._changed:
            self._next_call_at = max(self._next_call_at, time.monotonic() + seconds)

    def stop(self, reason: str) -> None:
        with self._changed:
            self.stopped = self.stopped or reason
            self._changed.notify_all()

    def note_answer(self, *, received: bool) -> None:
        with self._changed:
            self.unanswered = 0 if received else self.unanswered + 1
