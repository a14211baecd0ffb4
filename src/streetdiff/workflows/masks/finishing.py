"""The stages around the detector: a pair's captions, words for its detections, and its files."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import streetdiff
from streetdiff.detect.comparison import Comparison, DetectPairs, FramedPair
from streetdiff.detect.detection import Detection
from streetdiff.detect.langscd.plugging import captions_for, with_stated_caption
from streetdiff.detect.language import explain
from streetdiff.detect.painting import PLAIN_LABELS
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.keys import content_key
from streetdiff.engine.stage import Failed, Stage
from streetdiff.engine.store import Store
from streetdiff.errors import InputError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.asking import Vlm, open_vlm
from streetdiff.vlm.probe import require_two_images
from streetdiff.vlm.settings import VlmSettings
from streetdiff.workflows.masks import pair_files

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
