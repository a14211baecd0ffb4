"""Training pairs whose truth is known, drawn at random."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import cv2
import numpy as np

from recipe import edits, viewpoints
from recipe.conditions import on_another_day
from recipe.streets import Cutout, Street
from recipe.viewpoints import Panorama
from streetdiff.detect.detection import Labels, Surface
from streetdiff.imagery.pixels import Floats, Mask, Rgb

T = TypeVar("T")

MIN_CONTRAST = 28
"""Mean levels of 255. Calling a fainter object change would teach the head to see it anywhere."""


@dataclass(frozen=True)
class Shot:
    """One photograph of a pair, and the truth about each of its pixels."""

    pixels: Rgb
    surfaces: Labels
    classes: Labels
    """The MaskClass of what changed there, in either photograph."""
    holds: Mask
    """The changed thing is in this photograph."""
    on_stage: Floats | None
    """Each pixel's x and y in the street that both shots were made from. None for a real pair,
    whose `classes` therefore cover only the edits made to this shot."""


@dataclass(frozen=True)
class _Take:
    """A street on its way to becoming a Shot."""

    street: Street
    classes: Labels
    holds: Mask

    @classmethod
    def of(cls, street: Street) -> "_Take":
        return cls(street, np.zeros_like(street.surfaces), np.zeros(street.surfaces.shape, bool))

    def marked(self, classes: Labels, holds: Mask) -> "_Take":
        edited = classes > 0
        return _Take(
            self.street,
            np.where(edited, classes, self.classes),
            np.where(edited, holds, self.holds),
        )


@dataclass(frozen=True)
class Studio:
    streets: Sequence[Street]
    cutouts: Sequence[Cutout]
    neighbours: Sequence[tuple[Panorama, Panorama]]
    rng: np.random.Generator

    def pair(self) -> tuple[Shot, Shot]:
        return self._real_pair() if self.rng.random() < 0.3 else self._staged_pair()

    def _real_pair(self) -> tuple[Shot, Shot]:
        first, second = self._any(self.neighbours)
        view = viewpoints.any_view(self.rng)
        old = _Take.of(viewpoints.look(first, view))
        new = _Take.of(viewpoints.look(second, viewpoints.turned(view, self.rng)))
        _, new = self._changed(new)
        return replace(self._shot(old, 0), on_stage=None), replace(
            self._shot(new, 0), on_stage=None
        )

    def _staged_pair(self) -> tuple[Shot, Shot]:
        old, new = self._changed(_Take.of(self._stage()))
        step = self.rng.choice([0.01, 0.05, 0.15]) * self.rng.uniform(0.5, 1.5)
        step *= self.rng.choice([1, -1])
        if abs(step) > 0.05:
            old, new = self._with_foreground(old, new, step)
        return self._shot(old, -step / 2), self._shot(new, step / 2)

    def _changed(self, take: _Take) -> tuple[_Take, _Take]:
        rng, old, new = self.rng, take, take

        def apply(edit: edits.Edit) -> None:
            nonlocal old, new
            classes, in_old, in_new = edits.truth(take.street, edit)
            old = old.marked(classes, in_old)
            new = replace(new, street=edit.street).marked(classes, in_new)

        for surface in (Surface.SKY, Surface.GROUND, Surface.PLANT):
            if rng.random() < 0.25:
                apply(edits.resurface(new.street, self._stage(), surface))
        for _ in range(rng.choice([0, 1, 2, 3], p=[0.6, 0.18, 0.14, 0.08])):
            apply(edits.redevelop(new.street, self._stage(), rng))
        for _ in range(rng.choice([0, 1, 2, 3], p=[0.25, 0.3, 0.25, 0.2])):
            area_share = float(np.exp(rng.uniform(np.log(0.003), np.log(0.05))))
            centre = rng.uniform(0.1, 0.9), rng.uniform(0.2, 0.8)
            edit = edits.place(new.street, self._thing(), area_share, centre)
            if (
                cv2.absdiff(edit.street.pixels, new.street.pixels)[edit.region].mean()
                > MIN_CONTRAST
            ):
                apply(edit)
        return old, new

    def _with_foreground(self, old: _Take, new: _Take, step: float) -> tuple[_Take, _Take]:
        """Near things, which a sidestep moves across the frame or out of it. None is change."""
        rng = self.rng

        def behind(take: _Take, thing: Cutout, area_share: float, x: float, y: float) -> _Take:
            edit = edits.place(take.street, thing, area_share, (x, y))
            return _Take(edit.street, take.classes * ~edit.region, take.holds & ~edit.region)

        if rng.random() < 0.6:
            thing, area_share = self._thing(), rng.uniform(0.01, 0.08)
            x, y, shift = rng.uniform(0.2, 0.8), rng.uniform(0.3, 0.8), step * rng.uniform(0.3, 1)
            old = behind(old, thing, area_share, x + shift / 2, y)
            new = behind(new, thing, area_share * rng.uniform(0.8, 1.25), x - shift / 2, y)
        if abs(step) > 0.08 and rng.random() < 0.7:
            for side in (-1, 1):
                thing, area_share = edits.wall(old.street, rng), rng.uniform(0.08, 0.3)
                x, y = 0.5 + side * np.sign(step) * rng.uniform(0.42, 0.55), rng.uniform(0.3, 0.8)
                if side < 0:
                    old = behind(old, thing, area_share, x, y)
                else:
                    new = behind(new, thing, area_share, x, y)
        return old, new

    def _shot(self, take: _Take, step: float) -> Shot:
        x, y = viewpoints.framing(take.street, step, self.rng)
        street = take.street.remap(x, y)
        classes, holds = (
            np.asarray(cv2.remap(layer, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT))
            for layer in (take.classes, take.holds.astype(np.uint8))
        )
        pixels = on_another_day(street, self.rng)
        return Shot(pixels, street.surfaces, classes.astype(np.uint8), holds > 0, np.dstack([x, y]))

    def _thing(self) -> Cutout:
        draw = self.rng.random()
        if draw < 0.1:
            return edits.painted_sign(self.rng)
        if draw < 0.25:
            return edits.wall(self._stage(), self.rng)
        return self._any(self.cutouts)

    def _stage(self) -> Street:
        return viewpoints.any_stage(self._any(self.streets), self.rng)

    def _any(self, choices: Sequence[T]) -> T:
        return choices[int(self.rng.integers(len(choices)))]
