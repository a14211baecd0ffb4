"""All that the networks make of one photograph, whichever pair it is in."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from streetdiff.detect.default.correlation import Patches
from streetdiff.detect.default.flow import Flow
from streetdiff.detect.default.matching import Landmarks
from streetdiff.detect.default.temporary import smoothed, temporary_maps
from streetdiff.detect.default.things import Things
from streetdiff.detect.detection import Surface
from streetdiff.detect.masks import shrunk
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, Rgb, size_of
from streetdiff.models.owlvit import Boxes, OwlVit
from streetdiff.models.siglip import SiglipImages

WHOLE_WEIGHT = 0.6
"""Of SigLIP's reading of a whole photograph, against that of its tiles."""


@dataclass(frozen=True)
class Contents:
    """What OWL-ViT and SigLIP see in a photograph. Each part is computed when it is first asked
    for: they are most of the work, and neither the gate nor a model with its own mask reads them.
    """

    picture: Picture
    patches: Patches
    finder: Callable[[], OwlVit]
    reader: Callable[[], SiglipImages]
    encoding: dict[str, torch.Tensor]
    """All that has been computed so far, DINOv2's features too. It may be an earlier run's."""

    @cached_property
    def things(self) -> Things:
        if "corners" not in self.encoding:
            found = vars(self.finder().boxes(self.picture.load()))
            self.encoding.update({name: torch.from_numpy(part) for name, part in found.items()})
        return Things.of(Boxes(*(self.encoding[part.name].numpy() for part in fields(Boxes))))

    @cached_property
    def meanings(self) -> torch.Tensor:
        """Patches × width: SigLIP's vectors, which can be read against any words."""
        tiled = self.reader().tiled_patches(self.picture.load(), self.patches.shape)
        return self._smoothed(tiled + WHOLE_WEIGHT * self._whole)

    @property
    def temporary(self) -> Floats:
        """Its `temporary_maps`."""
        return self._maps("maps", lambda: self.meanings)

    @property
    def rough_temporary(self) -> Floats:
        """The same without the tiles, for a fifth of the work."""
        return self._maps("rough maps", lambda: self._smoothed(self._whole))

    @cached_property
    def _whole(self) -> torch.Tensor:
        return self.reader().patches(self.picture.load(), self.patches.shape)

    def _smoothed(self, vectors: torch.Tensor) -> torch.Tensor:
        return smoothed(vectors, self.patches.descriptors[-1])

    def _maps(self, name: str, meanings: Callable[[], torch.Tensor]) -> Floats:
        if name not in self.encoding:
            ground = self.patches.surfaces[Surface.GROUND].numpy()
            unlikely = ground + self.things.traffic(self.patches.shape)
            self.encoding[name] = torch.from_numpy(temporary_maps(meanings(), unlikely))
        return self.encoding[name].numpy()


@dataclass(frozen=True)
class ImageFeatures:
    size: tuple[int, int]
    """Of the photograph."""
    canvas: Rgb
    """The photograph, at the size at which regions are drawn."""
    patches: Patches
    landmarks: Landmarks
    contents: Contents
    ignored: Mask | None = None
    """On the canvas: what the user has masked out."""

    @property
    def things(self) -> Things:
        return self.contents.things

    def without(self, ignored: Mask) -> Self:
        """The same, leaving out the patches that touch a mask of the photograph's size."""
        grid = self.patches.shape[::-1]
        share = cv2.resize(ignored.astype(np.float32), grid, interpolation=cv2.INTER_AREA)
        patches = replace(self.patches, ignored=torch.from_numpy(share > 0))
        return replace(self, patches=patches, ignored=shrunk(ignored.astype(np.uint8)) > 0)

    def grid_to(self, size: tuple[int, int]) -> NDArray[np.float64]:
        """The 3×3 map from patch positions to the pixels of a copy of that size."""
        across, down = np.divide(size, self.patches.shape[::-1])
        return np.array([[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]])

    def on_canvas(self, patch_map: torch.Tensor | Floats) -> Floats:
        """Rows × columns (× channels), interpolated."""
        layers = np.ascontiguousarray(np.asarray(patch_map), np.float32)
        return np.asarray(cv2.resize(layers, size_of(self.canvas)), np.float32)


def affine_between(
    source: NDArray[np.float64], flow: Flow, target: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The flow's affine map as 2×3, between the pixels that two `grid_to` maps lead to."""
    on_grids = np.vstack([flow.affine.numpy().T, [0, 0, 1]])
    return np.asarray(target[:2] @ on_grids @ np.linalg.inv(source))
