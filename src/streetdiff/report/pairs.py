"""What a report says about compared pairs. Its tables have the columns of changes.csv."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import pandas as pd
from matplotlib.patches import Patch

from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import Side, Verdict
from streetdiff.detect.rectify import Decoded
from streetdiff.detect.settings import DetectorSettings
from streetdiff.errors import ItemError
from streetdiff.report import style
from streetdiff.report.page import Card, Figure, Gallery, Note, Part, Photo, Section, Table, Tone
from streetdiff.runs.index import compared_pairs
from streetdiff.runs.overlays import COLOURS, LEGEND, described, marked
from streetdiff.vlm.client import Vlm
from streetdiff.wording import count, listed, spaced

_SHOWN = {"changed": 12, "unchanged": 4, "cannot_tell": 3}
"""At about 200 kB a pair, the page stays under 5 MB."""
_UNFOLDED = 12
_SIDE_PX = 720
_TONES: dict[str, Tone] = {"changed": "alert", "unchanged": "good", "cannot_tell": "warning"}
_LISTED = ["id", "verdict", "confidence", "changes", "reason"]


def tally(changes: pd.DataFrame) -> dict[str, int]:
    verdicts = changes["verdict"]
    return {"pairs": len(changes)} | {name: int((verdicts == name).sum()) for name in _TONES}


def finding(changes: pd.DataFrame) -> str:
    counts = tally(changes)
    if len(changes) == 1:
        only = changes.iloc[0]
        opening = spaced(only["verdict"]).capitalize()
        if only["verdict"] == "changed":
            return f"{opening}: {listed(only['changes'].split('; '), limit=6)}."
        return f"{opening}. {only['reason']}"
    pairs = count(len(changes), "pair")
    if counts["cannot_tell"] == len(changes):
        return f"None of the {pairs} could be compared."
    sentence = f"The detector found change in {counts['changed']:,} of {pairs}"
    if counts["cannot_tell"]:
        sentence += f"; {counts['cannot_tell']:,} could not be compared"
    return sentence + "."


def worth_showing(changes: pd.DataFrame) -> list[str]:
    """The ids for the gallery: the likeliest changes, and an even spread of each other verdict."""
    shown: list[str] = []
    for verdict, most in _SHOWN.items():
        ids = changes["id"][changes["verdict"] == verdict]
        step = 1 if verdict == "changed" else max(1, len(ids) // most)
        shown += list(ids.iloc[::step][:most])
    return shown


def card(
    title: str,
    verdict: Verdict,
    sights: Sequence[Sight],
    *,
    dates: Sequence[pd.Timestamp | None] = (None, None),
    remark: str = "",
) -> Card:
    """Of two panoramas it shows the view that decides the verdict. May raise ItemError."""
    sight = max(sights, key=lambda s: (s.detection.verdict == verdict, s.detection.confidence))
    detection = sight.detection

    def photo(side: Side, date: pd.Timestamp | None) -> Photo:
        label = side.capitalize() + (f", {date:%B %Y}" if date else "")
        return Photo.of(marked(sight, side, _SIDE_PX), label, longest_side=_SIDE_PX)

    objects = listed(f"{described(found)} ({found.confidence:.2f})" for found in detection.lasting)
    caption = [
        f"The view at {sight.heading}°, of {len(sights)}." if sight.heading else "",
        f"{objects[0].upper()}{objects[1:]}." if objects else detection.reason,
        remark,
    ]
    photos = [photo("before", dates[0]), photo("after", dates[1])]
    return Card(title, photos, spaced(verdict), _TONES[verdict], " ".join(filter(None, caption)))


def changes_section(
    changes: pd.DataFrame, cards: Sequence[Card], files_at: str, note: str
) -> Section:
    parts: list[Part] = [Gallery(cards[:1]), _legend(), Gallery(cards[1:])] if cards else []
    if note:
        parts.append(Note(note, "neutral"))
    if len(changes) > 1:
        rows = changes[_LISTED].fillna({"changes": ""})
        caption = (
            f"{count(len(changes), 'pair')}, the likeliest change first. "
            f"All are in changes.csv, and their masks in {files_at}."
        )
        rows = rows.assign(verdict=rows["verdict"].map(spaced))
        parts.append(Table(rows, caption, folded=len(rows) > _UNFOLDED, limit=100))
    return Section("What changed", parts)


def failures_section(failures: Sequence[tuple[str, str]]) -> list[Section]:
    rows = pd.DataFrame(failures, columns=["item", "cause"])
    caption = "Running the same command again tries these again."
    return [Section(f"{count(len(rows), 'failure')}", [Table(rows, caption)])] if failures else []


def _legend() -> Figure:
    with style.drawing(height_in=0.3) as figure:
        swatches = [Patch(color=COLOURS[kind], label=text) for kind, text in LEGEND.items()]
        figure.legend(handles=swatches, ncols=len(swatches), loc="center left", borderaxespad=0)
    caption = (
        "Only an object makes a pair changed. A thin outline marks its place in the photograph "
        "that lacks it. Confidence ranks objects, and is not a probability."
    )
    return Figure.of("legend", figure, caption)


def cards(root: Path, remarks: Mapping[str, str]) -> list[Card]:
    """A card for each id in `remarks` whose photographs can be read, with that remark."""
    drawn = []
    for pair in compared_pairs(root, remarks):
        if pair.comparison is None:
            continue
        sights = list(pair.comparison.sights(Decoded(pair.before), Decoded(pair.after)))
        dates = pair.before_date, pair.after_date
        title = pair.standpoint or pair.id
        with suppress(ItemError):
            drawn.append(card(title, pair.verdict, sights, dates=dates, remark=remarks[pair.id]))
    return drawn


def pictured_changes(
    root: Path, changes: pd.DataFrame, vlm: Vlm | None, detector: DetectorSettings, files_at: str
) -> Section:
    shown = cards(root, dict.fromkeys(worth_showing(changes), ""))
    notes = []
    if vlm and detector.names and changes["objects"].any():
        notes.append(f"Objects are named by {vlm.name}.")
        if vlm.is_local:
            notes.append("It sees one crop at a time, and a small model often names one wrongly.")
    if detector.phrases:
        notes.append(f"Only the changes that match “{', '.join(detector.phrases)}” are kept.")
    return changes_section(changes, shown, files_at, " ".join(notes))
