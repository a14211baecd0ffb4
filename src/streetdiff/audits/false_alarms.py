"""The mask detector on pairs in which nothing changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd

from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.pipeline import Pipeline
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import Picture
from streetdiff.panel.pairs import Pair, Photograph
from streetdiff.results import RunLog

DETECTOR = "detector"
"""Its name among the instruments of an audit."""

Case: TypeAlias = tuple[Any, ...]
"""The photograph, the group that the pair belongs to, and anything else that tells it apart."""


@dataclass(frozen=True)
class Alarms:
    verdicts: pd.DataFrame
    """A row per pair: its case, the verdict, and what was marked as lasting change."""
    worst: Mapping[Case, Sight]
    """The most confident false alarm of each group that had one."""


def false_alarms(
    pairs: Mapping[Case, tuple[Picture, Picture]],
    names: Sequence[str],
    settings: DetectorSettings,
    store: Store,
    log: RunLog,
) -> Alarms:
    """Compare each pair as it is, with no knowledge of its cameras. `names` head a case's parts."""
    cases = {" ".join(map(str, case)): case for case in pairs}
    unchanged = [
        Pair(name, Photograph(before), Photograph(after), caption="")
        for name, (before, after) in zip(cases, pairs.values(), strict=True)
    ]
    rows, worst = {}, dict[Any, tuple[Case, Sight]]()
    for draft in Pipeline(settings, store, log, rectify=False).run(unchanged):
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
