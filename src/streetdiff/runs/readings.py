"""What is read from a study's views: a VLM's scores and verdicts, and the shares of surfaces."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.detect import pipeline
from streetdiff.detect.detection import Surface, Verdict
from streetdiff.detect.rectify import FramePairs
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.paths import route
from streetdiff.engine.stage import Done, Failed, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import ImageStatistics, image_statistics
from streetdiff.panel.pairs import Pair
from streetdiff.panel.scores import PERCENT, SCALE, Scale
from streetdiff.results import RunLog
from streetdiff.vlm.change import KINDS, ChangePrompt, ChangeVerdict, ask_change
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import score, score_fingerprint

SHARES = {"green_share": Surface.PLANT, "sky_share": Surface.SKY, "building_share": Surface.BUILT}
"""Dimensions that give the percentage of a view that is each of these."""

_PACKED_AT = 500


class MeasureStatistics(Stage[Picture, ImageStatistics]):
    title = "Measuring light and sharpness"
    value_type = ImageStatistics

    def key(self, item: Picture) -> str:
        return content_key("statistics", item.digest)

    def __call__(self, item: Picture) -> ImageStatistics:
        return image_statistics(item.load())


class MeasureShares(Stage[Picture, dict[str, float]]):
    title = "Measuring green, sky and buildings"
    value_type = dict[str, float]

    def __init__(self, device: str) -> None:
        self.settings = DetectorSettings(device=device)
        self.device = device

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        return pipeline.detector_fingerprint(self.settings)

    def key(self, item: Picture) -> str:
        return content_key("shares", self._fingerprint, item.digest)

    def __call__(self, item: Picture) -> dict[str, float]:
        from streetdiff.detect.default.detector import default_detector  # A rerun loads no torch.

        surfaces = default_detector(self.settings).surfaces(item)
        return {name: 100 * float((surfaces == kind).mean()) for name, kind in SHARES.items()}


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

    @property
    def scales(self) -> dict[str, Scale]:
        return {name: PERCENT if name in SHARES else SCALE for name in self.scores}


def read_visits(visits: pd.DataFrame, vlm: Vlm, log: RunLog) -> Readings:
    scores, evidence = _Rows("float"), _Rows("str")
    for done in log.kept(score(vlm, list(dict.fromkeys(visits["picture"].dropna())))):
        scores.add(done.item, done.value.scores)
        evidence.add(done.item, done.value.evidence)
    return Readings(scores.table(), evidence.table(), score_fingerprint(vlm))


def with_shares(
    readings: Readings | None, visits: pd.DataFrame, device: str, store: Store, log: RunLog
) -> Readings:
    """Add the SHARES of each view to what a VLM read, if one did."""
    shares = _Rows("float")
    pictures = list(dict.fromkeys(visits["picture"].dropna()))
    for done in log.kept(running.run(MeasureShares(device), pictures, store)):
        shares.add(done.item, done.value)
    if readings is None:
        return Readings(shares.table(), pd.DataFrame(), "surface shares")
    return replace(readings, scores=pd.concat([readings.scores, shares.table()], axis=1))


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


_COLUMNS = ["id", "vlm_verdict", "vlm_kinds", "vlm_evidence", "vlm_instrument"]


def ask_about(
    pairs: Sequence[Pair],
    vlm: Vlm,
    store: Store,
    log: RunLog,
    *,
    prompt: ChangePrompt = "threshold",
) -> pd.DataFrame:
    """A row per pair: its id, and the VLM's verdict, kinds, evidence and fingerprint."""
    views: dict[str, list[tuple[Picture, Picture]]] = {pair.id: [] for pair in pairs}
    for framed in running.run(FramePairs(), pairs, store):
        if isinstance(framed, Done) and not framed.value.obstacle:
            pair = framed.item
            views[pair.id] += framed.value.shown(pair.before.picture, pair.after.picture)

    def asked() -> Iterator[Done[Any, ChangeVerdict] | Failed[Any]]:
        yield from ask_change(vlm, [*chain.from_iterable(views.values())], prompt=prompt)

    outcomes = {outcome.item: outcome for outcome in log.until_stopped(asked())}
    answers = {view: one.value for view, one in outcomes.items() if isinstance(one, Done)}
    for name, shown in views.items():
        for outcome in map(outcomes.get, shown):
            if isinstance(outcome, Failed):
                log.fail(name, outcome.cause)
    rows = [(name, *_joined([*map(answers.get, shown)])) for name, shown in views.items()]
    return pd.DataFrame(rows, columns=_COLUMNS, dtype="str")


def _joined(
    views: Sequence[ChangeVerdict | None],
) -> tuple[Verdict, str | None, str | None, str | None]:
    """As for the detector: changed if any view is, and unchanged only if all are."""
    answered = [view for view in views if view]
    changed = [view for view in answered if view.changed]
    if not changed and (not views or None in views):
        return "cannot_tell", None, None, None
    kinds = "; ".join(kind for kind in KINDS if any(kind in view.kinds for view in changed))
    evidence = " ".join(dict.fromkeys(view.evidence for view in changed or answered))
    return "changed" if changed else "unchanged", kinds or None, evidence, answered[0].instrument
