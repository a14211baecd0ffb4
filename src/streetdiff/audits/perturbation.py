"""One scene, held still and degraded: how a model's scores respond, and the detector's alarms.

The strength of a degradation can be fitted to photographs of the real condition that it imitates.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from streetdiff.audits.noise import NoiseFloor, by_model, noise_floor, scores_of
from streetdiff.audits.sample import CLEAN, is_clean, perturbations, statistics_of
from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.pipeline import Pipeline
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.perturbations import FAMILIES, Base, Level, Perturbed
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import STATISTICS, Rgb
from streetdiff.panel.pairs import Pair, Photograph
from streetdiff.panel.tables import Table
from streetdiff.results import RunLog
from streetdiff.stats import response
from streetdiff.stats.accuracy import alarm_rates, family_rates
from streetdiff.stats.response import fit_dose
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
    pipeline: Pipeline,
) -> Alarms:
    """Compare pairs in which nothing changed. `names` head a case's parts."""
    cases = {" ".join(map(str, case)): case for case in pairs}
    unchanged = [
        Pair(name, Photograph(before), Photograph(after), caption="")
        for name, (before, after) in zip(cases, pairs.values(), strict=True)
    ]
    rows, worst = {}, dict[Any, tuple[Case, Sight]]()
    for draft in (one for one in pipeline.run(unchanged) if not one.problem):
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


# Real conditions as the six image statistics see them, and the perturbations fitted to them

PAPER_FOG_BETA = 0.95


@dataclass(frozen=True)
class Counterpart:
    """The real condition that a family imitates."""

    words: str
    """A pattern that the name of such a condition contains."""
    statistic: str
    strengths: tuple[float, ...]
    """Those tried, outwards from neutral. They run past the paper's, to bracket the fit."""


_POOR = "poor|blur|bad"
_DULL = "cloud|overcast"
COUNTERPARTS: Mapping[str, Counterpart] = {
    "scattering": Counterpart(
        "fog|haz[ey]|mist", "dark_channel", (0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 4)
    ),
    "rain": Counterpart("rain|drizzle", "sharpness", (0.15, 0.3, 0.6, 1)),
    "glare": Counterpart("glare", "luminance", (0.05, 0.15, 0.35, 0.6, 1)),
    "reflection": Counterpart("reflection", "dark_channel", (0.1, 0.2, 0.4, 0.7, 1)),
    "lens_contamination": Counterpart("dirt|smear", "sharpness", (0.3, 0.6, 1)),
    "defocus": Counterpart(_POOR, "sharpness", (1, 2, 4, 8, 12)),
    "motion_blur": Counterpart(_POOR, "sharpness", (3, 5, 11, 21, 41)),
    "exposure": Counterpart("night|dusk|dawn|dark", "luminance", (-0.75, -1.5, -2.5, -4, -6)),
    "contrast": Counterpart(_DULL, "contrast", (0.8, 0.6, 0.4)),
    "saturation": Counterpart(_DULL, "saturation", (0.7, 0.4, 0.1)),
}
"""The other six families change the camera or the season, which these labels do not record."""


@dataclass(frozen=True)
class Corpus:
    statistics: pd.DataFrame
    """A row per photograph, indexed by its path."""
    labels: pd.DataFrame
    """On the same index, with any of the CLEAN columns, in their order."""

    @property
    def members(self) -> dict[str, pd.Index]:
        """The photographs of each condition, under a name such as `fog` or `glare: yes`."""
        return {
            label if column == "weather" else f"{column}: {label}": rows.index
            for column in self.labels
            for label, rows in self.labels.groupby(column)
        }

    @property
    def reference(self) -> pd.Index:
        """Clear weather, or the clean label of the first column if weather is not labelled."""
        return self.labels.index[is_clean(self.labels.iloc[:, 0])]

    def displaced(self, means: pd.Series) -> pd.Series:
        """From the reference's mean, in standard deviations of the corpus."""
        spread = self.statistics.std()
        return (means - self.statistics.loc[self.reference].mean()) / spread.where(spread > 0)

    def profiles(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "condition": name,
                "photographs": len(rows),
                **self.displaced(self.statistics.loc[rows].mean()),
            }
            for name, rows in self.members.items()
        )

    def counterparts(self) -> dict[str, pd.Index]:
        """The photographs of each family's real condition, where there are any."""
        named = pd.DataFrame(
            {
                column: (f"{column} " + labels).mask(is_clean(labels))
                for column, labels in self.labels.items()
            }
        ).stack()
        found = {
            family: named[named.str.contains(real.words, na=False)].index.unique(0)
            for family, real in COUNTERPARTS.items()
        }
        return {family: rows for family, rows in found.items() if len(rows)}

    def levels_to_try(self) -> list[Level]:
        families = self.counterparts()
        return [Level(name, float(value)) for name in families for value in _strengths(name)]


