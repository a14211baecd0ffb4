"""Changes made in real unchanged pairs, of the kinds that the labelled sets lack.

London's pairs are from far-apart viewpoints, and have few bins, trees or coats of paint. Here a
real thing is taken out of one photograph, so that what the other shows of it is real.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
import pandas as pd

from recipe.labelled import Labelled, Thing
from streetdiff.detect.default.predictions import Predictions
from streetdiff.detect.default.suspects import Suspect
from streetdiff.detect.default.things import coverage
from streetdiff.detect.detection import Side, Surface
from streetdiff.detect.kinds import LABELS
from streetdiff.imagery.pictures import InMemory
from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of

_CLEARLY_IN_BOTH = "in_view > 0.9 and hidden < 0.1 and in_mover < 0.3 and not region"
_SMALL = "thing > -0.3 and -6.2 < area < -3 and counterpart > -1 and likeness > 0.6 and not at_edge"
_CHOICES = {
    "removed": f"{_SMALL} and loose + barrier + advert + sign + paint > 0.5",
    "felled": "tree > 0.5 and plant > 0.5 and sky > 0.15 and -5 < area < -1.8",
    "repainted": "fabric > 0.6 and -3.2 < area < -1 and likeness > 0.65 and plant + sky < 0.25",
}


def altered(
    pair: Labelled,
    predictions: Predictions,
    suspects: Sequence[Suspect],
    evidence: pd.DataFrame,
    rng: np.random.Generator,
) -> Iterator[Labelled]:
    """The pair with each change for which it has a subject."""
    for how, choice in _CHOICES.items():
        fit = evidence.query(f"{_CLEARLY_IN_BOTH} and {choice}".replace("not ", "0 == "))
        if fit.empty or (how == "repainted" and rng.random() < 0.6):
            continue
        subject = suspects[fit["thing"].idxmax()]
        side: Side = "after" if subject.side == "before" else "before"
        other, place = predictions[side], subject.other_box.clip(0, 1)
        canvas = other.own.canvas
        inside = coverage((place + np.array([-1, -1, 1, 1]) * 0.012)[None], canvas.shape[:2])[0]
        things = [Thing(subject.side, subject.box)]
        if how == "removed":
            pixels = _blended(canvas, _beside(canvas, place), inside)
        elif how == "felled":
            sky, plant = (
                other.own.on_canvas(other.surface(s)) for s in (Surface.SKY, Surface.PLANT)
            )
            colour = np.average(canvas, axis=(0, 1), weights=sky**4 + 1e-6)
            crown = cv2.dilate((plant > 0.1).astype(np.float32), np.ones((15, 15)))
            pixels = _blended(canvas, np.broadcast_to(colour, canvas.shape), inside * crown)
        else:
            walls = inside * (other.own.on_canvas(other.surface(Surface.BUILT)) > 0.5)
            pixels = _blended(canvas, _tinted(canvas, rng), walls)
            things.append(Thing(side, place, sure=False))
        changes = {side: InMemory(pixels), "group": how, "changed": True, "things": things}
        yield replace(pair, **changes)


def furnished(
    pair: Labelled, predictions: Predictions, furniture: Sequence[Rgb], rng: np.random.Generator
) -> Labelled:
    """The pair with a thing from another street, on 0.4% to 4% of the frame, near the horizon."""
    new, thing = predictions["after"], furniture[rng.integers(len(furniture))]
    pixels, size = new.own.canvas.copy(), np.array(size_of(new.own.canvas))
    scale = np.sqrt(10 ** rng.uniform(-2.4, -1.4) * size.prod() / np.prod(size_of(thing)))
    sides = np.minimum(np.multiply(size_of(thing), scale), size / 2).astype(int)
    centre = rng.uniform(0.25, 0.75), new.layout.horizon / new.layout.shape[0] + rng.normal(0, 0.08)
    left, top = (np.multiply(centre, size) - sides / 2).clip(0, size - sides).astype(int)
    pixels[top : top + sides[1], left : left + sides[0]] = resize(thing, tuple(sides))
    box = np.array([left, top, left + sides[0], top + sides[1]]) / np.tile(size, 2)
    things = [Thing("after", box)]
    return replace(pair, group="added", after=InMemory(pixels), changed=True, things=things)


def furniture_in(canvas: Rgb, boxes: Floats, logits: Floats) -> Iterator[Rgb]:
    """The clearest of each kind of street furniture, if it is large enough to cut out."""
    for kind in ("bin", "rubbish", "barrier", "poster", "banner", "traffic sign", "shop sign"):
        best = logits[:, LABELS.index(kind)].argmax()
        left, top, right, bottom = (boxes[best] * np.tile(size_of(canvas), 2)).astype(int)
        clear = LABELS[logits[best].argmax()] == kind and logits[best].max() > 0
        if clear and 24 < min(right - left, bottom - top) > max(right - left, bottom - top) / 3:
            yield canvas[top:bottom, left:right].copy()


def _beside(canvas: Rgb, box: Floats) -> Rgb:
    """The photograph, shifted so that what stands beside a box, towards the middle, fills it."""
    shift = (box[2] - box[0] + 0.03) * canvas.shape[1] * np.sign(box[0] + box[2] - 1)
    return np.roll(canvas, round(shift), axis=1)


def _tinted(canvas: Rgb, rng: np.random.Generator) -> Rgb:
    lab = cv2.cvtColor(canvas, cv2.COLOR_RGB2Lab).astype(np.float32)
    hue = rng.uniform(0, 2 * np.pi)
    lab[..., 1:] += rng.uniform(22, 45) * np.array([np.cos(hue), np.sin(hue)])
    return np.asarray(cv2.cvtColor(lab.clip(0, 255).astype(np.uint8), cv2.COLOR_Lab2RGB))


def _blended(canvas: Rgb, layer: np.ndarray, share: Floats) -> Rgb:
    alpha = cv2.blur(share.astype(np.float32), (5, 5))[..., None]
    return np.asarray(canvas * (1 - alpha) + layer * alpha, np.uint8)
