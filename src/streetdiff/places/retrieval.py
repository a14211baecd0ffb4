"""Place retrieval: a shortlist by pooled DINOv2 features, each entry checked geometrically."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import cv2
import numpy as np

from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine import running as local
from streetdiff.engine.stage import Done, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Floats, Mask, resize
from streetdiff.models.dinov2 import PATCH_PX, Dinov2
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime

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
        return local.run_one(describe, (index, pictures[index]), store)

    searches = (
        _Search(query, features(query), tuple(map(features, shortlist)))
        for query, shortlist in shortlists.items()
    )
    matches = {}
    for outcome in local.run_locally(_Verify(), searches, store, total=len(shortlists)):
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
        image = resize(item[1].load(), (COLUMNS * PATCH_PX, ROWS * PATCH_PX))
        patches = Dinov2(self._model, Runtime.choose(self.device)).patches(image)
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
