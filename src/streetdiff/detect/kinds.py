"""What sort of thing a changed object is: one of a fixed list, or one of the user's phrases.

SigLIP compares the object's crop with words. This module loads torch only when there is an object.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike
from safetensors.numpy import load_file

from streetdiff.detect.detection import ChangedObject, Detection, MaskClass, Side
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Rgb, size_of

MODEL = "google/siglip2-base-patch16-224"
VECTORS = Path(__file__).parent / "default" / "vectors.safetensors"
"""How SigLIP and OWL-ViT read each description, so that a run need not load their text models."""

KINDS: dict[str, tuple[str, ...]] = {
    "building": ("a building", "a house", "a tower block", "the facade of a building"),
    "shop front": ("a shop front",),
    "door or window": ("a door", "a window", "a garage door"),
    "scaffolding": ("scaffolding", "a building covered in scaffolding"),
    "construction site": (
        "a construction site",
        "a pile of rubble and debris",
        "a building under construction",
    ),
    "crane": ("a tower crane",),
    "hoarding": ("a construction hoarding",),
    "fence": ("a fence", "a gate", "a railing"),
    "wall": ("a wall",),
    "barrier": (
        "a roadworks barrier",
        "a red and white plastic barrier",
        "an orange construction barrier",
    ),
    "traffic cone": ("a traffic cone",),
    "bollard": ("a bollard",),
    "pole": ("a pole", "a street lamp"),
    "traffic light": ("a traffic light",),
    "traffic sign": ("a traffic sign", "a speed limit sign", "a street name sign"),
    "shop sign": ("a shop sign",),
    "poster": ("a poster", "an advertising billboard", "a sandwich board sign"),
    "banner": ("a banner", "a flag"),
    "graffiti": ("graffiti", "a mural"),
    "awning": ("an awning", "a parasol"),
    "bus stop": ("a bus shelter", "a bus stop sign"),
    "kiosk": ("a kiosk", "a market stall", "a telephone booth"),
    "bench": ("a bench", "cafe tables and chairs"),
    "bin": ("a litter bin", "a wheelie bin", "a trash can"),
    "rubbish": ("garbage bags", "a cardboard box"),
    "container": ("a shipping container", "a dumpster", "a portable toilet"),
    "post box": ("a post box",),
    "utility box": ("an electrical utility cabinet", "a parking meter"),
    "fire hydrant": ("a fire hydrant",),
    "planter": ("a planter with flowers",),
    "bicycle rack": ("a bicycle rack",),
    "crossing": ("a zebra crossing",),
    "cycle lane": (
        "a painted bike lane",
        "a green bike lane on a road",
        "a red cycle lane on a road",
    ),
    "road marking": ("an arrow painted on a road", "white road markings"),
    "tree": ("a tree",),
    "vegetation": ("a hedge", "bushes"),
    "vehicle": ("a car", "a van", "a truck", "a bus", "a train", "a bicycle", "a motorcycle"),
    "person": ("a person", "a cyclist"),
}
"""Each kind, and the descriptions by which it is known. `python -m recipe` embeds them."""
DESCRIPTIONS = KINDS | {
    "number plate": ("a license plate",),
    "nothing": ("a shadow", "the sky", "a road", "a sidewalk", "lens flare", "a logo", "a street"),
}
"""The kinds, and what else a box or a crop may show."""
LABELS = tuple(DESCRIPTIONS)
LASTING_KINDS = LABELS[: LABELS.index("vegetation")]

CONTEXT = 0.15
"""The margin around an object, as a share of its width and height."""
MIN_ASPECT = 0.6
"""A narrower crop is widened, because SigLIP squeezes it into a square."""
PHRASE_MARGIN = 0.015
"""A phrase describes a crop if its cosine comes this close to the best kind's. Of the labelled
things of London's `train` rows, 64% pass for their own kind and 8% for another."""


def caption(words: str) -> str:
    return f"a photo of {words}."


