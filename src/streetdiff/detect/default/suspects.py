"""What may have changed in a photograph, and the evidence about each such suspect.

Suspects are OWL-ViT's boxes; for what has no box, such as a rebuilt front, regions of patches that
differ; and the regions of temporary things. `score.py` weighs the evidence.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.special import softmax
from torch import Tensor
from torch.nn.functional import max_pool2d

from streetdiff.detect.default.occlusion import behind_traffic, places_of
from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.default.score import Evidence, Score, as_evidence
from streetdiff.detect.default.temporary import TEMPORARY, Peak, peaks
from streetdiff.detect.default.things import (
    EVERYWHERE,
    Things,
    areas,
    carries,
    coverage,
    distinct,
    ious,
    mean_under,
    overlaps,
)
from streetdiff.detect.detection import MaskClass, Side, Surface
from streetdiff.detect.kinds import LABELS, LASTING_KINDS
from streetdiff.detect.masks import box_of, pieces
from streetdiff.imagery.pixels import Floats, size_of

Source: TypeAlias = Literal["box", "region", "temporary"]

MOST_BOXES, MOST_REGIONS = 60, 5
"""Of a photograph; and of each map that gives regions."""
MIN_SIDE = 0.03
"""A box's longer side, as a share of the frame's."""
MIN_IN_VIEW, MAX_HIDDEN = 0.4, 0.75
"""With less of it in the other frame, or more of it behind traffic there, a suspect is never a
change. A vehicle's box holds more than the vehicle, so the second is the more lenient."""
RING = 2.5
"""In patches: the width of a suspect's surroundings."""
ALARM_RANGE = -12, 8
"""In log-odds. Beyond it, the head's alarm tells no more."""
MOST_SHORTLISTED = 16
MIN_LOG_ODDS = -5.5
"""Of the first look. No suspect from below this became a change on the `train` rows."""
BOX_LEAD = 1.0
"""In log-odds. A box is tighter than a region, and parts two things that stand side by side."""
PART, CORE = 0.1, 0.35
"""Shares of a suspect's change. From the first, one within it is only a part of it. From the
second, a thing within a region is what changed, and the rest of the region its surroundings. Chosen
by which fitted the `train` rows' boxes better."""

MIN_TINT = 12
"""The difference in a* and b* from which a wall is suspected of a new coat of paint."""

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
    source: Source
    logits: Floats
    """For each of LABELS: OWL-ViT's, less much for a kind that a temporary thing cannot be."""

    @property
    def whereabouts(self) -> str:
        column, row = (self.box.reshape(2, 2).mean(axis=0) * 3).astype(int)
        part = f"{('upper', 'middle', 'lower')[row]} {('left', 'centre', 'right')[column]}"
        return f"the {part} of the {self.side} photograph"

    def share_in(self, cover: Floats | float) -> float:
        """The share of its change that lies under a map of its photograph's patches."""
        mass = _change_in(self.covers[self.side], self.changed)
        return float((mass * cover).sum() / mass.sum())

    def lies_in(self, others: Iterable["Suspect"]) -> bool:
        """Whether most of its change is under those others."""
        covers = [one.covers[self.side] for one in others]
        return self.share_in(np.max(covers, axis=0, initial=0)) >= 0.5

    def holds(self, other: "Suspect", share: float) -> bool:
        """Whether a smaller one in its photograph lies in it, and has that share of its change."""
        within = other.side == self.side and other.lies_in([self])
        return within and share <= self.share_in(other.covers[self.side]) < 0.5


def suspects_in(
    own: Prediction, other: Prediction, changed: Tensor, maps: Floats | None = None
) -> tuple[list[Suspect], pd.DataFrame]:
    """The suspects, and a row of evidence for each.

    Args:
        changed: Each patch's probability.
        maps: The photograph's `temporary_maps`. Without them, no temporary thing is a suspect.
    """
    things, shape = own.own.things, own.own.patches.shape
    numbers = _likeliest(things, size_of(own.own.canvas))
    temporary = [] if maps is None else [*peaks(maps, own.compared.numpy())]
    regions = [*_regions(own, changed), *(peak.region for peak in temporary)]
    outlines = np.array([box_of(one) for one in regions], np.float32).reshape(-1, 4)
    outlines /= np.tile(shape[::-1], 2)
    # A region takes its kind from the box that is likest it.
    fits = 2 * np.log(ious(outlines, things.boxes) + 0.01) + _lasting(things) / 2
    boxes = np.vstack([things.boxes[numbers], outlines])
    covers = np.stack([*coverage(things.boxes[numbers], shape), *regions]).astype(np.float32)
    counts = len(numbers), len(regions) - len(temporary), len(temporary)
    sources = np.repeat(["box", "region", "temporary"], counts)
    numbers += fits.argmax(axis=1).tolist()

    places = places_of(own, boxes, covers)
    change = _change_in(covers * own.compared.numpy(), changed)
    evidence = pd.DataFrame(
        _difference(own, other, boxes, covers, changed)
        | _view(own, boxes, covers)
        | {"hidden": _share(change, behind_traffic(own, places))}
        | _kind(own, boxes, numbers)
        | {"region": sources == "region"},
        dtype=np.float32,
    )
    rows = evidence.index[sources == "temporary"]
    evidence = evidence.join(_temporary(own, temporary).set_axis(rows)).fillna(0)
    logits = things.logits[numbers]
    for row, peak in zip(rows, temporary, strict=True):
        logits[row, ~np.isin(LABELS, GROUPS[peak.group])] -= 100
    evidence["tree_gone"] = evidence["plant_gone"] * (2 * evidence["tree"]).clip(upper=1)
    carried = other.flow.pull(Tensor(covers)).numpy() * other.compared.numpy()
    kept = np.flatnonzero((evidence["in_view"] > MIN_IN_VIEW) & (evidence["hidden"] < MAX_HIDDEN))
    suspects = [
        Suspect(
            own.side,
            boxes[n],
            places[n],
            {own.side: covers[n], other.side: carried[n]},
            changed.numpy(),
            sources[n].item(),
            logits[n],
        )
        for n in kept
    ]
    return suspects, evidence.iloc[kept]


