"""The files of `train`, `ablate` and `sweep`."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

import streetdiff
from streetdiff.detect.langscd.config import CARD, Design
from streetdiff.learn.leaderboard import Evaluation
from streetdiff.learn.recipes import Check, Recipe, best_of
from streetdiff.panel.tables import write_table
from streetdiff.publishing import style
from streetdiff.publishing.evaluation import Scores, pictured
from streetdiff.publishing.page import Figure, block_text, render, write_page
from streetdiff.publishing.typeset import as_markdown
from streetdiff.runs.folder import RECORD, SUMMARY, TABLES, OutputFolder, existing_folder
from streetdiff.wording import spaced

VARIANTS = ("without_language", "with_language")
"""The folders of an ablation's two models."""


@dataclass(frozen=True, kw_only=True)
class TrainingRecord:
    model_files: dict[str, bytes]
    """The weights and what goes with them, by name."""
    design: Design | None
    """With no folder in its models' names. None for the default detector, fine-tuned."""
    preset: str
    recipe: Recipe
    checks: list[Check]
    start_from: str | None
    sets: dict[str, int]
    """How many training pairs each gave."""
    validation_pairs: int
    made_unchanged: bool
    """Whether unchanged pairs were made, for want of real ones."""
    captioner: str | None
    """The VLM that wrote captions, if one did."""
    evaluation: Evaluation | None
    """On the held-out pairs, if any. A tuned detector stands second, after the untuned one."""
    failures: dict[str, str]
    vlm_calls: int

    @property
    def training_pairs(self) -> int:
        return sum(self.sets.values())

    @property
    def best(self) -> Check:
        return best_of(self.checks)

    @property
    def scores(self) -> Scores | None:
        return Scores(self.evaluation) if self.evaluation else None

    @property
    def by_set(self) -> pd.DataFrame:
        return self.scores.chosen.by_set if self.scores else pd.DataFrame()

    def text(self, block: str = "terminal") -> str:
        return block_text("training.html", block, record=self, scores=self.scores)

    @property
    def summary(self) -> dict[str, Any]:
        best, scores, design = self.best, self.scores, self.design
        return (scores.chosen.summary if scores else {}) | {
            "split": scores.run.split if scores else None,
            "backbone": design.backbone if design else "default",
            "language": bool(design and design.language),
            "training_pairs": self.training_pairs,
            "validation_pairs": self.validation_pairs,
            "steps": self.checks[-1].step,
            "best_step": best.step,
            "validation_merit": best.validation,
            "threshold": best.threshold,
            "alarm": best.alarm,
            **({"models": scores.rows} if scores and scores.are_several else {}),
            "failed": len(self.failures),
            "vlm_calls": self.vlm_calls,
        }


def draw_training(folder: OutputFolder) -> None:
    record, files, root = folder.record(TrainingRecord), folder.files, folder.path
    for name, content in record.model_files.items():
        files.write(root / name, content)
    if (scores := record.scores) and scores.are_several:
        write_table(files, root / TABLES / "models.csv", scores.run.table)
    files.prune(root / TABLES)
    facts, version = as_markdown(record.text("facts")), streetdiff.__version__
    card = render("model_card.md", version=version, facts=facts, scores=record.text("scores"))
    files.write(root / CARD, card)
    files.write_json(root / SUMMARY, record.summary)
    cases = pictured(folder, scores.run) if scores else []
    progress = _progress(record.checks)
    write_page(files, "training.html", record=record, scores=scores, cases=cases, progress=progress)


def _progress(checks: list[Check]) -> Figure:
    steps = [check.step for check in checks]
    with style.drawing(height_in=2.4) as figure:
        left, right = figure.subplots(1, 2)
        left.plot(steps, [check.loss for check in checks], marker="o", markersize=3)
        left.set(title="Training loss", xlabel="step")
        right.set(title="Validation merit", xlabel="step")
        if (best := best_of(checks)).validation is None:
            right.remove()
        else:
            right.plot(steps, [check.validation for check in checks], marker="o", markersize=3)
            right.plot(best.step, best.validation, "o", color=style.RED)
    return Figure.of("training", figure)


