"""A study's groups and change labels, settled and checked before any model is asked."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import get_args

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.panel.intervention import label_intervention
from streetdiff.panel.scores import read_scores
from streetdiff.panel.tables import Column, TableSource, header_key, read_table
from streetdiff.panel.transitions import Role, build_panel, month_start
from streetdiff.workflows.panels.pairing import By, PanelInput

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
        return pairs.assign(role=roles.fillna(str(Role.NEITHER)).to_numpy())


def read_groups(source: TableSource, panel: PanelInput, by: str) -> pd.Series:
    """The frames table's column `by`, on the index of its frames."""
    hint = f" To choose how photographs are paired, use --pair-by {by}." * (by in get_args(By))
    if panel.kind != "table":
        raise InputError(f"--by {by} names a column, so it needs a frames table.{hint}")
    columns = [Column("path"), Column("date"), Column(by, required=True)]
    try:
        table = read_table(source if isinstance(source, pd.DataFrame) else panel.name, columns)
    except InputError as error:
        raise InputError(f"--by: {error}{hint}") from None
    return table.rows[by]


def with_groups(visits: pd.DataFrame, frames: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    """A standpoint belongs to the group of its first row."""
    if header_key(groups.name) in map(header_key, visits):
        return visits
    of_standpoint = groups.groupby(frames["standpoint"]).first()
    return visits.assign(**{str(groups.name): visits["standpoint"].map(of_standpoint)})


def label(
    visits: pd.DataFrame, name: str, treated: Path | None, since: pd.Timestamp | None
) -> Labelled:
    """Apply an intervention if there is one, and find each step's role as the analysis will."""
    seen = visits["picture"].notna()
    if not seen.any():
        return Labelled(visits, None)
    rows = visits.drop(columns="picture").dropna(axis=1, how="all")
    scores = read_scores(rows.assign(**{_SEEN: seen.map({True: 0.0})}), dimensions=[_SEEN])
    scores = replace(scores, table=replace(scores.table, name=f"the visits in {name}"))
    if treated is not None:
        scores = label_intervention(scores, treated, since)
        visits = visits.assign(change_point=scores.table.rows["change_point"].array)
    panel = build_panel(scores)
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
