"""The options that `analyze` and `study` share, and the steps from a table to its analysis."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.panel.intervention import label_intervention, treatment_of
from streetdiff.panel.layers import LayerSource, area_of, read_areas, read_layer
from streetdiff.panel.scores import Scale, Scores, read_scores
from streetdiff.panel.tables import TableSource
from streetdiff.panel.transitions import build_panel
from streetdiff.stats.analysis import Analysis, analyse
from streetdiff.stats.noise import Rung

_MAX_BUFFER_M = 100_000


@dataclass(frozen=True, kw_only=True)
class AnalysisSettings:
    """Each field is described in `analyze`."""

    by: str | None = None
    treated: LayerSource | None = None
    since: str | date | None = None
    buffer_m: float = 0
    cluster: str | None = None
    covariates: Sequence[str] = ()
    areas: LayerSource | None = None
    map_margin: float | None = None
    day_first: bool | None = None

    def __post_init__(self) -> None:
        if isinstance(self.covariates, str):
            object.__setattr__(self, "covariates", [self.covariates])
        if (self.treated is None) != (self.since is None):
            raise InputError(
                "--treated and --since go together: give the layer, and a date or its column."
            )
        if not 0 <= self.buffer_m <= _MAX_BUFFER_M:
            raise InputError(f"--buffer must be from 0 to {_MAX_BUFFER_M:,} metres.")
        if self.buffer_m and self.treated is None:
            raise InputError("--buffer widens a layer, so it needs --treated.")
        if self.map_margin is not None and not 1e-6 <= self.map_margin < math.inf:
            raise InputError(f"--map-margin must be above zero, not {self.map_margin:g}.")

    @cached_property
    def neighbourhoods(self) -> pd.Series | None:
        return None if self.areas is None else read_areas(self.areas)

    def read(
        self,
        table: TableSource,
        *,
        dimensions: Sequence[str] = (),
        scale: Scale | None = None,
        scales: Mapping[str, Scale] | None = None,
        instrument: str | None = None,
        encoding: str | None = None,
    ) -> Scores:
        return read_scores(
            table,
            dimensions=dimensions,
            scale=scale,
            scales=scales,
            instrument=instrument,
            by=self.by,
            covariates=self.covariates,
            cluster=self.cluster,
            day_first=self.day_first,
            encoding=encoding,
        )

    def label(self, scores: Scores) -> Scores:
        """Apply the intervention, if there is one, and check that the layers meet the table."""
        if self.neighbourhoods is not None:
            positions = scores.table.rows.reindex(columns=["lat", "lon"]).drop_duplicates()
            if area_of(positions, self.neighbourhoods).empty:
                raise InputError(
                    f"--areas: no row of {scores.table.name} has a lat and lon inside any of them."
                )
        if self.treated is None or self.since is None:
            return scores
        return label_intervention(
            scores,
            read_layer(self.treated),
            self.since,
            buffer_m=self.buffer_m,
            cluster=self.cluster,
            day_first=self.day_first,
        )

    def analyse(
        self, scores: Scores, *, rungs: Sequence[Rung] = (), failing: Collection[str] = ()
    ) -> Analysis:
        panel = build_panel(scores)
        return analyse(
            panel,
            rungs=rungs,
            failing=failing,
            grouped=scores.by is not None,
            treatment=treatment_of(scores, panel.standpoints["name"], self.cluster),
            neighbourhoods=self.neighbourhoods,
            map_margin=self.map_margin,
        )

    @property
    def described(self) -> dict[str, Any]:
        """For the options of a manifest."""
        return {
            "by": self.by,
            "treated": _name(self.treated),
            "since": self.since and str(self.since),
            "buffer_m": self.buffer_m,
            "cluster": self.cluster,
            "covariates": list(self.covariates),
            "areas": _name(self.areas),
            "map_margin": self.map_margin,
            "day_first": self.day_first,
        }


def _name(layer: LayerSource | None) -> str | None:
    if layer is None:
        return None
    return "a data frame" if isinstance(layer, pd.DataFrame) else Path(layer).name
