"""Questions about a pair: whether the street changed, and LangSCD's captions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Literal, TypeAlias, TypeVar, get_args

from pydantic import BaseModel, TypeAdapter

from streetdiff.engine.stage import Done, Failed
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.client import Vlm, combined, only_value
from streetdiff.vlm.probes import two_image_probes
from streetdiff.vlm.providers import EXAMPLE
from streetdiff.vlm.questions import Chat, Question, object_schema, read_json


def require_two_images(vlm: Vlm) -> None:
    """Raise InputError, with the reason, unless the model tells two images apart and in order.

    It takes two small calls. A pass is cached, and a failure is not.
    """
    if not vlm.compares_images:
        raise InputError(
            f"{vlm.name} cannot compare two photographs: a local model is shown one image at a "
            f"time. Name a served model with --vlm, such as {EXAMPLE}."
        )
    if vlm.settings.offline:
        return
    for probe in two_image_probes():
        asked = vlm.ask([probe.question], [probe.pictures], title="Probing", batch=vlm.only_batches)
        for outcome in list(asked):
            if isinstance(outcome, Failed) and vlm.limiter.unanswered:
                raise RunStoppedError(outcome.cause)
            if isinstance(outcome, Failed):
                raise InputError(
                    f"{vlm.name} cannot be asked about pairs, because it failed to tell two "
                    f"images apart. {outcome.cause} Try another model or server."
                )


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
        [question], pairs, title="Asking about change", replicate=replicate, total=total, batch=True
    )
    fingerprint = cache(lambda: vlm.fingerprint(question))
    return combined(outcomes, lambda written: _verdict(fingerprint(), written))


def _verdict(instrument: str, written: _Written) -> ChangeVerdict:
    kinds = tuple(kind for kind in KINDS if written.changed and kind in written.kinds)
    return ChangeVerdict(written.changed, kinds, written.evidence, instrument)


def _read(text: str) -> _Written:
    return read_json(_WRITTEN, text)


_PHRASES = {"type": "array", "items": {"type": "string"}}
_CAPTIONS_SCHEMA = object_schema({"before": _PHRASES, "after": _PHRASES})
_CAPTIONS_FORM = (
    'Reply with one JSON object: {"before": [<phrases for image 1>], '
    '"after": [<phrases for image 2>]}. Either list may be empty.'
)
_NOTHING = {"", "none", "nothing", "n/a"}


@dataclass(frozen=True)
class Captions:
    """Short noun phrases, in lower case."""

    only_before: tuple[str, ...]
    only_after: tuple[str, ...]
    plants_before: tuple[str, ...]
    """Plants in both photographs that look different, as they look in the earlier one."""
    plants_after: tuple[str, ...]


class _Lists(BaseModel):
    before: list[str]
    after: list[str]


_LISTS = TypeAdapter(_Lists)


def caption_pairs(
    vlm: Vlm, pairs: Iterable[Pair], *, total: int | None = None
) -> Iterator[Done[Pair, Captions] | Failed[Pair]]:
    """Probe the model, then stream captions as `Vlm.ask` does. Each pair takes two calls."""
    require_two_images(vlm)
    prompts = vlm.instrument.prompts
    questions = [
        _question("objects", prompts.object_captions),
        _question("vegetation", prompts.vegetation_captions),
    ]
    outcomes = vlm.ask(questions, pairs, title="Captioning pairs", total=total)
    return combined(outcomes, lambda objects, plants: Captions(*objects, *plants))


def caption_pair(vlm: Vlm, before: Picture, after: Picture) -> Captions:
    """One pair's captions. A failure raises ItemError, as in `Vlm.ask_one`."""
    return only_value(caption_pairs(vlm, [(before, after)]))


def _question(task: str, prompt: str) -> Question[tuple[tuple[str, ...], tuple[str, ...]]]:
    return Question(
        task,
        Chat(f"{prompt}\n\n{_CAPTIONS_FORM}", _CAPTIONS_SCHEMA, usual_tokens=60),
        _read_captions,
    )


def _read_captions(text: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    lists = read_json(_LISTS, text)
    return _phrases(lists.before), _phrases(lists.after)


def _phrases(written: Iterable[str]) -> tuple[str, ...]:
    tidy = (" ".join(phrase.lower().split()).strip(".") for phrase in written)
    return tuple(dict.fromkeys(phrase for phrase in tidy if phrase not in _NOTHING))
