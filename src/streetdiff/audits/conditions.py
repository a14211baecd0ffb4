"""Real conditions as the six image statistics see them, and the perturbations fitted to them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streetdiff.audits.perturbation import CASE, case_of
from streetdiff.audits.sample import CLEAN, is_clean, perturbations, statistics_of
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.perturbations import FAMILIES, Base, Level
from streetdiff.imagery.pixels import STATISTICS
from streetdiff.panel.tables import Table
from streetdiff.results import RunLog
from streetdiff.stats.response import fit_dose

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
