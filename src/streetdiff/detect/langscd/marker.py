"""A LangSCD model as the step that decides where the change is."""

from functools import cache
from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from streetdiff.detect.detection import UNSORTED, Labels
from streetdiff.detect.langscd.design import UNTRAINED
from streetdiff.detect.langscd.encoders import image_encoder, text_encoder
from streetdiff.detect.langscd.folder import Config, read_config
from streetdiff.detect.langscd.network import Network
from streetdiff.detect.painting import enlarged
from streetdiff.detect.settings import DetectorSettings
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import resize, size_of


class Marker(Protocol):
    def mark(self, before: Picture, after: Picture, caption: str = "") -> Labels:
        """For each pixel of `after`: 0, a MaskClass or, from a binary model, UNSORTED."""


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
    def mark(self, before: Picture, after: Picture, caption: str = "") -> Labels:
        design = self._network.design
        encoder = image_encoder(design.backbone, design.encoder, self._device)
        photographs = before.load(), after.load()
        size = design.working_size(size_of(photographs[1]), encoder.cell_px)
        old, new = ([m[None] for m in encoder.encode(resize(one, size))] for one in photographs)
        captions = []
        if design.language:
            captions = [text_encoder(design.language.text_model, self._device).tokens(caption)]
        labels = decided(self._network(old, new, captions, size[::-1])[0], self._threshold)
        return enlarged(labels, size_of(photographs[1]))


def decided(logits: torch.Tensor, threshold: float) -> Labels:
    """Labels from classes × rows × columns."""
    if len(logits) == 2:
        labels = ((logits[1] - logits[0]).sigmoid() > threshold) * UNSORTED
    else:
        labels = logits.argmax(dim=0)
    return labels.cpu().numpy().astype(np.uint8)
