"""SigLIP: images and phrases as unit vectors whose cosine says how well they go together."""

from collections.abc import Sequence
from types import MappingProxyType
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, normalize

from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Floats, Rgb, resize
from streetdiff.models.graphs import Graph, batch_of, runnable
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime, pretrained

SIDE_PX = 160
"""It was trained at 224. This names small things as well in 40% of the time; 128 fails."""
_AT_ONCE = 8


class SiglipImages:
    def __init__(self, name: str, runtime: Runtime) -> None:
        self._name, self._runtime = name, runtime

    def embed(self, images: Sequence[Rgb]) -> Floats:
        """A row for each image, squeezed into a square."""
        network = runnable(_Siglip, self._name, self._runtime)
        squares = [resize(image, (SIDE_PX, SIDE_PX)) for image in images]
        batches = (squares[start : start + _AT_ONCE] for start in range(0, len(squares), _AT_ONCE))
        vectors = torch.cat([network(batch_of(*batch))[0] for batch in batches])
        return normalize(vectors.float().cpu(), dim=1).numpy()


class _Siglip(Graph):
    shapes = ((-1, SIDE_PX, SIDE_PX, 3),)
    # In int8 its cosine with float32 falls as low as 0.97, so bfloat16 comes first.
    compiled_as = MappingProxyType({"int8-bfloat16": "bfloat16"})

    def __init__(self, name: str) -> None:
        from transformers import SiglipVisionModel

        super().__init__()
        self.network = pretrained(SiglipVisionModel, name)

    def example(self, photograph: Rgb) -> tuple[Tensor, ...]:
        rows, columns = photograph.shape[:2]
        middle = photograph[rows // 3 : -rows // 3, columns // 3 : -columns // 3]
        return (batch_of(*(resize(part, (SIDE_PX, SIDE_PX)) for part in (photograph, middle))),)

    def int8_parts(self) -> Sequence[nn.Module]:
        return [part for name, part in self.network.named_modules() if name.endswith("encoder")]

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        batch = (pixels.float().permute(0, 3, 1, 2) / 127.5 - 1).to(self.network.dtype)
        return (self.network(batch, interpolate_pos_encoding=True).pooler_output,)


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
