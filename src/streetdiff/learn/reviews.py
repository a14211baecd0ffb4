"""A review as labels: the pairs that it settled, their splits, and the count of what it changed."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from streetdiff.detect.corrections import Review
from streetdiff.detect.detection import SIDES, Detection, MaskClass
from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError, ItemError
from streetdiff.learn.labels import LabelledPair
from streetdiff.panel.gates import earth_centred_m
from streetdiff.panel.pairs import Pair, Photograph
from streetdiff.panel.tables import TableSource
from streetdiff.runs.pairs import ComparedPair, PairResults, ReviewedPair, recorded_pairs

SAME_PLACE_M = 25
HELD_OUT = {"test": 0.2, "val": 0.1}
COUNTS = (
    *("pairs", "accepted", "discarded", "unreviewed", "corrected"),
    *("objects_removed", "objects_reclassed", "objects_added"),
    *("with_objects", "with_vegetation", "with_not_in_view"),
    *("with_captions", "captions_invented", "captions_missed"),
)
"""All but the first four are of the accepted pairs."""


def is_run(source: TableSource) -> bool:
    """Whether it is the output folder of a command that compares pairs."""
    return not isinstance(source, pd.DataFrame) and recorded_pairs(Path(source)) is not None


def reviewed_labels(root: Path) -> list[LabelledPair]:
    """A pair for each view that the review settled, in the splits that `export` would give it."""
    results = PairResults(root)
    place_of = places(pd.DataFrame(map(whereabouts, results.compared())))
    pairs, split_of = [], splits(place_of)
    for reviewed, place, split in zip(results.reviewed(), place_of, split_of, strict=True):
        pairs += [
            LabelledPair(pair, (), root.resolve().name, place, split, pair_only=changed)
            for pair, changed in _settled(reviewed)
        ]
    if not pairs:
        raise InputError(f"No pair of {root} has been accepted. Run `streetdiff review {root}`.")
    return pairs


def _settled(reviewed: ReviewedPair) -> Iterator[tuple[Pair, bool]]:
    """The views as the detector saw them, each with whether it changed.

    To call a change substantial settles a pair too, although not which of several views changed.
    """
    whole = reviewed.pair
    if not (whole.comparison and reviewed.review):
        return
    substantial = reviewed.review.change_point and len(whole.sights) == 1
    shown = whole.comparison.framing.shown(whole.before, whole.after)
    for sight, (before, after) in zip(whole.sights, shown, strict=True):
        if substantial or (reviewed.status == "accepted" and not sight.detection.obstacle):
            name = "_".join(filter(None, [whole.id, sight.heading]))
            changed = bool(substantial or sight.detection.lasting)
            yield Pair(name, Photograph(before), Photograph(after)), changed


def whereabouts(pair: ComparedPair) -> dict[str, Any]:
    """A row for `places`."""
    row = {"id": pair.id, "standpoint": pair.standpoint, "lat": pair.lat, "lon": pair.lon}
    for side in SIDES:
        row[side] = getattr(pair, side).name
        with suppress(ItemError):
            row[side] = getattr(pair, side).digest
    return row


def places(pairs: pd.DataFrame) -> list[str]:
    """For each pair, the first id among those that it may share scenery with.

    Pairs are linked by a `standpoint`, by a photograph (`before` and `after` are digests), or by
    `lat` and `lon` within SAME_PLACE_M. Links chain, so a walk along a street is one place.
    """
    rows = np.arange(len(pairs))
    shared = pd.concat([pairs["before"], pairs["after"], "at " + pairs["standpoint"].astype("str")])
    members = pd.Series(np.tile(rows, 3), shared.array).loc[lambda s: s.index.notna()]
    links = [np.c_[members, members.groupby(level=0).transform("first")]]
    placed = rows[pairs[["lat", "lon"]].notna().all(axis=1)]
    tree = KDTree(earth_centred_m(pairs.iloc[placed]))
    links.append(placed[tree.query_pairs(SAME_PLACE_M, output_type="ndarray")])
    first, second = np.concatenate(links).T
    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(len(rows),) * 2)
    groups = connected_components(graph, directed=False)[1]
    return list(pairs["id"].groupby(groups).transform("min"))


def splits(place_of: Sequence[str]) -> list[str]:
    """A split for each pair. Whole places are held out, in an order that their names fix."""
    sizes = Counter(place_of)
    room = {split: round(share * len(place_of)) for split, share in HELD_OUT.items()}
    chosen = {}
    for place in sorted(sizes, key=content_key):
        # It goes where it brings the split nearer to its share.
        split = next((name for name in room if sizes[place] < 2 * room[name]), "train")
        chosen[place] = split
        if split in room:
            room[split] -= sizes[place]
    return [chosen[place] for place in place_of]


def caption_errors(review: Review) -> list[tuple[str, str]]:
    """Each phrase that names no object left standing, and each such object that none names."""
    errors = []
    for detection in review.corrected.detections:
        if captions := detection.captions:
            phrases = dict.fromkeys(captions.only_before + captions.only_after)
            labels = [found.label.lower() for found in detection.lasting]
            errors += [("invented", phrase) for phrase in phrases if phrase not in labels]
            errors += [("missed", label) for label in labels if label not in phrases]
    return errors


def counts(review: Review) -> Counter[str]:
    """What one pair adds to COUNTS."""
    tally = Counter({"pairs": 1, review.status: 1})
    if review.status != "accepted":
        return tally
    tally["corrected"] += review.edited
    for proposed, corrected in zip(
        review.proposed.detections, review.corrected.detections, strict=True
    ):
        was, now = _classes(proposed), _classes(corrected)
        tally["objects_removed"] += len(was.keys() - now.keys())
        tally["objects_added"] += len(now.keys() - was.keys())
        tally["objects_reclassed"] += sum(was[one] != now[one] for one in was.keys() & now.keys())
    detections = review.corrected.detections
    present = {kind for one in detections for kind in np.flatnonzero(np.bincount(one.mask().flat))}
    tally["with_objects"] += MaskClass.OBJECT in present
    tally["with_vegetation"] += MaskClass.VEGETATION in present
    tally["with_not_in_view"] += MaskClass.NOT_IN_VIEW in present
    tally["with_captions"] += any(one.captions for one in detections)
    tally.update(f"captions_{fault}" for fault, _ in caption_errors(review))
    return tally


def _classes(detection: Detection) -> dict[int, MaskClass]:
    return {found.id: found.mask_class for found in detection.objects}
