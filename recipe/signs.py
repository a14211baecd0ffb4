"""Training the two networks that find signs and compare their faces."""

import random
from collections.abc import Iterator

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch.nn.functional import binary_cross_entropy_with_logits

from recipe import drawings
from recipe.conditions import on_another_day
from recipe.drawings import Rgba
from recipe.fit import descend
from recipe.scenes import FRAME, GRID, Stage
from recipe.streets import Street
from streetdiff.detect.default.head import Head
from streetdiff.detect.default.signs import registered
from streetdiff.detect.detection import Surface
from streetdiff.engine.progress import track
from streetdiff.imagery.pixels import Floats, Rgb, resize, size_of
from streetdiff.models.dinov2 import Dinov2

STREETS = 200
FACE_PAIRS = 7000
CLOSE_UP = (168, 112)
"""The size of the picture that a pair of faces is staged in."""

_CORNERS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) / 2


def signed_streets(stage: Stage, network: Dinov2) -> tuple[torch.Tensor, torch.Tensor]:
    """The features of streets with drawn signs and other pastes, and each patch's share of sign."""
    rng, features, shares = np.random.default_rng(0), [], []
    for _ in track(range(STREETS), "Putting up signs", STREETS):
        pixels, signs = (
            _part(_any_street(stage, rng), FRAME, rng),
            np.zeros(FRAME[::-1], np.float32),
        )
        for is_sign in rng.permutation([True] * 4 + [False] * 2):
            sprite = _faces(rng)[0] if is_sign else _other_thing(stage, rng)
            sides = _sides(sprite, np.exp(rng.uniform(np.log(24), np.log(85))), rng)
            pixels, alpha = _pasted(pixels, sprite, rng.uniform(0.08, 0.92, 2) * FRAME, sides, rng)
            signs += alpha * (is_sign - signs)
        features.append(network.at_depths(_weathered(pixels, rng)).bfloat16())
        shares.append(torch.tensor(cv2.resize(signs, GRID, interpolation=cv2.INTER_AREA)))
    return torch.stack(features), torch.stack(shares)


def face_pairs(stage: Stage) -> tuple[torch.Tensor, torch.Tensor]:
    """Registered faces, and whether their words differ."""
    rng = np.random.default_rng(0)
    pairs = track(_face_pairs(stage, rng), "Registering signs", FACE_PAIRS)
    faces, differ = zip(*pairs, strict=True)
    return torch.tensor(np.stack(faces)).half(), torch.tensor(differ).float()


def fit_finder(head: Head, features: torch.Tensor, shares: torch.Tensor) -> None:
    def loss() -> torch.Tensor:
        chosen = random.sample(range(len(features)), 4)
        logits = torch.stack([head.sign_logits(features[number]) for number in chosen])
        return binary_cross_entropy_with_logits(logits.float(), shares[chosen])

    descend(head.sign_finder, loss, "Sign finder", 400, rate=1e-3)


def fit_reader(head: Head, faces: torch.Tensor, differ: torch.Tensor) -> None:
    def loss() -> torch.Tensor:
        chosen = torch.randint(len(faces), (32,))
        batch = faces[chosen].float().flip([axis for axis in (1, 2, 3) if random.random() < 0.5])
        logits = head.sign_reader(1 - batch if random.random() < 0.5 else batch)
        return binary_cross_entropy_with_logits(logits.float(), differ[chosen])

    descend(head.sign_reader, loss, "Sign reader", 2000, rate=4e-3)


def _face_pairs(stage: Stage, rng: Generator) -> Iterator[tuple[Floats, bool]]:
    """Besides the same sign twice, what is no rewording: another sign, a hidden one, or none."""
    for _ in range(FACE_PAIRS):
        case = rng.choice(
            ["reworded", "same", "hidden", "other", "none"], p=[0.42, 0.34, 0.1, 0.05, 0.09]
        )
        first, second = _faces(rng)
        if case == "none":
            first = _other_thing(stage, rng)
        second = {"reworded": second, "other": _other_thing(stage, rng)}.get(case, first)
        sides, middle = _sides(first, rng.uniform(26, 62), rng), np.divide(CLOSE_UP, 2)
        behind = _part(_any_street(stage, rng), CLOSE_UP, rng)
        parallax = np.roll(behind, round(rng.normal(0, 15)), axis=1)
        ours, _ = _pasted(behind, first, middle, sides, rng)
        theirs, _ = _pasted(
            parallax,
            second,
            middle,
            sides * rng.uniform(0.82, 1.2) * (rng.uniform(0.8, 1.1), 1),
            rng,
        )
        if case == "hidden":
            spot = middle + rng.uniform(-0.6, 0.6, 2) * sides
            theirs, _ = _pasted(theirs, _other_thing(stage, rng), spot, rng.uniform(5, 60, 2), rng)
        pictures = [_weathered(picture, rng) for picture in (ours, theirs)][:: rng.choice([1, -1])]
        # The finder knows a sign's extent only to a part of a patch.
        boxes = [(middle + rng.normal(0, 3, 2), sides + rng.normal(0, 4, 2))]
        boxes.append((middle + rng.normal(0, 4, 2), boxes[0][1]))
        yield registered(pictures[0], boxes[0], pictures[1], boxes[1]), bool(case == "reworded")


def _faces(rng: Generator) -> tuple[Rgba, Rgba]:
    return drawings.sign_faces(rng) if rng.random() < 0.6 else drawings.notice_faces(rng)


def _other_thing(stage: Stage, rng: Generator) -> Rgba:
    if rng.random() < 0.3:
        return cv2.cvtColor(_part(_any_street(stage, rng), (90, 70), rng), cv2.COLOR_RGB2RGBA)
    cutout = stage.cutouts[rng.integers(len(stage.cutouts))]
    return np.dstack([cutout.pixels, cutout.mask * np.uint8(255)])


def _any_street(stage: Stage, rng: Generator) -> Street:
    while (number := int(rng.integers(len(stage.streets)))) in stage.held_out:
        pass
    return stage.streets[number]


def _part(street: Street, size: tuple[int, int], rng: Generator) -> Rgb:
    left, top = rng.integers(np.subtract(size_of(street.pixels), size))
    return street.pixels[top : top + size[1], left : left + size[0]].copy()


def _sides(sprite: Rgba, mean_px: float, rng: Generator) -> Floats:
    sides = np.multiply(size_of(sprite), (rng.uniform(0.7, 1.1), 1))
    return sides * mean_px / np.sqrt(sides.prod())


def _pasted(
    pixels: Rgb, sprite: Rgba, centre: Floats, sides: Floats, rng: Generator
) -> tuple[Rgb, Floats]:
    """With a little perspective. It also returns the sprite's opacity."""
    sprite = resize(sprite, tuple(np.maximum(sides, 2).round().astype(int)))
    corners = centre + (_CORNERS + rng.normal(0, 0.02, (4, 2))) * sides
    warp = cv2.getPerspectiveTransform(
        np.float32((_CORNERS + 0.5) * size_of(sprite)), np.float32(corners)
    )
    rgba = cv2.warpPerspective(sprite, warp, size_of(pixels))
    alpha = rgba[..., 3] / np.float32(255)
    return cv2.blendLinear(
        np.uint8(rgba[..., :3] * rng.uniform(0.6, 1)), pixels, alpha, 1 - alpha
    ), alpha


def _weathered(pixels: Rgb, rng: Generator) -> Rgb:
    if rng.random() < 0.55:
        return pixels
    return on_another_day(pixels, np.full(pixels.shape[:2], Surface.BUILT, np.uint8), rng)
