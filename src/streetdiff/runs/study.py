"""A study: what it is to do, the visits that it scores with their labels, and its record."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

import pandas as pd
from pydantic import TypeAdapter, ValidationError
from scipy.spatial import KDTree

from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.files import write_json
from streetdiff.engine.paths import route
from streetdiff.engine.progress import warn
from streetdiff.errors import InputError
from streetdiff.imagery.pixels import STATISTICS
from streetdiff.panel.gates import Gates, earth_centred_m
from streetdiff.panel.intervention import treatment_of
from streetdiff.panel.scores import column_named
from streetdiff.panel.tables import Column, TableSource, header_key, read_table
from streetdiff.panel.transitions import Role, build_panel, month_start
from streetdiff.panel.views import View, fix_views
from streetdiff.places.pairing import By, Pairing, PanelInput
from streetdiff.runs.analysis import AnalysisRecord, AnalysisSettings
from streetdiff.runs.folder import STORE, OutputFolder, read_manifest, writer_of
from streetdiff.runs.pairs import REVIEWED, Course, Decisions, PairsRecord
from streetdiff.runs.readings import SHARES, Readings
from streetdiff.runs.reruns import Earlier
from streetdiff.stats.accuracy import changed_rates
from streetdiff.vlm.settings import VlmSettings
from streetdiff.wording import count, listed

DEFAULT_HEADINGS_DEG = (0.0, 180.0)
VIEWS_FILE = "views.json"
REVIEWED_SCORES = "scores_reviewed.parquet"
JUDGES = {"verdict": "detector", "vlm_verdict": "VLM"}
GROUPS = {Role.CONTROL: "control", Role.CHANGE: "labelled change", Role.NEITHER: "other"}

_KEPT = ["standpoint", "date", "path", "city", "change_point", "lat", "lon", "panorama_id"]
_KEPT_KEYS = {header_key(name) for name in (*_KEPT, "view", "picture")}
_PARTS = {"masks": "masks", "scores": "scores"} | {
    name: f"--{name.replace('_', '-')}"
    for name in ("shares", "ask_change", "noise_floor", "treated", "by", "areas")
}
"""The options that add results to a study, as a message calls them."""
_LAST = -1
"""In place of a month. Two folders without dates make one step, which ends at the last visit."""


@dataclass(frozen=True, kw_only=True)
class Design:
    """What a study is to do."""

    detector: DetectorSettings
    vlm: VlmSettings
    masks: bool = True
    scores: bool = True
    ask_change: bool = False
    noise_floor: int = 0
    gates: Gates = field(default_factory=Gates)
    headings_deg: Sequence[float] = DEFAULT_HEADINGS_DEG
    shares: bool = False
    analysis: AnalysisSettings = field(default_factory=AnalysisSettings)
    columns: pd.DataFrame | None = None
    """The frames table's columns that the analysis names."""
    own_columns: pd.DataFrame | None = None
    """All of its columns, as text, by which the pairs may later be grouped."""
    redetect: bool | Collection[str] = False
    encoding: str | None = None

    def __post_init__(self) -> None:
        if self.ask_change and self.vlm.model == "none":
            raise InputError("--ask-change needs a model to ask, so --vlm cannot be none.")
        if not (self.masks or self.scored or self.shares or self.ask_change):
            raise InputError("With no masks and no scores there is nothing to do. Allow one.")
        if self.noise_floor < 0:
            raise InputError(f"--noise-floor must be 0 or more, not {self.noise_floor}.")
        if self.noise_floor and not self.scored:
            raise InputError("--noise-floor needs scores, so leave out --no-scores and --vlm none.")
        if self.detector.phrases and not self.masks:
            raise InputError("--look-for chooses among masks, so leave out --no-masks.")
        analysis = self.analysis
        asked = {
            "--by": analysis.by and not self.masks,
            "--areas": analysis.areas is not None and not self.masks,
            "--covariate": analysis.covariates,
            "--cluster": analysis.cluster,
        }
        if (flag := next(filter(asked.get, asked), None)) and not (self.scored or self.shares):
            raise InputError(
                f"{flag} applies to scores, so leave out --no-scores and --vlm none, or add "
                "--shares."
            )

    @property
    def options(self) -> dict[str, Any]:
        """For a manifest."""
        return {
            "masks": self.masks,
            "scores": self.scored,
            "ask_change": self.ask_change,
            "noise_floor": self.noise_floor,
            "gates": self.gates,
            "headings_deg": list(self.headings_deg),
            "shares": self.shares,
            **self.analysis.described,
        }

    @property
    def scored(self) -> bool:
        return self.scores and self.vlm.model != "none"


