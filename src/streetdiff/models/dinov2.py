"""DINOv2: one feature vector for each 14-pixel patch of an image."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Floats, Rgb, resize
from streetdiff.models.graphs import Graph, batch_of, runnable
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime, imagenet_batch, pretrained, standardised

PATCH_PX = 14


class Dinov2:
    def __init__(self, name: str, runtime: Runtime, depths: Sequence[int] = ()) -> None:
        """`depths` counts the blocks after which to read features. The default is each quarter of
        them, as the detector reads, so that one compiled network serves both."""
        config = checkpoint(name).config
        if config.get("model_type") != "dinov2":
            raise InputError(f"The model {name} is not a DINOv2, such as facebook/dinov2-small.")
        self.width: int = config["hidden_size"]
        quarters = (config["num_hidden_layers"] * n // 4 for n in range(1, 5))
        self._graph = _Dinov2, name, runtime, tuple(depths or quarters)

    def patches(self, image: Rgb) -> Floats:
        """The deepest features, rows × columns × width. Both sides are multiples of 14."""
        features: Floats = self.at_depths(image)[:, :, -1].numpy()
        return features

    def at_depths(self, image: Rgb) -> Tensor:
        """Rows × columns × depths × width, in float32 on the CPU."""
        return self.on_device([image])[0].cpu()

    def on_device(self, images: Sequence[Rgb]) -> Tensor:
        """As `at_depths`, for a batch of one size, and left on the runtime's device."""
        rows, columns = (side // PATCH_PX for side in images[0].shape[:2])
        (tokens,) = runnable(*self._graph)(batch_of(*images))
        return tokens[:, 1:].reshape(len(images), rows, columns, -1, self.width).float()


class _Dinov2(Graph):
    shapes = ((-1, -1, -1, 3),)

    def __init__(self, name: str, depths: Sequence[int]) -> None:
        from transformers import Dinov2Model

        super().__init__()
        network = pretrained(Dinov2Model, name)
        self.embed, self.norm = network.embeddings, network.layernorm
        self.layers = network.encoder.layer[: max(depths)]
        self.depths = depths

    def example(self, photograph: Rgb) -> tuple[Tensor, ...]:
        return (batch_of(resize(photograph, (24 * PATCH_PX, 18 * PATCH_PX))),)

    def int8_parts(self) -> Sequence[nn.Module]:
        return (self.layers,)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        tokens, kept = self.embed(standardised(pixels, self.norm.weight.dtype)), []
        for depth, layer in enumerate(self.layers, start=1):
            tokens = layer(tokens)
            if depth in self.depths:
                kept.append(self.norm(tokens))
        return (torch.stack(kept, dim=2),)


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
