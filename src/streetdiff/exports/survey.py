"""A survey's exports: its changes as a layer, a GeoPackage with the register, and the work list."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from streetdiff.drives.tracks import Plane
from streetdiff.engine.paths import shown
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, ItemError
from streetdiff.exports.changes import ExportResult, LayerExport
from streetdiff.exports.layers import Layer, write_layer
from streetdiff.places.histories import SAME_STREET_M
from streetdiff.places.persistence import Status
from streetdiff.publishing import survey_layers as layers
from streetdiff.publishing.maps import Position
from streetdiff.publishing.page import render
from streetdiff.publishing.survey import ASSET_FILES, FILES
from streetdiff.runs.blurring import Blurrer
from streetdiff.runs.folder import read_record
from streetdiff.runs.survey import Change, Survey, Thing, View
from streetdiff.runs.survey_review import Listing, SurveyReview

_NEEDING_WORK = ("gone", "altered", "new")
_ADDRESS = r"(?i)^(street|road|site|location|address)[ _]?(name|desc\w*)?$"
"""The register's columns that help a crew to find an asset. The others are not sent on."""


def export_survey(export: LayerExport, *, unreviewed: bool) -> ExportResult:
    root, files = export.root, export.writer((*FILES, *ASSET_FILES))
    review = SurveyReview(root, read_record(root, Survey))
    chosen = [one for one in review.standing if unreviewed or one.review == "accepted"]
    listings = [one for one in review.listings if unreviewed or one.reviewed]
    if not (unreviewed or chosen or listings):
        raise InputError(
            f"No change of {root} has been accepted. Run `streetdiff review {root}`, or leave out "
            "--reviewed-only."
        )
    with export.blurrer() as blur:
        unpictured = layers.Layers(review, blur, lambda *_: None)
        features, summary = export.sifted([*map(unpictured.change, chosen)], [Status.TEMPORARY])
        things = [review.things[one["id"]] for one in features]
        if export.format != "worklist":
            _write_layer(export, files, review, things, blur)
            return export.result(summary, "no position")
        if review.survey.inventory:
            # An asset needs work by what stands now, however briefly its last change held.
            every = [one for one in listings if one.status in _NEEDING_WORK]
            sure = [one for one in every if _is_sure(one, export.min_confidence)]
            jobs = [_asset_job(one, review.survey) for one in sure]
            summary |= {"did_not_last": 0, "below_min_confidence": len(every) - len(sure)}
        else:
            jobs = [_change_job(thing, review.survey) for thing in things]
        files.write(export.path, _worklist(review, jobs, blur))
    summary |= {"jobs": len(jobs), "without_position": sum(not job.position for job in jobs)}
    return export.result(summary, "no position")


def _is_sure(listing: Listing, min_confidence: float) -> bool:
    """What a person has accepted needs no confidence, and an empty spot has none."""
    if listing.reviewed or not (thing := listing.thing):
        return True
    return thing.review == "accepted" or (thing.change or thing).confidence >= min_confidence


def _write_layer(
    export: LayerExport, files: Writer, review: SurveyReview, things: Sequence[Thing], blur: Blurrer
) -> None:
    """It points to the run's pictures, if they are there and are blurred as it wants them."""
    root, survey = review.root, review.survey

    def keep(name: str, picture: Callable[[], bytes]) -> str | None:
        if export.is_tasks:
            return None
        if layers.is_as_chosen(root / name, blur):
            return shown(root / name, root, export.path.parent)
        return export.drawn_beside(files, name, picture)

    drawn, others = layers.Layers(review, blur, keep), {}
    if export.format == "gpkg":
        if survey.inventory:
            others["assets"] = Layer(*drawn.assets(review.listings))
        stretches = [layers.stretch_feature(one, survey) for one in survey.stretches]
        others["coverage"] = Layer(stretches, layers.COVERAGE_COLUMNS)
    changes = Layer(list(map(drawn.change, things)), layers.CHANGE_COLUMNS)
    write_layer(files, export.path, export.format, changes, **others)
    files.prune(export.beside)


@dataclass(frozen=True)
class _Job:
    id: str
    status: str
    """An asset's, or a change's direction."""
    kind: str | None
    position: Position | None
    views: tuple[View | None, View | None]
    seen: Mapping[str, str | None]
    reviewed: bool
    listing: Listing | None = None
    change: Change | None = None
    address: Sequence[str] = ()
    """What the register says of where it is."""


def _worklist(review: SurveyReview, jobs: Sequence[_Job], blur: Blurrer) -> str:
    def picture(view: View | None) -> bytes | None:
        with suppress(ItemError):
            return layers.marked_crop(review.root, view, blur) if view else None
        return None

    rows = [
        vars(job) | {"pictures": [(view, picture(view)) for view in job.views]}
        for job in _in_route_order(jobs, review.survey)
    ]
    passed = (one for one in review.listings if one.asset and one.asset.passed)
    not_seen = sum(one.status == "not_seen" for one in passed)
    return render("worklist.html", survey=review.survey, jobs=rows, not_seen=not_seen)


def _asset_job(listing: Listing, survey: Survey) -> _Job:
    point, thing = layers.point_of(listing, survey), listing.thing
    return _Job(
        listing.asset.id if listing.asset else thing.id if thing else "",
        listing.status,
        layers.words_of(listing, survey),
        point and Position(*point),
        listing.views,
        layers.seen_dates(listing.visits, survey),
        reviewed=listing.reviewed,
        listing=listing,
        address=_address(listing, survey),
    )


def _address(listing: Listing, survey: Survey) -> list[str]:
    if not survey.inventory or listing.row is None:
        return []
    cells = survey.inventory.columns.filter(regex=_ADDRESS).iloc[listing.row]
    return [cell for cell in cells if isinstance(cell, str) and cell.strip()]


def _change_job(thing: Thing, survey: Survey) -> _Job:
    change = thing.change
    assert change is not None
    return _Job(
        thing.id,
        change.direction,
        thing.label,
        Position(*thing.place.point) if thing.place else None,
        (change.before, change.after),
        layers.seen_dates(thing.visits, survey),
        reviewed=change.status == "accepted",
        change=change,
    )


def _in_route_order(jobs: Sequence[_Job], survey: Survey) -> list[_Job]:
    """As the latest drive passed them, and then as each earlier one passed the rest."""
    keys = dict.fromkeys(range(len(jobs)), (len(survey.drives), 0))
    placed = {n: (job.position.lat, job.position.lon) for n, job in enumerate(jobs) if job.position}
    for age, drive in reversed(list(enumerate(reversed(survey.drives)))):
        # A survey of an earlier release has no frames, and only its stretches tell the way.
        way = drive.shots.placed[["lat", "lon"]].to_numpy().tolist()
        way = way or [point for one in survey.stretches for point in one.span.line]
        if way and placed:
            plane = Plane(*way[0])
            tree = KDTree(plane.metres(*np.transpose(way)))
            metres, nearest = tree.query(plane.metres(*np.transpose(list(placed.values()))))
            near = zip(placed, metres < SAME_STREET_M, nearest.tolist(), strict=True)
            keys |= {number: (age, place) for number, is_near, place in near if is_near}
        for number, job in enumerate(jobs):
            if not job.position and (view := job.views[1]) and view.drive == drive.id:
                keys[number] = age, drive.shots.number_of(view.frame) or 0
    return [jobs[number] for number in sorted(keys, key=keys.__getitem__)]
