"""The options and presets of `train`: what is built, and how it is fitted."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from streetdiff.detect.langscd.config import (
    ADDED,
    CONFIG,
    SIDES_PX,
    Backbone,
    Design,
    Language,
    read_config,
)
from streetdiff.detect.settings import UNTRAINED, DetectorSettings
from streetdiff.errors import InputError

_SIGLIP = "google/siglip-base-patch16-224"
_DESIGN_FIELDS = ("backbone", "language", "classes", "side_px", "encoder", "text_model")


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """A preset, and departures from it. None leaves the preset's choice.

    Args:
        preset (NAME): `quick`, for a laptop, or `paper`, for a GPU.
        backbone (NAME): `correlation`, `rscd`, `c3po` or `changeclip`, which is ChangeCLIP-style.
        language: Whether the model has the enhancer, and so reads captions.
        classes (N): 2, or 4 to learn the classes of the masks.
        epochs (N): Passes over the pairs.
        steps (N): Batches, in place of epochs.
        learning_rate (RATE): At its peak.
        side_px (N): Photographs are resampled to the area of a square with this side.
        encoder (MODEL): A DINOv2, or a timm network or a SigLIP.
        text_model (MODEL): A BERT.
        start_from (MODEL): A model to fine-tune, which settles the design: a folder, or `default`.
        seed (N): For the weights, the order and the validation pairs.
        cache (DIR): A folder in which features outlast the run, for other runs to use.
        accumulate (N): The batches whose gradients make one step. By default, one for each process.
    """

    preset: str = "quick"
    backbone: str | None = None
    language: bool | None = None
    classes: int | None = None
    epochs: int | None = None
    steps: int | None = None
    learning_rate: float | None = None
    side_px: int | None = None
    encoder: str | None = None
    text_model: str | None = None
    start_from: str | os.PathLike[str] | None = None
    seed: int = 0
    cache: str | os.PathLike[str] | None = None
    accumulate: int | None = None

    def __post_init__(self) -> None:
        for name in ("epochs", "steps", "learning_rate", "accumulate"):
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{_flag(name)} must be above 0, not {value}.")
        if self.epochs and self.steps:
            raise InputError("Give --epochs or --steps, not both.")
        if self.classes not in (2, 4, None):
            raise InputError(f"--classes must be 2 or 4, not {self.classes}.")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"--seed must be from 0 to {2**32 - 1}, not {self.seed}.")
        chosen = [name for name in _DESIGN_FIELDS if getattr(self, name) is not None]
        if self.start_from is not None and chosen:
            raise InputError(f"--start-from settles the design, so leave out {_flag(chosen[0])}.")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True)
class Recipe:
    """Adam with a linear warm-up and a cosine decay, on pairs mirrored half of the time."""

    learning_rate: float
    epochs: int | None = None
    steps: int = 0
    """The length of the run, if `epochs` is None."""
    batch: int = 4
    weight_decay: float = 0.0
    warm_up_share: float = 0.05
    class_weights: tuple[float, float] | None = None
    """For unchanged and changed pixels, in a binary model's cross-entropy."""
    dice_weight: float = 0.0
    crop_px: int | None = None
    """Each step sees a window with the area of this square, in place of the whole pair."""
    twin_share: float = 0.0
    """How often a photograph is paired with itself, and labelled unchanged."""
    silent_share: float = 0.0
    """How often a caption is left out, so that the model copes when a VLM notices nothing."""
    plants: bool = False
    """Whether each pair of a set with no change also serves with a patch planted in it."""
    thresholds: tuple[float, ...] = (0.5,)
    """Validation chooses among these."""
    seed: int = 0
    alarms: tuple[float, ...] = field(default=(0.0,), metadata=ADDED)
    """And among these, for the probability that a pair must reach before anything is marked."""
    labelled_share: float = field(default=0.0, metadata=ADDED)
    """Sets with masks get at least about this share of the batches, beside those with no change."""
    accumulate: int = field(default=1, metadata=ADDED)
    """The batches whose gradients make one step."""
    guards: bool = field(default=False, metadata=ADDED)
    """Where unchanged pairs are too few: make some, and limit the model to what is unlike."""

    def length(self, pairs: int) -> int:
        """In steps."""
        if self.epochs is None:
            return self.steps
        return self.epochs * math.ceil(pairs / (self.batch * self.accumulate))


@dataclass(frozen=True)
class Preset:
    recipe: Recipe
    designs: tuple[Design, ...]
    """One for each backbone. The first is the default."""
    language: Language
    others: Mapping[Backbone, Recipe] = field(default_factory=dict)
    """For the backbones that `recipe` does not suit."""


_DINOV2, _RESNET = DetectorSettings.features, "timm/resnet18.a1_in1k"

# The quick recipes were chosen on pairs held out of TSUNAMI's training split.
_QUICK = Recipe(
    learning_rate=5e-3,
    steps=600,
    weight_decay=0.1,
    dice_weight=1.0,
    crop_px=420,
    twin_share=0.05,
    silent_share=0.1,
    plants=True,
    guards=True,
    thresholds=(0.3, 0.35, 0.4, 0.45, 0.5),
)

