"""Drawing a folder of compared pairs: their files, changes.csv, and their part of the report.

Where there is a review, the person's account leads and the detector's stands beside it.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import pandas as pd
from matplotlib.patches import Patch

from streetdiff.detect.comparison import Sight
from streetdiff.detect.detection import SIDES, Verdict
from streetdiff.detect.rectify import Decoded
from streetdiff.engine.progress import track, warn
from streetdiff.errors import ItemError
from streetdiff.panel.tables import write_table
from streetdiff.publishing import pair_files, style
from streetdiff.publishing.maps import BY_DIRECTION, Feature, Look, Position
from streetdiff.publishing.overlays import COLOURS, LEGEND
from streetdiff.publishing.page import Figure, Photo, macro_text, write_page
from streetdiff.publishing.rates import DrawnRates, draw_run
from streetdiff.publishing.viewer import Change, Pictures, View, write_copy, write_views
from streetdiff.runs.blurring import Blurrer
from streetdiff.runs.folder import TABLES, OutputFolder
from streetdiff.runs.pairs import (
    MODEL_LABELLED,
    ComparedPair,
    CompareRecord,
    Course,
    PairResults,
    PairsRecord,
    as_reviewed,
    described,
)
from streetdiff.runs.sample import Sample
from streetdiff.wording import listed, spaced

CHANGES, REVIEW_TABLE, INDEX = "changes.csv", "review.csv", f"{TABLES}/pairs.parquet"

_SHOWN = {"changed": 12, "unchanged": 4, "cannot_tell": 3}
"""Pairs whose pictures are in the page itself."""
_SIDE_PX = 900
_LISTED = ["id", "verdict", "confidence", "changes", "review", "detector", "role"]
_FILTERS = ("verdict", "review", "role")
_STATES = ["id", "standpoint", "before_date", "after_date", "status", "edited", "change_point"]
_QUIET_LOOKS = {
    "unchanged": Look("unchanged", style.GREY, "circle", "none"),
    "cannot_tell": Look("cannot tell", style.INK, "square", "none"),
}

_words = partial(macro_text, "pairs_words.html")


@dataclass(frozen=True)
class Example:
    """A pair whose photographs are in the page."""

    pair_id: str
    title: str
    verdict: Verdict
    photos: Sequence[Photo]
    caption: str


@dataclass(frozen=True)
class DrawnPairs:
    """What is left for the page once the pairs' own files are drawn."""

    record: PairsRecord
    changes: pd.DataFrame
    """The rows of changes.csv."""
    set_aside: str | None
    examples: Sequence[Example]
    viewed: Sequence[Change]
    features: Sequence[Feature]
    """Empty unless some change has a position."""
    unplaced: int
    """The changed pairs that have none."""
    rates: DrawnRates | None
    """If the run has groups or a random sample."""

    @property
    def finding(self) -> str:
        return finding(self.changes)

    @property
    def is_reviewed(self) -> bool:
        return "review" in self.changes

    @property
    def is_model_labelled(self) -> bool:
        return "labels" in self.changes and bool((self.changes["labels"] == MODEL_LABELLED).any())

    @property
    def listed(self) -> pd.DataFrame:
        rows = as_reviewed(self.changes)
        shown = rows.filter(_LISTED).fillna({"changes": rows["reason"]})
        for name in shown.columns.intersection(["verdict", "detector"]):
            shown[name] = shown[name].map(spaced)
        return shown.rename(columns={"changes": "found"})

    @property
    def filters(self) -> list[str]:
        rows = self.listed
        return [name for name in _FILTERS if name in rows and rows[name].nunique() > 1]

    @property
    def legend(self) -> Figure:
        return _legend()


@dataclass(frozen=True)
class Drawn:
    """What drawing a folder gives back, for a command's or a review's result."""

    findings: Sequence[str]
    """The first opens the report."""
    pairs: DrawnPairs | None
    course: Course


def draw(folder: OutputFolder) -> Drawn:
    """The folder of `compare` or `annotate`."""
    record = folder.record(CompareRecord)
    pairs = draw_pairs(folder, PairResults(folder.path, record.pairs))
    write_page(folder.files, "compare.html", kind=folder.kind, pairs=pairs, course=record.course)
    folder.prune()
    return Drawn([pairs.finding, *calibration_findings(record.course)], pairs, record.course)


