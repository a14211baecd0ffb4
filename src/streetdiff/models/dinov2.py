"""DINOv2: one feature vector for each 14-pixel patch of an image."""

from collections.abc import Sequence

import torch
from transformers import Dinov2Model

from streetdiff.imagery.pixels import Floats, Rgb
from streetdiff.models.runtime import Runtime
from streetdiff.models.tensors import imagenet_batch

PATCH_PX = 14


class Dinov2:
    def __init__(self, name: str, runtime: Runtime) -> None:
        self._runtime = runtime
        self.network = runtime.load(Dinov2Model, name)

    def patches(self, image: Rgb) -> Floats:
        """The last block's features, rows × columns × width. Both sides are multiples of 14."""
        features: Floats = self.blocks(image, [-1])[:, :, 0].numpy()
        return features

    @torch.no_grad()
    def blocks(self, image: Rgb, depths: Sequence[int]) -> torch.Tensor:
        """Features after each of `depths` blocks: rows × columns × depths × width, on the CPU."""
        rows, columns = (side // PATCH_PX for side in image.shape[:2])
        batch = imagenet_batch(image, self._runtime)
        states = self.network(batch, output_hidden_states=True).hidden_states
        tokens = torch.stack([states[depth][0, 1:] for depth in depths], dim=1)
        features: torch.Tensor = self.network.layernorm(tokens)
        return features.unflatten(0, (rows, columns)).float().cpu()
