"""What a report says about compared pairs. Its tables have the columns of changes.csv.

Where there is a review, the person's account leads and the detector's stands beside it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd
from matplotlib.patches import Patch

from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import SIDES, Side
from streetdiff.detect.rectify import Decoded
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.paths import model_name, without_folders
from streetdiff.engine.progress import track, warn
from streetdiff.engine.writer import Writer
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.publishing import style
from streetdiff.publishing.maps import BY_DIRECTION, Feature, Look, Map, Position
from streetdiff.publishing.page import (
    Card,
    ChangeList,
    Figure,
    Gallery,
    Link,
    Note,
    Part,
    Photo,
    Section,
    Table,
    Tone,
)
from streetdiff.publishing.viewer import Change, Pictures, View, write_copy, write_views
from streetdiff.runs.blurring import publishable
from streetdiff.runs.folder import REPORT
from streetdiff.runs.index import ComparedPair, compared_pairs, read_index, with_tags
from streetdiff.runs.overlays import COLOURS, LEGEND, described
from streetdiff.runs.pair_files import OVERLAY, RESULT, VIEWS, update_pictures
from streetdiff.runs.reviewed import (
    MODEL_LABELLED,
    REVIEWED,
    as_reviewed,
    review_note,
    reviewed_pairs,
    reviewed_scores,
)
from streetdiff.vlm.client import Vlm
from streetdiff.wording import count, listed, spaced

TITLE = "What changed"

_SHOWN = {"changed": 12, "unchanged": 4, "cannot_tell": 3}
"""Pairs whose pictures are in the page itself."""
_SIDE_PX = 900
_TONES: dict[str, Tone] = {"changed": "alert", "unchanged": "good", "cannot_tell": "warning"}
_LISTED = ["id", "verdict", "confidence", "changes", "review", "detector", "role"]
_FILTERS = ("verdict", "review", "role")
_LINKED = (OVERLAY, "mask.png", "mask_before.png", RESULT, VIEWS)
_QUIET_LOOKS = {
    "unchanged": Look("unchanged", style.GREY, "circle", "none"),
    "cannot_tell": Look("cannot tell", style.INK, "square", "none"),
}


def tally(changes: pd.DataFrame) -> dict[str, int]:
    """The detector's verdicts and, after a review, those that it leaves."""
    counts = {"pairs": len(changes)}
    counts |= {name: int((changes["verdict"] == name).sum()) for name in _TONES}
    if "review" in changes:
        verdicts = changes["reviewed_verdict"]
        counts |= {f"reviewed_{n}": int((verdicts == n).sum()) for n in (*_TONES, "discarded")}
    return counts


def finding(changes: pd.DataFrame) -> str:
    if "review" not in changes:
        return detectors_finding(changes)
    if len(changes) == 1:
        only = as_reviewed(changes).iloc[0]
        return f"After review, {_verdict(only)}. The detector said {spaced(only['detector'])}."
    counts = tally(changes)
    rest = {
        "discarded": counts["reviewed_discarded"],
        "could not be compared": counts["reviewed_cannot_tell"],
        "not yet accepted": int((~changes["review"].isin(["accepted", "discarded"])).sum()),
    }
    others = ", ".join(f"{number:,} {words}" for words, number in rest.items() if number)
    return (
        f"After review, {counts['reviewed_changed']:,} of {count(len(changes), 'pair')} changed"
        f"{f' ({others})' if others else ''}. The detector found change in {counts['changed']:,}."
    )


def detectors_finding(changes: pd.DataFrame) -> str:
    counts = tally(changes)
    if len(changes) == 1:
        only = changes.iloc[0]
        verdict, reason = _verdict(only), f" {only['reason']}" * (only["verdict"] != "changed")
        return f"{verdict[0].upper()}{verdict[1:]}.{reason}"
    pairs = count(len(changes), "pair")
    if counts["cannot_tell"] == len(changes):
        return f"None of the {pairs} could be compared."
    sentence = f"The detector found change in {counts['changed']:,} of {pairs}"
    if counts["cannot_tell"]:
        sentence += f"; {counts['cannot_tell']:,} could not be compared"
    return sentence + "."


def _verdict(row: pd.Series) -> str:
    if row["verdict"] == "changed":
        return f"changed: {listed(row['changes'].split('; '), limit=6)}"
    return spaced(row["verdict"])


def review_notes(root: Path, changes: pd.DataFrame | None) -> list[Note]:
    """What a reader must know of the folder's review, or of the want of one."""
    if changes is None:
        return []
    notes = [Note(text) for text in filter(None, [review_note(root)])]
    if "labels" in changes and (changes["labels"] == MODEL_LABELLED).any():
        exception = ", but for those that the review accepted" if "review" in changes else ""
        text = (
            f"These masks are {MODEL_LABELLED}{exception}. Some objects are false and others are "
            "missed, so correct them with `streetdiff review` before training on them."
        )
        notes.append(Note(text))
    if reviewed_scores(root) is not None:
        text = (
            "The analysis of the noise here keeps the study's own labels. The one under the "
            f"review's change points is in {REVIEWED}/{REPORT}."
        )
        notes.append(Note(text, "neutral", Link("Open it.", f"{REVIEWED}/{REPORT}")))
    return notes


