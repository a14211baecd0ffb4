"""From a command's pairs to their record, and what a rerun must keep on the way.

Other settings for the same photographs lose nothing, since the store keeps both results.
"""

import base64
import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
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
from streetdiff.engine.stage import content_key
from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.imagery.pictures import PhotoFile, Picture, verify
from streetdiff.imagery.pixels import encode
from streetdiff.panel.pairs import SIDES, Pair
from streetdiff.results import RunLog
from streetdiff.runs.folder import BLANKED, OutputFolder, read_manifest
from streetdiff.runs.pairs import (
    FOUND,
    SOURCES,
    Compared,
    Course,
    Decisions,
    PairsRecord,
    basis_of,
    found_in,
    tags_of,
)
from streetdiff.runs.threshold import Calibration, calibrated
from streetdiff.vlm.client import Vlm, without_private
from streetdiff.wording import count, listed

NOT_REACHED = "The run stopped before this pair was finished. Run it again."

_NOT_ON_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ]$|^(?=(con|prn|aux|nul|(com|lpt)[0-9¹²³]) *(\.|$))', re.IGNORECASE
)
"""A forbidden character, a last dot or space, or the start of a device's name."""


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
    ) -> None:
        """With a false-alarm rate in `settings`, the threshold is set here. See `calibrated`."""
        self.vlm, self.log = vlm, log or RunLog()
        settings, self.calibration = calibrated(settings, vlm, store, self.log, controls, encoding)
        self.settings = settings
        self._pipeline = Pipeline(settings, store, self.log, vlm=vlm, words=words(settings, vlm))

    @property
    def course(self) -> Course:
        return course_of(self.log, self.vlm, self.calibration)

    def describe(self) -> dict[str, Any]:
        """For a manifest."""
        prompts = {"prompts": self.vlm.instrument.prompts.model_dump()} if self.vlm else {}
        return self.settings.as_dict() | self._pipeline.detect.fingerprint | prompts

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

    def record(
        self,
        pairs: Sequence[Pair],
        folders: Mapping[str, str],
        out: OutputFolder,
        earlier: PairsRecord | None,
        redetect: bool | Collection[str] = False,
    ) -> PairsRecord:
        """Compare and list the pairs. One that cannot be read now keeps its earlier result."""
        decisions, then = Decisions(out.path), _with_results(earlier)
        for name in _to_redetect(redetect, folders.keys()) & decisions.log.by_subject().keys():
            decisions.let_go(name)
        rows, copies = {}, dict[str, str]()
        for outcome in self.outcomes(pairs, out):
            name = outcome.pair.id
            row = _whereabouts(outcome.pair, folders[name], out, copies)
            if outcome.comparison is None and name in then.index:
                if self.log.stopped:
                    stop_before_loss(out.files, self.log.stopped)
                was = then.loc[name].to_dict()
                kept = Compared.at(was["address"], out.comparisons)
                if kept and outcome.problem and _is_same_but_unreadable(outcome.pair, row, was):
                    outcome = replace(outcome, comparison=kept.comparison, address=was["address"])
                    row = was | {"folder": folders[name]}
            rows[name] = row | outcome.found | {"address": outcome.address}
        table = pd.DataFrame([rows[name] for name in folders], columns=[*FOUND, *SOURCES])
        names = self.vlm if self.settings.names else None
        return PairsRecord(
            table[list(FOUND)].astype(FOUND),
            table[list(SOURCES)].astype(SOURCES),
            copies,
            named_by=model_name(names.name) if names else None,
            named_locally=bool(names and names.is_local),
            phrases=tuple(self.settings.phrases),
        )

    def outcomes(self, pairs: Sequence[Pair], out: OutputFolder) -> Iterator[Outcome]:
        """One for each pair, in any order. Each comparison is stored as soon as it is made.

        One that the store holds costs no model call. A reviewed pair keeps what its reviewer saw.
        """
        waiting, decisions = {pair.id: pair for pair in pairs}, Decisions(out.path)
        bases = {
            name: {entry.basis for entry in entries}
            for name, entries in decisions.log.by_subject().items()
        }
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
        new = []
        for framed in self._pipeline.rectified(pairs):
            if stored := Compared.at(key := self._pipeline.key(framed), store):
                yield Outcome(framed.pair, stored.comparison, address=key)
            else:
                new.append(framed)
        for draft in self._pipeline.finish(new) if new and not self.log.stopped else ():
            made = Compared(draft.key, draft.reprojected(), digests_of(draft.pair))
            yield Outcome(draft.pair, made.comparison, draft.problem, made.keep(store))


