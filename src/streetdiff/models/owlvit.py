"""OWL-ViT: boxes in an image, each with a vector that can be scored against any phrase."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import elu, normalize

from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of
from streetdiff.models.graphs import Graph, batch_of, runnable
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime, pretrained

PATCH_PX, SIDE_PATCHES = 32, 24
_TILE_ASPECT, _MOST_TILES = 2, 4
_MEAN, _SD = (122.77, 116.75, 104.09), (68.5, 66.63, 70.32)


@dataclass(frozen=True)
class Boxes:
    """One row for each of an image's patches, most of which hold nothing."""

    corners: Floats
    """Left, top, right and bottom, as shares of the image's width and height."""
    vectors: Floats
    """Of unit length."""
    shift: Floats
    scale: Floats

    def logits(self, phrases: Floats) -> Floats:
        """Boxes × phrases: the log-odds that the box holds what the phrase describes."""
        return (self.vectors @ phrases.T + self.shift) * self.scale


class OwlVit:
    def __init__(self, name: str, runtime: Runtime) -> None:
        config = checkpoint(name).config
        patch_px = config.get("vision_config", {}).get("patch_size", PATCH_PX)
        if (config.get("model_type"), patch_px) != ("owlvit", PATCH_PX):
            raise InputError(
                f"--movers {name}: give a copy of google/owlvit-base-patch32, or leave it out."
            )
        self._name, self._runtime = name, runtime

    def boxes(self, image: Rgb) -> Boxes:
        """A strip, such as a slice of a panorama, is seen in overlapping tiles."""
        width, height = size_of(image)
        count = min(max(round(width / height / _TILE_ASPECT), 1), _MOST_TILES)
        span = min(round(1.15 * width / count), width)
        lefts = np.linspace(0, width - span, count).round().astype(int)
        tiles = [self._in_tile(image[:, left : left + span]) for left in lefts]
        for left, (corners, *_) in zip(lefts, tiles, strict=True):
            corners[:, ::2] = (corners[:, ::2] * span + left) / width
        return Boxes(*map(np.concatenate, zip(*tiles, strict=True)))

    def _in_tile(self, image: Rgb) -> tuple[Floats, Floats, Floats, Floats]:
        """The network was trained on images padded to a square. Here the padding is left out."""
        size = np.array(size_of(image))
        patches = np.maximum(size / size.max() * SIDE_PATCHES, 1).round().astype(int)
        pixels = batch_of(resize(image, tuple(patches * PATCH_PX)))
        outputs = runnable(_OwlVit, self._name, self._runtime)(pixels)
        centred, vectors, shift, scale = (output[0].float().cpu() for output in outputs)
        centres, sides = (centred * SIDE_PATCHES / torch.tensor(patches).repeat(2)).split(2, dim=1)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=1).clamp(0, 1)
        return corners.numpy(), normalize(vectors).numpy(), shift.numpy(), elu(scale).numpy() + 1


class _OwlVit(Graph):
    shapes = ((1, -1, -1, 3),)

    def __init__(self, name: str) -> None:
        from transformers import OwlViTForObjectDetection

        super().__init__()
        network = pretrained(OwlViTForObjectDetection, name, text=False)
        self.vision, self.norm = network.owlvit.vision_model, network.layer_norm
        self.box_head, self.class_head = network.box_head, network.class_head
        self.box_bias: Tensor
        self.register_buffer("box_bias", network.compute_box_bias(SIDE_PATCHES, SIDE_PATCHES))

    def example(self, photograph: Rgb) -> tuple[Tensor, ...]:
        return (batch_of(resize(photograph, (16 * PATCH_PX, 12 * PATCH_PX))),)

    def int8_parts(self) -> Sequence[nn.Module]:
        return (self.vision.encoder,)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        embed = self.vision.embeddings
        mean, sd = (torch.tensor(each, device=pixels.device) for each in (_MEAN, _SD))
        standardised = ((pixels.float() - mean) / sd).permute(0, 3, 1, 2).to(self.norm.weight.dtype)
        patches = embed.patch_embedding(standardised)

        def of_patches(square: Tensor) -> Tensor:
            grid = square.view(SIDE_PATCHES, SIDE_PATCHES, -1)
            return grid[: patches.shape[2], : patches.shape[3]].flatten(0, 1)

        places = embed.position_embedding.weight
        whole = (embed.class_embedding + places[0])[None, None]
        tokens = torch.cat(
            [whole, patches.flatten(2).transpose(1, 2) + of_patches(places[1:])], dim=1
        )
        tokens = self.vision.encoder(self.vision.pre_layernorm(tokens))[0]
        tokens = self.vision.post_layernorm(tokens)
        tokens = self.norm(tokens[:, 1:] * tokens[:, :1])
        head = self.class_head
        centred = (self.box_head(tokens) + of_patches(self.box_bias)).sigmoid()
        return centred, head.dense0(tokens), head.logit_shift(tokens), head.logit_scale(tokens)


class OwlVitPhrases:
    def __init__(self, name: str, runtime: Runtime) -> None:
        from transformers import AutoTokenizer, OwlViTForObjectDetection

        self._network = runtime.load(OwlViTForObjectDetection, name).owlvit
        self._tokenizer = AutoTokenizer.from_pretrained(checkpoint(name).folder)

    @torch.no_grad()
    def embed(self, phrases: Sequence[str]) -> Floats:
        """A unit vector for each phrase."""
        tokens = self._tokenizer(list(phrases), padding=True, truncation=True, return_tensors="pt")
        read = self._network.text_model(**tokens.to(self._network.device)).pooler_output
        return normalize(self._network.text_projection(read).float().cpu()).numpy()
