"""What a study scores: a picture for each visit and view, with its group and change label."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import pandas as pd
from pydantic import TypeAdapter, ValidationError
from scipy.spatial import KDTree

from streetdiff.engine.progress import warn
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import STATISTICS
from streetdiff.panel.gates import Gates
from streetdiff.panel.intervention import treatment_of
from streetdiff.panel.scores import column_named
from streetdiff.panel.standpoints import earth_centred_m
from streetdiff.panel.tables import Column, TableSource, header_key, read_table
from streetdiff.panel.transitions import Role, build_panel, month_start
from streetdiff.panel.views import View, fix_views
from streetdiff.places.pairing import By, Pairing, PanelInput
from streetdiff.runs.analysis import AnalysisSettings
from streetdiff.runs.folder import OutputFolder

DEFAULT_HEADINGS_DEG = (0.0, 180.0)
VIEWS_FILE = "views.json"

_KEPT = ["standpoint", "date", "path", "city", "change_point", "lat", "lon", "panorama_id"]
_KEPT_KEYS = {header_key(name) for name in (*_KEPT, "view", "picture")}


def visits_of(
    pairing: Pairing,
    gates: Gates,
    folder: OutputFolder,
    *,
    headings_deg: Sequence[float] = DEFAULT_HEADINGS_DEG,
    columns: pd.DataFrame | None = None,
) -> pd.DataFrame:
    """The rows of a scores table, with a `picture` to score in place of the scores.

    A row whose `picture` and `view` are blank is a lost visit, or a labelled photograph that was
    set aside. The views are kept in the folder, and a later run uses them again. `columns` is
    from `read_columns`.
    """
    if not headings_deg or not all(map(math.isfinite, headings_deg)):
        raise InputError("--heading: give at least one compass heading, in degrees.")
    frames = pairing.frames
    stored = _stored_views(folder.path / VIEWS_FILE)
    views, sightings = fix_views(frames, stored, headings_deg, folder.results)
    folder.files.write_json(folder.path / VIEWS_FILE, views)
    for missed in (sighting for sighting in sightings if sighting.picture is None):
        warn(f"{frames['path'][missed.row]} does not cover the view {missed.view}: not scored.")
    seen = [sighting for sighting in sightings if sighting.picture]
    scored = frames.loc[[sighting.row for sighting in seen], _KEPT].assign(
        view=pd.array([sighting.view for sighting in seen], "str"),
        picture=[sighting.picture for sighting in seen],
    )
    unseen = frames.drop(scored.index)
    lost = unseen.loc[unseen["path"].isna() | pairing.labelled, _KEPT]
    lost["standpoint"] = lost["standpoint"].fillna(_nearest_standpoint(lost, scored, gates))
    visits = pd.concat([scored, lost.dropna(subset="standpoint").assign(picture=None)])
    if columns is not None:
        visits = visits.join(columns[[c for c in columns if header_key(c) not in _KEPT_KEYS]])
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


_SEEN = "seen"
"""A stand-in score for each visit that has a picture, since roles depend on no score's value."""


@dataclass(frozen=True)
class Labelled:
    visits: pd.DataFrame
    steps: pd.DataFrame | None
    """The `role` of each step to a `later` month at a `standpoint`. None if there are no labels."""
    notes: tuple[str, ...] = ()

    def with_roles(self, pairs: pd.DataFrame) -> pd.DataFrame:
        """A pairing's table, with each pair's `role` if the panel is labelled."""
        if self.steps is None:
            return pairs
        later = pairs["after_date"].to_numpy("datetime64[M]").astype("datetime64[s]")
        roles = pairs[["standpoint"]].assign(later=later).merge(self.steps, how="left")["role"]
        # Labels are by month, so they cannot say which of a month's pairs holds its change.
        inside_month = pd.Series(pairs["before_date"].to_numpy("datetime64[M]") == later)
        split = inside_month.groupby([pairs["standpoint"].to_numpy(), later]).transform("any")
        roles = roles.mask(split & (roles == Role.CHANGE))
        return pairs.assign(role=roles.fillna(str(Role.NEITHER)).to_numpy())


def read_columns(
    source: TableSource, panel: PanelInput, settings: AnalysisSettings, encoding: str | None
) -> pd.DataFrame | None:
    """The frames table's columns that the analysis names, on the index of its frames."""
    by, covariates = settings.by, _given(settings.covariates)
    flag, first = ("--by", by) if by else ("--covariate", next(iter(covariates), None))
    hint = f" To choose how photographs are paired, use --pair-by {by}." * (by in get_args(By))
    if panel.kind != "table" and first:
        raise InputError(f"{flag} {first} names a column, so it needs a frames table.{hint}")
    if panel.kind != "table" or not (first or settings.cluster):
        return None
    required = [Column(name, required=True) for name in filter(None, [by, *covariates])]
    try:
        table = read_table(
            source if isinstance(source, pd.DataFrame) else panel.name,
            [Column("path"), Column("date"), *required],
            encoding=encoding,
        )
    except InputError as error:
        raise InputError(f"{error}{hint}") from None
    cluster = settings.cluster and column_named(table, settings.cluster)
    return table.rows[list(dict.fromkeys(filter(None, [by, *covariates, cluster])))]


def _given(covariates: Sequence[str]) -> list[str]:
    """Those that are not image statistics, which the study will measure."""
    return [name for name in covariates if header_key(name) not in map(header_key, STATISTICS)]


def label(visits: pd.DataFrame, name: str, settings: AnalysisSettings) -> Labelled:
    """Apply an intervention if there is one, and find each step's role as the analysis will.

    Whatever the analysis would refuse in `settings` is refused here, before any paid call.
    """
    if settings.by in visits and header_key(settings.by) not in _KEPT_KEYS:
        groups = visits[settings.by].groupby(visits["standpoint"]).transform("first")
        visits = visits.assign(**{str(settings.by): groups})
    seen = visits["picture"].notna()
    if not seen.any():
        return Labelled(visits, None)
    rows = visits.drop(columns="picture").dropna(axis=1, how="all")
    early = replace(settings, by=None, covariates=_given(settings.covariates))
    scores = early.read(rows.assign(**{_SEEN: seen.map({True: 0.0})}), dimensions=[_SEEN])
    scores = early.label(replace(scores, table=replace(scores.table, name=f"the visits in {name}")))
    if settings.treated is not None:
        added = [c for c in scores.table.rows if c == "change_point" or c not in (*rows, _SEEN)]
        visits = visits.assign(**scores.table.rows[added].set_axis(visits.index))
    panel = build_panel(scores)
    treatment_of(scores, panel.standpoints["name"], settings.cluster)
    if not panel.labelled:
        return Labelled(visits, None)
    about = panel.transitions.about
    steps = pd.DataFrame(
        {
            "standpoint": panel.standpoints["name"][about["standpoint"]].array,
            "later": month_start(about["later"]),
            "role": about["role"].astype("str"),
        }
    )
    return Labelled(visits, steps, scores.notes)
