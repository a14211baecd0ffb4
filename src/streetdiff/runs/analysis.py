"""The options that `analyze` and `study` share, and the record of an analysis."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.panel.intervention import (
    dated_features,
    label_events,
    label_intervention,
    treatment_of,
)
from streetdiff.panel.layers import Layer, LayerSource, area_of, read_areas, read_layer
from streetdiff.panel.scores import Scale, Scores, read_scores
from streetdiff.panel.tables import TableSource
from streetdiff.panel.transitions import build_panel
from streetdiff.stats.analysis import Analysis, analyse
from streetdiff.stats.noise import Rung

Events: TypeAlias = Literal["reviewed", "detected", "labels"]

_MAX_BUFFER_M = 100_000


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions:
    """As they were given, with each layer's name in its place."""

    by: str | None = None
    treated: str | None = None
    since: str | None = None
    buffer_m: float = 0
    ring_m: float = 0
    events: Events | None = None
    cluster: str | None = None
    covariates: Sequence[str] = ()
    areas: str | None = None
    map_margin: float | None = None
    day_first: bool | None = None


@dataclass(frozen=True)
class AnalysisRecord:
    """All that an analysis follows from. No model is needed to work it out again."""

    scores: Scores
    """With any treatment's dates and labels."""
    options: AnalysisOptions = AnalysisOptions()
    areas: pd.Series | None = None
    treated: pd.DataFrame | None = None
    """The features of the intervention, as `dated_features` gives them."""
    rungs: Sequence[Rung] = ()
    failing: Sequence[str] = ()
    """The dimensions that the instrument is known not to measure."""
    validity: str | None = None
    """What is known of the instrument, in a sentence."""

    @cached_property
    def analysis(self) -> Analysis:
        panel = build_panel(self.scores)
        return analyse(
            panel,
            rungs=self.rungs,
            failing=self.failing,
            grouped=self.scores.by is not None,
            treatment=treatment_of(self.scores, panel.standpoints["name"], self.options.cluster),
            neighbourhoods=self.areas,
            map_margin=self.options.map_margin,
        )

    @property
    def rows(self) -> pd.DataFrame:
        return self.scores.table.rows

    def with_rows(self, rows: pd.DataFrame) -> Self:
        """The same rows with other columns, such as a review's `change_point`."""
        table = replace(self.scores.table, rows=rows)
        return replace(self, scores=replace(self.scores, table=table))


@dataclass(frozen=True)
class Analysed:
    """The record of `analyze`. Any other that has this field, as a study's does, reads as one."""

    analysis: AnalysisRecord | None = None


@dataclass(frozen=True, kw_only=True)
class AnalysisSettings:
    """Each field is described in `analyze`."""

    by: str | None = None
    treated: LayerSource | None = None
    since: str | date | None = None
    buffer_m: float = 0
    ring_m: float = 0
    events: Events | None = None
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
        if self.events and self.treated is not None:
            raise InputError("--events and --treated each say what the treatment is. Give one.")
        for flag, metres in (("--buffer", self.buffer_m), ("--ring", self.ring_m)):
            if not 0 <= metres <= _MAX_BUFFER_M:
                raise InputError(f"{flag} must be from 0 to {_MAX_BUFFER_M:,} metres.")
        if self.ring_m and self.treated is None and not self.events:
            raise InputError("--ring lies round a treatment, so it needs --treated or --events.")
        if self.buffer_m and self.treated is None:
            raise InputError("--buffer widens a layer, so it needs --treated.")
        if self.map_margin is not None and not 1e-6 <= self.map_margin < math.inf:
            raise InputError(f"--map-margin must be above zero, not {self.map_margin:g}.")

    @cached_property
    def neighbourhoods(self) -> pd.Series | None:
        return None if self.areas is None else read_areas(self.areas)

    @cached_property
    def layer(self) -> Layer | None:
        return None if self.treated is None else read_layer(self.treated)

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
        """Apply the treatment, if there is one, and check that the layers meet the table."""
        if self.neighbourhoods is not None:
            positions = scores.table.rows.reindex(columns=["lat", "lon"]).drop_duplicates()
            if area_of(positions, self.neighbourhoods).empty:
                raise InputError(
                    f"--areas: no row of {scores.table.name} has a lat and lon inside any of them."
                )
        if self.events:
            return label_events(scores, ring_m=self.ring_m)
        if self.layer is None or self.since is None:
            return scores
        return label_intervention(
            scores,
            self.layer,
            self.since,
            buffer_m=self.buffer_m,
            ring_m=self.ring_m,
            cluster=self.cluster,
            day_first=self.day_first,
        )

    def record(
        self,
        scores: Scores,
        *,
        rungs: Sequence[Rung] = (),
        failing: Collection[str] = (),
        validity: str | None = None,
    ) -> AnalysisRecord:
        """Of scores that have been read and labelled."""
        layer, since = self.layer, self.since
        treated = dated_features(layer, since, self.day_first) if layer and since else None
        options = replace(self.options, by=scores.by)
        return AnalysisRecord(
            scores, options, self.neighbourhoods, treated, rungs, tuple(failing), validity
        )

    @property
    def options(self) -> AnalysisOptions:
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        as_text: dict[str, Any] = {
            "treated": _name(self.treated),
            "since": self.since and str(self.since),
            "covariates": list(self.covariates),
            "areas": _name(self.areas),
        }
        return AnalysisOptions(**given | as_text)

    @property
    def described(self) -> dict[str, Any]:
        """For the options of a manifest."""
        return asdict(self.options)


def _name(layer: LayerSource | None) -> str | None:
    if layer is None:
        return None
    return "a data frame" if isinstance(layer, pd.DataFrame) else Path(layer).name
