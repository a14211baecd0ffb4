"""The caption that the enhancer reads: a few phrases for what differs between two photographs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import astuple, replace

from streetdiff.detect.detection import Detection
from streetdiff.engine.progress import track, without_bars
from streetdiff.engine.stage import Done, Failed
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.change import Captions, Pair, caption_pairs
from streetdiff.vlm.client import Vlm, only_value
from streetdiff.vlm.crops import shows

STREET_THINGS = (
    "buildings",
    "houses",
    "rubble",
    "scaffolding",
    "construction machines",
    "fences",
    "signs",
    "poles",
    "bare earth",
    "grass",
    "green trees",
    "bare trees",
)
"""What a VLM that sees one image at a time is asked about each photograph."""
TELLING_GAP = 0.25
"""It is in the caption if its probability differs by this much between the two. Not tuned."""


def captions_of(vlm: Vlm | None, pairs: list[Pair]) -> Iterator[Done[Pair, str] | Failed[Pair]]:
    """Stream a caption for each (before, after). It is empty if the VLM sees no difference."""
    if not pairs:
        return iter(())
    if vlm is None:
        raise InputError(
            "A model with language needs captions. Give the table a `caption` column, or a --vlm "
            "other than none."
        )
    if vlm.compares_images:
        return map(_as_text, caption_pairs(vlm, pairs))
    return (_by_checklist(vlm, pair) for pair in track(pairs, "Captioning pairs", len(pairs)))


def caption_of(vlm: Vlm | None, before: Picture, after: Picture) -> str:
    """One pair's caption. A failure raises ItemError."""
    with without_bars():
        return only_value(captions_of(vlm, [(before, after)]))


def _as_text(outcome: Done[Pair, Captions] | Failed[Pair]) -> Done[Pair, str] | Failed[Pair]:
    if isinstance(outcome, Failed):
        return outcome
    caption = _joined(phrase for phrases in astuple(outcome.value) for phrase in phrases)
    return Done(outcome.item, caption, outcome.key, outcome.fresh)


def _by_checklist(vlm: Vlm, pair: Pair) -> Done[Pair, str] | Failed[Pair]:
    try:
        probs = zip(STREET_THINGS, *(shows(vlm, one, STREET_THINGS) for one in pair), strict=True)
    except ItemError as error:
        return Failed(pair, str(error))
    differing = [thing for thing, before, after in probs if abs(after - before) > TELLING_GAP]
    return Done(pair, _joined(differing), key="", fresh=True)


def _joined(phrases: Iterable[str]) -> str:
    return ". ".join(dict.fromkeys(phrases))


def with_stated_caption(detection: Detection, stated: str | None) -> Detection:
    """With a table's caption as the phrases that semantic matching looks for, on both sides."""
    if stated is None:
        return detection
    phrases = tuple(filter(None, map(str.strip, re.split(r"[.,;\n]", stated.lower()))))
    return replace(detection, captions=Captions(phrases, phrases, (), ()))