def failures_section(failures: Sequence[tuple[str, str]]) -> list[Section]:
    rows = pd.DataFrame(failures, columns=["item", "cause"]).map(without_folders)
    caption = "Running the same command again tries these again."
    return [Section(f"{count(len(rows), 'failure')}", [Table(rows, caption)])] if failures else []


def pictured_changes(
    files: Writer, changes: pd.DataFrame, vlm: Vlm | None, detector: DetectorSettings
) -> Section:
    notes = []
    if vlm and detector.names and changes["objects"].any():
        notes.append(f"Objects are named by {model_name(vlm.name)}.")
        if vlm.is_local:
            notes.append("It sees one crop at a time, and a small model often names one wrongly.")
    if detector.phrases:
        notes.append(f"Only the changes that match “{', '.join(detector.phrases)}” are kept.")
    return changes_section(files, changes, " ".join(notes))


def changes_section(files: Writer, changes: pd.DataFrame, note: str) -> Section:
    """The likeliest change, the map, the list of every pair, and further pictures.

    It writes the viewer's pictures beside the report.
    """
    root, rows = files.root, as_reviewed(changes)
    first = _worth_showing(rows)
    pictured = [*dict.fromkeys([*first, *rows["id"][rows["verdict"] == "changed"]])]
    own = {change.id: change for change in _unpictured(files, rows)}
    shown: list[Card] = []
    spots: list[Feature] = []
    for reviewed in track(reviewed_pairs(root, pictured), "Writing the report", len(pictured)):
        pair = with_tags(reviewed.pair)
        sights, pictures = _sights(pair), None
        with suppress(ItemError):
            pictures = _pictures(files, pair, sights)
            shown += [_card(pair, sights)] if sights and pair.id in first else []
        caption = _caption(sights) if sights else pair.reason
        own[pair.id] = replace(
            own[pair.id], caption=caption, pictures=pictures, position=_camera(pair)
        )
        spots += _spots(pair)
    parts: list[Part] = [Gallery(shown[:1]), _legend()] if shown else []
    parts += [Note(note, "neutral")] if note else []
    parts += [_map(rows, own, spots)] if spots else []
    parts.append(_list(rows, list(own.values())))
    return Section(TITLE, parts + ([Gallery(shown[1:])] if shown[1:] else []))


def cards(root: Path, remarks: Mapping[str, str]) -> list[Card]:
    """The detector's own result for each id in `remarks` that can be drawn, with that remark."""
    drawn = []
    for pair in compared_pairs(root, remarks):
        with suppress(ItemError):
            drawn += [_card(pair, sights, remarks[pair.id])] if (sights := _sights(pair)) else []
    return drawn


