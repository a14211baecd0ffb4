"""Plain coloured cards, which show whether a model sees an image, and tells two apart."""

import re
from functools import partial

import numpy as np
from pydantic import BaseModel, TypeAdapter

from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import InMemory
from streetdiff.vlm.questions import (
    Chat,
    Question,
    Request,
    after_thinking,
    object_schema,
    read_json,
)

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
