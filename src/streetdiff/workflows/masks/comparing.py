"""Running the detector over pairs, and keeping each pair's folder up to date."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from streetdiff.detect.comparison import Comparison, DetectPairs, FramedPair
from streetdiff.detect.framing import FramePairs
from streetdiff.detect.langscd.folder import reads_captions
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Failed
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.panel.pairs import Pair
from streetdiff.vlm.asking import Vlm
from streetdiff.vlm.probe import require_two_images
from streetdiff.vlm.settings import VlmSettings
from streetdiff.workflows.masks import pair_files
from streetdiff.workflows.masks.finishing import CaptionPairs, Draft, Drawn, DrawPairs, ExplainPairs
from streetdiff.workflows.result import Failure

DetectorLike: TypeAlias = str | os.PathLike[str] | DetectorSettings
"""What the public functions accept as `detector`."""

_Value = TypeVar("_Value")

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
        prompts = {"prompts": self.vlm.instrument.prompts.model_dump()} if self.vlm else {}
        return vars(self.settings) | self.stage.fingerprint | prompts

    def run(self, pairs: Sequence[Pair], folders: Mapping[str, Path]) -> Iterator[Outcome]:
        """Each pair's outcome, once it is in its folder. A pair with no folder is not written.

        A pair whose folder is current costs no model call and no write.
        """
        unfinished = {pair.id: pair for pair in pairs}
        causes: dict[str, str] = {}
        stale = []
        for item in self._until_stopped(self._framed(pairs, causes)):
            folder = folders.get(item.pair.id)
            if folder and (kept := pair_files.current(folder, self.words.pair_key(item))):
                yield Outcome(unfinished.pop(item.pair.id), kept)
            else:
                stale.append(item)
        if stale and not self.stopped:
            for draft, drawn in self._drawn(stale, causes, with_files=bool(folders)):
                pair = unfinished.pop(draft.framed.pair.id)
                if pair.id in folders:
                    pair_files.write_files(folders[pair.id], drawn.files)
                self._note(pair, draft.problem)
                yield Outcome(pair, drawn.comparison, draft.problem)
        for pair in unfinished.values():
            self._note(pair, cause := causes.get(pair.id))
            if pair.id in folders:
                pair_files.write_no_result(folders[pair.id], cause or NOT_REACHED)
            yield Outcome(pair, None, cause)

    def rehearse(self, pairs: Sequence[Pair]) -> None:
        """For a dry run: add to the VLM's estimate the calls that these pairs would need."""
        if self.vlm:
            notice("The detector runs, to find what the VLM would be asked. Its work is kept.")
            deque(self.run(pairs, {}), maxlen=0)

    def _framed(self, pairs: Sequence[Pair], causes: dict[str, str]) -> Iterator[FramedPair]:
        items = []
        for outcome in running.run(FramePairs(), pairs, self.store):
            if isinstance(outcome, Failed):
                causes[outcome.item.id] = outcome.cause
            else:
                items.append(FramedPair(outcome.item, outcome.value))
        if not reads_captions(self.settings.model):
            yield from items
            return
        if self.vlm and self.vlm.compares_images and any(p.caption is None for p in pairs):
            require_two_images(self.vlm)
        for said in running.run(CaptionPairs(self.settings, self.vlm), items, self.store):
            if isinstance(said, Failed):
                causes[said.item.pair.id] = said.cause
            else:
                yield replace(said.item, captions=said.value)

    def _drawn(
        self, items: Sequence[FramedPair], causes: dict[str, str], *, with_files: bool
    ) -> Iterator[tuple[Draft, Drawn]]:
        def detected() -> Iterator[Draft]:
            for seen in running.run(self.stage, items, self.store):
                if isinstance(seen, Failed):
                    causes[seen.item.pair.id] = seen.cause
                else:
                    yield Draft(seen.item, seen.value)

        drafts = self._until_stopped(self.words.over(detected(), self.store, len(items)))
        draw = DrawPairs(with_files)
        for drawn in running.run(draw, drafts, self.store, total=len(items), chained=True):
            if isinstance(drawn, Failed):
                causes[drawn.item.framed.pair.id] = drawn.cause
            else:
                yield drawn.item, drawn.value

    def _until_stopped(self, values: Iterable[_Value]) -> Iterator[_Value]:
        try:
            yield from values
        except RunStoppedError as error:
            self.stopped = str(error)

    def _note(self, pair: Pair, cause: str | None) -> None:
        """In a dry run, a question that was not asked is no failure."""
        if cause and not (self.vlm and self.vlm.settings.dry_run and "dry run" in cause):
            self.failures.append(Failure(pair.id, cause))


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