@dataclass(frozen=True, kw_only=True)
class AblationRecord:
    steps: pd.DataFrame
    language: pd.DataFrame
    """Empty where nothing was trained."""
    split: str
    failures: dict[str, str]
    vlm_calls: int

    @property
    def tables(self) -> dict[str, pd.DataFrame]:
        return {"steps": self.steps, "language": self.language}

    @property
    def f1(self) -> pd.Series:
        """Each method's, averaged over the sets."""
        return self.steps.groupby("method", sort=False)["f1"].mean().dropna()

    @property
    def text(self) -> str:
        return block_text("ablation.html", "terminal", record=self)

    @property
    def summary(self) -> dict[str, Any]:
        return {name: table.to_dict("records") for name, table in self.tables.items()} | {
            "split": self.split,
            "rule": "per_image",
            "failed": len(self.failures),
            "vlm_calls": self.vlm_calls,
        }


def draw_ablation(folder: OutputFolder) -> None:
    record, files, root = folder.record(AblationRecord), folder.files, folder.path
    for name in VARIANTS if len(record.language) else ():
        if (root / name / RECORD).is_file():
            blur = folder.blur.enabled
            with existing_folder(root / name, overwrite=files.overwrite, blur=blur) as model:
                draw_training(model)
            files.count_changes_of(model.files)
    for name, table in record.tables.items():
        write_table(files, root / TABLES / f"{name}.csv", table)
    files.write_json(root / SUMMARY, record.summary)
    figures = {name: _intervals(name, table) for name, table in record.tables.items()}
    write_page(files, "ablation.html", record=record, figures=figures)


def _intervals(name: str, table: pd.DataFrame) -> Figure | None:
    if table.empty or table["f1"].isna().all():
        return None
    rows = table.dropna(subset="f1").sort_values("set", kind="stable")
    methods = rows["method"].map(spaced)
    labels = rows["set"] + ": " + methods if rows["set"].nunique() > 1 else methods
    with style.drawing(height_in=0.8 + 0.28 * len(rows)) as figure:
        axes, places = figure.subplots(), np.arange(len(rows))
        axes.hlines(places, rows["f1_ci_low"], rows["f1_ci_high"], color=style.GREY)
        axes.plot(rows["f1"], places, "o")
        axes.set_yticks(places, labels)
        axes.set(xlabel="mean per-image F1", xlim=(0, 1.02), ylim=(len(rows) - 0.5, -0.5))
    return Figure.of(name, figure)


@dataclass(frozen=True, kw_only=True)
class SweepRecord:
    table: pd.DataFrame
    """The first row is without matching."""
    pairs: int
    split: str
    failures: dict[str, str]
    vlm_calls: int

    @property
    def best(self) -> pd.Series | None:
        swept = self.table.iloc[1:]
        return swept.loc[swept["f1"].idxmax()] if swept["f1"].notna().any() else None

    @property
    def text(self) -> str:
        return block_text("sweep.html", "terminal", record=self, best=self.best)

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "split": self.split,
            "pairs": self.pairs,
            "rule": "per_image",
            "rows": self.table.to_dict("records"),
            "failed": len(self.failures),
            "vlm_calls": self.vlm_calls,
        }


def draw_sweep(folder: OutputFolder) -> None:
    record, files, root = folder.record(SweepRecord), folder.files, folder.path
    write_table(files, root / TABLES / "sweep.csv", record.table)
    files.write_json(root / SUMMARY, record.summary)
    figure = None if record.best is None else _sweeps(record.table[1:], record.table["f1"][0])
    write_page(files, "sweep.html", record=record, best=record.best, figure=figure)


def _sweeps(swept: pd.DataFrame, plain_f1: float) -> Figure:
    groups = swept.groupby("sweep", sort=False)
    with style.drawing(height_in=2.8) as figure:
        panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
        for axes, (kind, rows) in zip(panels, groups, strict=True):
            for measure in ("precision", "recall", "f1"):
                axes.plot(rows[f"{kind}_overlap"], rows[measure], marker="o", label=measure)
            axes.axhline(plain_f1, color=style.GREY, linestyle="--", label="f1 without matching")
            axes.set(title=f"{kind} overlap".capitalize(), ylim=(0, 1.03))
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return Figure.of("sweep", figure)
