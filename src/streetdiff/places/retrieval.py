"""Place recognition, and the upkeep of a database for it.

A shortlist comes from pooled DINOv2 features, and each entry is then checked geometrically.
"""

import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TypeAlias

import cv2
import numpy as np
import pandas as pd

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.detection import MaskClass, Side
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.stage import Done, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, resize
from streetdiff.models.hub import checkpoint
from streetdiff.panel.gates import earth_centred_m
from streetdiff.stats.accuracy import wilson

Eligible: TypeAlias = Callable[[int], Mask]
"""For one picture's index, which of all the pictures it may be matched with."""

ROWS, COLUMNS = 17, 30

# Chosen on the first 50 queries of Gardens Point: see benchmarks/retrieval.py.
BANDS = 3
"""Features are pooled in horizontal bands, which a turn of the camera leaves alone."""
SHORTLIST = 5
EPIPOLAR_PATCHES = 1.0
DISTINCT_RATIO = 0.7
MIN_LANDMARKS = 20
"""The right place had at least 20 there, and places 15 or more frames away at most 9."""
STREET_ROWS = 13
"""Below these lie a bonnet, a dashboard or a logo, which match wherever the camera goes."""

_GRID = np.indices((ROWS, COLUMNS), np.float32)[::-1].reshape(2, -1).T


@dataclass(frozen=True)
class Match:
    index: int
    agreement: int
    """How many patches match each other under one epipolar geometry. It ranks the shortlist."""
    landmarks: int
    """How many of those match nothing else nearly as well, unlike sky and asphalt."""

    @property
    def verified(self) -> bool:
        return self.landmarks >= MIN_LANDMARKS


def summaries(
    pictures: Sequence[Picture],
    store: Store,
    *,
    model: str = DetectorSettings.features,
    device: str = "auto",
) -> dict[int, Floats]:
    """By index, a unit vector for each picture that can be read. Like places lie close."""
    outcomes = running.run(_Describe(model, device), list(enumerate(pictures)), store)
    found = {o.item[0]: _summary(_decoded(o.value)) for o in outcomes if isinstance(o, Done)}
    return dict(sorted(found.items()))


def best_matches(
    pictures: Sequence[Picture],
    eligible: Eligible,
    store: Store,
    *,
    model: str = DetectorSettings.features,
    device: str = "auto",
) -> dict[int, Match]:
    """By index, the best match of each picture that can be read and has one eligible."""
    describe = _Describe(model, device)
    shortlists = dict(_shortlists(summaries(pictures, store, model=model, device=device), eligible))

    def features(index: int) -> bytes:
        return running.run_one(describe, (index, pictures[index]), store)

    searches = (
        _Search(query, features(query), tuple(map(features, shortlist)))
        for query, shortlist in shortlists.items()
    )
    matches = {}
    for outcome in running.run_locally(_Verify(), searches, store, total=len(shortlists)):
        if isinstance(outcome, Done):
            query = outcome.item.query
            counts, index = max(zip(outcome.value, shortlists[query], strict=True))
            matches[query] = Match(index, *counts)
    return matches


class _Describe(Stage[tuple[int, Picture], bytes]):
    """A byte for each feature of each patch, left in the store until a shortlist needs it."""

    title = "Describing places"
    value_type = bytes
    device: str

    def __init__(self, model: str, device: str) -> None:
        self._model, self.device = model, device

    def key(self, item: tuple[int, Picture]) -> str:
        return content_key("place", item[1].digest, checkpoint(self._model).revision, ROWS, COLUMNS)

    def __call__(self, item: tuple[int, Picture]) -> bytes:
        from streetdiff.models.dinov2 import PATCH_PX, Dinov2  # A rerun never loads torch.
        from streetdiff.models.runtime import Runtime

        image = resize(item[1].load(), (COLUMNS * PATCH_PX, ROWS * PATCH_PX))
        patches = Runtime.choose(self.device).shared(Dinov2, self._model).patches(image)
        scaled = 127 * patches / np.abs(patches).max(axis=-1, keepdims=True)
        return bytes(scaled.round().astype(np.int8))


@dataclass(frozen=True)
class _Search:
    query: int
    features: bytes
    candidates: tuple[bytes, ...]


