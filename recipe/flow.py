"""The flow on which the change networks are trained: an affine map, bent by the nearest matches.

A staged scene has no depth from which the detector's own registration could work.
"""

import torch

from streetdiff.detect.default.correlation import Correlation, Patches, correlate
from streetdiff.detect.default.flow import Flow, Shape, positions, robust_affine, transformed

NEIGHBOURS = 8
MIN_AGREEING = 4
"""A match is trusted when this many of its nearest NEIGHBOURS move with it."""
MIN_MATCHES = 6
"""With fewer, the frames are taken to coincide."""


def correlate_staged(first: Patches, second: Patches) -> tuple[Correlation, Correlation]:
    similarity = sum(first.descriptors[n] @ second.descriptors[n].T for n in (0, -1))
    flows = correspond(torch.as_tensor(similarity), (first.fixed, second.fixed))
    return correlate(first, second, flows)


def correspond(
    similarity: torch.Tensor, usable: tuple[torch.Tensor, torch.Tensor]
) -> tuple[Flow, Flow]:
    """The flow each way, from the similarity of every patch to every other.

    `usable` holds a rows × columns mask for each photograph: the patches that may anchor the flow.
    """
    shapes = [(mask.shape[0], mask.shape[1]) for mask in usable]
    best = similarity.argmax(dim=1).cpu()
    mutual = similarity.argmax(dim=0).cpu()[best] == torch.arange(len(best))
    first = torch.nonzero(mutual & usable[0].flatten() & usable[1].flatten()[best])[:, 0]
    second = best[first]
    trusted = _coherent(positions(shapes[0])[first], positions(shapes[1])[second])
    first, second = first[trusted], second[trusted]
    return _flow(first, second, shapes[0], shapes[1]), _flow(second, first, shapes[1], shapes[0])


def _coherent(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Which matches move with their neighbours, and not wildly against the whole."""
    if len(source) <= NEIGHBOURS:
        return torch.zeros(len(source), dtype=torch.bool)
    residual = target - transformed(robust_affine(source, target), source)
    spacing, nearest = torch.cdist(source, source).topk(NEIGHBOURS + 1, largest=False)
    disagreement = (residual[nearest] - residual[:, None]).norm(dim=-1)
    agreeing = (disagreement < (1.2 + 0.2 * spacing).clamp(max=3)).sum(dim=1) - 1
    reach = 0.35 * target.amax(dim=0).prod().sqrt()
    coherent: torch.Tensor = (agreeing >= MIN_AGREEING) & (residual.norm(dim=1) < reach)
    return coherent


def _flow(own: torch.Tensor, other: torch.Tensor, shape: Shape, other_shape: Shape) -> Flow:
    grid = positions(shape)
    anchored = torch.zeros(len(grid), dtype=torch.bool).index_fill(0, own, True).view(shape)
    if len(own) < MIN_MATCHES:
        scale = torch.tensor(other_shape[::-1]) / torch.tensor(shape[::-1])
        affine = torch.cat([scale.diag(), torch.zeros(1, 2)])
        return Flow(transformed(affine, grid).view(*shape, 2), other_shape, anchored, affine, 0.0)
    source, target = grid[own], positions(other_shape)[other]
    affine = robust_affine(source, target)
    residual = target - transformed(affine, source)
    weights = (torch.cdist(grid, source).square() + 2).pow(-2)
    bent = transformed(affine, grid) + weights @ residual / weights.sum(dim=1, keepdim=True)
    parallax = float(residual.norm(dim=1).quantile(0.9))
    return Flow(bent.view(*shape, 2), other_shape, anchored, affine, parallax)
