"""An old and a new survey of the same streets: their matches, the plan, and its recall."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.paths import route, without_folders
from streetdiff.engine.progress import notice
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.panel.frames import (
    COLUMNS,
    POSED_CAMERA_COLUMNS,
    digests_in,
    inspected,
    photo_files,
)
from streetdiff.panel.pairs import SIDES, Pair, pairs_in, unique_ids
from streetdiff.panel.tables import TableSource
from streetdiff.places import retrieval
from streetdiff.places.pairing import PanelInput, read_panel
from streetdiff.places.retrieval import Action, Advice, advise
from streetdiff.results import Failure
from streetdiff.runs.pairs import Course, PairsRecord, ReviewedPair
from streetdiff.wording import count

NEVER, PLANNED, EVERYTHING = "never update", "this plan", "keep everything"
"""The policies for a database."""

_UNSEEN = Advice(Action.KEEP, "No new photograph shows this place.")
_UNKNOWN = Advice(Action.ADD, "No old photograph shows this place.")
_UNREAD = Advice(Action.KEEP, "It cannot be read, so nothing is known against it.")
_NOT_NEWER = Advice(Action.KEEP, "The new photograph is the older of the two.")
_DISCARDED = Advice(Action.ADD, "The review discarded their comparison, so both stay.")
_OVERRULED = Advice(Action.KEEP, "A later or closer photograph of this place decides.")


def read_surveys(
    old: TableSource,
    new: TableSource,
    queries: TableSource | None,
    day_first: bool | None,
    encoding: str | None,
) -> dict[str, PanelInput]:
    sources = {"old": old, "new": new, "queries": queries}
    panels = {
        name: read_panel(source, by="appearance", day_first=day_first, encoding=encoding)
        for name, source in sources.items()
        if source is not None
    }
    files = {name: _files(panel.frames) for name, panel in panels.items()}
    if seen := files.get("queries", set()) & (files["old"] | files["new"]):
        raise InputError(
            f"{min(seen)} is both a query and a database photograph, and would find itself. "
            "Give --queries other photographs."
        )
    if files["new"] <= files["old"]:
        raise InputError(f"{panels['new'].name} has no photograph that the old database lacks.")
    return panels


class Surveys:
    def __init__(
        self,
        panels: Mapping[str, PanelInput],
        radius_m: float,
        settings: DetectorSettings,
        store: Store,
        digests: Mapping[str, str],
    ) -> None:
        self._radius_m, self._settings, self._store = radius_m, settings, store
        read = [
            inspected(
                panel.frames.dropna(subset="path"),
                store,
                use_tags=panel.kind != "table",
                digests=digests,
            ).assign(survey=name, stated=panel.kind == "table")
            for name, panel in panels.items()
        ]
        frames = pd.concat(read, ignore_index=True)
        frames["date"] = pd.to_datetime(frames["date"])
        self.frames = frames[~frames["path"].map(_resolved).duplicated()].reset_index(drop=True)
        """Every photograph once, with its `survey`, and a `gate` if it cannot be read."""
        unread = self.frames[self.frames["gate"].notna()]
        self.failures = list(map(Failure, unread["path"], unread["reason"]))
        self._places = retrieval.Places.of(self.frames, radius_m)
        held = self._in("old") | self._in("new")
        asked = np.flatnonzero(self._in("queries")).tolist()
        if "queries" in panels and not any(self._places.same_as(q)[held].any() for q in asked):
            raise InputError(
                f"No photograph of {panels['queries'].name} shares a standpoint or a position "
                "with an old or a new one, so no answer could be marked right."
            )

    @cached_property
    def table(self) -> pd.DataFrame:
        """A pair for each new photograph that has an old one, the latest and closest first."""
        matches = pd.DataFrame(self._matches(), columns=[*SIDES, "agreement"], dtype=int)
        matches["date"] = self.frames["date"][matches["after"]].array
        ids = unique_ids(Path(path).stem for path in self.frames["path"][matches["after"]])
        matches = matches.assign(id=ids).sort_values(["date", "agreement"], ascending=False)
        table = {"id": matches["id"].astype("str").array}
        for side in SIDES:
            rows = self.frames.loc[matches[side]]
            table[side] = rows["path"].array
            columns = "date", "lat", "lon", *POSED_CAMERA_COLUMNS
            table |= {f"{side}_{name}": rows[name].array for name in columns}
        return pd.DataFrame(table | {name: rows[name].array for name in ("lat", "lon")})

    @property
    def pairs(self) -> list[Pair]:
        return list(pairs_in(self.table, digests_in(self.frames)))

    @property
    def matched(self) -> "Matched":
        if not self._in("queries").any():
            return Matched(self.frames, self.table, self._radius_m, None)
        settings = self._settings
        found = retrieval.summaries(
            self._pictures, self._store, model=settings.features, device=settings.device
        )
        vectors = np.zeros((len(self.frames), len(next(iter(found.values())))), np.float32)
        vectors[list(found)] = list(found.values())
        return Matched(self.frames, self.table, self._radius_m, vectors)

    def _in(self, survey: str) -> Mask:
        return np.asarray((self.frames["survey"] == survey) & self.frames["gate"].isna())

    @cached_property
    def _pictures(self) -> list[PhotoFile]:
        return photo_files(self.frames)

    def _matches(self) -> list[tuple[int, int, int]]:
        """The old row, the new row and how well they agree, where they show one place."""
        frames, old, new = self.frames, self._in("old"), self._in("new")
        # A subfolder may be a drive or a camera, so only a table's standpoints narrow the search.
        standpoints = frames["standpoint"].where(frames["stated"])
        places = retrieval.Places.of(frames.assign(standpoint=standpoints), self._radius_m)
        names = frames["path"].map(lambda path: Path(path).stem.casefold())
        matches = retrieval.best_matches(
            self._pictures,
            lambda row: old & places.not_known_apart_from(row) if new[row] else old & False,
            self._store,
            model=self._settings.features,
            device=self._settings.device,
        )
        return [
            (match.index, row, match.agreement)
            for row, match in sorted(matches.items())
            # A place that was rebuilt fails the geometric check, so a shared name counts too.
            if match.verified
            or standpoints[row] == standpoints[match.index]
            or names[row] == names[match.index]
        ]


@dataclass(frozen=True)
class Matched:
    """What a plan needs besides the compared pairs."""

    frames: pd.DataFrame
    table: pd.DataFrame
    radius_m: float
    vectors: Floats | None
    """A summary of each frame, if there are queries."""

    def routed(self, root: Path) -> "Matched":
        """For the record: with paths that start at `root`, and only the columns of a plan."""
        plain = replace(self, frames=self.frames.filter([*COLUMNS, "survey", "gate"]))
        return plain._with_paths(lambda path: route(path, root))

    def resolved(self, root: Path) -> "Matched":
        """The reverse of `routed`."""
        start = root.resolve()
        return self._with_paths(lambda path: os.path.normpath(start / path))

    def _with_paths(self, change: Callable[[str], str]) -> "Matched":
        frames = self.frames.assign(path=self.frames["path"].map(change))
        table = self.table.assign(**{side: self.table[side].map(change) for side in SIDES})
        return replace(self, frames=frames, table=table)

    def missing_from(self, panels: Mapping[str, PanelInput]) -> list[str]:
        """The names of its photographs that the same survey of `panels` lacks, even moved."""
        given: defaultdict[tuple[str, str], set[Path]] = defaultdict(set)
        for survey, panel in panels.items():
            for path in _files(panel.frames):
                given[survey, path.name].add(path)
        used = self.frames[self.frames["gate"].isna()]
        return [
            path.name
            for survey, path in zip(used["survey"], map(_resolved, used["path"]), strict=True)
            if not _is_among(path, given[survey, path.name])
        ]

    def plan(self, compared: Iterable[ReviewedPair]) -> pd.DataFrame:
        """A row for each new photograph, and for each old one that no new one matches."""
        advice = {one.pair.id: _advice(one) for one in compared}
        rows: list[tuple[Advice, str | None, str | None, str | None]] = []
        settled: dict[str, Action] = {}
        for pair in self.table.itertuples():
            given = advice[pair.id]
            if pair.after_date < pair.before_date:
                given = given if given.action == Action.ADD else _NOT_NEWER
            elif pair.before in settled and Action.REPLACE in (given.action, settled[pair.before]):
                given = given if given.action == Action.ADD else _OVERRULED
            elif given.action != Action.ADD:
                settled[pair.before] = given.action
            # No row may seem to keep a photograph that another row replaces.
            gone = given.action != Action.REPLACE and settled.get(pair.before) == Action.REPLACE
            rows.append((given, None if gone else pair.before, pair.after, pair.id))
        paired = self.frames["path"].isin([*self.table["before"], *self.table["after"]])
        for frame in self.frames[~paired].itertuples():
            if frame.survey == "old":
                rows.append((_UNSEEN if pd.isna(frame.gate) else _UNREAD, frame.path, None, None))
            elif frame.survey == "new" and pd.isna(frame.gate):
                rows.append((_UNKNOWN, None, frame.path, None))
        rows.sort(key=lambda row: list(Action).index(row[0].action))
        cells = [(str(given.action), old, new, given.reason, id_) for given, old, new, id_ in rows]
        return pd.DataFrame(cells, columns=["action", "old", "new", "reason", "pair"], dtype="str")

    def databases(self, plan: pd.DataFrame) -> dict[str, Mask]:
        """Which frames each policy holds."""
        frames = self.frames
        old = (frames["survey"] == "old").to_numpy()
        new = ((frames["survey"] == "new") & frames["gate"].isna()).to_numpy()
        taken = frames["path"].isin(plan["new"][plan["action"] != Action.KEEP]).to_numpy()
        dropped = frames["path"].isin(plan["old"][plan["action"] == Action.REPLACE]).to_numpy()
        return {NEVER: old, PLANNED: (old & ~dropped) | (new & taken), EVERYTHING: old | new}

    def recall(self, databases: Mapping[str, Mask]) -> pd.DataFrame | None:
        if self.vectors is None:
            return None
        readable = self.frames["gate"].isna().to_numpy()
        queries = (self.frames["survey"] == "queries").to_numpy() & readable
        held = {policy: stored & readable for policy, stored in databases.items()}
        places = retrieval.Places.of(self.frames, self.radius_m)
        ranked = retrieval.ranks(self.frames, self.vectors, places, queries, held)
        if left := int(queries.sum()) - len(ranked) // len(held):
            notice(
                f"Left out of recall, being of no known place: {count(left, 'query', 'queries')}."
            )
        return retrieval.recall(ranked)


@dataclass(frozen=True)
class RefreshRecord:
    pairs: PairsRecord
    course: Course
    matched: Matched


def _advice(reviewed: ReviewedPair) -> Advice:
    pair = reviewed.pair
    if pair.comparison is None:
        return Advice(
            Action.ADD, f"It was not compared with the old one. {without_folders(pair.reason)}"
        )
    return _DISCARDED if reviewed.status == "discarded" else advise(pair.comparison)


def _files(frames: pd.DataFrame) -> set[Path]:
    return set(map(_resolved, frames["path"].dropna()))


def _is_among(path: Path, namesakes: Collection[Path]) -> bool:
    """A file that is gone is taken to be its namesake, moved."""
    if path in namesakes:
        return True
    if not path.is_file():
        return bool(namesakes)
    return any(other.is_file() and filecmp.cmp(path, other, shallow=False) for other in namesakes)


def _resolved(path: str) -> Path:
    return Path(path).resolve()
