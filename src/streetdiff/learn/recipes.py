"""The presets of `train`: what is built, and how it is fitted."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

from streetdiff.detect.langscd.config import SIDES_PX, Backbone, Design, Language, read_config
from streetdiff.detect.settings import UNTRAINED, DetectorSettings
from streetdiff.errors import InputError
from streetdiff.learn.options import TrainSettings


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

    def length(self, pairs: int) -> int:
        """In steps."""
        return self.steps if self.epochs is None else self.epochs * math.ceil(pairs / self.batch)


@dataclass(frozen=True)
class Preset:
    recipe: Recipe
    designs: tuple[Design, ...]
    """One for each backbone. The first is the default."""
    language: Language
    learning_rates: Mapping[Backbone, float] = field(default_factory=dict)
    """For the backbones that the recipe's own rate does not suit."""


_DINOV2, _RESNET = DetectorSettings.features, "timm/resnet18.a1_in1k"

PRESETS = {
    # Chosen on pairs held out of TSUNAMI's training split.
    "quick": Preset(
        Recipe(
            learning_rate=5e-3,
            steps=600,
            weight_decay=0.1,
            dice_weight=1.0,
            crop_px=420,
            twin_share=0.05,
            silent_share=0.1,
            plants=True,
            thresholds=(0.3, 0.35, 0.4, 0.45, 0.5),
        ),
        (
            Design("correlation", _DINOV2, 700, keep_aspect=True, width=96),
            Design("rscd", _DINOV2, 504, keep_aspect=True, width=96),
            Design("c3po", _RESNET, 480, keep_aspect=True, width=32),
        ),
        Language(width=64, layers=2),
        {"rscd": 3e-4, "c3po": 2e-3},  # At 2e-3, RSCD collapses to marking nothing.
    ),
    "paper": Preset(
        Recipe(learning_rate=1e-4, epochs=100, class_weights=(0.025, 0.975)),
        (
            Design("rscd", _DINOV2, 504, keep_aspect=False, width=384),
            Design("c3po", _RESNET, 640, keep_aspect=False, width=512),
            Design("correlation", _DINOV2, 504, keep_aspect=False, width=96),
        ),
        Language(),
    ),
}


def recipe_for(settings: TrainSettings, backbone: Backbone) -> Recipe:
    preset = _preset(settings)
    rate = settings.learning_rate or preset.learning_rates.get(
        backbone, preset.recipe.learning_rate
    )
    recipe = replace(preset.recipe, learning_rate=rate, seed=settings.seed)
    if settings.epochs is not None:
        return replace(recipe, epochs=settings.epochs)
    return replace(recipe, epochs=None, steps=settings.steps) if settings.steps else recipe


def design_for(settings: TrainSettings, *, captions_at_hand: bool) -> Design:
    """Unless the settings say, the paper's preset has language, and the quick one has it if the
    table or a VLM that compares images can supply captions."""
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
        speaks = captions_at_hand or settings.preset == "paper"
    text_model = _findable(settings.text_model or preset.language.text_model)
    return replace(
        designs[0],
        encoder=_findable(settings.encoder or designs[0].encoder),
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


def best_of(checks: Sequence[Check]) -> Check:
    """Of equals, the latest."""
    return max(checks, key=lambda check: (check.validation or 0, check.step))
