"""The language step: captions for a pair, names for its changes, and matching those to words."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import streetdiff
from streetdiff.detect.comparison import Draft
from streetdiff.detect.detection import Detection, MaskClass, Side
from streetdiff.detect.judge import judged, require_judge
from streetdiff.detect.langscd import config
from streetdiff.detect.masks import crop_of, is_unnamed
from streetdiff.detect.rectify import FramedPair
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine import running
from streetdiff.engine.progress import timed, track, without_bars
from streetdiff.engine.stage import Done, Failed, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.change import (
    Captions,
    Pair,
    caption_pair,
    caption_pairs,
    name_object,
    require_two_images,
    shows,
)
from streetdiff.vlm.client import Vlm, only_value, open_vlm
from streetdiff.vlm.settings import VlmLike, VlmSettings, as_settings

_CALLS_AT_ONCE = 2
"""The most that one pair asks at a time: its two captions."""


def asks_vlm(settings: DetectorSettings, vlm: VlmLike, *, captioned: bool = False) -> bool:
    """Whether the detector has questions for it. `captioned` pairs bring their own captions."""
    captions = config.reads_captions(settings) and not captioned
    return bool(settings.names_by(as_settings(vlm).model) or settings.uses_words or captions)


def vlm_in_use(vlm: VlmLike, settings: DetectorSettings) -> VlmLike:
    """`none` in place of an embedded model that would be asked nothing, but be downloaded."""
    return "none" if as_settings(vlm).is_local and not asks_vlm(settings, vlm) else vlm


def explain(
    detection: Detection,
    before: Picture,
    after: Picture,
    vlm: Vlm | None,
    settings: DetectorSettings,
) -> tuple[Detection, bool]:
    """A detection with its words, and whether every call for a name was answered.

    A pair in which neither the detector nor a search finds anything costs no call.
    """
    initial, detection = detection.initial or detection, replace(detection, initial=None)
    photographs: dict[Side, Picture] = {"before": before, "after": after}
    candidates = any(found.mask_class != MaskClass.TRANSIENT for found in initial.objects)
    if vlm and vlm.compares_images and candidates and not detection.captions:
        detection = replace(detection, captions=caption_pair(vlm, before, after))
    if settings.semantic and initial.objects:
        from streetdiff.detect.langscd import grounding  # Only this step loads torch.

        detection = grounding.matched_to_words(detection, initial, photographs, vlm, settings)
    if settings.phrases:
        return _looked_for(detection, initial, photographs, vlm, settings), True
    if not vlm:
        return detection, True
    return _named(detection, photographs, vlm, settings.names_by(vlm.settings.model))


def _looked_for(
    detection: Detection,
    initial: Detection,
    photographs: Mapping[Side, Picture],
    vlm: Vlm | None,
    settings: DetectorSettings,
) -> Detection:
    """The objects that `look_for` describes, and what a search for it finds besides.

    Another model's mask is its whole answer, so only the default detector's is added to.
    """
    from streetdiff.detect import search  # Only this step loads torch.
    from streetdiff.detect.langscd import grounding

    if initial.objects:
        detection = grounding.sought(detection, photographs, vlm, settings)
    before, after = photographs["before"], photographs["after"]
    if settings.source != "default" or not initial.was_compared or before.digest == after.digest:
        return detection
    pair = search.LinedUp(initial, before, after, settings)
    finds = search.search(pair)
    if vlm and not vlm.is_local:
        finds = search.recognised(finds, pair, vlm)
    return pair.added(detection, finds, "search")


def _named(
    detection: Detection, photographs: Mapping[Side, Picture], vlm: Vlm, count: int
) -> tuple[Detection, bool]:
    """A name decides nothing, so an object that gets none keeps its label."""
    names, answered = {}, True
    for found in detection.lasting[:count]:
        if is_unnamed(found):
            try:
                names[found.id] = name_object(vlm, crop_of(found, photographs))
            except ItemError:
                answered = False
    objects = (replace(one, label=names.get(one.id) or one.label) for one in detection.objects)
    return replace(detection, objects=tuple(objects)), answered


class CaptionPairs(Stage[FramedPair, tuple[str, ...]]):
    """A caption for each view, for a trained detector that reads them. A table's comes first."""

    title = "Captioning pairs"
    value_type = tuple[str, ...]
    portable = stored = False

    def __init__(self, vlm: Vlm | None) -> None:
        self._vlm = vlm
        self.threads = _pairs_at_once(vlm)

    def key(self, item: FramedPair) -> str:
        return content_key("caption", item.pair.id)

    def __call__(self, item: FramedPair) -> tuple[str, ...]:
        stated = item.pair.caption
        with timed("captions"):
            return tuple(
                caption_of(self._vlm, *view) if stated is None else stated for view in item.shown()
            )


