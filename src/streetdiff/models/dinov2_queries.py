"""The queries of DINOv2's last block, which are RSCD's features."""

import torch
from transformers import Dinov2Model

from streetdiff.imagery.pixels import Rgb
from streetdiff.models.dinov2 import PATCH_PX
from streetdiff.models.runtime import Runtime
from streetdiff.models.tensors import imagenet_batch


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
