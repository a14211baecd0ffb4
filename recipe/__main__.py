"""The command that rebuilds the head."""

import random
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import typer
from safetensors.torch import save

from recipe import fit
from recipe.examples import Example
from recipe.pairs import Studio
from recipe.streets import cut_out, load_streets
from recipe.viewpoints import neighbours
from streetdiff.detect.default.head import DEPTHS, Head
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.files import write_bytes
from streetdiff.engine.progress import track
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.runtime import Runtime
from streetdiff.models.sam2 import Sam2

PAIRS = 800


def open_studio(photographs: Path, features: Dinov2, sam: Sam2) -> Studio:
    rng = np.random.default_rng(0)
    streets = load_streets(photographs, features)
    flat = [street for street in streets.values() if not street.is_panorama]
    cutouts = [
        cutout
        for street in track(flat, "Cutting out objects", len(flat))
        for cutout in cut_out(street, sam, rng)
    ]
    return Studio([*streets.values()], cutouts, [*neighbours(photographs, streets)], rng)


def stage_pair(studio: Studio, features: Dinov2) -> fit.Pair:
    first, second = studio.pair()
    return Example.of(first, features), Example.of(second, features)


def rebuild(
    photographs: Annotated[
        Path, typer.Argument(help="The folder that seeds.csv's paths start in.")
    ],
    out: Annotated[Path, typer.Option(help="The weights file to write.")],
) -> None:
    """Rebuild the default detector's head."""
    random.seed(0)
    torch.manual_seed(0)
    settings, runtime = DetectorSettings(), Runtime.choose()
    features = Dinov2(settings.features, runtime, DEPTHS)
    studio = open_studio(photographs, features, Sam2(settings.segmenter, runtime))
    pairs = [stage_pair(studio, features) for _ in track(range(PAIRS), "Staging pairs", PAIRS)]
    head = Head()
    fit.fit_surfaces(head, pairs)
    fit.fit_descriptor(head, pairs)
    fit.fit_change(head, [lesson for pair in pairs for lesson in fit.lessons(head, pair)])
    write_bytes(out, save(head.state_dict()))


if __name__ == "__main__":
    typer.run(rebuild)