class _Verify(Stage[_Search, list[tuple[int, int]]]):
    title = "Matching places"
    value_type = list[tuple[int, int]]

    def key(self, item: _Search) -> str:
        digest = hashlib.sha256(b"".join([item.features, *item.candidates])).hexdigest()
        return content_key("same place", digest, EPIPOLAR_PATCHES, DISTINCT_RATIO, STREET_ROWS)

    def __call__(self, item: _Search) -> list[tuple[int, int]]:
        query = _decoded(item.features)
        return [_agreement(query, _decoded(candidate)) for candidate in item.candidates]


def _decoded(features: bytes) -> Floats:
    return _unit(np.frombuffer(features, np.int8).reshape(ROWS * COLUMNS, -1).astype(np.float32))


def _summary(patches: Floats) -> Floats:
    bands = np.array_split(patches.reshape(ROWS, COLUMNS, -1), BANDS)
    return _unit(np.concatenate([_unit(band.mean(axis=(0, 1))) for band in bands]))


def _shortlists(
    summaries: dict[int, Floats], eligible: Eligible
) -> Iterator[tuple[int, list[int]]]:
    indices, database = np.array(list(summaries)), np.array(list(summaries.values()))
    for query, summary in summaries.items():
        if (allowed := eligible(query)[indices]).any():
            ranked = np.argsort(-(database @ summary)[allowed], kind="stable")
            yield query, indices[allowed][ranked[:SHORTLIST]].tolist()


def _agreement(query: Floats, candidate: Floats) -> tuple[int, int]:
    """A match's `agreement` and `landmarks`."""
    similarity = query @ candidate.T
    nearest = similarity.argmax(axis=1)
    mutual = similarity.argmax(axis=0)[nearest] == np.arange(len(query))
    ours, theirs, similarity = _GRID[mutual], _GRID[nearest[mutual]], similarity[mutual]
    if len(ours) < MIN_LANDMARKS:
        return 0, 0
    geometry, inliers = cv2.findFundamentalMat(
        ours, theirs, cv2.FM_RANSAC, EPIPOLAR_PATCHES, 0.99, 300
    )
    # From one spot, or from a copy, there is no epipolar geometry to find.
    if geometry is None:
        _, inliers = cv2.findHomography(ours, theirs, cv2.RANSAC, EPIPOLAR_PATCHES)
    agrees = np.zeros(len(ours), bool) if inliers is None else inliers.ravel() > 0
    elsewhere = np.abs(_GRID - theirs[:, None]).max(axis=-1) > 2
    rival = np.where(elsewhere, similarity, -1).max(axis=1)
    distinct = 1 - similarity.max(axis=1) < DISTINCT_RATIO * (1 - rival)
    return int(agrees.sum()), int((agrees & distinct & (ours[:, 1] < STREET_ROWS)).sum())


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True), np.float32)


# A database's upkeep: what to do with a new photograph, and the recall gained

COVERED = 0.6
"""Two photographs stand for each other if each shows this share of the other."""
ANOTHER_SEASON = 0.1
"""The share of the frame in changed plants from which a second photograph is worth keeping."""


class Action(StrEnum):
    REPLACE = "replace"
    ADD = "add"
    KEEP = "keep"


@dataclass(frozen=True)
class Advice:
    action: Action
    reason: str


def advise(comparison: Comparison) -> Advice:
    """In doubt it adds: a spare photograph costs little, and a lost view cannot be had again."""
    if comparison.verdict == "cannot_tell":
        return Advice(Action.ADD, f"It cannot be compared with the old one. {comparison.reason}")

    def share(side: Side, *kinds: MaskClass) -> float:
        """A view of a panorama that could not be compared counts as out of view."""
        shares = (
            MaskClass.NOT_IN_VIEW in kinds
            if one.obstacle
            else np.isin(one.mask(side), kinds).mean()
            for one in comparison.detections
        )
        return float(np.mean(list(shares)))

    new_only = share("after", MaskClass.NOT_IN_VIEW)
    if comparison.verdict == "changed":
        if 1 - (unseen := share("before", MaskClass.NOT_IN_VIEW, MaskClass.TRANSIENT)) < COVERED:
            lost = f"{unseen:.0%} of the old view is not seen in the new one."
            return Advice(Action.ADD, f"The place changed, but {lost} {comparison.reason}")
        return Advice(Action.REPLACE, f"The place changed. {comparison.reason}")
    if 1 - new_only < COVERED:
        return Advice(Action.ADD, f"Nothing changed, but {new_only:.0%} of its view is new.")
    if (plants := share("after", MaskClass.VEGETATION)) >= ANOTHER_SEASON:
        return Advice(Action.ADD, f"Another season: plants differ in {plants:.0%} of the frame.")
    return Advice(Action.KEEP, "Nothing lasting changed, so the old photograph still serves.")


