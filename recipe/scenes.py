"""Training scenes: a place, changes staged in it, and four photographs whose truth is known.

Two photographs are taken from each of two viewpoints, which makes four pairs. Each shows its own
selection of the layers, so the same paste is change in one pair and no change in another, and the
traces of pasting teach nothing.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import cv2
import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray

from recipe.conditions import on_another_day
from recipe.edits import NOTHING, PAINT, Editor, Layer
from recipe.repeats import MIN_KEYPOINTS, Repeat
from recipe.streets import Cutout, Street
from streetdiff.detect.detection import Labels, MaskClass, Surface
from streetdiff.detect.masks import PATCH_PX
from streetdiff.imagery.pixels import Floats, Mask, Rgb, size_of
from streetdiff.models.dinov2 import Dinov2

GRID = (32, 24)
"""A training photograph's columns and rows of patches."""
FRAME = (GRID[0] * PATCH_PX, GRID[1] * PATCH_PX)
PAIRS = ((0, 2), (0, 3), (1, 2), (1, 3))
"""The shots of a scene that are compared."""


@dataclass(frozen=True)
class Theme:
    """A family of scenes."""

    repeat_share: float
    """The rest have one photograph and simulated parallax, and bring roads and variety."""
    steps: tuple[float, ...]
    """The typical steps aside between the viewpoints, as in _View."""
    fronts: bool = False
    """A building's front is replaced or repainted."""
    close_quarters: bool = False
    """Walls and pillars stand beside the camera, as in a lane or under an arcade."""
    winter: bool = False
    """Snow and a low sun are common."""


ORDINARY = Theme(0.35, (0.01, 0.05, 0.14))
CLOSE_QUARTERS = Theme(0.2, (0.14, 0.26), close_quarters=True)
FRONTS = Theme(0.7, (0.01, 0.06), fronts=True)
WINTER = Theme(0, (0.01, 0.05), winter=True)
SEVERITIES = (0.3, 0.6, 1)
"""Of a scene's weather and cameras. With these, staged pairs match about as well as real ones do.
Were all severe, the head would learn to overlook a rebuilt front."""


@dataclass(frozen=True)
class Truth:
    """What differs between a shot and another, as shares of each of the first one's patches."""

    classes: Floats
    """Rows × columns × MaskClass."""
    holds: Floats
    """The changed thing is in this shot."""
    things: Labels
    """A number for each layer that makes a lasting change, or 0."""


@dataclass(frozen=True)
class Shot:
    pixels: Rgb
    surfaces: Floats
    """Rows × columns × Surface."""
    on_street: Floats
    """Each patch's x and y in the scene's first street."""
    truths: dict[int, Truth]
    """Against each of the shots that it is paired with."""


@dataclass(frozen=True)
class Scene:
    streets: tuple[int, int]
    """Its two viewpoints, which are one street unless it is a real repeat."""
    shots: list[Shot]


