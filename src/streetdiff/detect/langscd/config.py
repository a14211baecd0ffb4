"""What a trainable detector is made of, and the folder that a trained one is kept in."""

import json
import math
from dataclasses import dataclass, field, fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias

from annotated_types import Interval, MinLen
from pydantic import TypeAdapter, ValidationError

from streetdiff.detect.detection import Side
from streetdiff.detect.settings import UNTRAINED, DetectorSettings
from streetdiff.engine.stage import file_digest
from streetdiff.errors import InputError
from streetdiff.models.hub import checkpoint

Backbone: TypeAlias = Literal["correlation", "rscd", "c3po", "changeclip"]
Width: TypeAlias = Annotated[int, Interval(ge=8, le=2048)]

SIDES_PX = (64, 2048)
"""The least and the most that `side_px` may be."""
ADDED = {"since": "0.2"}
"""Marks a field for `keyed`."""


@dataclass(frozen=True)
class Language:
    """The enhancer, or the part of changeclip that reads. The defaults are the paper's."""

    text_model: str = "google-bert/bert-base-uncased"
    width: Width = 256
    layers: Annotated[int, Interval(ge=1, le=48)] = 6


@dataclass(frozen=True)
class Design:
    backbone: Backbone
    encoder: str
    """The hub name or folder of the frozen image encoder."""
    side_px: Annotated[int, Interval(ge=SIDES_PX[0], le=SIDES_PX[1])]
    """Photographs are resampled to the area of a square with this side."""
    keep_aspect: bool
    """If not, they are stretched to that square."""
    width: Width
    """Channels of the merging module."""
    classes: Literal[2, 4, 5] = 2
    """2 for change or none, 4 for NYC-CD's classes, 5 with people and vehicles too."""
    language: Language | None = None
    revision: Literal[1, 2] = field(default=1, metadata=ADDED)
    """Of the backbone's layers. Only `correlation` has a second."""

    @property
    def searches(self) -> bool:
        """Whether the backbone is also given each patch's matches in the other photograph."""
        return (self.backbone, self.revision) == ("correlation", 2)

    def working_size(self, size: tuple[int, int], cell_px: int) -> tuple[int, int]:
        """The width and height, in whole cells of the encoder, at which a photograph is seen."""
        cells = self.side_px / cell_px
        aspect = size[0] / size[1] if self.keep_aspect else 1
        rows = max(2, round(min(cells / math.sqrt(aspect), cells**2 / 2)))
        columns = max(2, round(cells**2 / rows)) if self.keep_aspect else rows
        return columns * cell_px, rows * cell_px


FORMAT_VERSION = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
CARD = "README.md"


@dataclass(frozen=True, kw_only=True)
class Config:
    format_version: int = FORMAT_VERSION
    design: Design
    threshold: float
    """A binary model marks the pixels whose probability of change is above this."""
    weights_sha256: str
    alarm: float = field(default=0.0, metadata=ADDED)
    """Nothing is marked unless some patch and those around it reach this probability of change."""
    sides: Annotated[tuple[Side, ...], MinLen(1)] = field(default=("after",), metadata=ADDED)
    """The photographs that its training masks were drawn on, and that it marks."""
    most_alike: float | None = field(default=None, metadata=ADDED)
    """Nothing is marked where the two photographs have a higher `likeness`."""
    piece_alarm: float = field(default=0.0, metadata=ADDED)
    """A connected piece is marked only if some pixel of it reaches this probability. Otherwise a
    passer-by who raises the `alarm` lets every faint speck through."""


_CONFIG = TypeAdapter(Config)


def read_config(folder: Path) -> Config:
    """The configuration of a whole, undamaged model that this release can run."""
    path = folder / CONFIG
    if not (path.is_file() and (folder / WEIGHTS).is_file()):
        raise InputError(
            f"{folder} is not a trained model: it needs {CONFIG} and {WEIGHTS}. Give default, "
            f"{UNTRAINED}, FILE.py:NAME, or the --out of a finished `streetdiff train`."
        )
    try:
        written = json.loads(path.read_bytes())
        if (version := written["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{folder} has model format {version}, which is newer than this release of "
                f"streetdiff reads ({FORMAT_VERSION}). Upgrade streetdiff."
            )
        config = _CONFIG.validate_python(written)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None
    except (ValueError, TypeError, KeyError):
        raise InputError(f"{path} is not the configuration of a streetdiff model.") from None
    if file_digest(folder / WEIGHTS) != config.weights_sha256:
        raise InputError(
            f"{folder / WEIGHTS} is damaged, or is not the file that {CONFIG} describes. "
            "Copy the folder again, or run `streetdiff train` again."
        )
    return config


def reads_captions(settings: DetectorSettings) -> bool:
    """Whether that detector has a language enhancer."""
    return settings.source == "folder" and bool(read_config(Path(settings.name)).design.language)


def sides_marked(settings: DetectorSettings) -> tuple[Side, ...]:
    """For any model but the default detector: the photographs that its own masks lie on."""
    return read_config(Path(settings.name)).sides if settings.source == "folder" else ("after",)


def keyed(settings: Any) -> dict[str, Any]:
    """A dataclass for a key. Fields newer than release 0.1 join only if they are not their default,
    so that nothing stored goes stale."""
    return {
        one.name: keyed(value) if is_dataclass(value) else value
        for one in fields(settings)
        for value in [getattr(settings, one.name)]
        if not (one.metadata == ADDED and value == one.default)
    }


def fingerprint(folder: Path) -> dict[str, Any]:
    """All that a model's marks depend on, wherever its folder is. It may download models."""
    config = read_config(folder)
    design = config.design
    frozen = [design.encoder, *([design.language.text_model] if design.language else [])]
    return keyed(config) | {"revisions": [checkpoint(name).revision for name in frozen]}