DEPTHS = (1, 5, 10, 20)
ALL = "all"

_GAPS = {3: "0–3 months", 6: "4–6 months", 12: "7–12 months", 24: "1–2 years", np.inf: "2+ years"}
_UNDATED, _NEW_PLACE = "undated", "new place"
GAPS = (*_GAPS.values(), _UNDATED, _NEW_PLACE, ALL)


@dataclass(frozen=True)
class Places:
    """Which rows of a frames table show one place: by standpoint or, failing that, by distance."""

    standpoints: np.ndarray
    """A number for each name, and -1 for none."""
    points_m: np.ndarray
    radius_m: float

    @classmethod
    def of(cls, frames: pd.DataFrame, radius_m: float) -> "Places":
        return cls(pd.factorize(frames["standpoint"])[0], earth_centred_m(frames), radius_m)

    def same_as(self, row: int) -> Mask:
        return self._compared(row, unknown=False)

    def not_known_apart_from(self, row: int) -> Mask:
        return self._compared(row, unknown=True)

    def _compared(self, row: int, *, unknown: bool) -> Mask:
        distance_m = np.linalg.norm(self.points_m - self.points_m[row], axis=1)
        near = np.where(np.isnan(distance_m), unknown, distance_m <= self.radius_m)
        named = (self.standpoints >= 0) & (self.standpoints[row] >= 0)
        return np.where(named, self.standpoints == self.standpoints[row], near)


def ranks(
    frames: pd.DataFrame,
    summaries: Floats,
    places: Places,
    queries: Mask,
    databases: Mapping[str, Mask],
) -> pd.DataFrame:
    """For each query and database, the `rank` of the first right photograph, and the `gap`.

    The gap is the time since the first database last saw the place. A query of a place that no
    database holds is left out.
    """
    month = (frames["date"].dt.year * 12 + frames["date"].dt.month).to_numpy(float, na_value=np.nan)
    first, held = next(iter(databases.values())), np.any(list(databases.values()), axis=0)
    rows = []
    for query in np.flatnonzero(queries).tolist():
        right, similarity = places.same_as(query), summaries @ summaries[query]
        if not (right & held).any():
            continue
        gap = _gap(month[query] - month[right & first])
        for policy, stored in databases.items():
            best = similarity[right & stored].max(initial=-np.inf)
            rank = 1 + (similarity[stored & ~right] >= best).sum() if best > -np.inf else np.inf
            rows.append((policy, gap, rank))
    return pd.DataFrame(rows, columns=["policy", "gap", "rank"])


def recall(ranked: pd.DataFrame) -> pd.DataFrame:
    """The share of queries answered within each depth `k`, with Wilson's 95% interval."""
    rows = []
    for policy, own in ranked.groupby("policy", sort=False):
        for gap in GAPS:
            found = own["rank"][(own["gap"] == gap) | (gap == ALL)]
            for depth in DEPTHS if len(found) else ():
                hits = int((found <= depth).sum())
                share = hits / len(found)
                rows.append((policy, gap, depth, len(found), share, *wilson(hits, len(found))))
    return pd.DataFrame(
        rows, columns=["policy", "gap", "k", "queries", "recall", "ci_low", "ci_high"]
    )


def _gap(months: np.ndarray) -> str:
    if not len(months):
        return _NEW_PLACE
    if np.isnan(months).all():
        return _UNDATED
    return next(name for most, name in _GAPS.items() if np.nanmin(np.abs(months)) <= most)
