"""`train`: a LangSCD detector from labelled pairs, or the default detector fine-tuned on them."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from streetdiff.detect.detection import MaskClass
from streetdiff.detect.explain import captions_of
from streetdiff.detect.functions import CUT
from streetdiff.detect.langscd.config import CARD, Design
from streetdiff.detect.langscd.network import trained_in
from streetdiff.detect.masks import enlarged
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.paths import model_name
from streetdiff.engine.progress import notice, stopwatch, timed
from streetdiff.engine.stage import Failed
from streetdiff.errors import InputError
from streetdiff.learn.bench import Bench, described
from streetdiff.learn.datasets import FEWEST_PLACES_TO_CUT, held_out, read_datasets, with_validation
from streetdiff.learn.examples import (
    Example,
    facing_labels,
    lacking,
    lacks_unchanged,
    planted,
    retaken,
)
from streetdiff.learn.fitting import Processes
from streetdiff.learn.labels import LabelledPair, LabelSettings
from streetdiff.learn.leaderboard import RECALL_AT, Entry, Evaluation, Leaderboard
from streetdiff.learn.metrics import Prediction, Predictor
from streetdiff.learn.predictions import score
from streetdiff.learn.recipes import TrainSettings, design_for, recipe_for, tunes_default
from streetdiff.learn.reviews import is_run, reviewed_labels
from streetdiff.learn.trainer import Trainer, assist
from streetdiff.options import TRAIN, command
from streetdiff.panel.tables import TableSource
from streetdiff.publishing.training import TrainingRecord, draw_training
from streetdiff.results import Result, RunLog
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import REPORT, STORE, SUMMARY, OutputFolder, output_folder
from streetdiff.vlm.client import Vlm, estimate_of, open_vlm
from streetdiff.vlm.settings import VlmLike, as_settings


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
    design: Design | None
    """None to fine-tune the default detector."""
    settings: TrainSettings
    labels: LabelSettings
    device: str
    processes: Processes = field(default_factory=Processes)

    def run(self, folder: OutputFolder, vlm: Vlm | None, log: RunLog) -> TrainingRecord:
        """Train, score the model on the pairs that it was not fitted to, and keep the record."""
        trainer, root = self._trainer(), folder.path
        cache = None if self.settings.cache is None else Path(self.settings.cache)
        scratch = root / STORE / "scratch"
        checks = trainer.train(folder.files, scratch, cache, self.device, self.processes)
        evaluation, design = self._evaluation(trainer, folder, log), trainer.design
        record = TrainingRecord(
            model_files={name: (root / name).read_bytes() for name in trainer.model_files},
            design=design and _without_folders(design),
            preset=self.settings.preset,
            recipe=trainer.recipe,
            checks=checks,
            start_from=trainer.start_from.resolve().name if trainer.start_from else None,
            sets=Counter(one.source.set_name for one in trainer.training if not one.made),
            validation_pairs=sum(not one.made for one in trainer.validation),
            made_unchanged=trainer.recipe.guards and lacks_unchanged(trainer.training),
            captioner=model_name(vlm.name) if vlm and design and design.language else None,
            evaluation=evaluation,
            failures=dict(log.causes),
            vlm_calls=vlm.calls if vlm else 0,
        )
        folder.describe(
            training=described(self.settings),
            labels=described(self.labels),
            vlm=vlm and vlm.describe(),
        )
        folder.keep(record)
        return record

    def _in(self, split: str) -> list[Example]:
        return [one for one in self.examples if one.source.split == split]

    def _trainer(self) -> Trainer:
        design = self.design
        recipe = recipe_for(self.settings, design.backbone if design else None)
        training, validation = self._in("train"), self._in("val")
        if not training:
            raise InputError("No usable pair is in the train split. Write train in `split`.")
        present = frozenset().union(*(one.classes for one in training))
        if design is None and (problem := lacking(training)):
            raise InputError(f"Of the training pairs, {problem}")
        if design and not present.intersection(self.labels.change_classes):
            raise InputError("No training pair has any change in its mask, so none can be learned.")
        if design and design.classes > 2:
            design = self._with_classes(design, present.union(*(one.classes for one in validation)))
        if not validation:
            notice(
                f"With fewer than {FEWEST_PLACES_TO_CUT} places, none is held out for validation: "
                "the last weights are kept."
            )
        if design:
            training, validation = (list(facing_labels(part)) for part in (training, validation))
        if recipe.guards and lacks_unchanged(training):
            training += retaken(training, recipe.seed)
            validation += retaken(validation, recipe.seed)
        if recipe.plants:
            training += planted(training, recipe.seed)
            validation += planted(validation, recipe.seed)
        start = None if self.settings.start_from is None else Path(self.settings.start_from)
        return Trainer(design, recipe, training, validation, self.labels.change_classes, start)

    def _with_classes(self, design: Design, present: frozenset[int]) -> Design:
        if self.settings.start_from is not None:
            if max(present) >= design.classes:
                raise InputError(f"--start-from: that model has no class {max(present)}.")
            return design
        if max(present) <= MaskClass.OBJECT:
            raise InputError(
                "--classes 4: the masks are binary. They need the values 1 to 3, or "
                "--mask-colours for red, green and blue."
            )
        return replace(design, classes=5 if MaskClass.TRANSIENT in present else 4)

    def _evaluation(self, trainer: Trainer, folder: OutputFolder, log: RunLog) -> Evaluation | None:
        """A tuned detector stands beside the untuned one, as `evaluate` would set them."""
        unseen, split = held_out([one.source for one in self.examples])
        classes = self.labels.change_classes
        if not unseen:
            return None
        if self.design:
            board = score(unseen, self._predictor(folder.path), classes, log)
            entries = [Entry("model", board, len(unseen) - len(board.scored), None, {})]
        else:
            tuned = DetectorSettings(str(folder.path.resolve()), device=self.device)
            models = {"untuned": trainer.detector(self.device), "tuned": tuned}
            bench = Bench(unseen, split, (), self.labels, None, CUT)
            entries = list(bench.run(models, None, folder.results, log))
        if not entries[-1].board.scored:
            return None
        side_by_side = Leaderboard(entries, RECALL_AT)
        return Evaluation.of(side_by_side, split, classes, folder.blur, chosen=len(entries) - 1)

    def _predictor(self, model: Path) -> Predictor:
        """The model's own mask, before the default detector sorts it."""
        by_pair = {id(one.source.pair): one for one in self.examples}

        def predict(pair: LabelledPair) -> Prediction:
            one, marker = by_pair[id(pair.pair)], trained_in(model.resolve(), self.device)
            shown = one.before, one.after, one.caption
            with stopwatch() as seconds, timed("marking"):
                found = [marker.marks_on(part.mask_side, *shown).labels for part in pair.by_side]
            size = one.labelled_size if pair is one.source else pair.scored_size()
            masks = [enlarged(labels.astype(np.uint8), size) for labels in found]
            return Prediction(np.maximum.reduce(masks), seconds=seconds)

        return predict


