"""Questions about change: whether a pair shows any, captions for it, and what a crop of it shows.

Only a served model is shown two photographs. Even the embedded one can answer about a crop.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Annotated, Literal, TypeAlias, TypeVar, get_args

from pydantic import BaseModel, Field, TypeAdapter
from scipy.special import expit

from streetdiff.engine.stage import Done, Failed
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.client import Vlm, combined, only_value
from streetdiff.vlm.providers import EXAMPLE
from streetdiff.vlm.questions import (
    Chat,
    Question,
    YesNo,
    object_schema,
    read_json,
    two_image_probes,
    unusable,
)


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


LONGEST_NAME = 6
"""In words. Anything longer is a description or an apology."""

_LEAD_IN = re.compile(r"^(.*\b(is|are|shows) )?((an?|the) )?")
_NO_NAME = re.compile(
    r"^(no|not|i)( (?!.*\bsign$)|$)|^object$|[{}]"
    r"|\b(none|null|nothing|unknown|unclear|unsure|unidentified|n/a|cannot|can.t|unable|sorry)\b"
)
"""A reply that declines. A "no entry sign" is a name."""
_NAME_FORM = 'Reply with one JSON object: {"name": "<the name>"}.'
_SHOWS_FORM = "Reply with one JSON object that gives each key a whole number from 0 to 100."
_PERCENT = {"type": "integer", "minimum": 0, "maximum": 100}

_NAMED = TypeAdapter(dict[str, str])
_PERCENTS = TypeAdapter(dict[str, Annotated[float, Field(ge=0, le=100, strict=True)]])


def name_object(vlm: Vlm, crop: Picture) -> str | None:
    """A short lower-case name for the main object, such as "bus shelter".

    None if the reply is no usable name. It is stored all the same, and not bought again.
    """
    prompt = vlm.instrument.prompts.crop_name
    if vlm.is_local:
        return vlm.ask_one(Question("name", Chat(prompt, None, usual_tokens=5), _tidy_name), crop)
    schema = object_schema({"name": {"type": "string"}})
    chat = Chat(f"{prompt}\n\n{_NAME_FORM}", schema, usual_tokens=10)
    return vlm.ask_one(Question("name", chat, _read_name), crop)


def shows(vlm: Vlm, crop: Picture, phrases: Sequence[str]) -> list[float]:
    """For each phrase, the probability that the crop shows it, from one call.

    A local model's comes from its token probabilities. A served model states its own, because
    not every provider gives token probabilities.
    """
    if not phrases:
        return []
    prompts = vlm.instrument.prompts
    if vlm.is_local:
        asked = tuple(prompts.crop_shows_local.replace("{words}", phrase) for phrase in phrases)
        return vlm.ask_one(Question("shows", YesNo(asked), _read_log_odds), crop)
    listed = {f"p{number}": phrase for number, phrase in enumerate(phrases, start=1)}
    chat = Chat(
        "\n\n".join([prompts.crop_shows, json.dumps(listed, ensure_ascii=False), _SHOWS_FORM]),
        object_schema(dict.fromkeys(listed, _PERCENT)),
        usual_tokens=6 * len(listed),
    )
    return vlm.ask_one(Question("shows", chat, partial(_read_percents, tuple(listed))), crop)


def _read_name(text: str) -> str | None:
    try:
        return _tidy_name(read_json(_NAMED, text).get("name", ""))
    except ItemError:
        return None


def _tidy_name(text: str) -> str | None:
    reply = " ".join(text.lower().split()).strip(" .\"'")
    name = _LEAD_IN.sub("", reply).strip("\"'")
    usable = 0 < len(name.split()) <= LONGEST_NAME and not any(map(_NO_NAME.search, (reply, name)))
    return name if usable else None


def _read_log_odds(text: str) -> list[float]:
    return [float(expit(log_odds)) for log_odds in json.loads(text)]


def _read_percents(keys: Sequence[str], text: str) -> list[float]:
    percents = read_json(_PERCENTS, text)
    if not percents.keys() >= set(keys):
        raise unusable("it leaves out a phrase", text)
    return [percents[key] / 100 for key in keys]
