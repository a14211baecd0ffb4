"""DINOv2: one feature vector for each 14-pixel patch of an image."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, interpolate

from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Floats, Rgb
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime, imagenet_batch, standardised
from streetdiff.models.transformer import Block, Linear
from streetdiff.models.vit import Vit, Weights

PATCH_PX = 14


class Dinov2(Vit):
    def __init__(self, name: str, runtime: Runtime, depths: Sequence[int] = ()) -> None:
        """`depths` counts the blocks after which to read features. The default is each quarter of
        them, as the detector reads, so that one compiled network serves both."""
        self._config = config = checkpoint(name).config
        if config.get("model_type") != "dinov2":
            raise InputError(f"The model {name} is not a DINOv2, such as facebook/dinov2-small.")
        self.width: int = config["hidden_size"]
        quarters = (config["num_hidden_layers"] * n // 4 for n in range(1, 5))
        super().__init__(name, runtime, tuple(depths or quarters), config["layer_norm_eps"])
        self._places = lru_cache(4)(self._places_for)

    def patches(self, image: Rgb) -> Floats:
        """The deepest features, rows × columns × width. Both sides are multiples of 14."""
        features: Floats = self.at_depths(image)[:, :, -1].numpy()
        return features

    def at_depths(self, image: Rgb) -> Tensor:
        """Rows × columns × depths × width, in float32 on the CPU."""
        return self.on_device([image])[0].cpu()

    def on_device(self, images: Sequence[Rgb]) -> Tensor:
        """As `at_depths`, for a batch of one size, and left on the runtime's device."""
        shape = [side // PATCH_PX for side in images[0].shape[:2]]
        states = torch.stack([state[:, 1:] for state in self._encoded(images)], dim=2)
        return self._weights.norm("layernorm")(states).view(len(images), *shape, -1, self.width)

    def _tokens(self, images: Sequence[Rgb]) -> Tensor:
        embed = self._weights.linear("embeddings.patch_embeddings.projection")
        pixels = standardised(images, self._runtime.device)
        patches = conv2d(pixels, embed.weight, embed.bias, PATCH_PX)
        whole = self._weights["embeddings.cls_token"].expand(len(images), 1, -1)
        return torch.cat([whole, patches.flatten(2).mT], dim=1) + self._places(patches.shape[2:])

    def _places_for(self, shape: Sequence[int]) -> Tensor:
        places = self._weights["embeddings.position_embeddings"]
        square = places[:, 1:].mT.unflatten(2, (math.isqrt(places.shape[1]), -1))
        stretched = interpolate(square, tuple(shape), mode="bicubic")
        return torch.cat([places[:, :1], stretched.flatten(2).mT], dim=1)

    def _block(self, weights: Weights, number: int) -> Block:
        own, gated = weights.under(f"encoder.layer.{number}"), self._config.get("use_swiglu_ffn")
        parts = [own.linear(f"attention.attention.{part}") for part in ("query", "key", "value")]
        widen, narrow = ("weights_in", "weights_out") if gated else ("fc1", "fc2")
        layers = (
            Linear.joined(parts),
            own.linear("attention.output.dense").scaled(own["layer_scale1.lambda1"]),
            own.linear(f"mlp.{widen}"),
            own.linear(f"mlp.{narrow}").scaled(own["layer_scale2.lambda1"]),
        )
        norms, heads = (own.norm("norm1"), own.norm("norm2")), self._config["num_attention_heads"]
        return Block(norms, layers, heads, "swiglu" if gated else "gelu")


class Dinov2Queries:
    def __init__(self, name: str, runtime: Runtime) -> None:
        from transformers import Dinov2Model

        self._runtime = runtime
        network = runtime.load(Dinov2Model, name)
        self.width: int = network.config.hidden_size
        *earlier, last = network.encoder.layer
        parts = dict(last.named_modules())
        # Its name differs between releases of transformers.
        query = parts.get("attention.q_proj") or parts["attention.attention.query"]
        self._network = nn.Sequential(network.embeddings, *earlier, parts["norm1"], query)

    @torch.no_grad()
    def queries(self, image: Rgb) -> Tensor:
        """Rows × columns × width, in float32 on the CPU. Both sides are multiples of 14."""
        rows, columns = (side // PATCH_PX for side in image.shape[:2])
        tokens: Tensor = self._network(imagenet_batch(image, self._runtime))
        return tokens[0, 1:].reshape(rows, columns, self.width).float().cpu()
