"""The decisions of a review, as pairs labelled changed or unchanged."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from streetdiff.errors import InputError
from streetdiff.learn import curation
from streetdiff.learn.labels import LabelledPair
from streetdiff.panel.pairs import Pair, Photograph
from streetdiff.panel.tables import TableSource
from streetdiff.runs.pairs import PairResults, ReviewedPair, recorded_pairs


def is_run(source: TableSource) -> bool:
    """Whether it is the output folder of a command that compares pairs."""
    return not isinstance(source, pd.DataFrame) and recorded_pairs(Path(source)) is not None


def reviewed_labels(root: Path) -> list[LabelledPair]:
    """A pair for each view that the review settled, in the splits that `export` would give it."""
    results = PairResults(root)
    places = curation.places(pd.DataFrame(map(curation.whereabouts, results.compared())))
    pairs, splits = [], curation.splits(places)
    for reviewed, place, split in zip(results.reviewed(), places, splits, strict=True):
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
