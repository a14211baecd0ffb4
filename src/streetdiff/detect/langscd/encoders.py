"""The frozen half of a model: photographs to feature maps, and captions to tokens."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from streetdiff.detect.langscd import backbones
from streetdiff.detect.langscd.config import Backbone
from streetdiff.imagery.pixels import Rgb, resize, size_of
from streetdiff.models.bert import Bert
from streetdiff.models.convnet import ConvNet
from streetdiff.models.dinov2 import PATCH_PX, Dinov2, Dinov2Queries
from streetdiff.models.runtime import Runtime


@dataclass(frozen=True)
class ImageEncoder:
    encode: Callable[[Rgb], Sequence[Tensor]]
    """Maps of rows × columns × channels, the deepest and coarsest last."""
    channels: Sequence[int]
    cell_px: int
    """The side of one cell of the last map. An image's sides must be multiples of it."""


def image_encoder(backbone: Backbone, name: str, device: str) -> ImageEncoder:
    make = {"correlation": _depths_and_colours, "rscd": _queries, "c3po": _stages}[backbone]
    return Runtime.choose(device).shared(make, name)


def text_encoder(name: str, device: str) -> Bert:
    return Runtime.choose(device).shared(Bert, name)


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
