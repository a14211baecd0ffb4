"""The pretrained networks of this process. Each is loaded when it is first needed, and once."""

import threading

from cachetools import LRUCache

from streetdiff.errors import InputError
from streetdiff.imagery.pictures import InMemory
from streetdiff.imagery.pixels import Rgb
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.grounding_dino import GroundingDino
from streetdiff.models.owlvit import Boxes, OwlVit
from streetdiff.models.runtime import Runtime
from streetdiff.models.sam2 import Sam2, Sam2Tracker
from streetdiff.models.siglip import SiglipImages, SiglipPhrases

DEPTHS, FEATURE_WIDTH = (3, 6, 9, 12), 384
"""The blocks of DINOv2-small that the default detector reads, and the width of each."""


def features(name: str, runtime: Runtime) -> Dinov2:
    network = runtime.shared(Dinov2, name, DEPTHS)
    if network.width != FEATURE_WIDTH:
        raise InputError(
            f"--features {name} gives features of width {network.width}, and the default detector "
            f"was trained on DINOv2-small's, of width {FEATURE_WIDTH}. Give a copy of that model."
        )
    return network


def segmenter(name: str, device: str) -> Sam2:
    return Runtime.choose(device).shared(Sam2, name)


def tracker(name: str, device: str) -> Sam2Tracker:
    return Runtime.choose(device).shared(Sam2Tracker, name)


class _RememberingOwlVit(OwlVit):
    """So that blurring need not look again at a photograph that the detector has just seen."""

    def __init__(self, name: str, runtime: Runtime) -> None:
        super().__init__(name, runtime)
        self._latest: LRUCache[str, Boxes] = LRUCache(16)
        self._lock = threading.Lock()

    def boxes(self, image: Rgb) -> Boxes:
        digest = InMemory(image).digest
        with self._lock:
            if digest not in self._latest:
                self._latest[digest] = super().boxes(image)
            return self._latest[digest]


def thing_finder(name: str, runtime: Runtime) -> OwlVit:
    return runtime.shared(_RememberingOwlVit, name)


def phrase_finder(name: str, device: str) -> GroundingDino:
    return Runtime.choose(device).shared(GroundingDino, name)


def image_embedder(name: str, device: str) -> SiglipImages:
    return Runtime.choose(device).shared(SiglipImages, name)


def phrase_embedder(name: str, device: str) -> SiglipPhrases:
    return Runtime.choose(device).shared(SiglipPhrases, name)
