"""Image features of a photograph, and the correlation features of a pair.

It sees similarities and surfaces, never the features themselves. A head that cannot tell one city
or camera from another cannot learn that "this data set has change and that one has none".
"""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize

from streetdiff.detect.default.flow import Flow, Shape, correspond, positions
from streetdiff.detect.detection import Box, Surface
from streetdiff.imagery.pixels import Floats, Rgb, size_of

CHANNELS = 49


@dataclass(frozen=True)
class Patches:
    """One photograph on the patch grid."""

    descriptors: tuple[torch.Tensor, ...]
    """Unit vectors, patches × width: the learned descriptor, a middle block's and the last's."""
    surfaces: torch.Tensor
    """Surface × rows × columns, as probabilities."""

    @property
    def shape(self) -> Shape:
        return self.surfaces.shape[1], self.surfaces.shape[2]


@dataclass(frozen=True)
class Evidence:
    """About one photograph of a pair."""

    flow: Flow
    channels: torch.Tensor
    """CHANNELS × rows × columns."""
    in_place: torch.Tensor
    """Rows × columns: the patch's best match anywhere is where the flow expects it."""
    likeness: torch.Tensor
    """Rows × columns: the cosine of its best match near there, in the last block's features."""
    likeness_anywhere: torch.Tensor


def gather(first: Patches, second: Patches) -> tuple[Evidence, Evidence]:
    pairs = zip(first.descriptors, second.descriptors, strict=True)
    similarity = torch.stack([ours @ theirs.T for ours, theirs in pairs])
    flows = correspond(similarity[0] + similarity[-1], (_fixed(first), _fixed(second)))
    together = _in_company(similarity, first.shape, second.shape)
    own = (
        _search(first, flows[0], similarity, together),
        _search(second, flows[1], similarity.mT, together.mT),
    )

    def of(side: int, last_block: torch.Tensor) -> Evidence:
        flow = flows[side]
        channels = torch.cat([own[side], flow.pull(own[1 - side]), _context(flow, own[side])])
        anywhere, best = last_block.unflatten(0, flow.anchored.shape).max(dim=-1)
        in_place = (positions(flow.target_shape)[best] - flow.target).norm(dim=-1) < 1.5
        nearby = _best_within(3, flow, last_block[None]).view_as(anywhere)
        return Evidence(flow, channels, in_place, nearby, anywhere)

    return of(0, similarity[-1]), of(1, similarity[-1].T)


def _fixed(patches: Patches) -> torch.Tensor:
    """Clouds and traffic move, so they must not steer the flow."""
    return patches.surfaces[[Surface.SKY, Surface.MOVER]].sum(dim=0) < 0.5


def _in_company(similarity: torch.Tensor, first: Shape, second: Shape) -> torch.Tensor:
    """The similarity of whole 3×3 blocks. An object that parallax moved still matches as one."""
    volume = similarity.view(-1, *first, *second)
    for axis in (1, 2):
        length, other_length = volume.shape[axis] - 1, volume.shape[axis + 2] - 1
        summed = volume.clone()
        for here, there in ((0, 1), (1, 0)):
            neighbour = volume.narrow(axis, there, length).narrow(axis + 2, there, other_length)
            summed.narrow(axis, here, length).narrow(axis + 2, here, other_length).add_(neighbour)
        volume = summed
    return volume.view(similarity.shape).div_(9)


def _search(
    patches: Patches, flow: Flow, similarity: torch.Tensor, together: torch.Tensor
) -> torch.Tensor:
    """Each patch's best match at its expected place, near it, and anywhere."""
    near = (_best_within(reach, flow, similarity) for reach in (0, 1, 3))
    searches = [*near, similarity.amax(2), together.amax(2)]
    cosines = (torch.cat(searches).view(-1, *patches.shape) - 0.6) * 4
    return torch.cat(
        [cosines, patches.surfaces, flow.anchored[None], flow.margin.clamp(-3, 5)[None] / 3]
    )


def _best_within(reach: int, flow: Flow, similarity: torch.Tensor) -> torch.Tensor:
    rows, columns = flow.target_shape
    offsets = positions((2 * reach + 1, 2 * reach + 1)) - reach
    x, y = (flow.target.view(-1, 1, 2).round() + offsets).long().unbind(-1)
    index = y.clamp(0, rows - 1) * columns + x.clamp(0, columns - 1)
    return similarity.gather(2, index.expand(len(similarity), -1, -1)).amax(2)


def _context(flow: Flow, searches: torch.Tensor) -> torch.Tensor:
    """How alike matches are in this pair at best, and how much parallax it has."""
    weights = normalize(flow.anchored.float().flatten(), p=1, dim=0)
    typical = searches[3:6].flatten(1) @ weights
    overall = torch.tensor([min(flow.parallax, 8) / 3, float(flow.anchored.float().mean()) * 3])
    return torch.cat([typical, overall])[:, None, None].expand(-1, *flow.anchored.shape)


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
