"""A run's random sample: its draws and blind answers in the review log, and the table they give."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, TypeAlias

import h3
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.detection import Verdict
from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError
from streetdiff.panel.cells import as_names, as_numbers
from streetdiff.panel.pairs import SIDES
from streetdiff.panel.tables import Column, TableSource, header_key, read_table
from streetdiff.panel.verdicts import read_verdicts, with_all_columns
from streetdiff.runs.folder import earlier_record
from streetdiff.runs.pairs import PairResults
from streetdiff.runs.rates import Rated, RatesRecord
from streetdiff.runs.release import released_rates
from streetdiff.runs.review_log import ReviewLog
from streetdiff.stats import sampling
from streetdiff.stats.change_rates import bands_of

ChangeKind: TypeAlias = Literal[
    "building", "shop front", "works", "road marking", "street furniture", "other"
]
"""Few enough to have a key each."""

_DETECTOR_KINDS: dict[ChangeKind, str] = {
    "building": "building, door or window, wall, fence",
    "shop front": "shop front, shop sign, awning",
    "works": "scaffolding, construction site, crane, hoarding, barrier, traffic cone, container",
    "road marking": "road marking, crossing, cycle lane",
    "street furniture": (
        "bollard, pole, traffic light, traffic sign, bus stop, kiosk, bench, bin, post box, "
        "utility box, fire hydrant, planter, bicycle rack"
    ),
}
_BROADLY = {kind: broad for broad, kinds in _DETECTOR_KINDS.items() for kind in kinds.split(", ")}
_WEIGHT = Column("survey_weight", "number", filled=True, bounds=(1e-9, np.inf))
_SPREAD_RESOLUTION = 7
"""Without groups, a draw is spread evenly over H3 hexagons of this size, about 3 km across."""

# Users' folders keep the next two as JSON. Add fields with defaults, but rename none.


@dataclass(frozen=True)
class Draw:
    """Pairs in a random order. Those that a later run adds get a draw of their own."""

    pairs: tuple[str, ...]
    bases: tuple[str, ...]
    """Of their photographs, so an answer outlasts a new detection but not a new photograph."""
    weights: tuple[float, ...]
    """In proportion to their chances."""


@dataclass(frozen=True)
class Answer:
    """What a reviewer said of two photographs, without having seen the detector's verdict."""

    said: Verdict
    kind: ChangeKind | None = None