def shortlist(suspects: Sequence[Suspect], evidence: pd.DataFrame, score: Score) -> list[int]:
    """The numbers of the likeliest, at least one, less any that mostly lie in likelier ones.

    Temporary things compete only with each other, since their log-odds are on another scale.
    """
    log_odds = score.first_look(as_evidence(evidence)).numpy()
    ranks = log_odds + [BOX_LEAD * (one.source == "box") for one in suspects]
    rivals: dict[bool, list[Suspect]] = {True: [], False: []}
    chosen: list[int] = []
    for number in np.argsort(-ranks, kind="stable").tolist():
        one = suspects[number]
        likelier = rivals[one.source == "temporary"]
        if (log_odds[number] > MIN_LOG_ODDS or not chosen) and not one.lies_in(likelier):
            chosen.append(number)
            likelier.append(one)
    return chosen[:MOST_SHORTLISTED]


def each_once(changes: Sequence[Suspect]) -> list[Suspect]:
    """Of changes with the likeliest first. A sign's post is no change of its own.

    A temporary thing gives way to boxes that hold it, or to parts that make it up if they are
    several or likelier. Otherwise it takes the place of what it holds.
    """
    changes = [
        one
        for one in changes
        if not any(one.side == sign.side and carries(one.box, sign.box) for sign in changes)
    ]
    boxes = [one for one in changes if one.source == "box"]

    def gives_way(number: int, one: Suspect) -> bool:
        parts = [x for x in changes if x.source == "region" and x.lies_in([one])]
        likelier = [x for x in parts if x in changes[:number]]
        return one.lies_in(boxes + (parts if len(parts) > 1 else likelier))

    kept = [x for n, x in enumerate(changes) if x.source == "temporary" and not gives_way(n, x)]
    kept += [one for one in changes if one.source != "temporary" and not one.lies_in(kept)]
    return _without_nesting(kept)


def _without_nesting(changes: Sequence[Suspect]) -> list[Suspect]:
    """A lamp's base gives way to the lamp, and the region round a poster to the poster."""
    things = [one for one in changes if one.source != "region"]
    kept = [x for x in changes if x in things or not any(x.holds(one, CORE) for one in things)]
    return [
        part
        for part in kept
        if not any(x.source in ("box", part.source) and x.holds(part, PART) for x in kept)
    ]


def _change_in(covers: Floats, changed: Tensor | Floats) -> Floats:
    """Patches that hardly differ count for next to nothing, so a wall lies in its new poster."""
    return np.asarray(covers * (np.asarray(changed) + 0.05) ** 2)


def _shares_of_groups(logits: Floats) -> dict[str, Floats]:
    """From a row of logits over LABELS for each suspect, its probability of each of GROUPS."""
    probs = softmax(logits, axis=-1)
    return {
        name: probs[..., [*map(LABELS.index, kinds)]].sum(axis=-1) for name, kinds in GROUPS.items()
    }


def _lasting(things: Things) -> Floats:
    """Each box's best logit as a lasting thing. Windows would crowd out all else."""
    logits = things.logits[:, : len(LASTING_KINDS)].copy()
    logits[:, EVERYWHERE] -= 1
    return np.asarray(logits.max(axis=1))


def _likeliest(things: Things, size: tuple[int, int]) -> list[int]:
    sides = (things.boxes[:, 2:] - things.boxes[:, :2]) * size / np.sqrt(np.prod(size))
    unfit = (sides.max(axis=1) < MIN_SIDE) | (sides.min(axis=1) < 1e-3) | (sides.prod(axis=1) > 0.6)
    return distinct(things.boxes, np.where(unfit, -99, _lasting(things)))[:MOST_BOXES]


def _regions(own: Prediction, changed: Tensor) -> Iterator[np.ndarray]:
    """All of a change, its core, what the head alone marks, and walls of another colour."""
    lasting = changed * (1 - own.of(MaskClass.TRANSIENT)) * own.compared
    marked = (own.of(MaskClass.OBJECT) > 0.4) & own.compared
    tinted = own.colour_gap.norm(dim=0) * own.walls > MIN_TINT
    for mask in (lasting > 0.3, lasting > 0.65, marked, tinted):
        found = sorted(pieces(mask.numpy()), key=np.count_nonzero, reverse=True)
        yield from (piece for piece in found[:MOST_REGIONS] if piece.sum() >= 3)


def _share(weights: Floats, layers: Floats) -> Floats:
    """Of each suspect's weights, that lies under a map of its own."""
    return np.asarray((weights * layers).sum(axis=(1, 2)) / (weights.sum(axis=(1, 2)) + 1e-9))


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


def _temporary(own: Prediction, found: Sequence[Peak]) -> pd.DataFrame:
    """How surely each is a temporary thing, and whether the other photograph shows one like it."""
    rows = [
        (
            1,
            peak.log_odds,
            mean_under(peak.weights[None], own.likeness.deep_anywhere)[0],
            *(peak.group == group for group in TEMPORARY),
        )
        for peak in found
    ]
    names = ["temporary", "peak", "peak_likeness", *(f"is_{x}" for x in TEMPORARY)]
    return pd.DataFrame(rows, columns=names, dtype=np.float32)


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
    return defaultdict(lambda: none, rows, temporary=none + 1, one_drive=none + own.one_drive)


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
