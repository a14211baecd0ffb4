"""The perturbation experiment: one scene, held still, under each family of degradation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from streetdiff.audits.false_alarms import Case
from streetdiff.audits.noise import NoiseFloor, by_model, noise_floor, scores_of
from streetdiff.imagery.perturbations import Perturbed
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Rgb
from streetdiff.results import RunLog
from streetdiff.stats import response
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.questions import LONGEST_SIDE

CASE = ("photograph", "family", "level")


@dataclass(frozen=True)
class Response:
    """One model's."""

    noise: NoiseFloor
    scores: pd.DataFrame
    """As given, indexed by CASE, for the photographs that also have a baseline."""

    @property
    def every_score(self) -> pd.DataFrame:
        """As one table, in which a source's own row has the family `none`."""
        sources = self.noise.baseline.reset_index(names="photograph").assign(family="none")
        return pd.concat([self.scores.reset_index(), sources])

    @cached_property
    def shifts(self) -> pd.DataFrame:
        own = self.noise.baseline.loc[self.scores.index.get_level_values("photograph")]
        return response.for_the_better(self.scores - own.to_numpy())

    @cached_property
    def doses(self) -> pd.DataFrame:
        return response.dose_response(self.shifts, self.noise.baseline.std())

    @cached_property
    def peaks(self) -> pd.DataFrame:
        return response.peak_response(self.doses, self.noise.floor)


@dataclass(frozen=True)
class _Undrawn:
    """For a dry run, which needs a picture's digest and about its size, but not its pixels."""

    picture: Perturbed

    @property
    def name(self) -> str:
        return self.picture.name

    @property
    def digest(self) -> str:
        return self.picture.digest

    def load(self) -> Rgb:
        width, height = self.picture.base.camera.size
        scale = min(1, LONGEST_SIDE / max(width, height))
        return np.empty((round(height * scale), round(width * scale), 3), np.uint8)


def case_of(picture: Perturbed) -> Case:
    return picture.base.picture.name, picture.level.family, picture.level.value


def respond(
    vlm: Vlm, pictures: Sequence[Perturbed], log: RunLog, *, artefact_block: bool = True
) -> Response:
    """Measure the model's noise floor on the sources, and score every perturbation of them."""
    sources = {one.base.picture.name: one.base.picture for one in pictures}
    noise = noise_floor(vlm, sources, log, repeat=False, artefact_block=artefact_block)
    shown: dict[Case, Picture] = {
        case_of(one): _Undrawn(one) if vlm.settings.dry_run else one for one in pictures
    }
    title = "Scoring perturbations"
    scores = scores_of(vlm, shown, log, artefact_block=artefact_block, title=title)
    scores.index = pd.MultiIndex.from_tuples(scores.index, names=CASE)
    return Response(noise, scores[scores.index.isin(noise.baseline.index, level="photograph")])


def response_tables(responses: Mapping[str, Response]) -> dict[str, pd.DataFrame]:
    """By the names of their files. The models are compared on what all of them scored."""
    if not responses:
        return {}
    tables = {
        "response": by_model({name: one.peaks for name, one in responses.items()}),
        "dose_response": by_model({name: one.doses for name, one in responses.items()}),
        "ladder": by_model({name: one.noise.ladder() for name, one in responses.items()}),
        "scores": by_model({name: one.every_score for name, one in responses.items()}),
    }
    shifts = response.shared({name: one.shifts for name, one in responses.items()})
    if not any(table.empty for table in shifts.values()):
        tables["direction"] = by_model({n: response.direction(s) for n, s in shifts.items()})
        if len(shifts) > 1:
            tables["agreement"] = response.agreement(tables["direction"])
            tables["correlations"] = response.correlations(shifts)
    return tables
