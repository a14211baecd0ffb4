"""Correlation features: how well each patch is found in the other photograph.

The head sees these, with surfaces and plain colour, and never the image features themselves. A head
that cannot tell one city or camera from another cannot learn that "this data set has change and
that one has none".
"""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch.nn.functional import avg_pool2d, conv2d, normalize, pad

from streetdiff.detect.default.flow import Flow, Shape, positions
from streetdiff.detect.detection import Surface
from streetdiff.detect.masks import PATCH_PX
from streetdiff.imagery.pixels import Rgb
from streetdiff.models.transformer import dot_products

SEARCHES = ((0, 0), (1, 1), (3, 3), (10, 2))
"""How many patches across and down to look. Parallax is mostly sideways."""
COSINES = 26
"""A photograph's first channels: four descriptors in five searches, four of those averaged over
things, and 3×3 blocks in two searches."""
SURFACES = slice(COSINES, COSINES + len(Surface))
ANCHORED = SURFACES.stop
OWN_CHANNELS = 56
CHANNELS = 2 * OWN_CHANNELS
"""A photograph's own, and the other's laid over them."""
TEMPLATE_REACH = 5
"""In pixels at half the resolution."""

_LAB_GAINS = (4, 20, 20)


@dataclass(frozen=True)
class Patches:
    """One photograph on the patch grid. `descriptors` and `affinity` stay on the head's device."""

    descriptors: tuple[torch.Tensor, ...]
    """Unit vectors, patches × width: for place, for identity, an early block's and the last's."""
    surfaces: torch.Tensor
    """Surface × rows × columns, as probabilities."""
    grey: torch.Tensor
    """The lightness, from 0 to 1, at half the resolution."""
    colour: torch.Tensor
    """5 × rows × columns: Lab less the photograph's mean, contrast, and the share burnt out."""
    self_similarity: torch.Tensor
    """3 × patches: cosines within this photograph, against which to judge those with another."""
    affinity: torch.Tensor
    """Patches × patches: weights that average over the thing that a patch is part of."""
    ignored: torch.Tensor
    """Rows × columns: the user has masked the patch out."""

    @property
    def shape(self) -> Shape:
        return self.surfaces.shape[1], self.surfaces.shape[2]

    @property
    def fixed(self) -> torch.Tensor:
        """Rows × columns. Clouds and traffic move, so they say nothing about the viewpoint."""
        return (self.surfaces[[Surface.SKY, Surface.MOVER]].sum(dim=0) < 0.5) & ~self.ignored

    @property
    def chroma(self) -> torch.Tensor:
        """2 × rows × columns: a* and b*, less the photograph's mean."""
        return self.colour[1:3] * 255 / _LAB_GAINS[1]


@dataclass(frozen=True)
class Correlation:
    """About one photograph of a pair."""

    flow: Flow
    channels: torch.Tensor
    """CHANNELS × rows × columns."""


