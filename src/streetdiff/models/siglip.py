"""SigLIP: images and phrases as unit vectors whose cosine says how well they go together."""

import json
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, layer_norm, linear, normalize

from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of
from streetdiff.models.graphs import Graph, batch_of, runnable
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime, pretrained

SIDE_PX, SIDE_PATCHES = 224, 14
_AT_ONCE = 8
_TILE_SPAN = 1.12
"""A tile's side over its share of the image, so that neighbours overlap."""
_WHOLE_WEIGHT = 0.6
"""Of the whole image, against its tiles."""


class SiglipImages:
    def __init__(self, name: str, runtime: Runtime) -> None:
        self._name, self._runtime = name, runtime

    def embed(self, images: Sequence[Rgb]) -> Floats:
        """A row for each image, squeezed into a square."""
        batches = (images[start : start + _AT_ONCE] for start in range(0, len(images), _AT_ONCE))
        return torch.cat([self._run(batch)[0] for batch in batches]).numpy()

    def patches(self, image: Rgb, grid: tuple[int, int], *, tiled: bool = True) -> Tensor:
        """Rows × columns × width, on that grid: a vector for each spot, in the space of phrases.

        The image is seen whole and in about four tiles, each at the size that the network was
        trained on. One larger input costs the same, and misses thin things such as cranes. Only
        SigLIP 2's patches mean anything by themselves. Unless `tiled`, it is only seen whole.
        """
        size = np.array(size_of(image) * 2)
        tiles = _tiles(size[0] / size[1]) if tiled else np.empty((0, 4))
        crops = [image[t:b, left:r] for left, t, r, b in (tiles * size).round().astype(int)]
        whole, *parts = self._run([image, *crops])[1].mT.unflatten(2, (SIDE_PATCHES, -1))[:, None]
        total, count = torch.zeros(whole.shape[1], *grid), torch.zeros(grid)
        on_grid = (tiles * (grid[::-1] * 2)).round().astype(int).tolist()
        for part, (left, t, r, b) in zip(parts, on_grid, strict=True):
            total[:, t:b, left:r] += interpolate(part, (b - t, r - left), mode="bilinear")[0]
            count[t:b, left:r] += 1
        total = (
            total / count.clamp(min=1)
            + _WHOLE_WEIGHT * interpolate(whole, grid, mode="bilinear")[0]
        )
        return total.permute(1, 2, 0)

    def _run(self, images: Sequence[Rgb]) -> list[Tensor]:
        squares = batch_of(*(resize(image, (SIDE_PX, SIDE_PX)) for image in images))
        outputs = runnable(_Siglip, self._name, self._runtime)(squares)
        return [normalize(output.float().cpu(), dim=-1) for output in outputs]


def _tiles(aspect: float) -> Floats:
    """The left, top, right and bottom of each, as shares of the image."""

    def along(count: int) -> list[tuple[float, float]]:
        span = min(_TILE_SPAN / count, 1)
        return [(start, start + span) for start in np.linspace(0, 1 - span, count)]

    columns = min(max(round(2 * aspect**0.5), 1), 4)
    rows = round(4 / columns)
    return np.array([(x[0], y[0], x[1], y[1]) for y in along(rows) for x in along(columns)])


class _Siglip(Graph):
    shapes = ((-1, SIDE_PX, SIDE_PX, 3),)
    # In int8 its cosine with float32 falls as low as 0.97, so bfloat16 comes first.
    compiled_as = MappingProxyType({"int8-bfloat16": "bfloat16"})

    def __init__(self, name: str) -> None:
        from transformers import SiglipVisionModel

        super().__init__()
        self.network = pretrained(SiglipVisionModel, name, text=False)
        self.head = next(m for key, m in self.network.named_modules() if key.endswith("head"))

    def example(self, photograph: Rgb) -> tuple[Tensor, ...]:
        rows, columns = photograph.shape[:2]
        middle = photograph[rows // 3 : -rows // 3, columns // 3 : -columns // 3]
        return (batch_of(*(resize(part, (SIDE_PX, SIDE_PX)) for part in (photograph, middle))),)

    def int8_parts(self) -> Sequence[nn.Module]:
        return [part for name, part in self.network.named_modules() if name.endswith("encoder")]

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Each image's vector, and each patch's: the pooling head's, were it the only patch."""
        output = self.network(
            (pixels.float().permute(0, 3, 1, 2) / 127.5 - 1).to(self.network.dtype)
        )
        head, width = self.head, self.head.attention.embed_dim
        weight, bias = head.attention.in_proj_weight[-width:], head.attention.in_proj_bias[-width:]
        alone = head.attention.out_proj(linear(output.last_hidden_state, weight, bias))
        return output.pooler_output, alone + head.mlp(head.layernorm(alone))


class SiglipPatches:
    """A vector for each patch of an image of any size, where `SiglipImages` gives one in all."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        from transformers import SiglipVisionModel

        if checkpoint(name).config.get("model_type") != "siglip":
            raise InputError(f"The model {name} is not a SigLIP, which changeclip is built on.")
        network = runtime.load(SiglipVisionModel, name)
        self._network: Any = network
        self._pooling = next(m for key, m in network.named_modules() if key.endswith("head"))
        self.width: int = network.config.hidden_size
        self.patch_px: int = cast(int, network.config.patch_size)

    @torch.no_grad()
    def maps(self, image: Rgb, depths: int) -> list[Tensor]:
        """Rows × columns × width: after `depths` evenly spaced blocks, and then in phrases' space.

        For that one, each patch goes through the pooling head as if it were the whole image.
        """
        pixels = batch_of(image).to(self._network.device).permute(0, 3, 1, 2) / 127.5 - 1
        output = self._network(
            pixels.to(self._network.dtype), interpolate_pos_encoding=True, output_hidden_states=True
        )
        blocks = len(output.hidden_states) - 1
        states = (output.hidden_states[blocks * (n + 1) // depths][0] for n in range(depths))
        maps = [layer_norm(state.float(), [self.width]) for state in states]
        maps.append(normalize(self._pooling(output.last_hidden_state.transpose(0, 1)).float()))
        shape = [side // self.patch_px for side in image.shape[:2]]
        return [layer.unflatten(0, shape).cpu() for layer in maps]


class SiglipPhrases:
    def __init__(self, name: str, runtime: Runtime) -> None:
        from tokenizers import Tokenizer
        from transformers import SiglipTextModel

        self._network = runtime.load(SiglipTextModel, name)
        folder = checkpoint(name).folder
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        # It reads its answer off the last position, so the padding must be as in training.
        length = self._network.config.max_position_embeddings
        pad = json.loads((folder / "tokenizer_config.json").read_bytes())["pad_token"]
        self._tokenizer.enable_padding(length=length, pad_id=self._tokenizer.token_to_id(pad))
        self._tokenizer.enable_truncation(length)

    @torch.no_grad()
    def embed(self, phrases: Sequence[str]) -> Floats:
        ids = [one.ids for one in self._tokenizer.encode_batch([*map(str.lower, phrases)])]
        output = self._network(torch.tensor(ids, device=self._network.device))
        return normalize(output.pooler_output.float().cpu(), dim=1).numpy()
