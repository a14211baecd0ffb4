"""Whether a sign that stands in both photographs says something else.

To an image encoder a 30 is much like a 50, so the two are read. A reading counts only if it is sure
and whole, and differs from the other by more than a misreading or a hidden part would explain.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher

import numpy as np
import pandas as pd

from streetdiff.detect.default.suspects import Suspect
from streetdiff.detect.default.things import ious
from streetdiff.detect.detection import SIDES, Side
from streetdiff.detect.kinds import crop_around, likeliest_kind
from streetdiff.imagery.pixels import Rgb, size_of
from streetdiff.models.ocr import Line, read_lines

LETTERED = ("traffic sign", "shop sign", "poster", "banner")
MOST_READ = 3
"""Signs of a pair, the clearest first."""
MIN_SIDE_PX = 16
"""Of a sign's shorter side. Lettering on a smaller one cannot be read."""
MIN_IOU = 0.3
"""Between a sign's place in the other photograph and a sign there, for the two to be one."""
CONTEXT = 0.35
"""The margin around a sign, since a box often cuts its lettering."""
SUREST = 0.9
"""That two clear and different readings are a real change. By judgement: it may be another sign."""

# These were chosen on signs that the facades set shows twice.
WORD_CONFIDENCE = (0.85, 0.97)
"""A reading counts for nothing up to the first of these, and in full from the second."""
NUMBER_CONFIDENCE = (0.97, 0.995)
"""Stricter, since one misread digit makes another number."""
MIN_LETTERS = 3
MIN_OVERLAP = 0.3
"""Two lines are at one place on the sign if this share of the smaller lies in the larger."""
SHARED_LETTERS = 0.6
"""Two readings are of one text if they have this share of the shorter in common."""

_LOOKALIKES = str.maketrans("oilsb", "01158")
_NUMBER = re.compile(r"\b\d{2,3}\b")


def reworded_signs(
    suspects: Sequence[Suspect], evidence: pd.DataFrame, before: Rgb, after: Rgb
) -> Iterator[tuple[Suspect, float]]:
    """Each sign of the after photograph that may say something new, with that probability."""
    photographs: dict[Side, Rgb] = {"before": before, "after": after}
    found: list[Suspect] = []
    for old, new in _in_both(suspects, evidence, photographs)[:MOST_READ]:
        if any(ious(new.box[None], one.box[None]) > 0.1 for one in found):
            continue
        crops = (
            crop_around(photographs[one.side], _in_pixels(one, photographs), CONTEXT)
            for one in (old, new)
        )
        if probability := reworded(*crops):
            found.append(new)
            yield new, SUREST * probability


def _in_both(
    suspects: Sequence[Suspect], evidence: pd.DataFrame, photographs: Mapping[Side, Rgb]
) -> list[tuple[Suspect, Suspect]]:
    """The signs that each photograph has at the other's place. What a van says is left out."""
    signs = [
        one
        for one, in_mover in zip(suspects, evidence["in_mover"], strict=True)
        if one.source == "box" and in_mover < 0.5 and likeliest_kind(one.logits) in LETTERED
        if np.ptp(_in_pixels(one, photographs).reshape(2, 2), axis=0).min() >= MIN_SIDE_PX
    ]
    old, new = ([one for one in signs if one.side == side] for side in SIDES)
    if not (old and new):
        return []
    fits = ious(np.array([one.other_box for one in old]), np.array([one.box for one in new]))
    both = [
        (old[row], new[column])
        for row, column in enumerate(fits.argmax(axis=1))
        if fits[:, column].argmax() == row and fits[row, column] >= MIN_IOU
    ]
    return sorted(both, key=lambda pair: -min(one.logits.max() for one in pair))


def _in_pixels(sign: Suspect, photographs: Mapping[Side, Rgb]) -> np.ndarray:
    return np.asarray(sign.box * np.tile(size_of(photographs[sign.side]), 2))


def reworded(first: Rgb, second: Rgb) -> float:
    """The probability that two crops of one sign are both legible and say different things.

    Each crop shows the sign with a margin, and the two are roughly aligned.
    """
    old = read_lines(first)
    if not any(_legibility(line) for line in old):
        return 0.0
    return rewording(old, read_lines(second))


def rewording(old: Sequence[Line], new: Sequence[Line]) -> float:
    """The probability that one of a sign's lines was replaced by another."""
    return max(
        (
            _replaced(one, new) * _replaced(other, old)
            for one in old
            for other in new
            if _overlap(one, other) >= MIN_OVERLAP
        ),
        default=0.0,
    )


def _replaced(line: Line, others: Sequence[Line]) -> float:
    """How surely `line` says something that none of `others` does, wherever they stand."""
    if _has_other_number(line, others):
        return _legibility(line, NUMBER_CONFIDENCE)
    is_word = sum(map(str.isalpha, line.text)) >= MIN_LETTERS
    if not is_word or any(_alike(line, other) for other in others):
        return 0.0
    return _legibility(line)


def _legibility(line: Line, confidence: tuple[float, float] = WORD_CONFIDENCE) -> float:
    """From 0 to 1. A line that reaches the crop's edge may be cut off."""
    is_whole = line.box.min() > 0 and line.box.max() < 1
    return float(np.interp(line.confidence, confidence, (0, 1))) if is_whole else 0.0


def _has_other_number(line: Line, others: Sequence[Line]) -> bool:
    """Such as a speed limit. A number that is part of another may only be partly hidden."""
    theirs = [number for other in others for number in _NUMBER.findall(other.text)]
    return bool(theirs) and any(
        not any(number in _letters(other) for other in others)
        and not any(their in number for their in theirs)
        for number in _NUMBER.findall(line.text)
    )


def _alike(line: Line, other: Line) -> bool:
    short, long = sorted((_letters(line), _letters(other)), key=len)
    if len(short) < MIN_LETTERS:
        return len(short) > 1 and short in long
    blocks = SequenceMatcher(None, short, long, autojunk=False).get_matching_blocks()
    return sum(block.size for block in blocks if block.size > 1) >= SHARED_LETTERS * len(short)


def _letters(line: Line) -> str:
    """The text without what is easily misread: case, accents, punctuation and lookalikes."""
    plain = unicodedata.normalize("NFKD", line.text).casefold()
    return "".join(filter(str.isalnum, plain)).translate(_LOOKALIKES)


def _overlap(one: Line, other: Line) -> float:
    sides = np.minimum(one.box[2:], other.box[2:]) - np.maximum(one.box[:2], other.box[:2])
    smaller = min((line.box[2:] - line.box[:2]).prod() for line in (one, other))
    return float(sides.clip(0).prod() / smaller)
