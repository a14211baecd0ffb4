"""Hiera, the image encoder of SAM2: four stages, each at half the resolution of the one before.

Its tokens are kept in a nested order, in which each attention window, and each 2×2 square that is
pooled, is a run of consecutive tokens. So its blocks need not know that there is an image.
"""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, interpolate

from streetdiff.imagery.pixels import Rgb, resize
from streetdiff.models.runtime import Runtime, standardised
from streetdiff.models.transformer import POOLED, Block, Linear
from streetdiff.models.vit import Vit, Weights

_BACKBONE, _STRIDE_PX, _STAGES = "vision_encoder.backbone", 4, 4


class Hiera(Vit):
    def __init__(self, name: str, runtime: Runtime, config: Any) -> None:
        """`config` is the backbone's, from transformers."""
        super().__init__(
            name, runtime, [*accumulate(config.blocks_per_stage)], config.layer_norm_eps
        )
        self._config, self._last_window = config, config.window_size_per_stage[-1]
        self.side_px: int = _STRIDE_PX * self._side(0)
        """The last stage is two windows wide: 448 for SAM2-tiny. It was trained at 1,024, and this
        takes a tenth of the time, for slightly coarser outlines."""

    def pyramid(self, image: Rgb) -> list[Tensor]:
        """As SAM2's decoder reads an image: 1 × channels × rows × columns, for three stages."""
        states = self._encoded([resize(image, (self.side_px, self.side_px))])
        first, second, third, last = (
            self._pointwise(f"vision_encoder.neck.convs.{_STAGES - 1 - stage}")(tokens)
            for stage, tokens in enumerate(states)
        )
        levels = (
            self._pointwise("mask_decoder.conv_s0")(first),
            self._pointwise("mask_decoder.conv_s1")(second),
            third + last.repeat_interleave(POOLED, dim=1) + self._weights["no_memory_embedding"],
        )
        return [
            tokens[:, self._order(stage).argsort()].mT.unflatten(2, (self._side(stage), -1))
            for stage, tokens in enumerate(levels)
        ]

    def _side(self, stage: int) -> int:
        """In tokens."""
        return int(self._last_window * 2 ** (_STAGES - stage))

    def _order(self, stage: int) -> Tensor:
        """The row-by-row number of each token."""
        nests = 2, self._last_window, *[2] * (_STAGES - 1 - stage)
        numbers = torch.arange(self._side(stage) ** 2).view(*nests, *nests)
        return numbers.permute(*torch.arange(numbers.ndim).view(2, -1).T.flatten()).flatten()

    def _pointwise(self, key: str) -> Linear:
        layer = self._weights.linear(key)
        return Linear(layer.weight.flatten(1), layer.bias)

    def _tokens(self, images: Sequence[Rgb]) -> Tensor:
        embed = self._weights.linear(f"{_BACKBONE}.patch_embed.projection")
        pixels = standardised(images, self._runtime.device)
        patches = conv2d(pixels, embed.weight, embed.bias, _STRIDE_PX, embed.weight.shape[-1] // 2)
        return (patches + self._places).flatten(2).mT[:, self._order(0)]

    @cached_property
    def _places(self) -> Tensor:
        own, side = self._weights.under(_BACKBONE), self._side(0)
        repeats = side // own["pos_embed_window"].shape[-1]
        stretched: Tensor = interpolate(own["pos_embed"], (side, side), mode="bicubic")
        return stretched + own["pos_embed_window"].tile(repeats, repeats)

    def _block(self, weights: Weights, number: int) -> Block:
        config, own = self._config, weights.under(f"{_BACKBONE}.blocks.{number}")
        # A stage's first block pools, and still has the windows of the stage before.
        stage, pools = bisect_right(self._depths, number), number in self._depths
        window = config.window_size_per_stage[stage - pools] ** 2
        return Block(
            (own.norm("layer_norm1"), own.norm("layer_norm2")),
            tuple(map(own.linear, ("attn.qkv", "attn.proj", "mlp.proj_in", "mlp.proj_out"))),
            config.num_attention_heads_per_stage[stage],
            "gelu",
            window=None if number in config.global_attention_blocks else window,
            shortcut=own.linear("proj") if pools else None,
        )