def course_of(log: RunLog, vlm: Vlm | None, calibration: Calibration | None) -> Course:
    warnings, calls = (tuple(vlm.warnings), vlm.calls) if vlm else ((), 0)
    return Course(log.failures, log.stopped, warnings, calls, calibration)


def described_vlm(vlm: Vlm | None, root: Path, *, kept: bool = False) -> dict[str, Any] | None:
    """For a manifest. A reviewed or `kept` pair is not asked about again, so its prompts stay."""
    now = vlm.describe() if vlm else None
    earlier = (read_manifest(root) or {}).get("vlm")
    if not (earlier and (kept or Decisions(root).log.entries())):
        return now
    earlier = without_private(earlier)
    return now | {"prompts": earlier["prompts"] | now["prompts"]} if now else earlier


def folders_for(
    ids: Iterable[str], parent: str, reserved: Collection[str], earlier: PairsRecord | None
) -> dict[str, str]:
    """A folder in `parent` for each id, named in a way that Windows allows unless it has one.

    A name that is taken, whatever its case, gets `_` added.
    """
    existing = {Path(folder).name for folder in earlier.rows["folder"]} if earlier else set()
    names = {name: name if name in existing else _NOT_ON_WINDOWS.sub("_", name) for name in ids}
    wanted, taken = {name.casefold() for name in names}, set(reserved)
    folders = {}
    for name, free in names.items():
        while free.casefold() in taken or (free != name and free.casefold() in wanted):
            free += "_"
        taken.add(free.casefold())
        folders[name] = Path(parent, free).as_posix()
    return folders


def keep_copy(folder: OutputFolder, content: bytes) -> str:
    """Store a photograph for `PairsRecord.copies`, as a stage stores bytes. Returns its key."""
    key = content_key("copy", hashlib.sha256(content).hexdigest())
    if folder.results.get(key) is None:
        folder.results.put(key, json.dumps([base64.urlsafe_b64encode(content).decode()]))
    return key


def digests_of(pair: Pair) -> tuple[str, str]:
    """May raise ItemError."""
    return pair.before.picture.digest, pair.after.picture.digest


def _pictures(pair: Pair) -> Iterator[tuple[str, Picture]]:
    return zip(SIDES, (pair.before.picture, pair.after.picture), strict=True)


def _whereabouts(
    pair: Pair, folder: str, out: OutputFolder, copies: dict[str, str]
) -> dict[str, Any]:
    """The pair's paths, digests and tags. An image given in memory is added to `copies`."""
    row: dict[str, Any] = {"folder": folder}
    for side, picture in _pictures(pair):
        if isinstance(picture, PhotoFile):
            row[side] = route(picture.path, out.path)
            with suppress(ItemError):
                row[f"{side}_digest"] = picture.digest
        else:
            row[side], png = Path(folder, f"{side}.png").as_posix(), encode(picture.load(), "PNG")
            row[f"{side}_digest"] = hashlib.sha256(png).hexdigest()
            copies[row[side]] = keep_copy(out, png)
    return row | tags_of(out.path / row["before"], out.path / row["after"])


def _as_reviewed(pairs: Sequence[Pair], folder: OutputFolder) -> Iterator[Outcome]:
    """What its reviewer saw, for each reviewed pair whose photographs are as they were."""
    decisions, kept = Decisions(folder.path), 0
    decided = decisions.log.by_subject()
    for pair in (pair for pair in pairs if pair.id in decided):
        seen = Compared.at(address := decisions.held(pair.id), folder.comparisons)
        if not (seen and basis_of(seen.comparison) in {one.basis for one in decided[pair.id]}):
            continue
        try:
            digests = digests_of(pair)
        except ItemError:
            continue
        if seen.photographs is None:
            decisions.hold(
                pair.id, address := replace(seen, photographs=digests).keep(folder.comparisons)
            )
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


