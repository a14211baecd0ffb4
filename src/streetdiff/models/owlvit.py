"""OWL-ViT: boxes in an image, each with a vector that can be scored against any phrase."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, elu, gelu, normalize

from streetdiff.errors import InputError
from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime, standardised
from streetdiff.models.transformer import Block
from streetdiff.models.vit import BASE_DEPTH, Vit, Weights, clip_block

PATCH_PX, SIDE_PATCHES = 32, 24
_TILE_ASPECT, _MOST_TILES = 2, 4
_COLOURS = (122.77, 116.75, 104.09), (68.5, 66.63, 70.32)
_VISION = "owlvit.vision_model"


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


class OwlVit(Vit):
    def __init__(self, name: str, runtime: Runtime) -> None:
        config = checkpoint(name).config
        patch_px = config.get("vision_config", {}).get("patch_size", PATCH_PX)
        if (config.get("model_type"), patch_px) != ("owlvit", PATCH_PX):
            raise InputError(
                f"--movers {name}: give a copy of google/owlvit-base-patch32, or leave it out."
            )
        super().__init__(name, runtime, [BASE_DEPTH], eps=1e-5)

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
        (states,) = self._encoded([resize(image, tuple(patches * PATCH_PX))])
        weights = self._weights
        tokens = weights.norm(f"{_VISION}.post_layernorm")(states[0])
        tokens = weights.norm("layer_norm")(tokens[1:] * tokens[:1])
        first, second, last = (weights.linear(f"box_head.dense{n}") for n in range(3))
        centred = (last(gelu(second(gelu(first(tokens))))).cpu() + _box_bias(*patches)).sigmoid()
        centres, sides = (centred * SIDE_PATCHES / torch.tensor(patches).repeat(2)).split(2, dim=1)
        corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=1).clamp(0, 1)
        vectors, shift, scale = (
            weights.linear(f"class_head.{part}")(tokens).cpu()
            for part in ("dense0", "logit_shift", "logit_scale")
        )
        return corners.numpy(), normalize(vectors).numpy(), shift.numpy(), elu(scale).numpy() + 1

    def _tokens(self, images: Sequence[Rgb]) -> Tensor:
        own = self._weights.under(f"{_VISION}.embeddings")
        pixels = standardised(images, self._runtime.device, _COLOURS)
        patches = conv2d(pixels, own["patch_embedding.weight"], stride=PATCH_PX).permute(0, 2, 3, 1)
        places, (_, rows, columns, _) = own["position_embedding.weight"], patches.shape
        patches += places[1:].view(SIDE_PATCHES, SIDE_PATCHES, -1)[:rows, :columns]
        whole = (own["class_embedding"] + places[0]).expand(len(images), 1, -1)
        tokens = torch.cat([whole, patches.flatten(1, 2)], dim=1)
        return self._weights.norm(f"{_VISION}.pre_layernorm")(tokens)

    def _block(self, weights: Weights, number: int) -> Block:
        return clip_block(weights.under(f"{_VISION}.encoder.layers.{number}"), "quick_gelu")


def _box_bias(columns: int, rows: int) -> Tensor:
    """Each patch's box before the network has its say: one patch in size, at its lower right."""
    corners = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).flip(1) + 1
    shares = torch.cat([corners, torch.ones_like(corners)], dim=1) / SIDE_PATCHES
    return ((shares + 1e-4) / (1 - shares + 1e-4)).log()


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
