"""What is put to a model, what comes back, and what a back end must do in between."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

from pydantic import TypeAdapter, ValidationError

from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import Picture

Answer = TypeVar("Answer")

_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL | re.IGNORECASE)
_THINKING = re.compile(r"\A\s*<think>.*?</think>", re.DOTALL)


@dataclass(frozen=True)
class Chat:
    """A prompt that is answered in words, and as JSON if there is a schema."""

    prompt: str
    schema: Mapping[str, Any] | None
    usual_tokens: int
    """The length of a typical answer. It sets the token cap and a dry run's estimate."""


@dataclass(frozen=True)
class YesNo:
    """Questions for a local model. The reply is a JSON list of log-odds of yes, one for each."""

    questions: tuple[str, ...]


@dataclass(frozen=True)
class Question(Generic[Answer]):
    task: str
    """Such as "perception". It labels the stored reply."""
    wording: Chat | YesNo
    read: Callable[[str], Answer]
    """A reply's text as an answer. It raises ItemError if the text is not one."""


@dataclass(frozen=True)
class Reply:
    text: str
    served_model: str
    """What the back end said it ran, which can be more exact than what was asked for."""
    input_tokens: int | None = None
    output_tokens: int | None = None


@dataclass(frozen=True)
class Exchange:
    """What the cache holds: a reply, with all that is needed to publish it."""

    task: str
    model: str
    wording: Chat | YesNo
    images: tuple[str, ...]
    """Digests, in the order shown."""
    replicate: int
    reply: Reply


class Backend(Protocol):
    @property
    def name(self) -> str:
        """The model as `--vlm` would name it."""

    @property
    def threads(self) -> int: ...

    def identity(self, wording: Chat | YesNo) -> object:
        """The model, its revision and the generation settings: all else that shapes a reply."""

    def reply(self, wording: Chat | YesNo, pictures: Sequence[Picture], replicate: int) -> Reply:
        """A whole reply. Anything less raises ItemError."""

    def image_tokens(self, size: tuple[int, int]) -> int:
        """About how many tokens an image of this width and height costs."""


def object_schema(properties: Mapping[str, Any]) -> dict[str, Any]:
    """An object with exactly these keys, in the strict form that every provider accepts."""
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }


def read_json(shape: TypeAdapter[Answer], text: str) -> Answer:
    """Validate a reply. Servers that cannot enforce a schema often wrap it in a code fence."""
    text = _THINKING.sub("", text)
    blocks = _FENCED.findall(text)
    try:
        return shape.validate_json(blocks[0] if len(blocks) == 1 else text)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        fault = f"{where}: {first['msg']}" if where else "it is not the JSON that was asked for"
        raise unusable(fault.replace("Value error, ", ""), text) from None


def unusable(fault: str, text: str) -> ItemError:
    return ItemError(f"The reply is unusable ({fault}). It began: {text.strip()[:120]!r}")
