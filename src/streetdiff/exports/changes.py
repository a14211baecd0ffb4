"""Changes as GeoJSON, and what the formats of `export` share."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streetdiff.detect.comparison import Comparison
from streetdiff.engine.files import write_json
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.places.persistence import Status, Track
from streetdiff.results import Result
from streetdiff.runs.folder import STORE, OutputFolder, output_folder
from streetdiff.runs.index import route, with_tags
from streetdiff.runs.reviewed import ReviewedPair, reviewed_pairs, states
from streetdiff.runs.timelines import Timeline, recalled, timelines
from streetdiff.wording import count


@dataclass(frozen=True, kw_only=True)
class ExportResult(Result):
    path: Path
    """The main file: changes.geojson, annotations.json, pairs.csv or a release's README.md."""


@dataclass(frozen=True)
class Selection:
    root: Path
    unreviewed: bool

    def takes(self, reviewed: ReviewedPair) -> bool:
        wanted = ("accepted", "unreviewed") if self.unreviewed else ("accepted",)
        return reviewed.status in wanted and reviewed.review is not None

    def require_some(self) -> None:
        if not (self.unreviewed or (states(self.root)["status"] == "accepted").any()):
            raise InputError(
                f"No pair of {self.root} has been accepted. Run `streetdiff review {self.root}`, "
                "or pass --unreviewed to export the model's own labels."
            )


@contextmanager
def export_folder(out: Path, format: str, root: Path) -> Iterator[OutputFolder]:
    if out.resolve() == root.resolve():
        raise InputError(f"{out} is the folder being exported. Choose another --out.")
    with output_folder(out, f"export --format {format}") as folder:
        yield folder


def remove_others(files: Iterable[Path], written: Iterable[Path]) -> None:
    """What an earlier export held, such as the photographs of a pair that was since discarded."""
    for outdated in set(files) - set(written):
        outdated.unlink()


_STANDING = (Status.LASTING, Status.UNCONFIRMED)


def write_geojson(chosen: Selection, path: Path, *, temporary: bool) -> ExportResult:
    chosen.require_some()
    if path.is_file() and b'"FeatureCollection"' not in path.read_bytes():
        raise InputError(f"{path} exists and is not GeoJSON. Choose another --out.")
    every = sorted(_features(chosen, path.parent), key=lambda f: -f["properties"]["confidence"])
    features = [f for f in every if temporary or f["properties"]["status"] in _STANDING]
    write_json(path, {"type": "FeatureCollection", "features": features})
    summary = {
        "changes": len(features),
        "did_not_last": sum(one["properties"]["status"] not in _STANDING for one in every),
        "without_position": sum(one["geometry"] is None for one in features),
        "without_bearing": sum(one["properties"]["bearing_deg"] is None for one in features),
    }
    lines = [f"Wrote {count(len(features), 'change')} to {path}."]
    if left := len(every) - len(features):
        lines.append(f"Left out: {left:,} that did not last. --temporary includes them.")
    if missing := summary["without_position"]:
        lines.append(f"Not on the map: {missing:,} with no lat and lon in a table or in EXIF.")
    if missing := summary["without_bearing"]:
        lines.append(f"No bearing: {missing:,} whose camera has no known heading and lens.")
    return ExportResult(headline="\n".join(lines), summary=summary | {"path": path}, path=path)


def bearing_deg(comparison: Comparison, track: Track) -> float | None:
    """Clockwise from north, from the after camera to the middle of the object or its site."""
    framing = comparison.framing
    camera = framing.views[track.key[0]] if framing.all_round else framing.after
    # Cameras that share views were turned to each other, so both must have had a compass.
    oriented = (framing.before, framing.after) if framing.views else (framing.after,)
    left, top, right, bottom = track.found.bbox
    if camera is None or right <= left or any(c is None or c.heading_deg is None for c in oriented):
        return None
    east, _, north = camera.rays(
        np.array([(left + right - 1) / 2]), np.array([(top + bottom - 1) / 2])
    )
    return round(math.degrees(math.atan2(east[0], north[0])), 1) % 360


def _features(chosen: Selection, folder: Path) -> Iterator[dict[str, Any]]:
    results = chosen.root / STORE / "results.sqlite"
    with Store(results if results.exists() else None) as store:
        tagged = (replace(one, pair=with_tags(one.pair)) for one in reviewed_pairs(chosen.root))
        for timeline in timelines(tagged, recalled(store)):
            for track in timeline.tracks:
                if chosen.takes(timeline.steps[track.visit - 1]):
                    yield _feature(timeline, track, folder)


def _feature(timeline: Timeline, track: Track, folder: Path) -> dict[str, Any]:
    step = timeline.steps[track.visit - 1]
    pair, row = step.pair, timeline.row(track)
    about = {k: f"{v:%Y-%m-%d}" if isinstance(v, pd.Timestamp) else v for k, v in row.items()}
    point = None
    if pair.lat is not None and pair.lon is not None:
        lon = pair.lon - 360 if pair.lon > 180 else pair.lon
        point = {"type": "Point", "coordinates": [round(lon, 7), round(pair.lat, 7)]}
    properties = {
        "name": about.pop("label"),
        "bearing_deg": pair.comparison and bearing_deg(pair.comparison, track),
        **about,
        "substantial": step.review and step.review.substantial,
        "labels": step.labels,
        "before": route(pair.before.path, folder),
        "after": route(pair.after.path, folder),
    }
    return {"type": "Feature", "geometry": point, "properties": properties}