def label_columns(rows: pd.DataFrame) -> list[str]:
    return [name for name in CLEAN if name in rows and rows[name].notna().any()]


def labelled(table: Table) -> Table:
    """The rows that have a label. Without columns of labels, a subfolder's name is the weather."""
    rows = table.rows
    if not label_columns(rows):
        folders = rows["path"].map(lambda path: Path(path).parent.name.casefold())
        if not is_clean(folders.rename("weather")).any():
            raise InputError(
                f"{table.name} has no condition labels. Give a table with path and any of "
                f"{', '.join(CLEAN)}, or a folder with subfolders such as clear and fog."
            )
        rows = rows.assign(weather=folders)
    return replace(table, rows=rows.dropna(subset=label_columns(rows), how="all"))


def reference_rows(table: Table) -> Table:
    """The rows that the conditions are measured against."""
    column = label_columns(table.rows)[0]
    if not (clean := is_clean(table.rows[column])).any():
        raise InputError(
            f"{table.name}: no {column} label is a clean one, such as clear, day, good or no, and "
            "the other conditions are measured against those. Add some."
        )
    return replace(table, rows=table.rows[clean])


def fit_families(
    corpus: Corpus, clean: Sequence[Base], store: Store, log: RunLog
) -> tuple[pd.DataFrame, dict[str, pd.Series]]:
    """The table of fits, and each family's curve, from perturbing the `clean` photographs."""
    real, levels = corpus.counterparts(), corpus.levels_to_try()
    pictures = {case_of(one): one for one in perturbations(clean, levels)[0]}
    measured = statistics_of(pictures, store, log)
    measured.index = pd.MultiIndex.from_tuples(measured.index, names=CASE)
    fitted = {
        family: _fit(corpus, family, real[family], own.droplevel("family"))
        for family, own in measured.groupby("family", sort=False)
    }
    rows = pd.DataFrame(row for row, _ in fitted.values())
    return rows, {family: curve for family, (_, curve) in fitted.items()}


def _fit(
    corpus: Corpus, family: str, real: pd.Index, perturbed: pd.DataFrame
) -> tuple[dict[str, Any], pd.Series]:
    """A family's row of the table of fits, and its curve. `perturbed` has rows by photograph and
    strength.

    One statistic is fitted. `gap_before` and `gap_after` say how near all six then come to the real
    condition's: the root mean square, in standard deviations of the corpus.
    """
    counterpart = COUNTERPARTS[family]
    strengths = _strengths(family)
    tables = {
        name: perturbed[name].unstack().reindex(columns=strengths).dropna() for name in STATISTICS
    }
    target = corpus.statistics.loc[real]
    dose = fit_dose(tables[counterpart.statistic], target[counterpart.statistic])

    def gap(strength: float) -> float:
        curves = {name: tables[name].mean().sort_index() for name in STATISTICS}
        at = pd.Series({n: np.interp(strength, c.index, c) for n, c in curves.items()})
        return float(
            np.sqrt(((corpus.displaced(at) - corpus.displaced(target.mean())) ** 2).mean())
        )

    row = {
        "family": family,
        "unit": FAMILIES[family].unit,
        "statistic": counterpart.statistic,
        "target": target[counterpart.statistic].mean(),
        "real": len(real),
        "clean": len(tables[counterpart.statistic]),
        **asdict(dose),
        "gap_before": gap(strengths[0]),
        "gap_after": gap(dose.strength),
    }
    return row, tables[counterpart.statistic].mean()


def _strengths(family: str) -> list[float]:
    """The neutral one first."""
    return [FAMILIES[family].neutral or 0, *COUNTERPARTS[family].strengths]
