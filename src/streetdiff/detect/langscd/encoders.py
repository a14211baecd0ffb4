"""The frozen half of a model: photographs to feature maps, and captions to tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from streetdiff.detect import kinds
from streetdiff.detect.langscd import backbones, changeclip
from streetdiff.detect.langscd.config import Backbone
from streetdiff.imagery.pixels import Rgb, resize, size_of
from streetdiff.models.bert import Bert
from streetdiff.models.convnet import ConvNet
from streetdiff.models.dinov2 import PATCH_PX, Dinov2, Dinov2Queries
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime
from streetdiff.models.siglip import SiglipPatches, SiglipPhrases

BACKGROUND = "an ordinary street"
"""What ChangeCLIP-style patches are scored against, beside the caption."""


@dataclass(frozen=True)
class ImageEncoder:
    encode: Callable[[Rgb], Sequence[Tensor]]
    """Maps of rows × columns × channels, the deepest and coarsest last."""
    channels: Sequence[int]
    cell_px: int
    """The side of one cell of the last map. An image's sides must be multiples of it."""


@dataclass(frozen=True)
class TextEncoder:
    tokens: Callable[[str], Tensor]
    """Tokens × width."""
    width: int


def image_encoder(backbone: Backbone, name: str, device: str) -> ImageEncoder:
    make = {
        "correlation": _depths_and_colours,
        "rscd": _queries,
        "c3po": _stages,
        "changeclip": _aligned_with_words,
    }[backbone]
    return Runtime.choose(device).shared(make, name)


def text_encoder(name: str, device: str) -> TextEncoder:
    make = _prompts if checkpoint(name).config.get("model_type") == "siglip" else _words
    return Runtime.choose(device).shared(make, name)


def _depths_and_colours(name: str, runtime: Runtime) -> ImageEncoder:
    network = Dinov2(name, runtime, backbones.DEPTHS)

    def encode(image: Rgb) -> list[Tensor]:
        width, height = (side // PATCH_PX * backbones.PIXELS_PER_PATCH for side in size_of(image))
        colours = torch.from_numpy(resize(image, (width, height))).float()
        standardised = (colours - colours.mean(dim=(0, 1))) / (colours.std() + 1)
        return [standardised, *network.at_depths(image).unbind(dim=2)]

    return ImageEncoder(encode, [3, *[network.width] * len(backbones.DEPTHS)], PATCH_PX)


def _queries(name: str, runtime: Runtime) -> ImageEncoder:
    network = Dinov2Queries(name, runtime)
    return ImageEncoder(
        lambda image: [normalize(network.queries(image), dim=2)], [network.width], PATCH_PX
    )


def _stages(name: str, runtime: Runtime) -> ImageEncoder:
    network = ConvNet(name, runtime)
    return ImageEncoder(network.stages, network.channels, network.stride)


def _aligned_with_words(name: str, runtime: Runtime) -> ImageEncoder:
    network, depths = SiglipPatches(name, runtime), changeclip.DEPTHS
    channels = [network.width] * (depths + 1)
    return ImageEncoder(lambda image: network.maps(image, depths), channels, network.patch_px)


def _words(name: str, runtime: Runtime) -> TextEncoder:
    network = Bert(name, runtime)
    return TextEncoder(network.tokens, network.width)


def _prompts(name: str, runtime: Runtime) -> TextEncoder:
    network = runtime.shared(SiglipPhrases, name)
    background = torch.from_numpy(network.embed([kinds.caption(BACKGROUND)]))

    def tokens(caption: str) -> Tensor:
        prompt = kinds.caption(caption.lower() or "something that has changed")
        return torch.cat([background, torch.from_numpy(network.embed([prompt]))])

    return TextEncoder(tokens, background.shape[1])
