"""A click, turned into outlines by SAM2. The model is loaded at the first click."""

import threading
from typing import TYPE_CHECKING

import numpy as np

from streetdiff.detect.detection import encode_map
from streetdiff.detect.grid import on_canvas
from streetdiff.detect.settings import DetectorSettings
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture

if TYPE_CHECKING:
    from streetdiff.models.sam2 import Segmenter


class Outliner:
    def __init__(self, model: str | None, device: str) -> None:
        self._model, self._device = model or DetectorSettings.segmenter, device
        self._encoded: dict[str, Segmenter] = {}
        self._running = threading.Lock()

    def at(self, picture: Picture, point: tuple[float, float]) -> list[bytes]:
        """PNGs of what may be meant at `point`, the surest first."""
        with self._running:
            segmenter = self._segmenter(picture)
            pixel = np.array([point], np.float32) * np.array(segmenter.size, np.float32)
            (readings,) = segmenter.at_points(pixel)
        masks = [one.mask for one in sorted(readings, key=lambda one: -one.quality)]
        if not any(mask.any() for mask in masks):
            raise InputError("Nothing could be outlined there. Click nearer the object's middle.")
        return [encode_map(mask.astype(np.uint8) * 255) for mask in masks if mask.any()]

    def _segmenter(self, picture: Picture) -> "Segmenter":
        from streetdiff.detect import networks

        if picture.digest not in self._encoded:
            sam = networks.segmenter(self._model, self._device)
            latest = dict(list(self._encoded.items())[-1:])  # A pair has two pictures.
            self._encoded = latest | {picture.digest: sam.look_at(on_canvas(picture.load()))}
        return self._encoded[picture.digest]
