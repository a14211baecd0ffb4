"""The mask detector on pairs in which nothing changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd

from streetdiff.audits.tally import Tally
from streetdiff.detect.comparison import DetectPairs, FramedPair, Sight
from streetdiff.detect.detection import MaskClass
from streetdiff.detect.rectify import Framing
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import Picture
from streetdiff.panel.pairs import Pair, Photograph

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
    tally: Tally,
) -> Alarms:
    """Compare each pair as it is, with no knowledge of its cameras. `names` head a case's parts."""
    cases = list(pairs)
    items = [
        FramedPair(Pair(str(number), Photograph(before), Photograph(after)), Framing(None, None))
        for number, (before, after) in enumerate(pairs.values())
    ]
    outcomes = running.run(DetectPairs(settings), items, store)
    rows, worst = {}, dict[Any, tuple[Case, Sight]]()
    for done in tally.kept(outcomes, lambda item: item.pair.after.picture.name):
        case, (detection,) = cases[int(done.item.pair.id)], done.value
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
    verdicts = pd.DataFrame([(*c, *rows[c]) for c in cases if c in rows], columns=columns)
    return Alarms(verdicts, dict(sorted(worst.values(), key=lambda one: one[0][1])))
