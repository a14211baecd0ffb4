"""From a command's pairs to their record: each is compared once, and stored as soon as it is."""

import hashlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.explain import ExplainPairs
from streetdiff.detect.pipeline import Pipeline
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.paths import model_name, route, without_folders
from streetdiff.engine.progress import notice
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import PhotoFile
from streetdiff.imagery.pixels import encode
from streetdiff.panel.pairs import Pair
from streetdiff.results import RunLog
from streetdiff.runs.folder import OutputFolder
from streetdiff.runs.pairs import (
    FOUND,
    SOURCES,
    Compared,
    Course,
    Decisions,
    PairsRecord,
    basis_of,
    digests_of,
    found_in,
    pictures_of,
    tags_of,
)
from streetdiff.runs.reruns import Earlier
from streetdiff.runs.threshold import calibrated
from streetdiff.vlm.client import Vlm, without_private
from streetdiff.wording import count

NOT_REACHED = "The run stopped before this pair was finished. Run it again."


@dataclass(frozen=True)
class Outcome:
    pair: Pair
    comparison: Comparison | None
    """None if a photograph cannot be read, or if the run stopped first."""
    problem: str | None = None
    address: str | None = None

    @property
    def found(self) -> dict[str, Any]:
        reason = without_folders(self.problem or NOT_REACHED)
        return {"id": self.pair.id, **found_in(self.comparison, reason)}


class PairRunner:
    """One run of the whole pipeline, as `compare`, `study`, `annotate` and `refresh` make it."""

    def __init__(
        self,
        settings: DetectorSettings,
        vlm: Vlm | None,
        store: Store,
        log: RunLog | None = None,
        *,
        words: Callable[[DetectorSettings, Vlm | None], ExplainPairs] = ExplainPairs,
        controls: Sequence[Pair] = (),
        encoding: str | None = None,
        keep_in: Path | None = None,
    ) -> None:
        """With a false-alarm rate in `settings`, the threshold is set here. See `calibrated`.

        Args:
            encoding: Of the text of a table of controls.
            keep_in: A folder for the encoded photographs with which a later run may continue.
        """
        self.vlm, self.log = vlm, log or RunLog()
        settings, self.calibration = calibrated(settings, vlm, store, self.log, controls, encoding)
        self.settings = settings
        self._pipeline = Pipeline(
            settings, store, self.log, vlm=vlm, words=words(settings, vlm), encodings=keep_in
        )

    @property
    def course(self) -> Course:
        return Course.of(self.log, self.vlm, self.calibration)

    def describe(self) -> dict[str, Any]:
        """For a manifest."""
        prompts = {"prompts": self.vlm.instrument.prompts.model_dump()} if self.vlm else {}
        return self.settings.as_dict() | self._pipeline.detect.fingerprint | prompts

    def record(
        self,
        pairs: Sequence[Pair],
        folders: Mapping[str, str],
        earlier: Earlier,
        redetect: bool | Collection[str] = False,
    ) -> PairsRecord:
        """Compare and list the pairs. One that cannot be read now keeps its earlier result."""
        out, rows, copies = earlier.folder, {}, dict[str, str]()
        Decisions(out.path).let_go(_to_redetect(redetect, folders.keys()))
        for outcome in self._outcomes(pairs, out):
            pair, name = outcome.pair, outcome.pair.id
            row = _whereabouts(pair, folders[name], out, copies)
            if outcome.comparison is None and name in earlier.compared.index:
                if self.log.stopped:
                    earlier.permit_stop(self.log.stopped)
                then = earlier.compared.loc[name].to_dict()
                kept = Compared.at(then["address"], out.comparisons)
                if kept and outcome.problem and earlier.is_same_but_unreadable(pair):
                    outcome = replace(outcome, comparison=kept.comparison, address=then["address"])
                    row = then
            rows[name] = row | outcome.found | {"folder": folders[name], "address": outcome.address}
        table = pd.DataFrame([rows[name] for name in folders], columns=[*FOUND, *SOURCES])
        names = self.vlm if self.vlm and self.settings.names_by(self.vlm.settings.model) else None
        return PairsRecord(
            table[list(FOUND)].astype(FOUND),
            table[list(SOURCES)].astype(SOURCES),
            copies,
            named_by=model_name(names.name) if names else None,
            named_locally=bool(names and names.is_local),
            phrases=tuple(self.settings.phrases),
        )

    def alone(self, pair: Pair) -> Outcome:
        """One pair, with no folder. An unreadable photograph raises ItemError."""
        for draft in list(self._pipeline.run([pair])):
            return Outcome(pair, draft.reprojected(), draft.problem)
        if pair.id in self.log.causes:
            raise ItemError(self.log.causes[pair.id])
        return Outcome(pair, None)

    def rehearse(self, pairs: Sequence[Pair], folder: OutputFolder | None = None) -> None:
        """For a dry run: add to the VLM's estimate the calls that these pairs would need."""
        if not self.vlm:
            return
        notice("The detector runs, to find what the VLM would be asked. Its work is kept.")
        held = {one.pair.id for one in _as_reviewed(pairs, folder)} if folder else ()
        deque(self._pipeline.run([pair for pair in pairs if pair.id not in held]), maxlen=0)
        # A question that was not asked is no failure.
        causes = self.log.causes.items()
        self.log.causes = {item: cause for item, cause in causes if "dry run" not in cause}

    def _outcomes(self, pairs: Sequence[Pair], out: OutputFolder) -> Iterator[Outcome]:
        """One for each pair, in any order. A reviewed pair keeps what its reviewer saw."""
        waiting, decisions = {pair.id: pair for pair in pairs}, Decisions(out.path)
        bases = decisions.bases()
        for outcome in _as_reviewed(pairs, out):
            del waiting[outcome.pair.id]
            yield outcome
        for outcome in self._compared(list(waiting.values()), out.comparisons):
            name = outcome.pair.id
            if name in bases and basis_of(outcome.comparison) in bases[name]:
                decisions.hold(name, outcome.address)
            yield replace(outcome, pair=waiting.pop(name))  # Ray gives back a copy.
        for name, pair in waiting.items():
            yield Outcome(pair, None, self.log.causes.get(name))

    def _compared(self, pairs: Sequence[Pair], store: Store) -> Iterator[Outcome]:
        """One that `store` holds costs no model call."""
        new = []
        for framed in self._pipeline.rectified(pairs):
            if stored := Compared.at(key := self._pipeline.key(framed), store):
                yield Outcome(framed.pair, stored.comparison, address=key)
            else:
                new.append(framed)
        for draft in self._pipeline.finish(new) if new and not self.log.stopped else ():
            made = Compared(draft.key, draft.reprojected(), digests_of(draft.pair))
            yield Outcome(draft.pair, made.comparison, draft.problem, made.keep(store))


