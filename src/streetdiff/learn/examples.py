"""What a model is trained on: pairs with their labels, and pairs made from them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from streetdiff.detect.detection import SIDES, Labels, MaskClass, Side
from streetdiff.detect.masks import enlarged, pixel_positions
from streetdiff.detect.rectify import FramePairs
from streetdiff.engine.stage import content_key
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, Rgb, resize, shrink_to, size_of
from streetdiff.learn.labels import LabelledPair
from streetdiff.panel.pairs import Pair, Photograph

PATCH_REACH = (0.06, 0.2)
"""The least and the most that a planted patch's corners lie from its centre, in frames."""
UNCHANGED_NEEDED = 0.5
"""Unchanged pairs for each changed one."""
IN_DOUBT = 255
"""In an example's labels: a pixel from which nothing is learned, as in an unsure box."""
_RETAKEN_SIDE_PX = 1280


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
class Retaken:
    """A photograph as if taken again, from a step away, in other light and by another camera."""

    source: Picture
    seed: int

    @property
    def name(self) -> str:
        return self.source.name

    @cached_property
    def digest(self) -> str:
        return content_key("retaken", self.source.digest, self.seed)

    def load(self) -> Rgb:
        random = np.random.default_rng(self.seed)
        pixels = shrink_to(self.source.load(), _RETAKEN_SIDE_PX)
        return _recorded(_relit(_moved(pixels, random), random), random)


def _waves(size: tuple[int, int], count: int, random: np.random.Generator) -> Floats:
    """Smooth noise of about unit size, with `count` waves along the shorter side."""
    grid = [round(count * side / min(size)) + 1 for side in size[::-1]]
    noise = random.normal(size=grid).astype(np.float32)
    return np.asarray(cv2.resize(noise, size, interpolation=cv2.INTER_CUBIC), np.float32)


def _moved(pixels: Rgb, random: np.random.Generator) -> Rgb:
    """A shift, a zoom and a slight roll, and an uneven shift that stands in for parallax."""
    size = size_of(pixels)
    centre, side = np.divide(size, 2), math.sqrt(math.prod(size))
    view = cv2.getRotationMatrix2D(tuple(centre), random.normal(0, 2), random.uniform(0.85, 1.1))
    view[:, 2] = view[:, 2] + random.normal(0, (0.07, 0.025)) * side
    parallax = np.dstack([_waves(size, 2, random) * reach * side for reach in (0.025, 0.008)])
    places = (cv2.transform(pixel_positions(size), view) + parallax).astype(np.float32)
    return np.asarray(cv2.remap(pixels, places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REFLECT))


def _relit(pixels: Rgb, random: np.random.Generator) -> Rgb:
    """Shadows, and another exposure, white balance and saturation."""
    size, light = size_of(pixels), pixels.astype(np.float32) / 255
    shade = np.clip(6 * (_waves(size, 3, random) + 0.4 * _waves(size, 12, random) - 0.4), 0, 1)
    light *= 1 - random.uniform(0, 0.6) * shade[..., None]
    grey = light.mean(axis=2, keepdims=True)
    light = (grey + random.uniform(0.3, 1.5) * (light - grey)).clip(0, 1)
    gains = random.uniform(0.7, 1.4) * random.uniform(0.88, 1.12, 3)
    light = light ** random.uniform(0.6, 1.6) * gains + random.uniform(-0.05, 0.12)
    return np.asarray(255 * light.clip(0, 1), np.uint8)


def _recorded(pixels: Rgb, random: np.random.Generator) -> Rgb:
    """Blur, grain and compression."""
    blurred = cv2.GaussianBlur(pixels, (0, 0), random.uniform(0.2, 1.3))
    grainy = (blurred + random.normal(0, random.uniform(0, 5), pixels.shape)).clip(0, 255)
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(35, 95))]
    _, jpeg = cv2.imencode(".jpg", grainy.astype(np.uint8), quality)
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR), np.uint8)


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
    made: bool = False
    """Made from a labelled pair, and not one itself."""
    turned: bool = False
    """`before` and `after` have changed places, so that the labels lie on `after`."""

    @classmethod
    def of(cls, source: LabelledPair) -> "Example":
        """Opens every file, so that a bad one raises ItemError now and not an hour later."""
        before, after = source.pair.before.picture, source.pair.after.picture
        sizes = {"before": size_of(before.load()), "after": size_of(after.load())}
        classes = frozenset(np.unique(source.truth(sizes[source.mask_side])).tolist())
        return cls(source, before, after, sizes["after"], sizes[source.mask_side], classes)

    @cached_property
    def digest(self) -> str:
        return content_key(self.source.digest, self.caption, self.patch, *[True] * self.turned)

    @property
    def changed(self) -> bool:
        """Whether the verdict should be `changed`."""
        return self.source.pair_only or MaskClass.OBJECT in self.classes

    @property
    def tuning_key(self) -> tuple[object, ...]:
        """What the default detector's tuning depends on, besides `digest`."""
        pair = self.source.pair
        return self.changed, FramePairs().key(pair), pair.stood_together, pair.faced_apart

    def labels(self, size: tuple[int, int]) -> Labels:
        """Stretched to `size`. They lie on the photograph that they were drawn on."""
        if self.patch:
            return self.patch.mask(size).astype(np.uint8)
        truth = enlarged(self.source.truth(self.labelled_size), size)
        return np.where(self.source.in_doubt(truth), np.uint8(IN_DOUBT), truth)


def facing_labels(examples: Iterable[Example]) -> Iterator[Example]:
    """Each with its labelled photograph second, which is the one that LangSCD's networks mark."""
    for example in examples:
        for source in example.source.by_side:
            one = example if source is example.source else Example.of(source)
            one = replace(one, caption=example.caption)
            if source.masks and source.mask_side == "before":
                size = one.labelled_size
                one = replace(one, before=one.after, after=one.before, size=size, turned=True)
            yield one


def sides_labelled(examples: Sequence[Example]) -> tuple[Side, ...]:
    """The photographs on which some change is drawn."""
    drawn = {one.source.mask_side for one in examples if any(one.classes) and not one.made}
    return tuple(side for side in SIDES if side in drawn)


def lacks_unchanged(examples: Sequence[Example]) -> bool:
    """Whether too few of the real pairs are unchanged to teach a model to be quiet."""
    changed = [any(one.classes) for one in examples if not one.made]
    return changed.count(False) < UNCHANGED_NEEDED * sum(changed)


def retaken(examples: Sequence[Example], seed: int) -> Iterator[Example]:
    """An unchanged pair for each changed one: one of its photographs, and that taken again."""
    random = np.random.default_rng(seed)
    for number, one in enumerate([one for one in examples if any(one.classes)]):
        picture = one.before if number % 2 else one.after
        both = [picture, Retaken(picture, int(random.integers(2**32)))]
        before, after = both[:: random.choice([1, -1])]
        pair = Pair(one.source.id, Photograph(before), Photograph(after))
        source = LabelledPair(pair, (), f"{one.source.set_name}, retaken", one.source.place)
        yield Example(source, before, after, one.size, one.size, frozenset({0}), made=True)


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
            yield Example(
                one.source, before, after, one.size, one.size, classes, "", patch, made=True
            )
