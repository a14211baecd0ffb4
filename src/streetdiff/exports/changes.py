"""A folder's changes as features, and what the formats of `export` share."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.engine.paths import route, shown, without_folders
from streetdiff.engine.progress import warn
from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, ItemError
from streetdiff.exports.layers import Layer, write_layer
from streetdiff.exports.targets import layer_writer
from streetdiff.places.persistence import Status, Track
from streetdiff.publishing.overlays import overlay, quick_png
from streetdiff.publishing.pair_files import is_as_chosen, overlay_path
from streetdiff.publishing.pairs import CHANGES
from streetdiff.results import Result
from streetdiff.runs.blurring import Blur, Blurrer
from streetdiff.runs.folder import STORE, read_manifest
from streetdiff.runs.pairs import REVIEWED, ComparedPair, PairResults, ReviewedPair
from streetdiff.runs.timelines import Timeline, recalled, timelines
from streetdiff.wording import count


@dataclass(frozen=True, kw_only=True)
class ExportResult(Result):
    path: Path
    """The main file: the layer of changes, annotations.json, pairs.csv or a release's README.md."""


@dataclass(frozen=True)
class Selection:
    root: Path
    unreviewed: bool

    @cached_property
    def results(self) -> PairResults:
        return PairResults(self.root)

    def takes(self, reviewed: ReviewedPair) -> bool:
        wanted = ("accepted", "unreviewed") if self.unreviewed else ("accepted",)
        return reviewed.status in wanted and reviewed.review is not None

    def require_some(self) -> None:
        if not (self.unreviewed or (self.results.states()["status"] == "accepted").any()):
            raise InputError(
                f"No pair of {self.root} has been accepted. Run `streetdiff review {self.root}`, "
                "or pass --unreviewed to export the model's own labels."
            )


_STANDING = (Status.LASTING, Status.UNCONFIRMED)
_PAIR_COLUMNS = dict.fromkeys(("id", "name", "direction"), "str") | {"confidence": float}
"""The first columns of a table of pairs' changes, which it has even with no rows."""


def write_changes(
    chosen: Selection,
    format: str,
    path: Path,
    *,
    temporary: bool,
    min_confidence: float,
    blur: bool | None,
    overwrite: bool,
) -> ExportResult:
    """The changes of a folder of pairs, as a map layer."""
    if path.resolve() == (chosen.root / CHANGES).resolve():
        raise InputError(f"{path} belongs to the folder being exported. Choose another --out.")
    files = layer_writer(chosen.root, path, overwrite=overwrite)
    layer = _pairs_layer(chosen, path.parent)
    every = layer.features
    fleeting = [one["properties"]["status"] not in _STANDING for one in every]
    lasting = [one for one, gone in zip(every, fleeting, strict=True) if temporary or not gone]
    # What a person has accepted needs no confidence.
    features = [
        one
        for one in lasting
        if one["properties"]["confidence"] >= min_confidence
        or one["properties"]["labels"] == REVIEWED
    ]
    unplaced = sum(one["geometry"] is None for one in features)
    if format == "maproulette" and features and unplaced == len(features):
        raise InputError(f"No change of {chosen.root} has a position, so none can be a task.")
    if format != "maproulette":  # Its tasks have no pictures.
        with blurrer_of(chosen.root, blur) as blurrer:
            features = _with_overlays(features, chosen.root, files, path, blurrer)
    write_layer(files, path, format, replace(layer, features=features))
    summary = {
        "changes": len(features) - (unplaced if format == "maproulette" else 0),
        "did_not_last": sum(fleeting),
        "below_min_confidence": len(lasting) - len(features),
        "without_position": unplaced,
        "without_bearing": sum(one["properties"]["bearing_deg"] is None for one in features),
    }
    lines = [f"Wrote {count(summary['changes'], 'change')} to {path}."]
    if left := len(every) - len(lasting):
        lines.append(f"Left out: {left:,} that did not last. --temporary includes them.")
    if left := summary["below_min_confidence"]:
        lines.append(f"Left out: {left:,} with a confidence below {min_confidence:g}.")
    if unplaced:
        lines.append(f"Not on the map: {unplaced:,} with no lat and lon in a table or in EXIF.")
    if missing := summary["without_bearing"]:
        lines.append(f"No bearing: {missing:,} whose camera has no known heading and lens.")
    if format == "maproulette":
        lines.append("As the challenge's instruction, write: {{name}}: {{instruction}}")
    return ExportResult(headline="\n".join(lines), summary=summary | {"path": path}, path=path)


