"""What is put to a model, how its answer is read, and the key that its reply is stored under.

A key is a digest of the model, its settings, the exact words and the pictures' content. Replies may
have been paid for, so nothing that enters a key may change.
"""

import base64
import io
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

import cv2
import numpy as np
from PIL import Image
from pydantic import BaseModel, TypeAdapter, ValidationError

from streetdiff.engine.stage import content_key
from streetdiff.engine.store import Store
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import InMemory, PhotoFile, Picture, as_rgb, reading
from streetdiff.imagery.pixels import Rgb, encode, shrink_to

Answer = TypeVar("Answer")

_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL | re.IGNORECASE)
_END_OF_THINKING = re.compile(r"(</|\[/|◁/)(think|thinking|thought|reasoning)[>\]▷]", re.IGNORECASE)
_OBJECT_START = re.compile(r'\{\s*"')
_MOST_OBJECTS = 1000
"""That are tried in one reply. A model that writes more has lost its way."""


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


def object_schema(properties: Mapping[str, Any]) -> dict[str, Any]:
    """An object with exactly these keys, in the strict form that every provider accepts."""
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }


def after_thinking(text: str) -> str:
    """Some chat templates open the thinking themselves, so only its end is looked for."""
    ends = [tag.end() for tag in _END_OF_THINKING.finditer(text)]
    answer = text[ends[-1] :] if ends else text
    if answer.lstrip().startswith(("<think>", "<thinking>")):
        raise unusable("its thinking never ends", text)
    return answer


def read_json(shape: TypeAdapter[Answer], text: str) -> Answer:
    """Validate a reply. Where no schema is enforced it may have thinking, prose or a code fence."""
    spans = list(_json_objects(text))
    if not (spans and text[slice(*spans[0])] == text.strip()):
        text = _final_json(after_thinking(text))
    try:
        return shape.validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        fault = f"{where}: {first['msg']}" if where else "it is not the JSON that was asked for"
        raise unusable(fault.replace("Value error, ", ""), text) from None


def _final_json(text: str) -> str:
    """Of several objects, the others are drafts if the last one ends the reply."""
    if spans := list(_json_objects(text)):
        start, end = spans[-1]
        rest = text[end:].strip("` \r\n")
        if not rest or (len(spans) == 1 and not _OBJECT_START.search(rest)):
            return text[start:end]
    blocks = _FENCED.findall(text)
    return blocks[0] if len(blocks) == 1 else text


def _json_objects(text: str) -> Iterator[tuple[int, int]]:
    """Where each outermost object starts and ends."""
    decoder, position = json.JSONDecoder(), 0
    for _ in range(_MOST_OBJECTS):
        if not (opening := _OBJECT_START.search(text, position)):
            return
        try:
            _, position = decoder.raw_decode(text, opening.start())
            yield opening.start(), position
        except json.JSONDecodeError as error:  # What lies within a broken object is no answer.
            position = max(error.pos, opening.end())
        except RecursionError:
            return


def unusable(fault: str, text: str) -> ItemError:
    return ItemError(f"The reply is unusable ({fault}). It began: {text.strip()[:120]!r}")


# Pictures as a model gets them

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


# Requests, their keys and the stored replies

NOT_ASKED = "not asked"
"""The cause of a failure that is no fault of its item: the run has stopped, or is a dry one."""

_STORED = TypeAdapter(tuple[Exchange])


class Model(Protocol):
    def identity(self, wording: Chat | YesNo) -> object:
        """The model, its revision and the generation settings: all else that shapes a reply."""


def fingerprint(model: Model, *wordings: Chat | YesNo) -> str:
    """Names an instrument: a model, its settings and the exact words put to it."""
    asked = [
        (model.identity(one), (one.prompt, one.schema) if isinstance(one, Chat) else one)
        for one in wordings
    ]
    return content_key(asked, LONGEST_SIDE)[:16]


def reply_key(instrument: str, images: Sequence[str], replicate: int) -> str:
    return content_key(instrument, images, replicate)


