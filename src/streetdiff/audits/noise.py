"""The noise floor: how far scores move when not even the photograph changes."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from streetdiff.imagery.pictures import Picture
from streetdiff.results import RunLog
from streetdiff.stats.noise import Rung, yardstick
from streetdiff.stats.response import for_the_better, mean_intervals
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.perception import Reading, score
from streetdiff.vlm.questions import AsJpeg

Label = TypeVar("Label", bound=Hashable)


def readings_of(
    vlm: Vlm, pictures: Mapping[Label, Picture], log: RunLog, **options: Any
) -> Iterator[tuple[Label, Reading]]:
    """As they arrive. No two pictures may be the same. `options` are those of `score`."""
    labels = {picture.digest: label for label, picture in pictures.items()}
    for done in log.kept(score(vlm, list(pictures.values()), **options)):
        yield labels[done.item.digest], done.value


def as_table(
    vlm: Vlm, readings: Iterable[tuple[Label, Reading]], order: Iterable[Label]
) -> pd.DataFrame:
    """A row for each label that was scored, and a column for each dimension."""
    names = list(vlm.instrument.dimensions)
    rows = {label: [reading.scores[name] for name in names] for label, reading in readings}
    scored = [label for label in order if label in rows]
    return pd.DataFrame([rows[label] for label in scored], pd.Index(scored), names, dtype=float)


def scores_of(
    vlm: Vlm, pictures: Mapping[Label, Picture], log: RunLog, **options: Any
) -> pd.DataFrame:
    return as_table(vlm, readings_of(vlm, pictures, log, **options), pictures)


def difference(later: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """On the rows that both have."""
    both = earlier.index[earlier.index.isin(later.index)]
    return later.loc[both] - earlier.loc[both]


def by_model(tables: Mapping[str, pd.DataFrame], column: str = "model") -> pd.DataFrame:
    """One table, with a first column that says whose each row is."""
    return pd.concat(tables, names=[column]).reset_index(column).reset_index(drop=True)


# The ladder of noise

REPEAT = "Repeat call"
REENCODE = "JPEG quality ±4"
REORDER = "Reordered questions"
BETWEEN = "Different photographs"
OVERALL = "overall"
FLOOR_RUNGS = (REENCODE, REORDER)

QUALITIES = (90, 86)
"""A source's own quality is seldom known, and is lost on shrinking, so both sides are encoded."""
ORDERS = 4
"""The photographs take turns at this many orders, so that no one order decides the rung."""

_NO_PAIR = "no photograph was scored both ways"
_SORTED = (
    "the answers did not come in the order asked, so the server probably sorts keys and the "
    "model never met the other order"
)


@dataclass(frozen=True)
class NoiseFloor:
    baseline: pd.DataFrame
    """Scores as given, with a row per photograph and a column per dimension."""
    moves: Mapping[str, pd.DataFrame]
    """The same for each rung's signed differences. A rung that cannot apply has no rows."""
    reasons: Mapping[str, str]
    """Why each such rung cannot."""

    @property
    def rungs(self) -> list[Rung]:
        return [
            Rung(name, moved.abs().mean().dropna().to_dict(), len(moved), self.reasons.get(name))
            for name, moved in self.moves.items()
        ]

    @property
    def floor(self) -> pd.Series:
        """What a shift must exceed: the larger of the re-encode and reorder rungs."""
        return pd.DataFrame([self.moves[name].abs().mean() for name in FLOOR_RUNGS]).max()

    def ladder(self) -> pd.DataFrame:
        """Each rung, overall and by dimension, as a share of what separates two photographs."""
        between = yardstick(self.baseline, pd.Series(0, self.baseline.index))
        between = pd.concat([pd.Series({OVERALL: between.mean()}), between])
        rungs = {name: _sizes(moved) for name, moved in self.moves.items()}
        rungs[BETWEEN] = pd.DataFrame({"photographs": len(self.baseline), "difference": between})
        table = pd.concat(rungs, names=["rung", "dimension"]).reset_index()
        share = table["difference"] / table["dimension"].map(between.where(between > 0))
        return table.assign(share=share, reason=table["rung"].map(self.reasons))


