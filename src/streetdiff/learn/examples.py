"""What a model is trained on: pairs with their labels, and pairs made from them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from streetdiff.detect.detection import Labels, MaskClass
from streetdiff.detect.masks import enlarged
from streetdiff.engine.stage import content_key
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask, Rgb, resize, size_of
from streetdiff.learn.datasets import LabelledPair

PATCH_REACH = (0.06, 0.2)
"""The least and the most that a planted patch's corners lie from its centre, in frames."""


@dataclass(frozen=True)
class Patch:
    """A polygon, in shares of the frame, that `seed` places."""

    seed: int

    def mask(self, size: tuple[int, int]) -> Mask:
        random = np.random.default_rng(self.seed)
        # The middle of the frame, where a street has things and not sky or road.
        centre = random.uniform((0.15, 0.35), (0.85, 0.65))
        corners = centre + random.uniform(*PATCH_REACH, 2) * random.uniform(-1, 1, (12, 2))
        outline = cv2.convexHull((corners * size).astype(np.int32))
        return np.asarray(cv2.fillConvexPoly(np.zeros(size[::-1], np.uint8), outline, (1,)) > 0)


@dataclass(frozen=True)
class Planted:
    """A photograph with a patch of another, mirrored, pasted into it."""

    source: Picture
    donor: Picture
    patch: Patch

    @property
    def name(self) -> str:
        return self.source.name

    @cached_property
    def digest(self) -> str:
        return content_key("planted", self.source.digest, self.donor.digest, self.patch)

    def load(self) -> Rgb:
        pixels = self.source.load()
        size = size_of(pixels)
        donor = resize(self.donor.load(), size)[:, ::-1]
        return np.where(self.patch.mask(size)[..., None], donor, pixels)


@dataclass(frozen=True)
class Example:
    source: LabelledPair
    before: Picture
    after: Picture
    size: tuple[int, int]
    """Of the after photograph."""
    labelled_size: tuple[int, int]
    classes: frozenset[int]
    """Those that its labels hold."""
    caption: str = ""
    patch: Patch | None = None

    @classmethod
    def of(cls, source: LabelledPair) -> "Example":
        """Opens every file, so that a bad one raises ItemError now and not an hour later."""
        before, after = source.pair.before.picture, source.pair.after.picture
        sizes = {"before": size_of(before.load()), "after": size_of(after.load())}
        classes = frozenset(np.unique(source.truth(sizes[source.mask_side])).tolist())
        return cls(source, before, after, sizes["after"], sizes[source.mask_side], classes)

    @cached_property
    def digest(self) -> str:
        return content_key(self.source.digest, self.caption, self.patch)

    @property
    def changed(self) -> bool:
        """Whether the verdict should be `changed`."""
        return self.source.pair_only or MaskClass.OBJECT in self.classes

    def labels(self, size: tuple[int, int]) -> Labels:
        """Stretched to `size`, whichever photograph they were drawn on."""
        if self.patch:
            return self.patch.mask(size).astype(np.uint8)
        return enlarged(self.source.truth(self.labelled_size), size)


def lacking(examples: Sequence[Example]) -> str | None:
    """Why the default detector could learn nothing from these, if so."""
    if not any(one.changed for one in examples):
        return "none has changed, so the detector would only learn to say nothing. Add some."
    if all(one.source.pair_only for one in examples):
        return (
            "none is unchanged, so the detector would only learn to say changed. Add --unchanged."
        )
    return None


def balanced(examples: Sequence[Example], labelled_share: float) -> list[Example]:
    """With the pairs of sets that have masks repeated, until they are about that share of all."""
    sets = {one.source.set_name for one in examples if one.source.masks}
    labelled = [one for one in examples if one.source.set_name in sets]
    wanted = (len(examples) - len(labelled)) * labelled_share / (1 - labelled_share)
    return [*examples, *labelled * (round(wanted / max(len(labelled), 1)) - 1)]


def planted(examples: Sequence[Example], seed: int) -> Iterator[Example]:
    """A changed twin for each pair of a set that has no change at all.

    Without them, the easiest way to pass such pairs is to recognise the camera that took them.
    """
    random = np.random.default_rng(seed)
    changing = {one.source.set_name for one in examples if one.source.masks}
    for name in sorted({one.source.set_name for one in examples} - changing):
        own = [one for one in examples if one.source.set_name == name]
        for number, one in enumerate(own):
            patch, donor = Patch(int(random.integers(2**32))), own[random.integers(len(own))].after
            before = Planted(one.before, donor, patch) if number % 2 else one.before
            after = one.after if number % 2 else Planted(one.after, donor, patch)
            classes = frozenset({0, 1})
            yield Example(one.source, before, after, one.size, one.size, classes, patch=patch)
