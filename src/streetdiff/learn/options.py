"""The options of training and evaluation. The command line imports this, so it is kept light."""

import itertools
import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, Literal, TypeAlias

from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.paths import model_name, short_names
from streetdiff.errors import InputError

ProtocolName: TypeAlias = Literal[
    "c3po-vl-cmu-cd",
    "c3po-pcd",
    "rscd-vl-cmu-cd",
    "rscd-pscd",
    "gescf",
    "changesim",
    "changesim-binary",
    "bit-levir-cd",
    "nyc-cd",
]


@dataclass(frozen=True, kw_only=True)
class LabelSettings:
    """How a data set's masks are read and scored.

    Args:
        mask_polarity: The shade that marks change. By default the layout says, and in a table it is
            white.
        mask_colours: Masks show objects in red, vegetation in green, and what is not in view in
            blue.
        count_not_in_view: Class 3 counts as change, in labels and predictions, as in NYC-CD's
            protocol.
        exclude (FILE): Ids to leave out, one to a line.
        swap: Take each after photograph as the earlier one. A mask stays on its own photograph.
    """

    mask_polarity: Literal["white", "black"] | None = None
    mask_colours: bool = False
    count_not_in_view: bool = False
    exclude: str | os.PathLike[str] | None = None
    swap: bool = False

    def __post_init__(self) -> None:
        if self.mask_polarity not in ("white", "black", None):
            raise InputError(f"--mask-polarity must be white or black, not {self.mask_polarity}.")
        if self.mask_polarity and self.mask_colours:
            raise InputError("Give --mask-polarity or --mask-colours, not both.")

    @property
    def encoding(self) -> Literal["white", "black", "colours"] | None:
        return "colours" if self.mask_colours else self.mask_polarity

    @property
    def change_classes(self) -> tuple[int, ...]:
        return (1, 2, 3, 4) if self.count_not_in_view else (1, 2, 4)


def model_names(models: Sequence[tuple[str | None, str]]) -> list[str]:
    """From each model's stated name, if any, and its path: names that differ, and are short."""
    short = [name or PurePath(path).name or path for name, path in models]
    distinct = short_names(path for _, path in models)
    names: list[str] = []
    for (stated, path), name in zip(models, short, strict=True):
        name = stated or distinct[path] if short.count(name) > 1 else name
        copies = (f"{name} ({number})" for number in itertools.count(2))
        names.append(next(one for one in itertools.chain([name], copies) if one not in names))
    return names


_PATHS = ("model", "ignore", "unchanged", "exclude", "start_from", "cache", "encoder", "text_model")


def described(settings: "LabelSettings | TrainSettings | DetectorSettings") -> dict[str, Any]:
    """For a manifest, which is sent on with a model or a report, and so names no folder."""
    given = settings.as_dict() if isinstance(settings, DetectorSettings) else vars(settings)
    return given | {name: model_name(os.fspath(given[name])) for name in _PATHS if given.get(name)}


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
