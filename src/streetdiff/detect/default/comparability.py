"""When two photographs cannot be compared."""

from collections.abc import Mapping

import cv2
import numpy as np

from streetdiff.detect.default.predictions import Prediction
from streetdiff.detect.detection import Side, Surface
from streetdiff.imagery.pixels import Floats, Mask, Rgb

MIN_CONTRAST = 4
"""A photograph's standard deviation, in levels of 255. A night street has about 20."""
MIN_SAME_PLACE = 0.7
"""Of the head's probability. On the `train` rows it parts rebuilt streets from other streets."""
MAX_COLOUR_GAP = 35
"""In CIELAB. Seasons and cameras moved the `train` rows by 25 at most."""
MIN_KEYPOINTS = 10
"""That agree on one wall. Different places had at most 6 on the `train` rows."""
MIN_COMMON_VIEW = 0.25


def obstacle(predictions: Mapping[Side, Prediction]) -> str | None:
    """The reason for `cannot_tell`, if there is one."""
    for side, prediction in predictions.items():
        if prediction.own.canvas[::4, ::4].std(axis=(0, 1)).max() < MIN_CONTRAST:
            return f"The {side} photograph is blank."
    new = predictions["after"]
    doubtful = new.same_place < MIN_SAME_PLACE or _colour_gap(new) > MAX_COLOUR_GAP
    if doubtful and shared_keypoints(*predictions.values()) < MIN_KEYPOINTS:
        return (
            "Too little matches: the photographs show different places or face different ways, "
            "or nearly all changed."
        )
    common = max(prediction.warp.in_view.mean() for prediction in predictions.values())
    if common < MIN_COMMON_VIEW:
        return f"The photographs share only {common:.0%} of their view."
    return None


def _colour_gap(prediction: Prediction) -> float:
    """The median difference in a* and b* of what stands in both photographs.

    To DINOv2, two rows of plain walls are one place whatever their colours.
    """
    own, other = prediction.own.patches, prediction.other.patches
    gaps = (own.chroma - prediction.flow.pull(other.chroma)).norm(dim=0)
    standing = own.surfaces[[Surface.PLANT, Surface.BUILT]].sum(dim=0) > 0.5
    return float(gaps[standing & prediction.compared].median().nan_to_num())


def shared_keypoints(before: Prediction, after: Prediction) -> int:
    """SIFT matches on built surfaces that one homography explains.

    Where nearly all was rebuilt, the edge of a neighbouring house may still prove the place.
    """
    source, target = matched_keypoints(_built(before), _built(after))
    # A logo or a timestamp keeps its place in the frame.
    moved = np.linalg.norm(source - target, axis=1) > 3
    if moved.sum() < MIN_KEYPOINTS:
        return 0
    _, inliers = cv2.findHomography(source[moved], target[moved], cv2.USAC_DEFAULT, 4)
    return 0 if inliers is None else int(np.sum(inliers))


def matched_keypoints(first: tuple[Rgb, Mask], second: tuple[Rgb, Mask]) -> tuple[Floats, Floats]:
    """The x and y, in each image, of the distinct SIFT matches within their masks."""
    sift = cv2.SIFT.create(2000, contrastThreshold=0.02)
    (ours, described), (theirs, others) = (
        sift.detectAndCompute(image, mask.astype(np.uint8)) for image, mask in (first, second)
    )
    enough = min(len(ours), len(theirs)) >= MIN_KEYPOINTS
    distinct = {
        best.trainIdx: best.queryIdx
        for best, rival in (cv2.BFMatcher().knnMatch(described, others, 2) if enough else ())
        if best.distance < 0.8 * rival.distance
    }
    matches = [(ours[own].pt, theirs[other].pt) for other, own in distinct.items()]
    points = np.array(matches, np.float32).reshape(-1, 2, 2)
    return points[:, 0], points[:, 1]


def _built(prediction: Prediction) -> tuple[Rgb, Mask]:
    own = prediction.own
    return own.canvas, own.on_canvas(
        own.patches.surfaces[Surface.BUILT] * ~own.patches.ignored
    ) > 0.5