def _worth_showing(rows: pd.DataFrame) -> list[str]:
    """The ids for the gallery: the likeliest changes, and an even spread of each other verdict."""
    shown: list[str] = []
    for verdict, most in _SHOWN.items():
        ids = rows["id"][rows["verdict"] == verdict]
        step = 1 if verdict == "changed" else max(1, len(ids) // most)
        shown += list(ids.iloc[::step][:most])
    return shown


def _sights(pair: ComparedPair) -> list[Sight]:
    """Of two panoramas, the view that decides the verdict comes first."""
    if pair.comparison is None:
        return []
    photographs: list[Picture] = [pair.before, pair.after]
    with suppress(ItemError):  # So that the views of a panorama share one blurred copy of it.
        photographs = list(map(publishable, photographs))
    sights = pair.comparison.sights(*map(Decoded, photographs))
    return sorted(
        sights, key=lambda s: (s.detection.verdict != pair.verdict, -s.detection.confidence)
    )


def _card(pair: ComparedPair, sights: Sequence[Sight], remark: str = "") -> Card:
    """May raise ItemError."""

    def photo(side: Side, date: str) -> Photo:
        label = ", ".join(filter(None, [side.capitalize(), date]))
        return Photo.marked(sights[0], side, label, longest_side=_SIDE_PX)

    photos = list(map(photo, SIDES, _dates(pair)))
    caption = f"{_caption(sights)} {remark}".strip()
    title, verdict = pair.standpoint or pair.id, pair.verdict
    return Card(title, photos, spaced(verdict), _TONES[verdict], caption, change=pair.id)


def _caption(sights: Sequence[Sight]) -> str:
    sight = sights[0]
    found = listed(f"{described(one)} ({one.confidence:.2f})" for one in sight.detection.lasting)
    view = f"The view at {sight.heading}°, of {len(sights)}. " if sight.heading else ""
    return view + (f"{found[0].upper()}{found[1:]}." if found else sight.detection.reason)


def _dates(pair: ComparedPair) -> tuple[str, str]:
    before, after = (
        f"{date:%B %Y}" if date else "" for date in (pair.before_date, pair.after_date)
    )
    return before, after


def _pictures(files: Writer, pair: ComparedPair, sights: Sequence[Sight]) -> Pictures | None:
    views = [
        View(one.before, one.after, one.detection, title=f"{one.heading}°", labels=_dates(pair))
        for one in sights
        if one.detection.verdict == pair.verdict
    ]
    return write_views(files, views) if views else None


def _unpictured(files: Writer, rows: pd.DataFrame) -> Iterator[Change]:
    """Each pair from its row alone, with copies of its photographs that lack outlines.

    A link to the user's own files would name their folders.
    """
    root = files.root
    index = read_index(root).set_index("id")
    outdated = []

    @cache
    def photograph(path: str) -> PhotoFile:
        return PhotoFile((root / path).resolve())

    for row in track(rows.to_dict("records"), "Copying the photographs", len(rows)):
        copies = None
        before, after = (photograph(index[side][row["id"]]) for side in SIDES)
        if pd.notna(row["common_view"]):
            with suppress(ItemError):
                copies = write_copy(files, before), write_copy(files, after)
        names = list(_LINKED)
        if not update_pictures(files, root / row["folder"], (before, after)):
            names = [name for name in names if name not in (OVERLAY, VIEWS)]
            outdated.append(row["id"])
        own = (Path(row["folder"], name) for name in names)
        links: dict[str, str] = dict(zip(SIDES, copies or (), strict=False))
        links |= {file.name: file.as_posix() for file in own if (root / file).exists()}
        placed = pd.notna(row.get("lat")) and pd.notna(row.get("lon"))
        position = Position(row["lat"], row["lon"], at_camera=True) if placed else None
        yield Change(row["id"], row["reason"], None, links, position, copies)
    if outdated:
        warn(
            f"The overlays of {listed(outdated, limit=4)} cannot be drawn again without their "
            "photographs. They may be sharp, so the report does not link to them."
        )


def _camera(pair: ComparedPair, bearing_deg: float | None = None) -> Position | None:
    if pair.lat is None or pair.lon is None:
        return None
    return Position(pair.lat, pair.lon, bearing_deg=bearing_deg, at_camera=True)


def _spots(pair: ComparedPair) -> Iterator[Feature]:
    """A point for each changed object of a pair that has a position."""
    if pair.comparison is None or pair.verdict != "changed":
        return
    facts = {"pair": pair.id, "between": " and ".join(filter(None, _dates(pair)))}
    for view, detection in enumerate(pair.comparison.detections):
        for found in detection.lasting:
            if position := _camera(pair, pair.comparison.bearing_deg(view, found)):
                told = {name: text for name, text in facts.items() if text}
                told["confidence"] = f"{found.confidence:.2f}"
                yield Feature(
                    position, BY_DIRECTION[found.direction], described(found), told, pair.id
                )


def _map(rows: pd.DataFrame, changes: Mapping[str, Change], spots: Iterable[Feature]) -> Map:
    quiet = [
        Feature(position, _QUIET_LOOKS[verdict], spaced(verdict), {"pair": name}, name)
        for name, verdict in zip(rows["id"], rows["verdict"], strict=True)
        if verdict in _QUIET_LOOKS and (position := changes[name].position)
    ]
    caption = (
        "Each point is only where the camera stood. Where its heading and lens are known, a line "
        "points towards the change."
    )
    changed = rows["id"][rows["verdict"] == "changed"]
    if unplaced := sum(changes[name].position is None for name in changed):
        caption += f" Not shown: {count(unplaced, 'changed pair')} with no position."
    return Map([*quiet, *spots], caption)


def _list(rows: pd.DataFrame, changes: Sequence[Change]) -> ChangeList:
    shown = rows.filter(_LISTED).fillna({"changes": rows["reason"]})
    shown = shown.rename(columns={"changes": "found"})
    for name in shown.columns.intersection(["verdict", "detector"]):
        shown[name] = shown[name].map(spaced)
    caption = (
        f"{count(len(rows), 'pair')}, the likeliest change first, as in changes.csv. "
        "A row opens its photographs and files."
    )
    filters = [name for name in _FILTERS if name in shown and shown[name].nunique() > 1]
    return ChangeList(shown, caption, changes, filters=filters)


@cache
def _legend() -> Figure:
    with style.drawing(height_in=0.3) as figure:
        swatches = [Patch(color=COLOURS[kind], label=text) for kind, text in LEGEND.items()]
        figure.legend(handles=swatches, ncols=len(swatches), loc="center left", borderaxespad=0)
    caption = (
        "Only an object makes a pair changed. A thin outline marks its place in the photograph "
        "that lacks it. Confidence ranks objects, and is not a probability."
    )
    return Figure.of("legend", figure, caption)
