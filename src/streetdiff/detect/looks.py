"""A photograph, or the part of it that matters, as the detector looks at it."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from streetdiff.detect.correspondence import Flow
from streetdiff.detect.detection import Box
from streetdiff.detect.evidence import Patches
from streetdiff.imagery.pixels import Floats, Rgb, size_of

ZOOM_THAT_MATTERS = 1.25
"""Features stop matching well past this ratio of scales, the most that the head was trained on."""


@dataclass(frozen=True)
class Look:
    size: tuple[int, int]
    """Of the photograph."""
    canvas: Rgb
    """All of the photograph, at the size at which regions are drawn."""
    window: Box
    """The part of the photograph that `patches` covers."""
    patches: Patches

    @property
    def grid_to_photograph(self) -> NDArray[np.float64]:
        """The 3×3 map from patch positions to the photograph's pixels."""
        left, top, right, bottom = self.window
        across, down = np.divide((right - left, bottom - top), self.patches.shape[::-1])
        return np.array([[across, 0, left + across / 2], [0, down, top + down / 2], [0, 0, 1]])

    @property
    def grid_to_canvas(self) -> NDArray[np.float64]:
        """The 2×3 map from patch positions to the canvas's pixel centres."""
        across, down = np.divide(size_of(self.canvas), self.size)
        return np.asarray([[across, 0, -0.5], [0, down, -0.5]] @ self.grid_to_photograph)

    def on_canvas(self, patch_map: torch.Tensor) -> Floats:
        """Rows × columns (× channels) interpolated to the canvas, and repeated past the window."""
        spread = cv2.warpAffine(
            patch_map.float().contiguous().numpy(),
            self.grid_to_canvas,
            size_of(self.canvas),
            borderMode=cv2.BORDER_REPLICATE,
        )
        return np.asarray(spread, np.float32)


def affine_between(source: Look, target: Look, flow: Flow) -> NDArray[np.float64]:
    """The flow's affine map as 2×3, from one photograph's pixels to the other's."""
    on_grids = np.vstack([flow.affine.numpy().T, [0, 0, 1]])
    from_photograph = np.linalg.inv(source.grid_to_photograph)
    return np.asarray(target.grid_to_photograph[:2] @ on_grids @ from_photograph)


def closer_window(wide: Look, flow_to_wide: Flow) -> Box | None:
    """What the other photograph shows of `wide`, if that is small enough to need a closer look."""
    shrinkage = float(flow_to_wide.affine[:2].det().abs()) ** 0.5
    if not 1 / 6 < shrinkage < 1 / ZOOM_THAT_MATTERS:
        return None
    footprint = flow_to_wide.target.flatten(0, 1).numpy()
    corners = np.c_[[footprint.min(axis=0) - 0.5, footprint.max(axis=0) + 0.5], [1, 1]]
    pixels = (corners @ wide.grid_to_photograph.T)[:, :2].clip(0, wide.size)
    left, top, right, bottom = (round(edge) for edge in pixels.flat)
    return (left, top, right, bottom) if min(right - left, bottom - top) >= 32 else None