@cache
def description_vectors(model: Literal["siglip", "owlvit"]) -> Floats:
    """A row for each description, in the order of DESCRIPTIONS."""
    return load_file(VECTORS)[model]


def by_label(scores: Floats) -> Floats:
    """From a score for each description to the best one for each of LABELS, in the last axis."""
    starts = np.cumsum([0, *map(len, DESCRIPTIONS.values())])[:-1]
    return np.maximum.reduceat(scores, starts, axis=-1)


def likeliest_kind(scores: Floats) -> str:
    """Of a lasting change, from a score for each of LABELS."""
    return LASTING_KINDS[scores[: len(LASTING_KINDS)].argmax()]


def with_kinds(detection: Detection, before: Picture, after: Picture, device: str) -> Detection:
    """`detection` with a kind for each lasting object, and for any other whose class tells it."""
    unknown = [found for found in detection.lasting if found.kind is None]
    kinds = {}
    if unknown:
        images = _embedded(unknown, {"before": before, "after": after}, device)
        cosines = by_label(images @ description_vectors("siglip").T)
        kinds = {found.id: likeliest_kind(row) for found, row in zip(unknown, cosines, strict=True)}
    objects = (
        replace(found, kind=found.kind or kinds.get(found.id) or _plain_kind(found))
        for found in detection.objects
    )
    return replace(detection, objects=tuple(objects))


def described_by(
    detection: Detection, photographs: Mapping[Side, Picture], phrases: tuple[str, ...], device: str
) -> Iterator[ChangedObject]:
    """The objects that one of `phrases` describes about as well as any kind, labelled with it."""
    if not detection.objects:
        return
    # What was there before an alteration has gone, and that may be the change looked for.
    altered = [found for found in detection.objects if found.direction == "altered"]
    versions = [*detection.objects, *(replace(found, direction="removed") for found in altered)]
    ahead = leads(_embedded(versions, photographs, device), phrases, device)
    for found in detection.objects:
        lead = ahead[[version.id == found.id for version in versions]].max(axis=0)
        if lead.max() > -PHRASE_MARGIN:
            yield replace(found, label=phrases[lead.argmax()])


def leads(images: Floats, phrases: tuple[str, ...], device: str) -> Floats:
    """Images × phrases: how far the phrase's cosine with an embedding exceeds the best kind's."""
    rivals = (images @ description_vectors("siglip").T).max(axis=1, keepdims=True)
    return np.asarray(images @ phrase_vectors(phrases, device).T - rivals, np.float32)


def _plain_kind(found: ChangedObject) -> str:
    if found.mask_class == MaskClass.VEGETATION:
        return "vegetation"
    return "person" if found.label == "person" else "vehicle"


def _embedded(
    objects: Sequence[ChangedObject], photographs: Mapping[Side, Picture], device: str
) -> Floats:
    from streetdiff.detect import networks

    pixels = {side: photographs[side].load() for side in {found.seen_in for found in objects}}
    crops = [
        crop_around(pixels[one.seen_in], one.bbox if one.seen_in == "after" else one.bbox_before)
        for one in objects
    ]
    return networks.image_embedder(MODEL, device).embed(crops)


def crop_around(photograph: Rgb, box: ArrayLike, context: float = CONTEXT) -> Rgb:
    """A box in pixels with a margin, moved inside the photograph if it reaches past an edge."""
    corners, size = np.reshape(box, (2, 2)), np.array(size_of(photograph))
    sides = np.maximum(corners[1] - corners[0], 16)
    sides = np.minimum(np.maximum(sides, MIN_ASPECT * sides[::-1]) * (1 + 2 * context), size)
    corner = (corners.mean(axis=0) - sides / 2).clip(0, size - sides)
    left, top, right, bottom = np.r_[corner, corner + sides].round().astype(int)
    return photograph[top:bottom, left:right]


@cache
def phrase_vectors(phrases: tuple[str, ...], device: str) -> Floats:
    from streetdiff.detect import networks

    return networks.phrase_embedder(MODEL, device).embed([caption(phrase) for phrase in phrases])
