"""Messages, progress bars and the timing of steps.

Messages go to the `streetdiff` logger. Until a program sets up logging of its own they are printed
on standard error, as the bars are. A level above INFO hides the bars too.
"""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")

LOG_INTERVAL_S = 30
"""A log file cannot redraw a bar, so it gets a line this often."""

logger = logging.getLogger("streetdiff")

_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_hidden = ContextVar("hidden", default=False)
_seconds: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)


class _Fallback(logging.Handler):
    """Prints above any bar, unless some other handler will show the message."""

    def emit(self, record: logging.LogRecord) -> None:
        others = [*logger.handlers, *(logging.root.handlers if logger.propagate else ())]
        if others == [self]:
            _console.print(record.getMessage())


logger.addHandler(_Fallback())
if logger.level == logging.NOTSET:
    logger.setLevel(logging.INFO)


def notice(message: str) -> None:
    """Say what is being done. --quiet hides it."""
    logger.info(message)


def warn(message: str) -> None:
    """Say what may make a result other than the user expects. --quiet still shows it."""
    logger.warning(message)


@contextmanager
def on_standard_error(*, quiet: bool) -> Iterator[None]:
    """For the command line, which prints its messages whatever a library did to the root logger."""
    level, propagate = logger.level, logger.propagate
    logger.setLevel(logging.WARNING if quiet else logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.propagate = propagate


@contextmanager
def stopwatch() -> Iterator[dict[str, float]]:
    """The seconds that each `timed` step takes within the block."""
    seconds: dict[str, float] = {}
    token = _seconds.set(seconds)
    try:
        yield seconds
    finally:
        _seconds.reset(token)


@contextmanager
def timed(step: str) -> Iterator[None]:
    """A step's time leaves out that of the steps within it."""
    seconds = _seconds.get()
    if seconds is None:
        yield
        return
    start = time.perf_counter() - sum(seconds.values())
    yield
    seconds[step] = seconds.get(step, 0) + time.perf_counter() - sum(seconds.values()) - start


@contextmanager
def without_bars() -> Iterator[None]:
    """For the work on one item, whose own steps would each leave a bar behind."""
    token = _hidden.set(True)
    try:
        yield
    finally:
        _hidden.reset(token)


def track(items: Iterable[T], title: str, total: int | None) -> Iterator[T]:
    """Yield `items` under a bar that shows the time left."""
    if _hidden.get() or not logger.isEnabledFor(logging.INFO) or (total is not None and total < 2):
        yield from items
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
    )
    bar = Progress(*columns, console=_console, redirect_stdout=False, speed_estimate_period=300)
    with bar:
        task = bar.add_task(title, total=total)
        logged_at = time.monotonic()
        for item in items:
            yield item
            bar.advance(task)
            if not _console.is_terminal and time.monotonic() - logged_at > LOG_INTERVAL_S:
                _console.print(bar.get_renderable())
                logged_at = time.monotonic()
