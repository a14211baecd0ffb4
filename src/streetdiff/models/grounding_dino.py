"""Grounding DINO: boxes around what words describe."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from streetdiff.imagery.pixels import Rgb
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime


@dataclass(frozen=True)
class Sighting:
    label: str
    box: tuple[float, ...]
    """Left, top, right and bottom, as shares of the image's width and height."""
    confidence: float


def _corner_boxes(centred: Tensor) -> list[tuple[float, ...]]:
    """From centres and sides to edges."""
    centres, sides = centred.float().cpu().split(2, dim=-1)
    corners = torch.cat([centres - sides / 2, centres + sides / 2], dim=-1).clamp(0, 1)
    return [tuple(box) for box in corners.tolist()]


class GroundingDino:
    def __init__(self, name: str, runtime: Runtime) -> None:
        from transformers import AutoProcessor, GroundingDinoForObjectDetection

        # Its deformable attention mixes float32 positions with the weights, so it keeps float32.
        self.network = Runtime(runtime.device).load(GroundingDinoForObjectDetection, name)
        self._processor = AutoProcessor.from_pretrained(checkpoint(name).folder)

    @torch.no_grad()
    def find(self, image: Rgb, phrases: Sequence[str], *, min_confidence: float) -> list[Sighting]:
        """Each box is labelled with the whole phrase whose words it answers to most."""
        text = "".join(f"{phrase.lower().replace('.', ' ')}. " for phrase in phrases)
        inputs = self._processor(images=image, text=text, truncation=True, return_tensors="pt")
        output = self.network(**inputs.to(self.network.device))
        tokens = inputs["input_ids"][0].cpu()
        tokenizer = self._processor.tokenizer
        stop = tokens == tokenizer.convert_tokens_to_ids(".")
        worded = ~stop & ~torch.isin(tokens, torch.tensor(tokenizer.all_special_ids))
        odds = output.logits[0, :, : len(tokens)].sigmoid().cpu()
        confidences, words = (odds * worded).max(dim=1)
        labels = (phrases[min(number, len(phrases) - 1)] for number in stop.cumsum(0)[words])
        boxes = _corner_boxes(output.pred_boxes[0])
        sightings = map(Sighting, labels, boxes, confidences.tolist())
        return [sighting for sighting in sightings if sighting.confidence >= min_confidence]
