"""The two-view network: a second opinion on what changed, by a flow of its own.

It reads the coarse features, and `recipe/two_view.py` trains it. The detector does not use it.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize

from streetdiff.detect.default.flow import Shape, margin_within, positions
from streetdiff.detect.default.layers import STACKED, MapNetwork, as_images
from streetdiff.detect.default.learned_flow import FlowNetwork, Flows, around, others, pulled
from streetdiff.detect.networks import DEPTHS

_IDENTITY, _METRICS, _METRIC = 128, 8, 16
_CHANNELS = 49
_COMPARED_DEPTHS = [0, 1, 3]
_OF_THINGS = [2, 6, 7, 9, 22]
"""The likeness channels that are also averaged over the thing that a patch is part of."""


class Outputs(NamedTuple):
    """For a batch of pairs, laid out as in `learned_flow.py`."""

    flows: Flows
    identity: Tensor
    """A unit vector that tells whether two patches show the same thing."""
    holds: Tensor
    """The log-odds of a lasting thing that the other photograph shows not to be there."""
    lacks: Tensor
    """The log-odds that the other photograph shows one that is not here."""


class TwoView(nn.Module):
    """Its last part sees how alike patches are and never their features, so it cannot learn that
    only what looks pasted changes."""

    def __init__(self) -> None:
        super().__init__()
        self.flow = FlowNetwork()
        self.identity = nn.Sequential(nn.Dropout(0.15), nn.Linear(STACKED, _IDENTITY))
        self.metrics = nn.Sequential(nn.Dropout(0.2), nn.Linear(STACKED, _METRICS * _METRIC))
        self.change = MapNetwork(2 * _CHANNELS + 3 * _METRICS, 2)

    @classmethod
    def load(cls, path: Path) -> Self:
        network = cls()
        network.load_state_dict(load_file(path))
        return network.eval().requires_grad_(False)

    def holds(self, features: Sequence[Tensor], surfaces: Sequence[Tensor]) -> list[Tensor]:
        """For one pair: rows × columns of log-odds for each photograph, on its surfaces' grid.

        Args:
            features: Rows × columns × DEPTHS × FEATURE_WIDTH, on any device.
            surfaces: Surface × rows × columns.
        """
        rows, columns = np.mean([one.shape[:2] for one in features], axis=0).round().astype(int)
        shape, device = (int(rows), int(columns)), features[0].device
        images = [one.flatten(2).permute(2, 0, 1) for one in features]
        both = (
            torch.stack([_resized(one, shape).flatten(1).T for one in each]).to(device)
            for each in (images, surfaces)
        )
        holds = self.to(device)(*both, torch.arange(2), shape).holds.view(2, 1, *shape).cpu()
        return [_resized(x, grid.shape[1:])[0] for x, grid in zip(holds, surfaces, strict=True)]

    def forward(self, features: Tensor, surfaces: Tensor, order: Tensor, shape: Shape) -> Outputs:
        """`features` and `surfaces` have each photograph once, and `order` makes the batch."""
        flows = self.flow(features, order, shape)
        identity, target = normalize(self.identity(features).float(), dim=-1), flows.target.detach()
        with torch.no_grad():
            depths = normalize(features.float().unflatten(2, (len(DEPTHS), -1)), dim=-1)
            descriptors = [identity, *depths[:, :, _COMPARED_DEPTHS].unbind(dim=2)]
            likeness = _likeness(descriptors, flows, order, shape)
            own = torch.cat([*likeness, surfaces[order], *_movement(flows, shape)], dim=-1)
        metrics = self.metrics(features)[order].float()
        maps = own, pulled(own, target, shape), *_by_metrics(metrics, flows, shape)
        return Outputs(flows, identity[order], *self.change(maps, shape).unbind(dim=-1))


def _likeness(
    descriptors: Sequence[Tensor], flows: Flows, order: Tensor, shape: Shape
) -> tuple[Tensor, Tensor, Tensor]:
    """Cosines with the other photograph, some of them over whole things, and within this one."""
    firsts, seconds = order.chunk(2)
    halves = (one[firsts] @ one[seconds].mT for one in descriptors)
    windows, found = [around(flows.target, shape, reach) for reach in (0, 1, 3)], []
    for cosines in (flows.cosines, *(torch.cat([half, half.mT]).float() for half in halves)):
        near = [cosines.gather(2, window) for window in windows]
        found += [*(one.amax(dim=-1) for one in near), near[-1].mean(dim=-1), cosines.amax(dim=-1)]
    across = 4 * (torch.stack(found, dim=-1) - 0.6)

    grid = positions(shape).to(across.device)
    apart, beside = torch.cdist(grid, grid), around(grid, shape, 1)[None]
    own = [(one @ one.mT).float() for one in (descriptors[0], descriptors[-1])]
    within = [
        layer
        for one in own
        for layer in ((one * (apart >= 3)).amax(-1), one.take_along_dim(beside, dim=2).mean(-1))
    ]
    things = (20 * own[-1] - apart.square() / 40).softmax(dim=-1)[order] @ across[..., _OF_THINGS]
    return across, things.float(), 4 * (torch.stack(within, dim=-1)[order] - 0.6)


def _movement(flows: Flows, shape: Shape) -> tuple[Tensor, ...]:
    """Where each patch went, and how far that can be trusted."""
    target, grid = flows.target, positions(shape).to(flows.target.device)
    down, across = torch.gradient(as_images(target, shape), dim=(2, 3))
    stretch = torch.stack([across[:, 0], down[:, 1]], dim=-1).flatten(1, 2)

    def log_length(steps: Tensor) -> Tensor:
        return torch.log1p(steps.norm(dim=-1, keepdim=True))

    return (
        margin_within(shape, target).asinh()[..., None],
        log_length(pulled(target, target, shape) - grid),
        stretch.clamp(0.1, 10).log(),
        log_length(flows.match - target),
        log_length(target - grid),
        2 * flows.certainty,
        flows.round_trip,
        flows.shown / 3,
        flows.log_error,
    )


def _by_metrics(vectors: Tensor, flows: Flows, shape: Shape) -> Iterator[Tensor]:
    """Learnt cosines with a patch's place, with its likest near there, and with its likest."""
    target, cosines = flows.target.detach(), flows.cosines
    near = around(target, shape, 1)
    nearby = near.gather(2, cosines.gather(2, near).argmax(dim=-1, keepdim=True))
    likest = nearby, cosines.argmax(dim=-1, keepdim=True)
    ours, *theirs = (
        normalize(one.unflatten(2, (_METRICS, _METRIC)), dim=-1)
        for one in (
            vectors,
            pulled(vectors, target, shape),
            *(others(vectors).take_along_dim(numbers, dim=1) for numbers in likest),
        )
    )
    return (2 * (ours * one).sum(dim=-1) for one in theirs)


def _resized(image: Tensor, shape: Sequence[int]) -> Tensor:
    resized: Tensor = interpolate(image[None], tuple(shape), mode="bilinear")
    return resized[0]
