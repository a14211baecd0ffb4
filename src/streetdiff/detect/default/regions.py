"""From predictions for patches to rough regions of change on the canvases."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch.nn.functional import max_pool2d

from streetdiff.detect.default.head import CLASSES
from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.detection import Direction, Labels, MaskClass, Side, Surface
from streetdiff.detect.masks import DenseWarp, Region, area, share_in
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.models.detr import Sighting

EXTENT, EDGE, EDGE_PX = 0.1, 0.4, 41
"""A region extends down to the first probability of change, but ends where that falls under the
share EDGE of the highest in a square around it. Chosen on the `train` rows."""
MIN_TREE = 0.35
"""The median probability, over a plant, that it changed and that no other plant took its place."""
MIN_SHARE = 0.001
"""Of the frame: about one patch."""
COVERED = 0.7
"""A region with this much of itself in another thing is that thing."""


def peak_alarm(prediction: Prediction, *, below: float) -> float:
    """The highest alarm that is too low to start a region."""
    peaks = _peaks(prediction)
    return float((peaks * (peaks < below)).max())


def evidence(prediction: Prediction) -> Floats:
    """On the canvas: the probability that this photograph shows a changed thing there."""
    solid = 1 - prediction.own.patches.surfaces[Surface.SKY]
    shown = prediction.changed * prediction.shows_it * prediction.compared
    return prediction.own.on_canvas(shown * solid)


def candidates(prediction: Prediction, min_alarm: float) -> Iterator[Region]:
    """What changed, of the things that this photograph shows. Every alarm lies in some region."""
    own, peaks = prediction.own, _peaks(prediction)
    alarmed = own.on_canvas(peaks >= min_alarm) > 0.2
    changed = evidence(prediction)
    highest = cv2.dilate(changed, np.ones((EDGE_PX, EDGE_PX), np.uint8))
    extent = (changed > np.maximum(EXTENT, EDGE * highest)) | alarmed
    extent &= prediction.warp.in_view
    if not extent.any():
        return
    classes = np.where(alarmed, np.uint8(MaskClass.OBJECT), likeliest_classes(prediction))
    alarm = own.on_canvas(prediction.shown_alarm, smooth=False)
    other_holds = own.on_canvas(prediction.other_holds)
    for mask_class in CLASSES[1:]:
        for mask in pieces(extent & (classes == mask_class)):
            if area(mask) > MIN_SHARE * mask.size or alarmed[mask].any():
                confidence = (alarm if mask_class == MaskClass.OBJECT else changed)[mask].max()
                direction: Direction = "altered" if other_holds[mask].mean() > 0.5 else "appeared"
                direction = "removed" if prediction.side == "before" else direction
                yield Region(mask, mask_class, direction, float(confidence), prediction.side)


def with_trees(region: Region, prediction: Prediction) -> Region:
    """Vegetation as a lasting change, where the other photograph has no plant at all."""
    if region.mask_class != MaskClass.VEGETATION:
        return region
    plants = prediction.flow.pull(prediction.other.patches.surfaces[[Surface.PLANT]])[0]
    gone = prediction.own.on_canvas(prediction.of(MaskClass.VEGETATION) * (1 - plants))
    confidence = float(np.median(gone[region.mask]))
    if confidence < MIN_TREE:
        return region
    direction: Direction = "removed" if prediction.side == "before" else "appeared"
    return Region(
        region.mask, MaskClass.OBJECT, direction, confidence, region.drawn_on, kind="tree"
    )


def may_be_dynamic(region: Region, prediction: Prediction) -> bool:
    """Whether the head sees enough of a person or a vehicle in it to be worth asking DETR."""
    movers = prediction.own.on_canvas(prediction.own.patches.surfaces[Surface.MOVER])
    return bool(movers[region.mask].mean() > 0.1)


def as_dynamic_object(region: Region, sightings: Sequence[Sighting]) -> Region:
    """The region as class 4 and by name, if it is one or more of DETR's people and vehicles."""
    boxes = [_filled(seen.box, region.mask) for seen in sightings]
    if not boxes or share_in(region.mask, np.any(boxes, axis=0)) < COVERED:
        return region
    label = sightings[int(np.argmax([share_in(region.mask, box) for box in boxes]))].label
    return replace(region, mask_class=MaskClass.TRANSIENT, label=label, kind=None)


def without_replaced(regions: Sequence[Region], before: DenseWarp) -> list[Region]:
    """A thing that gave way to another is one change, which the after photograph shows."""
    altered = [region for region in regions if region.direction == "altered"]
    kept, confidences = [], {region: region.confidence for region in altered}
    for region in (region for region in regions if region.direction != "altered"):
        rivals = [new for new in altered if new.mask_class == region.mask_class]
        if region.drawn_on == "before" and rivals:
            shares = [share_in(region.mask, before.pull(new.mask)) for new in rivals]
            if sum(shares) >= COVERED:
                successor = rivals[int(np.argmax(shares))]
                confidences[successor] = max(confidences[successor], region.confidence)
                continue
        kept.append(region)
    return [*(replace(region, confidence=confidences[region]) for region in altered), *kept]


def without_uncovered(
    regions: Sequence[Region], predictions: Mapping[Side, Prediction]
) -> list[Region]:
    """What a larger thing hides in one photograph is no change of its own in the other."""

    def holds(region: Region) -> float:
        prediction = predictions[region.drawn_on]
        return float(prediction.own.on_canvas(prediction.holds)[region.mask].mean())

    def hides(front: Region, back: Region) -> bool:
        if front.drawn_on == back.drawn_on or front.mask_class != back.mask_class:
            return False
        covered = share_in(back.mask, predictions[back.drawn_on].warp.pull(front.mask))
        return covered >= COVERED and holds(front) > holds(back)

    kept = {region: region.confidence for region in regions}
    for back in regions:
        if front := next((front for front in kept if hides(front, back)), None):
            kept[front] = max(kept[front], kept.pop(back))
    return [replace(region, confidence=confidence) for region, confidence in kept.items()]


def merged(regions: Sequence[Region]) -> list[Region]:
    """Regions of one class and photograph that overlap are one, as when a sign is found twice."""
    kept: list[Region] = []
    for region in sorted(regions, key=lambda each: -each.confidence):
        for place, other in enumerate(kept):
            alike = region.mask_class == other.mask_class and region.drawn_on == other.drawn_on
            if alike and (region.mask & other.mask).any():
                kept[place] = replace(other, mask=other.mask | region.mask)
                break
        else:
            kept.append(region)
    return kept


def likeliest_classes(prediction: Prediction) -> Labels:
    """At each pixel of the canvas, the class that a change there would have."""
    probs = prediction.classes[1:] / prediction.classes[1:].sum(dim=0).clamp(min=1e-12)
    likeliest = prediction.own.on_canvas(probs.permute(1, 2, 0)).argmax(axis=2)
    return np.asarray(np.take(CLASSES[1:], likeliest), np.uint8)


def pieces(mask: Mask) -> Iterator[Mask]:
    count, labels = cv2.connectedComponents(mask.astype(np.uint8))
    return (labels == label for label in range(1, count))


def _peaks(prediction: Prediction) -> torch.Tensor:
    alarm = prediction.shown_alarm
    return alarm * (alarm == max_pool2d(alarm[None], 3, 1, 1)[0])


def _filled(box: Sequence[float], like: Mask) -> Mask:
    left, top, right, bottom = map(round, box)
    mask = np.zeros_like(like)
    mask[top:bottom, left:right] = True
    return mask
