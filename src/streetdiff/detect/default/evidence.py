"""What is measured about each suspect. `score.py` weighs it."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from torch import Tensor
from torch.nn.functional import max_pool2d

from streetdiff.detect.default.occlusion import behind_traffic
from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.default.score import Evidence
from streetdiff.detect.default.suspects import change_in
from streetdiff.detect.default.temporary import TEMPORARY, Peak
from streetdiff.detect.default.things import areas, coverage, mean_under, overlaps
from streetdiff.detect.detection import MaskClass, Surface
from streetdiff.detect.kinds import LABELS, LASTING_KINDS
from streetdiff.imagery.pixels import Floats

RING = 2.5
"""In patches: the width of a suspect's surroundings."""
ALARM_RANGE = -12, 8
"""In log-odds. Beyond it, the head's alarm tells no more."""

GROUPS = {
    "crane": ("crane",),
    "works": ("scaffolding", "construction site", "hoarding"),
    "barrier": ("barrier", "traffic cone"),
    "advert": ("poster", "banner", "graffiti"),
    "heap": ("rubbish", "construction site"),
    "loose": ("bin", "rubbish", "container", "kiosk", "planter", "bench"),
    "fabric": ("building", "door or window", "fence", "wall"),
    "tree": ("tree",),
    "mover": ("vehicle", "person", "number plate"),
    "nothing": ("nothing",),
}
"""Kinds that are about as likely to change, or to be mistaken for a change."""
OF_PEAKS = ("temporary", "peak", "peak_likeness", *(f"is_{group}" for group in TEMPORARY))
"""The evidence that is 0 for any suspect but a temporary thing."""


def suspect_evidence(
    own: Prediction,
    other: Prediction,
    changed: Tensor,
    boxes: Floats,
    covers: Floats,
    places: Floats,
    numbers: list[int],
) -> pd.DataFrame:
    """A row for each suspect. `numbers` are of the OWL-ViT boxes that say what they are."""
    change = change_in(covers * own.compared.numpy(), changed)
    evidence = pd.DataFrame(
        _difference(own, other, boxes, covers, changed)
        | _view(own, boxes, covers)
        | {"hidden": _share(change, behind_traffic(own, places))}
        | _kind(own, boxes, numbers)
        | dict.fromkeys(OF_PEAKS, 0),
        dtype=np.float32,
    )
    return evidence.assign(tree_gone=evidence["plant_gone"] * (2 * evidence["tree"]).clip(upper=1))


def peak_evidence(own: Prediction, found: Sequence[Peak]) -> dict[str, Floats]:
    """How high each stands, of what it is, and whether the other photograph shows one like it."""
    groups = np.array([peak.group for peak in found])
    return {
        "temporary": np.ones(len(found), np.float32),
        "peak": np.array([peak.log_odds for peak in found], np.float32),
        "peak_likeness": mean_under(
            np.stack([x.weights for x in found]), own.likeness.deep_anywhere
        ),
        **{f"is_{group}": (groups == group).astype(np.float32) for group in TEMPORARY},
    }


