"""The files that a survey's readers open: its changes and coverage as GeoJSON, and its summary."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from streetdiff.engine.writer import Writer
from streetdiff.panel.tables import write_table
from streetdiff.places.pairwise.stations import COMPARED, Span
from streetdiff.runs.folder import SUMMARY
from streetdiff.runs.pairs import MODEL_LABELLED, REVIEWED
from streetdiff.runs.survey import Change, SurveyReview, standing

CHANGES = "changes.csv"
CHANGES_LAYER = "changes.geojson"
COVERAGE_LAYER = "coverage.geojson"
FILES = (CHANGES_LAYER, COVERAGE_LAYER, CHANGES, SUMMARY)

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
}

Feature = dict[str, Any]


def change_feature(change: Change) -> Feature:
    """Its pictures' paths start from the survey's folder."""
    properties = {name: getattr(change, name, None) for name in CHANGE_COLUMNS} | {
        "name": change.label,
        "labels": REVIEWED if change.status == "accepted" else MODEL_LABELLED,
        "merged": " ".join(change.merged) or None,
    }
    point = {"type": "Point", "coordinates": [change.lon, change.lat]} if change.position else None
    return {"type": "Feature", "id": change.id, "geometry": point, "properties": properties}


def line_of(span: Span) -> dict[str, Any] | None:
    """As GeoJSON, cut where it crosses 180°."""
    if not span.line:
        return None
    points = np.array(span.line)[:, ::-1]
    parts = np.split(points, 1 + np.flatnonzero(np.abs(np.diff(points[:, 0])) > 180))
    lines = [part.tolist() * (2 if len(part) == 1 else 1) for part in parts]
    if len(lines) == 1:
        return {"type": "LineString", "coordinates": lines[0]}
    return {"type": "MultiLineString", "coordinates": lines}


def coverage_feature(span: Span) -> Feature:
    properties = {
        "compared": span.status == COMPARED,
        "status": span.status,
        "reason": span.reason or None,
        "pass": "old" if span.side == "before" else "new",
        "first_frame": span.first_frame,
        "last_frame": span.last_frame,
        "frames": span.frames,
        "length_m": round(span.length_m, 1) if span.line else None,
    }
    return {"type": "Feature", "geometry": line_of(span), "properties": properties}


def collection(features: Iterable[Feature]) -> dict[str, Any]:
    return {"type": "FeatureCollection", "features": list(features)}


def as_table(features: Sequence[Feature], columns: Mapping[str, Any]) -> pd.DataFrame:
    """Points as rows, with `lat` and `lon` after the first column."""
    rows = pd.DataFrame([one["properties"] for one in features], columns=list(columns))
    spots = [
        one["geometry"]["coordinates"] if one["geometry"] else [np.nan] * 2 for one in features
    ]
    rows = rows.astype({name: kind for name, kind in columns.items() if kind})
    for name, values in zip(("lon", "lat"), np.reshape(spots, (-1, 2)).T, strict=True):
        rows.insert(1, name, values)
    return rows


def summary_of(review: SurveyReview) -> dict[str, Any]:
    survey, changes = review.survey, review.changes()
    return {
        "changes": len(standing(changes)),
        "model_changes": len(survey.changes),
        "accepted": sum(change.status == "accepted" for change in changes),
        "discarded": sum(change.status == "discarded" for change in changes),
        "compared_share": round(survey.compared_share, 3),
        "compared_m": round(survey.compared_m, 1) if survey.placed else None,
        "route_m": round(survey.route_m, 1) if survey.placed else None,
        **survey.counts,
        "warnings": survey.cautions,
    }


def write_files(files: Writer, review: SurveyReview) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Returns the changes and the coverage as tables."""
    root = files.root
    changes = [change_feature(change) for change in standing(review.changes())]
    spans = list(map(coverage_feature, review.survey.spans))
    files.write_json(root / CHANGES_LAYER, collection(changes))
    files.write_json(root / COVERAGE_LAYER, collection(spans))
    write_table(files, root / CHANGES, table := as_table(changes, CHANGE_COLUMNS))
    files.write_json(root / SUMMARY, summary_of(review))
    return table, pd.DataFrame([span["properties"] for span in spans])
