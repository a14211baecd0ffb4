"""A GeSCF-style backbone: change from SAM2's own features, with no training."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy.stats import median_abs_deviation, skew
from torch.nn.functional import cosine_similarity

from streetdiff.detect import networks
from streetdiff.detect.detection import Side
from streetdiff.detect.langscd.matching import segments_within
from streetdiff.detect.mask_models import Marks
from streetdiff.detect.masks import enlarged, on_canvas
from streetdiff.imagery.keypoints import find_keypoints
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, Rgb, resize, size_of
from streetdiff.models.sam2 import Insides, look_inside

# GeSCF's constants belong to SAM ViT-H. Three were chosen again on 11 of TSUNAMI's training pairs,
# where the originals gave an F1 of 0.22: LEFT_SKEWED_Z (0.7), SKEW_WEIGHT (1.15), COVERED (0.65).
SKEWED = 0.2
LEFT_SKEWED_Z, EVEN_Z, RIGHT_SKEWED_Z = 0.4, 0.52, 0.05
SKEW_WEIGHT = 0.1
COVERED = 0.5
"""A segment is change if the rough mask covers more of it than this..."""
ALIKE = 0.88
"""...and the cosine of its last features in the two photographs is less than this."""
PROMPTS = 16
"""Per photograph, inside the rough mask. GeSCF's 1,024 would take minutes on a CPU."""
MIN_INLIERS = 20
MIN_OVERLAP = 0.5
"""A homography that leaves less of the frame in common is taken to be a wrong one."""


@dataclass(frozen=True)
class Gescf:
    segmenter: str
    device: str

    def marks(self, before: Picture, after: Picture, caption: str = "") -> dict[Side, Marks]:
        """The caption is not read: with nothing to train, words enter by semantic matching."""
        photograph = after.load()
        new = on_canvas(photograph)
        old, in_view = aligned(resize(before.load(), size_of(new)), new)
        sam = networks.segmenter(self.segmenter, self.device)
        first, second = look_inside(sam, old), look_inside(sam, new)
        likeness = cosine_similarity(first.keys, second.keys, dim=-1).mean(dim=-1).numpy()
        rough = unusually_low(np.asarray(cv2.resize(likeness, size_of(new))), in_view)
        changed = np.zeros_like(rough)
        for seen in (first, second):
            for mask in segments_within(rough, seen.segmenter, PROMPTS):
                if rough[mask].mean() > COVERED and _likeness(first, second, mask) < ALIKE:
                    changed |= mask
        return {"after": Marks(enlarged(changed.astype(np.uint8), size_of(photograph)) > 0)}


def aligned(old: Rgb, new: Rgb) -> tuple[Rgb, Mask]:
    """`old` laid over `new` by a homography, if one is found, and where it reaches."""
    whole = np.ones(new.shape[:2], np.uint8)
    # The channels are reversed, as they were when the constants above were chosen.
    first, second = (find_keypoints(one[..., ::-1], min_contrast=0.04) for one in (old, new))
    if min(len(first), len(second)) < MIN_INLIERS:
        return old, whole > 0
    matches = cv2.BFMatcher(crossCheck=True).match(first.histograms, second.histograms)
    if len(matches) < MIN_INLIERS:
        return old, whole > 0
    ends = np.array([(first.positions[m.queryIdx], second.positions[m.trainIdx]) for m in matches])
    homography, inliers = cv2.findHomography(ends[:, 0], ends[:, 1], cv2.RANSAC, 5.0)
    if homography is None or inliers.sum() < MIN_INLIERS:
        return old, whole > 0
    reach = cv2.warpPerspective(whole, homography, size_of(new)) > 0
    if reach.mean() < MIN_OVERLAP:
        return old, whole > 0
    warped = cv2.warpPerspective(old, homography, size_of(new))
    return np.where(reach[..., None], warped, new), reach


def unusually_low(likeness: Floats, within: Mask) -> Mask:
    """GeSCF's threshold, which follows the skewness of the pair's own similarities."""
    values = likeness[within].astype(float)
    spread = median_abs_deviation(values, scale="normal")
    if spread < 1e-6:  # Most of the two photographs is the very same.
        return np.asarray(within & (likeness < np.median(values) - 1e-3))
    skewness = skew(values)
    if skewness <= -SKEWED:
        cut = np.median(values) - spread * (LEFT_SKEWED_Z - SKEW_WEIGHT * skewness)
    elif skewness >= SKEWED:
        cut = np.median(values) - spread * (RIGHT_SKEWED_Z + 0.1 * SKEW_WEIGHT * skewness)
    else:
        cut = values.mean() - values.std() * EVEN_Z
    return np.asarray(within & (likeness < cut))


def _likeness(first: Insides, second: Insides, mask: Mask) -> float:
    shape = first.last.shape[1], first.last.shape[0]
    shares = cv2.resize(mask.astype(np.float32), shape, interpolation=cv2.INTER_AREA)
    weights = torch.from_numpy(shares)[..., None]
    old, new = ((seen.last * weights).sum(dim=(0, 1)) for seen in (first, second))
    return float(cosine_similarity(old, new, dim=0))
