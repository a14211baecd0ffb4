"""What a trained model says of itself: its card, and the page about its training."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import streetdiff
from streetdiff.learn.history import Check, best_of
from streetdiff.learn.scoreboard import Scoreboard
from streetdiff.learn.trainer import Trainer
from streetdiff.report import evaluation, style
from streetdiff.report.page import Bullets, Card, Figure, Page, Section
from streetdiff.report.pairs import failures_section
from streetdiff.report.wording import count, listed

_LIMITS = (
    "It marks what its labels marked, in streets like theirs. Measure it on your own pairs, "
    "unchanged ones included, with `streetdiff evaluate`. The terms of its training data and of "
    "its encoders apply to it."
)
_NEEDS_CAPTIONS = (
    "The model reads captions, so give it ones like those that it was trained on, from a "
    "`caption` column or --vlm. Trained with --no-language, it would need none."
)


@dataclass(frozen=True)
class Trained:
    trainer: Trainer
    checks: Sequence[Check]
    _: KW_ONLY
    preset: str
    captioner: str | None
    """The VLM that wrote captions, if one did."""
    split: str
    board: Scoreboard | None
    """The scores on that split. None if every pair was trained on."""

    @property
    def training_pairs(self) -> int:
        return sum(one.patch is None for one in self.trainer.training)

    @property
    def validation_pairs(self) -> int:
        return sum(one.patch is None for one in self.trainer.validation)


def as_text(trained: Trained) -> str:
    text = _finding(trained)
    if trained.board:
        text = f"{_trained_on(trained)} {evaluation.as_text(trained.board, trained.split)}"
    return f"{text}\n{_NEEDS_CAPTIONS}" if trained.trainer.design.language else text


def card(trained: Trained) -> str:
    """Markdown."""
    scores = evaluation.as_text(trained.board, trained.split) if trained.board else "None."
    blocks = [
        "---\nlibrary_name: streetdiff\npipeline_tag: image-segmentation\n---",
        "# A street change detector",
        f"Trained with streetdiff {streetdiff.__version__}. To use it:",
        "    streetdiff compare BEFORE AFTER --detector THIS_FOLDER --out DIR",
        "## How it was made",
        "\n".join("- " + re.sub(r"([\\`*_\[\]<>&])", r"\\\1", fact) for fact in _facts(trained)),
        "## Scores",
        "\n".join(f"    {line}".rstrip() for line in scores.splitlines()),
        "## Limits",
        _LIMITS,
    ]
    return "\n\n".join(blocks) + "\n"


def page(trained: Trained, worst: Sequence[Card], failures: Sequence[tuple[str, str]]) -> Page:
    board, classes = trained.board, trained.trainer.change_classes
    sections = [
        Section("How it was made", [_curves(trained.checks), Bullets(_facts(trained))]),
        *(evaluation.sections(board, worst, classes) if board else []),
        *failures_section(failures),
    ]
    return Page("Training", _finding(trained), sections)


def _trained_on(trained: Trained) -> str:
    return f"Trained on {count(trained.training_pairs, 'pair')}."


def _finding(trained: Trained) -> str:
    if trained.board is None:
        return f"{_trained_on(trained)} None was held out, so its accuracy is not known."
    return f"{_trained_on(trained)} {evaluation.finding(trained.board, trained.split)}"


def _facts(trained: Trained) -> list[str]:
    trainer, best = trained.trainer, best_of(trained.checks)
    design, recipe = trainer.design, trainer.recipe
    sets = Counter(one.source.set_name for one in trainer.training if one.patch is None)
    facts = [
        f"Backbone: {design.backbone}, {design.classes} classes, on the frozen {design.encoder} "
        f"at the area of {design.side_px}×{design.side_px} pixels.",
        f"Pairs: {listed(f'{size:,} of {name}' for name, size in sets.items())}.",
        f"Recipe: {trained.preset}, {count(trained.checks[-1].step, 'step')} of {recipe.batch} "
        f"pairs, learning rate {recipe.learning_rate:g}, seed {recipe.seed}.",
    ]
    if language := design.language:
        facts.append(
            f"Language: {count(language.layers, 'layer')} of width {language.width} on the frozen "
            f"{language.text_model}, with captions from {trained.captioner or 'the table'}."
        )
    if trainer.start_from:
        facts.append(f"Fine-tuned from {Path(trainer.start_from).resolve().name}.")
    if best.validation is not None:
        threshold = f" and the threshold {best.threshold:g}" if design.classes == 2 else ""
        chooser = count(trained.validation_pairs, "validation pair")
        facts.append(f"Selection: the weights of step {best.step:,}{threshold}, by {chooser}.")
    if trained.board and "val" in trained.split:
        facts.append("The val pairs also chose the weights, so their scores flatter it.")
    return facts


def _curves(checks: Sequence[Check]) -> Figure:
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
    caption = "Merit is a pair's F1 or, if nothing changed, its unmarked share. Red is the choice."
    return Figure.of("training", figure, caption)