@dataclass(frozen=True)
class _Explained:
    detections: tuple[Detection, ...]
    replies: dict[str, str] = field(default_factory=dict)
    calls: int = 0
    """With `replies`, what a worker's copy of the VLM was asked."""
    answered: bool = True


class ExplainPairs(Stage[Draft, _Explained]):
    title = "Naming changes"
    value_type = _Explained

    def __init__(self, settings: DetectorSettings, vlm: Vlm | None) -> None:
        # The words do not depend on the model, which may be a function that cannot be pickled.
        self._settings = replace(settings, model=settings.name)
        self._vlm: Vlm | VlmSettings | None = vlm
        self._language = vlm and vlm.words_key
        self.device = settings.device
        # A served model's replies have their own cache, so this stage need not keep them twice.
        self.portable = self.stored = vlm is None or (vlm.is_local and _unlimited(vlm.settings))
        if settings.judge:
            require_judge(vlm)
        runs_networks = settings.semantic or settings.phrases
        self.needed = bool(vlm or runs_networks)
        self.threads = 1 if runs_networks else _pairs_at_once(vlm)

    def __getstate__(self) -> dict[str, Any]:
        """A worker opens a VLM of its own."""
        return vars(self) | {"_vlm": self._vlm.settings if isinstance(self._vlm, Vlm) else None}

    def pair_key(self, detect_key: str, framed: FramedPair) -> str:
        """Of all that the pair's files depend on."""
        settings = self._settings.as_dict() | {"device": ""}
        words = self._language, framed.pair.caption
        return content_key((detect_key, framed.framing), words, settings, streetdiff.__version__)

    def key(self, item: Draft) -> str:
        return self.pair_key(item.detect_key, item.framed)

    def __call__(self, item: Draft) -> _Explained:
        if not isinstance(self._vlm, VlmSettings):
            return self._explain(item, self._vlm)
        with Store() as scratch:
            vlm = open_vlm(self._vlm, scratch, device=self._settings.device)
            found = self._explain(item, vlm)
            return replace(found, replies=scratch.contents(), calls=vlm.calls if vlm else 0)

    def explained(
        self, detection: Detection, before: Picture, after: Picture, vlm: Vlm | None
    ) -> tuple[Detection, bool]:
        return explain(detection, before, after, vlm, self._settings)

    def over(self, drafts: Iterable[Draft], store: Store, total: int) -> Iterator[Draft]:
        """The drafts with their words. May raise RunStoppedError."""
        vlm = self._vlm if isinstance(self._vlm, Vlm) else None
        if not self.needed:
            yield from (replace(draft, key=self.key(draft)) for draft in drafts)
            return
        if vlm and self._settings.judge:
            yield from judged(drafts, vlm, self._settings, self.key)
            return
        if vlm and vlm.compares_images:
            self._probe(vlm)
        for outcome in running.run(self, drafts, store, total=total, chained=True):
            if isinstance(outcome, Failed):
                yield replace(outcome.item, problem=outcome.cause)
                continue
            found = outcome.value
            if vlm and outcome.fresh and found.replies:
                vlm.adopt(found.replies, found.calls)
            final = found.answered or self.stored
            if vlm and not final and vlm.settings.offline:
                vlm.warn("Some objects' names are not in the cache, and --offline asks nothing.")
            elif vlm and not final and vlm.settings.sends:
                vlm.warn("Some calls for objects' names failed. The next run makes them again.")
            key = outcome.key if final else None
            yield replace(outcome.item, detections=found.detections, key=key)

    def _probe(self, vlm: Vlm) -> None:
        """Once, or each thread would pay for it. Only semantic matching needs the captions."""
        try:
            require_two_images(vlm)
        except InputError as refusal:
            if self._settings.semantic:
                raise
            vlm.compares_images = False
            vlm.warn(f"The pairs have no captions. {refusal}")

    def _explain(self, item: Draft, vlm: Vlm | None) -> _Explained:
        stated = item.framed.pair.caption
        with timed("language"):
            views = [
                self.explained(with_stated_caption(detection, stated), *pictures, vlm)
                for detection, pictures in zip(item.detections, item.framed.shown(), strict=True)
            ]
        detections, answered = zip(*views, strict=True)
        return _Explained(detections, answered=all(answered))


