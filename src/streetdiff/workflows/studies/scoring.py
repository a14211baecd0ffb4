"""Perception scores and image statistics for a study's visits."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine import running
from streetdiff.engine.keys import content_key
from streetdiff.engine.stage import Done, Failed, Stage
from streetdiff.engine.store import Store
from streetdiff.errors import RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.statistics import ImageStatistics, image_statistics
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.perception import score, score_fingerprint
from streetdiff.workflows.masks.compared import route
from streetdiff.workflows.result import Failure

_PACKED_AT = 500


class MeasureStatistics(Stage[Picture, ImageStatistics]):
    title = "Measuring light and sharpness"
    value_type = ImageStatistics

    def key(self, item: Picture) -> str:
        return content_key("statistics", item.digest)

    def __call__(self, item: Picture) -> ImageStatistics:
        return image_statistics(item.load())


class _Rows:
    """Gathers a row for each picture, packing them as they come: dicts take ten times the room."""

    def __init__(self, dtype: str) -> None:
        self._dtype = dtype
        self._loose: dict[Picture, Mapping[str, Any]] = {}
        self._packed: list[pd.DataFrame] = []

    def add(self, picture: Picture, row: Mapping[str, Any]) -> None:
        self._loose[picture] = row
        if len(self._loose) == _PACKED_AT:
            self._pack()

    def table(self) -> pd.DataFrame:
        if self._loose or not self._packed:
            self._pack()
        return pd.concat(self._packed)

    def _pack(self) -> None:
        rows, self._loose = self._loose, {}
        self._packed.append(pd.DataFrame([*rows.values()], index=[*rows], dtype=self._dtype))


@dataclass(frozen=True)
class Readings:
    scores: pd.DataFrame
    evidence: pd.DataFrame
    """Both have a row for each picture that was scored, and a column for each dimension."""
    instrument: str
    failures: list[Failure]
    stopped: str | None


def read_visits(visits: pd.DataFrame, vlm: Vlm) -> Readings:
    scores, evidence, failures, stopped = _Rows("float"), _Rows("str"), [], None
    try:
        for outcome in score(vlm, list(dict.fromkeys(visits["picture"].dropna()))):
            if isinstance(outcome, Failed):
                failures.append(Failure(outcome.item.name, outcome.cause))
            else:
                scores.add(outcome.item, outcome.value.scores)
                evidence.add(outcome.item, outcome.value.evidence)
    except RunStoppedError as error:
        stopped = str(error)
    return Readings(scores.table(), evidence.table(), score_fingerprint(vlm), failures, stopped)


def scores_table(
    visits: pd.DataFrame, readings: Readings, store: Store, root: Path
) -> pd.DataFrame:
    """An input to `analyze`. A visit without a reading keeps its row, for its label."""
    statistics = _Rows("float")
    for outcome in running.run(MeasureStatistics(), list(readings.scores.index), store):
        if isinstance(outcome, Done):
            statistics.add(outcome.item, vars(outcome.value))
    values = (_per_visit(rows, visits) for rows in (readings.scores, statistics.table()))
    named = _named(visits, root).assign(instrument=readings.instrument)
    return pd.concat([named, *values], axis=1)


def evidence_table(table: pd.DataFrame, visits: pd.DataFrame, readings: Readings) -> pd.DataFrame:
    """What the model gave as grounds for each score in `table`."""
    grounds = _per_visit(readings.evidence, visits).dropna(how="all")
    return table.filter(["standpoint", "date", "view", "path"]).join(grounds, how="inner")


def _per_visit(by_picture: pd.DataFrame, visits: pd.DataFrame) -> pd.DataFrame:
    return by_picture.reindex(visits["picture"]).set_axis(visits.index)


def _named(visits: pd.DataFrame, root: Path) -> pd.DataFrame:
    paths = visits["path"].map(lambda path: route(path, root), na_action="ignore")
    unused = [name for name in ("city", "lat", "lon", "panorama_id") if visits[name].isna().all()]
    digests = visits["picture"].map(lambda picture: picture.digest, na_action="ignore")
    return visits.assign(path=paths, image=digests.astype("str")).drop(columns=["picture", *unused])
