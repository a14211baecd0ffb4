"""Changes made in real unchanged pairs, of the kinds that the labelled sets lack.

London's pairs are from far-apart viewpoints, and have few bins, felled trees or fresh paint.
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

from recipe.conditions import on_another_day
from recipe.labelled import Labelled, Thing
from streetdiff.detect.default.detector import Detector
from streetdiff.detect.default.predictions import Prediction, Predictions, opposite
from streetdiff.detect.default.suspects import Suspect
from streetdiff.detect.default.things import areas, coverage
from streetdiff.detect.detection import SIDES, Side, Surface
from streetdiff.detect.kinds import LABELS
from streetdiff.detect.masks import box_of, pixel_positions
from streetdiff.imagery.pictures import InMemory, load_rgb
from streetdiff.imagery.pixels import Floats, Rgb, size_of

Rgba: TypeAlias = NDArray[np.uint8]
CutOuts: TypeAlias = Mapping[str, Sequence[Rgba]]
"""By kind."""

FURNITURE = ("bin", "poster", "traffic sign", "planter", "post box")
ROAD_PAINTS = (60, 150, 90), (170, 70, 60), (60, 120, 200)
BENCHMARKED = ("06129dab", "a85bbd1a", "ae62555a")
"""The photographs whose things benchmarks/detector_cases.py pastes."""

_FRONTS = (
    "in_view > 0.9 and hidden < 0.1 and in_mover < 0.3 and region == temporary == 0 "
    "and fabric > 0.6 and -3.2 < area < -1 and likeness > 0.65 and plant < 0.25"
)


def repainted(
    pair: Labelled,
    predictions: Predictions,
    suspects: Sequence[Suspect],
    evidence: pd.DataFrame,
    rng: np.random.Generator,
) -> Iterator[Labelled]:
    """For half of the pairs that show a front clearly: with it tinted in one photograph."""
    if (fronts := evidence.query(_FRONTS)).empty or rng.random() < 0.5:
        return
    front = suspects[fronts["thing"].idxmax()]
    own = opposite(predictions, predictions[front.side])
    canvas, place = own.own.canvas, front.other_box.clip(0, 1)
    lab = cv2.cvtColor(canvas, cv2.COLOR_RGB2Lab).astype(np.float32)
    hue = rng.uniform(0, 2 * np.pi)
    lab[..., 1:] += rng.uniform(20, 45) * np.array([np.cos(hue), np.sin(hue)])
    tinted = cv2.cvtColor(lab.clip(0, 255).astype(np.uint8), cv2.COLOR_Lab2RGB)
    walls = own.own.on_canvas(own.surface(Surface.BUILT)) > 0.5
    pixels = _blended(canvas, tinted, coverage(place[None], walls.shape)[0] * walls)
    things = [Thing(front.side, front.box), Thing(own.side, place, sure=False)]
    yield _with(pair, "repainted", own.side, pixels, things)


def furnished(
    pair: Labelled, predictions: Predictions, cut_outs: CutOuts, rng: np.random.Generator
) -> Iterator[Labelled]:
    """With a thing from another street on 0.5% to 6% of either frame, below the horizon."""
    own = predictions[SIDES[rng.integers(2)]]
    kinds = [kind for kind in FURNITURE if kind in cut_outs]
    thing = _one_of(cut_outs[kinds[rng.integers(len(kinds))]], rng)
    box = _box_for(thing, own, 10 ** rng.uniform(-2.3, -1.2), rng.uniform(0, 0.15), rng)
    yield _with(pair, "added", own.side, _pasted(own, thing, box), [Thing(own.side, box)])


def felled(
    pair: Labelled, predictions: Predictions, cut_outs: CutOuts, rng: np.random.Generator
) -> Iterator[Labelled]:
    """With a tree on 2% to 12% of either frame, if it can stand clear of other plants."""
    own, tree = predictions[SIDES[rng.integers(2)]], _one_of(cut_outs["tree"], rng)
    share = 10 ** rng.uniform(-1.7, -0.9)
    for box in (_box_for(tree, own, share, -np.sqrt(share) / 3, rng) for _ in range(5)):
        plants = own.surface(Surface.PLANT).numpy()
        if np.average(plants, weights=coverage(box[None], plants.shape)[0]) < 0.1:
            yield _with(pair, "felled", own.side, _pasted(own, tree, box), [Thing(own.side, box)])
            return


def relit(detector: Detector, pairs: Sequence[Labelled]) -> Iterator[Labelled]:
    """A photograph, and itself in harsh weather. Few real unchanged pairs coincide so well."""
    for pair in pairs:
        if pair.group in ("tsunami", "lenses", "gardens_point", "facades"):
            rng, surfaces = (
                np.random.default_rng([*pair.name.encode()]),
                detector.surfaces(pair.after),
            )
            pixels = on_another_day(
                pair.after.load(), surfaces, rng, 1.3, winter=rng.random() < 0.5
            )
            yield Labelled("relit", pair.name, pair.after, InMemory(pixels), False, stageable=False)


def road_painted(
    pair: Labelled, predictions: Predictions, rng: np.random.Generator
) -> Iterator[Labelled]:
    """With a coloured lane or white bars on the ground ahead, if both photographs show that."""
    own = predictions["after"]
    canvas, horizon = own.own.canvas, own.layout.horizon / own.layout.shape[0]
    x, y = np.moveaxis(pixel_positions(size_of(canvas)) / size_of(canvas), 2, 0)
    drop = (y - horizon).clip(1e-3)
    across, left = (x - 0.5) / drop, rng.uniform(-1, 0)
    if rng.random() < 0.5:
        colour, paint = ROAD_PAINTS[rng.integers(len(ROAD_PAINTS))], abs(across - left - 0.4) < 0.4
    else:
        colour, paint = (235, 235, 235), (abs(across) < 1.3) & (across % 0.5 < 0.28) & (drop < 0.3)
    paint &= (drop > 0.12) & (own.own.on_canvas(own.surface(Surface.GROUND) * own.compared) > 0.7)
    if paint.mean() > 0.015:
        lit = np.multiply(colour, np.sqrt(canvas.mean(axis=2, keepdims=True) / 140)).clip(0, 255)
        things = [Thing("after", box_of(paint) / np.tile(size_of(canvas), 2))]
        yield _with(pair, "road_painted", "after", _blended(canvas, lit, 0.8 * paint), things)


def cut_outs_in(detector: Detector, data: Path) -> CutOuts:
    """The clearest street furniture and whole trees of the open photographs."""
    found = defaultdict(list)
    streets = (p for p in data.glob("streetscapes/images/*") if not p.name.startswith(BENCHMARKED))
    for path in sorted(streets) + sorted(data.glob("facades/*/*.jpg"))[::5]:
        things = detector.things(photograph := load_rgb(path))
        for kind in (*FURNITURE, "tree"):
            logits = things.logits[:, LABELS.index(kind)]
            box = things.boxes[best := logits.argmax()]
            corners = (box * np.tile(size_of(photograph), 2)).astype(int)
            short, long = sorted(corners[2:] - corners[:2])
            clear = logits[best] >= max(things.logits[best].max(), -0.8 - things.level / 2)
            whole = box.min() > 0.005 and box.max() < 0.995 and areas(box) < 0.2
            if clear and whole and short > max(40, long / 3):
                found[kind].append(_cut_out(detector, photograph, corners))
    return found


def _one_of(choices: Sequence[Rgba], rng: np.random.Generator) -> Rgba:
    return choices[int(rng.integers(len(choices)))]


def _box_for(
    thing: Rgba, own: Prediction, share: float, below_horizon: float, rng: np.random.Generator
) -> Floats:
    sides = np.divide(size_of(thing), size_of(own.own.canvas))
    sides = np.minimum(sides * np.sqrt(share / sides.prod()), 0.5)
    row = np.clip(own.layout.horizon / own.layout.shape[0] + below_horizon, 0.25, 0.75)
    corner = ((rng.uniform(0.2, 0.8), row) - sides / 2).clip(0, 1 - sides)
    return np.concatenate([corner, corner + sides], dtype=np.float32)


def _pasted(own: Prediction, thing: Rgba, box: Floats) -> Rgb:
    """A little blurred, and lit halfway towards what it covers."""
    pixels = own.own.canvas.copy()
    left, top, right, bottom = (box * np.tile(size_of(pixels), 2)).astype(int)
    spot = pixels[top:bottom, left:right]
    layer = cv2.resize(thing, size_of(spot), interpolation=cv2.INTER_AREA)
    layer = cv2.GaussianBlur(layer, (0, 0), 0.7)
    lit = layer[..., :3] * np.sqrt((spot.mean() + 20) / (layer[..., :3].mean() + 20))
    spot[:] = _blended(spot, lit.clip(0, 255), layer[..., 3] / 255)
    return pixels


def _cut_out(detector: Detector, photograph: Rgb, corners: NDArray[np.int_]) -> Rgba:
    sides = corners[2:] - corners[:2]
    (left, top), (right, bottom) = (corners[:2] - sides).clip(0), corners[2:] + sides
    around, box = photograph[top:bottom, left:right], corners - (left, top, left, top)
    (readings,) = detector.sam.look_at(around).in_boxes(box[None].astype(np.float32))
    mask = max(readings, key=lambda one: one.quality).mask
    return np.dstack([around, mask * np.uint8(255)])[box[1] : box[3], box[0] : box[2]]


def _with(pair: Labelled, group: str, side: Side, pixels: Rgb, things: list[Thing]) -> Labelled:
    before, after = (InMemory(pixels) if one == side else getattr(pair, one) for one in SIDES)
    return replace(pair, group=group, before=before, after=after, changed=True, things=things)


def _blended(canvas: Rgb, layer: NDArray[np.number], share: NDArray[np.floating]) -> Rgb:
    alpha = cv2.blur(share.astype(np.float32), (3, 3))[..., None]
    return np.asarray(canvas * (1 - alpha) + layer * alpha, np.uint8)
