"""Drawing the folder of `refresh`: the plan for a place-recognition database, and its recall."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from streetdiff.engine.paths import short_names
from streetdiff.panel.frames import COLUMNS
from streetdiff.panel.tables import write_table
from streetdiff.places.retrieval import ALL, DEPTHS, Action
from streetdiff.publishing import style
from streetdiff.publishing.page import Figure, macro_text, write_page
from streetdiff.publishing.pairs import Drawn, calibration_findings, draw_pairs
from streetdiff.runs.folder import TABLES, OutputFolder
from streetdiff.runs.pairs import PairResults
from streetdiff.runs.refresh import EVERYTHING, NEVER, PLANNED, RefreshRecord
from streetdiff.sources.folders import with_routes

PLAN, DATABASE = "plan.csv", "database.csv"

_COLOURS = {NEVER: style.GREY, PLANNED: style.RED, EVERYTHING: style.BLUE}


@dataclass(frozen=True)
class DrawnPlan(Drawn):
    plan: pd.DataFrame
    actions: Mapping[str, int]
    sizes: Mapping[str, int]
    recall: pd.DataFrame | None


def draw(folder: OutputFolder) -> DrawnPlan:
    files, root, record = folder.files, folder.path, folder.record(RefreshRecord)
    results, matched = PairResults(root, record.pairs), record.matched.resolved(root)
    pairs = draw_pairs(folder, results)
    plan = matched.plan(results.reviewed())
    databases = matched.databases(plan)
    actions = {str(action): int((plan["action"] == action).sum()) for action in Action}
    sizes = {policy: int(held.sum()) for policy, held in databases.items()}
    write_table(files, root / PLAN, with_routes(plan, ["old", "new"], root))
    kept = matched.frames[databases[PLANNED]]
    used = [name for name in COLUMNS if name in ("path", "date") or kept[name].notna().any()]
    write_table(files, root / DATABASE, with_routes(kept[used], ["path"], root))
    findings = [pairs.finding] if pairs.is_reviewed else []
    findings.append(macro_text("refresh_words.html", "plan", actions, sizes))
    if (recall := matched.recall(databases)) is not None:
        sized = recall.assign(size=recall["policy"].map(sizes))
        write_table(files, root / TABLES / "recall.csv", sized)
        first = recall[(recall["gap"] == ALL) & (recall["k"] == 1)].set_index("policy")
        findings.append(macro_text("refresh_words.html", "recall", first.to_dict("index")))
    findings += calibration_findings(record.course)
    drawn = DrawnPlan(findings, pairs, record.course, plan, actions, sizes, recall)
    names = {side: plan[side].map(short_names(plan[side].dropna())) for side in ("old", "new")}
    write_page(
        files,
        "refresh.html",
        drawn=drawn,
        plan=plan.assign(**names),
        sizes=pd.DataFrame({"policy": list(sizes), "photographs": list(sizes.values())}),
        recall=None if recall is None else _by_depth(recall),
        chart=None if recall is None else _figure(recall),
    )
    folder.prune()
    return drawn


def _by_depth(recall: pd.DataFrame) -> pd.DataFrame:
    wide = recall.pivot_table("recall", ["gap", "queries", "policy"], "k", sort=False)
    return wide.rename(columns="recall at {}".format).reset_index()


def _figure(recall: pd.DataFrame) -> Figure:
    gaps = list(recall["gap"].unique())
    with style.drawing(height_in=2.9) as figure:
        panels = figure.subplots(1, len(DEPTHS), sharey=True)
        for axes, depth in zip(panels, DEPTHS, strict=True):
            for shift, (policy, colour) in enumerate(_COLOURS.items(), start=-1):
                rows = recall[(recall["policy"] == policy) & (recall["k"] == depth)]
                across = np.arange(len(gaps)) + 0.2 * shift
                axes.vlines(across, rows["ci_low"], rows["ci_high"], colour, linewidth=0.8)
                axes.plot(across, rows["recall"], "o", color=colour, markersize=4, label=policy)
            axes.set(title=f"Recall at {depth}", ylim=(-0.03, 1.03), xlim=(-0.6, len(gaps) - 0.4))
            axes.set_xticks(range(len(gaps)), gaps, rotation=45, ha="right")
            axes.grid(axis="y")
        figure.legend(*panels[0].get_legend_handles_labels(), ncols=3, loc="outside upper right")
    return Figure.of("recall", figure)
