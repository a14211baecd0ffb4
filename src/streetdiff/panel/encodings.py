"""Users' files as text, in the encoding that the running command was given."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from pathlib import Path
from typing import ParamSpec, TypeVar

from streetdiff.engine.progress import warn
from streetdiff.errors import InputError

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class _Command:
    encoding: str | None = None
    said: set[str] = field(default_factory=set)


_command: ContextVar[_Command | None] = ContextVar("command", default=None)


@contextmanager
def text_encoding(encoding: str | None) -> Iterator[None]:
    """Within the block, files are read in `encoding`. None keeps that of any block around it."""
    try:
        "".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(
            f"--encoding {encoding}: there is no such encoding. Try cp1251, gbk or shift_jis."
        ) from None
    outer = _command.get() or _Command()
    token = _command.set(_Command(encoding or outer.encoding, outer.said))
    try:
        yield
    finally:
        _command.reset(token)


def reads_tables(function: Callable[P, T]) -> Callable[P, T]:
    """Apply a function's keyword argument `encoding` to every table that it reads."""

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        with text_encoding(str(kwargs.get("encoding") or "") or None):
            return function(*args, **kwargs)

    return run


def given_encoding() -> str | None:
    return (_command.get() or _Command()).encoding


def warn_once(message: str, about: str | None = None) -> None:
    """A command may read one table several times. It says one message `about` each thing."""
    said = (_command.get() or _Command()).said
    if (about or message) not in said:
        said.add(about or message)
        warn(message)


def decoded(path: Path, content: bytes) -> str:
    """By its byte order mark, or else in the given encoding, UTF-8 or Windows-1252."""
    from bs4.dammit import UnicodeDammit  # --help imports this module, and must start at once.

    given = (_command.get() or _Command()).encoding
    text = UnicodeDammit(content, user_encodings=[given or "utf-8", "utf-8", "windows-1252"])
    taken = text.original_encoding or "utf-8"
    if not taken.startswith("utf") and taken != text.find_codec(given or ""):
        warn_once(
            f"{path} is not {given or 'Unicode'}, so it was read as {taken}. If its text looks "
            "garbled, name its encoding with --encoding, such as cp1251, gbk or shift_jis."
        )
    return text.unicode_markup or ""
