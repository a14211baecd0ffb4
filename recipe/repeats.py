"""Which of the open photographs show the same place, and how one lies over the other."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize

from recipe.streets import Street
from streetdiff.engine.progress import track
from streetdiff.imagery.pixels import size_of

CANDIDATES = 8
MIN_INLIER_SHARE = 0.13
"""Of all patches. Chosen by looking at pairs on either side: below it, like buildings get in."""


@dataclass(frozen=True)
class Repeat:
    first: int
    second: int
    homography: NDArray[np.float64]
    """From the first street's pixels to the second's. It fits the main facade, not the parallax."""
    inlier_share: float


def find_repeats(streets: list[Street], grids: list[NDArray[np.float16]]) -> list[Repeat]:
    """Retrieval by mean feature, then a homography through the mutual nearest patches."""
    means = torch.stack([torch.tensor(grid[:, :, -1]).float().mean((0, 1)) for grid in grids])
    means = normalize(means - means.mean(dim=0), dim=1)
    exposures = np.array([street.exposure for street in streets])
    similarity = (means @ means.T).masked_fill(torch.tensor(exposures[:, None] == exposures), -1)
    nearest = similarity.topk(CANDIDATES).indices.tolist()
    pairs = sorted(
        {tuple(sorted((one, other))) for one, row in enumerate(nearest) for other in row}
    )
    pairs = [(one, other) for one, other in pairs if _may_repeat(streets[one], streets[other])]
    found = (_verified(*pair, streets, grids) for pair in track(pairs, "Matching", len(pairs)))
    return [repeat for repeat in found if repeat and repeat.inlier_share > MIN_INLIER_SHARE]


def held_out(data: Path, streets: list[Street], repeats: list[Repeat]) -> set[int]:
    """The benchmark's facades, and every other view that matches one of them."""
    listed = pd.read_csv(data / "facades" / "same_building.csv")
    names = {f"facades/{name}" for name in [*listed["before"], *listed["after"]]}
    exposures = {street.exposure for street in streets if street.name in names}
    ends = [(streets[each.first].exposure, streets[each.second].exposure) for each in repeats]
    exposures |= {exposure for pair in ends if exposures.intersection(pair) for exposure in pair}
    return {number for number, street in enumerate(streets) if street.exposure in exposures}


def turn_deg(name: str, other: str) -> int:
    """The angle between two named views of panoramas."""
    return abs((int(name.partition("@")[2]) - int(other.partition("@")[2]) + 180) % 360 - 180)


def _may_repeat(first: Street, second: Street) -> bool:
    if first.collection == second.collection == "panoramas":
        return turn_deg(first.name, second.name) < 45
    # The other collections have one photograph of a place, or match by the camera car's roof.
    return first.collection == second.collection == "facades"


def _verified(
    first: int, second: int, streets: list[Street], grids: list[NDArray[np.float16]]
) -> Repeat | None:
    def patches(number: int) -> tuple[torch.Tensor, NDArray[np.float32]]:
        grid = grids[number]
        centres = np.indices(grid.shape[:2])[::-1].reshape(2, -1).T + 0.5
        features = normalize(torch.tensor(grid[:, :, -2:]).float().flatten(0, 1), dim=-1)
        pixels = centres * size_of(streets[number].pixels) / size_of(grid)
        return features.flatten(1).bfloat16(), np.float32(pixels)

    (ours, source), (theirs, target) = patches(first), patches(second)
    similarity = (ours @ theirs.T).float().numpy()
    best = similarity.argmax(axis=1)
    mutual = similarity.argmax(axis=0)[best] == np.arange(len(best))
    if mutual.mean() < MIN_INLIER_SHARE:
        return None
    homography, inliers = cv2.findHomography(source[mutual], target[best[mutual]], cv2.RANSAC, 18)
    return (
        None if homography is None else Repeat(first, second, homography, inliers.sum() / len(best))
    )
