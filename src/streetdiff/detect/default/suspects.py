"""What may have changed in a photograph, and the evidence about each such suspect.

Suspects are OWL-ViT's boxes and, for what has no box, such as a rebuilt front, regions of patches
that differ. `score.py` weighs the evidence.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from torch import Tensor
from torch.nn.functional import max_pool2d

from streetdiff.detect.default.flow import positions
from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.default.things import Things, areas, coverage, distinct, ious, overlaps
from streetdiff.detect.detection import MaskClass, Side, Surface
from streetdiff.detect.kinds import LABELS, LASTING_KINDS
from streetdiff.detect.masks import box_of, pieces
from streetdiff.imagery.pixels import Floats, size_of

MOST_BOXES, MOST_REGIONS = 60, 5
"""Of a photograph; and of each map that gives regions."""
MIN_SIDE = 0.03
"""A box's longer side, as a share of the frame's."""
MIN_IN_VIEW = 0.4
"""With less of it in the other frame, a suspect is never a change."""
RING = 2.5
"""In patches: the width of a suspect's surroundings."""

GROUPS = {
    "works": ("scaffolding", "construction site", "crane", "hoarding"),
    "barrier": ("barrier", "traffic cone"),
    "advert": ("poster", "banner", "graffiti"),
    "loose": ("bin", "rubbish", "container", "kiosk", "planter", "bench"),
    "sign": ("traffic sign", "shop sign", "shop front", "awning"),
    "fabric": ("building", "door or window", "fence", "wall"),
    "paint": ("crossing", "cycle lane", "road marking"),
    "tree": ("tree",),
    "foliage": ("tree", "vegetation"),
    "mover": ("vehicle", "person", "number plate"),
    "nothing": ("nothing",),
}
"""Kinds that are about as likely to change, or to be mistaken for a change."""

_EVERYWHERE = [LABELS.index(kind) for kind in ("building", "door or window", "tree")]


@dataclass(frozen=True, eq=False)
class Suspect:
    side: Side
    box: Floats
    other_box: Floats
    """Its place in the other photograph."""
    covers: Mapping[Side, Floats]
    """For each photograph, rows × columns: the share of each patch that it covers."""
    changed: Floats
    """Rows × columns of its own photograph: the probability that each patch changed."""
    is_region: bool
    logits: Floats
    """OWL-ViT's, for each of LABELS."""

    def share_in(self, cover: Floats | float) -> float:
        """The share of its change that lies under a map of its photograph's patches."""
        mass = self.covers[self.side] * (self.changed + 0.05)
        return float((mass * cover).sum() / mass.sum())


def suspects_in(
    own: Prediction, other: Prediction, changed: Tensor
) -> tuple[list[Suspect], pd.DataFrame]:
    """The suspects, and a row of evidence for each. `changed` is each patch's probability."""
    things, shape = own.own.things, own.own.patches.shape
    numbers = _likeliest(things, size_of(own.own.canvas))
    regions = list(_regions(own, changed))
    outlines = np.array([box_of(one) for one in regions], np.float32).reshape(-1, 4)
    outlines /= np.tile(shape[::-1], 2)
    # A region takes its kind from the box that is likest it.
    fits = 2 * np.log(ious(outlines, things.boxes) + 0.01) + _lasting(things) / 2
    boxes = np.vstack([things.boxes[numbers], outlines])
    covers = np.stack([*coverage(things.boxes[numbers], shape), *regions]).astype(np.float32)
    is_region = np.arange(len(boxes)) >= len(numbers)
    numbers += fits.argmax(axis=1).tolist()

    places = _places(own, boxes, covers)
    evidence = pd.DataFrame(
        _difference(own, other, boxes, covers, changed)
        | _view(own, boxes, covers)
        | _kind(own, boxes, covers, places, numbers)
        | {"region": is_region},
        dtype=np.float32,
    )
    carried = other.flow.pull(Tensor(covers)).numpy() * other.compared.numpy()
    kept = np.flatnonzero(evidence["in_view"] > MIN_IN_VIEW)
    suspects = [
        Suspect(
            own.side,
            boxes[n],
            places[n],
            {own.side: covers[n], other.side: carried[n]},
            changed.numpy(),
            bool(is_region[n]),
            things.logits[numbers[n]],
        )
        for n in kept
    ]
    return suspects, evidence.iloc[kept]


