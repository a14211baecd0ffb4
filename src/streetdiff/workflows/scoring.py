"""Perception scores and image statistics for a study's visits."""

from dataclasses import asdict, dataclass
from pathlib import Path

import pandas as pd

from streetdiff.engine import running
from streetdiff.engine.keys import content_key
from streetdiff.engine.stage import Done, Failed, Stage
from streetdiff.engine.store import Store
from streetdiff.errors import RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.statistics import ImageStatistics, image_statistics
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.perception import Reading, score, score_fingerprint
from streetdiff.workflows.compared import route
from streetdiff.workflows.result import Failure


class MeasureStatistics(Stage[Picture, ImageStatistics]):
    title = "Measuring light and sharpness"
    value_type = ImageStatistics

    def key(self, item: Picture) -> str:
        return content_key("statistics", item.digest)

    def __call__(self, item: Picture) -> ImageStatistics:
        return image_statistics(item.load())


@dataclass(frozen=True)
class Readings:
    of: dict[Picture, Reading]
    instrument: str
    failures: list[Failure]
    stopped: str | None


def read_visits(visits: pd.DataFrame, vlm: Vlm) -> Readings:
    readings, failures, stopped = {}, [], None
    try:
        for outcome in score(vlm, list(dict.fromkeys(visits["picture"].dropna()))):
            if isinstance(outcome, Failed):
                failures.append(Failure(outcome.item.name, outcome.cause))
            else:
                readings[outcome.item] = outcome.value
    except RunStoppedError as error:
        stopped = str(error)
    return Readings(readings, score_fingerprint(vlm), failures, stopped)


def scores_table(
    visits: pd.DataFrame, readings: Readings, store: Store, root: Path
) -> pd.DataFrame:
    """An input to `analyze`. A visit without a reading keeps its row, for its label."""
    measured = running.run(MeasureStatistics(), list(readings.of), store)
    statistics = {one.item: asdict(one.value) for one in measured if isinstance(one, Done)}
    values = [
        {**readings.of[picture].scores, **statistics.get(picture, {})}
        if picture in readings.of
        else {}
        for picture in visits["picture"]
    ]
    rows = _named(visits, root).assign(instrument=readings.instrument)
    return rows.join(pd.DataFrame(values, index=visits.index, dtype=float))


def evidence_table(visits: pd.DataFrame, readings: Readings, root: Path) -> pd.DataFrame:
    """What the model gave as grounds for each score."""
    pictures = visits["picture"][visits["picture"].map(readings.of.__contains__)]
    grounds = pd.DataFrame([readings.of[one].evidence for one in pictures], index=pictures.index)
    return (
        _named(visits, root)
        .filter(["standpoint", "date", "view", "path"])
        .join(grounds, how="inner")
    )


def _named(visits: pd.DataFrame, root: Path) -> pd.DataFrame:
    paths = visits["path"].map(lambda path: route(path, root), na_action="ignore")
    unused = [name for name in ("city", "lat", "lon", "panorama_id") if visits[name].isna().all()]
    digests = visits["picture"].map(lambda picture: picture.digest, na_action="ignore")
    return visits.assign(path=paths, image=digests.astype("str")).drop(columns=["picture", *unused])
