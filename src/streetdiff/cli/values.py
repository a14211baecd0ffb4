"""Values that are typed otherwise than Python gives them."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import typer

from streetdiff.errors import InputError

if TYPE_CHECKING:
    from streetdiff.vlm.settings import VlmSettings


def _text(typed: str) -> str:
    return typed


def _size(typed: str) -> tuple[int, int]:
    if not (sides := re.fullmatch(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*", typed)):
        raise InputError(f"--size {typed}: write width and height as 640x480.")
    return int(sides[1]), int(sides[2])


def _temperature(typed: str) -> float | Literal["none"]:
    try:
        return "none" if typed.lower() == "none" else float(typed)
    except ValueError:
        raise InputError(f"--temperature {typed}: write a number such as 0.7, or none.") from None


def _request_fields(typed: list[str]) -> dict[str, Any]:
    return dict(map(_request_field, typed))


def _request_field(text: str) -> tuple[str, Any]:
    """A bare word is taken as a string, since shells strip quotes."""
    name, equals, value = (part.strip() for part in text.partition("="))
    if not (name and equals):
        raise InputError("--vlm-field takes NAME=VALUE, such as top_k=1.")
    try:
        return name, json.loads(value.lower() if value in {"True", "False"} else value)
    except ValueError:
        if value.startswith(("{", "[", '"')):
            raise InputError(f"--vlm-field {name}: the value is not valid JSON.") from None
        return name, value


def _headers(typed: list[str]) -> dict[str, str]:
    named = [text.partition("=") for text in typed]
    if not all(header for _, _, header in named):
        raise InputError("Write --column as NAME=HEADER, such as standpoint=site_no.")
    return {name.strip(): header for name, _, header in named}


def _rated(typed: list[str]) -> dict[str, str]:
    named = [text.rpartition("=") for text in typed]
    if not all(column and dimension for column, _, dimension in named):
        raise typer.BadParameter("write COLUMN=DIMENSION, as in q1=safe.", param_hint="--rated")
    return {column: dimension for column, _, dimension in named}


def _named_folders(typed: list[str]) -> list[tuple[str | None, str]]:
    return [*map(_named, typed)]


def _named(text: str) -> tuple[str | None, str]:
    """A path may have a sign of equality too, as in runs/lr=0.1."""
    name, _, rest = text.partition("=")
    is_path = Path(text).exists() or Path(text.rpartition(":")[0] or text).exists()
    return (name, rest) if name and rest and not is_path else (None, text)


PARSERS: dict[str, Callable[[Any], Any]] = {
    "area": _text,
    "size": _size,
    "temperature": _temperature,
    "extra": _request_fields,
    "columns": _headers,
    "rated": _rated,
    "predictions": _named_folders,
}
"""By the name of a parameter or field. The flag has the type of the parser's `typed`."""


def settings_of(kind: type, fields: dict[str, Any]) -> object:
    """One value of a class of settings, or one for each model if its flag can be repeated."""
    if not isinstance(models := fields.get("model"), list):
        return kind(**fields)
    several = [kind(**fields | {"model": model}) for model in models]
    return _with_own_urls(several) if "url" in fields else several


def _with_own_urls(models: "Sequence[VlmSettings]") -> "list[VlmSettings]":
    """Among several models, --vlm-url is for those that have no address without it, if any."""
    from streetdiff.vlm.providers import PROVIDERS

    if len(models) == 1:
        return list(models)
    served = [one for one in models if one.model.partition(":")[0] not in ("local", "none")]
    bare = [one for one in served if one.model.partition(":")[0].lower() not in PROVIDERS]
    return [one if one in (bare or served) else replace(one, url=None) for one in models]


def with_named_models(arguments: dict[str, Any], *, detector_leads: bool) -> dict[str, Any]:
    """For `evaluate`, whose baseline is the first --detector or --predictions that was typed."""
    from streetdiff.learn.bench import model_names

    folders, given = arguments.get("predictions", []), arguments["detector"]
    detectors = given if isinstance(given, list) else []
    models = [_named(one.model) for one in detectors]
    names = iter(model_names([*folders, *models]))
    saved = {next(names): folder for _, folder in folders}
    run = {
        next(names): replace(settings, model=model)
        for settings, (_, model) in zip(detectors, models, strict=True)
    }
    baseline = next(iter(run)) if detector_leads else None
    return arguments | {"predictions": saved, "detector": run or given, "baseline": baseline}
