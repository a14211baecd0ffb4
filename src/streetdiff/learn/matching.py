"""Each pair's segments for matching, found once, so that any thresholds can be tried on them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.detection import Detection, Side
from streetdiff.detect.explain import with_stated_caption
from streetdiff.detect.langscd.matching import Proposal, lost_within, matched, redrawn
from streetdiff.detect.rectify import Framing
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.store import Store
from streetdiff.imagery.pictures import Picture
from streetdiff.learn.labels import LabelledPair
from streetdiff.learn.metrics import Prediction, Scoreboard, Scored
from streetdiff.learn.predictions import DetectorStage, mask_of
from streetdiff.results import RunLog
from streetdiff.vlm.change import caption_pair
from streetdiff.vlm.client import Vlm


@dataclass(frozen=True)
class Overlaps:
    """The two thresholds. None switches that matching off."""

    geometric: float | None = None
    semantic: float | None = None


@dataclass(frozen=True)
class Trial:
    overlaps: Overlaps
    board: Scoreboard
    kept: dict[str, float]
    """The share of each matching's segments that passed its threshold."""


@dataclass(frozen=True)
class _Packed:
    side: Side
    label: str | None
    shape: tuple[int, ...]
    bits: bytes
    is_rest: bool = False

    @classmethod
    def of(cls, proposal: Proposal) -> "_Packed":
        bits = np.packbits(proposal.mask).tobytes()
        return cls(proposal.side, proposal.label, proposal.mask.shape, bits, proposal.is_rest)

    def unpacked(self) -> Proposal:
        bits = np.unpackbits(np.frombuffer(self.bits, np.uint8), count=int(np.prod(self.shape)))
        return Proposal(self.side, bits.reshape(self.shape) > 0, self.label, self.is_rest)


@dataclass(frozen=True)
class _View:
    initial: Detection
    segments: dict[str, list[_Packed]]
    """Under `geometric` and `semantic`."""


@dataclass(frozen=True)
class _Proposed:
    framing: Framing
    views: list[_View]


class _Propose(DetectorStage[LabelledPair, _Proposed]):
    title = "Proposing segments"
    value_type = _Proposed
    explains = False

    def key(self, item: LabelledPair) -> str:
        return self.pair_key(item)

    def __call__(self, item: LabelledPair) -> _Proposed:
        draft = self.draft(item)
        views = [
            self._view(with_stated_caption(detection, item.caption), *pictures)
            for detection, pictures in zip(draft.detections, draft.framed.shown(), strict=True)
        ]
        return _Proposed(draft.framed.framing, views)

    def _view(self, initial: Detection, before: Picture, after: Picture) -> _View:
        from streetdiff.detect.langscd.grounding import described

        lost: Sequence[Proposal] = ()
        named: Sequence[Proposal] = ()
        if initial.objects:
            lost = lost_within(initial, before, after, self.settings)
        if initial.objects and self.settings.semantic:
            if initial.captions is None and self.vlm and self.vlm.compares_images:
                initial = replace(initial, captions=caption_pair(self.vlm, before, after))
            photographs: dict[Side, Picture] = {"before": before, "after": after}
            named = described(initial, initial, photographs, self.vlm, self.settings)
        packed = {"geometric": [*map(_Packed.of, lost)], "semantic": [*map(_Packed.of, named)]}
        return _View(initial, packed)


@dataclass(frozen=True)
class Matcher:
    settings: DetectorSettings
    vlm: Vlm | None
    store: Store
    change_classes: Sequence[int]

    def trials(
        self, pairs: Sequence[LabelledPair], grid: Sequence[Overlaps], log: RunLog
    ) -> list[Trial]:
        """The scores of the same pairs at each point of `grid`."""
        worded = any(overlaps.semantic is not None for overlaps in grid)
        stage = _Propose(replace(self.settings, geometric=False, semantic=worded), self.vlm)
        rows = []
        for pair in log.each(pairs, "Matching segments"):
            with log.noting(pair.id):
                proposed = running.run_one(stage, pair, self.store)
                rows.append([self._at(overlaps, pair, proposed) for overlaps in grid])
        log.require(rows)
        trials = []
        for overlaps, column in zip(grid, zip(*rows, strict=True), strict=True):
            counts = sum((counts for _, counts in column), Counter[str]())
            kept = {
                kind: counts[f"{kind} kept"] / counts[kind] if counts[kind] else float("nan")
                for kind in vars(overlaps)
            }
            trials.append(Trial(overlaps, Scoreboard([scored for scored, _ in column]), kept))
        return trials

    def _at(
        self, overlaps: Overlaps, pair: LabelledPair, proposed: _Proposed
    ) -> tuple[Scored, Counter[str]]:
        """With how many segments each matching was offered, and how many it kept."""
        chosen = {kind: least for kind, least in vars(overlaps).items() if least is not None}
        detections, counts = [], Counter[str]()
        for view in proposed.views:
            regions = []
            for kind, least in chosen.items():
                offered = [segment.unpacked() for segment in view.segments[kind]]
                kept = list(matched(view.initial, offered, least))
                rests = sum(proposal.is_rest for proposal in offered)
                counts.update({kind: len(offered) - rests, f"{kind} kept": len(kept) - rests})
                regions += kept
            detection = redrawn(view.initial, regions) if chosen else view.initial
            detections.append(proposed.framing.reproject(detection))
        comparison = Comparison(proposed.framing, tuple(detections))

        def predict(one: LabelledPair) -> Prediction:
            return Prediction(mask_of(comparison, one.mask_side), comparison.verdict)

        return Scored.of(pair, predict, self.change_classes), counts
