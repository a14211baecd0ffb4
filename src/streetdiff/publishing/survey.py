"""The report of a survey: its finding, the map, each change's pictures, and the coverage."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from PIL import ImageColor

from streetdiff.detect.detection import MaskClass
from streetdiff.drives.video import VIDEO_SUFFIXES
from streetdiff.engine.paths import without_folders
from streetdiff.engine.progress import warn
from streetdiff.engine.writer import Writer
from streetdiff.errors import ItemError
from streetdiff.imagery.pixels import Rgb, size_of
from streetdiff.places.pairwise.stations import COMPARED, REASONS, Span
from streetdiff.places.pairwise.things import COVERAGE
from streetdiff.publishing import maps, viewer
from streetdiff.publishing.page import (
    Card,
    ChangeList,
    Gallery,
    Note,
    Page,
    Part,
    Photo,
    Section,
    Table,
    failures_section,
)
from streetdiff.publishing.style import AMBER
from streetdiff.runs.blurring import is_as_chosen
from streetdiff.runs.folder import PAIRS
from streetdiff.runs.overlays import COLOURS
from streetdiff.runs.survey import Change, Polygon, Survey, SurveyReview, standing
from streetdiff.runs.survey_changes import sharp_picture
from streetdiff.runs.survey_files import line_of
from streetdiff.wording import count

CARDS = 12
_CARD_PX = 800
_COMPARED = maps.Look("compared", "#3d4852")
_NOT_COMPARED = maps.Look("not compared", AMBER, dashed=True)


def finding(review: SurveyReview) -> str:
    survey, changes = review.survey, standing(review.changes())
    by_model = f" after review (the model found {len(survey.changes):,})" if review.begun else ""
    if changes and not survey.compared_m:
        return f"{count(len(changes), 'change')}{by_model}, but no stretch was compared in full."
    if not survey.compared_m:
        longest = max(survey.spans, key=lambda span: span.length_m)
        return f"Nothing was compared, so nothing is known about change. {longest.reason}"
    found = count(len(changes), "change") if changes else "No change"
    # Never rounded up to the whole route.
    share = f"{int(100 * survey.compared_share + 1e-6)}%"
    if survey.placed:
        where = f"the {_length(survey.compared_m)} that could be compared, {share} of the route"
    else:
        where = f"the {share} of the frames that could be compared"
    return f"{found}{by_model} in {where}."


def page(files: Writer, review: SurveyReview) -> Page:
    survey, every = review.survey, review.changes()
    changes = standing(every)
    sections = [Section("Map", [_map(survey, changes)])] if survey.placed else []
    if every:
        cards = [*_cards(files.root, changes[:CARDS])]
        sections.append(Section("Changes", [Gallery(cards), _list(files, every, survey.placed)]))
    if not all(map(is_as_chosen, (files.root / PAIRS).rglob("overlay.png"))):
        warn(
            f"{files.root / PAIRS} holds overlays that may be sharp, so the report does not link "
            "to them. Run the survey again to draw them anew."
        )
    sections.append(Section("What was compared", _coverage(survey)))
    sections += failures_section([(one.item, one.cause) for one in survey.failures])
    cautions = filter(None, [without_folders(survey.stopped or ""), *survey.cautions])
    passes = Path(survey.old), Path(survey.new)
    # Any other pass may go by the name of a folder, which is not for a page that is sent on.
    filmed = all(path.suffix.lower() in VIDEO_SUFFIXES for path in passes)
    title = f"Survey of {' and '.join(path.name for path in passes) if filmed else 'two passes'}"
    return Page(title, finding(review), sections, [*map(Note, cautions)])


def views_of(root: Path, change: Change) -> list[viewer.View]:
    view = viewer.View(
        sharp_picture(root, change.before),
        sharp_picture(root, change.after),
        outlines={"before": change.outline_before, "after": change.outline_after},
        labels=(change.old_frame, change.new_frame),
        direction=change.direction,
    )
    return [view]


def _length(metres: float) -> str:
    return f"{metres:,.0f} m" if metres < 2000 else f"{metres / 1000:,.1f} km"


def _title(change: Change) -> str:
    return f"{change.label} {change.direction}"


def _position(change: Change) -> maps.Position | None:
    if change.lat is None or change.lon is None:
        return None
    if change.position == "camera":
        return maps.Position(change.lat, change.lon, None, change.bearing_deg, at_camera=True)
    return maps.Position(change.lat, change.lon, change.position_error_m)


def _caption(change: Change) -> str:
    seen = f"{count(change.sightings, 'sighting')}, confidence {change.confidence:.2f}."
    if change.position == "triangulated":
        return f"{seen} Placed to within {change.position_error_m:g} m."
    if change.position == "camera":
        return (
            f"{seen} The point is the camera's. The thing is at {change.bearing_deg:.0f}° from it."
        )
    return f"{seen} It has no position."


def _map(survey: Survey, changes: Sequence[Change]) -> maps.Map:
    lines = [
        maps.Feature(
            line,
            _COMPARED if span.status == COMPARED else _NOT_COMPARED,
            "Compared" if span.status == COMPARED else "Not compared",
            ({"why": span.reason} if span.reason else {}) | {"frames": _frames(span)},
        )
        for span in survey.spans
        if (line := line_of(span))
    ]
    points = [
        maps.Feature(
            position,
            maps.BY_DIRECTION[change.direction],
            _title(change),
            {"id": change.id, "evidence": _caption(change)},
            change.id,
        )
        for change in reversed(changes)
        if (position := _position(change))
    ]
    caption = (
        f"Each circle holds its thing with a probability of about {COVERAGE:.0%}. Along a dashed "
        "line nothing is known: it was not compared."
    )
    return maps.Map([*lines, *points], caption)


def _frames(span: Span) -> str:
    return " to ".join(dict.fromkeys([span.first_frame, span.last_frame]))


def _cards(root: Path, changes: Sequence[Change]) -> Iterator[Card]:
    for change in changes:
        sides = (
            (change.before, change.outline_before, f"Before: {change.old_frame}"),
            (change.after, change.outline_after, f"After: {change.new_frame}"),
        )
        try:
            photos = [
                Photo.of(
                    sharp_picture(root, path),
                    label,
                    longest_side=_CARD_PX,
                    draw=partial(_outlined, outline),
                )
                for path, outline, label in sides
            ]
        except ItemError:
            continue
        badge = "accepted" if change.status == "accepted" else change.id
        yield Card(_title(change), photos, badge, caption=_caption(change), change=change.id)


def _outlined(outline: Sequence[Polygon], pixels: Rgb) -> Rgb:
    pixels = pixels.copy()
    rings = [np.multiply(ring, size_of(pixels)).round().astype(np.int32) for ring in outline]
    cv2.polylines(pixels, rings, True, ImageColor.getrgb(COLOURS[MaskClass.OBJECT]), 2, cv2.LINE_AA)
    return pixels


def _list(files: Writer, changes: Sequence[Change], placed: bool) -> ChangeList:
    rows = pd.DataFrame(
        {
            "id": change.id,
            "name": change.label,
            "kind": change.kind,
            "direction": change.direction,
            "confidence": change.confidence,
            "sightings": change.sightings,
            **({"error (m)": change.position_error_m} if placed else {"frame": change.new_frame}),
            "review": change.status,
        }
        for change in changes
    )
    caption = "Confidence ranks changes, and is not a probability. A row opens its pictures."
    opened = [_opened(files, change) for change in changes]
    return ChangeList(rows, caption, opened, filters=("direction", "kind", "review"))


def _opened(files: Writer, change: Change) -> viewer.Change:
    root = files.root
    try:
        pictures = viewer.write_views(files, views_of(root, change))
    except ItemError:
        pictures = None
    overlays = {pair: f"{PAIRS}/{pair}/overlay.png" for pair in change.pairs if change.linked}
    links = {pair: file for pair, file in overlays.items() if is_as_chosen(root / file)}
    caption = f"{_title(change)}. {_caption(change)}"
    return viewer.Change(change.id, caption, pictures, links, _position(change))


def _coverage(survey: Survey) -> list[Part]:
    measure = "metres" if survey.placed else "frames"
    rows = pd.DataFrame(
        {
            "outcome": "Compared." if span.status == COMPARED else REASONS[span.status],
            "pass": "old" if span.side == "before" else "new",
            "where": _frames(span),
            measure: round(span.length_m) if survey.placed else span.frames,
            "detail": "" if span.reason in REASONS.values() else span.reason,
        }
        for span in survey.spans
    )
    totals = rows.groupby("outcome", sort=False, as_index=False)[measure].sum()
    return [
        Table(totals, "Where the passes were not compared, a change would not have been found."),
        Table(rows, "Each stretch, as in coverage.geojson", folded=True),
    ]
