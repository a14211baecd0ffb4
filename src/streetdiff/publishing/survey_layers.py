"""A survey as map layers: its changes, the updated register and the coverage, with pictures."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import date
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import cv2
import numpy as np
import pandas as pd
import shapely
from PIL import ImageColor

from streetdiff.detect.detection import SIDES
from streetdiff.engine.stage import content_key, file_digest
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.imagery.pixels import Rgb, encode, resize, size_of
from streetdiff.panel.layers import point_on
from streetdiff.places.histories import Stretch
from streetdiff.places.routes.coverage import COMPARED
from streetdiff.places.routes.findings import LatLon
from streetdiff.publishing.page import macro_text
from streetdiff.runs.blurring import Blurrer
from streetdiff.runs.pairs import MODEL_LABELLED, REVIEWED
from streetdiff.runs.survey import WGS84, Polygon, Survey, Thing, View, Visit
from streetdiff.runs.survey_review import Listing, SurveyReview, lasted

CHANGES_TABLE, CHANGES_LAYER = "changes.csv", "changes.geojson"
ASSETS_TABLE, ASSETS_LAYER = "assets.csv", "assets.geojson"
COVERAGE_LAYER = "coverage.geojson"
CROPS = "assets"
WORDS = "survey_words.html"

CROP_PX = 480, 360
CROP_CONTEXT, CROP_LEAST = 2.2, 0.35
"""A crop spans so many times its thing, and at least this share of the frame's height."""
MARK_COLOUR = "#ff2fd0"
"""Few things in a street have it."""

DATE = "date"
"""The type of a column of days, which are ISO text in a table and dates in a GeoPackage."""
CHANGE_COLUMNS = {
    "id": "str",
    "direction": "str",
    "kind": "str",
    "name": "str",
    "confidence": float,
    "sightings": int,
    "position": "str",
    "position_error_m": float,
    "bearing_deg": float,
    "old_frame": "str",
    "new_frame": "str",
    "before": "str",
    "after": "str",
    "labels": "str",
    "merged": "str",
    "before_date": DATE,
    "after_date": DATE,
    "first_seen": DATE,
    "last_seen": DATE,
    "status": "str",
    "history": "str",
}
ASSET_COLUMNS = {
    "asset_id": "str",
    "status": "str",
    "kind": "str",
    "first_seen": DATE,
    "last_seen": DATE,
    "gone_by": DATE,
    "distance_m": float,
    "before": "str",
    "after": "str",
    "thing_id": "str",
    "labels": "str",
    "evidence": "str",
}
COVERAGE_COLUMNS = {
    "compared": bool,
    "status": "str",
    "reason": "str",
    "pass": "str",
    "first_frame": "str",
    "last_frame": "str",
    "frames": int,
    "length_m": float,
    "before_date": DATE,
    "after_date": DATE,
}

Feature: TypeAlias = dict[str, Any]
Keep: TypeAlias = Callable[[str, Callable[[], bytes]], str | None]
"""From a picture's name in the folder, and a way to draw it, to the path that a layer gives."""