@dataclass(frozen=True)
class Stage:
    streets: list[Street]
    repeats: list[Repeat]
    cutouts: list[Cutout]
    held_out: set[int]

    def scene(self, theme: Theme, seed: int) -> Scene:
        rng = np.random.default_rng(seed)
        repeat = self._viewpoints(theme, rng)
        first, second = self.streets[repeat.first], self.streets[repeat.second]
        spots = _spots(Editor(first, self._donors, self._facades, self._cutouts, rng), theme)
        layers = [layer for alternatives, _ in spots for layer in alternatives]
        shown = [
            [index == chosen[shot] for options, chosen in spots for index in range(len(options))]
            for shot in range(4)
        ]
        step = rng.choice(theme.steps) * rng.uniform(0.5, 1.5) * rng.choice([1, -1])
        step *= 1 if first is second or theme.close_quarters else 0.4
        centre = rng.uniform(0.35, 0.65, 2) * size_of(first.pixels)
        other_centre = cv2.perspectiveTransform(centre[None, None], repeat.homography)[0, 0]
        views = (
            _View(first, np.eye(3), centre, -step / 2, np.ones(3)),
            _View(
                second,
                np.linalg.inv(repeat.homography),
                other_centre,
                step / 2,
                _gain(first, second),
            ),
        )
        severity = 1 if theme.winter else rng.choice(SEVERITIES)
        weather = partial(on_another_day, rng=rng, severity=severity, winter=theme.winter)
        shots = [_shot(views[n // 2], layers, shown, n, weather, rng) for n in range(4)]
        if rng.random() < 0.5:
            shots = list(map(_mirrored, shots))
        return Scene((repeat.first, repeat.second), shots)

    def _viewpoints(self, theme: Theme, rng: Generator) -> Repeat:
        if rng.random() < theme.repeat_share:
            repeats, probs = self._repeats
            repeat = repeats[rng.choice(len(repeats), p=probs)]
            return repeat if rng.random() < 0.5 else repeat.reversed()
        collections = {
            "berlin": 0.15,
            "streetscapes": 0.4,
            "panoramas": 0.15,
            "panoramax_views": 0.3,
        }
        collection = rng.choice(list(collections), p=list(collections.values()))
        number = rng.choice([n for n, s in enumerate(self.streets) if s.collection == collection])
        return Repeat(int(number), int(number), np.eye(3), keypoints=0)

    @cached_property
    def _repeats(self) -> tuple[list[Repeat], NDArray[np.float64]]:
        """Each is the less likely the more repeats its photographs have."""
        usable = [
            each
            for each in self.repeats
            if each.keypoints >= MIN_KEYPOINTS and not self.held_out & {each.first, each.second}
        ]
        counts = Counter(number for each in usable for number in (each.first, each.second))
        weights = np.array([(counts[each.first] * counts[each.second]) ** -0.25 for each in usable])
        return usable, weights / weights.sum()

    @cached_property
    def _donors(self) -> list[Street]:
        streets = [street for street in self.streets if street.collection != "facades"]
        return streets + [s for s in streets if s.collection in ("berlin", "streetscapes")] * 3

    @cached_property
    def _facades(self) -> list[Street]:
        return [
            street
            for number, street in enumerate(self.streets)
            if number not in self.held_out
            and max(map(cv2.contourArea, street.polygons.get("facade", [])), default=0) > 30_000
        ]

    @cached_property
    def _cutouts(self) -> dict[Surface, list[Cutout]]:
        return {kind: [each for each in self.cutouts if each.surface == kind] for kind in Surface}


@dataclass(frozen=True)
class _View:
    street: Street
    to_first: NDArray[np.floating]
    """The homography to the street that the layers were made for."""
    centre: NDArray[np.float64]
    step: float
    """To the right. A step of 1 moves the nearest ground by a frame's width."""
    gain: NDArray[np.float64]
    """What brings the layers to this street's light."""


def _spots(editor: Editor, theme: Theme) -> list[tuple[list[Layer], NDArray[np.int64]]]:
    """From back to front: each spot's alternatives, and which one each shot shows, or -1."""
    rng, spots = editor.rng, []
    quiet, razed = (
        (mood := rng.random()) < 0.2,
        mood > 0.82 and not (theme.fronts or theme.close_quarters),
    )

    def add(alternatives: list[Layer], *, steady: float, empty: float = 0.5) -> None:
        if alternatives:
            chosen = rng.integers(len(alternatives), size=4)
            chosen[rng.random(4) < empty] = -1
            if razed and rng.random() < 0.8:
                chosen[1], chosen[2:] = chosen[0], -1 if chosen[0] >= 0 else 0
            spots.append((alternatives, np.zeros(4, int) if rng.random() < steady else chosen))

    steady = 1 if quiet else 0.1
    for surface, chance in {Surface.SKY: 0.5, Surface.GROUND: 0.3, Surface.PLANT: 0.35}.items():
        if rng.random() < chance:
            add(editor.resurfacing(surface), steady=0)
    rates = {
        editor.redevelopment: 2.8 if razed else 0.12,
        editor.facade: 0.4,
        editor.building: 0.4 if razed else 0.15,
        editor.scaffolding: 0.1,
        editor.paint: 0.7,
    }
    if theme.fronts:
        rates |= {editor.facade: 0.7, editor.building: 0.2, editor.repainting: 0.3}
    if theme.close_quarters:
        rates = {editor.facade: 0.1, editor.paint: 0.7}
        for side in (0, 1):
            if rng.random() < 0.55:
                add(editor.side_wall(side), steady=1)
    for edit, rate in rates.items():
        for _ in range(rng.poisson(rate) if rate > 1 else rng.random() < rate):
            add(edit(), steady=steady)
    for edit, rate in {editor.tree: 0.35, editor.mover: 0.7}.items():
        for _ in range(rng.poisson(rate)):
            add(edit(), steady=0.15)
    for _ in range(rng.poisson(2)):
        add(editor.thing(), steady=steady, empty=0.45)
    for _ in range(rng.poisson(0.6)):
        add(editor.sign(), steady=steady, empty=0.1)
    # A step aside brings these out from behind the near things.
    for _ in range(rng.poisson(3.5 if theme.close_quarters else 0.7)):
        add(editor.thing(), steady=1)
    for _ in range(rng.poisson(0.9 if theme.close_quarters else 0.5)):
        add(editor.foreground(), steady=1)
    for _ in range(rng.poisson(1.3) if theme.close_quarters else 0):
        add(editor.pillar(), steady=1)
    return spots


def _shot(
    view: _View,
    layers: list[Layer],
    shown: list[list[bool]],
    number: int,
    weather: Callable[[Rgb, Labels], Rgb],
    rng: Generator,
) -> Shot:
    on_view, street = _framing(view, rng), view.street
    pixels = cv2.remap(
        street.pixels, on_view, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT
    )
    surfaces = cv2.remap(
        street.surfaces, on_view, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REFLECT
    )
    on_first = np.asarray(cv2.perspectiveTransform(on_view, view.to_first), np.float32)
    extents = [surfaces]
    for layer, visible in zip(layers, shown[number], strict=True):
        where = on_first.copy()
        where[..., 0] += view.step * FRAME[0] * (layer.nearness + layer.slant * on_first[..., 0])
        edge = cv2.BORDER_REFLECT if layer.slant else cv2.BORDER_REPLICATE
        extent = cv2.remap(layer.surfaces, where, None, cv2.INTER_NEAREST, borderMode=edge)
        allowed = (
            np.ones_like(surfaces, bool) if layer.only_on is None else surfaces == layer.only_on
        )
        extents.append(np.where(allowed, extent, np.uint8(NOTHING)))
        if visible:
            face = layer.rgba if layer.other_face is None or number < 2 else layer.other_face
            rgba = cv2.remap(face, where, None, cv2.INTER_LINEAR, borderMode=edge)
            alpha = (
                rgba[..., 3] / np.float32(255) * cv2.blur(np.asarray(allowed, np.float32), (3, 3))
            )
            lit = cv2.transform(rgba, np.diag([*view.gain, 0])[:3])
            pixels = cv2.blendLinear(lit, pixels, alpha, 1 - alpha)
    stack = np.asarray(np.stack(extents)[:, 1::2, 1::2], np.uint8)
    in_front = np.array([False, *(layer.in_front for layer in layers)])
    states = np.array([[True, *state] for state in shown])
    others = [sum(pair) - number for pair in PAIRS if number in pair]
    _, surfaces = _uppermost(stack, states[number])
    surfaces[surfaces == PAINT] = Surface.GROUND
    on_frame = cv2.resize(surfaces, FRAME, interpolation=cv2.INTER_NEAREST)
    return Shot(
        weather(np.asarray(pixels), np.asarray(on_frame)),
        _per_patch(np.eye(len(Surface), dtype=np.float32)[surfaces]),
        _per_patch(on_first),
        {other: _truth(stack, in_front, states[number], states[other]) for other in others},
    )


def _uppermost(stack: Labels, state: Mask) -> tuple[Labels, Labels]:
    """At each pixel, which of the street and its layers is seen, and its surface."""
    seen = (stack != NOTHING) & state[:, None, None]
    top = (seen * np.arange(len(stack), dtype=np.uint8)[:, None, None]).max(axis=0)
    return top, np.take_along_axis(stack, top[None], axis=0)[0]


def _truth(stack: Labels, in_front: Mask, own: Mask, other: Mask) -> Truth:
    (our_top, ours), (their_top, theirs) = _uppermost(stack, own), _uppermost(stack, other)

    def held(top: Labels, surfaces: Labels, other_top: Labels, other_state: Mask) -> Labels:
        """The surface of the changed thing that a shot shows, or 0."""
        merely_hidden = in_front[other_top] & other_state[top] & (other_top > top)
        return np.asarray(
            surfaces * ((top != other_top) & (surfaces >= Surface.PLANT) & ~merely_hidden)
        )

    both = np.stack([held(our_top, ours, their_top, other), held(their_top, theirs, our_top, own)])
    lasting = np.isin(both, (Surface.BUILT, PAINT))
    kinds = lasting.any(0), (both == Surface.MOVER).any(0), (both == Surface.PLANT).any(0)
    classes = np.select(kinds, (MaskClass.OBJECT, MaskClass.TRANSIENT, MaskClass.VEGETATION))
    things = np.maximum(our_top, their_top) * lasting[0]
    centre = PATCH_PX // 4
    return Truth(
        _per_patch(np.eye(len(MaskClass), dtype=np.float32)[classes]),
        _per_patch(np.asarray(np.where(kinds[0], lasting[0], both[0] > 0), np.float32)),
        things[centre :: PATCH_PX // 2, centre :: PATCH_PX // 2].copy(),
    )


def _framing(view: _View, rng: Generator) -> Floats:
    """For each pixel of a frame, its x and y on the view's street."""
    street, size = view.street, np.array(size_of(view.street.pixels))
    half = np.array(FRAME) / 2 * (size / FRAME).min() * rng.uniform(0.74, 0.97)
    centre = np.clip(view.centre + rng.normal(0, (36, 16)), half, size - half)
    corners = np.asarray([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32)
    moved = centre + corners * half + rng.normal(0, 6, (4, 2))
    warp = cv2.getPerspectiveTransform(
        np.asarray((corners + 1) / 2 * FRAME, np.float32), np.asarray(moved, np.float32)
    )
    frame = np.ascontiguousarray(np.indices(FRAME[::-1], dtype=np.float32)[::-1].transpose(1, 2, 0))
    where = cv2.perspectiveTransform(frame, warp)
    nearness = cv2.remap(
        _nearness(street), where, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    forward = (
        view.step
        * rng.normal(0, 1.5)
        * (where - np.asarray([size[0] / 2, street.horizon_row], np.float32))
    )
    return np.asarray(
        where + nearness[..., None] * (np.asarray([view.step * FRAME[0], 0], np.float32) - forward),
        np.float32,
    )


def _nearness(street: Street) -> Floats:
    """Inverse depth from 0 to 1, if the ground is flat and all else stands upright on it."""
    height = len(street.surfaces)
    horizon = min(street.horizon_row, height * 3 // 4) - height // 10
    of_ground = ((np.arange(height) - horizon) / (height - horizon)).clip(0, 1)[:, None]
    # Whatever stands is as near as the first ground below it.
    on_ground = np.where(
        street.surfaces == Surface.GROUND, np.asarray(of_ground, np.float32), np.float32(1)
    )
    return np.asarray(
        cv2.blur(np.ascontiguousarray(np.minimum.accumulate(on_ground[::-1])[::-1]), (91, 41)),
        np.float32,
    )


def _gain(first: Street, second: Street) -> NDArray[np.float64]:
    return np.divide(cv2.mean(second.pixels)[:3], cv2.mean(first.pixels)[:3])


def _per_patch(layers: Floats) -> Floats:
    rows, columns = GRID[::-1]
    blocks = layers.reshape(rows, len(layers) // rows, -1).mean(axis=1)
    return np.asarray(
        blocks.reshape(rows, columns, len(layers) // rows, *layers.shape[2:]).mean(axis=2)
    )


def _mirrored(shot: Shot) -> Shot:
    def flip(layers: NDArray[Any]) -> NDArray[Any]:
        return layers[:, ::-1].copy()

    truths = {n: Truth(*map(flip, vars(truth).values())) for n, truth in shot.truths.items()}
    return Shot(flip(shot.pixels), flip(shot.surfaces), flip(shot.on_street), truths)


Encoded = dict[str, Any]
"""A Scene or a Shot as plain tensors, which `torch.load` can map into memory."""


IN_VIEW_PX = 16
"""A patch is in the other shot if one of that shot's patches lies this near on the street."""


def encode(scene: Scene, network: Dinov2) -> Encoded:
    shots = [
        {
            "features": network.at_depths(shot.pixels).bfloat16(),
            "pixels": torch.tensor(shot.pixels),
            "surfaces": torch.tensor(shot.surfaces),
            "on_street": torch.tensor(shot.on_street),
            "truths": {
                other: {name: torch.tensor(layer) for name, layer in vars(truth).items()}
                for other, truth in shot.truths.items()
            },
        }
        for shot in scene.shots
    ]
    return {"streets": scene.streets, "shots": shots}


def is_real(scene: Encoded) -> bool:
    return len(set(scene["streets"])) > 1


def gaps_px(shot: Encoded, other: Encoded) -> torch.Tensor:
    """Patches × patches: how far apart on the street."""
    with torch.autocast("cpu", enabled=False):
        return torch.cdist(shot["on_street"].flatten(0, 1), other["on_street"].flatten(0, 1))