def shares_of_groups(logits: Floats) -> dict[str, Floats]:
    """From a row of logits over LABELS for each suspect, its probability of each of GROUPS."""
    probs = softmax(logits, axis=-1)
    return {
        name: probs[..., [*map(LABELS.index, kinds)]].sum(axis=-1) for name, kinds in GROUPS.items()
    }


def _lasting(things: Things) -> Floats:
    """Each box's best logit as a lasting thing. Windows would crowd out all else."""
    logits = things.logits[:, : len(LASTING_KINDS)].copy()
    logits[:, _EVERYWHERE] -= 1
    return np.asarray(logits.max(axis=1))


def _likeliest(things: Things, size: tuple[int, int]) -> list[int]:
    sides = (things.boxes[:, 2:] - things.boxes[:, :2]) * size / np.sqrt(np.prod(size))
    unfit = (sides.max(axis=1) < MIN_SIDE) | (sides.min(axis=1) < 1e-3) | (sides.prod(axis=1) > 0.6)
    return distinct(things.boxes, np.where(unfit, -99, _lasting(things)))[:MOST_BOXES]


def _regions(own: Prediction, changed: Tensor) -> Iterator[np.ndarray]:
    """All of a change, its core, and what the head alone marks, such as paint on the road."""
    lasting = changed * (1 - own.of(MaskClass.TRANSIENT)) * own.compared
    for mask in (lasting > 0.3, lasting > 0.65, (own.of(MaskClass.OBJECT) > 0.4) & own.compared):
        found = sorted(pieces(mask.numpy()), key=np.count_nonzero, reverse=True)
        yield from (piece for piece in found[:MOST_REGIONS] if piece.sum() >= 3)


def _mean(weights: Floats, layer: Tensor | Floats) -> Floats:
    """Of a map, under each suspect's weights."""
    flat = weights.reshape(len(weights), -1)
    return np.asarray(flat @ np.asarray(layer, np.float32).ravel() / (flat.sum(axis=1) + 1e-9))


def _places(own: Prediction, boxes: Floats, covers: Floats) -> Floats:
    """Each box, moved and scaled as its patches are."""
    shape, weights = own.own.patches.shape, covers * (own.compared.numpy() + 1e-3)
    here = (positions(shape).numpy() + 0.5) / shape[::-1]
    there = (own.flow.target.flatten(0, 1).numpy() + 0.5) / own.flow.target_shape[::-1]

    def moments(places: Floats) -> tuple[Floats, Floats]:
        mean, square = (np.stack([_mean(weights, x) for x in p.T], 1) for p in (places, places**2))
        return mean, np.sqrt((square - mean**2).clip(0) + (0.5 / np.array(shape[::-1])) ** 2)

    (start, spread), (end, other_spread) = moments(here), moments(there)
    zoom = np.tile((other_spread / spread).clip(0.2, 4), 2)
    return np.asarray((boxes - np.tile(start, 2)) * zoom + np.tile(end, 2), np.float32)


def _difference(
    own: Prediction, other: Prediction, boxes: Floats, covers: Floats, changed: Tensor
) -> dict[str, Floats | float]:
    """How unlike the other photograph a suspect is, beside its surroundings and the whole pair."""
    likeness, compared = own.likeness, own.compared.numpy()
    built, plant = own.surface(Surface.BUILT), own.surface(Surface.PLANT)
    inside = covers * (compared + 1e-3)
    solid = inside * (1.05 - own.surface(Surface.SKY) - own.surface(Surface.MOVER)).numpy()
    margin = RING / np.array(compared.shape[::-1], np.float32)
    outer, inner = (coverage(boxes + np.r_[-by, by], compared.shape) for by in (margin, margin / 4))
    ring, whole = (
        (outer - inner) * (compared + 1e-3),
        (built + 0.3 * plant + 1e-3).numpy() * compared,
    )

    def least(layer: Tensor) -> Floats:
        return _mean(solid * np.exp(-8 * layer.numpy()), layer)

    core = (inside >= 0.6 * inside.max(axis=(1, 2), keepdims=True)).reshape(len(boxes), -1)
    walls = inside * (built * own.other_surface(Surface.BUILT)).numpy()
    tint = np.hypot(*(_mean(walls, gap - gap[own.compared].nanmedian()) for gap in own.colour_gap))
    plants_there = own.pull(max_pool2d(other.surface(Surface.PLANT)[None], 5, 1, 2)[0])
    return {
        "changed": _mean(inside, changed.logit(eps=0.01)),
        "head": _mean(inside, own.of(MaskClass.OBJECT).logit(eps=1e-3)),
        "alarm": np.where(core, own.logits.alarm.numpy().ravel(), -12).max(axis=1).clip(-12, 8),
        "holds": _mean(inside, own.holds),
        "likeness": _mean(inside, likeness.near),
        "least_likeness": least(likeness.near),
        "likeness_anywhere": least(likeness.anywhere),
        "deep_likeness_anywhere": _mean(inside, likeness.deep_anywhere),
        "outbid": _mean(inside, likeness.outbid),
        "texture": _mean(inside, likeness.texture),
        "likeness_around": _mean(ring, likeness.near),
        "likeness_overall": _mean(whole[None], likeness.near)[0],
        "widespread": _mean(whole[None], own.of(MaskClass.OBJECT))[0],
        "verified": np.log1p(own.registration.verified),
        "area": np.log(inside.mean(axis=(1, 2)) + 1e-5),
        "tint": np.log1p(np.nan_to_num(tint) * _mean(inside, built)),
        "ground": _mean(inside, own.surface(Surface.GROUND)),
        "plant": _mean(inside, plant),
        "sky": _mean(inside, own.surface(Surface.SKY)),
        "plant_gone": _mean(inside, plant * (1 - plants_there)),
    }


