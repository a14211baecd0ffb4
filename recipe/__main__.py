"""The command that rebuilds the default detector's weights: `python -m recipe DATA`."""

import pickle
import random
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Annotated, TypeVar

import safetensors.numpy
import safetensors.torch
import torch
import typer

from recipe import fit, signs
from recipe.examples import Example, examples
from recipe.lookalikes import Library
from recipe.repeats import find_repeats, held_out
from recipe.scenes import CLOSE_QUARTERS, FRONTS, ORDINARY, WINTER, Encoded, Stage, encode
from recipe.streets import cut_out, load_photographs, map_surfaces, survey
from streetdiff.detect import kinds, networks
from streetdiff.detect.default.head import Head
from streetdiff.detect.settings import HEAD_WEIGHTS, DetectorSettings
from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import track
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.runtime import Runtime

T = TypeVar("T")

_MIX = [ORDINARY, CLOSE_QUARTERS, ORDINARY, FRONTS, ORDINARY, CLOSE_QUARTERS, ORDINARY, ORDINARY]
THEMES = _MIX * 200 + [WINTER] * 200
"""Of each scene, whose seed is its place in the list."""
BATCH = 400
FEATURE_STEPS = 500
CHANGE_STEPS = 8000

_SETTINGS = DetectorSettings()


def rebuild(
    data: Annotated[Path, typer.Argument(help="The folder that holds the open sets.")],
    work: Annotated[Path, typer.Option(help="For finished stages. Delete one to redo it.")] = Path(
        "build/recipe"
    ),
    out: Annotated[Path, typer.Option(help="The folder to write to.")] = HEAD_WEIGHTS.parent,
) -> None:
    """Rebuild the default detector's head, and its table of kinds."""
    stage = _stage(data, work)
    paths = [work / "scenes" / f"{seed}.pt" for seed in range(len(THEMES))]
    scenes: list[Encoded] = [
        _tensors(path, lambda seed=seed: encode(stage.scene(THEMES[seed], seed), _features()))
        for seed, path in track(enumerate(paths), "Staging scenes", len(paths))
    ]
    library = Library(stage, scenes)

    random.seed(0)
    torch.manual_seed(0)
    head = Head()
    # The descriptors see one batch, so that most of what the change network learns from is as new
    # to them as a user's photographs are.
    fitted = _tensors(work / "patches.pt", partial(_fit_patches, head, scenes[:BATCH]))
    head.load_state_dict(head.state_dict() | fitted)
    batches = [
        _tensors(
            work / f"examples-{start}.pt",
            lambda start=start: tuple(examples(head, scenes[start : start + BATCH], library)),
        )
        for start in range(0, len(scenes), BATCH)
    ]
    for number in range(len(head.change)):
        fit_change = partial(_fit_change, head, number, batches)
        fitted |= _tensors(work / f"change-{number}.pt", fit_change)
    fitted |= _tensors(work / "signs.pt", partial(_fit_signs, head, stage))
    head.load_state_dict(head.state_dict() | fitted)
    write_bytes(out / HEAD_WEIGHTS.name, safetensors.torch.save(head.state_dict()))
    write_bytes(out / kinds.KIND_VECTORS.name, _kind_vectors())


def _stage(data: Path, work: Path) -> Stage:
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


def _fit_patches(head: Head, scenes: list[Encoded]) -> dict[str, torch.Tensor]:
    fit.fit_surfaces(head, scenes, FEATURE_STEPS)
    fit.fit_descriptor(head, scenes, FEATURE_STEPS)
    return _weights(head, "surface", "descriptor")


def _fit_change(
    head: Head, number: int, batches: list[tuple[torch.Tensor, ...]]
) -> dict[str, torch.Tensor]:
    random.seed(number)
    torch.manual_seed(number)
    examples = Example(*map(torch.cat, zip(*batches, strict=True)))
    fit.fit_change(head.change[number], examples, CHANGE_STEPS)
    return _weights(head, f"change.{number}")


def _fit_signs(head: Head, stage: Stage) -> dict[str, torch.Tensor]:
    signs.fit_finder(head, *signs.signed_streets(stage, _features()))
    signs.fit_reader(head, *signs.face_pairs(stage))
    return _weights(head, "sign_")


def _weights(head: Head, *prefixes: str) -> dict[str, torch.Tensor]:
    return {name: each for name, each in head.state_dict().items() if name.startswith(prefixes)}


def _kind_vectors() -> bytes:
    reader = networks.phrase_embedder(kinds.MODEL, _SETTINGS.device)
    return safetensors.numpy.save(
        {
            kind: reader.embed([kinds.caption(words) for words in descriptions])
            for kind, descriptions in kinds.KINDS.items()
        }
    )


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


if __name__ == "__main__":
    typer.run(rebuild)
