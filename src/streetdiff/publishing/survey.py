"""The files of a survey: its layers, and a report of the register, changes and coverage."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import pandas as pd
import shapely

from streetdiff.detect.detection import Direction
from streetdiff.engine.paths import without_folders
from streetdiff.engine.progress import warn
from streetdiff.errors import ItemError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.panel.tables import write_table
from streetdiff.places.routes.coverage import COMPARED, REASONS, Span
from streetdiff.places.routes.findings import LatLon
from streetdiff.publishing import maps, viewer
from streetdiff.publishing import survey_layers as layers
from streetdiff.publishing.page import Photo, block_text, macro_text, write_page
from streetdiff.publishing.style import AMBER, BLUE, RED
from streetdiff.publishing.survey_layers import WORDS, as_table, collection
from streetdiff.results import Result
from streetdiff.runs.folder import PAIRS, REPORT, SUMMARY, OutputFolder
from streetdiff.runs.survey import Place, Survey, Thing, View
from streetdiff.runs.survey_review import Listing, SurveyReview, lasted
from streetdiff.wording import count

FILES = (REPORT, SUMMARY, layers.CHANGES_TABLE, layers.CHANGES_LAYER, layers.COVERAGE_LAYER)
ASSET_FILES = (layers.ASSETS_TABLE, layers.ASSETS_LAYER)
CARDS = 12
BY_STATUS: Mapping[str, maps.Look] = {
    "gone": maps.Look("gone", RED, "down"),
    "altered": maps.Look("altered", AMBER, "diamond"),
    "new": maps.Look("new", BLUE, "up"),
    "not_seen": maps.Look("not seen", "#7b8794", "square", "none"),
    "present": maps.Look("present", "#2f7d55", "circle"),
}
"""The most pressing first."""

_CARD_PX = 800
_LINE_TOLERANCE_DEG = 5e-6  # Half a metre.
_COMPARED = maps.Look("compared", "#3d4852")
_NOT_COMPARED = maps.Look("not compared", AMBER, "square", dashed=True)
_DRIVEN = maps.Look("driven", "#9aa5b1")


@dataclass(frozen=True, kw_only=True)
class SurveyResult(Result):
    changes: pd.DataFrame
    """The rows of changes.csv, the likeliest first. Empty after a dry run."""
    coverage: pd.DataFrame
    """The properties of coverage.geojson."""
    assets: pd.DataFrame | None
    """The rows of assets.csv. None without an inventory."""
    report: Path | None
    """None after a dry run."""


def draw(folder: OutputFolder) -> SurveyResult:
    files, root = folder.files, folder.path
    review = SurveyReview(root, survey := folder.record(Survey))

    pictures = _Pictures(folder)
    drawn = layers.Layers(review, folder.blur, pictures.keep)
    # A discarded change keeps its pictures, since its row in the report opens them.
    every = {thing.id: drawn.change(thing) for thing in review.changed}
    features = [every[thing.id] for thing in review.standing]
    files.write_json(root / layers.CHANGES_LAYER, collection(features))
    write_table(
        files, root / layers.CHANGES_TABLE, changes := as_table(features, layers.CHANGE_COLUMNS)
    )
    stretches = [layers.stretch_feature(one, survey) for one in survey.stretches]
    files.write_json(root / layers.COVERAGE_LAYER, collection(stretches))
    assets = None
    if survey.inventory:
        features, columns = drawn.assets(review.listings)
        files.write_json(root / layers.ASSETS_LAYER, collection(features))
        write_table(files, root / layers.ASSETS_TABLE, assets := as_table(features, columns))
    else:
        files.remove(*(root / name for name in ASSET_FILES))
    files.write_json(root / SUMMARY, summary := layers.summary_of(review))
    values = {"review": review, "survey": survey, "summary": summary}
    write_page(files, "survey.html", **values, parts=_Parts(folder, review, drawn))
    pictures.prune()
    return SurveyResult(
        headline=f"{block_text('survey.html', 'finding', **values)}\nReport: {root / REPORT}",
        summary=summary,
        failures=survey.failures,
        stopped=survey.stopped,
        changes=changes,
        coverage=pd.DataFrame([one["properties"] for one in stretches]),
        assets=assets,
        report=root / REPORT,
    )


def side_by_side(
    root: Path, survey: Survey, before: View | None, after: View, direction: Direction
) -> viewer.View:
    """With no earlier picture, the later one stands on both sides."""
    before = before or after
    old, new = (macro_text(WORDS, "view", view, survey) for view in (before, after))
    return viewer.View(
        PhotoFile(root / before.picture),
        PhotoFile(root / after.picture),
        outlines={"before": before.outline, "after": after.outline},
        labels=(old, new),
        direction=direction,
    )


def near_listings(review: SurveyReview) -> list[Listing]:
    """Those that a drive came near, the most pressing first."""
    near = (one for one in review.listings if not one.asset or one.asset.passed)
    return sorted(near, key=lambda one: list(BY_STATUS).index(one.status))


def direction_of(listing: Listing) -> Direction:
    """Which of its pictures show the thing, in the viewer's terms."""
    return (
        "removed"
        if listing.status == "gone"
        else "appeared"
        if listing.status == "new"
        else "altered"
    )


