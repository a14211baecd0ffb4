"""What is put to a model, what comes back, and what a back end must do in between."""

import base64
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import cv2
from PIL import Image
from pydantic import TypeAdapter, ValidationError

from streetdiff.engine.stage import content_key
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import PhotoFile, Picture, as_rgb, reading
from streetdiff.imagery.pixels import Rgb, encode, shrink_to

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


LONGEST_SIDE = 1024
"""Above Street View's 640 pixels, and about what hosted models keep of a larger image."""

_PLAIN_JPEG_SEGMENTS = {"APP0"}
"""The JFIF header. Any other segment may hold a rotation, a colour profile or a position."""


def shown(picture: Picture) -> Rgb:
    return shrink_to(picture.load(), LONGEST_SIDE)


@dataclass(frozen=True)
class AsJpeg:
    """A picture that reaches the model as a JPEG of this quality, with no resampling after."""

    source: Picture
    quality: int

    @property
    def name(self) -> str:
        return f"{self.source.name} at JPEG quality {self.quality}"

    @property
    def digest(self) -> str:
        return content_key("jpeg", self.source.digest, self.quality, LONGEST_SIDE)

    def encoded(self) -> bytes:
        return encode(shown(self.source), "JPEG", quality=self.quality)

    def load(self) -> Rgb:
        return as_rgb(Image.open(io.BytesIO(self.encoded())))


def data_url(picture: Picture) -> str:
    """Exactly the pixels of `shown(picture)`. Compressing them again would move the scores."""
    if isinstance(picture, AsJpeg):
        kind, content = "jpeg", picture.encoded()
    elif isinstance(picture, PhotoFile) and _is_plain_jpeg(picture):
        kind, content = "jpeg", picture.path.read_bytes()
    else:  # OpenCV's PNG writer is several times faster than Pillow's.
        _, png = cv2.imencode(".png", cv2.cvtColor(shown(picture), cv2.COLOR_RGB2BGR))
        kind, content = "png", png.tobytes()
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _is_plain_jpeg(photo: PhotoFile) -> bool:
    """Whether the file can go as it is, at a tenth of the size of a PNG."""
    with reading(photo.path), Image.open(photo.path) as image:
        if image.format != "JPEG" or image.mode != "RGB" or max(image.size) > LONGEST_SIDE:
            return False
        image.load()  # Half a JPEG must fail here, not be paid for.
        return {segment for segment, _ in getattr(image, "applist", ())} <= _PLAIN_JPEG_SEGMENTS