@dataclass(frozen=True, kw_only=True)
class StudyRecord:
    """None marks a part that the study does not have."""

    name: str | None
    """Of the input. None for two folders."""
    options: Mapping[str, Any]
    """As the manifest gives them."""
    course: Course
    rows: int
    """Of the input."""
    counts: Mapping[str, int]
    """Of frames, standpoints and pairs, for the summary."""
    pairing: Mapping[str, pd.DataFrame]
    """pairs.csv, rejected.csv and funnel.csv."""
    views: Sequence[View]
    pairs: PairsRecord | None = None
    opinions: pd.DataFrame | None = None
    """The VLM's own verdict on each pair."""
    verdict_rates: pd.DataFrame | None = None
    analysis: AnalysisRecord | None = None
    evidence: pd.DataFrame | None = None
    copies: Mapping[str, str] = field(default_factory=dict)
    """The demo's input, as in PairsRecord."""
    label_notes: Sequence[str] = ()
    why_no_pair: str | None = None
    dated: bool = True
    kept_masks: bool = False
    """Whether the run skipped the detector, and `pairs` are an earlier run's."""

    @property
    def asked_for_scores(self) -> bool:
        return bool(self.options.get("scores") or self.options.get("shares"))

    @property
    def scores(self) -> pd.DataFrame | None:
        """The rows of tables/scores.parquet."""
        return self.analysis.rows if self.analysis else None


class EarlierStudy(Earlier):
    """The folder's last finished study, if it has one."""

    def __init__(self, folder: OutputFolder) -> None:
        super().__init__(folder)
        self.study = study = folder.earlier(StudyRecord)
        rows = study.analysis.rows if study and study.analysis else pd.DataFrame()
        self.scored = rows.reindex(columns=["standpoint", "date", "path", "image"]).dropna()

    def has_more_than(self, read: Readings, visits: pd.DataFrame) -> bool:
        """Whether a VLM had scored more visits."""
        if not (then := self.study and self.study.analysis):
            return False
        asked = [name for name in then.scores.dimensions if name not in SHARES]
        now = visits["picture"].isin(read.scores.index).sum()
        return bool(now < len(then.rows[asked].dropna(how="all")))

    def permit_study(
        self, options: Mapping[str, Any], pairing: Pairing, folders: Mapping[str, str]
    ) -> None:
        """Refuse to drop a part of the study, a pair or a scored visit.

        A visit that is added between two others replaces their pair, and that is no loss.
        """
        files, root = self.folder.files, self.folder.path
        then = self.study.options if self.study else {}
        if parts := [text for name, text in _PARTS.items() if then.get(name) and not options[name]]:
            files.permit(
                f"{root} holds a study with {listed(parts)}, which this run would drop. With the "
                "earlier options, a rerun repeats no work."
            )
        if read_manifest(root / REVIEWED):
            writer_of(root / REVIEWED, overwrite=files.overwrite).check_edits()
        pairs, present = pairing.pairs, pairing.frames.dropna(subset="path")
        given, lost = {route(path, root) for path in present["path"]}, self.lost_by(pairs, folders)
        if not (self.photographs <= given and len(pairs) >= len(self.compared)):
            self.permit_loss(lost)
        elif reviewed := [name for name in Decisions(root).bases() if name in lost]:
            warn(
                f"New visits take the place of {count(len(reviewed), 'reviewed pair')} "
                f"({listed(reviewed, limit=4)}). The decisions are kept, but apply to no new pair."
            )
        visits = set(zip(present["standpoint"], present["date"], strict=True))
        unscored = {
            path: Path(path).name
            for standpoint, date, path, _ in self.scored.itertuples(index=False)
            if path not in given and (standpoint, date) not in visits
        }
        self.permit_loss(list(unscored.values()), "scored photograph")


