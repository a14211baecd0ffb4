"""The optics experiment: one panorama through two cameras, so that only geometry differs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import Literal, TypeAlias, get_args

import cv2
import pandas as pd

from streetdiff.audits.noise import by_model, difference, scores_of
from streetdiff.audits.perturbation import Case
from streetdiff.engine import running
from streetdiff.engine.stage import Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import RunStoppedError
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.perturbations import Base
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.rendering import VirtualView, common_view, keypoints, share_outside
from streetdiff.results import RunLog
from streetdiff.stats.accuracy import alarm_rates, mcnemar
from streetdiff.stats.response import mean_intervals
from streetdiff.vlm.change import ChangePrompt, ask_change
from streetdiff.vlm.client import Vlm

Condition: TypeAlias = Literal["raw", "normalised", "identical"]
CONDITIONS: tuple[Condition, ...] = get_args(Condition)
CASE = ("photograph", "condition")
Pairs: TypeAlias = Mapping[Case, tuple[Picture, Picture]]

# The paper's cameras, and the error that it found to survive alignment in the field.
NARROW = Camera.pinhole((1024, 774), 61, heading_deg=0)
"""A dashcam: 61° by 48°."""
WIDE = Camera.pinhole((1024, 576), 96, heading_deg=4)
"""An action camera: 96° by 64°."""
RESIDUAL_YAW_DEG = 3.1
RESIDUAL_FIELD = 0.06

_LOWE_RATIO = 0.75
INLIER_PX = 3.0


def as_panorama(base: Base) -> Base | str:
    """The panorama, facing 0° at its centre, or why the photograph will not do."""
    width, height = base.camera.size
    if base.lens_is_assumed and abs(width - 2 * height) <= 2:
        base = replace(base, camera=Camera("equirectangular", base.camera.size))
    if not base.camera.is_panorama:
        return "not an equirectangular panorama"
    camera = replace(base.camera, heading_deg=0.0)
    if share_outside(camera, WIDE):
        return "a panorama too narrow for the wide camera"
    return replace(base, camera=camera)


def pairs_of(panoramas: Sequence[Base]) -> Pairs:
    """Normalising resamples the two frames, not the panorama, as it must in the field."""
    common, astray = _normalised_views()
    pairs: dict[Case, tuple[Picture, Picture]] = {}
    for base in panoramas:
        narrow, wide = (VirtualView(base.picture, base.camera, view) for view in (NARROW, WIDE))
        normalised = VirtualView(narrow, NARROW, common), VirtualView(wide, WIDE, astray)
        for condition, pair in zip(
            CONDITIONS, [(narrow, wide), normalised, (narrow, narrow)], strict=True
        ):
            pairs[base.picture.name, condition] = pair
    return pairs


def vlm_verdicts(vlm: Vlm, pairs: Pairs, prompt: ChangePrompt, log: RunLog) -> pd.DataFrame:
    try:
        outcomes = ask_change(vlm, list(pairs.values()), prompt=prompt)
    except RunStoppedError as error:  # In the probe.
        log.stopped, outcomes = str(error), iter(())
    said = {done.item: done.value for done in log.kept(outcomes, lambda pair: pair[0].name)}
    rows = [
        (*case, "changed" if one.changed else "unchanged", "; ".join(one.kinds), one.evidence)
        for case, pair in pairs.items()
        if (one := said.get(pair))
    ]
    return pd.DataFrame(rows, columns=[*CASE, "verdict", "kinds", "evidence"])


def perception_differences(vlm: Vlm, pairs: Pairs, log: RunLog) -> pd.DataFrame:
    """The mean absolute score difference under each condition, with its interval."""
    moves = {}
    for condition in CONDITIONS:
        own = {name: pair for (name, under), pair in pairs.items() if under == condition}
        first, second = (
            scores_of(
                vlm,
                {name: pair[side] for name, pair in own.items()},
                log,
                # From the cache, identical frames would agree by construction.
                replicate=side if condition == "identical" else 0,
                title=f"Scoring {condition} frames",
            )
            for side in (0, 1)
        )
        moves[condition] = difference(second, first).abs().mean(axis=1)
    return mean_intervals(pd.DataFrame(moves), "difference").reset_index(names="condition")


@dataclass(frozen=True)
class _Matched:
    case: Case
    pictures: tuple[Picture, Picture]


class _CountInliers(Stage[_Matched, int]):
    """SIFT matches that pass Lowe's test and agree on one homography."""

    title = "Matching keypoints"
    value_type = int

    def key(self, item: _Matched) -> str:
        return content_key("inliers", [picture.digest for picture in item.pictures])

    def __call__(self, item: _Matched) -> int:
        first, second = (keypoints(picture.load(), None) for picture in item.pictures)
        if min(len(first), len(second)) < 4:
            return 0
        nearest = cv2.BFMatcher().knnMatch(first.descriptors, second.descriptors, k=2)
        good = [best for best, rival in nearest if best.distance < _LOWE_RATIO * rival.distance]
        if len(good) < 4:
            return 0
        source = first.positions[[match.queryIdx for match in good]]
        target = second.positions[[match.trainIdx for match in good]]
        inliers = cv2.findHomography(source, target, cv2.RANSAC, INLIER_PX)[1]
        return 0 if inliers is None else int(inliers.sum())


def keypoint_inliers(pairs: Pairs, store: Store, log: RunLog) -> pd.DataFrame:
    """A row per panorama, before and after normalising."""
    items = [_Matched(case, pair) for case, pair in pairs.items() if case[1] != "identical"]
    outcomes = log.kept(running.run(_CountInliers(), items, store), lambda item: item.case[0])
    counts = {done.item.case: done.value for done in outcomes}
    names = dict.fromkeys(name for name, _ in pairs)
    rows = [(name, counts.get((name, "raw")), counts.get((name, "normalised"))) for name in names]
    return pd.DataFrame(rows, columns=["photograph", "raw", "normalised"]).dropna()


def verdict_tables(verdicts: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """By the names of their files, from each instrument's verdicts."""
    if (said := by_model(verdicts, "instrument")).empty:
        return {}
    return {
        "verdicts": said,
        "false_change": alarm_rates(said, ["instrument", "condition"]),
        "tests": _condition_tests(said),
        "kinds": _kinds_named(said),
    }


def _condition_tests(verdicts: pd.DataFrame) -> pd.DataFrame:
    """Each instrument's false alarms under each condition, against those under the next."""
    return pd.DataFrame(
        {"instrument": name, "first": first, "second": second, **mcnemar(own, first, second)}
        for name, own in verdicts.groupby("instrument", sort=False)
        for first, second in pairwise(CONDITIONS)
    )


def _kinds_named(verdicts: pd.DataFrame) -> pd.DataFrame:
    """In how many pairs each kind of change was named, the commonest first."""
    named = verdicts.assign(kind=verdicts["kinds"].str.split("; ")).explode("kind")
    counts = named[named["kind"] != ""].value_counts(["instrument", "condition", "kind"])
    return counts.reset_index(name="pairs")


@cache
def _normalised_views() -> tuple[Camera, Camera]:
    """The view that both cameras cover, and the same as the second is wrongly rendered into it."""
    common = common_view([NARROW, WIDE], longest_side=max(NARROW.size))
    assert common is not None
    heading_deg = (common.heading_deg or 0) + RESIDUAL_YAW_DEG
    return common, Camera.pinhole(common.size, common.hfov_deg * (1 + RESIDUAL_FIELD), heading_deg)
