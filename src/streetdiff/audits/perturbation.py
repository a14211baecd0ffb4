"""One scene, held still and degraded: how a model's scores respond, and the detector's alarms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from streetdiff.audits.noise import NoiseFloor, by_model, noise_floor, scores_of
from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.pipeline import Pipeline
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.store import Store
from streetdiff.imagery.perturbations import Perturbed
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Rgb
from streetdiff.panel.pairs import Pair, Photograph
from streetdiff.results import RunLog
from streetdiff.stats import response
from streetdiff.stats.rates import alarm_rates, family_rates
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.questions import LONGEST_SIDE

DETECTOR = "detector"
"""Its name among the instruments of an audit."""

Case: TypeAlias = tuple[Any, ...]
"""The photograph, the group that the pair belongs to, and anything else that tells it apart."""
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
class Undrawn:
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
    vlm: Vlm,
    sources: Mapping[str, Picture],
    shown: Mapping[Case, Picture],
    log: RunLog,
    *,
    artefact_block: bool = True,
) -> Response:
    """Measure the model's noise floor on the sources, and score every perturbation of them."""
    noise = noise_floor(vlm, sources, log, repeat=False, artefact_block=artefact_block)
    title = "Scoring perturbations"
    scores = scores_of(vlm, shown, log, artefact_block=artefact_block, title=title)
    scores.index = pd.MultiIndex.from_tuples(scores.index, names=CASE)
    return Response(noise, scores[scores.index.isin(noise.baseline.index, level="photograph")])


def response_tables(responses: Mapping[str, Response]) -> dict[str, pd.DataFrame]:
    """By the names of their files. The models are compared on what all of them scored."""
    responses = {name: one for name, one in responses.items() if len(one.scores)}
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


@dataclass(frozen=True)
class Alarms:
    verdicts: pd.DataFrame
    """A row per pair: its case, the verdict, and what was marked as lasting change."""
    worst: Mapping[Case, Sight]
    """The most confident false alarm of each group that had one."""


def false_alarms(
    pairs: Mapping[Case, tuple[Picture, Picture]],
    names: Sequence[str],
    settings: DetectorSettings,
    store: Store,
    log: RunLog,
) -> Alarms:
    """Compare each pair as it is, with no knowledge of its cameras. `names` head a case's parts."""
    cases = {" ".join(map(str, case)): case for case in pairs}
    unchanged = [
        Pair(name, Photograph(before), Photograph(after), caption="")
        for name, (before, after) in zip(cases, pairs.values(), strict=True)
    ]
    rows, worst = {}, dict[Any, tuple[Case, Sight]]()
    for draft in Pipeline(settings, store, log, rectify=False).run(unchanged):
        case, (detection,) = cases[draft.pair.id], draft.detections
        rows[case] = (
            detection.verdict,
            "; ".join(sorted({f"{found.label} {found.direction}" for found in detection.lasting})),
            detection.reason,
            detection.confidence,
            float((detection.mask() == MaskClass.OBJECT).mean()),
        )
        rival = worst[case[1]][1].detection.confidence if case[1] in worst else -1
        if detection.verdict == "changed" and detection.confidence > rival:
            worst[case[1]] = case, Sight(None, *pairs[case], None, None, detection)
    columns = [*names, "verdict", "kinds", "evidence", "confidence", "marked"]
    verdicts = pd.DataFrame([(*c, *rows[c]) for c in pairs if c in rows], columns=columns)
    return Alarms(verdicts, dict(sorted(worst.values(), key=lambda one: one[0][1])))


def alarm_tables(verdicts: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """By the names of their files, for the detector's verdicts on perturbed photographs."""
    if verdicts.empty:
        return {}
    return {
        "verdicts": verdicts,
        "false_alarms": family_rates(verdicts),
        "false_alarms_by_level": alarm_rates(verdicts, ["family", "level"]),
    }