def draw_pairs(folder: OutputFolder, results: PairResults) -> DrawnPairs:
    """Write each pair's folder, the tables that list them, and the pictures for the viewer."""
    files, root = folder.files, folder.path
    if not (log := results.decisions.log.path).exists() and files.owns(root / REVIEW_TABLE):
        files.permit(f"{log} is missing, so this would drop the review. Put it back if you can.")
    folder.write_copies(results.record.copies)
    inside = (path for side in SIDES for path in results.rows[side] if not path.startswith(".."))
    files.spare(root / path for path in inside)  # An earlier run's copy may be this one's input.
    undrawn = pair_files.write_pair_files(folder, results)
    unlinked = set(undrawn if folder.blur.enabled else ())
    if unlinked:
        warn(
            f"The overlays of {listed(sorted(unlinked), limit=4)} cannot be drawn again and may be "
            "sharp, so the report does not link to them."
        )
    write_table(files, root / INDEX, results.rows)
    write_table(files, root / CHANGES, changes := results.changes())
    if log.exists():
        write_table(files, root / REVIEW_TABLE, review_table(results))

    rows = as_reviewed(changes)
    exemplary = _worth_showing(rows)
    examples: dict[str, Example] = {}
    viewed: list[Change] = []
    quiet: list[Feature] = []
    spots: list[Feature] = []
    unplaced, unseen = 0, dict.fromkeys(undrawn)
    reviewed = track(results.reviewed(rows["id"]), "Writing the report", len(rows))
    for one, verdict, reason in zip(reviewed, rows["verdict"], rows["reason"], strict=True):
        pair, position = one.pair, _camera(one.pair)
        change = _unpictured(folder, pair, reason, with_pictures=pair.id not in unlinked)
        if verdict == "changed" or pair.id in exemplary:
            try:
                change = replace(change, caption=_caption(pair, pair.sights))
                sights = _blurred_sights(pair, folder.blur)
                change = replace(change, pictures=_views(folder, pair, sights))
                if sights and pair.id in exemplary:
                    examples[pair.id] = _example(pair, sights, folder.blur)
            except ItemError:
                unseen[pair.id] = None
        viewed.append(change)
        if verdict == "changed":
            spots += _spots(pair)
            unplaced += position is None
        elif position and verdict in _QUIET_LOOKS:
            look = _QUIET_LOOKS[verdict]
            quiet.append(Feature(position, look, spaced(verdict), {"pair": pair.id}, pair.id))
    if unseen:
        warn(
            f"The report lacks pictures of {listed(unseen, limit=4)}, whose photographs have moved "
            "or changed. Put those back, or run the command that made the folder with their new "
            "paths. Their results are kept."
        )
    return DrawnPairs(
        results.record,
        changes,
        results.set_aside_note(),
        [examples[name] for name in exemplary if name in examples],
        viewed,
        [*quiet, *spots] if spots else [],
        unplaced,
        draw_run(files, Sample(results)) if len(rows) else None,
    )


def review_table(results: PairResults) -> pd.DataFrame:
    """The rows of review.csv."""
    return results.states().filter([*_STATES, "set_aside"]).astype({"change_point": "Int64"})


def tally(changes: pd.DataFrame) -> dict[str, int]:
    """The detector's verdicts and, after a review, those that it leaves."""
    counts = {"pairs": len(changes)}
    counts |= {name: int((changes["verdict"] == name).sum()) for name in _SHOWN}
    if "review" in changes:
        verdicts = changes["reviewed_verdict"]
        counts |= {f"reviewed_{n}": int((verdicts == n).sum()) for n in (*_SHOWN, "discarded")}
    return counts


def finding(changes: pd.DataFrame) -> str:
    only = as_reviewed(changes).iloc[0].to_dict() if len(changes) == 1 else None
    if "review" not in changes:
        return _words("detectors_finding", tally(changes), only)
    waiting = int((~changes["review"].isin(["accepted", "discarded"])).sum())
    return _words("reviews_finding", tally(changes), only, waiting)


def calibration_findings(course: Course) -> list[str]:
    return [course.calibration.finding] if course.calibration else []


def examples_of(results: PairResults, ids: Collection[str], blur: Blurrer) -> Iterator[Example]:
    """The detector's own result for each of those pairs that can be drawn."""
    for pair in results.compared(ids):
        with suppress(ItemError):
            if sights := _blurred_sights(pair, blur):
                yield _example(pair, sights, blur)


