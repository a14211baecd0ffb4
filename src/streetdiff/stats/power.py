"""Sample sizes for the contrast, at 80% power and a two-sided level of 5%."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import pandas as pd

Z = NormalDist().inv_cdf(0.975) + NormalDist().inv_cdf(0.80)

DRIFT_FLOOR = 0.1
"""Points by which the paper's unchanged streets drifted between visits about two years apart."""
DRIFT_FLOOR_YEARS = 2


def drift_floor(interval_years: float) -> float:
    """In points of a ten-point scale. Drift grows with the interval."""
    return DRIFT_FLOOR * max(1, interval_years / DRIFT_FLOOR_YEARS)


@dataclass(frozen=True)
class Variability:
    """The standard deviations of change and control transitions, and how many controls."""

    sd_change: float
    sd_control: float
    controls: int

    def transitions_needed(self, effect: float) -> int | None:
        """None where the controls alone are too uncertain for any number of changes to do."""
        spare = (effect / Z) ** 2 - self.sd_control**2 / self.controls
        return math.ceil(self.sd_change**2 / spare) if spare > 0 else None

    def smallest_effect(self, transitions: float) -> float:
        return Z * math.sqrt(self.sd_change**2 / transitions + self.sd_control**2 / self.controls)

    def balanced_size(self, effect: float) -> int:
        """The transitions needed in each group if the two were equally large."""
        return math.ceil((self.sd_change**2 + self.sd_control**2) * (Z / effect) ** 2)


def variability(power: pd.DataFrame, control_column: str = "sd_control") -> Variability | None:
    """A typical dimension of the power table. With no changes, they vary as controls do."""
    usable = power[power["sd_control"] > 0]
    if usable.empty or usable[control_column].isna().all():
        return None
    sd_change = usable["sd_change"].where(usable["sd_change"] > 0, usable["sd_control"])
    return Variability(
        sd_change=float(math.sqrt((sd_change**2).mean())),
        sd_control=float(math.sqrt((usable[control_column] ** 2).mean())),
        controls=round(usable["controls"].mean()),
    )


def standpoints_needed(sd: float, margin: float) -> int:
    """For a mean change that lies `margin` above the drift floor."""
    return math.ceil((Z * sd / margin) ** 2)