class Layers:
    """GeoJSON features of a reviewed survey."""

    def __init__(self, review: SurveyReview, blur: Blurrer, keep: Keep) -> None:
        self._root, self._survey, self._blur, self._keep = review.root, review.survey, blur, keep

    def change(self, thing: Thing) -> Feature:
        """A thing by its latest change."""
        change, place, survey = thing.change, thing.place, self._survey
        assert change is not None
        pictures: dict[str, Any] = {
            side: self._keep(f"changes/{thing.id}/{side}.jpg", partial(self._whole, view))
            for side, view in zip(SIDES, (change.before, change.after), strict=True)
        }
        properties = {
            "id": thing.id,
            "direction": change.direction,
            "kind": thing.kind,
            "name": thing.label,
            "confidence": change.confidence,
            "sightings": thing.sightings,
            "position": place and place.position,
            "position_error_m": place and place.error_m,
            "bearing_deg": place and place.bearing_deg,
            "old_frame": change.before.frame,
            "new_frame": change.after.frame,
            **pictures,
            "labels": _labels(change.status == "accepted"),
            "merged": " ".join(thing.merged) or None,
            "before_date": _iso(survey.drive(change.before.drive).date),
            "after_date": _iso(survey.drive(change.after.drive).date),
            **seen_dates(thing.visits, survey),
            "status": lasted(thing, survey).value,
            "history": macro_text(WORDS, "history", thing.visits, survey),
        }
        geometry = geometry_of(place.line if place else ())
        return {"type": "Feature", "id": thing.id, "geometry": geometry, "properties": properties}

    def assets(self, listings: Sequence[Listing]) -> tuple[list[Feature], dict[str, Any]]:
        """With the register's own columns after these. Also the type of each column."""
        inventory = self._survey.inventory
        assert inventory is not None
        own = _own_columns(inventory.columns, {"asset_id": inventory.ids, "kind": inventory.words})
        rows, blank = _plain(own).to_dict("records"), dict.fromkeys(own)
        features = [
            {
                "type": "Feature",
                "geometry": shape and shapely.geometry.mapping(shape),
                "properties": self._about(one) | (blank if one.row is None else rows[one.row]),
            }
            for one in listings
            for shape in [shape_of(one, self._survey)]
        ]
        types = {name: _type_of(column) for name, column in own.items()}
        return features, ASSET_COLUMNS | types

    def crop(self, listing: Listing, view: View) -> str | None:
        """Its name changes with what it shows, so one that is there need not be drawn again."""
        name, blur = name_of(listing), self._blur
        key = content_key(name, view.picture, view.outline, blur.settings.model, blur.method)
        path = f"{CROPS}/{re.sub(r'[^A-Za-z0-9-]+', '_', name)[:40]}-{key[:12]}.jpg"
        return self._keep(path, partial(marked_crop, self._root, view, blur))

    def _about(self, listing: Listing) -> dict[str, Any]:
        survey, thing = self._survey, listing.thing
        views = zip(SIDES, listing.views, strict=True)
        pictures: dict[str, Any] = {side: view and self.crop(listing, view) for side, view in views}
        return {
            "asset_id": listing.asset and listing.asset.id,
            "status": listing.status,
            "kind": words_of(listing, survey),
            **seen_dates(listing.visits, survey),
            "gone_by": gone_by(listing, survey),
            "distance_m": distance_m(listing, survey),
            **pictures,
            "thing_id": thing and thing.id,
            "labels": _labels(listing.reviewed),
            "evidence": macro_text(WORDS, "asset_evidence", listing, survey),
        }

    def _whole(self, view: View) -> bytes:
        shown = self._blur(sharp := PhotoFile(self._root / view.picture))
        pixels = shown.load()  # Also of a frame that is only copied, since it may be damaged.
        return sharp.path.read_bytes() if shown.digest == sharp.digest else encode(pixels, "JPEG")


def is_as_chosen(picture: Path, blur: Blurrer) -> bool:
    """Whether it is there, and was drawn with such blurring."""
    return picture.is_file() and blur.store().get(_drawn_key(picture, blur)) is not None


def note_drawn(picture: Path, blur: Blurrer) -> None:
    if not is_as_chosen(picture, blur):
        blur.store().put(_drawn_key(picture, blur), "true")


def _drawn_key(picture: Path, blur: Blurrer) -> str:
    return content_key("drawn", file_digest(picture), blur.method)


def name_of(listing: Listing) -> str:
    """The asset's id or, for what is new, one that no change has."""
    return listing.asset.id if listing.asset else f"new {listing.thing and listing.thing.id}"


def words_of(listing: Listing, survey: Survey) -> str | None:
    """Its kind, in the register's own words if it is listed."""
    if survey.inventory and listing.row is not None:
        return survey.inventory.words.iloc[listing.row] or None
    return listing.thing.kind if listing.thing else None


def shape_of(listing: Listing, survey: Survey) -> Any:
    """As the register draws it, or where a reviewer has moved it. None if it has no position."""
    place = listing.thing.place if listing.thing else None
    if survey.inventory and listing.row is not None and not (place and place.position == "moved"):
        return survey.inventory.shapes.iloc[listing.row]
    return place and shapely.geometry.shape(geometry_of(place.line))


