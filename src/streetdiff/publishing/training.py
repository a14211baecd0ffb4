"""What training reports: a model's card and page, and the pages of `sweep` and `ablate`."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

import streetdiff
from streetdiff.detect.langscd.config import Design
from streetdiff.engine.paths import model_name
from streetdiff.learn.examples import lacks_unchanged
from streetdiff.learn.leaderboard import Leaderboard
from streetdiff.learn.metrics import Scoreboard
from streetdiff.learn.recipes import Check, best_of
from streetdiff.learn.trainer import Trainer
from streetdiff.publishing import evaluation, style
from streetdiff.publishing.leaderboard import ModelsReport
from streetdiff.publishing.page import Bullets, Card, Figure, Page, Part, Section, Table
from streetdiff.publishing.pairs import failures_section
from streetdiff.wording import count, listed, spaced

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
    gain: Leaderboard | None
    """For the default detector, those scores before and after."""

    @property
    def beside_untuned(self) -> ModelsReport | None:
        return ModelsReport(self.gain, self.split, None) if self.gain else None

    @property
    def scores(self) -> str | None:
        if both := self.beside_untuned:
            return both.text.rstrip()
        return evaluation.as_text(self.board, self.split) if self.board else None

    @property
    def training_pairs(self) -> int:
        return sum(not one.made for one in self.trainer.training)

    @property
    def validation_pairs(self) -> int:
        return sum(not one.made for one in self.trainer.validation)


def as_text(trained: Trained) -> str:
    scores, design = trained.scores, trained.trainer.design
    text = f"{_trained_on(trained)} {scores}" if scores else _finding(trained)
    return f"{text}\n{_NEEDS_CAPTIONS}" if design and design.language else text


def card(trained: Trained) -> str:
    """Markdown."""
    scores = trained.scores or "None."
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
        *([both.section] if (both := trained.beside_untuned) else []),
        Section("How it was made", [_curves(trained), Bullets(_facts(trained))]),
        *(evaluation.sections(board, worst, classes) if board else []),
        *failures_section(failures),
    ]
    return Page("Training", _finding(trained), sections)


def _trained_on(trained: Trained) -> str:
    return f"Trained on {count(trained.training_pairs, 'pair')}."


def _finding(trained: Trained) -> str:
    if trained.board is None:
        return f"{_trained_on(trained)} None was held out, so its accuracy is not known."
    if both := trained.beside_untuned:
        return f"{_trained_on(trained)} {both.finding}"
    return f"{_trained_on(trained)} {evaluation.finding(trained.board, trained.split)}"


def _facts(trained: Trained) -> list[str]:
    trainer, best = trained.trainer, best_of(trained.checks)
    design, recipe = trainer.design, trainer.recipe
    sets = Counter(one.source.set_name for one in trainer.training if not one.made)
    facts = [
        _built(design) if design else "The default detector, with its change networks fine-tuned.",
        f"Pairs: {listed(f'{size:,} of {name}' for name, size in sets.items())}.",
        f"Recipe: {trained.preset}, {count(trained.checks[-1].step, 'step')} of "
        f"{recipe.batch * recipe.accumulate} pairs, learning rate {recipe.learning_rate:g}, "
        f"seed {recipe.seed}.",
    ]
    if design and (language := design.language):
        facts.append(
            f"Language: {count(language.layers, 'layer')} of width {language.width} on the frozen "
            f"{model_name(language.text_model)}, with captions from "
            f"{trained.captioner or 'the table'}."
        )
    if trainer.start_from:
        facts.append(f"Fine-tuned from {Path(trainer.start_from).resolve().name}.")
    if best.validation is not None:
        binary = design and design.classes == 2
        threshold = f" and the threshold {best.threshold:g}" if binary else ""
        chooser = count(trained.validation_pairs, "validation pair")
        facts.append(f"Selection: the weights of step {best.step:,}{threshold}, by {chooser}.")
    if best.alarm:
        facts.append(
            f"A pair is marked only if a part of it reaches a probability of {best.alarm:g}."
        )
    if recipe.guards and lacks_unchanged(trainer.training):
        facts.append(
            "Few pairs were unchanged, so some were made from the photographs, and nothing is "
            "marked where the two photographs are more alike than in most of the labelled change. "
            "Real ones, given with --unchanged, make a quieter model."
        )
    if trained.board and "val" in trained.split:
        facts.append("The val pairs also chose the weights, so their scores flatter it.")
    return facts


def _built(design: Design) -> str:
    name = "ChangeCLIP-style" if design.backbone == "changeclip" else design.backbone
    return (
        f"Backbone: {name}, {design.classes} classes, on the frozen {model_name(design.encoder)} "
        f"at the area of {design.side_px}×{design.side_px} pixels."
    )


def _curves(trained: Trained) -> Figure:
    checks = trained.checks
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
    otherwise = "if nothing changed, its unmarked share"
    if trained.trainer.design is None:
        otherwise = "without a mask, the probability given to its label"
    caption = f"Merit is a pair's F1 or, {otherwise}. Red is the choice."
    return Figure.of("training", figure, caption)


_RULE = "Scores are means of per-image scores, over the pairs with change."
_NO_F1 = "Nothing changed in any of the pairs, so there is no F1: see the false alarms."


def sweep_page(
    table: pd.DataFrame, pairs: int, split: str, failures: Sequence[tuple[str, str]]
) -> Page:
    plain, swept = table.iloc[0], table.iloc[1:]
    caption = "Each matching keeps the segments that have more than its overlap in the first mask."
    finding = _NO_F1
    parts: list[Part] = [Table(table, caption, 3)]
    if pd.notna(plain["f1"]):
        best = swept.loc[swept["f1"].idxmax()]
        options = best[["geometric_overlap", "semantic_overlap"]].dropna().items()
        flags = " ".join(f"--{name.replace('_', '-')} {value:g}" for name, value in options)
        finding = (
            f"On {count(pairs, f'{split} pair')}, mean per-image F1 is {plain['f1']:.3f} without "
            f"matching, and at best {best['f1']:.3f} with it ({flags})."
        )
        parts.insert(0, _sweeps(swept, plain["f1"]))
    return Page(
        "Threshold sweeps", finding, [Section("Scores", parts), *failures_section(failures)]
    )


def ablation_page(
    steps: pd.DataFrame, language: pd.DataFrame, split: str, failures: Sequence[tuple[str, str]]
) -> Page:
    f1 = steps.groupby("method", sort=False)["f1"].mean().dropna()
    finding = _NO_F1
    if len(f1) > 1:
        best = f1.iloc[1:].idxmax()
        finding = (
            f"On {split} pairs, mean per-image F1 is {f1.iloc[0]:.3f} for {f1.index[0]} alone. "
            f"The best addition, {best.partition(' + ')[2]}, gives {f1[best]:.3f}."
        )
    caption = "Each step on the same pairs. Intervals are 95%, from resampling them."
    sections = [Section("Step by step", _compared(steps, "steps", caption))]
    if len(language):
        caption = f"The two models' own masks, on all the {split} pairs of each set."
        sections.append(Section("Language, by data set", _compared(language, "language", caption)))
    return Page("Ablation", finding, [*sections, *failures_section(failures)])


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
    return Figure.of("sweep", figure, _RULE)


def _compared(table: pd.DataFrame, name: str, caption: str) -> list[Part]:
    table = table.assign(method=table["method"].map(spaced))
    rows = table.dropna(subset="f1").sort_values("set", kind="stable")
    if rows.empty:
        return [Table(table, caption, 3)]
    several = rows["set"].nunique() > 1
    with style.drawing(height_in=0.8 + 0.28 * len(rows)) as figure:
        axes, places = figure.subplots(), np.arange(len(rows))
        axes.hlines(places, rows["f1_ci_low"], rows["f1_ci_high"], color=style.GREY)
        axes.plot(rows["f1"], places, "o")
        axes.set_yticks(places, rows["set"] + ": " + rows["method"] if several else rows["method"])
        axes.set(xlabel="mean per-image F1", xlim=(0, 1.02), ylim=(len(rows) - 0.5, -0.5))
    return [Figure.of(name, figure, caption), Table(table, _RULE, 3)]
