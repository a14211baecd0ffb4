"""The test that a model must pass before it is asked about pairs."""

import numpy as np
from pydantic import BaseModel, TypeAdapter

from streetdiff.engine.stage import Failed
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.imagery.pictures import InMemory
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.questions import Chat, Question, object_schema, read_json

_COLOURS = {
    "red": (220, 20, 20),
    "green": (20, 170, 20),
    "blue": (20, 20, 220),
    "yellow": (250, 230, 20),
}
_TRIALS = (("blue", "yellow"), ("green", "red"))
"""Neither follows the order of the list in the prompt, which is what a blind model would guess."""
_SIDE = 256
"""The same for both, because it is images of equal size that some servers merge."""

_COLOUR = {"type": "string", "enum": list(_COLOURS)}
_CHAT = Chat(
    f"Each of the two images is one plain colour: {', '.join(_COLOURS)}. Name them. Reply with "
    'one JSON object: {"first": "<colour of image 1>", "second": "<colour of image 2>"}.',
    object_schema({"first": _COLOUR, "second": _COLOUR}),
    usual_tokens=15,
)


class _Seen(BaseModel):
    first: str
    second: str


_SEEN = TypeAdapter(_Seen)


def require_two_images(vlm: Vlm) -> None:
    """Raise InputError, with the reason, unless the model tells two images apart and in order.

    It takes two small calls. A pass is cached, and a failure is not.
    """
    if not vlm.compares_images:
        raise InputError(
            f"{vlm.name} cannot compare two photographs: a local model is shown one image at a "
            "time. Name a served model with --vlm, such as openai:gpt-4o."
        )
    if vlm.settings.offline:
        return
    for colours in _TRIALS:
        question = Question("probe", _CHAT, _Expecting(colours))
        for outcome in list(vlm.ask([question], [tuple(map(_card, colours))], title="Probing")):
            if isinstance(outcome, Failed) and vlm.meter.unanswered:
                raise RunStoppedError(outcome.cause)
            if isinstance(outcome, Failed):
                raise InputError(
                    f"{vlm.name} cannot be asked about pairs, because it failed to tell two "
                    f"images apart. {outcome.cause} Try another model or server."
                )


class _Expecting:
    def __init__(self, colours: tuple[str, str]) -> None:
        self._colours = colours

    def __call__(self, text: str) -> None:
        seen = read_json(_SEEN, text)
        if (seen.first.strip().lower(), seen.second.strip().lower()) != self._colours:
            raise ItemError(
                f"Shown {' then '.join(self._colours)}, it saw {seen.first!r} then "
                f"{seen.second!r}. Some servers merge two images of equal size, or drop one."
            )


def _card(colour: str) -> InMemory:
    return InMemory(np.full((_SIDE, _SIDE, 3), _COLOURS[colour], np.uint8), f"{colour} card")
