"""Running the detector over pairs, and keeping each pair's folder up to date."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from streetdiff.detect.comparison import Comparison, DetectPairs, FramedPair
from streetdiff.detect.framing import FramePairs
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Failed
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.panel.pairs import Pair
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.settings import VlmSettings
from streetdiff.workflows import pair_files
from streetdiff.workflows.finishing import Draft, DrawPairs, ExplainPairs
from streetdiff.workflows.result import Failure

DetectorLike: TypeAlias = str | os.PathLike[str] | DetectorSettings
"""What the public functions accept as `detector`."""

NOT_REACHED = "The run stopped before this pair was finished. Run it again."


def detector_settings(
    detector: DetectorLike, look_for: str | None, device: str | None
) -> DetectorSettings:
    if not isinstance(detector, DetectorSettings):
        detector = DetectorSettings(os.fspath(detector))
    look_for = detector.look_for if look_for is None else look_for
    return replace(detector, look_for=look_for, device=device or detector.device)


def require_language(detector: DetectorSettings, vlm: VlmSettings) -> None:
    if vlm.model == "none" and detector.phrases and detector.grounder == "vlm":
        raise InputError("--look-for needs a model to read the words, so --vlm cannot be none.")


@dataclass(frozen=True)
class Outcome:
    pair: Pair
    comparison: Comparison | None
    """None if a photograph cannot be read, or if the run stopped first."""
    problem: str | None = None

    @property
    def result(self) -> dict[str, Any]:
        if self.comparison is None:
            return pair_files.no_result(self.problem or NOT_REACHED)
        return pair_files.result_of(self.comparison)


@dataclass
class Comparer:
    """One run over some pairs. It gathers their failures, and why it stopped if it did."""

    settings: DetectorSettings
    vlm: Vlm | None
    store: Store
    failures: list[Failure] = field(default_factory=list)
    stopped: str | None = None

    def __post_init__(self) -> None:
        self.stage = DetectPairs(self.settings)
        self.words = ExplainPairs(self.stage, self.vlm)

    def describe(self) -> dict[str, Any]:
        """For a manifest."""
        return vars(self.settings) | self.stage.fingerprint

    def run(self, pairs: Sequence[Pair], folders: Mapping[str, Path]) -> Iterator[Outcome]:
        """Each pair's outcome, once it is in its folder. A pair with no folder is not written.

        A pair whose folder is current costs no model call and no write.
        """
        pending: dict[str, FramedPair] = {}
        causes: dict[str, str] = {}
        for framed in running.run(FramePairs(), pairs, self.store):
            pair, folder = framed.item, folders.get(framed.item.id)
            if isinstance(framed, Failed):
                yield self._without_result(pair, folder, framed.cause)
                continue
            item = FramedPair(pair, framed.value)
            if folder and (kept := pair_files.current(folder, self.words.pair_key(item))):
                yield Outcome(pair, kept)
            else:
                pending[pair.id] = item
        if pending and not self.stopped:
            items = [*pending.values()]
            drafts = self._explained(self._detected(items, causes), len(items))
            for drawn in running.run(
                DrawPairs(bool(folders)), drafts, self.store, total=len(items)
            ):
                name, problem = drawn.item.framed.pair.id, drawn.item.problem
                if isinstance(drawn, Failed):
                    causes[name] = drawn.cause
                    continue
                if folder := folders.get(name):
                    pair_files.write_files(folder, drawn.value.files)
                if problem and not (self.vlm and self.vlm.settings.dry_run):
                    self.failures.append(Failure(name, problem))
                yield Outcome(pending.pop(name).pair, drawn.value.comparison, problem)
        for name, item in pending.items():
            yield self._without_result(item.pair, folders.get(name), causes.get(name))

    def rehearse(self, pairs: Sequence[Pair]) -> None:
        """For a dry run: add to the VLM's estimate the calls that these pairs would need."""
        if self.vlm:
            notice("The detector runs, to find what the VLM would be asked. Its work is kept.")
            deque(self.run(pairs, {}), maxlen=0)

    def _detected(self, items: Sequence[FramedPair], causes: dict[str, str]) -> Iterator[Draft]:
        for seen in running.run(self.stage, items, self.store):
            if isinstance(seen, Failed):
                causes[seen.item.pair.id] = seen.cause
            else:
                yield Draft(seen.item, seen.value)

    def _explained(self, drafts: Iterable[Draft], total: int) -> Iterator[Draft]:
        try:
            yield from self.words.over(drafts, self.store, total)
        except RunStoppedError as error:
            self.stopped = str(error)

    def _without_result(self, pair: Pair, folder: Path | None, cause: str | None) -> Outcome:
        if cause:
            self.failures.append(Failure(pair.id, cause))
        if folder:
            pair_files.write_no_result(folder, cause or NOT_REACHED)
        return Outcome(pair, None, cause)


def folders_for(ids: Iterable[str], parent: Path, reserved: Collection[str]) -> dict[str, Path]:
    """A folder named by each id. A name that is taken, whatever its case, gets `_` added."""
    ids = list(ids)
    wanted, taken = {name.casefold() for name in ids}, set(reserved)
    folders = {}
    for name in ids:
        free = name
        while free.casefold() in taken or (free != name and free.casefold() in wanted):
            free += "_"
        taken.add(free.casefold())
        folders[name] = parent / free
    return folders


def clear_others(parent: Path, folders: Iterable[Path]) -> None:
    """Remove the files of pairs that an earlier run had and this one does not."""
    results = [*parent.glob(pair_files.RESULT), *parent.glob(f"*/{pair_files.RESULT}")]
    for stale in {result.parent for result in results} - set(folders):
        pair_files.clear(stale)