def point_of(listing: Listing, survey: Survey) -> LatLon | None:
    shape = shape_of(listing, survey)
    return shape and point_on(shape)[::-1]


def distance_m(listing: Listing, survey: Survey) -> float | None:
    """From the register's shape to where the thing was placed."""
    place = listing.thing.place if listing.thing else None
    if not (survey.inventory and place and listing.row is not None):
        return None
    if (shape := survey.inventory.shapes.iloc[listing.row]) is None:
        return None
    line = shapely.shortest_line(shape, shapely.geometry.shape(geometry_of(place.line)))
    return round(float(WGS84.geometry_length(line)), 1)


def seen_dates(visits: Iterable[Visit], survey: Survey) -> dict[str, str | None]:
    """Of the first and the last drive that showed the thing."""
    dates = [survey.drive(one.drive).date for one in visits if one.presence == "present"] or [None]
    return {"first_seen": _iso(dates[0]), "last_seen": _iso(dates[-1])}


def gone_by(listing: Listing, survey: Survey) -> str | None:
    """Of the first drive that showed the place empty, since the thing was last seen."""
    empty = None
    for visit in listing.visits:
        if visit.presence != "not_seen":
            empty = (empty or visit) if visit.presence == "absent" else None
    return _iso(survey.drive(empty.drive).date) if empty and listing.status == "gone" else None


def stretch_feature(stretch: Stretch, survey: Survey) -> Feature:
    span = stretch.span
    properties = {
        "compared": span.status == COMPARED,
        "status": span.status,
        "reason": span.reason or None,
        "pass": "old" if span.side == "before" else "new",
        "first_frame": span.first_frame,
        "last_frame": span.last_frame,
        "frames": span.frames,
        "length_m": round(span.length_m, 1) if span.line else None,
        "before_date": None if stretch.old is None else _iso(survey.drives[stretch.old].date),
        "after_date": _iso(survey.drives[stretch.new].date),
    }
    line = span.line * (2 if len(span.line) == 1 else 1)
    return {"type": "Feature", "geometry": geometry_of(line), "properties": properties}


def geometry_of(line: Sequence[LatLon]) -> dict[str, Any] | None:
    """A point or a line as GeoJSON, cut where it crosses 180°."""
    if len(line) < 2:
        return {"type": "Point", "coordinates": list(line[0][::-1])} if line else None
    points = np.array(line)[:, ::-1]
    parts = np.split(points, 1 + np.flatnonzero(np.abs(np.diff(points[:, 0])) > 180))
    lines = [part.tolist() * (2 if len(part) == 1 else 1) for part in parts]
    if len(lines) == 1:
        return {"type": "LineString", "coordinates": lines[0]}
    return {"type": "MultiLineString", "coordinates": lines}


def collection(features: Iterable[Feature]) -> dict[str, Any]:
    return {"type": "FeatureCollection", "features": list(features)}


def as_table(features: Sequence[Feature], columns: Mapping[str, Any]) -> pd.DataFrame:
    """Features as rows, with `lat` and `lon` after the first column. A line gives its middle."""

    def middle(geometry: Mapping[str, Any] | None) -> Sequence[float]:
        if geometry and geometry["type"] != "Point":
            return point_on(shapely.geometry.shape(geometry))
        return geometry["coordinates"] if geometry else (np.nan, np.nan)

    def column(name: str, kind: Any) -> pd.Series:
        cells = [one["properties"].get(name) for one in features]
        is_text = kind == DATE or (kind is None and all(cell is None for cell in cells))
        return pd.Series(cells, dtype="str" if is_text else kind)

    rows = pd.DataFrame({name: column(name, kind) for name, kind in columns.items()})
    spots = np.reshape([middle(one["geometry"]) for one in features], (-1, 2))
    for name, values in zip(("lon", "lat"), spots.T, strict=True):
        rows.insert(1, name, values)
    return rows