def described_vlm(
    vlm: Vlm | None, folder: OutputFolder, *, kept: bool = False
) -> dict[str, Any] | None:
    """For a manifest. A reviewed or `kept` pair is not asked about again, so its prompts stay."""
    now, earlier = vlm.describe() if vlm else None, folder.manifest.get("vlm")
    if not (earlier and (kept or Decisions(folder.path).bases())):
        return now
    earlier = without_private(earlier)
    return now | {"prompts": earlier["prompts"] | now["prompts"]} if now else earlier


def _whereabouts(
    pair: Pair, folder: str, out: OutputFolder, copies: dict[str, str]
) -> dict[str, Any]:
    """The pair's paths, digests and tags. An image given in memory is added to `copies`."""
    row: dict[str, Any] = {}
    for side, picture in pictures_of(pair).items():
        if isinstance(picture, PhotoFile):
            row[side] = route(picture.path, out.path)
            with suppress(ItemError):
                row[f"{side}_digest"] = picture.digest
        else:
            row[side], png = Path(folder, f"{side}.png").as_posix(), encode(picture.load(), "PNG")
            row[f"{side}_digest"] = hashlib.sha256(png).hexdigest()
            copies[row[side]] = out.keep_copy(png)
    return row | tags_of(out.path / row["before"], out.path / row["after"])


def _as_reviewed(pairs: Sequence[Pair], folder: OutputFolder) -> Iterator[Outcome]:
    """What its reviewer saw, for each reviewed pair whose photographs are as they were."""
    decisions, kept = Decisions(folder.path), 0
    bases = decisions.bases()
    for pair in (pair for pair in pairs if pair.id in bases):
        seen = Compared.at(address := decisions.held(pair.id), folder.comparisons)
        if not (seen and basis_of(seen.comparison) in bases[pair.id]):
            continue
        try:
            digests = digests_of(pair)
        except ItemError:
            continue
        if seen.photographs is None:
            address = replace(seen, photographs=digests).keep(folder.comparisons)
            decisions.hold(pair.id, address)
        elif seen.photographs != digests:
            continue
        kept += 1
        yield Outcome(pair, seen.comparison, address=address)
    if kept:
        words = count(kept, "reviewed pair keeps", "reviewed pairs keep")
        notice(f"{words} the detection that was reviewed. --redetect detects a pair again.")


def _to_redetect(redetect: bool | Collection[str], ids: Collection[str]) -> set[str]:
    if isinstance(redetect, bool):
        return set(ids) if redetect else set()
    names = {redetect} if isinstance(redetect, str) else set(redetect)
    if unknown := names - {*ids, "all"}:
        raise InputError(
            f"--redetect {min(unknown)}: no pair has that id. See changes.csv, or give all."
        )
    return set(ids) if "all" in names - set(ids) else names
