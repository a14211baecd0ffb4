"""An instrument file: the prompts, the dimensions and the generation settings."""

import json
import os
import re
import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StringConstraints,
    ValidationError,
    field_validator,
)

from streetdiff.errors import InputError
from streetdiff.vlm.questions import Chat
from streetdiff.vlm.settings import VlmSettings

FORMAT = 1
BUILT_IN = files("streetdiff.vlm") / "prompts" / "street.toml"

_TAKEN_NAMES = frozenset(
    "change_point city date heading id instrument lat lon panorama_id path standpoint view".split()  # noqa: SIM905
)
"""The other columns of a scores table."""
_NAME = re.compile(r"[a-z][a-z0-9_]*")

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


_Temperature = Annotated[float, Field(ge=0, le=2)]
_OWN_FIELDS = {
    **dict.fromkeys(("model", "messages", "stream"), "cannot be set"),
    **dict.fromkeys(("temperature", "reasoning_effort"), "has a setting of its own"),
}


def _unless_none(value: Any) -> Any:
    """TOML has no null."""
    return None if str(value).lower() == "none" else value


def _fault(message: str) -> str:
    return message.lower().removeprefix("value error, ")


class Generation(_Section):
    temperature: Annotated[_Temperature | None, BeforeValidator(_unless_none)]
    json_scores: bool
    max_tokens: int | None = Field(default=None, gt=0)
    reasoning_effort: Text | None = None
    extra: dict[str, JsonValue] = {}
    """Further fields of the request. None takes away one that would be sent."""

    @field_validator("extra")
    @classmethod
    def _can_be_sent(cls, extra: dict[str, JsonValue]) -> dict[str, JsonValue]:
        json.dumps(extra, allow_nan=False)
        if own := [name for name in extra if name in _OWN_FIELDS]:
            raise ValueError(f"{own[0]} {_OWN_FIELDS[own[0]]}")
        return extra

    def with_options(self, settings: VlmSettings) -> "Generation":
        """Options win over the instrument file."""
        given = {"temperature": settings.temperature, "reasoning_effort": settings.reasoning_effort}
        table = self.model_dump() | {k: v for k, v in given.items() if v is not None}
        try:
            return Generation.model_validate(table | {"extra": self.extra | dict(settings.extra)})
        except ValidationError as error:
            first = error.errors()[0]
            flag = str(first["loc"][0]).replace("_", "-").replace("extra", "vlm-field")
            raise InputError(f"--{flag} is unusable ({_fault(first['msg'])}).") from None

    def cap(self, chat: Chat) -> int:
        """Room for a wordy answer, yet within the 4,096-token context of a small server."""
        return self.max_tokens or 256 + 3 * chat.usual_tokens


class Dimension(_Section):
    question: Text
    at_0: Text
    at_5: Text
    at_10: Text
    local_high: tuple[Text, ...] = ()
    """Yes-or-no questions for a local model, where yes means a high score."""
    local_low: tuple[Text, ...] = ()

    @property
    def local_questions(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Those for a high score and those for a low one. Without any, the end anchors serve."""
        if self.local_high or self.local_low:
            return self.local_high, self.local_low
        high, low = (f"Does this fit the street: {end}?" for end in (self.at_10, self.at_0))
        return (high,), (low,)


class Blocks(_Section):
    artefacts: Text
    artefacts_local: Text
    threshold: Text


class Prompts(_Section):
    perception: Text
    perception_single: Text
    change: Text
    object_captions: Text
    vegetation_captions: Text
    crop_name: Text
    crop_shows: Text
    crop_shows_local: Text
    judge_pair: Text
    judge_spot: Text
    judge_counts: Text


class Instrument(_Section):
    format: int
    name: Text
    version: int | Text
    generation: Generation
    blocks: Blocks
    prompts: Prompts
    dimensions: dict[str, Dimension] = Field(min_length=1)


@cache
def built_in() -> Instrument:
    return Instrument.model_validate(_built_in_table())


def load_instrument(path: str | os.PathLike[str] | None) -> Instrument:
    """The built-in instrument, with whatever the file gives laid over it.

    A file that has dimensions has only those. One named like a built-in dimension starts from it.
    """
    if path is None:
        return built_in()
    path = Path(path)
    if not (given := _read_toml(path)):
        raise InputError(f"{path} sets nothing. `streetdiff instrument` writes a file to edit.")
    if given.get("format", FORMAT) != FORMAT:
        raise InputError(f"{path} has format {given['format']}. This release reads {FORMAT}.")
    base: dict[str, Any] = _built_in_table() | {"name": path.stem, "version": 1}
    if isinstance(dimensions := given.get("dimensions"), dict):
        base["dimensions"] = {name: base["dimensions"].get(name, {}) for name in dimensions}
    try:
        instrument = Instrument.model_validate(_overlay(base, given))
    except ValidationError as error:
        first = error.errors()[0]
        faults = {"missing": "is missing", "extra_forbidden": "is not a known setting"}
        fault = faults.get(first["type"], f"is unusable ({_fault(first['msg'])})")
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))} {fault}.") from None
    for name in instrument.dimensions:
        if name in _TAKEN_NAMES or not _NAME.fullmatch(name):
            raise InputError(
                f"{path}: a dimension cannot be called {name!r}. Use lower-case letters, digits "
                f"and _, and none of {', '.join(sorted(_TAKEN_NAMES))}."
            )
    if "{words}" not in instrument.prompts.crop_shows_local:
        raise InputError(f"{path}: prompts.crop_shows_local must contain {{words}}.")
    return instrument


def _built_in_table() -> dict[str, Any]:
    return tomllib.loads(BUILT_IN.read_text(encoding="utf-8"))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None


def _overlay(base: Any, given: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(given, dict)):
        return given
    return base | {key: _overlay(base.get(key), value) for key, value in given.items()}
