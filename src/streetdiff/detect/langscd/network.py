"""The trained half of a model: any backbone, with or without the enhancer before it."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn
from torch.nn.functional import interpolate

from streetdiff.detect.detection import UNSORTED, Labels
from streetdiff.detect.langscd.backbones import C3po, Correlation, Rscd
from streetdiff.detect.langscd.config import CONFIG, WEIGHTS, Config, Design, read_config
from streetdiff.detect.langscd.encoders import image_encoder, text_encoder
from streetdiff.detect.mask_models import Marker
from streetdiff.detect.masks import enlarged
from streetdiff.detect.settings import UNTRAINED, DetectorSettings
from streetdiff.engine.files import write_bytes, write_json
from streetdiff.engine.stage import file_digest
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask, resize, size_of
from streetdiff.models.runtime import Runtime

BACKBONES = {"correlation": Correlation, "rscd": Rscd, "c3po": C3po}
"""Each is built from (channels, width, classes), and turns two lists of maps into logits."""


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
        self.backbone: nn.Module = BACKBONES[design.backbone](
            channels, design.width, design.classes
        )
        self.enhancer: nn.Module | None = None
        if language:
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
        with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
            if self.enhancer:
                new[-1] = self.enhancer(new[-1], [text.to(device, dtype) for text in captions])
            logits = self.backbone(old, new)
        enlarged: Tensor = interpolate(logits.float().contiguous(), tuple(shape), mode="bilinear")
        return enlarged

    def save(self, folder: Path, threshold: float) -> None:
        weights = {name: value.contiguous() for name, value in self.state_dict().items()}
        write_bytes(folder / WEIGHTS, save(weights))
        digest = file_digest(folder / WEIGHTS)
        config = Config(design=self.design, threshold=threshold, weights_sha256=digest)
        write_json(folder / CONFIG, config)

    def load(self, folder: Path) -> None:
        try:
            self.load_state_dict(load_file(folder / WEIGHTS))
        except (SafetensorError, RuntimeError):
            raise InputError(
                f"{folder / WEIGHTS} does not fit the design in {CONFIG}. Restore that file."
            ) from None


def marker_for(model: str, device: str, segmenter: str = DetectorSettings.segmenter) -> Marker:
    """The model in that folder, loaded once, or the untrained backbone on SAM2 `segmenter`."""
    if model == UNTRAINED:
        from streetdiff.detect.langscd.gescf import Gescf

        return Gescf(segmenter, device)
    return _loaded(Path(model), read_config(Path(model)), device)


@cache
def _loaded(folder: Path, config: Config, device: str) -> Marker:
    """Keyed by the configuration too, so that a folder trained again is loaded again."""
    with torch.random.fork_rng(devices=[]):
        network = Network(config.design, device)
    network.load(folder)
    return Trained(network.eval(), config.threshold, device)


class Trained:
    def __init__(self, network: Network, threshold: float, device: str) -> None:
        self._network, self._threshold, self._device = network, threshold, device

    @torch.no_grad()
    def mark(self, before: Picture, after: Picture, caption: str = "") -> Mask | Labels:
        design = self._network.design
        encoder = image_encoder(design.backbone, design.encoder, self._device)
        photographs = before.load(), after.load()
        size = design.working_size(size_of(photographs[1]), encoder.cell_px)
        old, new = ([m[None] for m in encoder.encode(resize(one, size))] for one in photographs)
        captions = []
        if design.language:
            captions = [text_encoder(design.language.text_model, self._device).tokens(caption)]
        labels = decided(self._network(old, new, captions, size[::-1])[0], self._threshold)
        labels = enlarged(labels, size_of(photographs[1]))
        return labels > 0 if design.classes == 2 else labels


def decided(logits: torch.Tensor, threshold: float) -> Labels:
    """Labels from classes × rows × columns."""
    if len(logits) == 2:
        labels = ((logits[1] - logits[0]).sigmoid() > threshold) * UNSORTED
    else:
        labels = logits.argmax(dim=0)
    return labels.cpu().numpy().astype(np.uint8)
