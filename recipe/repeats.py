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
from streetdiff.detect.detection import Surface
from streetdiff.engine.progress import track
from streetdiff.imagery.keypoints import find_keypoints
from streetdiff.imagery.pixels import Floats, size_of

CANDIDATES = 8
MIN_INLIER_SHARE = 0.08
"""Of all patches, for two photographs to be suspected of showing one place."""
MIN_KEYPOINTS = 20
"""To be sure of it. Chosen by looking at pairs on either side: patches alone let like buildings in,
and each of those teaches the head that a rebuilt front is no change."""
KEYPOINT_PX = 30
"""How far a keypoint may lie from where the homography puts it."""


@dataclass(frozen=True)
class Repeat:
    first: int
    second: int
    homography: NDArray[np.floating]
    """From the first street's pixels to the second's. It fits the main facade, not the parallax."""
    keypoints: int
    """SIFT matches on built surfaces that agree with the homography."""

    def reversed(self) -> "Repeat":
        return Repeat(self.second, self.first, np.linalg.inv(self.homography), self.keypoints)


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
    found = (_verified(a, b, streets, grids) for a, b in track(pairs, "Matching", len(pairs)))
    return [repeat for repeat in found if repeat]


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
        return features.flatten(1).bfloat16(), np.asarray(pixels, np.float32)

    (ours, source), (theirs, target) = patches(first), patches(second)
    similarity = (ours @ theirs.T).float().numpy()
    best = similarity.argmax(axis=1)
    mutual = similarity.argmax(axis=0)[best] == np.arange(len(best))
    if mutual.mean() < MIN_INLIER_SHARE:
        return None
    homography, inliers = cv2.findHomography(source[mutual], target[best[mutual]], cv2.RANSAC, 18)
    if homography is None or inliers.sum() <= MIN_INLIER_SHARE * len(best):
        return None
    return Repeat(
        first, second, homography, _keypoints(streets[first], streets[second], homography)
    )


def _keypoints(first: Street, second: Street, homography: NDArray[np.float64]) -> int:
    source, target = matched_keypoints(first, second)
    if not len(source):
        return 0
    errors = np.linalg.norm(cv2.perspectiveTransform(source[None], homography)[0] - target, axis=1)
    return int((errors < KEYPOINT_PX).sum())


def matched_keypoints(first: Street, second: Street) -> tuple[Floats, Floats]:
    """The x and y, in each street, of the distinct SIFT matches on built surfaces."""
    ours, theirs = (
        find_keypoints(street.pixels, most=2000, within=street.surfaces == Surface.BUILT)
        for street in (first, second)
    )
    enough = min(len(ours), len(theirs)) >= MIN_KEYPOINTS // 2
    nearest = cv2.BFMatcher().knnMatch(ours.histograms, theirs.histograms, 2) if enough else ()
    distinct = {
        best.trainIdx: best.queryIdx
        for best, rival in nearest
        if best.distance < 0.8 * rival.distance
    }
    here, there = ours.positions[[*distinct.values()]], theirs.positions[[*distinct]]
    return here.astype(np.float32), there.astype(np.float32)
