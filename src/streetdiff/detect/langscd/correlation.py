"""streetdiff's own backbone, in its two revisions, for a few dozen pairs and no GPU.

RSCD has to learn how to compare two photographs. This one is told where, and how well, each patch
is found in the other. Trained models depend on every number here: to alter one, add a revision.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import (
    avg_pool2d,
    dropout2d,
    interpolate,
    normalize,
)

DEPTHS = (3, 6, 9, 12)
PIXELS_PER_PATCH = 4
"""Along each side, in the small copy of the photograph that sharpens the outlines."""
FIRST_REACHES = (0, 1, 4)
"""In patches: how far away the best match may be."""
SHARPNESS = 30.0
"""Turns cosines into the weights with which nearby patches stand in for the match."""
DILATIONS = (1, 2, 4)
FINE_CHANNELS = 16
DROPPED = 0.5
"""In training, this share of DINOv2's channels is hidden, and so is the order of this share of the
pairs. Without that, a few dozen pairs are learned by heart within a hundred steps."""


class FirstCorrelation(nn.Module):
    """What release 0.1 trained. It stays so that those models open, and can be fine-tuned."""

    def __init__(self, channels: Sequence[int], width: int, classes: int) -> None:
        super().__init__()
        colours, *depths = channels
        self.project = nn.Conv2d(sum(depths), width, 1)
        self.forget = nn.Dropout2d(0.1)
        self.likeness = nn.BatchNorm2d(2 * len(FIRST_REACHES) * len(depths))
        self.merge = block(4 * width + self.likeness.num_features, width, size=1)
        self.context = nn.ModuleList(block(width, width, dilation=d) for d in DILATIONS)
        self.spread = nn.Sequential(nn.Conv2d(width, 4 * FINE_CHANNELS, 1), nn.PixelShuffle(2))
        self.edges = block(colours, FINE_CHANNELS // 2)
        self.outline = nn.Sequential(
            block(2 * FINE_CHANNELS, FINE_CHANNELS),
            block(FINE_CHANNELS, FINE_CHANNELS, dilation=2),
            nn.Conv2d(FINE_CHANNELS, classes, 1),
        )
        self.coarse = nn.Conv2d(width, classes, 1)

    def forward(self, before: Sequence[Tensor], after: Sequence[Tensor]) -> Tensor:
        (old_pixels, *old_depths), (new_pixels, *new_depths) = before, after
        likeness, to_old, to_new = _matches(old_depths, new_depths)
        both = torch.cat([torch.cat(old_depths, 1), torch.cat(new_depths, 1)])
        kept = dropout2d(both.new_ones(len(likeness), both.shape[1], 1, 1), DROPPED, self.training)
        old, new = self.project(both * kept.repeat(2, 1, 1, 1)).relu().chunk(2)
        ordered = dropout2d(torch.ones_like(kept[:, :1]), DROPPED, self.training) > 0
        unmatched = (new - _gathered(old, to_old)).abs() + (old - _gathered(new, to_new)).abs()
        compared = torch.cat(
            [old + new, (new - old).abs(), unmatched, (new - old) * ordered], dim=1
        )
        features = self.merge(torch.cat([self.forget(compared), self.likeness(likeness)], dim=1))
        for block in self.context:
            features = features + block(features)
        size = new_pixels.shape[2:]
        guide = interpolate(self.spread(features), size, mode="bilinear")
        edges = self.edges(torch.cat([old_pixels, new_pixels])).chunk(2)
        detail = self.outline(torch.cat([guide, *edges], dim=1))
        logits: Tensor = interpolate(self.coarse(features), size, mode="bilinear") + detail
        return logits


@torch.no_grad()
def _matches(old: Sequence[Tensor], new: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Maps of the best cosine within each reach, and the soft matches of new to old and back."""
    batch, _, rows, columns = new[0].shape
    window, distance = _first_window(rows, columns, new[0].device)
    window = window.expand(batch, -1, -1)
    nearby = []
    for first, second in zip(old, new, strict=True):
        cosines = normalize(second.flatten(2).mT, dim=2) @ normalize(first.flatten(2).mT, dim=2).mT
        nearby.append(torch.stack([cosines.gather(2, window), cosines.mT.gather(2, window)]))
    scores = torch.stack(nearby)
    best = torch.stack([scores[..., distance <= reach].amax(dim=-1) for reach in FIRST_REACHES])
    weights = (SHARPNESS * scores.float().mean(dim=0)).softmax(dim=-1).to(scores.dtype)
    to_old, to_new = (torch.zeros_like(cosines).scatter_add_(2, window, way) for way in weights)
    return best.reshape(-1, batch, rows, columns).transpose(0, 1), to_old, to_new


