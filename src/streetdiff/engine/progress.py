"""Notices and progress bars. They go to standard error, which leaves standard output to results."""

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

_console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
_hidden = ContextVar("hidden", default=False)


def notice(message: str) -> None:
    _console.print(message)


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
    if _hidden.get() or (total is not None and total < 2):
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