def _pairs_at_once(vlm: Vlm | None) -> int:
    return max(1, vlm.backend.threads // _CALLS_AT_ONCE) if vlm else 1


def _unlimited(vlm: VlmSettings) -> bool:
    limits = (vlm.max_calls, vlm.calls_per_minute)
    return limits == (None, None) and vlm.sends


STREET_THINGS = (
    "buildings",
    "houses",
    "rubble",
    "scaffolding",
    "construction machines",
    "fences",
    "signs",
    "poles",
    "bare earth",
    "grass",
    "green trees",
    "bare trees",
)
"""What a VLM that sees one image at a time is asked about each photograph."""
TELLING_GAP = 0.25
"""It is in the caption if its probability differs by this much between the two. Not tuned."""


def captions_of(vlm: Vlm | None, pairs: list[Pair]) -> Iterator[Done[Pair, str] | Failed[Pair]]:
    """Stream a caption for each (before, after). It is empty if the VLM sees no difference."""
    if not pairs:
        return iter(())
    if vlm is None:
        raise InputError(
            "A model with language needs captions. Give the table a `caption` column, or a --vlm "
            "other than none."
        )
    if vlm.compares_images:
        return map(_as_text, caption_pairs(vlm, pairs))
    return (_by_checklist(vlm, pair) for pair in track(pairs, "Captioning pairs", len(pairs)))


def caption_of(vlm: Vlm | None, before: Picture, after: Picture) -> str:
    """One pair's caption. A failure raises ItemError."""
    with without_bars():
        return only_value(captions_of(vlm, [(before, after)]))


def _as_text(outcome: Done[Pair, Captions] | Failed[Pair]) -> Done[Pair, str] | Failed[Pair]:
    if isinstance(outcome, Failed):
        return outcome
    caption = _joined(phrase for phrases in astuple(outcome.value) for phrase in phrases)
    return Done(outcome.item, caption, outcome.key, outcome.fresh)


def _by_checklist(vlm: Vlm, pair: Pair) -> Done[Pair, str] | Failed[Pair]:
    try:
        probs = zip(STREET_THINGS, *(shows(vlm, one, STREET_THINGS) for one in pair), strict=True)
    except ItemError as error:
        return Failed(pair, str(error))
    differing = [thing for thing, before, after in probs if abs(after - before) > TELLING_GAP]
    return Done(pair, _joined(differing), key="", fresh=True)


def _joined(phrases: Iterable[str]) -> str:
    return ". ".join(dict.fromkeys(phrases))


def with_stated_caption(detection: Detection, stated: str | None) -> Detection:
    """With a table's caption as the phrases that semantic matching looks for, on both sides."""
    if stated is None:
        return detection
    phrases = tuple(filter(None, map(str.strip, re.split(r"[.,;\n]", stated.lower()))))
    return replace(detection, captions=Captions(phrases, phrases, (), ()))
