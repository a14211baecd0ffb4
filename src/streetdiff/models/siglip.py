"""SigLIP: images and phrases as unit vectors whose cosine says how well they go together."""

from collections.abc import Sequence

import torch
from tokenizers import Tokenizer
from torch.nn.functional import normalize

from streetdiff.imagery.pixels import Floats, Rgb, resize
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime

SIDE_PX = 160
"""It was trained at 224. This names small things as well in 40% of the time; 128 fails."""


class SiglipImages:
    def __init__(self, name: str, runtime: Runtime) -> None:
        from transformers import SiglipVisionModel

        self._runtime = runtime
        self._network = runtime.load(SiglipVisionModel, name)

    @torch.no_grad()
    def embed(self, images: Sequence[Rgb]) -> Floats:
        """A row for each image, squeezed into a square."""
        squares = torch.stack([torch.tensor(resize(image, (SIDE_PX,) * 2)) for image in images])
        batch = (squares.permute(0, 3, 1, 2) / 127.5 - 1).to(
            self._runtime.device, self._runtime.dtype
        )
        output = self._network(batch, interpolate_pos_encoding=True)
        return normalize(output.pooler_output.float().cpu(), dim=1).numpy()


class SiglipPhrases:
    def __init__(self, name: str, runtime: Runtime) -> None:
        from transformers import SiglipTextModel

        self._network = runtime.load(SiglipTextModel, name)
        self._tokenizer = Tokenizer.from_file(str(checkpoint(name).folder / "tokenizer.json"))
        # It reads its answer off the last position, so the padding must be as in training.
        length = self._network.config.max_position_embeddings
        self._tokenizer.enable_padding(length=length, pad_id=self._tokenizer.token_to_id("</s>"))
        self._tokenizer.enable_truncation(length)

    @torch.no_grad()
    def embed(self, phrases: Sequence[str]) -> Floats:
        ids = [encoding.ids for encoding in self._tokenizer.encode_batch(list(phrases))]
        output = self._network(torch.tensor(ids, device=self._network.device))
        return normalize(output.pooler_output.float().cpu(), dim=1).numpy()
