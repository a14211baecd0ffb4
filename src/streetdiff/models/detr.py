"""DETR: boxes around people, animals and vehicles."""

from dataclasses import dataclass

import torch
from torchvision.ops import box_convert
from transformers import DetrForObjectDetection

from streetdiff.imagery.pixels import Rgb, size_of
from streetdiff.models.runtime import Runtime
from streetdiff.models.tensors import imagenet_batch

MOVERS = frozenset(
    {"person", "bicycle", "car", "motorcycle", "bus", "train", "truck", "dog", "horse"}
)


@dataclass(frozen=True)
class Sighting:
    label: str
    box: tuple[float, ...]
    """Left, top, right and bottom, in pixels."""
    confidence: float


class Detr:
    def __init__(self, name: str, runtime: Runtime) -> None:
        self._runtime = runtime
        self.network = runtime.load(DetrForObjectDetection, name)

    @torch.no_grad()
    def movers(self, image: Rgb, *, min_confidence: float) -> list[Sighting]:
        output = self.network(imagenet_batch(image, self._runtime))
        confidences, classes = output.logits[0].float().softmax(-1)[:, :-1].max(-1)
        names = self.network.config.id2label or {}
        labels = (names[kind] for kind in classes.tolist())
        boxes = corner_boxes(output.pred_boxes[0], size_of(image))
        sightings = map(Sighting, labels, boxes, confidences.tolist())
        return [s for s in sightings if s.label in MOVERS and s.confidence >= min_confidence]


def corner_boxes(centred: torch.Tensor, size: tuple[int, int]) -> list[tuple[float, ...]]:
    """From centres and sides as fractions of an image, to edges in its pixels."""
    corners = box_convert(centred.float().cpu(), "cxcywh", "xyxy").clamp(0, 1)
    return [tuple(box) for box in (corners * torch.tensor(size * 2)).tolist()]