def _without_folders(design: Design) -> Design:
    language = design.language
    language = language and replace(language, text_model=model_name(language.text_model))
    return replace(design, encoder=model_name(design.encoder), language=language)


@dataclass(frozen=True, kw_only=True)
class TrainResult(Result):
    model: Path | None
    """What `compare`, `study` and `evaluate` take as `detector`. None after a dry run, and in
    each process but the first under torchrun."""
    sets: pd.DataFrame
    """A row per data set: the scores on its test pairs or, without any, its validation pairs."""


@command(TRAIN)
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
    blur: bool = True,
    overwrite: bool = False,
) -> TrainResult:
    """Train a detector, or fine-tune the default one, for use as --detector MODEL.

    Killed and run again, it ends with the same weights. Under torchrun or `accelerate launch`, the
    processes share each step's batches.

    Args:
        datasets: Tables of `id,before,after,mask`, or folders in a benchmark's own layout. To
            fine-tune the default detector, also tables with `changed` for `mask`, and reviewed
            runs.
        out (MODEL): The model's folder. A rerun resumes in it.
        preset: `quick` (the default) or `paper`.
        unchanged (TABLE): Pairs in which nothing changed, as `id,before,after`, against false
            alarms.
        training: The design and the recipe, where they depart from the preset.
        vlm: Writes the captions that a model with language needs and the table lacks.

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
    processes = Processes.launched()
    device = processes.device(device)
    settings = replace(settings, accumulate=processes.batches(settings.accumulate))
    if not processes.is_first:
        if not as_settings(vlm).dry_run:
            assist(device, processes)
        return TrainResult(headline="", summary={}, model=None, sets=pd.DataFrame())
    tunes = tunes_default(settings)
    pairs = labelled(
        datasets, unchanged, labels, settings.seed, pair_labels=tunes, encoding=encoding
    )
    served = as_settings(vlm).model.partition(":")[0] not in ("local", "none")
    at_hand = served or any(pair.caption for pair in pairs)
    design = None if tunes else design_for(settings, captions_at_hand=at_hand)
    log = RunLog()
    with output_folder(
        out,
        "train",
        overwrite=overwrite,
        writes=[REPORT, SUMMARY, CARD],
        blur=Blur(blur, device=device),
    ) as folder:
        device = folder.device(device)
        examples, model = readable(pairs, log), None
        if design and design.language:
            if any(pair.caption is None for pair in pairs):
                model = open_vlm(vlm, folder.replies, device=device)
            examples = captioned(examples, model, log)
        if as_settings(vlm).dry_run:
            cost = estimate_of(model)
            return TrainResult(
                headline=cost.headline, summary=cost.summary, model=None, sets=pd.DataFrame()
            )
        log.require(examples)
        plan = Training(examples, design, settings, labels, device, processes)
        record = plan.run(folder, model, log)
        draw_training(folder)
    return TrainResult(
        headline=f"{record.text()}\nUse it with: --detector {folder.path}",
        summary=record.summary,
        failures=log.failures,
        stopped=log.stopped,
        model=folder.path,
        sets=record.by_set,
    )


def labelled(
    datasets: Sequence[TableSource],
    unchanged: TableSource | Sequence[TableSource],
    labels: LabelSettings,
    seed: int,
    *,
    pair_labels: bool = False,
    encoding: str | None = None,
) -> list[LabelledPair]:
    """The pairs of all the sources, each in the split train, val or test."""
    if not datasets:
        raise InputError("Give at least one data set.")
    if isinstance(unchanged, str) or not isinstance(unchanged, Sequence):
        unchanged = [unchanged]
    runs = [Path(source) for source in datasets if is_run(source)]
    if runs and not pair_labels:
        raise InputError(
            f"{runs[0]} holds a run. Learn from its review with `train --start-from default`, or "
            "write its masks with `export --format dataset`."
        )
    tables = [source for source in datasets if not is_run(source)]
    reviewed = [pair for root in runs for pair in reviewed_labels(root)]
    if runs and labels.exclude:
        raise InputError("--exclude is for tables. In a run, discard the pair in `review`.")
    pairs = read_datasets(tables, labels, unchanged, pair_labels=pair_labels, encoding=encoding)
    return with_validation([*reviewed, *pairs], seed)
