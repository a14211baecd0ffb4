"""Which patch of one photograph shows which patch of the other.

Positions are (x, y) in patches, with patch centres on whole numbers.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch.nn.functional import grid_sample

Shape = tuple[int, int]
"""Rows and columns."""
MIN_ANCHORS = 9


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

    @classmethod
    def through(cls, target: torch.Tensor, target_shape: Shape, anchored: torch.Tensor) -> Self:
        """With the affine map that fits the anchored patches best, or all if they are too few."""
        used = anchored if anchored.sum() >= MIN_ANCHORS else torch.ones_like(anchored)
        source = used.nonzero().flip(1).float()
        affine = robust_affine(source, target[used])
        parallax = (target[used] - transformed(affine, source)).norm(dim=1).quantile(0.9)
        return cls(target, target_shape, anchored, affine, float(parallax))

    @property
    def straight(self) -> torch.Tensor:
        """Rows × columns × 2: the flow's affine part."""
        grid = positions((self.target.shape[0], self.target.shape[1]))
        return transformed(self.affine, grid).view_as(self.target)

    @property
    def bend(self) -> torch.Tensor:
        """Rows × columns × 2: the flow less its affine part, and nowhere more than `parallax`.

        A larger bend is more often a row of like windows matched one along.
        """
        bend = (self.target - self.straight).flatten(0, 1)
        return bend.renorm(2, 0, self.parallax).view_as(self.target)

    @property
    def margin(self) -> torch.Tensor:
        return margin_within(self.target_shape, self.target)

    def pull(self, layers: torch.Tensor) -> torch.Tensor:
        """The other photograph's channels × rows × columns, laid on this one's grid."""
        grid = (self.target + 0.5) / torch.tensor(self.target_shape[::-1]) * 2 - 1
        return grid_sample(layers[None], grid[None], padding_mode="border", align_corners=False)[0]


def positions(shape: Shape) -> torch.Tensor:
    """The (x, y) of every patch, row by row."""
    return torch.cartesian_prod(torch.arange(shape[0]), torch.arange(shape[1])).flip(1).float()


def margin_within(shape: Shape, points: torch.Tensor) -> torch.Tensor:
    """How many patches inside a frame each point lies. Negative is outside."""
    return torch.minimum(points + 0.5, torch.tensor(shape[::-1]) - 0.5 - points).amin(dim=-1)


def robust_affine(source: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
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


def transformed(affine: torch.Tensor, points: torch.Tensor) -> torch.Tensor:
    return points @ affine[:2] + affine[2]