@dataclass(frozen=True)
class Request:
    question: Question[Any]
    pictures: tuple[Picture, ...]
    replicate: int = 0
    ticket: tuple[int, int] = (0, 0)
    """Which subject and which of its questions, since replies arrive in any order."""

    @property
    def digests(self) -> tuple[str, ...]:
        return tuple(picture.digest for picture in self.pictures)

    @property
    def chat(self) -> Chat:
        assert isinstance(self.question.wording, Chat), "only a local model is asked yes or no"
        return self.question.wording

    def answered(self, model_name: str, reply: Reply) -> Exchange:
        """Only a reply that reads as an answer is stored. Any other raises ItemError."""
        question = self.question
        question.read(reply.text)
        return Exchange(
            question.task, model_name, question.wording, self.digests, self.replicate, reply
        )


def store_exchange(store: Store, key: str, exchange: Exchange) -> None:
    store.put(key, _STORED.dump_json((exchange,)).decode())


def stored_exchange(store: Store, key: str) -> Exchange | None:
    return _as_exchange(store.get(key))


def all_exchanges(store: Store) -> Iterator[Exchange]:
    return filter(None, map(_as_exchange, store.values()))


def bought_from(model: Model, store: Store) -> Iterator[Exchange]:
    """The stored replies of a served model with exactly these settings. It reads them all."""
    for exchange in all_exchanges(store):
        if isinstance(exchange.wording, Chat):
            instrument = fingerprint(model, exchange.wording)
            if store.get(reply_key(instrument, exchange.images, exchange.replicate)):
                yield exchange


def _as_exchange(text: str | None) -> Exchange | None:
    """None for a garbled value, and for the store's notes on models and batches."""
    try:
        return _STORED.validate_json(text)[0] if text else None
    except ValidationError:
        return None


# Probes: plain coloured cards, which show whether a model sees an image, and tells two apart

BLIND = "Shown a plain"
"""How the cause of a failure starts if the model did answer, and wrongly."""

_COLOURS = {
    "red": (220, 20, 20),
    "green": (20, 170, 20),
    "blue": (20, 20, 220),
    "yellow": (250, 230, 20),
}
_TRIALS = (("blue", "yellow"), ("green", "red"))
"""Neither follows the order of the list in the prompt, which is what a blind model would guess."""
_SIDE = 256
"""The same for all, because it is images of equal size that some servers merge."""

_COLOUR = {"type": "string", "enum": list(_COLOURS)}
_TWO_IMAGES = Chat(
    f"Each of the two images is one plain colour: {', '.join(_COLOURS)}. Name them. Reply with "
    'one JSON object: {"first": "<colour of image 1>", "second": "<colour of image 2>"}.',
    object_schema({"first": _COLOUR, "second": _COLOUR}),
    usual_tokens=15,
)


class _Seen(BaseModel):
    first: str
    second: str


_SEEN = TypeAdapter(_Seen)


def one_image_probes(like: Chat) -> list[Request]:
    """Two cards, one at a time. A model that is blind gives both the same colour, or none.

    They ask no more of the model than `like` does: JSON only if it does, and the same token cap.
    """
    form = 'one JSON object: {"colour": "<the colour>"}' if like.schema else "one word"
    # No colours are listed, because a small model that does see may repeat the first of a list.
    chat = Chat(
        f"This image is one plain colour. What colour is it? Reply with {form}.",
        like.schema and object_schema({"colour": _COLOUR}),
        like.usual_tokens,
    )
    return [
        Request(Question("probe", chat, partial(_expect_one, colour)), (_card(colour),))
        for colour, _ in _TRIALS
    ]


def two_image_probes() -> list[Request]:
    return [
        Request(Question("probe", _TWO_IMAGES, partial(_expect_two, pair)), (*map(_card, pair),))
        for pair in _TRIALS
    ]


def _expect_one(colour: str, text: str) -> None:
    answer = after_thinking(text).strip()
    if re.findall(rf"\b({'|'.join(_COLOURS)})\b", answer.lower())[-1:] != [colour]:
        raise ItemError(f"{BLIND} {colour} image, it said {answer[:120]!r}.")


def _expect_two(colours: tuple[str, str], text: str) -> None:
    seen = read_json(_SEEN, text)
    if (seen.first.strip().lower(), seen.second.strip().lower()) != colours:
        raise ItemError(
            f"Shown {' then '.join(colours)}, it saw {seen.first!r} then {seen.second!r}. "
            "Some servers merge two images of equal size, or drop one."
        )


def _card(colour: str) -> InMemory:
    return InMemory(np.full((_SIDE, _SIDE, 3), _COLOURS[colour], np.uint8), f"{colour} card")
