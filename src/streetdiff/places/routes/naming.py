"""What kind each thing is, and which of a pass's things are worth listing.

OWL-ViT finds street furniture well, but takes a bin for a post box. SigLIP names it from a crop.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import shapely
from scipy.special import softmax

from streetdiff.detect import kinds, networks
from streetdiff.detect.default.crops import SHARPNESS
from streetdiff.detect.default.things import areas, overlaps
from streetdiff.detect.kinds import LABELS, LASTING_KINDS
from streetdiff.drives.passes import Frame
from streetdiff.drives.tracks import Array
from streetdiff.engine.stage import file_digest
from streetdiff.imagery.pixels import size_of
from streetdiff.models.hub import checkpoint
from streetdiff.places.routes.findings import Box, Sighting, Thing
from streetdiff.places.routes.things import LOGIT_SCALE, Followed

FURNITURE = (
    *("traffic sign", "shop sign", "poster", "banner", "graffiti", "bus stop", "kiosk", "bench"),
    *("bin", "rubbish", "container", "post box", "utility box", "fire hydrant", "planter"),
)
UNLISTED_KINDS = ("building", "door or window")
NAMED_FROM, LISTED_FROM = 0.2, 0.15
"""The probability of being furniture from which SigLIP names a thing; and the confidence from which
it is listed. Most boxes hold pieces of wall, or nothing, and matter only if they change."""
CONTEXT = 0.2
"""The margin of a thing's crop."""
ONE_SPOT_M = 1.0


def fingerprint() -> tuple[str, str]:
    """All that `crop_logits` depends on, besides the crops."""
    return checkpoint(kinds.MODEL).revision, file_digest(kinds.VECTORS)


def crop_logits(frame: Frame, box: Box, context: float, device: str) -> list[float]:
    """SigLIP's, over LABELS, for a box with a margin. May raise ItemError."""
    pixels = frame.picture.load()
    crop = kinds.crop_around(pixels, np.multiply(box, size_of(pixels) * 2), context)
    (vector,) = networks.image_embedder(kinds.MODEL, device).embed([crop])
    cosines = kinds.by_label(vector @ kinds.description_vectors("siglip").T)
    return [*map(float, SHARPNESS * cosines)]


def named(one: Followed, logits: Array | None) -> Thing:
    """With the kind on which OWL-ViT and any `logits` of SigLIP's agree best."""
    own = LOGIT_SCALE * np.array(one.logits)
    shares = softmax(own if logits is None else own / 2 + logits)[: len(LASTING_KINDS)]
    confidence = round(one.thing.confidence * float(shares.max()), 3)
    return replace(one.thing, kind=LASTING_KINDS[shares.argmax()], confidence=confidence)


def listed(followed: Sequence[Followed], look: Callable[[Sighting], Array]) -> list[Thing]:
    """Each once, in their order. `look` gives SigLIP's logits for a sighting."""
    found = []
    for one in followed:
        if one.is_site:
            continue
        furniture = softmax(LOGIT_SCALE * np.array(one.logits))[np.isin(LABELS, FURNITURE)].sum()
        closer = furniture * one.thing.confidence >= NAMED_FROM
        thing = named(one, look(one.thing.sightings[0]) if closer else None)
        if thing.confidence >= LISTED_FROM and thing.kind not in UNLISTED_KINDS:
            found.append((thing, shapely.LineString(one.footprint)))
    kept: list[tuple[Thing, shapely.LineString]] = []
    for thing, shape in sorted(found, key=lambda one: -one[0].confidence):
        rivals = (
            other
            for other, at in kept
            if other.kind == thing.kind and at.distance(shape) < ONE_SPOT_M
        )
        if all(_seen_apart(thing, other) for other in rivals):
            kept.append((thing, shape))
    ids = {thing.id for thing, _ in kept}
    return [thing for thing, _ in found if thing.id in ids]


def _seen_apart(first: Thing, second: Thing) -> bool:
    """Whether frames show both, and neither within the other, as with two signs on one pole."""
    theirs = {one.frame: one.box for one in second.sightings}
    pairs = np.array(
        [(one.box, theirs[one.frame]) for one in first.sightings if one.frame in theirs]
    )
    inside = [overlaps(*pair[:, None])[0, 0] / areas(pair).min() for pair in pairs]
    return bool(inside and np.median(inside) < 0.5)