def noise_floor(
    vlm: Vlm,
    pictures: Mapping[str, Picture],
    log: RunLog,
    *,
    repeat: bool = True,
    artefact_block: bool = True,
) -> NoiseFloor:
    """Score each picture as it is, and again under each rung."""
    asked = {"artefact_block": artefact_block}
    readings = dict(readings_of(vlm, pictures, log, title="Scoring photographs", **asked))
    baseline = as_table(vlm, readings.items(), pictures)
    moves = {}
    if repeat:
        again = scores_of(vlm, pictures, log, replicate=1, title="Asking again", **asked)
        moves[REPEAT] = difference(again, baseline)
    moves[REENCODE] = _reencoded(vlm, pictures, log, artefact_block)
    no_order = _why_no_order(vlm) or _why_void(vlm, [one.in_order for one in readings.values()])
    moves[REORDER] = baseline[:0]
    if not no_order:
        others: dict[str, Reading] = {}
        for turn, order in enumerate(_orders(list(baseline))):
            share = dict(list(pictures.items())[turn::ORDERS])
            others |= dict(readings_of(vlm, share, log, order=order, title="Reordering", **asked))
        if not (no_order := _why_void(vlm, [one.in_order for one in others.values()])):
            moves[REORDER] = difference(as_table(vlm, others.items(), pictures), baseline)
    reasons = {name: _NO_PAIR for name, moved in moves.items() if moved.empty}
    return NoiseFloor(baseline, moves, reasons | ({REORDER: no_order} if no_order else {}))


def block_effect(
    vlm: Vlm, pictures: Mapping[str, Picture], blocked: NoiseFloor, log: RunLog
) -> pd.DataFrame:
    """What adding the artefact block does to each dimension's level, and to its JPEG noise."""
    plain = scores_of(vlm, pictures, log, artefact_block=False, title="Without the block")
    noise = _reencoded(vlm, pictures, log, artefact_block=False).abs()
    moved = difference(blocked.baseline, plain)
    calmed = difference(blocked.moves[REENCODE].abs(), noise)
    table = mean_intervals(_with_overall(for_the_better(moved)), "shift")
    table["difference"] = _with_overall(moved.abs()).mean()
    table["jpeg_without"] = _with_overall(noise.loc[calmed.index]).mean()
    change = mean_intervals(_with_overall(calmed), "change").drop(columns="photographs")
    return table.join(change.add_prefix("jpeg_")).reset_index(names="dimension")


def _reencoded(
    vlm: Vlm, pictures: Mapping[str, Picture], log: RunLog, artefact_block: bool
) -> pd.DataFrame:
    finer, coarser = (
        scores_of(
            vlm,
            {name: AsJpeg(picture, quality) for name, picture in pictures.items()},
            log,
            artefact_block=artefact_block,
            title=f"At JPEG quality {quality}",
        )
        for quality in QUALITIES
    )
    return difference(coarser, finer)


def _why_no_order(vlm: Vlm) -> str | None:
    if vlm.is_local or not vlm.instrument.generation.json_scores:
        return "this model gets each question on its own, so they have no order"
    return "there is only one question" if len(vlm.instrument.dimensions) < 2 else None


def _why_void(vlm: Vlm, in_order: Sequence[bool]) -> str | None:
    """A model may stray from the order now and then. A server that sorts keys always does."""
    if 2 * sum(in_order) >= len(in_order):
        return None
    vlm.warn(f"The order of the questions cannot be tested on {vlm.name}: {_SORTED}.")
    return _SORTED


def _orders(names: list[str]) -> list[list[str]]:
    random = np.random.default_rng(0)
    shuffles = (random.permutation(names).tolist() for _ in range(ORDERS))
    return [order if order != names else names[::-1] for order in shuffles]


def _sizes(moved: pd.DataFrame) -> pd.DataFrame:
    return mean_intervals(_with_overall(moved.abs()), "difference")


def _with_overall(values: pd.DataFrame) -> pd.DataFrame:
    return pd.concat([values.mean(axis=1).rename(OVERALL), values], axis=1)


def study_rungs(visits: pd.DataFrame, frames: int, vlm: Vlm, log: RunLog) -> list[Rung]:
    """The study's own scores are the baseline, so each frame takes at most four more calls.

    Frames are drawn by their content, so a larger number or a new visit keeps most of the draw.
    """
    distinct = {picture.digest: picture for picture in visits["picture"].dropna()}
    return noise_floor(vlm, {key: distinct[key] for key in sorted(distinct)[:frames]}, log).rungs
