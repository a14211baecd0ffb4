"""What a trainable detector is made of."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

from annotated_types import Interval

Backbone: TypeAlias = Literal["correlation", "rscd", "c3po"]
Width: TypeAlias = Annotated[int, Interval(ge=8, le=2048)]

UNTRAINED = "gescf"
"""The backbone that needs no model folder."""
SIDES_PX = (64, 2048)
"""The least and the most that `side_px` may be."""


@dataclass(frozen=True)
class Language:
    """The enhancer. The defaults are the paper's."""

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

    def working_size(self, size: tuple[int, int], cell_px: int) -> tuple[int, int]:
        """The width and height, in whole cells of the encoder, at which a photograph is seen."""
        cells = self.side_px / cell_px
        aspect = size[0] / size[1] if self.keep_aspect else 1
        rows = max(2, round(min(cells / math.sqrt(aspect), cells**2 / 2)))
        columns = max(2, round(cells**2 / rows)) if self.keep_aspect else rows
        return columns * cell_px, rows * cell_px
