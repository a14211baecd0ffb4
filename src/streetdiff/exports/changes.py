"""A folder's changes as features, and what the formats of `export` share."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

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
from streetdiff.publishing.survey_layers import Feature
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


@dataclass(frozen=True, kw_only=True)
class LayerExport:
    """One file of the changes in `root`, which holds pairs or a survey."""

    root: Path
    format: str
    path: Path
    temporary: bool
    min_confidence: float
    blur: bool | None
    """By default as the run chose."""
    overwrite: bool

    def writer(self, own: Iterable[str]) -> Writer:
        """`own` names files of the run, which no export replaces even if they are missing."""
        if self.path.resolve() in {(self.root / name).resolve() for name in own}:
            raise InputError(
                f"{self.path} belongs to the folder being exported. Choose another --out."
            )
        files = layer_writer(self.root, self.path, overwrite=self.overwrite)
        files.check([self.path])
        return files

    def sifted(
        self, every: Sequence[Feature], fleeting: Collection[Status]
    ) -> tuple[list[Feature], dict[str, int]]:
        """The changes that are wanted, and a summary. `fleeting` statuses did not last."""
        standing = [one for one in every if one["properties"]["status"] not in fleeting]
        lasting = every if self.temporary else standing
        # What a person has accepted needs no confidence.
        kept = [
            one
            for one in lasting
            if one["properties"]["confidence"] >= self.min_confidence
            or one["properties"]["labels"] == REVIEWED
        ]
        unplaced = sum(one["geometry"] is None for one in kept)
        if self.is_tasks and kept and unplaced == len(kept):
            raise InputError(f"No change of {self.root} has a position, so none can be a task.")
        return kept, {
            "changes": len(kept) - self.is_tasks * unplaced,
            "did_not_last": len(every) - len(standing),
            "below_min_confidence": len(lasting) - len(kept),
            "without_position": unplaced,
            "without_bearing": sum(one["properties"]["bearing_deg"] is None for one in kept),
        }

    @property
    def is_tasks(self) -> bool:
        """MapRoulette's, which need a position and have no pictures."""
        return self.format == "maproulette"

    @contextmanager
    def blurrer(self) -> Iterator[Blurrer]:
        """The folder is not held, and may be read-only."""
        results, blur = self.root / STORE / "results.sqlite", self.blur
        path, keeps = results if results.exists() else None, os.access(results, os.W_OK)
        with Store(path, keeps=keeps) as store:
            yield Blurrer(Blur.recorded(read_manifest(self.root), blur), lambda: store)

    @property
    def beside(self) -> Path:
        """The folder for pictures that the run lacks, or has blurred otherwise."""
        return self.path.with_name(f"{self.path.name.replace('.', '_')}_pictures")

    def drawn_beside(self, files: Writer, name: str, picture: Callable[[], bytes]) -> str | None:
        """Its path from the layer."""
        try:
            files.write(self.beside / name, picture())
        except ItemError as error:
            warn(f"A picture is left out: {without_folders(str(error))}")
            return None
        return route(self.beside / name, self.path.parent)

    def result(self, summary: dict[str, int], unplaced: str, *notes: str) -> ExportResult:
        """`unplaced` says what those with no position lack."""
        noun = "job" if "jobs" in summary else "change"
        lines = [f"Wrote {count(summary[f'{noun}s'], noun)} to {self.path}."]
        if not self.temporary and (left := summary["did_not_last"]):
            lines.append(f"Left out: {left:,} that did not last. --temporary includes them.")
        if left := summary["below_min_confidence"]:
            lines.append(f"Left out: {left:,} with a confidence below {self.min_confidence:g}.")
        if left := summary["without_position"]:
            lines.append(f"Not on the map: {left:,} with {unplaced}.")
        lines += notes
        if self.is_tasks:
            lines.append("As the challenge's instruction, write: {{name}}: {{instruction}}")
        headline = "\n".join(lines)
        return ExportResult(
            headline=headline, summary={**summary, "path": self.path}, path=self.path
        )


_FLEETING = set(Status) - {Status.LASTING, Status.UNCONFIRMED}
_PAIR_COLUMNS = dict.fromkeys(("id", "name", "direction"), "str") | {"confidence": float}
"""The first columns of a table of pairs' changes, which it has even with no rows."""


def write_changes(chosen: Selection, export: LayerExport) -> ExportResult:
    """The changes of a folder of pairs, as a map layer."""
    files, layer = export.writer([CHANGES]), _pairs_layer(chosen, export.path.parent)
    features, summary = export.sifted(layer.features, _FLEETING)
    if not export.is_tasks:
        with export.blurrer() as blur:
            features = _with_overlays(features, export, files, blur)
    write_layer(files, export.path, export.format, replace(layer, features=features))
    notes = []
    if missing := summary["without_bearing"]:
        notes.append(f"No bearing: {missing:,} whose camera has no known heading and lens.")
    return export.result(summary, "no lat and lon in a table or in EXIF", *notes)


def _with_overlays(
    features: Iterable[Feature], export: LayerExport, files: Writer, blur: Blurrer
) -> list[Feature]:
    """The features, whose `overlay` is a pair and one of its views, with a path in its place."""
    paths: dict[tuple[str, int], str | None] = {}

    def path_to(pair: ComparedPair, view: int) -> str | None:
        sight = pair.sights[view]
        own = overlay_path(pair.folder, sight.heading)
        if is_as_chosen(pair, blur):
            return shown(own, export.root, export.path.parent)
        name = route(own, export.root)
        return export.drawn_beside(files, name, lambda: quick_png(overlay(blur.sight(sight))))

    linked = []
    for feature in features:
        pair, view = feature["properties"]["overlay"]
        if (pair.id, view) not in paths:
            paths[pair.id, view] = path_to(pair, view)
        properties = feature["properties"] | {"overlay": paths[pair.id, view]}
        linked.append(feature | {"properties": properties})
    files.prune(export.beside)
    return linked


def _pairs_layer(chosen: Selection, folder: Path) -> Layer:
    chosen.require_some()
    changes = sorted(_features(chosen, folder), key=lambda one: -one["properties"]["confidence"])
    others = dict.fromkeys(changes[0]["properties"] if changes else ())
    return Layer(changes, others | _PAIR_COLUMNS)


def _features(chosen: Selection, folder: Path) -> Iterator[Feature]:
    with chosen.results.comparisons() as store:
        for timeline in timelines(chosen.results.reviewed(), recalled(store)):
            for track in timeline.tracks:
                if chosen.takes(timeline.steps[track.visit - 1]):
                    yield _feature(timeline, track, chosen.root, folder)


def _feature(timeline: Timeline, track: Track, root: Path, folder: Path) -> Feature:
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