def _view(own: Prediction, boxes: Floats, covers: Floats) -> dict[str, Floats | float]:
    """How well the other photograph shows a suspect's place."""
    registration, travel = own.registration, np.log1p(own.registration.travel)
    margin = own.flow.margin.minimum(registration.cautious_margin)
    traffic = own.other_surface(Surface.MOVER).maximum(own.pull(_traffic(own.other.things, own)))
    return {
        "in_view": _mean(covers, (2 * own.flow.margin).sigmoid() * own.compared),
        "margin": _mean(covers, margin.clamp(-3, 4)),
        "hidden": _mean(covers, traffic * (1 - own.surface(Surface.MOVER))),
        "shrinkage": _mean(covers, registration.shrinkage.clamp(min=0)),
        "parallax": _mean(covers, registration.parallax.log1p()),
        "support": _mean(covers, (registration.support + 0.05).log()),
        "nearness": _mean(covers, own.layout.nearness) * travel,
        "travel": travel,
        # Where the light is the same and the camera moved on, what differs is mostly the viewpoint.
        "one_drive": travel * expit(4 * np.log(12 / (own.light_gap + 1))),
        "light_gap": np.log1p(own.light_gap),
        "at_edge": ((boxes[:, :2] < 0.01) | (boxes[:, 2:] > 0.99)).any(axis=1),
    }


def _traffic(things: Things, seen_from: Prediction) -> Tensor:
    """On the other photograph's patches: the probability of being in a person's or vehicle's box."""
    movers = things.movers(0.05)
    covers = coverage(things.boxes[movers], seen_from.flow.target_shape)
    return Tensor((covers * things.moving[movers, None, None]).max(axis=0, initial=0))


def _kind(
    own: Prediction, boxes: Floats, covers: Floats, places: Floats, numbers: list[int]
) -> dict[str, Floats]:
    """What a suspect is, and whether a like thing stands at its place."""
    things, others = own.own.things, own.other.things
    logits = things.logits[numbers, : len(LASTING_KINDS)]
    centres = [(one[:, :2] + one[:, 2:]) / 2 for one in (places, others.boxes)]
    reach = 0.08 + np.sqrt(areas(places))[:, None] / 2
    astray = (np.linalg.norm(centres[0][:, None] - centres[1], axis=2) / reach) ** 2
    astray += 0.15 * np.log(areas(others.boxes) / areas(places)[:, None]) ** 2
    in_movers = overlaps(boxes, things.boxes) / areas(boxes)[:, None] * things.moving
    return shares_of_groups(1.5 * things.logits[numbers]) | {
        "thing": logits.max(axis=1),
        "counterpart": (others.logits[:, logits.argmax(axis=1)].T - astray).max(axis=1).clip(-6),
        "twin": (things.vectors[numbers] @ others.vectors.T).max(axis=1),
        "mover_surface": _mean(covers, own.surface(Surface.MOVER)),
        "in_mover": in_movers.max(axis=1),
    }
