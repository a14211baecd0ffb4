"""A survey's exports: its changes as a layer, a GeoPackage with the register, and the work list."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from streetdiff.drives.tracks import Plane
from streetdiff.engine.paths import route, shown, without_folders
from streetdiff.engine.progress import warn
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, ItemError
from streetdiff.exports.changes import ExportResult, blurrer_of
from streetdiff.exports.layers import Layer, write_layer
from streetdiff.exports.targets import layer_writer
from streetdiff.places.histories import SAME_STREET_M
from streetdiff.places.persistence import Status
from streetdiff.publishing import survey_layers as layers
from streetdiff.publishing.maps import Position
from streetdiff.publishing.page import render
from streetdiff.publishing.survey import ASSET_FILES, FILES
from streetdiff.runs.blurring import Blur, Blurrer
from streetdiff.runs.folder import read_manifest, read_record, writer_of
from streetdiff.runs.survey import Change, Survey, Thing, View
from streetdiff.runs.survey_review import Listing, SurveyReview, lasted
from streetdiff.wording import count

_NEEDING_WORK = ("gone", "altered", "new")
_ADDRESS = r"(?i)^(street|road|site|location|address)[ _]?(name|desc\w*)?$"
"""The register's columns that help a crew to find an asset. The others are not sent on."""


def export_survey(
    root: Path,
    format: str,
    path: Path,
    *,
    unreviewed: bool,
    temporary: bool,
    min_confidence: float,
    blur: bool | None,
    overwrite: bool,
) -> ExportResult:
    if path.resolve() in {(root / name).resolve() for name in (*FILES, *ASSET_FILES)}:
        raise InputError(f"{path} belongs to the folder being exported. Choose another --out.")
    review = SurveyReview(root, survey := read_record(root, Survey))
    chosen = [one for one in review.standing if unreviewed or one.review == "accepted"]
    if not (unreviewed or chosen or any(one.reviewed for one in review.listings)):
        raise InputError(
            f"No change of {root} has been accepted. Run `streetdiff review {root}`, or leave out "
            "--reviewed-only."
        )
    fleeting = {one.id for one in chosen if lasted(one, survey) == Status.TEMPORARY}
    lasting = chosen if temporary else [one for one in chosen if one.id not in fleeting]
    things = [one for one in lasting if _is_sure(one, min_confidence)]
    unplaced = sum(thing.place is None for thing in things)
    if format == "maproulette" and things and unplaced == len(things):
        raise InputError(f"No change of {root} has a position, so none can be a task.")

    files = layer_writer(root, path, overwrite=overwrite)
    files.check([path])
    summary: dict[str, Any] = {
        "changes": len(things) - (unplaced if format == "maproulette" else 0),
        "did_not_last": len(fleeting),
        "below_min_confidence": len(lasting) - len(things),
        "without_position": unplaced,
        "without_bearing": sum(not one.place or one.place.bearing_deg is None for one in things),
    }
    with blurrer_of(root, blur) as blurrer:
        if format == "worklist":
            listed = [one for one in review.listings if unreviewed or one.reviewed]
            summary |= _write_worklist(files, path, review, things, listed, min_confidence, blurrer)
        else:
            _write_layer(files, path, format, review, things, blurrer)
    return ExportResult(
        headline=_headline(summary, format, path, len(chosen) - len(lasting), min_confidence),
        summary=summary | {"path": path},
        path=path,
    )


def _is_sure(thing: Thing, min_confidence: float) -> bool:
    """What a person has accepted needs no confidence."""
    return thing.review == "accepted" or (thing.change or thing).confidence >= min_confidence


def _headline(summary: dict[str, Any], format: str, path: Path, fleeting: int, least: float) -> str:
    what = (
        count(summary["jobs"], "job") if "jobs" in summary else count(summary["changes"], "change")
    )
    lines = [f"Wrote {what} to {path}."]
    if fleeting:
        lines.append(f"Left out: {fleeting:,} that did not last. --temporary includes them.")
    if left := summary["below_min_confidence"]:
        lines.append(f"Left out: {left:,} with a confidence below {least:g}.")
    if unplaced := summary["without_position"]:
        lines.append(f"Not on the map: {unplaced:,} with no position.")
    if format == "maproulette":
        lines.append("As the challenge's instruction, write: {{name}}: {{instruction}}")
    return "\n".join(lines)


def _write_layer(
    files: Writer,
    path: Path,
    format: str,
    review: SurveyReview,
    things: Sequence[Thing],
    blur: Blurrer,
) -> None:
    """It points to the run's pictures. Any that is missing, or is to be blurred otherwise, is drawn
    beside it."""
    root, survey = review.root, review.survey
    run, beside = writer_of(root), path.with_name(f"{path.name.replace('.', '_')}_pictures")
    as_drawn = blur.enabled == Blur.recorded(read_manifest(root)).enabled

    def keep(name: str, picture: Callable[[], bytes]) -> str | None:
        if format == "maproulette":  # Its tasks have no pictures.
            return None
        if as_drawn and run.owns(root / name):
            return shown(root / name, root, path.parent)
        try:
            files.write(beside / name, picture())
        except ItemError as error:
            warn(f"A picture is left out: {without_folders(str(error))}")
            return None
        return route(beside / name, path.parent)

    drawn, others = layers.Layers(review, blur, keep), {}
    if format == "gpkg":
        if survey.inventory:
            others["assets"] = Layer(*drawn.assets(review.listings))
        stretches = [layers.stretch_feature(one, survey) for one in survey.stretches]
        others["coverage"] = Layer(stretches, layers.COVERAGE_COLUMNS)
    write_layer(
        files, path, format, Layer(list(map(drawn.change, things)), layers.CHANGE_COLUMNS), **others
    )
    files.prune(beside)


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


def _write_worklist(
    files: Writer,
    path: Path,
    review: SurveyReview,
    things: Sequence[Thing],
    listings: Sequence[Listing],
    min_confidence: float,
    blur: Blurrer,
) -> dict[str, int]:
    """With a register, its assets that need work. Otherwise the changes."""
    survey, counts = review.survey, {}
    if survey.inventory:
        every = [one for one in listings if one.status in _NEEDING_WORK]
        sure = [
            one
            for one in every
            if one.reviewed or not one.thing or _is_sure(one.thing, min_confidence)
        ]
        jobs = [_asset_job(one, survey) for one in sure]
        counts = {"below_min_confidence": len(every) - len(sure)}
    else:
        jobs = [_change_job(thing, survey) for thing in things]

    def picture(view: View | None) -> bytes | None:
        with suppress(ItemError):
            return layers.marked_crop(review.root, view, blur) if view else None
        return None

    rows = [
        vars(job) | {"pictures": [(view, picture(view)) for view in job.views]}
        for job in _in_route_order(jobs, survey)
    ]
    passed = (one for one in review.listings if one.asset and one.asset.passed)
    not_seen = sum(one.status == "not_seen" for one in passed)
    files.write(path, render("worklist.html", survey=survey, jobs=rows, not_seen=not_seen))
    return counts | {"jobs": len(jobs)}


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
