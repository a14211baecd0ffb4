"""`--judge`: a served VLM has the last word on a pair.

It is asked once what changed in each view, and once about each of the detector's lasting objects.
No question depends on another's answer, so a dry run counts them all, and they can go in batches.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeAlias, TypeVar

from streetdiff.detect.comparison import Draft
from streetdiff.detect.detection import SIDES, ChangedObject, Detection, MaskClass
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.progress import timed
from streetdiff.engine.stage import Done, Failed
from streetdiff.errors import InputError, ItemError, RunStoppedError
from streetdiff.imagery.pictures import Picture
from streetdiff.vlm.change import Captions, require_two_images
from streetdiff.vlm.client import Vlm
from streetdiff.vlm.judging import Listing, Marked, Ruling, list_changes, rule_on
from streetdiff.vlm.providers import EXAMPLE

Answer = TypeVar("Answer")
_Shown: TypeAlias = tuple[Picture, Picture]

NOT_COMPARABLE = "The judge found that the photographs do not show one place well enough to tell."
NOT_VISIBLE = "Something differs, but its place could not be seen in both photographs."


@dataclass(frozen=True)
class _View:
    detection: Detection
    pictures: _Shown

    @property
    def is_asked(self) -> bool:
        """Where the photographs were not lined up, no find's place could be checked."""
        before, after = self.pictures
        return self.detection.was_compared and before.digest != after.digest

    @property
    def spots(self) -> dict[int, _Shown]:
        """By id, each lasting object that has a place in both photographs."""
        before, after = self.pictures
        return {
            one.id: (Marked(before, one.bbox_before), Marked(after, one.bbox))
            for one in self.detection.lasting
            if all(box[2] > box[0] and box[3] > box[1] for box in (one.bbox, one.bbox_before))
        }


class _NotAskedError(Exception):
    """The run stopped before that question, or sends none."""


class _Answers(Generic[Answer]):
    """All of a stream's outcomes, by the pictures that were shown."""

    def __init__(self, outcomes: Iterable[Done[_Shown, Answer] | Failed[_Shown]]) -> None:
        self.stop: RunStoppedError | None = None
        self._outcomes: dict[_Shown, Done[_Shown, Answer] | Failed[_Shown]] = {}
        try:
            for outcome in outcomes:
                self._outcomes[outcome.item] = outcome
        except RunStoppedError as stop:
            self.stop = stop

    def __getitem__(self, shown: _Shown) -> Answer:
        if (outcome := self._outcomes.get(shown)) is None:
            raise _NotAskedError
        if isinstance(outcome, Failed):
            raise ItemError(outcome.cause)
        return outcome.value


def require_judge(vlm: Vlm | None) -> None:
    """Raise InputError unless it is a model that can be shown two photographs."""
    if vlm is None or vlm.is_local:
        raise InputError(f"--judge needs a served model. Name one with --vlm, such as {EXAMPLE}.")


def judged(
    drafts: Iterable[Draft], vlm: Vlm, settings: DetectorSettings, key: Callable[[Draft], str]
) -> Iterator[Draft]:
    """Each draft that has all its answers, with its `key`, or else with the `problem` of one.

    If the run is stopped, those still come, and RunStoppedError follows.
    """
    require_two_images(vlm)
    pairs = [(draft, _views(draft)) for draft in drafts]
    asked = [view for _, views in pairs for view in views if view.is_asked]
    listings = _Answers(list_changes(vlm, [view.pictures for view in asked], settings.phrases))
    spots = [spot for view in asked for spot in view.spots.values()]
    rulings = _Answers(rule_on(vlm, spots, settings.phrases))

    def decided(view: _View) -> Detection:
        if not view.is_asked:
            return view.detection
        ruled = {number: rulings[spot] for number, spot in view.spots.items()}
        return _decided(view, listings[view.pictures], ruled, settings)

    for draft, views in pairs:
        try:
            with timed("language"):
                detections = tuple(map(decided, views))
        except ItemError as error:
            yield replace(draft, problem=str(error))
        except _NotAskedError:
            continue
        else:
            yield replace(draft, detections=detections, key=key(draft))
    if stop := listings.stop or rulings.stop:
        raise stop


def _views(draft: Draft) -> list[_View]:
    """Their pictures hold no pixels, since those of a whole run wait for their answers at once."""
    shown = draft.framed.framing.shown(draft.pair.before.picture, draft.pair.after.picture)
    return list(map(_View, draft.detections, shown))


def _decided(
    view: _View, listing: Listing, rulings: Mapping[int, Ruling], settings: DetectorSettings
) -> Detection:
    detection = replace(view.detection, obstacle=None, score=None, captions=_captions(listing))
    if not listing.comparable:
        return detection.undecided(NOT_COMPARABLE)
    detection = replace(detection, objects=tuple(_upheld(detection.objects, rulings)))
    if settings.phrases:  # What was ruled out may be a change of another kind.
        others = len(view.detection.lasting) - len(detection.lasting)
        detection = replace(detection, filtered_out=others)
    unseen = any(one.finding == "not_visible" for one in rulings.values())
    if listing.changes:
        from streetdiff.detect.search import Find, LinedUp  # Only this loads torch.

        finds = [
            Find(SIDES[one.image - 1], one.box, _tidy(one.name), one.confidence / 100)
            for one in listing.changes
        ]
        pair = LinedUp(view.detection, *view.pictures, settings)
        detection = pair.added(detection, finds, "judge")
        unseen |= not all(map(pair.is_shown, finds))
    return (
        replace(detection, obstacle=NOT_VISIBLE) if unseen and not detection.lasting else detection
    )


def _upheld(
    objects: Sequence[ChangedObject], rulings: Mapping[int, Ruling]
) -> Iterator[ChangedObject]:
    """People, vehicles and foliage are not judged. A lasting object takes the judge's name, unless
    that is of what the other photograph has in its place."""
    for found in objects:
        if found.mask_class != MaskClass.OBJECT:
            yield found
        elif (ruling := rulings.get(found.id)) and ruling.finding == "changed":
            is_named = ruling.image in (None, SIDES.index(found.seen_in) + 1)
            name = _tidy(ruling.name) if is_named else ""
            yield replace(found, label=name or found.label)


def _captions(listing: Listing) -> Captions:
    before, after = (
        dict.fromkeys(_tidy(one.name) for one in listing.changes if one.image == image)
        for image in (1, 2)
    )
    return Captions(tuple(filter(None, before)), tuple(filter(None, after)), (), ())


def _tidy(name: str) -> str:
    return " ".join(name.lower().split()).strip(".")
