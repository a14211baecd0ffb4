"""A flow between two photographs, found by a network that has seen both.

`geometry.py` works from distinctive matches, of which a road has next to none. This network
has learnt where a road's patches go when the camera moves along it or to another lane.

Every tensor here is a batch of pairs: all their first photographs, and then all their second ones.
Maps are photographs × patches × channels, and positions are (x, y) in patches.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, normalize, scaled_dot_product_attention

from streetdiff.detect.default.flow import Shape, margin_within, positions
from streetdiff.detect.default.layers import STACKED, MapNetwork, as_images

SHARPNESS = 30
"""Logits for each unit of the cosine between two patches' descriptors."""

_WIDTH, _HEADS, _LAYERS = 192, 4, 3
_DESCRIPTOR, _KINSHIP, _CONTEXT, _CLUES = 128, 32, 32, 13
_UNIT = 10
"""Patches, in which the local maps are fitted."""


class Flows(NamedTuple):
    cosines: Tensor
    """Of each patch with each of the other photograph's, in the light of both."""
    match: Tensor
    """The position of its likest."""
    certainty: Tensor
    """The probability that it belongs there."""
    round_trip: Tensor
    """The log of one plus how far off its match's own match lands."""
    smooth: Tensor
    """Its place, by an affine map fitted to the matches of patches that are near and akin."""
    target: Tensor
    """Its place at last, which may lie outside the other frame."""
    shown: Tensor
    """The log-odds that the other photograph shows its place."""
    log_error: Tensor
    """Of the target, as the network expects it."""


class FlowNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Sequential(nn.Dropout(0.15), nn.Linear(STACKED, _WIDTH))
        self.layers = nn.ModuleList(_Layer() for _ in range(_LAYERS))
        self.describe, self.context = (
            nn.Sequential(nn.LayerNorm(_WIDTH), nn.Linear(_WIDTH, width))
            for width in (_DESCRIPTOR + _KINSHIP + 1, _CONTEXT)
        )
        self.refine = MapNetwork(_CONTEXT + _CLUES, 5)

    def forward(self, features: Tensor, order: Tensor, shape: Shape) -> Flows:
        """`features` has each photograph once, and `order` makes the batch of them."""
        tokens, grid = self.embed(features)[order].float(), positions(shape).to(features.device)
        for layer in self.layers:
            tokens = layer(tokens, grid)
        described = self.describe(tokens).float().split([_DESCRIPTOR, _KINSHIP, 1], dim=-1)
        descriptors, (_, kinship, trust) = normalize(described[0], dim=-1), described
        cosines = (descriptors @ others(descriptors).mT).float()
        match, certainty, round_trip = _matches(cosines.detach(), grid, shape)

        trust = (trust + 2 * (certainty.log() - round_trip)).clamp(-15, 5)
        apart = 1.5 * (torch.cdist(grid, grid).square() / 8).log1p()
        weights = ((kinship @ kinship.mT).float() / 8 - apart + trust.mT).softmax(dim=-1)
        smooth, zoom, reach = _locally_affine(weights, grid, match)

        start = smooth.detach()
        clues = (
            self.context(tokens).float(),
            (match - start).asinh(),
            (start - grid) / 8,
            2 * certainty,
            round_trip,
            2 * cosines.detach().amax(dim=-1, keepdim=True),
            margin_within(shape, start).asinh()[..., None],
            zoom.detach().clamp(-3, 3),
            reach.detach(),
            _centred(grid, shape).expand_as(start),
        )
        step, pull, shown, error = self.refine(clues, shape).split([2, 1, 1, 1], dim=-1)
        target = start + pull.sigmoid() * certainty * (match - start) + step.clamp(-4, 4).sinh()
        return Flows(
            cosines, match, certainty, round_trip, smooth, target, shown, error.clamp(-2, 4)
        )


