"""SIFT keypoints of a photograph, and their matches in another."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from streetdiff.imagery.pixels import Floats, Mask, shrink_to, size_of

LOWE_RATIO = 0.85
"""A match counts if its distance is under this share of the second nearest descriptor's."""


@dataclass(frozen=True)
class Keypoints:
    """One row for each keypoint."""

    positions: NDArray[np.float64]
    """Column and row, in the pixels of the image that was given."""
    angles_deg: Floats
    histograms: Floats
    """SIFT's own descriptors."""
    size: tuple[int, int]
    """The image's width and height."""

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def descriptors(self) -> Floats:
        """RootSIFT: unit vectors, which match better than the histograms do."""
        totals = self.histograms.sum(axis=1, keepdims=True) + 1e-6
        return np.asarray(np.sqrt(self.histograms / totals), np.float32)


def find_keypoints(
    image: NDArray[np.uint8],
    *,
    most: int | None = None,
    longest_side: int | None = None,
    min_contrast: float = 0.02,
    within: Mask | None = None,
) -> Keypoints:
    """The `most` strongest keypoints of an RGB or grey image.

    Args:
        longest_side: A larger image is searched at this size, which is quicker.
        min_contrast: SIFT's threshold. The default is half of OpenCV's.
        within: Where to search, as a mask of any size that is stretched over the image.
    """
    small = shrink_to(image, longest_side) if longest_side else image
    grey = cv2.cvtColor(small, cv2.COLOR_RGB2GRAY) if small.ndim == 3 else small
    mask = None
    if within is not None:
        mask = cv2.resize(within.astype(np.uint8), size_of(grey), interpolation=cv2.INTER_NEAREST)
    sift = cv2.SIFT.create(most or 0, contrastThreshold=min_contrast)
    points, histograms = sift.detectAndCompute(grey, mask)
    positions = np.reshape([point.pt for point in points], (-1, 2))
    return Keypoints(
        (positions + 0.5) * image.shape[1] / grey.shape[1] - 0.5,
        np.array([point.angle for point in points], np.float32),
        np.asarray(histograms if points else [], np.float32).reshape(-1, 128),
        size_of(image),
    )


def mutual_matches(first: Floats, second: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The rows of two sets of unit descriptors that are each other's nearest, and distinctly so."""
    if min(len(first), len(second)) < 2:
        return np.empty(0, np.intp), np.empty(0, np.intp)
    similarity = first @ second.T
    ours, theirs = np.arange(len(first)), similarity.argmax(axis=1)
    best = similarity[ours, theirs]
    mutual = best == similarity.max(axis=0)[theirs]
    similarity[ours, theirs] = -1
    kept = mutual & (1 - best < LOWE_RATIO**2 * (1 - similarity.max(axis=1)))
    return ours[kept], theirs[kept]