def spot_evidence(own: Prediction) -> Evidence:
    """A row for each standing patch, as if it were a temporary thing with even odds."""
    standing = ((own.surface(Surface.BUILT) + own.surface(Surface.PLANT)) * own.compared) > 0.5
    layers = {
        "peak_likeness": Tensor(gaussian_filter(own.likeness.deep_anywhere.numpy(), 1)),
        "texture": Tensor(gaussian_filter(own.likeness.texture.numpy(), 1)),
        "alarm": own.logits.alarm[0].clamp(*ALARM_RANGE),
    }
    rows = {name: layer[standing] for name, layer in layers.items()}
    none = rows["alarm"] * 0
    usual = dict.fromkeys((*OF_PEAKS, "in_mover"), none)
    return usual | rows | {"temporary": none + 1, "one_drive": none + own.one_drive}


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
    ring = (outer - inner) * (compared + 1e-3)
    standing = ((built + 0.3 * plant + 1e-3).numpy() * compared)[None]
    # A box holds some background, so its least like patches speak for it.
    unlikest = solid * np.exp(-8 * likeness.anywhere.numpy())
    core = (inside >= 0.6 * inside.max(axis=(1, 2), keepdims=True)).reshape(len(boxes), -1)
    alarms = np.where(core, own.logits.alarm.numpy().ravel(), -np.inf)
    tint = np.hypot(*(mean_under(inside * own.walls.numpy(), gap) for gap in own.colour_gap))
    plants_there = own.pull(max_pool2d(other.surface(Surface.PLANT)[None], 5, 1, 2)[0])
    return {
        "changed": mean_under(inside, changed.logit(eps=0.01)),
        "head": mean_under(inside, own.of(MaskClass.OBJECT).logit(eps=1e-3)),
        "alarm": alarms.max(axis=1).clip(*ALARM_RANGE),
        "likeness": mean_under(inside, likeness.near),
        "likeness_anywhere": mean_under(unlikest, likeness.anywhere),
        "deep_likeness_anywhere": mean_under(inside, likeness.deep_anywhere),
        "likeness_around": mean_under(ring, likeness.near),
        "likeness_overall": mean_under(standing, likeness.near)[0],
        "area": np.log(inside.mean(axis=(1, 2)) + 1e-5),
        "tint": np.log1p(tint * mean_under(inside, own.walls)),
        "tint_overall": mean_under(compared[None], own.colour_gap.norm(dim=0).log1p())[0],
        "texture": mean_under(inside, likeness.texture),
        "ground": mean_under(covers, own.surface(Surface.GROUND)),
        "plant": mean_under(inside, plant),
        "plant_gone": mean_under(inside * (plant + 0.03).numpy(), plant * (1 - plants_there)),
    }


def _view(own: Prediction, boxes: Floats, covers: Floats) -> dict[str, Floats | float]:
    """How well the other photograph shows a suspect's place."""
    anchored = own.flow.anchored.float().numpy()
    return {
        "in_view": mean_under(covers, (2 * own.flow.margin).sigmoid() * own.compared),
        "at_edge": ((boxes[:, :2] < 0.01) | (boxes[:, 2:] > 0.99)).any(axis=1) * own.moved,
        # What is near and to one side leaves the frame first, so the pose's errors tell most there.
        "nearness": mean_under(covers, own.layout.nearness) * own.foreground_moved,
        "off_centre": np.abs(boxes[:, ::2].mean(axis=1) - 0.5) * own.foreground_moved,
        "matched_around": np.log(mean_under(covers, gaussian_filter(anchored, RING)) + 3e-3),
        "travel": np.log1p(own.registration.travel),
        "verified": min(np.log1p(own.registration.verified), 4),
        "one_drive": own.one_drive,
    }


def _kind(own: Prediction, boxes: Floats, numbers: list[int]) -> dict[str, Floats | float]:
    """What a suspect is, and whether the other photograph has its twin."""
    things, others = own.own.things, own.other.things
    in_movers = overlaps(boxes, things.boxes) / areas(boxes)[:, None] * things.moving
    return {
        **_shares_of_groups(1.5 * things.logits[numbers]),
        "thing": things.logits[numbers, : len(LASTING_KINDS)].max(axis=1),
        "level": things.level,
        "twin": (things.vectors[numbers] @ others.vectors.T).max(axis=1),
        "in_mover": in_movers.max(axis=1),
    }


def _shares_of_groups(logits: Floats) -> dict[str, Floats]:
    """From a row of logits over LABELS for each suspect, its probability of each of GROUPS."""
    probs = softmax(logits, axis=-1)
    return {
        name: probs[..., [*map(LABELS.index, kinds)]].sum(axis=-1) for name, kinds in GROUPS.items()
    }


def _share(weights: Floats, layers: Floats) -> Floats:
    """Of each suspect's weights, that lies under a map of its own."""
    return np.asarray((weights * layers).sum(axis=(1, 2)) / (weights.sum(axis=(1, 2)) + 1e-9))