def _with_results(earlier: PairsRecord | None) -> pd.DataFrame:
    """By id, the folder, paths and sources of each pair that an earlier run compared."""
    if earlier is None:
        return pd.DataFrame(columns=["folder", *SIDES, *SOURCES])
    rows = earlier.rows[["id", "folder", *SIDES]].join(earlier.sources)
    return rows[earlier.rows["common_view"].notna()].set_index("id")


def _is_same_but_unreadable(pair: Pair, now: Mapping[str, Any], then: Mapping[str, Any]) -> bool:
    if not all(then[side] == now[side] or _is_blanked(then[side]) for side in SIDES):
        return False
    try:
        pair.before.picture.load(), pair.after.picture.load()
    except ItemError:
        return True
    return False


def _is_blanked(path: str) -> bool:
    return path.startswith(f"{BLANKED}/")


def lost_pairs(
    earlier: PairsRecord | None,
    pairs: Sequence[Pair],
    folders: Mapping[str, str],
    out: OutputFolder,
) -> list[str]:
    """The compared pairs that a run would drop, or whose folders would get other photographs."""
    now = {folders[pair.id]: pair for pair in pairs if pair.id in folders}

    def is_exchanged(pair: Pair, then: Mapping[str, Any]) -> Iterator[bool]:
        """For each side, whether it is another file than before, and not the same one moved."""
        for number, (side, picture) in enumerate(_pictures(pair)):
            path = route(picture.path, out.path) if isinstance(picture, PhotoFile) else None
            if path == then[side] or _is_blanked(then[side]):
                continue
            stored = Compared.at(then["address"], out.comparisons)
            known = stored and stored.photographs and stored.photographs[number]
            try:
                yield bool(known) and known != picture.digest
            except ItemError:
                yield True

    return sorted(
        str(name)
        for name, then in _with_results(earlier).to_dict("index").items()
        if then["folder"] not in now or any(is_exchanged(now[then["folder"]], then))
    )


def permit_loss(files: Writer, names: Sequence[str], noun: str) -> None:
    if names:
        files.permit(
            f"{files.root} holds the results of {count(len(names), noun)} that this run would "
            f"drop ({listed(names, limit=4)})."
        )


def stop_before_loss(files: Writer, cause: str) -> None:
    """For a run that was cut short with less than its folder holds, as under a mistyped key."""
    if not files.overwrite:
        raise RunStoppedError(
            f"{cause} The earlier report and tables in {files.root} are kept. To replace them with "
            "those of an unfinished run, pass --overwrite."
        )


def photographs_in(earlier: PairsRecord | None) -> set[str]:
    """The paths, from the folder, of those that have a result."""
    compared = _with_results(earlier)
    return {*compared["before"], *compared["after"]}


def photograph_digests(
    paths: Iterable[str], folder: OutputFolder, log: RunLog, used: Collection[str]
) -> dict[str, str]:
    """The digest at each path. One that has gone or been damaged keeps its own, and its results.

    Results are keyed by a photograph's digest, so the store remembers the digest at each path.
    `used` are the paths that have results in the record. If the store has no digest for one of
    them that cannot be read, the run stops. The readable ones are hashed here, once for the run.
    """
    store, digests, unknown = folder.results, {}, []
    for name in dict.fromkeys(paths):
        path = Path(name)
        key = content_key("photograph at", way := route(path, folder.path))
        earlier = json.loads(store.get(key) or "null")
        try:
            if (digest := PhotoFile(path).digest) != earlier:
                if earlier:
                    verify(path)
                store.put(key, json.dumps(digest))
            digests[name] = digest
        except ItemError as error:
            if earlier:
                digests[name] = earlier
                log.fail(str(path), f"{error} Any earlier results are kept.")
            elif way in used:
                unknown.append(str(path))
    if unknown:
        raise RunStoppedError(
            f"{folder.path} has results of {count(len(unknown), 'photograph')} that cannot be read "
            f"now ({listed(unknown, limit=4)}). They are kept as they are. Put the photographs "
            "back, or take them out of the input."
        )
    return digests
