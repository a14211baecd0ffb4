"""Changes made in real unchanged pairs, of the kinds that the labelled sets lack.

London's pairs are from far-apart viewpoints, and have few bins, felled trees or coats of paint.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from recipe.labelled import Labelled, Thing
from streetdiff.detect.default.detector import Detector
from streetdiff.detect.default.predictions import Prediction, Predictions
from streetdiff.detect.default.suspects import Suspect
from streetdiff.detect.default.things import areas, coverage, distinct
from streetdiff.detect.detection import SIDES, Side, Surface
from streetdiff.detect.kinds import LABELS
from streetdiff.imagery.pictures import InMemory, load_rgb
from streetdiff.imagery.pixels import Floats, Rgb, size_of

Furniture: TypeAlias = Mapping[str, Sequence[NDArray[np.uint8]]]
"""For each kind, cut-outs as RGBA."""

FURNITURE = ("bin", "barrier", "poster", "traffic sign", "planter", "utility box", "post box")
BENCHMARKED = ("06129dab", "a85bbd1a", "ae62555a")
"""The photographs whose things benchmarks/detector_cases.py pastes."""

_CLEARLY_IN_BOTH = "in_view > 0.9 and hidden < 0.1 and in_mover < 0.3 and region == 0"
_SUBJECTS = {
    "felled": "tree > 0.5 and plant > 0.6 and sky > 0.08 and likeness > 0.5 and -4.5 < area < -1.8",
    "repainted": "fabric > 0.6 and -3.2 < area < -1 and likeness > 0.65 and plant + sky < 0.25",
}


def altered(
    pair: Labelled,
    predictions: Predictions,
    suspects: Sequence[Suspect],
    evidence: pd.DataFrame,
    rng: np.random.Generator,
) -> Iterator[Labelled]:
    """With a tree or a front changed in one photograph, so that the other shows a real one."""
    for how, subjects in _SUBJECTS.items():
        fit = evidence.query(f"{_CLEARLY_IN_BOTH} and {subjects}")
        if fit.empty or (how == "repainted" and rng.random() < 0.5):
            continue
        subject = suspects[fit["thing"].idxmax()]
        side: Side = "after" if subject.side == "before" else "before"
        other, place = predictions[side], subject.other_box.clip(0, 1)
        inside = coverage(
            (place + np.array([-1, -1, 1, 1]) * 0.02)[None], other.own.canvas.shape[:2]
        )
        things = [Thing(subject.side, subject.box)]
        if how == "felled":
            pixels = _felled(other, inside[0])
        else:
            pixels = _repainted(other, inside[0], rng)
            things.append(Thing(side, place, sure=False))
        yield _with(pair, how, side, pixels, things)


def furnished(
    pair: Labelled, predictions: Predictions, furniture: Furniture, rng: np.random.Generator
) -> Labelled:
    """With a thing from another street on 0.5% to 6% of either frame, below the horizon."""
    own = predictions[SIDES[rng.integers(2)]]
    choices = [*furniture.values()][int(rng.integers(len(furniture)))]
    thing, pixels = choices[int(rng.integers(len(choices)))], own.own.canvas.copy()
    size = np.array(size_of(pixels))
    scale = np.sqrt(10 ** rng.uniform(-2.3, -1.2) * size.prod() / np.prod(size_of(thing)))
    sides = np.minimum(np.multiply(size_of(thing), scale), size / 2).astype(int)
    middle = np.clip(own.layout.horizon / own.layout.shape[0] + rng.uniform(0, 0.15), 0.3, 0.75)
    corner = np.multiply((rng.uniform(0.2, 0.8), middle), size) - sides / 2
    left, top = corner.clip(0, size - sides).astype(int)
    spot = pixels[top : top + sides[1], left : left + sides[0]]
    layer = cv2.GaussianBlur(cv2.resize(thing, sides, None, 0, 0, cv2.INTER_AREA), (0, 0), 0.7)
    lit = layer[..., :3] * np.sqrt((spot.mean() + 20) / (layer[..., :3].mean() + 20))
    spot[:] = _blended(spot, lit.clip(0, 255), layer[..., 3] / 255)
    box = np.array([left, top, left + sides[0], top + sides[1]]) / np.tile(size, 2)
    return _with(pair, "added", own.side, pixels, [Thing(own.side, box)])


def furniture_in(detector: Detector, data: Path) -> Furniture:
    """The clearest street furniture of the open photographs."""
    wanted, found = [*map(LABELS.index, FURNITURE)], defaultdict(list)
    streets = (p for p in data.glob("streetscapes/images/*") if not p.name.startswith(BENCHMARKED))
    for path in sorted(streets) + sorted(data.glob("facades/*/*.jpg"))[::5]:
        things = detector.things(photograph := load_rgb(path))
        clarity = things.logits[:, wanted].max(axis=1) + things.level / 2
        for number in distinct(things.boxes, clarity)[:3]:
            box, kind = things.boxes[number], LABELS[things.logits[number].argmax()]
            corners = (box * np.tile(size_of(photograph), 2)).astype(int)
            short, long = sorted(corners[2:] - corners[:2])
            clear = kind in FURNITURE and clarity[number] > -0.8 and areas(box) < 0.1
            if clear and short > max(40, long / 3):
                found[kind].append(_cut_out(detector, photograph, corners))
    return found


def _cut_out(detector: Detector, photograph: Rgb, corners: NDArray[np.int_]) -> NDArray[np.uint8]:
    sides = corners[2:] - corners[:2]
    (left, top), (right, bottom) = (corners[:2] - sides).clip(0), corners[2:] + sides
    around, box = photograph[top:bottom, left:right], corners - (left, top, left, top)
    (readings,) = detector.sam.look_at(around).in_boxes(box[None].astype(np.float32))
    mask = max(readings, key=lambda one: one.quality).mask
    return np.dstack([around, mask * np.uint8(255)])[box[1] : box[3], box[0] : box[2]]


def _with(pair: Labelled, group: str, side: Side, pixels: Rgb, things: list[Thing]) -> Labelled:
    before, after = (InMemory(pixels) if one == side else getattr(pair, one) for one in SIDES)
    return replace(pair, group=group, before=before, after=after, changed=True, things=things)


def _felled(own: Prediction, inside: Floats) -> Rgb:
    canvas = own.own.canvas
    sky, plant = (own.own.on_canvas(own.surface(one)) for one in (Surface.SKY, Surface.PLANT))
    colour = np.average(canvas, axis=(0, 1), weights=sky**4 + 1e-6)
    crown = cv2.dilate((plant > 0.1).astype(np.float32), np.ones((15, 15)))
    return _blended(canvas, np.broadcast_to(colour, canvas.shape), inside * crown)


def _repainted(own: Prediction, inside: Floats, rng: np.random.Generator) -> Rgb:
    lab = cv2.cvtColor(own.own.canvas, cv2.COLOR_RGB2Lab).astype(np.float32)
    hue = rng.uniform(0, 2 * np.pi)
    lab[..., 1:] += rng.uniform(20, 45) * np.array([np.cos(hue), np.sin(hue)])
    tinted = cv2.cvtColor(lab.clip(0, 255).astype(np.uint8), cv2.COLOR_Lab2RGB)
    walls = own.own.on_canvas(own.surface(Surface.BUILT)) > 0.5
    return _blended(own.own.canvas, tinted, inside * walls)


def _blended(canvas: Rgb, layer: NDArray[np.number], share: NDArray[np.floating]) -> Rgb:
    alpha = cv2.blur(share.astype(np.float32), (3, 3))[..., None]
    return np.asarray(canvas * (1 - alpha) + layer * alpha, np.uint8)