def appearance(pixels: Rgb) -> tuple[torch.Tensor, torch.Tensor]:
    """The `grey` and `colour` of Patches, for an image of whole patches."""
    lab = cv2.cvtColor(pixels, cv2.COLOR_RGB2Lab).astype(np.float32) / 255
    grey = np.ascontiguousarray(lab[..., 0])
    grid = (pixels.shape[1] // PATCH_PX, pixels.shape[0] // PATCH_PX)
    means, squares, burnt = (
        torch.from_numpy(cv2.resize(layer, grid, interpolation=cv2.INTER_AREA))
        for layer in (lab, grey**2, (grey > 0.94).astype(np.float32))
    )
    contrast = (squares - means[..., 0] ** 2).clamp(min=1e-5).log() / 4 + 1.5
    centred = (means - means.mean(dim=(0, 1))) * torch.tensor(_LAB_GAINS)
    halved = cv2.resize(grey, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return torch.from_numpy(halved), torch.stack([*centred.unbind(-1), contrast, burnt])


def within(
    identity: torch.Tensor, last: torch.Tensor, shape: Shape
) -> tuple[torch.Tensor, torch.Tensor]:
    """The `self_similarity` and `affinity` of Patches, from two of its descriptors.

    A window that is liker its neighbours than any in the other photograph has been replaced.
    """
    cosines = dot_products(identity, identity), dot_products(last, last)
    neighbours, far, penalty = _spacing(shape, last.device)
    beside = torch.linalg.vecdot(cosines[1], neighbours)
    elsewhere = [(each * far).amax(dim=1) for each in cosines]
    affinity = torch.add(*cosines).mul_(8).sub_(penalty).fill_diagonal_(0).clamp_(min=-20)
    return torch.stack([beside, *elsewhere]).cpu(), affinity.softmax(dim=1)


@lru_cache(4)
def _spacing(shape: Shape, device: torch.device) -> tuple[torch.Tensor, ...]:
    """Patches × patches: weights that average the four neighbours; 1 for those at least three
    apart; and what their distance takes off their affinity."""
    squared = torch.cdist(positions(shape), positions(shape)).square().round().to(device)
    return normalize((squared == 1).float(), p=1), (squared >= 9).float(), squared / 60


def correlate(
    first: Patches, second: Patches, flows: tuple[Flow, Flow]
) -> tuple[Correlation, Correlation]:
    similarity = [*map(dot_products, first.descriptors, second.descriptors)]
    blended = (similarity[0] + similarity[-1]) / 2
    blocks = _block_similarity(blended, first.shape, second.shape)
    own = (
        _channels(first, second, flows, [*similarity, blocks, blended]),
        _channels(second, first, flows[::-1], [each.T for each in (*similarity, blocks, blended)]),
    )
    return (
        Correlation(flows[0], torch.cat([own[0], flows[0].pull(own[1])])),
        Correlation(flows[1], torch.cat([own[1], flows[1].pull(own[0])])),
    )


def _block_similarity(similarity: torch.Tensor, first: Shape, second: Shape) -> torch.Tensor:
    """The similarity of whole 3×3 blocks. An object that parallax moved still matches as one."""
    volume = similarity.view(*first, *second)
    for axis in (0, 1):
        length, other_length = volume.shape[axis] - 1, volume.shape[axis + 2] - 1
        summed = volume.clone()
        for here, there in ((0, 1), (1, 0)):
            neighbour = volume.narrow(axis, there, length).narrow(axis + 2, there, other_length)
            summed.narrow(axis, here, length).narrow(axis + 2, here, other_length).add_(neighbour)
        volume = summed
    return volume.view(similarity.shape).div_(9)


def _search(
    flow: Flow, affinity: torch.Tensor, volumes: list[torch.Tensor]
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Each patch's best matches, near its place and anywhere. Only these leave the device.

    Returns:
        COSINES × patches; the number of each patch's match; and by how much that match prefers
        another partner, as it does when a new window stands among like ones.
    """
    *similarity, blocks, blended = volumes
    windows = [window(flow, *reach).to(blended.device) for reach in SEARCHES]
    searched = [[each.gather(1, window).amax(1) for each in similarity] for window in windows]
    searched.append([each.amax(1) for each in similarity])
    # A thing is found or lost as a whole, though a part of it may have been hidden.
    _, identity, _, last = zip(*searched, strict=True)
    of_things = torch.stack([*identity[1:3], *last[2::2]]) @ affinity.T
    wide = torch.cat(windows[-2:], dim=1)
    near_blocks, near = blocks.gather(1, wide), blended.gather(1, wide)
    of_blocks = torch.stack([blocks.amax(1), near_blocks.amax(1)])
    cosines = torch.cat([*map(torch.stack, searched), of_things, of_blocks])
    match = wide.gather(1, (near_blocks + near).argmax(1, keepdim=True))[:, 0]
    outbid = blended.amax(0)[match] - blended.gather(1, match[:, None])[:, 0]
    return cosines.cpu(), match.cpu(), outbid.cpu()


def _channels(
    own: Patches, other: Patches, flows: tuple[Flow, Flow], volumes: list[torch.Tensor]
) -> torch.Tensor:
    """OWN_CHANNELS × rows × columns."""
    flow, back = flows
    cosines, match, outbid = _search(flow, own.affinity, volumes)
    stray = (positions(other.shape)[match] - flow.target.flatten(0, 1)).T.unflatten(1, own.shape)
    ragged = (stray - avg_pool2d(stray, 3, 1, 1, count_include_pad=False)).norm(dim=0)
    returned = flow.pull(back.target.permute(2, 0, 1)).flatten(1).T - positions(own.shape)
    hidden = own.ignored | (flow.pull(other.ignored[None].float())[0] > 0.5)
    recoloured = (own.colour.flatten(1) - other.colour.flatten(1)[:, match])[:4]
    channels = [
        (cosines - 0.6) * 4,
        own.surfaces,
        flow.anchored,
        flow.margin.clamp(-3, 5).masked_fill(hidden, -3) / 3,
        outbid * 8,
        torch.stack([stray.norm(dim=0), ragged, flow.bend.norm(dim=-1)]).log1p(),
        torch.full(own.shape, min(flow.parallax, 8) / 3),
        own.colour,
        recoloured,
        template_scores(own, other, match),
        (own.self_similarity - 0.6) * 4,
        2 * (own.affinity @ flow.anchored.flatten().to(own.affinity)).cpu(),
        returned.norm(dim=1).log1p(),
        _occlusion(flow, stray[0], (outbid.view(own.shape) < 0.01) & own.fixed),
    ]
    return torch.cat([each.reshape(-1, *own.shape) for each in channels])


def window(flow: Flow, across: int, down: int) -> torch.Tensor:
    """For each patch, the numbers of the other's patches around where the flow puts it."""
    rows, columns = flow.target_shape
    offsets = positions((2 * down + 1, 2 * across + 1)).long() - torch.tensor([across, down])
    x, y = (flow.target.reshape(-1, 1, 2).round().long() + offsets).unbind(-1)
    return y.clamp(0, rows - 1) * columns + x.clamp(0, columns - 1)


def _occlusion(flow: Flow, stray: torch.Tensor, sure: torch.Tensor) -> torch.Tensor:
    """How much the matches to a patch's left and right close up, at two scales, and their spread.

    What a step aside has brought into view leaves no gap in the other photograph. A new thing does.
    """
    straight = flow.affine[0, 0] * torch.arange(sure.shape[1]) + flow.affine[2, 0]
    straight = straight + flow.affine[1, 0] * torch.arange(sure.shape[0])[:, None]
    shift = flow.target[..., 0] + stray - straight
    moments = torch.stack([torch.ones_like(shift), shift, shift.square()]) * sure
    moments = avg_pool2d(moments, (5, 1), 1, (2, 0)) * 5
    offsets = torch.arange(sure.shape[1])[:, None] - torch.arange(sure.shape[1])
    layers = []
    for reach in (1.5, 4):
        weights = (-offsets.abs() / reach).exp()
        left, right = (moments @ (weights * side) for side in (offsets < 0, offsets > 0))
        closing = left[1] / (left[0] + 1e-3) - right[1] / (right[0] + 1e-3)
        layers.append(torch.asinh(closing * torch.minimum(left[0], right[0]).tanh()))
    count, total, squares = left + right
    variance = squares / (count + 1) - (total / (count + 1)).square()
    return torch.stack([*layers, variance.clamp(min=0).sqrt().log1p()])


def template_scores(own: Patches, other: Patches, match: torch.Tensor) -> torch.Tensor:
    """The best normalised cross-correlation of the pixels around each patch, near its match."""
    stride = PATCH_PX // 2
    templates = _tiles(own.grey, PATCH_PX, stride).flatten(0, 1).flatten(1)
    templates = normalize(templates - templates.mean(dim=1, keepdim=True), dim=1, eps=0.02)
    row, column = match // other.shape[1], match % other.shape[1]
    areas = _tiles(other.grey, PATCH_PX + 2 * TEMPLATE_REACH, stride)[row, column]
    products = conv2d(areas[None], templates.view(-1, 1, PATCH_PX, PATCH_PX), groups=len(match))
    mean, square = (cv2.blur(each.numpy(), (PATCH_PX,) * 2) for each in (other.grey, other.grey**2))
    norms = torch.from_numpy(square - mean**2).clamp(min=1e-5).sqrt() * PATCH_PX
    # A box of even width is centred half a pixel early, so the tiles start a pixel late.
    norms = _tiles(norms, 2 * TEMPLATE_REACH + 2, stride)[row, column, 1:, 1:]
    scores = (products[0] / norms).flatten(1).amax(1).clamp(0, 1)
    return (1.02 - scores).log() / -1.5 - 1


def _tiles(image: torch.Tensor, side: int, stride: int) -> torch.Tensor:
    """Rows × columns × side × side: the square around the middle of each patch."""
    before = (side - stride) // 2
    padded = pad(image[None], (before, side - stride - before) * 2, mode="replicate")[0]
    return padded.unfold(0, side, stride).unfold(1, side, stride)
