"""SigLIP: images and phrases as unit vectors whose cosine says how well they go together."""

import json
from collections.abc import Sequence
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, gelu, interpolate, layer_norm, normalize

from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime, standardised
from streetdiff.models.transformer import Block, Linear
from streetdiff.models.vit import BASE_DEPTH, BASE_HEADS, Vit, Weights, clip_block

SIDE_PX, SIDE_PATCHES = 224, 14
_COLOURS = (127.5,) * 3, (127.5,) * 3
_AT_ONCE = 8
_TILE_SPAN = 1.12
"""A tile's side over its share of the image, so that neighbours overlap."""


class SiglipImages(Vit):
    def __init__(self, name: str, runtime: Runtime) -> None:
        super().__init__(name, runtime, [BASE_DEPTH], eps=1e-6)
        self._head = self._weights.under("vision_model.head")
        projections = (self._head[f"attention.in_proj_{x}"].chunk(3) for x in ("weight", "bias"))
        query, key, self._value = map(Linear, *projections)
        asked = query(self._head["probe"]).view(BASE_HEADS, -1, 1)
        # Heads × width: the pooling head has one query, so the keys' projection folds into it.
        self._probes = (asked * _by_head(key.weight)).sum(dim=1) / asked.shape[1] ** 0.5

    def embed(self, images: Sequence[Rgb]) -> Floats:
        """A row for each image, squeezed into a square."""
        batches = (images[start : start + _AT_ONCE] for start in range(0, len(images), _AT_ONCE))
        return torch.cat([self._pooled(self._states(batch)) for batch in batches]).numpy()

    def patches(self, image: Rgb, grid: tuple[int, int]) -> Tensor:
        """Rows × columns × width, on that grid: a vector for each spot, in the space of phrases.

        Only SigLIP 2's patches mean anything by themselves.
        """
        return _on_grid(self._patches([image])[0], grid)

    def tiled_patches(self, image: Rgb, grid: tuple[int, int]) -> Tensor:
        """The same from about four tiles, each at the size that the network was trained on.

        One larger input costs the same, and misses thin things such as cranes.
        """
        size = np.array(size_of(image) * 2)
        tiles = _tiles(size[0] / size[1])
        crops = [image[t:b, left:r] for left, t, r, b in (tiles * size).round().astype(int)]
        parts = self._patches(crops)
        total, count = torch.zeros(*grid, parts.shape[-1]), torch.zeros(*grid, 1)
        places = (tiles * (grid[::-1] * 2)).round().astype(int).tolist()
        for part, (left, t, r, b) in zip(parts, places, strict=True):
            total[t:b, left:r] += _on_grid(part, (b - t, r - left))
            count[t:b, left:r] += 1
        return total / count

    def _states(self, images: Sequence[Rgb]) -> Tensor:
        (states,) = self._encoded([resize(image, (SIDE_PX, SIDE_PX)) for image in images])
        return self._weights.norm("vision_model.post_layernorm")(states)

    def _pooled(self, states: Tensor) -> Tensor:
        """The pooling head: one learnt query attends to all the patches."""
        means = (self._probes @ states.mT).softmax(dim=2) @ states
        values = torch.einsum("ihw,hvw->ihv", means, _by_head(self._value.weight))
        return self._read_out(values.flatten(1) + self._value.bias)

    def _patches(self, images: Sequence[Rgb]) -> Tensor:
        """What the pooling head would give for each patch, were it the only one."""
        return self._read_out(self._value(self._states(images)))

    def _read_out(self, attended: Tensor) -> Tensor:
        head = self._head
        vectors = head.linear("attention.out_proj")(attended)
        wide = gelu(head.linear("mlp.fc1")(head.norm("layernorm")(vectors)), approximate="tanh")
        return normalize(vectors + head.linear("mlp.fc2")(wide), dim=-1).cpu()

    def _tokens(self, images: Sequence[Rgb]) -> Tensor:
        own = self._weights.under("vision_model.embeddings")
        embed = own.linear("patch_embedding")
        pixels = standardised(images, self._runtime.device, _COLOURS)
        patches = conv2d(pixels, embed.weight, embed.bias, SIDE_PX // SIDE_PATCHES)
        return patches.flatten(2).mT + own["position_embedding.weight"]

    def _block(self, weights: Weights, number: int) -> Block:
        return clip_block(weights.under(f"vision_model.encoder.layers.{number}"), "gelu_tanh")


def _by_head(weight: Tensor) -> Tensor:
    return weight.view(BASE_HEADS, -1, weight.shape[1])


def _on_grid(patches: Tensor, grid: tuple[int, int]) -> Tensor:
    square = patches.view(1, SIDE_PATCHES, SIDE_PATCHES, -1).permute(0, 3, 1, 2)
    stretched: Tensor = interpolate(square, grid, mode="bilinear")
    return stretched[0].permute(1, 2, 0)


def _tiles(aspect: float) -> Floats:
    """The left, top, right and bottom of each, as shares of the image."""

    def along(count: int) -> list[tuple[float, float]]:
        span = min(_TILE_SPAN / count, 1)
        return [(start, start + span) for start in np.linspace(0, 1 - span, count)]

    columns = min(max(round(2 * aspect**0.5), 1), 4)
    rows = round(4 / columns)
    return np.array([(x[0], y[0], x[1], y[1]) for y in along(rows) for x in along(columns)])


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
        pixels = standardised([image], self._network.device, _COLOURS)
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