def visits_of(pairing: Pairing, design: Design, folder: OutputFolder) -> pd.DataFrame:
    """The rows of a scores table, with a `picture` to score in place of the scores.

    A row whose `picture` and `view` are blank is a lost visit, or a labelled photograph that was
    set aside. The views are stored at once, so that a later run scores the same ones.
    """
    headings_deg, columns = design.headings_deg, design.columns
    if not headings_deg or not all(map(math.isfinite, headings_deg)):
        raise InputError("--heading: give at least one compass heading, in degrees.")
    frames = pairing.frames
    stored = fixed_views(folder.path)
    views, sightings = fix_views(frames, stored, headings_deg, folder.results)
    write_json(folder.path / STORE / VIEWS_FILE, views)
    for missed in (sighting for sighting in sightings if sighting.picture is None):
        warn(f"{frames['path'][missed.row]} does not cover the view {missed.view}: not scored.")
    seen = [sighting for sighting in sightings if sighting.picture]
    scored = frames.loc[[sighting.row for sighting in seen], _KEPT].assign(
        view=pd.array([sighting.view for sighting in seen], "str"),
        picture=[sighting.picture for sighting in seen],
    )
    unseen = frames.drop(scored.index)
    lost = unseen.loc[unseen["path"].isna() | pairing.labelled, _KEPT]
    lost["standpoint"] = lost["standpoint"].fillna(_nearest_standpoint(lost, scored, design.gates))
    visits = pd.concat([scored, lost.dropna(subset="standpoint").assign(picture=None)])
    if columns is not None:
        visits = visits.join(columns[[c for c in columns if header_key(c) not in _KEPT_KEYS]])
    visits = visits.sort_values(["standpoint", "date", "view"], ignore_index=True)
    return visits if pairing.labelled else visits.drop(columns="change_point")


def fixed_views(root: Path) -> list[View]:
    path = root / STORE / VIEWS_FILE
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

    def counts(self, pairs: int, *, with_steps: bool) -> dict[str, int]:
        seen = self.visits.dropna(subset="picture")
        counts = {"frames": len(seen), "standpoints": seen["standpoint"].nunique(), "pairs": pairs}
        roles = [] if self.steps is None else list(self.steps["role"])
        steps = {f"{role}_transitions": roles.count(role) for role in (Role.CONTROL, Role.CHANGE)}
        return counts | steps if with_steps else counts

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


def verdict_rates(pairs: pd.DataFrame) -> pd.DataFrame:
    """How often each judge says `changed`, among the pairs of each role."""
    groups = pairs["role"].map(GROUPS) if "role" in pairs else "all"
    said = pairs.filter(list(JUDGES)).rename(columns=JUDGES).assign(group=groups)
    long = said.sort_values("group").melt("group", var_name="judge", value_name="verdict")
    return changed_rates(long, ["judge", "group"])


def with_change_points(scores: pd.DataFrame, pairs: pd.DataFrame) -> pd.DataFrame | None:
    """A study's scores with its pairs' `change_point` over its own labels. None if none has one."""
    # By standpoint and later month: true if any view says so, and false only if all do.
    steps = [pairs["standpoint"], _months(pairs["after_date"]).fillna(_LAST)]
    labels = pairs["change_point"].groupby(steps).any(skipna=False).dropna()
    if labels.empty:
        return None
    month = _months(scores["date"])
    visits = month.groupby(scores["standpoint"])
    undated = _LAST in labels.index.get_level_values(1)
    step = month.mask(undated & (month == visits.transform("max")), _LAST)
    said = labels.reindex(pd.MultiIndex.from_arrays([scores["standpoint"], step]))
    given = scores.reindex(columns=["change_point"])["change_point"].astype("boolean")
    merged = said.set_axis(scores.index).fillna(given)
    # No step leads to a first visit. Its 0 shows that the blanks beside it mean "unknown".
    merged = merged.mask(merged.isna() & (month == visits.transform("min")), False)
    return scores.assign(change_point=merged)


def _months(dates: pd.Series) -> pd.Series:
    dates = pd.to_datetime(dates)
    return (dates.dt.year * 12 + dates.dt.month).astype(float)
