"""DINOv2: one feature vector for each 14-pixel patch of an image."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from transformers import Dinov2Model

from streetdiff.imagery.pixels import Floats, Rgb
from streetdiff.models.compiler import can_compile, compiled
from streetdiff.models.runtime import Runtime, imagenet_batch

PATCH_PX = 14


class Dinov2:
    def __init__(self, name: str, runtime: Runtime, depths: Sequence[int] = ()) -> None:
        """`depths` counts the blocks after which to read features. The default is the last."""
        compiling = can_compile(runtime)
        self._runtime = replace(runtime, dtype=torch.float32) if compiling else runtime
        network = self._runtime.load(Dinov2Model, name)
        self.width: int = network.config.hidden_size
        self._embed = network.embeddings
        blocks = _Blocks(network, depths or [network.config.num_hidden_layers]).eval()
        self._blocks: Callable[[torch.Tensor], torch.Tensor] = blocks
        if compiling:
            example = torch.zeros(1, 5, self.width)
            self._blocks = compiled(blocks, example, (1, -1, self.width), runtime)

    def patches(self, image: Rgb) -> Floats:
        """The deepest features, rows × columns × width. Both sides are multiples of 14."""
        features: Floats = self.at_depths(image)[:, :, -1].numpy()
        return features

    @torch.no_grad()
    def at_depths(self, image: Rgb) -> torch.Tensor:
        """Rows × columns × depths × width, in float32 on the CPU."""
        rows, columns = (side // PATCH_PX for side in image.shape[:2])
        tokens = self._blocks(self._embed(imagenet_batch(image, self._runtime)))
        return tokens[0, 1:].reshape(rows, columns, -1, self.width).float().cpu()


class _Blocks(torch.nn.Module):
    """All of the network that does not depend on the image's shape."""

    def __init__(self, network: Dinov2Model, depths: Sequence[int]) -> None:
        super().__init__()
        self.layers = network.encoder.layer
        self.norm = network.layernorm
        self.depths = depths

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        kept = []
        for depth, layer in enumerate(self.layers, start=1):
            tokens = layer(tokens)
            if depth in self.depths:
                kept.append(self.norm(tokens))
        return torch.stack(kept, dim=2)


class Dinov2Queries:
    def __init__(self, name: str, runtime: Runtime) -> None:
        self._runtime = runtime
        network = runtime.load(Dinov2Model, name)
        self.width: int = network.config.hidden_size
        *earlier, last = network.encoder.layer
        parts = dict(last.named_modules())
        # Its name differs between releases of transformers.
        query = parts.get("attention.q_proj") or parts["attention.attention.query"]
        self._network = torch.nn.Sequential(network.embeddings, *earlier, parts["norm1"], query)

    @torch.no_grad()
    def queries(self, image: Rgb) -> torch.Tensor:
        """Rows × columns × width, in float32 on the CPU. Both sides are multiples of 14."""
        rows, columns = (side // PATCH_PX for side in image.shape[:2])
        tokens: torch.Tensor = self._network(imagenet_batch(image, self._runtime))
        return tokens[0, 1:].reshape(rows, columns, self.width).float().cpu()
