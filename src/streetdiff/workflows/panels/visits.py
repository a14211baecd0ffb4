"""What a study scores: a picture for each visit and view, and the labels of visits without one."""

import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from pydantic import TypeAdapter, ValidationError
from scipy.spatial import KDTree

from streetdiff.engine.files import write_json
from streetdiff.engine.progress import notice
from streetdiff.errors import InputError
from streetdiff.panel.gates import Gates
from streetdiff.panel.standpoints import earth_centred_m
from streetdiff.panel.views import View, fix_views
from streetdiff.workflows.folder import OutputFolder
from streetdiff.workflows.panels.pairing import Pairing

DEFAULT_HEADINGS_DEG = (0.0, 180.0)
VIEWS_FILE = "views.json"

_KEPT = ["standpoint", "date", "path", "city", "change_point", "lat", "lon", "panorama_id"]


def visits_of(
    pairing: Pairing,
    gates: Gates,
    folder: OutputFolder,
    *,
    headings_deg: Sequence[float] = DEFAULT_HEADINGS_DEG,
) -> pd.DataFrame:
    """The rows of a scores table, with a `picture` to score in place of the scores.

    A row whose `picture` and `view` are blank is a lost visit, or a labelled photograph that was
    set aside. The views are kept in the folder, and a later run uses them again.
    """
    if not headings_deg or not all(map(math.isfinite, headings_deg)):
        raise InputError("--heading: give at least one compass heading, in degrees.")
    frames = pairing.frames
    stored = _stored_views(folder.path / VIEWS_FILE)
    views, sightings = fix_views(frames, stored, headings_deg, folder.results)
    write_json(folder.path / VIEWS_FILE, views)
    for missed in (sighting for sighting in sightings if sighting.picture is None):
        notice(f"{frames['path'][missed.row]} does not cover the view {missed.view}: not scored.")
    seen = [sighting for sighting in sightings if sighting.picture]
    scored = frames.loc[[sighting.row for sighting in seen], _KEPT].assign(
        view=pd.array([sighting.view for sighting in seen], "str"),
        picture=[sighting.picture for sighting in seen],
    )
    unseen = frames.drop(scored.index)
    lost = unseen.loc[unseen["path"].isna() | pairing.labelled, _KEPT]
    lost["standpoint"] = lost["standpoint"].fillna(_nearest_standpoint(lost, scored, gates))
    visits = pd.concat([scored, lost.dropna(subset="standpoint").assign(picture=None)])
    visits = visits.sort_values(["standpoint", "date", "view"], ignore_index=True)
    return visits if pairing.labelled else visits.drop(columns="change_point")


def _stored_views(path: Path) -> list[View]:
    try:
        return TypeAdapter(list[View]).validate_json(path.read_bytes()) if path.exists() else []
    except ValidationError:
        raise InputError(f"{path} is damaged. Remove it to choose the views afresh.") from None


def _nearest_standpoint(lost: pd.DataFrame, scored: pd.DataFrame, gates: Gates) -> pd.Series:
    lost, scored = (rows.dropna(subset=["lat", "lon"]) for rows in (lost, scored))
    distance_m, nearest = KDTree(earth_centred_m(scored)).query(earth_centred_m(lost))
    near = distance_m <= gates.max_distance_m
    return scored["standpoint"].iloc[nearest[near]].set_axis(lost.index[near])
