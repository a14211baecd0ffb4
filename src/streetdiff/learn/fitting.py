"""The training loop: fit, check on the validation pairs, and keep the best."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from streetdiff.detect.langscd.network import Network, decided
from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import notice, track
from streetdiff.errors import InputError
from streetdiff.learn.batches import Batch, Features, batch_at
from streetdiff.learn.examples import Example
from streetdiff.learn.recipes import Check, Recipe, best_of

CHECKPOINT_INTERVAL_S = 30
CHECKS = 6
"""In a run of so many steps. A run of so many epochs is checked after each."""
ENHANCER_RATE_CAP = 1e-3
"""At the quick preset's rate, the enhancer's attention collapses before it learns to read."""


@dataclass
class _Progress:
    step: int
    checks: list[Check]
    losses: list[float]
    """Since the last check."""


_PROGRESS = TypeAdapter(_Progress)


class Fitting:
    """One run, which takes up from `checkpoint` if that file is there."""

    def __init__(
        self, network: Network, features: Features, recipe: Recipe, checkpoint: Path
    ) -> None:
        self._network, self._features, self._recipe = network, features, recipe
        self._checkpoint = checkpoint
        rate = recipe.learning_rate
        parts = [(network.backbone, rate), (network.enhancer, min(rate, ENHANCER_RATE_CAP))]
        self._optimiser = torch.optim.AdamW(
            [{"params": part.parameters(), "peak_lr": peak} for part, peak in parts if part],
            weight_decay=recipe.weight_decay,
        )
        self._best: dict[str, Tensor] = {}
        self._progress = _Progress(0, [], [])
        if checkpoint.exists():
            self._restore()

    def run(self, training: Sequence[Example], validation: Sequence[Example]) -> list[Check]:
        """Leave the network with the weights of the best check."""
        recipe, progress = self._recipe, self._progress
        length = recipe.length(len(training))
        every = math.ceil(length / (recipe.epochs or CHECKS))
        saved_at = time.monotonic()
        for step in track(range(progress.step, length), "Training", length - progress.step):
            progress.losses.append(self._step(step, length, training))
            progress.step = step + 1
            due = (length - progress.step) % every == 0
            if due:
                self._check(validation)
            if due or time.monotonic() - saved_at > CHECKPOINT_INTERVAL_S:
                self._save()
                saved_at = time.monotonic()
        self._network.load_state_dict(self._best)
        return progress.checks

    def _step(self, step: int, length: int, training: Sequence[Example]) -> float:
        recipe = self._recipe
        torch.manual_seed(int(np.random.SeedSequence([recipe.seed, step]).generate_state(1)[0]))
        for group in self._optimiser.param_groups:
            group["lr"] = group["peak_lr"] * schedule(step, length, recipe.warm_up_share)
        batch = batch_at(step, training, self._features, recipe)
        self._network.train()
        logits = self._logits(batch)
        error = loss(logits, batch.labels.to(logits.device), recipe)
        if not error.isfinite():
            raise InputError(f"Training diverged at step {step + 1}. Lower --learning-rate.")
        self._optimiser.zero_grad()
        error.backward()
        self._optimiser.step()
        return error.item()

    def _logits(self, batch: Batch) -> Tensor:
        return self._network.forward(
            batch.before, batch.after, batch.captions, batch.labels.shape[1:]
        )

    @torch.no_grad()
    def _check(self, validation: Sequence[Example]) -> None:
        self._network.eval()
        progress, binary = self._progress, self._network.design.classes == 2
        thresholds = self._recipe.thresholds if binary else (0.5,)
        scores = []
        for example in validation:
            batch = Batch.of([self._features.sample(example)])
            logits, labels = self._logits(batch)[0], batch.labels[0].numpy()
            marks = (decided(logits, threshold) for threshold in thresholds)
            scores.append([merit(labels, m > 0 if binary else m) for m in marks])
        score, threshold = None, 0.5
        if scores:
            score, threshold = max(zip(np.mean(scores, axis=0).tolist(), thresholds, strict=True))
        progress.checks.append(
            Check(progress.step, float(np.mean(progress.losses)), score, threshold)
        )
        progress.losses.clear()
        if best_of(progress.checks).step == progress.step:
            self._best = {name: value.clone() for name, value in self._network.state_dict().items()}

    def _save(self) -> None:
        groups = {"now": self._network.state_dict(), "best": self._best}
        groups |= {
            str(number): adam for number, adam in self._optimiser.state_dict()["state"].items()
        }
        tensors = {
            f"{group}/{name}": value.contiguous()
            for group, members in groups.items()
            for name, value in members.items()
        }
        notes = {"progress": _PROGRESS.dump_json(self._progress).decode()}
        write_bytes(self._checkpoint, save(tensors, notes))

    def _restore(self) -> None:
        groups: dict[str, dict[str, Tensor]] = {}
        with safe_open(self._checkpoint, "pt") as file:
            self._progress = _PROGRESS.validate_json(file.metadata()["progress"])
            for key in file.keys():  # noqa: SIM118 (it is not a dict)
                group, name = key.split("/")
                groups.setdefault(group, {})[name] = file.get_tensor(key).clone()
        self._network.load_state_dict(groups.pop("now"))
        self._best = groups.pop("best", {})
        adam = {int(number): state for number, state in groups.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": adam})
        notice(f"Resuming after step {self._progress.step:,}.")


def schedule(step: int, length: int, warm_up_share: float) -> float:
    """The share of the learning rate: a straight rise to 1, then half a cosine down to 0."""
    rise = math.ceil(warm_up_share * length)
    if step < rise:
        return (step + 1) / rise
    return (1 + math.cos(math.pi * (step - rise) / (length - rise))) / 2


def loss(logits: Tensor, labels: Tensor, recipe: Recipe) -> Tensor:
    classes = logits.shape[1]
    weighted = recipe.class_weights is not None and classes == 2
    entropy = cross_entropy(
        logits, labels, logits.new_tensor(recipe.class_weights) if weighted else None
    )
    if not recipe.dice_weight:
        return entropy
    marked, changed = logits.softmax(dim=1)[:, 1:], one_hot(labels, classes).movedim(3, 1)[:, 1:]
    shared, total = ((part.sum(dim=(0, 2, 3))) for part in (marked * changed, marked + changed))
    return entropy + recipe.dice_weight * (1 - (2 * shared + 1) / (total + 1)).mean()


def merit(labels: np.ndarray, marks: np.ndarray) -> float:
    """F1, with a pixel right only in the right class. With no change, the share left unmarked."""
    changed, marked = labels > 0, marks > 0
    if not changed.any():
        return float(1 - marked.mean())
    return float(2 * np.sum(changed & (marks == labels)) / (changed.sum() + marked.sum()))
