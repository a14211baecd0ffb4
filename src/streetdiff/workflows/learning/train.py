"""`train`: a LangSCD detector from labelled pairs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.learn.datasets import LabelledPair, read_datasets, with_validation
from streetdiff.learn.options import LabelSettings, TrainSettings
from streetdiff.learn.recipes import design_for
from streetdiff.panel.tables import TableSource
from streetdiff.report import training as report
from streetdiff.vlm.asking import open_vlm
from streetdiff.vlm.estimate import Estimate
from streetdiff.vlm.settings import VlmLike, as_settings
from streetdiff.workflows.folder import output_folder
from streetdiff.workflows.learning.predictions import Troubles
from streetdiff.workflows.learning.training import Training, captioned, readable, summary_of
from streetdiff.workflows.result import Result


@dataclass(frozen=True, kw_only=True)
class TrainResult(Result):
    model: Path | None
    """What `compare`, `study` and `evaluate` take as `detector`. None after a dry run."""
    sets: pd.DataFrame
    """A row per data set: the scores on its test pairs or, without any, its validation pairs."""


def train(
    *datasets: TableSource,
    out: str | os.PathLike[str],
    preset: str | None = None,
    unchanged: TableSource | Sequence[TableSource] = (),
    training: TrainSettings | None = None,
    labels: LabelSettings | None = None,
    vlm: VlmLike = "local",
    device: str = "auto",
) -> TrainResult:
    """Train a detector into the folder `out`. Run again, it resumes. See docs/training.md.

    Args:
        datasets: Tables of `id,before,after,mask`, or folders in a benchmark's own layout.
        preset: `quick` (the default) or `paper`. `training` holds every other choice.
        unchanged: Tables of `id,before,after` in which nothing changed, against false alarms.
        vlm: Writes the captions that a model with language needs and the table lacks.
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
    troubles = Troubles()
    with output_folder(out, "train") as folder:
        examples, model = readable(pairs, troubles), None
        if design.language:
            if any(pair.caption is None for pair in pairs):
                model = open_vlm(vlm, folder.replies, device=device)
            examples = captioned(examples, model, troubles)
        if as_settings(vlm).dry_run:
            cost = model.estimate if model else Estimate(None, None)
            return TrainResult(
                headline=cost.headline, summary=cost.summary, model=None, sets=pd.DataFrame()
            )
        troubles.require(examples)
        trained = Training(examples, design, settings, labels, device).run(folder, model, troubles)
    return TrainResult(
        headline=f"{report.as_text(trained)}\nUse it with: --detector {folder.path}",
        summary=summary_of(trained, model, troubles),
        failures=tuple(troubles.failures),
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
