import pytest
import torch

from recipe.flow import correspond
from streetdiff.detect.default.flow import positions

SHAPE = (20, 30)


def flows(moved):
    """For two grids in which the patch at each position reappears at `moved(position)`."""
    grid = positions(SHAPE)
    noise = torch.rand(600, 600, generator=torch.Generator().manual_seed(0))
    similarity = (-torch.cdist(moved(grid), grid)).exp() + 0.2 * noise
    return correspond(similarity, (torch.ones(SHAPE, dtype=torch.bool),) * 2)


def test_a_turn_is_followed_out_of_the_frame():
    forward, back = flows(lambda grid: grid + torch.tensor([8.0, 1.0]))
    assert forward.target[5, 28].tolist() == pytest.approx([36, 6], abs=0.5)
    assert back.target[6, 10].tolist() == pytest.approx([2, 5], abs=0.5)
    assert (forward.margin[:, 23:] < 0).all()
    assert (forward.margin[:18, :21] > 0).all()


def test_the_flow_bends_around_parallax():
    def near_block_moves(grid):
        near = ((grid - torch.tensor([10, 12])).abs() < 5).all(dim=1)
        return grid + near[:, None] * torch.tensor([3.0, 0.0])

    forward, _ = flows(near_block_moves)
    assert forward.target[12, 9].tolist() == pytest.approx([12, 12], abs=0.5)
    assert forward.target[2, 25].tolist() == pytest.approx([25, 2], abs=0.5)


def test_matches_that_do_not_move_together_anchor_nothing():
    order = torch.randperm(600, generator=torch.Generator().manual_seed(1))
    forward, _ = flows(lambda grid: grid[order])
    assert forward.anchored.float().mean() < 0.01
