"""The features of a photograph, or of the part of it that the other photograph shows."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from streetdiff.detect.default.correlation import Patches
from streetdiff.detect.default.flow import Flow
from streetdiff.detect.detection import Box
from streetdiff.detect.masks import shrunk
from streetdiff.imagery.pixels import Floats, Mask, Rgb, size_of

CLOSER_BELOW = 0.64
"""Of a frame's area. That is a zoom of 1.25, the most that the head was trained on."""
MIN_ANCHORS = 50
"""With fewer trusted matches, as in a rebuilt street, their zoom is too unsure to crop by."""


@dataclass(frozen=True)
class ImageFeatures:
    size: tuple[int, int]
    """Of the photograph."""
    canvas: Rgb
    """All of the photograph, at the size at which regions are drawn."""
    window: Box
    """The part of the photograph that `patches` covers."""
    patches: Patches
    ignored: Mask | None = None
    """On the canvas: what the user has masked out."""

    def without(self, ignored: Mask) -> "ImageFeatures":
        """The same, leaving out the patches that touch a mask of the photograph's size."""
        left, top, right, bottom = self.window
        part = ignored[top:bottom, left:right].astype(np.float32)
        share = cv2.resize(part, self.patches.shape[::-1], interpolation=cv2.INTER_AREA)
        patches = replace(self.patches, ignored=torch.from_numpy(share > 0))
        return replace(self, patches=patches, ignored=shrunk(ignored.astype(np.uint8)) > 0)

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

    def on_canvas(self, patch_map: torch.Tensor, *, smooth: bool = True) -> Floats:
        """Rows × columns (× channels) interpolated to the canvas, and repeated past the window."""
        spread = cv2.warpAffine(
            patch_map.float().contiguous().numpy(),
            self.grid_to_canvas,
            size_of(self.canvas),
            flags=cv2.INTER_LINEAR if smooth else cv2.INTER_NEAREST,
            borderMode=cv2.BORDER_REPLICATE,
        )
        return np.asarray(spread, np.float32)


def affine_between(source: ImageFeatures, target: ImageFeatures, flow: Flow) -> NDArray[np.float64]:
    """The flow's affine map as 2×3, from one photograph's pixels to the other's."""
    on_grids = np.vstack([flow.affine.numpy().T, [0, 0, 1]])
    from_photograph = np.linalg.inv(source.grid_to_photograph)
    return np.asarray(target.grid_to_photograph[:2] @ on_grids @ from_photograph)


def closer_window(wide: ImageFeatures, flow_to_wide: Flow) -> Box | None:
    """What the other photograph shows of `wide`, if that is small enough to need a closer look."""
    if flow_to_wide.anchored.sum() < MIN_ANCHORS:
        return None
    # The affine map alone says where the frames overlap: outside that, like things match by chance.
    affine, (rows, columns) = flow_to_wide.affine.numpy(), flow_to_wide.anchored.shape
    outline = np.array([(x, y, 1) for x in (-1, columns) for y in (-1, rows)]) @ affine
    box = np.clip(
        [outline.min(axis=0), outline.max(axis=0)], -0.5, np.subtract(wide.patches.shape[::-1], 0.5)
    )
    if not 1 / 36 < np.prod(box[1] - box[0]) / np.prod(wide.patches.shape) < CLOSER_BELOW:
        return None
    corners = np.c_[box, [1, 1]]
    pixels = (corners @ wide.grid_to_photograph.T)[:, :2].clip(0, wide.size)
    left, top, right, bottom = (round(edge) for edge in pixels.flat)
    return (left, top, right, bottom) if min(right - left, bottom - top) >= 32 else None
