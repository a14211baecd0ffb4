"""Training the default detector's head on openly licensed photographs, with no change labels.

Photographs get surface maps and give up cut-outs (streets), are staged into pairs whose truth is
known (edits, conditions, scenes, lookalikes), and the head is fitted to them (examples, fit).
"""

import pickle
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

import torch

from recipe import fit
from recipe.examples import Example, examples
from recipe.lookalikes import Library
from recipe.repeats import find_repeats, held_out
from recipe.scenes import CLOSE_QUARTERS, FRONTS, ORDINARY, WINTER, Encoded, Stage, Theme, encode
from recipe.streets import cut_out, load_photographs, map_surfaces, survey
from streetdiff.detect import networks
from streetdiff.detect.default.head import Head
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import track
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.runtime import Runtime

T = TypeVar("T")

_MIX = [ORDINARY, CLOSE_QUARTERS, ORDINARY, FRONTS, ORDINARY, CLOSE_QUARTERS, ORDINARY, ORDINARY]
_SETTINGS = DetectorSettings()


@dataclass(frozen=True)
class Plan:
    """How much is staged and trained. The defaults made the shipped head."""

    themes: Sequence[Theme] = tuple(_MIX * 200 + [WINTER] * 200)
    """Of each scene, whose seed is its place in the list."""
    batch: int = 400
    """In scenes."""
    feature_steps: int = 500
    change_steps: int = 8000


def trained_head(stage: Stage, work: Path, plan: Plan) -> Head:
    """Each finished step is kept in `work`, and is not done again."""

    def staged(seed: int) -> Encoded:
        return encode(stage.scene(plan.themes[seed], seed), _features())

    def correlated(start: int) -> tuple[torch.Tensor, ...]:
        return tuple(examples(head, scenes[start : start + plan.batch], library))

    seeds = track(range(len(plan.themes)), "Staging scenes", len(plan.themes))
    scenes = [_tensors(work / "scenes" / f"{seed}.pt", partial(staged, seed)) for seed in seeds]
    library = Library(stage, scenes)

    random.seed(0)
    torch.manual_seed(0)
    head = Head()
    # The descriptors see one batch, so that most of what the change network learns from is as new
    # to them as a user's photographs are.
    fit_patches = partial(_fit_patches, head, scenes[: plan.batch], plan.feature_steps)
    head.load_state_dict(head.state_dict() | _tensors(work / "patches.pt", fit_patches))
    batches = [
        _tensors(work / f"examples-{start}.pt", partial(correlated, start))
        for start in range(0, len(scenes), plan.batch)
    ]
    for number in range(len(head.change)):
        fit_change = partial(_fit_change, head, number, batches, plan.change_steps)
        head.load_state_dict(head.state_dict() | _tensors(work / f"change-{number}.pt", fit_change))
    return head


def stage_from(data: Path, work: Path) -> Stage:
    """All that scenes are made of."""
    photographs = cache(partial(load_photographs, data))
    grids = cache(
        partial(_pickled, work / "survey.pickle", lambda: survey(photographs(), _features()))
    )
    streets = _pickled(
        work / "streets.pickle", lambda: map_surfaces(data, photographs(), grids(), _features())
    )
    repeats = _pickled(work / "repeats.pickle", lambda: find_repeats(streets, grids()))
    cutouts = _pickled(
        work / "cutouts.pickle",
        lambda: cut_out(streets, networks.segmenter(_SETTINGS.segmenter, _SETTINGS.device)),
    )
    return Stage(streets, repeats, cutouts, held_out(data, streets, repeats))


def _fit_patches(head: Head, scenes: list[Encoded], steps: int) -> dict[str, torch.Tensor]:
    fit.fit_surfaces(head, scenes, steps)
    fit.fit_descriptor(head, scenes, steps)
    return _weights(head, "surface", "descriptor")


def _fit_change(
    head: Head, number: int, batches: list[tuple[torch.Tensor, ...]], steps: int
) -> dict[str, torch.Tensor]:
    random.seed(number)
    torch.manual_seed(number)
    examples = Example(*map(torch.cat, zip(*batches, strict=True)))
    fit.fit_change(head.change[number], examples, steps)
    return _weights(head, f"change.{number}")


def _weights(head: Head, *prefixes: str) -> dict[str, torch.Tensor]:
    return {name: each for name, each in head.state_dict().items() if name.startswith(prefixes)}


def _features() -> Dinov2:
    return networks.features(_SETTINGS.features, Runtime.choose(_SETTINGS.device))


def _pickled(path: Path, make: Callable[[], T]) -> T:
    if not path.exists():
        write_bytes(path, pickle.dumps(make()))
    stored: T = pickle.loads(path.read_bytes())
    return stored


def _tensors(path: Path, make: Callable[[], T]) -> T:
    """Mapped from the file, because together they are larger than a laptop's memory."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        torch.save(make(), path.with_suffix(".part"))
        path.with_suffix(".part").rename(path)
    stored: T = torch.load(path, mmap=True)
    return stored
