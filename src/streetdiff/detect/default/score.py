"""The default detector's fitted score: a few small logistic regressions over named evidence.

A suspect is a change if it differs in one of several ways, and the other photograph shows its
place, and it is no person or vehicle. A temporary thing needs less, and has a regression of its
own. So has change that spreads beyond the suspects, and a change that may have been overlooked.
`score.json` holds the weights, and head.md says what they were fitted on.
"""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self, TypeAlias

import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from streetdiff.engine.files import json_file
from streetdiff.errors import InputError

Evidence: TypeAlias = Mapping[str, Tensor]

USUAL_WAYS = ("replaced", "rebuilt")
"""In which a box differs, and a region."""
RARE_WAYS = ("repainted", "felled", "road_painted")
WAYS_TO_DIFFER = (*USUAL_WAYS, *RARE_WAYS)
CONDITIONS = ("shown", "lasting")
PARTS = (
    *("patch", "pixel", "place", "widespread", "overlooked"),
    *(*WAYS_TO_DIFFER, *CONDITIONS, "shortlisted", "temporary", "crops", "pair"),
)


class Regression(nn.Module):
    """Log-odds, as a weighted sum of evidence."""

    centre: Tensor
    spread: Tensor

    def __init__(self, weights: Mapping[str, float]) -> None:
        super().__init__()
        self.names = [name for name in weights if name != "bias"]
        self.weight = nn.Parameter(torch.tensor([float(weights[name]) for name in self.names]))
        self.bias = nn.Parameter(torch.tensor(float(weights["bias"])))
        self.register_buffer("centre", torch.zeros(len(self.names)))
        self.register_buffer("spread", torch.ones(len(self.names)))

    def forward(self, evidence: Evidence) -> Tensor:
        return (self._stacked(evidence) - self.centre) / self.spread @ self.weight + self.bias

    @torch.no_grad()
    def standardise(self, evidence: Evidence) -> None:
        """Keep the function, but give the weights a common scale, at which they can be fitted."""
        rows = self._stacked(evidence).flatten(0, -2)
        centre, spread = rows.mean(dim=0), rows.std(dim=0, correction=0).clamp(min=0.02)
        self.bias.add_((centre - self.centre) / self.spread @ self.weight)
        self.weight.mul_(spread / self.spread)
        self.centre, self.spread = centre, spread

    @torch.no_grad()
    def plain(self) -> dict[str, float]:
        weights = self.weight / self.spread
        values = [*weights.tolist(), float(self.bias - weights @ self.centre)]
        return {name: round(v, 4) for name, v in zip([*self.names, "bias"], values, strict=True)}

    def _stacked(self, evidence: Evidence) -> Tensor:
        return torch.stack([evidence[name] for name in self.names], dim=-1)


class Score(nn.Module):
    """
    Attributes:
        changed_from: The pair's probability from which it is `changed`.
        unchanged_below: Any other pair is `unchanged` if its `doubt` is below this, and otherwise
            `cannot_tell`.
    """

    def __init__(
        self, parts: Mapping[str, Mapping[str, float]], changed_from: float, unchanged_below: float
    ) -> None:
        super().__init__()
        self.parts = nn.ModuleDict({name: Regression(weights) for name, weights in parts.items()})
        self.changed_from, self.unchanged_below = changed_from, unchanged_below
        self.requires_grad_(False)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            stored = json.loads(path.read_bytes())
            return cls(**stored | {"parts": {name: stored["parts"][name] for name in PARTS}})
        except (ValueError, TypeError, KeyError):
            raise InputError(
                f"{path} is damaged, or is not a score of the default detector. Copy it again."
            ) from None

    def as_file(self) -> bytes:
        return json_file(
            {
                "changed_from": round(self.changed_from, 3),
                "unchanged_below": round(self.unchanged_below, 3),
                "parts": {name: self[name].plain() for name in self.parts},
            }
        )

    def __getitem__(self, name: str) -> Regression:
        part = self.parts[name]
        assert isinstance(part, Regression)
        return part

    def first_look(self, evidence: Evidence) -> Tensor:
        """Each suspect's log-odds, by which the suspects on one thing compete."""
        return self._of_any_way(self.usual(evidence), evidence)

    def second_look(self, evidence: Evidence) -> Tensor:
        """Each shortlisted suspect's log-odds of being on a change."""
        usual = self["shortlisted"]({**evidence, "usual": self.usual(evidence)})
        return self._of_any_way(usual, evidence)

    def last_look(self, evidence: Evidence) -> Tensor:
        """The same, with what its crops show if they were `looked` at."""
        second = self.second_look(evidence)
        closer = self["crops"]({**evidence, "second": second})
        return torch.where(evidence["looked"] > 0, closer, second)

    def usual(self, evidence: Evidence) -> Tensor:
        """The log-odds of a change in one of the USUAL_WAYS, at the first look."""
        box, region = (self[way](evidence) for way in USUAL_WAYS)
        return self._and_conditions(torch.where(evidence["region"] > 0, region, box), evidence)

    def _of_any_way(self, usual: Tensor, evidence: Evidence) -> Tensor:
        differs = torch.stack([self[way](evidence) for way in RARE_WAYS]).logsumexp(dim=0)
        lasting = usual.logaddexp(self._and_conditions(differs, evidence))
        return torch.where(evidence["temporary"] > 0, self["temporary"](evidence), lasting)

    def _and_conditions(self, differs: Tensor, evidence: Evidence) -> Tensor:
        chance = logsigmoid(differs) + sum(logsigmoid(self[one](evidence)) for one in CONDITIONS)
        return chance - (-chance.clamp(max=-1e-5).expm1()).log()

    def of_pair(self, log_odds: Tensor, evidence: Evidence | None = None) -> Tensor:
        """The log-odds that a pair has changed, if its likeliest suspect has these."""
        evidence = evidence or dict.fromkeys(self["pair"].names, torch.zeros_like(log_odds))
        pair: Tensor = self["pair"]({**evidence, "likeliest": log_odds})
        return pair

    def doubt(self, confidence: Tensor, place: Evidence) -> Tensor:
        """The probability that a pair has changed, in a way that was found or was overlooked.

        The less alike the photographs are at their best, the less it proves to have found little.
        """
        overlooked: Tensor = self["overlooked"](place).sigmoid()
        return confidence + (1 - confidence) * overlooked


def as_evidence(table: pd.DataFrame) -> dict[str, Tensor]:
    return {name: torch.tensor(table[name].to_numpy("float32")) for name in table}


def surprise(log_odds: Tensor, innocent: Tensor, things: Sequence[Tensor] | Tensor) -> Tensor:
    """The loss of one pair's suspects: none that is `innocent` should be likely, and some suspect
    of each changed thing should. Each of `things` says how well each suspect fits it, from 0 to 1.
    """
    odds = log_odds.exp()
    # Some things cannot be found, and some labels are wrong, so a miss costs only so much.
    missed = [-(0.02 + (found := odds @ fits) / (1 + found)).log() for fits in things]
    return (odds @ innocent.float()).log1p() + sum(missed) / math.sqrt(max(len(missed), 1))
