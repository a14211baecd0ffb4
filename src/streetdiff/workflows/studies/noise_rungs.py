"""`study --noise-floor N`: the instrument's own rungs, measured on some of the study's frames."""

from dataclasses import dataclass

import pandas as pd

from streetdiff.experiments.noise_floor import noise_floor
from streetdiff.experiments.tally import Tally
from streetdiff.stats.noise import Rung
from streetdiff.vlm.asking import Vlm
from streetdiff.workflows.result import Failure


@dataclass(frozen=True)
class Measured:
    rungs: list[Rung]
    failures: list[Failure]
    stopped: str | None


def measure(visits: pd.DataFrame, frames: int, vlm: Vlm) -> Measured:
    """The study's own scores are the baseline, so each frame takes at most four more calls.

    Frames are drawn by their content, so a larger number or a new visit keeps most of the draw.
    """
    distinct = {picture.digest: picture for picture in visits["picture"].dropna()}
    tally = Tally()
    noise = noise_floor(vlm, {key: distinct[key] for key in sorted(distinct)[:frames]}, tally)
    return Measured(noise.rungs, [Failure(*one) for one in tally.causes.items()], tally.stopped)
