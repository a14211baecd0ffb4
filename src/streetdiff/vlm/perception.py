"""Perception scores for a picture, and how far each instrument is known to follow people's."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import starmap
from statistics import fmean
from typing import Annotated, Any, TypeAlias, TypeVar

from pydantic import BaseModel, BeforeValidator, TypeAdapter
from scipy.special import expit

from streetdiff.engine.stage import Done, Failed
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.client import Vlm, combined
from streetdiff.vlm.instrument import Dimension, built_in
from streetdiff.vlm.questions import (
    Chat,
    Question,
    YesNo,
    after_thinking,
    object_schema,
    read_json,
    unusable,
)
from streetdiff.vlm.settings import EMBEDDED_MODEL

Shown = TypeVar("Shown", bound=Picture)

CONSTANT_AFTER = 8
"""Distinct pictures that must all get one score before that is worth a warning."""

_TOKENS_PER_DIMENSION = 35
"""A name, a twelve-word clause, a score and their punctuation."""
_WRITTEN_SCORE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:(?:/|out of)\s*10)?\.?\s*")
_LAST_WORD = re.compile(r"(.*\b(answer|score|rating)( is:?|:))?(?P<score>.*)", re.IGNORECASE)
"""The last line of a reply that thinks aloud first. A number within prose is no answer."""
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
    questions = _questions(vlm, artefact_block, order)
    outcomes = vlm.ask(
        questions, pictures, title=title, replicate=replicate, total=total, batch=True, probe=True
    )
    fingerprint = cache(lambda: vlm.fingerprint(*questions))
    names = list(order or vlm.instrument.dimensions)
    seen = _ScoresSeen()
    for outcome in combined(outcomes, lambda *parts: _reading(fingerprint(), names, *parts)):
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


def score_fingerprint(vlm: Vlm, *, artefact_block: bool = True) -> str:
    """What `score` would give as `Reading.instrument`."""
    return vlm.fingerprint(*_questions(vlm, artefact_block, None))


def _as_score(value: Any) -> float:
    written = _WRITTEN_SCORE.fullmatch(str(value))
    if not written or float(written[1]) > 10:
        raise ValueError(f"{value!r} is not a score from 0 to 10")
    return float(written[1])


class _Rating(BaseModel):
    evidence: str
    score: Annotated[float, BeforeValidator(_as_score)]


_Ratings: TypeAlias = dict[str, _Rating]
"""In the order in which they were given."""
_RATINGS = TypeAdapter(_Ratings)


def _reading(instrument: str, names: list[str], *parts: _Ratings) -> Reading:
    ratings = {name: rating for part in parts for name, rating in part.items()}
    return Reading(
        {name: ratings[name].score for name in names},
        {name: ratings[name].evidence for name in names},
        instrument,
        in_order=list(ratings) == names,
    )


def _questions(
    vlm: Vlm, artefact_block: bool, order: Sequence[str] | None
) -> list[Question[_Ratings]]:
    instrument = vlm.instrument
    dimensions = instrument.dimensions
    if order is not None:
        if vlm.is_local or not instrument.generation.json_scores:
            raise InputError(f"{vlm.name} gets each question on its own, so they have no order.")
        if sorted(order) != sorted(dimensions):
            raise InputError(f"An order must name each of {', '.join(dimensions)} once.")
        dimensions = {name: dimensions[name] for name in order}
    if vlm.is_local:
        asked = _yes_no(dimensions, instrument.blocks.artefacts_local if artefact_block else "")
        return [Question("perception", asked, partial(_read_log_odds, dimensions))]
    block = [instrument.blocks.artefacts] if artefact_block else []
    if instrument.generation.json_scores:
        chat = _all_scales([instrument.prompts.perception, *block], dimensions)
        return [Question("perception", chat, partial(_read_ratings, tuple(dimensions)))]
    opening = [instrument.prompts.perception_single, *block]
    return [
        Question("perception", _one_scale(opening, name, scale), partial(_read_number, name))
        for name, scale in dimensions.items()
    ]


def _anchored(name: str, scale: Dimension) -> str:
    return f"{name}: {scale.question} 0 = {scale.at_0}; 5 = {scale.at_5}; 10 = {scale.at_10}."


def _all_scales(opening: Sequence[str], dimensions: Mapping[str, Dimension]) -> Chat:
    """The format is spelt out too, because some servers never show the model the schema."""
    scales = "\n".join(starmap(_anchored, dimensions.items()))
    form = (
        "Reply with one JSON object whose keys are the names above, in that order. Each value is "
        '{"evidence": "<what you see, in twelve words or less>", "score": <whole number, 0 to 10>}.'
    )
    schema = object_schema(dict.fromkeys(dimensions, _RATING_SCHEMA))
    return Chat(
        "\n\n".join([*opening, scales, form]), schema, _TOKENS_PER_DIMENSION * len(dimensions)
    )


def _read_ratings(names: Sequence[str], text: str) -> _Ratings:
    ratings = read_json(_RATINGS, text)
    if missing := [name for name in names if name not in ratings]:
        raise unusable(f"it has no score for {', '.join(missing)}", text)
    return {name: rating for name, rating in ratings.items() if name in names}


def _one_scale(opening: Sequence[str], name: str, scale: Dimension) -> Chat:
    form = "Answer with a single number from 0 to 10."
    return Chat("\n\n".join([*opening, _anchored(name, scale), form]), None, usual_tokens=3)


def _read_number(name: str, text: str) -> _Ratings:
    *earlier, last = re.sub(r"[*`]", "", after_thinking(text)).strip().split("\n")
    said = _LAST_WORD.fullmatch(last)
    one_of_a_list = earlier and _WRITTEN_SCORE.fullmatch(earlier[-1])
    try:
        score = _as_score(said["score"] if said and not one_of_a_list else text)
        return {name: _Rating(evidence="", score=score)}
    except ValueError:
        raise unusable(f"{name} is not a score from 0 to 10", text) from None


def _yes_no(dimensions: Mapping[str, Dimension], preface: str) -> YesNo:
    return YesNo(
        tuple(
            f"{preface} {question} Answer yes or no.".lstrip()
            for scale in dimensions.values()
            for side in scale.local_questions
            for question in side
        )
    )


def _read_log_odds(dimensions: Mapping[str, Dimension], text: str) -> _Ratings:
    """A score is ten times the logistic of the mean log-odds of answering in its favour.

    Small models lean towards yes whatever is asked. Asking both ways round cancels that.
    """
    answers = iter(json.loads(text))
    ratings = {}
    for name, scale in dimensions.items():
        high, low = ({asked: next(answers) for asked in side} for side in scale.local_questions)
        leaning = fmean([*high.values(), *(-log_odds for log_odds in low.values())])
        evidence = " ".join(
            f"{asked} {expit(log_odds):.0%} yes." for asked, log_odds in (high | low).items()
        )
        ratings[name] = _Rating(evidence=evidence, score=round(10 * float(expit(leaning)), 3))
    return ratings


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
        return sorted(self._unvaried) if len(self._keys) == CONSTANT_AFTER else []


# What is known of each instrument's validity


@dataclass(frozen=True)
class _Evidence:
    text: str
    agrees: frozenset[str] = frozenset()
    fails: frozenset[str] = frozenset()


# The figures are those of docs/benchmarks.md, from benchmarks/vlm_validity.py.
_EVIDENCE = {
    f"local:{EMBEDDED_MODEL}": _Evidence(
        "The scores come from a small embedded model. On 75 held-out photographs of Rio, its safe "
        "score followed two sets of human safety ratings (Spearman 0.41 and 0.63, where the two "
        "sets agree at 0.35), and its greenery followed the share of green pixels (0.58). No other "
        "dimension has been checked, and most move together, so read them as one impression of "
        "upkeep and wealth. The scores rank streets; their level is not calibrated to people's.",
        agrees=frozenset({"safe"}),
    ),
    "local:HuggingFaceTB/SmolVLM-256M-Instruct": _Evidence(
        "SmolVLM-256M's safe score does not follow people's: on 75 photographs of Rio, Spearman "
        "was −0.01 and 0.20 against two sets of safety ratings. Its other dimensions have not "
        "been checked against people. Do not draw conclusions about perception from it.",
        fails=frozenset({"safe"}),
    ),
}


@dataclass(frozen=True)
class Validity:
    """What is known of how an instrument's scores follow people's."""

    note: str
    """A caution for a report."""
    measured: str | None
    """The note, if it rests on a measurement."""
    failing: frozenset[str]
    """Known not to follow human ratings. Never a headline finding."""


def validity_of(vlm: Vlm) -> Validity:
    """Evidence carries over to a dimension only while its questions are those that were tested."""
    instrument, tested = vlm.instrument, built_in()
    same_preface = instrument.blocks.artefacts_local == tested.blocks.artefacts_local
    as_tested = {
        name
        for name in instrument.dimensions.keys() & tested.dimensions.keys()
        if same_preface
        and instrument.dimensions[name].local_questions == tested.dimensions[name].local_questions
    }
    evidence = _EVIDENCE.get(vlm.name, _Evidence(""))
    validated, failing = evidence.agrees & as_tested, evidence.fails & as_tested
    measured = evidence.text if validated or failing else None
    note = measured or (
        f"streetdiff has not checked the scores of {vlm.name}, with these prompts, against human "
        "ratings. `streetdiff audit validity` does so for a table of yours."
    )
    return Validity(note, measured, failing)