def _first_window(rows: int, columns: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each patch, the numbers of those within the longest reach; and how far each one is."""
    steps = torch.arange(-FIRST_REACHES[-1], FIRST_REACHES[-1] + 1, device=device)
    down, across = torch.cartesian_prod(steps, steps).T
    row = (torch.arange(rows, device=device)[:, None, None] + down).clamp(0, rows - 1)
    column = (torch.arange(columns, device=device)[:, None] + across).clamp(0, columns - 1)
    return (row * columns + column).flatten(0, 1), torch.maximum(down.abs(), across.abs())


def _gathered(features: Tensor, weights: Tensor) -> Tensor:
    return (weights @ features.flatten(2).mT).mT.reshape(features.shape)


def block(inputs: int, outputs: int, *, size: int = 3, dilation: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, 1, size // 2 * dilation, dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


REACHES = ((0, 0), (1, 1), (3, 3), (10, 3))
"""How many patches across and down to look, before looking anywhere."""
HIDDEN_CHANNELS = 0.3
HIDDEN_ORDER = 0.5
"""In training, these shares of DINOv2's channels and of the pairs' orders in time are hidden."""
HIDDEN_LOOKS = 0.3
"""This share of the pairs is judged by its matches alone. Without that, the network learns which
streets change: F1 on pairs held out of TSUNAMI's `train` rows fell by 0.02."""

_GEOMETRY = 4


class Correlation(nn.Module):
    """One network judges each photograph beside the other, and a second joins the two accounts.

    Each photograph's maps are its colours, what `searched` gave, and DINOv2's depths.
    """

    def __init__(self, channels: Sequence[int], width: int, classes: int, reads: bool) -> None:
        super().__init__()
        colours, *depths = channels
        found = (len(REACHES) + 1) * (len(depths) + 1) + _GEOMETRY
        self.project = nn.Conv2d(sum(depths), width, 1)
        self.matches = nn.Sequential(nn.BatchNorm2d(found), nn.Conv2d(found, width, 1), nn.ReLU())
        self.words = nn.Conv2d(depths[-1], width, 1) if reads else None
        self.each = _Context(3 * width + 1, width, dilations=(1, 2))
        self.both = _Context(2 * width, width, dilations=(4, 1))
        self.coarse = nn.Conv2d(width, classes, 1)
        self.spread = nn.Sequential(nn.Conv2d(width, 4 * FINE_CHANNELS, 1), nn.PixelShuffle(2))
        self.edges = block(colours, FINE_CHANNELS // 2)
        self.outline = nn.Sequential(
            block(2 * FINE_CHANNELS, FINE_CHANNELS), nn.Conv2d(FINE_CHANNELS, classes, 3, padding=1)
        )

    def forward(self, before: Sequence[Tensor], after: Sequence[Tensor], said: Tensor) -> Tensor:
        """`said` is what the enhancer would add to the last map. It is never hidden."""
        pixels, found, *depths = (torch.cat(maps) for maps in zip(before, after, strict=True))
        pairs, features = len(pixels) // 2, torch.cat(depths, dim=1)
        ones = features.new_ones(pairs, features.shape[1], 1, 1)
        kept = dropout2d(ones, HIDDEN_CHANNELS, self.training).repeat(2, 1, 1, 1)
        seen, told = (
            dropout2d(ones[:, :1], share, self.training).sign()
            for share in (HIDDEN_LOOKS, HIDDEN_ORDER)
        )
        own = self.project(features * kept).relu() * seen.repeat(2, 1, 1, 1)
        order = torch.cat([-told, told]).expand(-1, -1, *own.shape[2:])
        found = self.matches(found)
        if self.words:
            found = found + self.words(said).repeat(2, 1, 1, 1)
        old, new = self.each(own, own.roll(pairs, 0), found, order).chunk(2)
        joined = self.both(torch.maximum(old, new), torch.minimum(old, new))

        size = pixels.shape[2:]
        old, new = self.edges(pixels).chunk(2)
        guide = interpolate(self.spread(joined), size, mode="bilinear")
        detail = self.outline(_stacked(guide, old + new, (old - new).abs()))
        logits: Tensor = interpolate(self.coarse(joined), size, mode="bilinear") + detail
        return logits


class _Context(nn.Module):
    def __init__(self, inputs: int, width: int, dilations: Sequence[int]) -> None:
        super().__init__()
        self.merge = block(inputs, width, size=1)
        self.blocks = nn.ModuleList(block(width, width, dilation=one) for one in dilations)

    def forward(self, *maps: Tensor) -> Tensor:
        features: Tensor = self.merge(_stacked(*maps))
        for residual in self.blocks:
            features = features + residual(features)
        return features


def _stacked(*maps: Tensor) -> Tensor:
    return torch.cat(maps, dim=1).contiguous(memory_format=torch.channels_last)


def searched(before: Sequence[Tensor], after: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """A map for each photograph, from its maps at several depths: rows × columns × channels.

    For each depth, and for 3×3 blocks of the deepest, it holds the best cosine within each reach.
    The rest says whether the best block is matched back, how far off, and how like its neighbours.
    """
    shape = before[0].shape[:2]
    windows = [_window(shape, *reach) for reach in REACHES]
    best: tuple[list[Tensor], list[Tensor]] = [], []

    def search(cosines: Tensor) -> None:
        for found, own in zip(best, (cosines, cosines.T), strict=True):
            found += [*(own.gather(1, window).amax(dim=1) for window in windows), own.amax(dim=1)]

    for maps in zip(before, after, strict=True):
        old, new = (normalize(one.flatten(0, 1).float(), dim=1) for one in maps)
        search(cosines := old @ new.T)
    search(blocks := _of_blocks(cosines, shape))
    forwards, backwards = (
        torch.stack([*found, *_geometry(own, shape)], dim=1).unflatten(0, shape)
        for found, own in zip(best, (blocks, blocks.T), strict=True)
    )
    return forwards, backwards


def with_matches(
    before: Sequence[Tensor], after: Sequence[Tensor], matches: Sequence[Tensor]
) -> tuple[list[Tensor], list[Tensor]]:
    """The encoder's maps and those of `searched`, in the order that the network takes them."""
    return [before[0], matches[0], *before[1:]], [after[0], matches[1], *after[1:]]


def _positions(shape: Sequence[int]) -> Tensor:
    """Patches × (row, column)."""
    return torch.cartesian_prod(*map(torch.arange, shape))


def _window(shape: Sequence[int], across: int, down: int) -> Tensor:
    """For each patch, the numbers of those around it."""
    offsets = _positions((2 * down + 1, 2 * across + 1)) - torch.tensor([down, across])
    rows, columns = (_positions(shape)[:, None] + offsets).unbind(dim=2)
    return rows.clamp(0, shape[0] - 1) * shape[1] + columns.clamp(0, shape[1] - 1)


def _of_blocks(cosines: Tensor, shape: Sequence[int]) -> Tensor:
    """The mean over both patches' neighbours. A thing that parallax moved still matches as one."""
    volume = cosines.view(*shape, *shape)
    for axis, side in enumerate(shape):
        summed = volume.clone()
        for here, there in ((0, 1), (1, 0)):
            neighbours = volume.narrow(axis, there, side - 1).narrow(axis + 2, there, side - 1)
            summed.narrow(axis, here, side - 1).narrow(axis + 2, here, side - 1).add_(neighbours)
        volume = summed
    return volume.view_as(cosines) / 9


def _geometry(blocks: Tensor, shape: Sequence[int]) -> list[Tensor]:
    (score, match), (rival_score, rival) = blocks.max(dim=1), blocks.max(dim=0)
    places = _positions(shape).float()
    shift = places[match] - places
    shifts = shift.T.unflatten(1, shape)
    ragged = (shifts - avg_pool2d(shifts[None], 3, 1, 1, count_include_pad=False)[0]).flatten(1).T
    gaps = (shift, ragged, places[rival[match]] - places)
    return [rival_score[match] - score, *(gap.norm(dim=1).log1p() for gap in gaps)]
