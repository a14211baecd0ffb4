"""A pair compared patch by patch: where each lies in the other photograph, and how unlike it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import cv2
import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.special import expit
from torch import Tensor
from torch.nn.functional import avg_pool2d, max_pool2d

from streetdiff.detect.default.correlation import correlate, template_scores, window
from streetdiff.detect.default.features import ImageFeatures, affine_between
from streetdiff.detect.default.flow import Flow
from streetdiff.detect.default.geometry import Layout, Registration, register
from streetdiff.detect.default.head import CLASSES, Head, Logits
from streetdiff.detect.default.matching import Matches, match
from streetdiff.detect.detection import SIDES, MaskClass, Side, Surface
from streetdiff.detect.masks import DenseWarp, pixel_positions
from streetdiff.imagery.pixels import Floats, size_of

NEAR_ITS_PLACE = 4, 3
"""How many patches across and down a match is looked for."""
FOREGROUND_TEXTURE = -0.3, 0.0
"""Most of London's neighbouring frames are below the first, and hardly any reach the second."""
ONE_LIGHT = 15
"""The `light_gap` that parts London's frames of one drive from those of two."""


@dataclass(frozen=True)
class Likeness:
    """Each patch's best cosine with the other photograph."""

    near: Tensor
    """Near its place, at any size."""
    anywhere: Tensor
    deep_anywhere: Tensor
    """In DINOv2's last block."""
    texture: Tensor
    """How well the pixels correlate with the near match's."""


@dataclass(frozen=True)
class Prediction:
    """About one photograph. Maps are on its patch grid."""

    side: Side
    own: ImageFeatures
    other: ImageFeatures
    layout: Layout
    registration: Registration
    likeness: Likeness
    logits: Logits
    """The head's, as a batch of one."""
    light_gap: float
    """The median difference in CIELAB between matched spots. It is small within one drive."""

    @property
    def flow(self) -> Flow:
        return self.registration.flow

    @property
    def moved(self) -> float:
        """From 0, for one viewpoint, to 1, from about two camera heights apart."""
        return float(min(np.log1p(self.registration.travel), 1))

    @property
    def one_drive(self) -> float:
        """From 0 to 1: the light is the same and the camera moved on, so that what differs is
        mostly the viewpoint."""
        return float(self.moved * expit(6 * np.log(ONE_LIGHT / (self.light_gap + 1))))

    @cached_property
    def foreground_moved(self) -> float:
        """From 0, where the near pixels are found again, to 1. Unlike `moved`, it needs no pose,
        which distant matches alone can leave at rest."""
        texture = np.average(self.likeness.texture.numpy(), weights=self.layout.nearness + 1e-9)
        return float(np.interp(texture, FOREGROUND_TEXTURE, (1, 0)))

    def pull(self, other: Tensor) -> Tensor:
        """A map of the other photograph, laid on this one."""
        return self.flow.pull(other[None].float())[0]

    def of(self, mask_class: MaskClass) -> Tensor:
        """The head's probability."""
        return self._classes[CLASSES.index(mask_class)]

    @cached_property
    def _classes(self) -> Tensor:
        return self.logits.classes[0].softmax(dim=0)

    def surface(self, surface: Surface) -> Tensor:
        return self.own.patches.surfaces[surface]

    def other_surface(self, surface: Surface) -> Tensor:
        return self.pull(self.other.patches.surfaces[surface])

    @cached_property
    def holds(self) -> Tensor:
        """The probability that a changed thing is in this photograph, and not only in the other.

        The head's answer means little where little changed, so a thing's rim follows its middle.
        """
        weights = (1 - self.of(MaskClass.UNCHANGED)[None]) ** 2 + 1e-9
        total = avg_pool2d(self.logits.holds.sigmoid() * weights, 3, 1, 1)
        return (total / avg_pool2d(weights, 3, 1, 1))[0]

    @cached_property
    def colour_gap(self) -> Tensor:
        """2 × rows × columns: the difference in a* and b*, less the pair's usual one."""
        gap = self.own.patches.chroma - self.flow.pull(self.other.patches.chroma)
        return gap - gap[:, self.compared | ~self.compared.any()].median(dim=1)[0][:, None, None]

    @cached_property
    def walls(self) -> Tensor:
        """The probability that a patch is built in both photographs."""
        return self.surface(Surface.BUILT) * self.other_surface(Surface.BUILT) * self.compared

    @cached_property
    def compared(self) -> Tensor:
        """The patches that both photographs show, and that neither has masked out.

        A masked thing colours its neighbours' features, so they are left out too.
        """
        masked = self.own.patches.ignored | (self.pull(self.other.patches.ignored) > 0.5)
        return (self.flow.margin > 0) & (max_pool2d(masked[None].float(), 3, 1, 1)[0] == 0)

    @cached_property
    def warp(self) -> DenseWarp:
        # The affine part is carried on exactly; only the rest is held level past the outer patches.
        own, other = self.own, self.other
        here, there = (one.grid_to(size_of(one.canvas)) for one in (own, other))
        straight = affine_between(here, self.flow, there)
        rest = own.on_canvas(self.flow.target - self.flow.straight) * there.diagonal()[:2]
        moved = cv2.transform(pixel_positions(size_of(own.canvas)), straight)
        to_other = (moved + rest).astype(np.float32)
        # Half a patch of slack, which is as well as the flow is known, keeps slivers off the edges.
        slack = there.diagonal()[:2] / 2
        in_view = np.asarray(cv2.inRange(to_other, -slack, slack + size_of(other.canvas)) > 0)
        warp = DenseWarp(own.size, in_view, to_other)
        if own.ignored is not None:
            warp = warp.without(own.ignored)
        return warp if other.ignored is None else warp.without(warp.pull(other.ignored))


