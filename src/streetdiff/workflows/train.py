"""`train`: a LangSCD detector from labelled pairs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from streetdiff.detect.detection import MaskClass
from streetdiff.detect.langscd.captions import captions_of
from streetdiff.detect.langscd.config import CARD, Design
from streetdiff.detect.masks import enlarged
from streetdiff.engine.files import write_json, write_text
from streetdiff.engine.progress import notice, stopwatch, timed
from streetdiff.engine.stage import Failed
from streetdiff.errors import InputError
from streetdiff.learn.datasets import (
    FEWEST_PLACES_TO_CUT,
    LabelledPair,
    held_out,
    read_datasets,
    with_validation,
)
from streetdiff.learn.examples import Example, planted
from streetdiff.learn.metrics import Prediction, Predictor
from streetdiff.learn.options import LabelSettings, TrainSettings
from streetdiff.learn.predictions import score
from streetdiff.learn.recipes import best_of, design_for, recipe_for
from streetdiff.learn.trainer import Trainer
from streetdiff.panel.encodings import reads_tables
from streetdiff.panel.tables import TableSource
from streetdiff.report import training as report
from streetdiff.report.page import write_page
from streetdiff.results import Result, RunLog
from streetdiff.runs.folder import STORE, OutputFolder, output_folder
from streetdiff.vlm.client import Estimate, Vlm, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.workflows.evaluate import worst_cards


def readable(pairs: Sequence[LabelledPair], log: RunLog) -> list[Example]:
    examples = []
    for pair in log.each(pairs, "Reading pairs"):
        with log.noting(pair.id):
            examples.append(Example.of(pair))
    log.require(examples)
    return examples


def captioned(examples: Sequence[Example], vlm: Vlm | None, log: RunLog) -> list[Example]:
    """Each with the table's caption or else the VLM's. One that gets neither is left out."""
    lacking = [(one.before, one.after) for one in examples if one.source.caption is None]
    outcomes = {outcome.item: outcome for outcome in captions_of(vlm, lacking)}
    kept = []
    for one in examples:
        outcome = outcomes.get((one.before, one.after))
        if one.source.caption is not None:
            kept.append(replace(one, caption=one.source.caption))
        elif isinstance(outcome, Failed):
            log.fail(one.source.id, outcome.cause)
        elif outcome:
            kept.append(replace(one, caption=outcome.value))
    return kept


@dataclass(frozen=True)
class Training:
    examples: Sequence[Example]
    """Of every split."""
    design: Design
    settings: TrainSettings
    labels: LabelSettings
    device: str

    def run(self, folder: OutputFolder, vlm: Vlm | None, log: RunLog) -> report.Trained:
        """Write the model, its card, and its scores on the pairs that it was not fitted to."""
        trainer, root = self._trainer(), folder.path
        cache = None if self.settings.cache is None else Path(self.settings.cache)
        checks = trainer.train(root, root / STORE / "scratch", cache, self.device)
        unseen, split = held_out([one.source for one in self.examples])
        predictor, classes = self._predictor(root), self.labels.change_classes
        board = score(unseen, predictor, classes, log)
        trained = report.Trained(
            trainer,
            checks,
            preset=self.settings.preset,
            captioner=vlm.name if vlm and self.design.language else None,
            split=split,
            board=board if board.scored else None,
        )
        failures = list(log.causes.items())
        cards = worst_cards(board, predictor, classes)
        write_page(root / "report.html", report.page(trained, cards, failures))
        write_text(root / CARD, report.card(trained))
        write_json(root / "summary.json", summary_of(trained, vlm, log))
        folder.describe(training=self.settings, labels=self.labels, vlm=vlm and vlm.describe())
        return trained

    def _in(self, split: str) -> list[Example]:
        return [one for one in self.examples if one.source.split == split]

    def _trainer(self) -> Trainer:
        recipe, design = recipe_for(self.settings, self.design.backbone), self.design
        training, validation = self._in("train"), self._in("val")
        if not training:
            raise InputError("No usable pair is in the train split. Write train in `split`.")
        present = frozenset().union(*(one.classes for one in training))
        if not present.intersection(self.labels.change_classes):
            raise InputError("No training pair has any change in its mask, so none can be learned.")
        if design.classes > 2:
            design = self._with_classes(present.union(*(one.classes for one in validation)))
        if not validation:
            notice(
                f"With fewer than {FEWEST_PLACES_TO_CUT} places, none is held out for validation: "
                "the last weights are kept."
            )
        if recipe.plants:
            training += planted(training, recipe.seed)
            validation += planted(validation, recipe.seed)
        start = None if self.settings.start_from is None else Path(self.settings.start_from)
        return Trainer(design, recipe, training, validation, self.labels.change_classes, start)

    def _with_classes(self, present: frozenset[int]) -> Design:
        if self.settings.start_from is not None:
            if max(present) >= self.design.classes:
                raise InputError(f"--start-from: that model has no class {max(present)}.")
            return self.design
        if max(present) <= MaskClass.OBJECT:
            raise InputError(
                "--classes 4: the masks are binary. They need the values 1 to 3, or "
                "--mask-colours for red, green and blue."
            )
        return replace(self.design, classes=5 if MaskClass.TRANSIENT in present else 4)

    def _predictor(self, model: Path) -> Predictor:
        """The model's own mask, before the default detector sorts it."""
        by_source = {id(one.source): one for one in self.examples}

        def predict(pair: LabelledPair) -> Prediction:
            from streetdiff.detect.langscd.network import marker_for

            one = by_source[id(pair)]
            marker = marker_for(str(model.resolve()), self.device)
            with stopwatch() as seconds, timed("marking"):
                marked = marker.mark(one.before, one.after, one.caption)
            mask = marked.astype(np.uint8)
            return Prediction(enlarged(mask, one.labelled_size), seconds=seconds)

        return predict


