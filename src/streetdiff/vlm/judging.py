"""The two questions of `--judge`: what changed in a pair, and whether a marked spot did."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, Self, TypeAlias, get_args

import cv2
import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, model_validator

from streetdiff.engine.stage import Done, Failed, content_key
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Rgb, resize, size_of
from streetdiff.vlm.change import Pair
from streetdiff.vlm.client import Vlm, combined
from streetdiff.vlm.questions import Chat, Question, object_schema, read_json

SCALE = 1000
"""A box's edges are in thousandths of its image, as most models that draw boxes were trained."""
MARKED_SIDE_PX = 448
"""The longer side of a marked crop. Small things are enlarged, so that they get enough tokens."""

Finding: TypeAlias = Literal["changed", "unchanged", "not_visible"]
_Edge: TypeAlias = Annotated[float, Field(ge=0, le=SCALE)]
_EDGES = ("left", "top", "right", "bottom")
_TEXT, _INTEGER = {"type": "string"}, {"type": "integer"}
_IMAGE = {"type": "integer", "enum": [1, 2]}


class ListedChange(BaseModel):
    """A thing that only one of the two photographs has."""

    name: str
    image: Literal[1, 2]
    """The one that shows it."""
    left: _Edge
    top: _Edge
    right: _Edge
    bottom: _Edge
    confidence: Annotated[float, Field(ge=0, le=100)]

    @model_validator(mode="after")
    def _has_area(self) -> Self:
        if self.right <= self.left or self.bottom <= self.top:
            raise ValueError("its box is empty")
        return self

    @property
    def box(self) -> tuple[float, ...]:
        """Left, top, right and bottom, as shares of the image's width and height."""
        return tuple(getattr(self, edge) / SCALE for edge in _EDGES)


class Listing(BaseModel):
    comparable: bool
    """Whether the photographs show one place, and well enough to tell."""
    changes: list[ListedChange]


class Ruling(BaseModel):
    finding: Finding
    name: str
    image: int | None = None
    """The one that shows what `name` names."""


_LISTED = object_schema(
    {
        "name": _TEXT,
        "image": _IMAGE,
        **dict.fromkeys((*_EDGES, "confidence"), _INTEGER),
    }
)
_LISTING = object_schema(
    {
        "evidence": _TEXT,
        "comparable": {"type": "boolean"},
        "changes": {"type": "array", "items": _LISTED},
    }
)
_LISTING_FORM = (
    'Reply with one JSON object: {"evidence": "<how the viewpoint moved, in one sentence>", '
    '"comparable": <true or false>, "changes": [{"name": "<a short noun phrase>", "image": <1 or '
    '2, the one that shows it>, "left": <n>, "top": <n>, "right": <n>, "bottom": <n>, '
    '"confidence": <0 to 100>}]}. The edges of a box run from 0, at the left or top of that image, '
    f"to {SCALE} at its right or bottom. The list may be empty."
)
_RULING = object_schema(
    {
        "evidence": _TEXT,
        "finding": {"type": "string", "enum": list(get_args(Finding))},
        "name": _TEXT,
        "image": _IMAGE,
    }
)
_RULING_FORM = (
    'Reply with one JSON object: {"evidence": "<what each box holds, in one sentence>", "finding": '
    '"<changed, unchanged or not_visible>", "name": "<a short noun phrase for what changed, or an '
    'empty string>", "image": <1 or 2, the one that shows what you named>}.'
)


@dataclass(frozen=True)
class Marked:
    """A spot of a photograph, in a red box, with as much again of its surroundings on each side."""

    source: Picture
    box: tuple[int, int, int, int]
    """Left, top, right and bottom, in the photograph's pixels."""

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def digest(self) -> str:
        return content_key("marked", self.source.digest, self.box, MARKED_SIDE_PX)

    def load(self) -> Rgb:
        photograph, corners = self.source.load(), np.reshape(self.box, (2, 2))
        margin = max(np.ptp(corners, axis=0).max(), max(photograph.shape) // 16)
        around = corners + np.array([[-margin], [margin]])
        (left, top), (right, bottom) = around.clip(0, size_of(photograph))
        scale = MARKED_SIDE_PX / max(right - left, bottom - top)
        size = max(1, round(scale * (right - left))), max(1, round(scale * (bottom - top)))
        pixels = resize(photograph[top:bottom, left:right], size)
        start, end = ((corners - (left, top)) * scale).round().astype(int).tolist()
        cv2.rectangle(pixels, start, end, (255, 0, 0), 2)
        return pixels


def list_changes(
    vlm: Vlm, pairs: Iterable[Pair], phrases: Sequence[str] = ()
) -> Iterator[Done[Pair, Listing] | Failed[Pair]]:
    """Stream what changed in each (before, after), as `Vlm.ask` does."""
    words = _words(vlm, vlm.instrument.prompts.judge_pair, phrases, _LISTING_FORM)
    question = Question(
        "judge", Chat(words, _LISTING, 250), partial(read_json, TypeAdapter(Listing))
    )
    return combined(vlm.ask([question], pairs, title="Judging pairs", batch=True), lambda one: one)


def rule_on(
    vlm: Vlm, spots: Iterable[Pair], phrases: Sequence[str] = ()
) -> Iterator[Done[Pair, Ruling] | Failed[Pair]]:
    """Stream a ruling on each spot, given as it is `Marked` before and after."""
    words = _words(vlm, vlm.instrument.prompts.judge_spot, phrases, _RULING_FORM)
    question = Question("ruling", Chat(words, _RULING, 70), partial(read_json, TypeAdapter(Ruling)))
    return combined(vlm.ask([question], spots, title="Judging spots", batch=True), lambda one: one)


def _words(vlm: Vlm, task: str, phrases: Sequence[str], form: str) -> str:
    blocks = [task, vlm.instrument.prompts.judge_counts]
    if phrases:
        listed = json.dumps(list(phrases), ensure_ascii=False)
        blocks.append(f"Count only changes to things that one of these phrases names: {listed}")
    return "\n\n".join([*blocks, form])
