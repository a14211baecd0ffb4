"""The options of every command that trains a model."""

from pathlib import Path
from typing import Annotated, Any

import typer

from streetdiff.cli.groups import option_group
from streetdiff.learn.options import TrainSettings

__all__ = ["TrainSettings", "Unchanged", "with_train_options"]

_DEFAULT = TrainSettings()

Unchanged = Annotated[
    list[Path] | None,
    typer.Option(metavar="TABLE", help="Pairs in which nothing changed, as id,before,after."),
]


def _option(flag: str, metavar: str | None, text: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Training")


def _settings(
    preset: Annotated[
        str, _option("--preset", "NAME", "quick, for a laptop, or paper, for a GPU.")
    ] = _DEFAULT.preset,
    backbone: Annotated[
        str | None, _option("--backbone", "NAME", "correlation, rscd or c3po.")
    ] = None,
    language: Annotated[
        bool | None, _option("--language/--no-language", None, "Add the enhancer of captions.")
    ] = None,
    classes: Annotated[
        int | None, _option("--classes", "N", "2, or 4 to learn the masks' own classes.")
    ] = None,
    epochs: Annotated[int | None, _option("--epochs", "N", "Passes over the pairs.")] = None,
    steps: Annotated[int | None, _option("--steps", "N", "Batches, in place of epochs.")] = None,
    learning_rate: Annotated[
        float | None, _option("--learning-rate", "RATE", "At its peak.")
    ] = None,
    side_px: Annotated[
        int | None, _option("--side-px", "N", "See photographs at about N×N pixels.")
    ] = None,
    encoder: Annotated[
        str | None, _option("--encoder", "MODEL", "A DINOv2 or, for c3po, a timm network.")
    ] = None,
    text_model: Annotated[str | None, _option("--text-model", "MODEL", "A BERT.")] = None,
    start_from: Annotated[
        Path | None, _option("--start-from", "MODEL", "Fine-tune this trained model.")
    ] = None,
    seed: Annotated[int, _option("--seed", "N", "For weights, order and validation.")] = 0,
    cache: Annotated[
        Path | None, _option("--cache", "DIR", "Keep features here, for later runs too.")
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
    )


with_train_options = option_group("training", _settings)
"""Replaces a command's parameter `training: TrainSettings`."""