def route_features(survey: Survey) -> list[maps.Feature]:
    """The stretches, with what was compared and what was not."""
    features = []
    for span in (one.span for one in survey.stretches if one.span.line):
        look = (
            _DRIVEN
            if len(survey.drives) == 1
            else _COMPARED
            if span.status == COMPARED
            else _NOT_COMPARED
        )
        why = {"why": span.reason} if look is _NOT_COMPARED else {}
        line = shapely.geometry.shape(layers.geometry_of([*span.line, span.line[-1]]))
        drawn = shapely.geometry.mapping(line.simplify(_LINE_TOLERANCE_DEG))
        features.append(
            maps.Feature(drawn, look, look.name.capitalize(), why | {"frames": _frames(span)})
        )
    return features


def position_of(place: Place | None) -> maps.Position | None:
    if place is None:
        return None
    if place.position == "camera":
        return maps.Position(*place.point, None, place.bearing_deg, at_camera=True)
    return maps.Position(*place.point, place.error_m)


def _at(point: LatLon | None) -> maps.Position | None:
    return maps.Position(*point) if point else None


def _frames(span: Span) -> str:
    return " to ".join(dict.fromkeys([span.first_frame, span.last_frame]))


@dataclass(frozen=True)
class _Pictures:
    """Those that the layers point to. One whose frame is lost is all that is left of it."""

    folder: OutputFolder
    causes: dict[str, str] = field(default_factory=dict)
    """Why each could not be drawn, by its name."""

    def keep(self, name: str, picture: Callable[[], bytes]) -> str | None:
        files, blur, path = self.folder.files, self.folder.blur, self.folder.path / name
        if name.startswith(layers.CROPS) and files.owns(path):
            files.spare([path])
        else:
            try:
                files.write(path, picture())
            except ItemError as error:
                self.causes[name] = without_folders(str(error))
                # A crop's name ends in a key of how it is drawn, so it may be there under another.
                files.spare(path.parent.glob(f"{path.stem.rsplit('-', 1)[0]}*"))
                return name if layers.is_as_chosen(path, blur) else None
        layers.note_drawn(path, blur)
        return name

    def prune(self) -> None:
        for name in ("changes", layers.CROPS, PAIRS):
            self.folder.files.prune(self.folder.path / name)
        if self.causes:
            warn(
                f"{count(len(self.causes), 'picture')} cannot be drawn: "
                f"{next(iter(self.causes.values()))} Those that were drawn before stay, but no "
                "layer points to one that may be sharp."
            )


