"""The paired question: has the street changed between two photographs?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias, TypeVar, get_args

from pydantic import BaseModel, TypeAdapter

from streetdiff.engine.stage import Done, Failed
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.asking import Vlm, combined
from streetdiff.vlm.probe import require_two_images
from streetdiff.vlm.questions import Chat, Question, object_schema, read_json

ChangePrompt: TypeAlias = Literal["task", "artefacts", "threshold"]
"""The task alone; with the artefact block; with that and the threshold for substantial change."""
Kind: TypeAlias = Literal[
    "building",
    "facade",
    "storefront_signage",
    "road_traffic",
    "amenities_furniture",
    "boundary",
    "vegetation",
]
CHANGE_PROMPTS: tuple[ChangePrompt, ...] = get_args(ChangePrompt)
KINDS: tuple[Kind, ...] = get_args(Kind)

Pair = TypeVar("Pair", bound=tuple[Picture, Picture])
"""Before, then after."""

_FORM = (
    'Reply with one JSON object: {"evidence": "<what differs, in one sentence>", '
    f'"changed": <true or false>, "kinds": [<any of {", ".join(KINDS)}; none if unchanged>]}}.'
)
_SCHEMA = object_schema(
    {
        "evidence": {"type": "string"},
        "changed": {"type": "boolean"},
        "kinds": {"type": "array", "items": {"type": "string", "enum": list(KINDS)}},
    }
)


@dataclass(frozen=True)
class ChangeVerdict:
    changed: bool
    kinds: tuple[Kind, ...]
    evidence: str
    instrument: str
    """The fingerprint."""


class _Written(BaseModel):
    evidence: str
    changed: bool
    kinds: list[Kind]


_WRITTEN = TypeAdapter(_Written)


def ask_change(
    vlm: Vlm,
    pairs: Iterable[Pair],
    *,
    prompt: ChangePrompt = "threshold",
    replicate: int = 0,
    total: int | None = None,
) -> Iterator[Done[Pair, ChangeVerdict] | Failed[Pair]]:
    """Probe the model, then stream a verdict for each pair as `Vlm.ask` does."""
    require_two_images(vlm)
    instrument = vlm.instrument
    blocks = [instrument.prompts.change, instrument.blocks.artefacts, instrument.blocks.threshold]
    words = "\n\n".join([*blocks[: CHANGE_PROMPTS.index(prompt) + 1], _FORM])
    question = Question("change", Chat(words, _SCHEMA, usual_tokens=60), _read)
    outcomes = vlm.ask(
        [question], pairs, title="Asking about change", replicate=replicate, total=total
    )
    return combined(outcomes, partial(_verdict, vlm.fingerprint(question)))


def _verdict(instrument: str, written: _Written) -> ChangeVerdict:
    kinds = tuple(kind for kind in KINDS if written.changed and kind in written.kinds)
    return ChangeVerdict(written.changed, kinds, written.evidence, instrument)


def _read(text: str) -> _Written:
    return read_json(_WRITTEN, text)