def summary_of(review: SurveyReview) -> dict[str, Any]:
    survey, verdicts = review.survey, Counter(thing.review for thing in review.changed)
    statuses = Counter(listing.status for listing in review.listings)
    assets = {
        status: statuses[status] for status in ("present", "gone", "altered", "not_seen", "new")
    }
    return {
        "changes": len(review.standing),
        "model_changes": sum(bool(thing.changes) for thing in survey.things),
        "accepted": verdicts["accepted"],
        "discarded": verdicts["discarded"],
        "compared_share": round(survey.compared_share, 3),
        "compared_m": round(survey.compared_m, 1) if survey.placed else None,
        "route_m": round(survey.route_m, 1) if survey.placed else None,
        **({"assets": assets} if survey.inventory else {}),
        **survey.counts,
        "warnings": list(survey.warnings),
    }


def marked_crop(root: Path, view: View, blur: Callable[[Picture], Picture]) -> bytes:
    """A JPEG of the thing with its surroundings, outlined. May raise ItemError."""
    pixels = blur(PhotoFile(root / view.picture)).load()
    size, corners = np.array(size_of(pixels)), np.vstack(view.outline or [[(0, 0), (1, 1)]])
    low, high = corners.min(axis=0) * size, corners.max(axis=0) * size
    scale = max(*(CROP_CONTEXT * (high - low) / CROP_PX), CROP_LEAST * size[1] / CROP_PX[1])
    sides = np.minimum(scale * np.array(CROP_PX), size).astype(int)
    left, top = ((low + high - sides) / 2).clip(0, size - sides).astype(int)
    width, height = np.maximum(sides * min(CROP_PX / sides), 1).astype(int).tolist()
    cut = resize(pixels[top : top + sides[1], left : left + sides[0]], (width, height))
    rings = [(np.multiply(ring, size) - (left, top)) / sides for ring in view.outline]
    return encode(outlined(rings, cut), "JPEG", quality=80)


def outlined(rings: Iterable[Polygon | np.ndarray], pixels: Rgb) -> Rgb:
    """`rings` are in shares of the picture's width and height."""
    pixels = pixels.copy()
    corners = [np.multiply(ring, size_of(pixels)).round().astype(np.int32) for ring in rings]
    for colour, thickness in (("white", 4), (MARK_COLOUR, 2)):
        cv2.polylines(pixels, corners, True, ImageColor.getrgb(colour), thickness, cv2.LINE_AA)
    return pixels


def _own_columns(columns: pd.DataFrame, repeated: Mapping[str, pd.Series]) -> pd.DataFrame:
    """The register's. One with the name of another column gets a prefix, unless it is the same."""
    same = [
        n
        for n, values in repeated.items()
        if n in columns and columns[n].astype("str").equals(values)
    ]
    columns, names = columns.drop(columns=same), []
    taken = {*ASSET_COLUMNS, "lat", "lon", "geometry"}
    for name in columns:
        while name.casefold() in taken:
            name = f"register_{name}"
        taken.add(name.casefold())
        names.append(name)
    return columns.set_axis(names, axis=1)


def _type_of(column: pd.Series) -> Any:
    if column.dtype.kind == "M" and (column.dropna().dt.normalize() == column.dropna()).all():
        return DATE
    return column.dtype.name if column.dtype.kind in "bif" else "str"


def _plain(columns: pd.DataFrame) -> pd.DataFrame:
    """Values that JSON holds. A date is written as one, without the midnight that GDAL adds."""

    def plain(value: object) -> object:
        if isinstance(value, pd.Timestamp):
            return value.isoformat().removesuffix("T00:00:00")
        if isinstance(value, np.ndarray):
            return value.tolist()
        return value if isinstance(value, str | int | float | list | dict) else str(value)

    cells = {
        name: pd.Series([plain(value) for value in column.astype(object)], column.index, object)
        for name, column in columns.items()
    }
    return pd.DataFrame(cells, columns.index).where(columns.notna(), None)


def _labels(reviewed: bool) -> str:
    return REVIEWED if reviewed else MODEL_LABELLED


def _iso(day: date | None) -> str | None:
    return day.isoformat() if day else None
