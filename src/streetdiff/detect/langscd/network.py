"""A trainable model as a whole: its frozen encoders, its network, and the marks that it gives.

Trained models depend on every number here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from cachetools import LRUCache
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, normalize

from streetdiff.detect import kinds
from streetdiff.detect.detection import UNSORTED, Labels, MaskClass, Side
from streetdiff.detect.langscd.backbones import SIGLIP_DEPTHS, C3po, ChangeClip, Rscd
from streetdiff.detect.langscd.config import CONFIG, WEIGHTS, Backbone, Config, Design, read_config
from streetdiff.detect.langscd.correlation import (
    DEPTHS,
    PIXELS_PER_PATCH,
    REACHES,
    Correlation,
    FirstCorrelation,
    searched,
    with_matches,
)
from streetdiff.detect.mask_models import Marker, Marks
from streetdiff.detect.masks import enlarged
from streetdiff.detect.settings import UNTRAINED, DetectorSettings
from streetdiff.engine.files import write_bytes, write_json
from streetdiff.engine.stage import file_digest
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of
from streetdiff.models.dinov2 import PATCH_PX, Dinov2, Dinov2Queries
from streetdiff.models.encoders import Bert, ConvNet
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
    network = Dinov2(name, runtime, DEPTHS)

    def encode(image: Rgb) -> list[Tensor]:
        width, height = (side // PATCH_PX * PIXELS_PER_PATCH for side in size_of(image))
        colours = torch.from_numpy(resize(image, (width, height))).float()
        standardised = (colours - colours.mean(dim=(0, 1))) / (colours.std() + 1)
        return [standardised, *network.at_depths(image).unbind(dim=2)]

    return ImageEncoder(encode, [3, *[network.width] * len(DEPTHS)], PATCH_PX)


def _queries(name: str, runtime: Runtime) -> ImageEncoder:
    network = Dinov2Queries(name, runtime)
    return ImageEncoder(
        lambda image: [normalize(network.queries(image), dim=2)], [network.width], PATCH_PX
    )


def _stages(name: str, runtime: Runtime) -> ImageEncoder:
    network = ConvNet(name, runtime)
    return ImageEncoder(network.stages, network.channels, network.stride)


def _aligned_with_words(name: str, runtime: Runtime) -> ImageEncoder:
    network, depths = SiglipPatches(name, runtime), SIGLIP_DEPTHS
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


_LIKENESS_SIDES_PX = 224, 448
"""The least and the most. Between them, photographs are as large as the model sees them."""
_SMOOTHING_PATCHES = 1.0


def likeness(first: Picture, second: Picture, design: Design, device: str) -> Floats:
    """How well each pixel of the second photograph is found in the first, whatever the backbone.

    It is the best cosine of DINOv2's patches nearby, in whichever direction that is lower. A
    network that has seen change in every pair learns what change looks like more than how to
    compare, and marks much of any pair. This holds it to the parts that really differ.
    """
    encoder = image_encoder("correlation", DetectorSettings.features, device)
    photographs = first.load(), second.load()
    seen = replace(
        design, side_px=int(np.clip(design.side_px, *_LIKENESS_SIDES_PX)), keep_aspect=True
    )
    size = seen.working_size(size_of(photographs[1]), encoder.cell_px)
    deepest = (encoder.encode(resize(one, size))[-1:] for one in photographs)
    lower = np.minimum(*(found[..., len(REACHES) - 1].numpy() for found in searched(*deepest)))
    smooth = cv2.GaussianBlur(lower, (0, 0), _SMOOTHING_PATCHES)
    return np.asarray(cv2.resize(smooth, size_of(photographs[1])), np.float32)


BACKBONES = {"correlation": FirstCorrelation, "rscd": Rscd, "c3po": C3po}
"""Each is built from (channels, width, classes), and turns two lists of maps into logits."""
ALARM_CELLS = 3
"""The side of the square over which the odds of change are averaged, to judge a whole pair."""


class Network(nn.Module):
    def __init__(self, design: Design, device: str, seed: int = 0) -> None:
        """Untrained. It loads the frozen encoders, to learn their widths."""
        super().__init__()
        self.design = design
        self.runtime = Runtime.choose(device)
        channels = image_encoder(design.backbone, design.encoder, device).channels
        language = design.language
        text_width = text_encoder(language.text_model, device).width if language else 0
        torch.manual_seed(seed)  # Only now: loading an encoder may draw random numbers.
        self.backbone = _backbone(design, channels)
        self.enhancer: nn.Module | None = None
        if language and not isinstance(self.backbone, ChangeClip):
            from streetdiff.detect.langscd.enhancer import Enhancer  # It takes a second to import.

            self.enhancer = Enhancer(language, channels[-1], text_width)
        self.to(self.runtime.device)

    def forward(
        self,
        before: Sequence[Tensor],
        after: Sequence[Tensor],
        captions: Sequence[Tensor],
        shape: Sequence[int],
    ) -> Tensor:
        """Logits of batch × classes × `shape`, from maps of batch × rows × columns × channels."""
        device, dtype = self.runtime.device, self.runtime.dtype
        old, new = ([m.to(device, dtype).permute(0, 3, 1, 2) for m in ms] for ms in (before, after))
        texts = [text.to(device, dtype) for text in captions]
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            logits = self._logits(old, new, texts)
        enlarged: Tensor = interpolate(logits.float().contiguous(), tuple(shape), mode="bilinear")
        return enlarged

    def _logits(self, old: list[Tensor], new: list[Tensor], texts: list[Tensor]) -> Any:
        if isinstance(self.backbone, ChangeClip):
            return self.backbone(old, new, texts)
        enhanced = self.enhancer(new[-1], texts) if self.enhancer else new[-1]
        if isinstance(self.backbone, Correlation):
            return self.backbone(old, new, enhanced - new[-1])
        return self.backbone(old, [*new[:-1], enhanced])

    def save(self, folder: Path, **decisions: Any) -> None:
        """`decisions` are the fields of Config that turn logits into marks."""
        weights = {name: value.contiguous() for name, value in self.state_dict().items()}
        write_bytes(folder / WEIGHTS, save(weights))
        digest = file_digest(folder / WEIGHTS)
        write_json(folder / CONFIG, Config(design=self.design, weights_sha256=digest, **decisions))

    def load(self, folder: Path) -> None:
        try:
            self.load_state_dict(load_file(folder / WEIGHTS))
        except (SafetensorError, RuntimeError):
            raise InputError(
                f"{folder / WEIGHTS} does not fit the design in {CONFIG}. Restore that file."
            ) from None


def _backbone(design: Design, channels: Sequence[int]) -> nn.Module:
    sizes = channels, design.width, design.classes
    if design.backbone == "changeclip":
        return ChangeClip(*sizes, design.language)
    if design.searches:
        return Correlation(*sizes, reads=design.language is not None)
    return BACKBONES[design.backbone](*sizes)


def marker_for(model: str, device: str, segmenter: str = DetectorSettings.segmenter) -> Marker:
    """The model in that folder, loaded once, or the untrained backbone on SAM2 `segmenter`."""
    if model == UNTRAINED:
        from streetdiff.detect.langscd.gescf import Gescf

        return Gescf(segmenter, device)
    return trained_in(Path(model), device)


def trained_in(folder: Path, device: str) -> "Trained":
    return _loaded(folder, read_config(folder), device)


@cache
def _loaded(folder: Path, config: Config, device: str) -> "Trained":
    """Keyed by the configuration too, so that a folder trained again is loaded again."""
    with torch.random.fork_rng(devices=[]):
        network = Network(config.design, device)
    network.load(folder)
    return Trained(network.eval(), config, device)


class Trained:
    def __init__(self, network: Network, config: Config, device: str) -> None:
        self._network, self._config, self._device = network, config, device
        self._encoder = image_encoder(config.design.backbone, config.design.encoder, device)
        self._latest: LRUCache[object, Tensor] = LRUCache(2)

    def marks(self, before: Picture, after: Picture, caption: str = "") -> dict[Side, Marks]:
        """On the photographs that its training masks were drawn on."""
        return {side: self.marks_on(side, before, after, caption) for side in self._config.sides}

    def marks_on(self, side: Side, before: Picture, after: Picture, caption: str = "") -> Marks:
        """The network marks the second photograph that it is shown."""
        other, own = (before, after) if side == "after" else (after, before)
        config, logits = self._config, self._logits(other, own, caption)
        size = size_of(own.load())
        alarmed = peak_probability(logits, self._encoder.cell_px) >= config.alarm
        labels, probs = (
            decided(logits, config.threshold),
            (1 - logits.softmax(dim=0)[0]).cpu().numpy(),
        )
        _, pieces = cv2.connectedComponents(labels)
        sure = np.isin(pieces, pieces[probs >= config.piece_alarm])
        labels, probs = enlarged(labels * (sure & alarmed), size), cv2.resize(probs, size)
        if config.most_alike is not None:
            differs = likeness(other, own, config.design, self._device) <= config.most_alike
            labels, probs = labels * (differs | (labels == MaskClass.NOT_IN_VIEW)), probs * differs
        return Marks(labels > 0 if config.design.classes == 2 else labels, np.asarray(probs, "f4"))

    @torch.no_grad()
    def _logits(self, first: Picture, second: Picture, caption: str) -> Tensor:
        key = first.digest, second.digest, caption, Runtime.choose(self._device)
        if (known := self._latest.get(key)) is not None:
            return known
        design, photographs = self._config.design, (first.load(), second.load())
        size = design.working_size(size_of(photographs[1]), self._encoder.cell_px)
        old, new = (list(self._encoder.encode(resize(one, size))) for one in photographs)
        if design.searches:
            old, new = with_matches(old, new, searched(old[1:], new[1:]))
        captions = []
        if design.language:
            captions = [text_encoder(design.language.text_model, self._device).tokens(caption)]
        batches = ([layer[None] for layer in maps] for maps in (old, new))
        logits: Tensor = self._network(*batches, captions, size[::-1])[0]
        self._latest[key] = logits
        return logits


def peak_probability(logits: Tensor, cell_px: int) -> float:
    """Of change, in the likeliest square of ALARM_CELLS. `logits` is classes × rows × columns."""
    odds = logits[1:].logsumexp(dim=0) - logits[0]
    window = [min(ALARM_CELLS * cell_px, side) for side in odds.shape]
    return float(avg_pool2d(odds[None], window, cell_px // 2).max().sigmoid())


def decided(logits: torch.Tensor, threshold: float) -> Labels:
    """Labels from classes × rows × columns."""
    if len(logits) == 2:
        labels = ((logits[1] - logits[0]).sigmoid() > threshold) * UNSORTED
    else:
        labels = logits.argmax(dim=0)
    return labels.cpu().numpy().astype(np.uint8)
