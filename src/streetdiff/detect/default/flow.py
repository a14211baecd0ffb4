"""Which patch of one photograph shows which patch of the other.

Positions are (x, y) in patches, with patch centres on whole numbers. No single transform fits a
street seen from two spots, so an affine map gives the overall framing and the nearest trusted
matches bend it around parallax.
"""

from dataclasses import dataclass

import torch
from torch.nn.functional import grid_sample

NEIGHBOURS = 8
MIN_AGREEING = 4
"""A match is trusted when this many of its nearest NEIGHBOURS move with it."""
MIN_MATCHES = 6
"""With fewer, the frames are taken to coincide."""

Shape = tuple[int, int]


@dataclass(frozen=True)
class Flow:
    """From each patch of one photograph to the other."""

    target: torch.Tensor
    """Rows × columns × 2: the position in the other photograph, which may lie outside it."""
    target_shape: Shape
    anchored: torch.Tensor
    """Rows × columns: the patch has a trusted match of its own."""
    affine: torch.Tensor
    """3×2, applied to (x, y, 1)."""
    parallax: float
    """How far, in patches, the nearer matches stray from the affine map."""

    @property
    def bend(self) -> torch.Tensor:
        """Rows × columns × 2: the flow less its affine part, and nowhere more than `parallax`.

        A larger bend is more often a row of like windows matched one along.
        """
        straight = _apply(self.affine, positions((self.target.shape[0], self.target.shape[1])))
        bend = self.target.flatten(0, 1) - straight
        return bend.renorm(2, 0, self.parallax).view_as(self.target)

    @property
    def margin(self) -> torch.Tensor:
        """How many patches inside the other frame each patch lands. Negative is outside."""
        size = torch.tensor(self.target_shape[::-1])
        return torch.minimum(self.target + 0.5, size - 0.5 - self.target).amin(dim=-1)

    def pull(self, layers: torch.Tensor) -> torch.Tensor:
        """The other photograph's channels × rows × columns, laid on this one's grid."""
        grid = (self.target + 0.5) / torch.tensor(self.target_shape[::-1]) * 2 - 1
        return grid_sample(layers[None], grid[None], padding_mode="border", align_corners=False)[0]


def positions(shape: Shape) -> torch.Tensor:
    """The (x, y) of every patch, row by row."""
    return torch.cartesian_prod(torch.arange(shape[0]), torch.arange(shape[1])).flip(1).float()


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
    residual = target - _apply(_robust_affine(source, target), source)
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
        return Flow(_apply(affine, grid).view(*shape, 2), other_shape, anchored, affine, 0.0)
    source, target = grid[own], positions(other_shape)[other]
    affine = _robust_affine(source, target)
    residual = target - _apply(affine, source)
    weights = (torch.cdist(grid, source).square() + 2).pow(-2)
    bent = _apply(affine, grid) + weights @ residual / weights.sum(dim=1, keepdim=True)
    parallax = float(residual.norm(dim=1).quantile(0.9))
    return Flow(bent.view(*shape, 2), other_shape, anchored, affine, parallax)


def _robust_affine(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Reweighted least squares, from the median zoom and shift.

    A pull towards that start keeps the map sane when the matches lie along one line.
    """
    spans = torch.pdist(source[:: len(source) // 150 + 1])
    ratios = torch.pdist(target[:: len(source) // 150 + 1]) / spans
    zoom = ratios[spans >= spans.median()].median()
    start = torch.cat([zoom * torch.eye(2), (target - zoom * source).median(dim=0)[0][None]])
    design = torch.cat([source, torch.ones(len(source), 1)], dim=1)
    stiffness = torch.tensor([200.0, 200.0, 1e-3]).diag()
    affine = start
    for tolerance in (4, 3, 2, 2):
        error = (target - design @ affine).norm(dim=1, keepdim=True)
        weighted = design / (1 + (error / tolerance) ** 2) ** 2
        affine = torch.linalg.solve(
            weighted.T @ design + stiffness, weighted.T @ target + stiffness @ start
        )
    return affine


def _apply(affine: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    return points @ affine[:2] + affine[2]
