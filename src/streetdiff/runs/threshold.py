"""--false-alarm-rate: the detector's threshold, set from pairs in which nothing changed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.pipeline import Pipeline
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.stage import content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.panel.pairs import Pair, read_pairs
from streetdiff.panel.tables import Column, TableSource, read_table
from streetdiff.results import RunLog
from streetdiff.stats.accuracy import ChangedRate, conformal_threshold, fewest_pairs
from streetdiff.vlm.client import Vlm
from streetdiff.wording import count

_STEPS = 10_000
"""A threshold is rounded up to four decimals, so that it can be typed again."""


@dataclass(frozen=True)
class Calibration:
    wanted: float
    threshold: float
    setting_pairs: int
    held_out: ChangedRate
    """On the unchanged pairs that did not set the threshold."""

    @property
    def finding(self) -> str:
        return (
            f"For {100 * self.wanted:g}% false alarms, "
            f"{count(self.setting_pairs, 'unchanged pair')} set --alarm-threshold "
            f"{self.threshold:g}. Of the others, the detector called changed {self.held_out}."
        )

    @property
    def summary(self) -> dict[str, Any]:
        return {"calibration": vars(self) | {"held_out": self.held_out.row}}


def calibrated(
    settings: DetectorSettings,
    vlm: Vlm | None,
    store: Store,
    log: RunLog,
    controls: Sequence[Pair] = (),
    encoding: str | None = None,
) -> tuple[DetectorSettings, Calibration | None]:
    """The settings with the threshold that they ask for, if they ask for one.

    Half of the unchanged pairs set it, and the rest measure it. `controls` are the input's own,
    which serve where the settings name no table of them.
    """
    if (rate := settings.false_alarm_rate) is None:
        return settings, None
    table = settings.unchanged
    pairs = _by_place(read_pairs(table, encoding=encoding) if table else controls)
    _require_enough(len(pairs), rate)

    def at(threshold: float) -> DetectorSettings:
        return replace(settings, alarm_threshold=threshold, false_alarm_rate=None, unchanged=None)

    def compared(some: Sequence[Pair], threshold: float) -> list[Comparison]:
        drafts = Pipeline(at(threshold), store, log, vlm=vlm).run(some)
        found = [draft.reprojected() for draft in drafts]
        if log.stopped:
            raise RunStoppedError(log.stopped)
        return found

    # At the highest threshold each pair gets its score, and no time goes on outlines.
    waiting, scores = pairs, list[float]()
    while waiting and (lacking := len(pairs) // 2 - len(scores)):
        scores += (one.confidence for one in compared(waiting[:lacking], 1.0))
        waiting = waiting[lacking:]
    _require_enough(len(scores) + len(waiting), rate)
    threshold = min(1.0, (math.floor(conformal_threshold(scores, rate) * _STEPS) + 1) / _STEPS)
    held_out = ChangedRate.of(one.verdict for one in compared(waiting, threshold))
    _require_enough(len(scores) + held_out.pairs, rate, measured=held_out.pairs > 0)
    return at(threshold), Calibration(rate, threshold, len(scores), held_out)


def unchanged_among(
    pairs: Sequence[Pair], table: TableSource, encoding: str | None = None
) -> list[Pair]:
    """Those that a table of pairs labels so: by `changed`, or else by a blank `mask`."""
    columns = [Column("id", required=True), Column("before"), Column("after")]
    rows = read_table(
        table, [*columns, Column("changed", "flag"), Column("mask", "path")], encoding=encoding
    ).rows
    if "changed" in rows:
        unchanged = ~rows["changed"].fillna(True).astype(bool)
    elif "mask" in rows:
        unchanged = rows["mask"].isna()
    else:
        return []
    ids = set(rows["id"][unchanged])
    return [pair for pair in pairs if pair.id in ids]


def _require_enough(usable: int, rate: float, *, measured: bool = True) -> None:
    needed = 2 * fewest_pairs(rate)
    if usable < needed or not measured:
        raise InputError(
            f"--false-alarm-rate {rate:g} needs {needed:,} readable pairs in which nothing "
            f"changed, half to set the threshold and half to measure it. There are {usable:,}. "
            "Give a table of them with --unchanged, label more controls, or allow a higher rate."
        )


def _by_place(pairs: Sequence[Pair]) -> list[Pair]:
    """Shuffled, with the pairs that share a photograph together: a place keeps to one half."""
    ends = [(pair.before.picture.name, pair.after.picture.name) for pair in pairs]
    places = DisjointSet(name for both in ends for name in both)
    for both in ends:
        places.merge(*both)
    first_id: dict[str, str] = {}
    for pair, (name, _) in zip(pairs, ends, strict=True):
        first_id.setdefault(places[name], pair.id)
    return sorted(pairs, key=lambda pair: content_key(first_id[places[pair.before.picture.name]]))
