"""Groups of options that reach a command as one settings value."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias

Command: TypeAlias = Callable[..., None]


def option_group(parameter: str, build: Callable[..., object]) -> Callable[[Command], Command]:
    """A decorator that replaces a command's `parameter` with the options that `build` takes."""
    options = inspect.signature(build).parameters

    def decorate(command: Command) -> Command:
        @wraps(command)
        def expanded(**arguments: Any) -> None:
            settings = build(**{name: arguments.pop(name) for name in options})
            command(**{parameter: settings}, **arguments)

        own = [p for p in inspect.signature(command).parameters.values() if p.name != parameter]
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in (*own, *options.values())]
        expanded.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        expanded.__annotations__ = {p.name: p.annotation for p in parameters}
        return expanded

    return decorate