@contextmanager
def blurrer_of(root: Path, enabled: bool | None) -> Iterator[Blurrer]:
    """For a folder that is not held, and may be read-only. By default it blurs if the run did."""
    results = root / STORE / "results.sqlite"
    with Store(results if results.exists() else None, keeps=os.access(results, os.W_OK)) as store:
        yield Blurrer(Blur.recorded(read_manifest(root), enabled), lambda: store)


def _with_overlays(
    features: Iterable[dict[str, Any]], root: Path, files: Writer, layer: Path, blur: Blurrer
) -> list[dict[str, Any]]:
    """The features, whose `overlay` is a pair and one of its views, with a path in its place.

    One that is missing, or sharp but should be blurred or the reverse, is drawn beside the layer.
    """
    beside = layer.with_name(f"{layer.name.replace('.', '_')}_pictures")
    paths: dict[tuple[str, int], str | None] = {}

    def path_to(pair: ComparedPair, view: int) -> str | None:
        sight = pair.sights[view]
        own = overlay_path(pair.folder, sight.heading)
        if is_as_chosen(pair, blur):
            return shown(own, root, layer.parent)
        copy = beside / route(own, root)
        try:
            files.write(copy, quick_png(overlay(blur.sight(sight))))
        except ItemError as error:
            warn(f"A picture is left out: {without_folders(str(error))}")
            return None
        return route(copy, layer.parent)

    files.check([layer])
    linked = []
    for feature in features:
        pair, view = feature["properties"]["overlay"]
        if (pair.id, view) not in paths:
            paths[pair.id, view] = path_to(pair, view)
        properties = feature["properties"] | {"overlay": paths[pair.id, view]}
        linked.append(feature | {"properties": properties})
    files.prune(beside)
    return linked


def _pairs_layer(chosen: Selection, folder: Path) -> Layer:
    chosen.require_some()
    changes = sorted(_features(chosen, folder), key=lambda one: -one["properties"]["confidence"])
    others = dict.fromkeys(changes[0]["properties"] if changes else ())
    return Layer(changes, others | _PAIR_COLUMNS)


def _features(chosen: Selection, folder: Path) -> Iterator[dict[str, Any]]:
    with chosen.results.comparisons() as store:
        for timeline in timelines(chosen.results.reviewed(), recalled(store)):
            for track in timeline.tracks:
                if chosen.takes(timeline.steps[track.visit - 1]):
                    yield _feature(timeline, track, chosen.root, folder)


def _feature(timeline: Timeline, track: Track, root: Path, folder: Path) -> dict[str, Any]:
    step = timeline.steps[track.visit - 1]
    pair, row = step.pair, timeline.row(track)
    about = {k: f"{v:%Y-%m-%d}" if isinstance(v, pd.Timestamp) else v for k, v in row.items()}
    point = None
    if pair.lat is not None and pair.lon is not None:
        lon = pair.lon - 360 if pair.lon > 180 else pair.lon
        point = {"type": "Point", "coordinates": [round(lon, 7), round(pair.lat, 7)]}
    name = "/".join(map(str, (pair.id, *track.key)))
    properties = {
        "id": name,
        "name": about.pop("label"),
        "kind": track.found.kind,
        "bearing_deg": pair.comparison and pair.comparison.bearing_deg(track.key[0], track.found),
        **about,
        "substantial": step.review and step.review.substantial,
        "labels": step.labels,
        "before": shown(pair.before.path, root, folder),
        "after": shown(pair.after.path, root, folder),
        "overlay": (pair, track.key[0]),
    }
    return {"type": "Feature", "id": name, "geometry": point, "properties": properties}