class Sample:
    """The sample is the pairs at the start of each draw, up to the first that has no answer."""

    def __init__(self, results: PairResults) -> None:
        self._results, self._pairs = results, _table_of(results)
        self._ids = pd.Index(self._pairs["id"])
        digests = results.record.sources[[f"{side}_digest" for side in SIDES]].fillna("")
        self.bases = pd.Series([content_key(*both)[:12] for both in digests.to_numpy()], self._ids)
        self.answers: ReviewLog[Answer] = ReviewLog(results.root, "blind", Answer)
        self._log: ReviewLog[Draw] = ReviewLog(results.root, "sample", Draw)
        entries = self._log.entries()
        self._draws = [self._placed(entry.decision) for entry in entries]
        decisions = results.decisions.log.by_subject()
        opened = self._ids.map({name: own[0].number for name, own in decisions.items()})
        self._opened_after_draw = np.zeros(len(self._ids), bool)
        for entry, draw in zip(entries, self._draws, strict=True):
            rows = draw.index[draw.index >= 0]
            self._opened_after_draw[rows] = opened[rows] > entry.number

    @property
    def is_drawn(self) -> bool:
        return bool(self._draws)

    @property
    def has_groups(self) -> bool:
        return bool(self._results.record.by or self._results.record.areas is not None)

    def draw(self, random: np.random.Generator) -> None:
        """Put in a random order the pairs that are in none yet."""
        new = np.setdiff1d(
            np.arange(len(self._ids)), [r for draw in self._draws for r in draw.index]
        )
        if not len(new):
            return
        pairs = self._record(self._pairs).grouped
        band = bands_of(pairs)
        area, _ = pd.factorize(pairs["group"] if "group" in pairs else _hexagons(pairs))
        weights = sampling.draw_weights(band, area if "group" in pairs else np.zeros_like(area))
        weights *= pairs["weight"].fillna(1).to_numpy()
        stratum = area * sampling.BANDS + band
        order = new[sampling.draw_order(weights[new], stratum[new], random)]
        draw = Draw(
            tuple(self._ids[order]), tuple(self.bases.iloc[order]), tuple(weights[order].tolist())
        )
        self._log.add("", "", draw)
        self._draws.append(self._placed(draw))

    def to_review(self, size: int) -> list[str]:
        """The first `size` pairs that need a blind answer, and any more that have one, in order."""
        answered = self._ids.isin(self.said())
        needed = answered | ~self._known(answered)
        # Each draw is gone through at the pace that gives equal weights equal chances.
        turns = pd.concat(
            pd.Series((np.arange(len(draw)) + 0.5) / draw.sum(), draw.index) for draw in self._draws
        )
        rows = turns.sort_values(kind="stable").index.to_numpy()
        rows = rows[(rows >= 0) & needed[rows]]
        return list(self._ids[rows[(np.arange(len(rows)) < size) | answered[rows]]])

    def said(self) -> dict[str, Answer]:
        """The latest answer on each pair that still has the photographs that were shown."""
        entries = self.answers.entries()
        return {e.subject: e.decision for e in entries if self.bases.get(e.subject) == e.basis}

    def table(self) -> pd.DataFrame:
        """As `read_verdicts` gives it. A pair that is known without the draw has the chance 1."""
        pairs, answers = self._pairs, self.said()
        blind = pairs["id"].map({name: one.said for name, one in answers.items()}).astype("str")
        kinds = pairs["id"].map({name: one.kind for name, one in answers.items()}).astype("str")
        known = self._known(blind.notna().to_numpy())
        accepted = pairs[["reviewed", "reviewed_kind"]].where(pd.Series(known), axis=0)
        settled = known | blind.notna().to_numpy()
        chance, sampled = np.full(len(pairs), 0.0 if self._draws else np.nan), known.copy()
        for draw in self._draws:
            rows = draw.index.to_numpy()
            drawn = int(np.cumprod((rows < 0) | settled[rows]).sum())
            chance[rows[rows >= 0]] = sampling.chances(draw.to_numpy(), drawn)[rows >= 0]
            sampled[rows[:drawn][rows[:drawn] >= 0]] = True
        # A blind answer wins, unless it is that the reviewer could not tell.
        wins = sampled & blind.notna() & ~(accepted["reviewed"].notna() & (blind == "cannot_tell"))
        return pairs.assign(
            reviewed=accepted["reviewed"].mask(wins, blind),
            reviewed_kind=accepted["reviewed_kind"].mask(wins, kinds),
            inclusion_prob=np.where(known, 1, chance),
        )

    def change_points(self, *, detected: bool) -> pd.DataFrame:
        """The pairs, with whether each changed as `change_point`. What a person said wins.

        The detector's `unchanged` counts either way, and its `changed` only if `detected`.
        """
        pairs, said = self.table(), {"changed": True, "unchanged": False}
        trusted = pairs["verdict"].where(detected | (pairs["verdict"] == "unchanged"))
        states = self._results.states()
        reviewed = pairs["reviewed"].fillna(self._pairs["reviewed"])
        verdicts = reviewed.fillna(trusted.mask(states["status"] == "discarded"))
        return pairs.assign(
            change_point=states["change_point"].fillna(verdicts.map(said).astype("boolean"))
        )

    def record(self, by: str | None = None) -> RatesRecord:
        """By the run's own groups, or else by its input's column `by`."""
        pairs = self.table()
        if pairs["reviewed"].notna().any():
            called = self._results.compared(pairs["id"][pairs["verdict"] == "changed"])
            kinds = {pair.id: _kind_of(pair.comparison) for pair in called}
            pairs["kind"] = pairs["id"].map(kinds).astype("str")
        return self._record(pairs, by)

    def _known(self, answered: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """The pairs that an ordinary review settled, whatever the draw was.

        Someone who has seen the sample may go on to correct just the changes in it. Were those to
        count only for themselves, the sample would be left with none. So a decision made after the
        draw counts only once every pair of its verdict has an answer.
        """
        accepted = self._pairs["reviewed"].notna()
        late, verdict = accepted & self._opened_after_draw, self._pairs["verdict"]
        whole = verdict.isin(verdict[late]) & ~verdict.isin(verdict[~accepted & ~answered])
        return np.asarray(accepted & ~late | whole)

    def _record(self, pairs: pd.DataFrame, by: str | None = None) -> RatesRecord:
        run, name = self._results.record, self._results.root.resolve().name
        areas, by = None if by else run.areas, by or run.by
        if by and areas is None:
            return RatesRecord(name, pairs.assign(group=_column(self._results, by)), by, blind=True)
        return RatesRecord(name, pairs, areas=areas, blind=True)

    def _placed(self, draw: Draw) -> pd.Series:
        """Its weights in order, by each pair's row. That of a pair which is gone is -1."""
        rows = self._ids.get_indexer(draw.pairs)
        return pd.Series(
            draw.weights, np.where(self.bases.to_numpy()[rows] == draw.bases, rows, -1)
        )


def _table_of(results: PairResults) -> pd.DataFrame:
    """The detector's verdicts, with those that an ordinary review accepted as `reviewed`."""
    pairs = results.described.reset_index(drop=True)
    for header, values in _own_columns(results).items():
        if header_key(header) == "city":
            pairs["city"] = values
        elif header == _WEIGHT.name:
            pairs["weight"] = as_numbers(values)
    accepted = {one.pair.id: one.pair for one in results.decided() if one.status == "accepted"}
    decided = {name: pair for name, pair in accepted.items() if pair.verdict != "cannot_tell"}
    pairs["reviewed"] = pairs["id"].map({name: pair.verdict for name, pair in decided.items()})
    pairs["reviewed_kind"] = pairs["id"].map(
        {name: _kind_of(pair.comparison) for name, pair in decided.items()}
    )
    return with_all_columns(pairs)


def read_own_columns(table: TableSource, encoding: str | None = None) -> pd.DataFrame:
    """As text, the columns of a table of frames or pairs by which its pairs might be grouped."""
    files = ["path", "date", *SIDES]  # They also help to find the header.
    rows = read_table(table, [*map(Column, files), _WEIGHT], encoding=encoding).rows
    return rows.drop(columns=files, errors="ignore").apply(as_names)


def _own_columns(results: PairResults) -> pd.DataFrame:
    columns = results.record.columns
    return pd.DataFrame(index=results.rows.index) if columns is None else columns


def _column(results: PairResults, name: str) -> pd.Series:
    columns = dict(results.rows.filter(["standpoint", "view", "role"]).items())
    columns |= dict(_own_columns(results).items())
    for header, values in columns.items():
        if header_key(header) == header_key(name):
            return as_names(values)
    raise InputError(
        f"--by {name}: the pairs of {results.root} have no such column, only: "
        f"{', '.join(columns) or 'none'}. Add it to the run's table and run it again, which "
        "repeats no work."
    )


def _kind_of(comparison: Comparison | None) -> ChangeKind | None:
    """Of its surest lasting change."""
    lasting = comparison.lasting if comparison else []
    surest = max(lasting, key=lambda found: found.confidence, default=None)
    return _BROADLY.get(surest.kind, "other") if surest and surest.kind else None


def _hexagons(pairs: pd.DataFrame) -> pd.Series:
    return pd.Series(
        "" if np.isnan(lat + lon) else h3.latlng_to_cell(lat, lon, _SPREAD_RESOLUTION)
        for lat, lon in pairs[["lat", "lon"]].to_numpy().tolist()
    )


def read_rates(
    source: TableSource,
    *,
    by: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
) -> RatesRecord:
    """From any detector's table, or the folder of a run of pairs, of `rates` or of a release."""
    if isinstance(source, pd.DataFrame) or not Path(source).is_dir():
        name = "the data frame" if isinstance(source, pd.DataFrame) else Path(source).name
        return RatesRecord(
            name, read_verdicts(source, by=by, day_first=day_first, encoding=encoding), by
        )
    root = Path(source)
    if released := released_rates(root, by):
        return released
    if (kept := earlier_record(root, "rates", Rated)) is None:
        results = PairResults(root)
        if results.rows.empty:
            raise InputError(f"{root} holds no pair.")
        return Sample(results).record(by)
    if by is None:
        return kept.rates
    if header_key(by) != header_key(kept.rates.by):
        raise InputError(f"--by {by}: {root} keeps no such column. Give the run or table itself.")
    return replace(kept.rates, areas=None)