PRESETS = {
    "quick": Preset(
        replace(
            _QUICK,
            steps=800,
            crop_px=364,
            thresholds=(0.25, 0.3, 0.35, 0.4),
            alarms=(0.5, 0.7, 0.8, 0.9, 0.95),
            labelled_share=0.65,
        ),
        (
            Design("correlation", _DINOV2, 588, keep_aspect=True, width=64, revision=2),
            Design("rscd", _DINOV2, 504, keep_aspect=True, width=96),
            Design("c3po", _RESNET, 480, keep_aspect=True, width=32),
            Design("changeclip", _SIGLIP, 448, keep_aspect=True, width=64),
        ),
        Language(width=64, layers=2),
        {
            "rscd": replace(_QUICK, learning_rate=3e-4),  # At 2e-3 it collapses to marking nothing.
            "c3po": replace(_QUICK, learning_rate=2e-3),
            "changeclip": replace(_QUICK, learning_rate=1e-3),
        },
    ),
    "paper": Preset(
        Recipe(learning_rate=1e-4, epochs=100, class_weights=(0.025, 0.975)),
        (
            Design("rscd", _DINOV2, 504, keep_aspect=False, width=384),
            Design("c3po", _RESNET, 640, keep_aspect=False, width=512),
            Design("correlation", _DINOV2, 504, keep_aspect=False, width=96, revision=2),
            Design("changeclip", _SIGLIP, 512, keep_aspect=False, width=256),
        ),
        Language(),
    ),
}

TUNING = Recipe(learning_rate=0.02, steps=150, warm_up_share=0.1)
"""For the default detector."""


def tunes_default(settings: TrainSettings) -> bool:
    """Whether the run starts from the default detector, or from a folder tuned from it."""
    start = settings.start_from
    if start is None or Path(start, CONFIG).is_file():
        return False
    return DetectorSettings(os.fspath(start)).source == "default"


def recipe_for(settings: TrainSettings, backbone: Backbone | None) -> Recipe:
    """Without a backbone, for the default detector."""
    preset, recipe = _preset(settings), TUNING
    if backbone:
        recipe = preset.others.get(backbone, preset.recipe)
    elif settings.preset != TrainSettings.preset:
        raise InputError("The default detector has a recipe of its own, so leave out --preset.")
    rate, batches = settings.learning_rate or recipe.learning_rate, settings.accumulate or 1
    recipe = replace(recipe, learning_rate=rate, seed=settings.seed, accumulate=batches)
    if settings.epochs is not None:
        return replace(recipe, epochs=settings.epochs)
    return replace(recipe, epochs=None, steps=settings.steps) if settings.steps else recipe


def design_for(settings: TrainSettings, *, captions_at_hand: bool) -> Design:
    """Unless the settings say, changeclip and the paper's preset have language, and the quick one
    has it if the table or a VLM that compares images can supply captions."""
    if settings.start_from is not None:
        return read_config(Path(settings.start_from)).design
    preset = _preset(settings)
    if settings.backbone == UNTRAINED:
        raise InputError(f"{UNTRAINED} has nothing to train. Use it as --detector {UNTRAINED}.")
    designs = [one for one in preset.designs if settings.backbone in (None, one.backbone)]
    if not designs:
        choices = ", ".join(get_args(Backbone))
        raise InputError(f"--backbone {settings.backbone}: choose one of {choices}.")
    side_px = designs[0].side_px if settings.side_px is None else settings.side_px
    if not SIDES_PX[0] <= side_px <= SIDES_PX[1]:
        raise InputError(f"--side-px must be from {SIDES_PX[0]} to {SIDES_PX[1]}, not {side_px}.")
    speaks = settings.language
    if speaks is None:
        speaks = captions_at_hand or settings.preset == "paper" or settings.backbone == "changeclip"
    encoder = _findable(settings.encoder or designs[0].encoder)
    text_model = _findable(settings.text_model or preset.language.text_model)
    if settings.backbone == "changeclip":
        if settings.text_model:
            raise InputError("changeclip reads with its own --encoder, so leave out --text-model.")
        text_model = encoder
    return replace(
        designs[0],
        encoder=encoder,
        side_px=side_px,
        classes=4 if settings.classes == 4 else 2,
        language=replace(preset.language, text_model=text_model) if speaks else None,
    )


def _preset(settings: TrainSettings) -> Preset:
    if settings.preset not in PRESETS:
        raise InputError(f"--preset {settings.preset}: choose {' or '.join(PRESETS)}.")
    return PRESETS[settings.preset]


def _findable(model: str) -> str:
    """A hub name as it is, and a folder by its whole path, so that it loads from anywhere."""
    return str(Path(model).resolve()) if Path(model).is_dir() else model


@dataclass(frozen=True)
class Check:
    step: int
    loss: float
    """On the training pairs, since the check before."""
    validation: float | None
    """The mean merit of the validation pairs, at `threshold`. None if there are none."""
    threshold: float
    alarm: float = 0.0


def best_of(checks: Sequence[Check]) -> Check:
    """Of equals, the latest."""
    return max(checks, key=lambda check: (check.validation or 0, check.step))