def _worth_showing(rows: pd.DataFrame) -> list[str]:
    """The ids for the gallery: the likeliest changes, and an even spread of each other verdict."""
    shown: list[str] = []
    for verdict, most in _SHOWN.items():
        ids = rows["id"][rows["verdict"] == verdict]
        step = 1 if verdict == "changed" else max(1, len(ids) // most)
        shown += list(ids.iloc[::step][:most])
    return shown


def _blurred_sights(pair: ComparedPair, blur: Blurrer) -> list[Sight]:
    """The views of a panorama share one blurred copy of it. May raise ItemError."""
    if pair.comparison is None:
        return []
    return list(pair.comparison.sights(Decoded(blur(pair.before)), Decoded(blur(pair.after))))


def _deciding_first(pair: ComparedPair, sights: Sequence[Sight]) -> list[Sight]:
    return sorted(
        sights, key=lambda s: (s.detection.verdict != pair.verdict, -s.detection.confidence)
    )


def _example(pair: ComparedPair, sights: Sequence[Sight], blur: Blurrer) -> Example:
    """May raise ItemError."""
    sight = _deciding_first(pair, sights)[0]
    labels = (
        ", ".join(filter(None, both))
        for both in zip(("Before", "After"), _dates(pair), strict=True)
    )
    photos = [
        Photo.marked(sight, side, label, blur=blur, longest_side=_SIDE_PX)
        for side, label in zip(SIDES, labels, strict=True)
    ]
    title = pair.standpoint or pair.id
    return Example(pair.id, title, pair.verdict, photos, _caption(pair, sights))


def _caption(pair: ComparedPair, sights: Sequence[Sight]) -> str:
    if not sights:
        return pair.reason
    sight = _deciding_first(pair, sights)[0]
    found = [f"{described(one)} ({one.confidence:.2f})" for one in sight.detection.lasting]
    return _words("caption", found, sight.detection.reason, sight.heading, len(sights))


def _dates(pair: ComparedPair) -> tuple[str, str]:
    before, after = (
        f"{date:%B %Y}" if date else "" for date in (pair.before_date, pair.after_date)
    )
    return before, after


def _views(folder: OutputFolder, pair: ComparedPair, sights: Sequence[Sight]) -> Pictures | None:
    views = [
        View(one.before, one.after, one.detection, title=f"{one.heading}°", labels=_dates(pair))
        for one in _deciding_first(pair, sights)
        if one.detection.verdict == pair.verdict
    ]
    return write_views(folder.files, views, folder.blur) if views else None


def _unpictured(
    folder: OutputFolder, pair: ComparedPair, caption: str, *, with_pictures: bool
) -> Change:
    """With copies of its photographs. A link to the user's own files would name their folders."""
    copies = None
    if pair.comparison:
        with suppress(ItemError):
            before, after = (
                write_copy(folder.files, one, folder.blur) for one in (pair.before, pair.after)
            )
            copies = before, after
    names = [pair_files.OVERLAY, *pair_files.MASKS.values(), pair_files.RESULT, pair_files.VIEWS]
    names = (names if with_pictures else names[1:-1]) if pair.comparison else [pair_files.RESULT]
    own = Path(pair.folder.relative_to(folder.path))
    links: Mapping[str, str] = dict(zip(SIDES, copies or (), strict=False)) | {
        name: (own / name).as_posix() for name in names if (pair.folder / name).exists()
    }
    return Change(pair.id, caption, None, links, _camera(pair), copies)


def _camera(pair: ComparedPair, bearing_deg: float | None = None) -> Position | None:
    if pair.lat is None or pair.lon is None:
        return None
    return Position(pair.lat, pair.lon, bearing_deg=bearing_deg, at_camera=True)


def _spots(pair: ComparedPair) -> Iterator[Feature]:
    """A point for each changed object of a pair that has a position."""
    if pair.comparison is None:
        return
    facts = {"pair": pair.id, "between": " and ".join(filter(None, _dates(pair)))}
    for view, detection in enumerate(pair.comparison.detections):
        for found in detection.lasting:
            if position := _camera(pair, pair.comparison.bearing_deg(view, found)):
                told = {name: text for name, text in facts.items() if text}
                told["confidence"] = f"{found.confidence:.2f}"
                look = BY_DIRECTION[found.direction]
                yield Feature(position, look, described(found), told, pair.id)


@cache
def _legend() -> Figure:
    with style.drawing(height_in=0.3) as figure:
        swatches = [Patch(color=COLOURS[kind], label=text) for kind, text in LEGEND.items()]
        figure.legend(handles=swatches, ncols=len(swatches), loc="center left", borderaxespad=0)
    return Figure.of("legend", figure)
