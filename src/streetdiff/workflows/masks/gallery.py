"""The pictures of a report, drawn from the pairs in its folder."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import pandas as pd

from streetdiff.detect.framing import Held
from streetdiff.detect.settings import DetectorSettings
from streetdiff.errors import ItemError
from streetdiff.report import pairs
from streetdiff.report.page import Card, Section
from streetdiff.vlm.asking import Vlm
from streetdiff.workflows.masks.compared import compared_pairs


def cards(root: Path, remarks: Mapping[str, str]) -> list[Card]:
    """A card for each id in `remarks` whose photographs can be read, with that remark."""
    drawn = []
    for pair in compared_pairs(root, remarks):
        if pair.comparison is None:
            continue
        sights = list(pair.comparison.sights(Held(pair.before), Held(pair.after)))
        dates = pair.before_date, pair.after_date
        title = pair.standpoint or pair.id
        with suppress(ItemError):
            drawn.append(
                pairs.card(title, pair.verdict, sights, dates=dates, remark=remarks[pair.id])
            )
    return drawn


def changes_section(
    root: Path, changes: pd.DataFrame, vlm: Vlm | None, detector: DetectorSettings, files_at: str
) -> Section:
    shown = cards(root, dict.fromkeys(pairs.worth_showing(changes), ""))
    notes = []
    if vlm and detector.names and changes["objects"].any():
        notes.append(f"Objects are named by {vlm.name}.")
        if vlm.is_local:
            notes.append("It sees one crop at a time, and a small model often names one wrongly.")
    if detector.phrases:
        notes.append(f"Only the changes that match “{', '.join(detector.phrases)}” are kept.")
    return pairs.changes_section(changes, shown, files_at, " ".join(notes))