Predictions: TypeAlias = Mapping[Side, Prediction]


def predict(head: Head, before: ImageFeatures, after: ImageFeatures) -> Predictions:
    both = before, after
    layouts = [Layout.of(one.patches.surfaces) for one in both]
    matches, cosines, any_size = match(
        before.landmarks, after.landmarks, (before.patches, after.patches)
    )
    registrations = [
        register(
            layouts[n], layouts[1 - n], own, (fine := both[n].landmarks.fine).deep_cosines(fine)
        )
        for n, own in enumerate((matches, matches.swapped))
    ]
    flows = registrations[0].flow, registrations[1].flow
    correlations = correlate(before.patches, after.patches, flows)
    volumes = cosines, any_size, before.landmarks.fine.deep_cosines(after.landmarks.fine)
    light_gap = _light_gap(before, after, matches)
    return {
        side: Prediction(
            side,
            both[n],
            both[1 - n],
            layouts[n],
            registrations[n],
            _likeness(both[n], both[1 - n], flows[n], *(one.T if n else one for one in volumes)),
            head.change_logits(correlations[n].channels[None]),
            light_gap,
        )
        for n, side in enumerate(SIDES)
    }


def opposite(predictions: Predictions, one: Prediction) -> Prediction:
    return predictions["after" if one.side == "before" else "before"]


def before_to_after(predictions: Predictions) -> tuple[float, ...]:
    """As a Detection has it."""
    old = predictions["before"]
    here, there = (one.grid_to(one.size) for one in (old.own, old.other))
    return tuple(affine_between(here, old.flow, there).ravel().tolist())


def best_part(layer: Tensor, where: Tensor) -> float:
    """The value that a tenth of those patches exceed, once specks are smoothed away."""
    values = gaussian_filter(layer.numpy(), 1)[where.numpy()]
    return float(np.quantile(values, 0.9)) if len(values) else 0.0


def patch_evidence(predictions: Predictions, side: Side) -> dict[str, Tensor]:
    """That a patch is part of a change in either photograph."""
    own = predictions[side]
    other = opposite(predictions, own)

    def both(ours: Tensor, theirs: Tensor) -> Tensor:
        return (ours + own.pull(theirs)) / 2

    changed = [(1 - one.of(MaskClass.UNCHANGED)).logit(eps=0.01) for one in (own, other)]
    bare = [one.surface(Surface.SKY) + one.surface(Surface.GROUND) for one in (own, other)]
    skies = own.surface(Surface.SKY), own.other_surface(Surface.SKY)
    likeness, both_bare = (
        both(own.likeness.near, other.likeness.near),
        bare[0].minimum(own.pull(bare[1])),
    )
    standing = 1.01 - both_bare
    return {
        "head": both(*changed),
        "likeness": likeness,
        "likeness_overall": ((likeness * standing).sum() / standing.sum()).expand_as(likeness),
        "bare": both_bare,
        "sky": torch.minimum(*skies),
        "sky_in_one": (skies[0] - skies[1]).abs(),
    }


def _likeness(
    own: ImageFeatures,
    other: ImageFeatures,
    flow: Flow,
    cosines: Tensor,
    any_size: Tensor,
    deep: Tensor,
) -> Likeness:
    near = window(flow, *NEAR_ITS_PLACE)
    partner = near.gather(1, cosines.gather(1, near).argmax(dim=1, keepdim=True))[:, 0]
    maps = (
        any_size.gather(1, near).amax(1),
        any_size.amax(1),
        deep.amax(1),
        template_scores(own.patches, other.patches, partner),
    )
    return Likeness(*(one.view(own.patches.shape) for one in maps))


def _light_gap(before: ImageFeatures, after: ImageFeatures, matches: Matches) -> float:
    def colours(features: ImageFeatures, places: Floats) -> Floats:
        grid = cv2.resize(features.canvas, features.patches.shape[::-1], None, 0, 0, cv2.INTER_AREA)
        lab = cv2.cvtColor(grid.astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
        seen = cv2.remap(lab, places[None], None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
        return np.asarray(seen[0])

    if not len(matches.weights):
        return 100.0
    gaps = colours(before, matches.own) - colours(after, matches.other)
    return float(np.median(np.linalg.norm(gaps * (1, 3, 3), axis=1)))
