"""The commands that train detectors."""

from pathlib import Path
from typing import Annotated, Any

import typer

import streetdiff
from streetdiff.cli.detector_options import with_detector_options
from streetdiff.cli.evaluation import DATASET_HELP, Limit, with_label_options
from streetdiff.cli.options import (
    Device,
    Encoding,
    Json,
    NoBlur,
    Out,
    Overwrite,
    finish,
    option_group,
)
from streetdiff.cli.vlm_options import VlmSettings, with_vlm_options
from streetdiff.detect.settings import DetectorSettings
from streetdiff.learn.options import LabelSettings, TrainSettings
from streetdiff.learn.processes import Processes

_DEFAULT = TrainSettings()

Unchanged = Annotated[
    list[Path] | None,
    typer.Option(metavar="TABLE", help="Pairs in which nothing changed, as id,before,after."),
]


def _train_option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Training")


def _train_settings(
    preset: Annotated[
        str, _train_option("--preset", "NAME", "quick, for a laptop, or paper, for a GPU.")
    ] = _DEFAULT.preset,
    backbone: Annotated[
        str | None, _train_option("--backbone", "NAME", "correlation, rscd, c3po or changeclip.")
    ] = None,
    language: Annotated[
        bool | None,
        _train_option("--language/--no-language", None, "Add the enhancer of captions."),
    ] = None,
    classes: Annotated[
        int | None, _train_option("--classes", "N", "2, or 4 to learn the masks' own classes.")
    ] = None,
    epochs: Annotated[int | None, _train_option("--epochs", "N", "Passes over the pairs.")] = None,
    steps: Annotated[
        int | None, _train_option("--steps", "N", "Batches, in place of epochs.")
    ] = None,
    learning_rate: Annotated[
        float | None, _train_option("--learning-rate", "RATE", "At its peak.")
    ] = None,
    side_px: Annotated[
        int | None, _train_option("--side-px", "N", "See photographs at about N×N pixels.")
    ] = None,
    encoder: Annotated[
        str | None, _train_option("--encoder", "MODEL", "A DINOv2, or a timm network or a SigLIP.")
    ] = None,
    text_model: Annotated[str | None, _train_option("--text-model", "MODEL", "A BERT.")] = None,
    start_from: Annotated[
        Path | None, _train_option("--start-from", "MODEL", "Fine-tune this folder, or default.")
    ] = None,
    seed: Annotated[int, _train_option("--seed", "N", "For weights, order and validation.")] = 0,
    cache: Annotated[
        Path | None, _train_option("--cache", "DIR", "Keep features here, for later runs too.")
    ] = None,
    accumulate: Annotated[
        int | None,
        _train_option("--accumulate", "N", "Batches in a step. By default, one for each process."),
    ] = None,
) -> TrainSettings:
    return TrainSettings(
        preset=preset,
        backbone=backbone,
        language=language,
        classes=classes,
        epochs=epochs,
        steps=steps,
        learning_rate=learning_rate,
        side_px=side_px,
        encoder=encoder,
        text_model=text_model,
        start_from=start_from,
        seed=seed,
        cache=cache,
        accumulate=accumulate,
    )


with_train_options = option_group("training", _train_settings)
"""Replaces a command's parameter `training: TrainSettings`."""


@with_vlm_options
@with_label_options
@with_train_options
def train(
    *,
    datasets: Annotated[list[Path], typer.Argument(help=f"{DATASET_HELP} Several train jointly.")],
    out: Annotated[
        Path, typer.Option(metavar="MODEL", help="The model's folder. A rerun resumes in it.")
    ],
    unchanged: Unchanged = None,
    training: TrainSettings,
    labels: LabelSettings,
    vlm: VlmSettings,
    device: Device = "auto",
    encoding: Encoding = None,
    no_blur: NoBlur = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Train a detector, or fine-tune the default one, for use as --detector MODEL."""
    result = streetdiff.train(
        *datasets,
        out=out,
        unchanged=unchanged or (),
        training=training,
        labels=labels,
        vlm=vlm,
        device=device,
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    if Processes.launched().is_first:
        finish(result, as_json)


@with_vlm_options
@with_label_options
@with_train_options
def ablate(
    *,
    datasets: Annotated[list[Path], typer.Argument(help=f"{DATASET_HELP} Several train jointly.")],
    out: Out,
    unchanged: Unchanged = None,
    limit: Limit = None,
    grounder: Annotated[
        str, typer.Option(metavar="MODEL", help="Words to masks: vlm, or a Grounding DINO model.")
    ] = DetectorSettings.grounder,
    training: TrainSettings,
    labels: LabelSettings,
    vlm: VlmSettings,
    device: Device = "auto",
    encoding: Encoding = None,
    no_blur: NoBlur = False,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Measure what language and each matching add to a backbone, which may also be gescf."""
    result = streetdiff.ablate(
        *datasets,
        out=out,
        unchanged=unchanged or (),
        limit=limit,
        grounder=grounder,
        training=training,
        labels=labels,
        vlm=vlm,
        device=device,
        encoding=encoding,
        blur=not no_blur,
        overwrite=overwrite,
    )
    finish(result, as_json)


@with_vlm_options
@with_detector_options
@with_label_options
def sweep(
    *,
    dataset: Annotated[Path, typer.Argument(help=DATASET_HELP)],
    out: Out,
    split: Annotated[
        str | None, typer.Option(help="val (the default), train, test or all.")
    ] = None,
    limit: Limit = None,
    seed: Annotated[int, typer.Option(help="As given to `train`, for the same val pairs.")] = 0,
    labels: LabelSettings,
    detector: DetectorSettings,
    vlm: VlmSettings,
    encoding: Encoding = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Score a detector at each threshold of geometric and semantic matching."""
    result = streetdiff.sweep(
        dataset,
        out=out,
        detector=detector,
        split=split,
        limit=limit,
        seed=seed,
        labels=labels,
        vlm=vlm,
        encoding=encoding,
        overwrite=overwrite,
    )
    finish(result, as_json)
