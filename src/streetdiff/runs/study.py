"""What a study is to do, and what its steps found."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from streetdiff.detect.settings import DetectorSettings
from streetdiff.errors import InputError
from streetdiff.panel.gates import Gates
from streetdiff.panel.pairs import Pair
from streetdiff.panel.transitions import Role
from streetdiff.places.pairing import Pairing, PanelInput
from streetdiff.results import RunLog
from streetdiff.runs.analysis import AnalysisRecord, AnalysisSettings
from streetdiff.runs.index import with_places
from streetdiff.runs.readings import Readings
from streetdiff.runs.threshold import Calibration
from streetdiff.runs.timelines import Followed
from streetdiff.runs.visits import DEFAULT_HEADINGS_DEG, Labelled
from streetdiff.stats.noise import Rung
from streetdiff.stats.rates import changed_rates
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.settings import VlmSettings

JUDGES = {"verdict": "detector", "vlm_verdict": "VLM"}
GROUPS = {Role.CONTROL: "control", Role.CHANGE: "labelled change", Role.NEITHER: "other"}


@dataclass(frozen=True, kw_only=True)
class Design:
    """What a study is to do."""

    detector: DetectorSettings
    vlm: VlmSettings
    masks: bool = True
    scores: bool = True
    ask_change: bool = False
    noise_floor: int = 0
    gates: Gates = field(default_factory=Gates)
    headings_deg: Sequence[float] = DEFAULT_HEADINGS_DEG
    shares: bool = False
    analysis: AnalysisSettings = field(default_factory=AnalysisSettings)
    columns: pd.DataFrame | None = None
    """The frames table's columns that the analysis names."""
    redetect: bool | Collection[str] = False
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.ask_change and self.vlm.model == "none":
            raise InputError("--ask-change needs a model to ask, so --vlm cannot be none.")
        if not (self.masks or self.scored or self.shares or self.ask_change):
            raise InputError("With no masks and no scores there is nothing to do. Allow one.")
        if self.noise_floor < 0:
            raise InputError(f"--noise-floor must be 0 or more, not {self.noise_floor}.")
        if self.noise_floor and not self.scored:
            raise InputError("--noise-floor needs scores, so leave out --no-scores and --vlm none.")
        if self.detector.phrases and not self.masks:
            raise InputError("--look-for chooses among masks, so leave out --no-masks.")
        analysis = self.analysis
        asked = {
            "--by": analysis.by,
            "--areas": analysis.areas is not None,
            "--covariate": analysis.covariates,
            "--cluster": analysis.cluster,
        }
        if (flag := next(filter(asked.get, asked), None)) and not (self.scored or self.shares):
            raise InputError(
                f"{flag} applies to scores, so leave out --no-scores and --vlm none, or add "
                "--shares."
            )

    @property
    def options(self) -> dict[str, Any]:
        """For a manifest."""
        return {
            "masks": self.masks,
            "scores": self.scored,
            "ask_change": self.ask_change,
            "noise_floor": self.noise_floor,
            "gates": self.gates,
            "headings_deg": list(self.headings_deg),
            "shares": self.shares,
            **self.analysis.described,
        }

    @property
    def scored(self) -> bool:
        return self.scores and self.vlm.model != "none"


@dataclass(frozen=True)
class Analysed:
    table: pd.DataFrame
    """The rows of tables/scores.parquet."""
    evidence: pd.DataFrame
    record: AnalysisRecord


@dataclass
class Study:
    """What the steps have found so far. None marks one that is not part of the design."""

    panel: PanelInput
    design: Design
    vlm: Vlm | None
    pairing: Pairing
    labelled: Labelled
    log: RunLog
    calibration: Calibration | None = None
    kept_masks: bool = False
    """Whether the design has no masks, and those of an earlier run stay."""
    readings: Readings | None = None
    rungs: Sequence[Rung] = ()
    opinions: pd.DataFrame | None = None
    """The VLM's own verdict on each pair."""
    detector: Mapping[str, Any] | None = None
    """As the manifest describes it."""
    changes: pd.DataFrame | None = None
    """The rows of changes.csv."""
    followed: Followed | None = None
    rates: pd.DataFrame | None = None
    analysed: Analysed | None = None

    @property
    def controls(self) -> list[Pair]:
        """The pairs across which the labels say that nothing changed."""
        rows = self.labelled.with_roles(self.pairing.table)
        ids = set(rows["id"][rows["role"] == Role.CONTROL]) if "role" in rows else set()
        return [pair for pair in self.pairing.pairs if pair.id in ids]

    def with_places(self, rows: pd.DataFrame) -> pd.DataFrame:
        return with_places(rows, self.labelled.with_roles(self.pairing.table))


def verdict_rates(pairs: pd.DataFrame) -> pd.DataFrame:
    """How often each judge says `changed`, among the pairs of each role."""
    groups = pairs["role"].map(GROUPS) if "role" in pairs else "all"
    said = pairs.filter(list(JUDGES)).rename(columns=JUDGES).assign(group=groups)
    long = said.sort_values("group").melt("group", var_name="judge", value_name="verdict")
    return changed_rates(long, ["judge", "group"])
