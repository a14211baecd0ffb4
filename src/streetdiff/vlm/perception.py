"""Perception scores: every dimension of an instrument, in one call for each picture."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, TypeAdapter
from scipy.special import expit

from streetdiff.engine.stage import Done, Failed
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.cache import fingerprint
from streetdiff.vlm.instrument import Dimension
from streetdiff.vlm.questions import Chat, Question, YesNo, object_schema, read_json, unusable

Shown = TypeVar("Shown", bound=Picture)

CONSTANT_AFTER = 8
"""Distinct pictures that must all get one score before that is worth a warning."""

_TOKENS_PER_DIMENSION = 35
"""A name, a twelve-word clause, a score and their punctuation."""
_WRITTEN_SCORE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:(?:/|out of)\s*10)?\.?\s*")
_RATING_SCHEMA = object_schema(
    {"evidence": {"type": "string"}, "score": {"type": "integer", "minimum": 0, "maximum": 10}}
)


@dataclass(frozen=True)
class Reading:
    scores: Mapping[str, float]
    """From 0 to 10, as given: a high `boring` is more boring."""
    evidence: Mapping[str, str]
    instrument: str
    """The fingerprint. Scores with different fingerprints must not be pooled."""
    in_order: bool = True
    """Whether the answers came in the order of the questions."""


def score(
    vlm: Vlm,
    pictures: Iterable[Shown],
    *,
    artefact_block: bool = True,
    order: Sequence[str] | None = None,
    replicate: int = 0,
    total: int | None = None,
    title: str = "Scoring frames",
) -> Iterator[Done[Shown, Reading] | Failed[Shown]]:
    """Stream a reading for each picture, as `Vlm.ask` does.

    `order` puts the dimensions in another order. It and `artefact_block` change the fingerprint,
    while `replicate` asks the same instrument afresh.
    """
    question = perception_question(vlm, artefact_block=artefact_block, order=order)
    seen = _ScoresSeen()
    for outcome in vlm.ask(question, pictures, title=title, replicate=replicate, total=total):
        if isinstance(outcome, Done):
            seen.add(outcome.key, outcome.value.scores)
            if order is not None and not outcome.value.in_order:
                vlm.warn(
                    f"{vlm.name} did not answer in the order asked. Its server probably sorts "
                    "keys, so reordering the questions does not measure the effect of order."
                )
        yield outcome
    if constant := seen.constant():
        vlm.warn(
            f"{vlm.name} gave every image the same score for {', '.join(constant)}. "
            "A constant looks perfectly reliable and measures nothing."
        )


def perception_question(
    vlm: Vlm, *, artefact_block: bool = True, order: Sequence[str] | None = None
) -> Question[Reading]:
    instrument = vlm.instrument
    dimensions = instrument.dimensions
    if order is not None:
        if vlm.is_local:
            raise InputError(
                "A local model answers each question on its own, so they have no order."
            )
        if sorted(order) != sorted(dimensions):
            raise InputError(f"An order must name each of {', '.join(dimensions)} once.")
        dimensions = {name: dimensions[name] for name in order}
    if vlm.is_local:
        asked = _yes_no(dimensions, instrument.blocks.artefacts_local if artefact_block else "")
        read = partial(_read_log_odds, dimensions, fingerprint(vlm.backend, asked))
        return Question("perception", asked, read)
    blocks = [instrument.prompts.perception, *[instrument.blocks.artefacts] * artefact_block]
    chat = _chat(dimensions, blocks)
    return Question(
        "perception",
        chat,
        partial(_read_ratings, tuple(dimensions), fingerprint(vlm.backend, chat)),
    )


def _chat(dimensions: Mapping[str, Dimension], blocks: Sequence[str]) -> Chat:
    """The format is spelt out too, because some servers never show the model the schema."""
    scales = "\n".join(
        f"{name}: {scale.question} 0 = {scale.at_0}; 5 = {scale.at_5}; 10 = {scale.at_10}."
        for name, scale in dimensions.items()
    )
    form = (
        "Reply with one JSON object whose keys are the names above, in that order. Each value is "
        '{"evidence": "<what you see, in twelve words or less>", "score": <whole number, 0 to 10>}.'
    )
    schema = object_schema(dict.fromkeys(dimensions, _RATING_SCHEMA))
    return Chat(
        "\n\n".join([*blocks, scales, form]), schema, _TOKENS_PER_DIMENSION * len(dimensions)
    )


def _as_score(value: Any) -> float:
    written = _WRITTEN_SCORE.fullmatch(str(value))
    if not written or float(written[1]) > 10:
        raise ValueError(f"{value!r} is not a score from 0 to 10")
    return float(written[1])


class _Rating(BaseModel):
    evidence: str
    score: Annotated[float, BeforeValidator(_as_score)]


_RATINGS = TypeAdapter(dict[str, _Rating])


def _read_ratings(names: Sequence[str], instrument: str, text: str) -> Reading:
    if len(names) == 1 and _WRITTEN_SCORE.fullmatch(text):  # As much as a tiny model can write.
        text = json.dumps({names[0]: {"evidence": "", "score": text}})
    ratings = read_json(_RATINGS, text)
    if missing := [name for name in names if name not in ratings]:
        raise unusable(f"it has no score for {', '.join(missing)}", text)
    return Reading(
        {name: ratings[name].score for name in names},
        {name: ratings[name].evidence for name in names},
        instrument,
        in_order=[name for name in ratings if name in names] == list(names),
    )


def _yes_no(dimensions: Mapping[str, Dimension], preface: str) -> YesNo:
    return YesNo(
        tuple(
            f"{preface} {question} Answer yes or no.".lstrip()
            for scale in dimensions.values()
            for side in scale.local_questions
            for question in side
        )
    )


def _read_log_odds(dimensions: Mapping[str, Dimension], instrument: str, text: str) -> Reading:
    """A score is ten times the logistic of the mean log-odds of answering in its favour.

    Small models lean towards yes whatever is asked. Asking both ways round cancels that.
    """
    answers = iter(json.loads(text))
    scores, evidence = {}, {}
    for name, scale in dimensions.items():
        high, low = ({asked: next(answers) for asked in side} for side in scale.local_questions)
        leaning = fmean([*high.values(), *(-log_odds for log_odds in low.values())])
        scores[name] = round(10 * float(expit(leaning)), 3)
        evidence[name] = " ".join(
            f"{asked} {expit(log_odds):.0%} yes." for asked, log_odds in (high | low).items()
        )
    return Reading(scores, evidence, instrument)


class _ScoresSeen:
    """Finds the dimensions that never vary, in constant memory."""

    def __init__(self) -> None:
        self._keys: set[str] = set()
        self._unvaried: dict[str, float] = {}

    def add(self, key: str, scores: Mapping[str, float]) -> None:
        so_far = self._unvaried if self._keys else scores
        self._unvaried = {name: value for name, value in so_far.items() if scores[name] == value}
        if len(self._keys) < CONSTANT_AFTER:
            self._keys.add(key)

    def constant(self) -> list[str]:
        return list(self._unvaried) if len(self._keys) == CONSTANT_AFTER else []
