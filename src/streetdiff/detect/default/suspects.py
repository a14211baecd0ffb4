"""What may have changed in a photograph, and which of the suspects on one thing stands for it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from torch import Tensor

from streetdiff.detect.default.score import Score, as_evidence
from streetdiff.detect.default.things import carries
from streetdiff.detect.detection import Side
from streetdiff.imagery.pixels import Floats

Source: TypeAlias = Literal["box", "region", "temporary"]

MOST_SHORTLISTED = 16
MIN_LOG_ODDS = -5.5
"""Of the first look. No suspect from below this became a change on the `train` rows."""
BOX_LEAD = 1.0
"""In log-odds. A box is tighter than a region, and parts two things that stand side by side."""
PART, CORE = 0.1, 0.35
"""Shares of a suspect's change. From the first, one within it is only a part of it. From the
second, a thing within a region is what changed, and the rest of the region its surroundings. Chosen
by which fitted the `train` rows' boxes better."""


@dataclass(frozen=True, eq=False)
class Suspect:
    side: Side
    box: Floats
    other_box: Floats
    """Its place in the other photograph."""
    covers: Mapping[Side, Floats]
    """For each photograph, rows × columns: the share of each patch that it covers."""
    changed: Floats
    """Rows × columns of its own photograph: the probability that each patch changed."""
    source: Source
    logits: Floats
    """For each of LABELS: OWL-ViT's, less much for a kind that a temporary thing cannot be."""

    @property
    def whereabouts(self) -> str:
        column, row = (self.box.reshape(2, 2).mean(axis=0) * 3).astype(int)
        part = f"{('upper', 'middle', 'lower')[row]} {('left', 'centre', 'right')[column]}"
        return f"the {part} of the {self.side} photograph"

    def share_in(self, cover: Floats | float) -> float:
        """The share of its change that lies under a map of its photograph's patches."""
        mass = change_in(self.covers[self.side], self.changed)
        return float((mass * cover).sum() / mass.sum())

    def lies_in(self, others: Iterable["Suspect"]) -> bool:
        """Whether most of its change is under those others."""
        covers = [one.covers[self.side] for one in others]
        return self.share_in(np.max(covers, axis=0, initial=0)) >= 0.5

    def holds(self, other: "Suspect", share: float) -> bool:
        """Whether a smaller one in its photograph lies in it, and has that share of its change."""
        within = other.side == self.side and other.lies_in([self])
        return within and share <= self.share_in(other.covers[self.side]) < 0.5


def shortlist(suspects: Sequence[Suspect], evidence: pd.DataFrame, score: Score) -> list[int]:
    """The numbers of the likeliest, at least one, less any that mostly lie in likelier ones.

    Temporary things compete only with each other, since their log-odds are on another scale.
    """
    log_odds = score.first_look(as_evidence(evidence)).numpy()
    ranks = log_odds + [BOX_LEAD * (one.source == "box") for one in suspects]
    rivals: dict[bool, list[Suspect]] = {True: [], False: []}
    chosen: list[int] = []
    for number in np.argsort(-ranks, kind="stable").tolist():
        one = suspects[number]
        likelier = rivals[one.source == "temporary"]
        if (log_odds[number] > MIN_LOG_ODDS or not chosen) and not one.lies_in(likelier):
            chosen.append(number)
            likelier.append(one)
    return chosen[:MOST_SHORTLISTED]


def each_once(changes: Sequence[Suspect]) -> list[Suspect]:
    """Of changes with the likeliest first. A sign's post is no change of its own.

    A temporary thing gives way to boxes that hold it, or to parts that make it up if they are
    several or likelier. Otherwise it takes the place of what it holds.
    """
    changes = [
        one
        for one in changes
        if not any(one.side == sign.side and carries(one.box, sign.box) for sign in changes)
    ]
    boxes = [one for one in changes if one.source == "box"]

    def gives_way(number: int, one: Suspect) -> bool:
        parts = [x for x in changes if x.source == "region" and x.lies_in([one])]
        likelier = [x for x in parts if x in changes[:number]]
        return one.lies_in(boxes + (parts if len(parts) > 1 else likelier))

    kept = [x for n, x in enumerate(changes) if x.source == "temporary" and not gives_way(n, x)]
    kept += [one for one in changes if one.source != "temporary" and not one.lies_in(kept)]
    return _without_nesting(kept)


def _without_nesting(changes: Sequence[Suspect]) -> list[Suspect]:
    """A lamp's base gives way to the lamp, and the region round a poster to the poster."""
    things = [one for one in changes if one.source != "region"]
    kept = [x for x in changes if x in things or not any(x.holds(one, CORE) for one in things)]
    return [
        part
        for part in kept
        if not any(x.source in ("box", part.source) and x.holds(part, PART) for x in kept)
    ]


def change_in(covers: Floats, changed: Tensor | Floats) -> Floats:
    """Patches that hardly differ count for next to nothing, so a wall lies in its new poster."""
    return np.asarray(covers * (np.asarray(changed) + 0.05) ** 2)
