"""When two photographs cannot be compared."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from streetdiff.detect.default.predictions import Prediction, Predictions, best_part
from streetdiff.detect.default.score import Score
from streetdiff.detect.detection import Surface

MIN_CONTRAST = 4
"""A photograph's standard deviation, in levels of 255. A night street has about 20."""
MIN_COMMON_VIEW = 0.25
MAX_LIGHT_GAP, CERTAIN_MATCHES = 60, 20
"""No light makes matched spots differ more, unless this many matches prove them the same."""
POSITIONS_LOG_ODDS = 3.0
"""What it adds to know that the cameras stood together. By judgement: some still face apart."""

UNMATCHED = (
    "The two photographs have too little in common: they show different places or face different "
    "ways, or nearly all changed."
)


@dataclass(frozen=True)
class Gate:
    """For one pair."""

    predictions: Predictions
    score: Score

    @cached_property
    def evidence(self) -> dict[str, Tensor]:
        return place_evidence(self.predictions)

    def obstacle(self, *, placed: bool = False) -> str | None:
        """The reason for `cannot_tell`, if there is one. `placed` says that positions agree."""
        for side, prediction in self.predictions.items():
            if prediction.own.canvas[::4, ::4].std(axis=(0, 1)).max() < MIN_CONTRAST:
                return f"The {side} photograph is blank."
        if not self._is_one_place(POSITIONS_LOG_ODDS * placed):
            return UNMATCHED
        common = max(map(_share_in_view, self.predictions.values()))
        if common < MIN_COMMON_VIEW:
            return f"The photographs share only {common:.0%} of their view."
        return None

    def _is_one_place(self, lead: float) -> bool:
        after = self.predictions["after"]
        if after.light_gap > MAX_LIGHT_GAP and after.registration.verified < CERTAIN_MATCHES:
            return False
        return bool(self.score["place"](self.evidence) + lead >= 0)


def place_evidence(predictions: Predictions) -> dict[str, Tensor]:
    """That the two photographs show one place, and that their registration can be trusted."""
    rows = [_of_place(one) for one in predictions.values()]
    return {name: torch.tensor([row[name] for row in rows]).float().mean() for name in rows[0]}


def _share_in_view(own: Prediction) -> float:
    """Any two photographs share sky and road, so those count for little."""
    weights = own.own.on_canvas(1.1 - own.surface(Surface.SKY) - own.surface(Surface.GROUND))
    return float(np.average(own.warp.in_view, weights=weights))


def _of_place(own: Prediction) -> dict[str, float]:
    """Any two roads are alike, so the ground counts for little.

    Where most of a street has changed, its best-preserved part still shows that it is the same.
    """
    likeness = own.likeness
    standing = own.own.patches.fixed * own.compared * (1.05 - own.surface(Surface.GROUND))

    def mean(layer: Tensor) -> float:
        return float((standing * layer).sum() / (standing.sum() + 1e-6))

    return {
        "verified": np.log1p(own.registration.verified),
        "agreement": own.registration.agreement,
        "likeness": mean(likeness.near),
        "texture": mean(likeness.texture),
        "best_likeness": best_part(likeness.near, standing > 0.5),
        "best_texture": best_part(likeness.texture, standing > 0.5),
        "liker_elsewhere": mean(likeness.anywhere - likeness.near),
        "light_gap": np.log1p(own.light_gap),
    }