def summary_of(trained: report.Trained, vlm: Vlm | None, log: RunLog) -> dict[str, Any]:
    best, board = best_of(trained.checks), trained.board
    return (board.summary if board else {}) | {
        "split": trained.split if board else None,
        "backbone": trained.trainer.design.backbone,
        "language": trained.trainer.design.language is not None,
        "training_pairs": trained.training_pairs,
        "validation_pairs": trained.validation_pairs,
        "steps": trained.checks[-1].step,
        "best_step": best.step,
        "validation_merit": best.validation,
        "threshold": best.threshold,
        "failed": len(log.failures),
        "vlm_calls": vlm.calls if vlm else 0,
    }


@dataclass(frozen=True, kw_only=True)
class TrainResult(Result):
    model: Path | None
    """What `compare`, `study` and `evaluate` take as `detector`. None after a dry run."""
    sets: pd.DataFrame
    """A row per data set: the scores on its test pairs or, without any, its validation pairs."""


@reads_tables
def train(
    *datasets: TableSource,
    out: str | os.PathLike[str],
    preset: str | None = None,
    unchanged: TableSource | Sequence[TableSource] = (),
    training: TrainSettings | None = None,
    labels: LabelSettings | None = None,
    vlm: VlmLike = "local",
    device: str = "auto",
    encoding: str | None = None,
) -> TrainResult:
    """Train a detector into the folder `out`. Killed and run again, it ends with the same weights.

    Args:
        datasets: Tables of `id,before,after,mask`, or folders in a benchmark's own layout.
        out: The output folder. Running again resumes in it.
        preset: `quick` (the default) or `paper`.
        unchanged: Tables of `id,before,after` in which nothing changed, against false alarms.
        training: The design and the recipe, where they depart from the preset.
        labels: How the masks are to be read, and which pairs to leave out.
        vlm: Writes the captions that a model with language needs and the table lacks.
        device: `auto`, `cpu`, `cuda`, `cuda:N` or `mps`.
        encoding: Of a table that is not Unicode, such as `cp1251`.

    Returns:
        The `model` folder, and its scores on each of the `sets`.

    Raises:
        InputError: The input or an option cannot be used.
        RunStoppedError: The run stopped before any pair was finished.

    Example:
        >>> model = streetdiff.train("pairs.csv", unchanged="still.csv", out="model").model
        >>> streetdiff.compare("old.jpg", "new.jpg", detector=model)
    """
    settings, labels = training or TrainSettings(), labels or LabelSettings()
    settings = replace(settings, preset=preset or settings.preset)
    if (
        settings.start_from is not None
        and Path(settings.start_from).resolve() == Path(out).resolve()
    ):
        raise InputError("--out would overwrite the model in --start-from. Choose another folder.")
    pairs = labelled(datasets, unchanged, labels, settings.seed)
    served = as_settings(vlm).model.partition(":")[0] not in ("local", "none")
    design = design_for(settings, captions_at_hand=served or any(pair.caption for pair in pairs))
    log = RunLog()
    with output_folder(out, "train") as folder:
        examples, model = readable(pairs, log), None
        if design.language:
            if any(pair.caption is None for pair in pairs):
                model = open_vlm(vlm, folder.replies, device=device)
            examples = captioned(examples, model, log)
        if as_settings(vlm).dry_run:
            cost = model.estimate if model else Estimate(None, None)
            return TrainResult(
                headline=cost.headline, summary=cost.summary, model=None, sets=pd.DataFrame()
            )
        log.require(examples)
        trained = Training(examples, design, settings, labels, device).run(folder, model, log)
    return TrainResult(
        headline=f"{report.as_text(trained)}\nUse it with: --detector {folder.path}",
        summary=summary_of(trained, model, log),
        failures=log.failures,
        model=folder.path,
        sets=trained.board.by_set if trained.board else pd.DataFrame(),
    )


def labelled(
    datasets: Sequence[TableSource],
    unchanged: TableSource | Sequence[TableSource],
    labels: LabelSettings,
    seed: int,
) -> list[LabelledPair]:
    """The pairs of all the sources, each in the split train, val or test."""
    if not datasets:
        raise InputError("Give at least one data set.")
    if isinstance(unchanged, str) or not isinstance(unchanged, Sequence):
        unchanged = [unchanged]
    return with_validation(read_datasets(datasets, labels, unchanged), seed)