@dataclass(frozen=True)
class _Parts:
    """The maps, lists and cards of the report, each drawn when the page asks."""

    folder: OutputFolder
    review: SurveyReview
    drawn: layers.Layers

    @property
    def survey(self) -> Survey:
        return self.review.survey

    def change_map(self) -> list[maps.Feature]:
        features = route_features(self.survey)
        for thing in reversed(self.review.standing):
            if thing.place and thing.change:
                line = layers.geometry_of(thing.place.line) if len(thing.place.line) > 1 else None
                where, look = (
                    line or position_of(thing.place),
                    maps.BY_DIRECTION[thing.change.direction],
                )
                facts = {
                    "id": thing.id,
                    "evidence": macro_text(WORDS, "evidence", thing, self.survey),
                }
                assert where is not None
                features.append(
                    maps.Feature(where, look, macro_text(WORDS, "title", thing), facts, thing.id)
                )
        return features

    def cards(self) -> Iterator[tuple[Thing, list[Photo]]]:
        for thing in self.review.standing[:CARDS]:
            assert thing.change is not None
            with suppress(ItemError):
                sides = {"Before": thing.change.before, "After": thing.change.after}
                yield thing, [self._photo(side, view) for side, view in sides.items()]

    def change_list(self) -> tuple[pd.DataFrame, list[viewer.Change]]:
        rows, opened, survey = [], [], self.survey
        for thing in self.review.changed:
            change = thing.change
            assert change is not None
            error_m = thing.place and thing.place.error_m
            rows.append(
                {
                    "id": thing.id,
                    "name": thing.label,
                    "kind": thing.kind,
                    "direction": change.direction,
                    "after": survey.drive(change.before.drive).title,
                    "by": survey.drive(change.after.drive).title,
                    **({"status": lasted(thing, survey).value} if len(survey.drives) > 2 else {}),
                    "confidence": change.confidence,
                    **({"error (m)": error_m} if survey.placed else {"frame": change.after.frame}),
                    "review": change.status,
                }
            )
            caption = macro_text(WORDS, "caption", thing, survey)
            pictures = self._pictures(change.before, change.after, change.direction)
            opened.append(
                viewer.Change(thing.id, caption, pictures, position=position_of(thing.place))
            )
        return pd.DataFrame(rows), opened

    def listings(self) -> list[Listing]:
        return near_listings(self.review)

    def register_map(self, listings: Sequence[Listing]) -> list[maps.Feature]:
        features = [
            maps.Feature(one.geometry, _DRIVEN, "Driven") for one in route_features(self.survey)
        ]
        for one in reversed(listings):
            if where := _at(layers.point_of(one, self.survey)):
                name, title = layers.name_of(one), self._title(one)
                facts = {"evidence": macro_text(WORDS, "asset_evidence", one, self.survey)}
                features.append(maps.Feature(where, BY_STATUS[one.status], title, facts, name))
        return features

    def register_list(
        self, listings: Sequence[Listing]
    ) -> tuple[pd.DataFrame, list[viewer.Change]]:
        rows, opened, survey = [], [], self.survey
        for one in listings:
            name, (before, after) = layers.name_of(one), one.views
            rows.append(
                {
                    "id": name,
                    "status": BY_STATUS[one.status].name,
                    "kind": layers.words_of(one, survey),
                    **layers.seen_dates(one.visits, survey),
                    "gone by": layers.gone_by(one, survey),
                    "distance (m)": layers.distance_m(one, survey),
                    "reviewed": one.reviewed,
                }
            )
            caption = f"{self._title(one)}. {macro_text(WORDS, 'asset_evidence', one, survey)}"
            change = viewer.Change(name, caption, position=_at(layers.point_of(one, survey)))
            if after and one.status != "present":
                change = replace(change, pictures=self._pictures(before, after, direction_of(one)))
            elif after and (crop := self.drawn.crop(one, after)):
                # Most assets are present, and whole frames of them all would be gigabytes.
                change = replace(change, originals=(crop, crop))
            opened.append(change)
        return pd.DataFrame(rows), opened

    def coverage(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The totals of each outcome, and each stretch."""
        survey = self.survey
        measure = "metres" if survey.placed else "frames"
        rows = pd.DataFrame(
            {
                "outcome": "Compared." if span.status == COMPARED else REASONS[span.status],
                "old pass": survey.drives[one.old or 0].title,
                "new pass": survey.drives[one.new].title,
                "where": _frames(span),
                measure: round(span.length_m) if survey.placed else span.frames,
                "detail": "" if span.reason in REASONS.values() else span.reason,
            }
            for one in survey.stretches
            for span in [one.span]
        )
        return rows.groupby("outcome", sort=False, as_index=False)[measure].sum(), rows

    def failures(self) -> list[tuple[str, str]]:
        return [(one.item, one.cause) for one in self.survey.failures]

    def _title(self, listing: Listing) -> str:
        return macro_text(WORDS, "asset_title", listing, layers.words_of(listing, self.survey))

    def _photo(self, side: str, view: View) -> Photo:
        return Photo.of(
            PhotoFile(self.folder.path / view.picture),
            f"{side}: {macro_text(WORDS, 'view', view, self.survey)}",
            blur=self.folder.blur,
            longest_side=_CARD_PX,
            draw=partial(layers.outlined, view.outline),
        )

    def _pictures(
        self, before: View | None, after: View, direction: Direction
    ) -> viewer.Pictures | None:
        view = side_by_side(self.folder.path, self.survey, before, after, direction)
        try:
            return viewer.write_views(self.folder.files, [view], self.folder.blur)
        except ItemError:
            return None
