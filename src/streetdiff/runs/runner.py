"""Running the detector over pairs, and keeping each pair's folder up to date."""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import streetdiff
from streetdiff.detect.comparison import Comparison, DetectPairs, FramedPair
from streetdiff.detect.detection import Detection
from streetdiff.detect.explain import explain
from streetdiff.detect.langscd.captions import captions_for, with_stated_caption
from streetdiff.detect.langscd.config import reads_captions
from streetdiff.detect.masks import PLAIN_LABELS
from streetdiff.detect.rectify import FramePairs
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.progress import notice
from streetdiff.engine.stage import Failed, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.panel.pairs import Pair
from streetdiff.results import Failure
from streetdiff.runs import pair_files
from streetdiff.vlm.change import require_two_images
from streetdiff.vlm.client import Vlm, open_vlm
from streetdiff.vlm.settings import VlmSettings

_CALLS_AT_ONCE = 2
"""The most that one pair asks at a time: its two captions."""


class CaptionPairs(Stage[FramedPair, tuple[str, ...]]):
    """For a trained detector that reads a caption."""

    title = "Captioning pairs"
    value_type = tuple[str, ...]
    portable = stored = False

    def __init__(self, settings: DetectorSettings, vlm: Vlm | None) -> None:
        self._settings, self._vlm = settings, vlm
        self.threads = _pairs_at_once(vlm)

    def key(self, item: FramedPair) -> str:
        return content_key("caption", item.pair.id)

    def __call__(self, item: FramedPair) -> tuple[str, ...]:
        return captions_for(self._settings, self._vlm, item.pair.caption, item.shown())


@dataclass(frozen=True)
class Draft:
    framed: FramedPair
    detections: tuple[Detection, ...]
    """On the pictures that the framing shows."""
    key: str | None = None
    """Set once the words are final. Without it, the next run does the pair again."""
    problem: str | None = None
    """Why the VLM's step failed."""


@dataclass(frozen=True)
class _Explained:
    detections: tuple[Detection, ...]
    replies: dict[str, str] = field(default_factory=dict)
    calls: int = 0
    """With `replies`, what a worker's copy of the VLM was asked."""


class ExplainPairs(Stage[Draft, _Explained]):
    title = "Naming changes"
    value_type = _Explained

    def __init__(self, detect: DetectPairs, vlm: Vlm | None) -> None:
        self._detect, self._settings = detect, detect.settings
        self._vlm: Vlm | VlmSettings | None = vlm
        self._language = vlm and content_key(vlm.fingerprint(), vlm.instrument.prompts.model_dump())
        self.device = detect.device
        # A served model's replies have their own cache, so this stage need not keep them twice.
        self.portable = self.stored = vlm is None or (vlm.is_local and _unlimited(vlm.settings))
        runs_networks = self._settings.semantic or self._settings.phrases
        self.needed = bool(vlm or runs_networks)
        self.threads = 1 if runs_networks else _pairs_at_once(vlm)

    def __getstate__(self) -> dict[str, Any]:
        """A worker opens a VLM of its own."""
        return vars(self) | {"_vlm": self._vlm.settings if isinstance(self._vlm, Vlm) else None}

    def pair_key(self, framed: FramedPair) -> str:
        """Of all that the pair's files depend on."""
        settings = replace(self._settings, device="")
        words = self._language, framed.pair.caption
        visual = self._detect.key(framed), framed.framing
        return content_key(visual, words, settings, streetdiff.__version__)

    def key(self, item: Draft) -> str:
        return self.pair_key(item.framed)

    def __call__(self, item: Draft) -> _Explained:
        if not isinstance(self._vlm, VlmSettings):
            return _Explained(self._explain(item, self._vlm))
        with Store() as scratch:
            vlm = open_vlm(self._vlm, scratch, device=self._settings.device)
            return _Explained(self._explain(item, vlm), scratch.contents(), vlm.calls if vlm else 0)

    def explained(
        self, detection: Detection, before: Picture, after: Picture, vlm: Vlm | None
    ) -> Detection:
        return explain(detection, before, after, vlm, self._settings)

    def over(self, drafts: Iterable[Draft], store: Store, total: int) -> Iterator[Draft]:
        """The drafts with their words. May raise RunStoppedError."""
        vlm = self._vlm if isinstance(self._vlm, Vlm) else None
        if not self.needed:
            yield from (replace(draft, key=self.key(draft)) for draft in drafts)
            return
        if vlm and vlm.compares_images:
            self._probe(vlm)
        for outcome in running.run(self, drafts, store, total=total, chained=True):
            if isinstance(outcome, Failed):
                yield replace(outcome.item, problem=outcome.cause)
                continue
            found, final = outcome.value, True
            if vlm and outcome.fresh and found.replies:
                vlm.adopt(found.replies, found.calls)
            if vlm and not self.stored and self._lacks_names(found.detections):
                final = False
                if not vlm.settings.dry_run:
                    vlm.warn("The VLM left some objects unnamed. The next run asks about them.")
            yield Draft(outcome.item.framed, found.detections, outcome.key if final else None)

    def _probe(self, vlm: Vlm) -> None:
        """Once, or each thread would pay for it. Only semantic matching needs the captions."""
        try:
            require_two_images(vlm)
        except InputError as refusal:
            if self._settings.semantic:
                raise
            vlm.compares_images = False
            vlm.warn(f"The pairs have no captions. {refusal}")

    def _explain(self, item: Draft, vlm: Vlm | None) -> tuple[Detection, ...]:
        return tuple(
            self.explained(
                with_stated_caption(detection, item.framed.pair.caption), before, after, vlm
            )
            for detection, (before, after) in zip(item.detections, item.framed.shown(), strict=True)
        )

    def _lacks_names(self, detections: Iterable[Detection]) -> bool:
        asked = (found for each in detections for found in each.lasting[: self._settings.names])
        return any(found.label in PLAIN_LABELS.values() for found in asked)


def _pairs_at_once(vlm: Vlm | None) -> int:
    return max(1, vlm.backend.threads // _CALLS_AT_ONCE) if vlm else 1


def _unlimited(vlm: VlmSettings) -> bool:
    limits = (vlm.max_calls, vlm.calls_per_minute)
    return limits == (None, None) and not (vlm.dry_run or vlm.offline)


@dataclass(frozen=True)
class Drawn:
    comparison: Comparison
    files: dict[str, bytes]


class DrawPairs(Stage[Draft, Drawn]):
    title = "Drawing masks"
    value_type = Drawn
    stored = False

    def __init__(self, with_files: bool) -> None:
        self._with_files = with_files

    def key(self, item: Draft) -> str:
        return content_key("draw", item.framed.pair.id)

    def __call__(self, item: Draft) -> Drawn:
        framing = item.framed.framing
        detections = (replace(detection, initial=None) for detection in item.detections)
        comparison = Comparison(framing, tuple(map(framing.carried_back, detections)))
        if item.problem:
            comparison = comparison.undecided(f"The VLM gave no usable answer. {item.problem}")
        record = pair_files.Record(item.key, comparison)
        files = pair_files.drawn(item.framed.pair, record) if self._with_files else {}
        return Drawn(comparison, files)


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
class PairRunner:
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
