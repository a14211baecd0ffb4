"""LangSCD's change captions: the objects and plants that differ between two photographs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pydantic import BaseModel, TypeAdapter

from streetdiff.engine.stage import Done, Failed
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.asking import Vlm, combined, only_value
from streetdiff.vlm.change import Pair
from streetdiff.vlm.probe import require_two_images
from streetdiff.vlm.questions import Chat, Question, object_schema, read_json

_PHRASES = {"type": "array", "items": {"type": "string"}}
_SCHEMA = object_schema({"before": _PHRASES, "after": _PHRASES})
_FORM = (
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
    return Question(task, Chat(f"{prompt}\n\n{_FORM}", _SCHEMA, usual_tokens=60), _read)


def _read(text: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    lists = read_json(_LISTS, text)
    return _phrases(lists.before), _phrases(lists.after)


def _phrases(written: Iterable[str]) -> tuple[str, ...]:
    tidy = (" ".join(phrase.lower().split()).strip(".") for phrase in written)
    return tuple(dict.fromkeys(phrase for phrase in tidy if phrase not in _NOTHING))
