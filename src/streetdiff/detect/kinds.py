"""What sort of thing a changed object is: one of a fixed list, or one of the user's phrases.

SigLIP compares the object's crop with words. This module loads torch only when there is an object.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from streetdiff.detect.detection import ChangedObject, Detection, MaskClass, Side
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Rgb

MODEL = "google/siglip-base-patch16-224"
KIND_VECTORS = Path(__file__).parent / "default" / "kinds.safetensors"
"""SigLIP's reading of each description, so that a run need not load its text model."""

KINDS: dict[str, tuple[str, ...]] = {
    "building": ("a building", "a house", "the facade of an apartment building"),
    "shop front": ("a shop front",),
    "door or window": ("a door", "a window", "a garage door"),
    "scaffolding": ("scaffolding on a building",),
    "construction site": ("a construction site", "a pile of rubble and debris", "a crane"),
    "fence": ("a fence", "a gate", "a railing"),
    "wall": ("a wall",),
    "barrier": ("a red and white roadworks barrier", "a concrete road barrier"),
    "traffic cone": ("a traffic cone",),
    "bollard": ("a bollard",),
    "pole": ("a utility pole", "a street lamp"),
    "traffic light": ("a traffic light",),
    "traffic sign": ("a traffic sign", "a speed limit sign", "a street name sign"),
    "shop sign": ("a shop sign",),
    "poster": ("a poster", "an advertising billboard", "an information board"),
    "banner": ("a banner", "a flag"),
    "graffiti": ("graffiti", "a mural"),
    "awning": ("an awning", "a parasol"),
    "bus stop": ("a bus shelter", "a bus stop sign"),
    "kiosk": ("a kiosk", "a market stall", "a telephone booth"),
    "bench": ("a bench", "cafe tables and chairs"),
    "bin": ("a litter bin", "a wheelie bin", "a trash can"),
    "container": ("a shipping container", "a dumpster", "a portable site cabin"),
    "post box": ("a post box",),
    "utility box": ("an electrical utility cabinet", "a parking meter", "a ticket machine"),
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
    "vehicle": ("a car", "a van", "a truck", "a bus", "a bicycle", "a motorcycle"),
    "person": ("a person",),
}
"""Each kind, and the descriptions by which it is known. `python -m recipe` embeds them."""

CONTEXT = 0.1
"""The margin around an object, as a share of its width and height."""
MIN_ASPECT = 0.6
"""A narrower crop is widened, because SigLIP squeezes it into a square."""
PHRASE_MARGIN = 0.015
"""A phrase describes a crop if its cosine comes this close to the best kind's."""

_DYNAMIC_KINDS = ("vehicle", "person")


def caption(words: str) -> str:
    return f"a photo of {words}."


def with_kinds(detection: Detection, before: Picture, after: Picture, device: str) -> Detection:
    """`detection` with a kind for each lasting object, and for any other whose class tells it."""
    unknown = [found for found in detection.lasting if found.kind is None]
    kinds = {}
    if unknown:
        images = _embedded(unknown, {"before": before, "after": after}, device)
        cosines = {kind: (images @ vectors.T).max(axis=1) for kind, vectors in _vectors().items()}
        lasting = [kind for kind in KINDS if kind not in _DYNAMIC_KINDS]
        best = np.argmax([cosines[kind] for kind in lasting], axis=0)
        kinds = {found.id: lasting[index] for found, index in zip(unknown, best, strict=True)}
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
    rivals = (images @ np.concatenate([*_vectors().values()]).T).max(axis=1, keepdims=True)
    return np.asarray(images @ _phrase_vectors(phrases, device).T - rivals, np.float32)


def _plain_kind(found: ChangedObject) -> str:
    if found.mask_class == MaskClass.VEGETATION:
        return "vegetation"
    return "person" if found.label == "person" else "vehicle"


def _embedded(
    objects: Sequence[ChangedObject], photographs: Mapping[Side, Picture], device: str
) -> Floats:
    from streetdiff.detect import networks

    pixels = {side: photographs[side].load() for side in {found.seen_in for found in objects}}
    crops = [_crop(found, pixels[found.seen_in]) for found in objects]
    return networks.image_embedder(MODEL, device).embed(crops)


def _crop(found: ChangedObject, photograph: Rgb) -> Rgb:
    corners = np.reshape(found.bbox if found.seen_in == "after" else found.bbox_before, (2, 2))
    sides = np.maximum(corners[1] - corners[0], 8)
    half = np.maximum(sides, MIN_ASPECT * sides[::-1]) * (0.5 + CONTEXT)
    centre = corners.mean(axis=0)
    left, top, right, bottom = np.r_[centre - half, centre + half].clip(0).astype(int)
    return photograph[top:bottom, left:right]


@cache
def _vectors() -> dict[str, Floats]:
    return load_file(KIND_VECTORS)


@cache
def _phrase_vectors(phrases: tuple[str, ...], device: str) -> Floats:
    from streetdiff.detect import networks

    return networks.phrase_embedder(MODEL, device).embed([caption(phrase) for phrase in phrases])