def others(batch: Tensor) -> Tensor:
    """For each photograph, the other of its pair."""
    return batch.roll(len(batch) // 2, dims=0)


def pulled(maps: Tensor, target: Tensor, shape: Shape) -> Tensor:
    """The other photograph's maps, laid on each one."""
    images, places = as_images(others(maps), shape).float(), _centred(target, shape)[:, None]
    return grid_sample(images, places, padding_mode="border", align_corners=False)[:, :, 0].mT


def around(places: Tensor, shape: Shape, reach: int) -> Tensor:
    """The numbers of the patches in a square round each place, row by row."""
    offsets = positions((2 * reach + 1, 2 * reach + 1)).to(places.device) - reach
    x, y = (places.round()[..., None, :] + offsets).long().unbind(dim=-1)
    return y.clamp(0, shape[0] - 1) * shape[1] + x.clamp(0, shape[1] - 1)


class _Layer(nn.Module):
    """Attention within a photograph, attention to the other, and a feed-forward network."""

    def __init__(self) -> None:
        super().__init__()
        self.focus = nn.Parameter(torch.tensor(1.5))
        self.norms = nn.ModuleList(nn.LayerNorm(_WIDTH) for _ in range(3))
        self.to_own, self.from_own = nn.Linear(_WIDTH, 3 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.to_other, self.from_other = nn.Linear(_WIDTH, 2 * _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.bend = nn.Sequential(
            nn.Linear(_WIDTH, 2 * _WIDTH), nn.GELU(), nn.Linear(2 * _WIDTH, _WIDTH)
        )

    def forward(self, tokens: Tensor, grid: Tensor) -> Tensor:
        queries, keys, values = _by_head(self.to_own(self.norms[0](tokens)), 3)
        tokens = tokens + self.from_own(_attend(*_turned(grid, queries, keys), values))
        # With keys for queries, even an untrained layer attends to what is alike.
        keys, values = _by_head(self.to_other(self.norms[1](tokens)), 2)
        keys = (7 * self.focus * normalize(keys, dim=-1)).to(values.dtype)
        tokens = tokens + self.from_other(_attend(keys, others(keys), others(values)))
        bent: Tensor = tokens + self.bend(self.norms[2](tokens))
        return bent


def _by_head(tokens: Tensor, parts: int) -> Tensor:
    return torch.unflatten(tokens, 2, (parts, _HEADS, -1)).permute(2, 0, 3, 1, 4)


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    return scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)


def _turned(grid: Tensor, queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """By a rotary encoding, so that attention tells how far apart two patches are."""
    rates = torch.logspace(0, -1.7, keys.shape[-1] // 4, device=grid.device)
    angles = (grid[..., None] * rates).flatten(1)
    cos, sin = angles.cos().to(keys.dtype), angles.sin().to(keys.dtype)

    def turn(first: Tensor, second: Tensor) -> Tensor:
        return torch.cat([first * cos - second * sin, first * sin + second * cos], dim=-1)

    return turn(*queries.chunk(2, dim=-1)), turn(*keys.chunk(2, dim=-1))


def _matches(cosines: Tensor, grid: Tensor, shape: Shape) -> tuple[Tensor, Tensor, Tensor]:
    """The `match`, `certainty` and `round_trip` of Flows."""
    best = cosines.argmax(dim=-1)
    near = around(grid[best], shape, 1)
    chances = (SHARPNESS * cosines).softmax(dim=-1).gather(2, near)[..., None]
    match = (chances * grid[near]).sum(dim=2) / chances.sum(dim=2)
    back = others(match).take_along_dim(best[..., None], dim=1)
    return match, chances.sum(dim=2).clamp(max=1), (back - grid).norm(dim=-1, keepdim=True).log1p()


def _locally_affine(weights: Tensor, grid: Tensor, match: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Least squares for each patch, under its row of weights.

    Returns:
        Its place; how much the map enlarges; and how far the patch lies from the matches used.
    """
    here, steps = (grid / _UNIT).expand_as(match), (match - grid) / _UNIT
    both = torch.cat([here, steps], dim=-1)
    with torch.autocast(grid.device.type, enabled=False):
        means = weights @ both
        products = (weights @ (here[..., None] * both[..., None, :]).flatten(2)).unflatten(
            2, (2, 4)
        )
        spread, drift = (products - means[..., :2, None] * means[..., None, :]).chunk(2, dim=-1)
        slopes = torch.linalg.solve(spread + 0.02 * torch.eye(2, device=grid.device), drift)
    reach = here - means[..., :2]
    place = grid + _UNIT * (means[..., 2:] + (reach[..., None] * slopes).sum(dim=2))
    return place, slopes.diagonal(dim1=2, dim2=3).sum(dim=-1, keepdim=True), reach


def _centred(places: Tensor, shape: Shape) -> Tensor:
    """From −1 at one edge of the frame to 1 at the other."""
    return (places + 0.5) / places.new_tensor(shape[::-1]) * 2 - 1
