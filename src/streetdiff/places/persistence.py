"""Following each changed object over a standpoint's visits, to tell what lasts from what passes.

Visits are numbered from 0. Consecutive comparisons alone would call every false alarm lasting,
since nothing ever takes it away again. So a change must also show when the photograph in which it
was found is left out.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import islice
from typing import TypeAlias

import numpy as np

from streetdiff.detect.comparison import Comparison
from streetdiff.detect.corrections import ObjectKey
from streetdiff.detect.detection import (
    NOT_IN_VIEW_ID,
    SIDES,
    ChangedObject,
    Labels,
    MaskClass,
    Side,
)
from streetdiff.detect.masks import enlarged
from streetdiff.detect.rectify import Size, size_on, warp_mask
from streetdiff.imagery.pixels import Mask
from streetdiff.imagery.rendering import mask_on_source

Look: TypeAlias = Callable[[int, int], Comparison | None]
"""The comparison of an earlier visit with a later one, if it can be had."""

SIDE_PX = 512
MOSTLY = 0.5
SAME_SPOT = 0.3
"""The share of a region that other outlines must cover. Outlines of one thing differ, and a
region drifts a little with each visit that it is carried over."""
SECOND_LOOKS = 2
"""So that one visit in glare or snow does not decide."""


class Status(StrEnum):
    LASTING = "lasting"
    """Seen at two visits or more, and not undone since."""
    UNCONFIRMED = "unconfirmed"
    """No later visit shows the spot."""
    ENDED = "ended"
    """Seen at two visits or more, and then undone."""
    TEMPORARY = "temporary"
    """Seen at one visit only."""


@dataclass(frozen=True)
class Track:
    visit: int
    """It was found in the comparison that ends here."""
    key: ObjectKey
    found: ChangedObject
    holds: Mapping[int, bool]
    """Whether the change is there, at each visit that could tell, from its first until it ends."""
    status: Status
    last_without: int
    """The last visit that showed the spot before the change."""

    @property
    def first(self) -> int:
        return min(self.holds)

    @property
    def known(self) -> dict[int, bool]:
        """`holds`, with the last visit before the change."""
        return {self.last_without: False, **self.holds}


def follow(
    visits: int, look: Look, vouched_for: Collection[tuple[int, ObjectKey]] = ()
) -> list[Track]:
    """A track for each change, in order of time. One that only undoes another gets none.

    `vouched_for` are the changes that a person stands behind, each by the visit at which it was
    found. They get no second look, since a detector that missed one would only miss it again.
    """
    series = _Series(visits, look)
    return [
        track if (visit, track.key) in vouched_for else series.checked(track)
        for visit in range(1, visits)
        for track in series.starting_at(visit)
    ]


@dataclass(frozen=True)
class _Step:
    """A comparison, laid on small copies of its two photographs."""

    comparison: Comparison

    @cached_property
    def objects(self) -> dict[ObjectKey, ChangedObject]:
        detections = enumerate(self.comparison.detections)
        every = [((view, found.id), found) for view, one in detections for found in one.lasting]
        return dict(sorted(every, key=lambda item: -item[1].confidence))

    def region(self, key: ObjectKey, side: Side) -> Mask:
        return np.asarray(self._ids[side][key[0]] == key[1])

    def differs(self, region: Mask, side: Side, ignoring: str | None = None) -> bool | None:
        """Whether an object changed there. None if the spot is hidden or out of view."""
        keys = (key for key, found in self.objects.items() if found.direction != ignoring)
        changed = np.any([self.region(key, side) for key in keys] or [region & False], axis=0)
        if _share(region, changed) >= SAME_SPOT:
            return True
        return False if _share(region, self._clear(side)) >= MOSTLY else None

    def inside(self, region: Mask, side: Side) -> list[ObjectKey]:
        return [key for key in self.objects if _share(self.region(key, side), region) >= SAME_SPOT]

    def onward(self, region: Mask) -> Mask:
        """A region of the before photograph, on the after one."""
        framing, size = self.comparison.framing, self._size("after")
        if framing.all_round and framing.before and framing.after:
            target = replace(framing.after, size=size)
            return mask_on_source(region.astype(np.uint8), framing.before, target, fill=0) > 0
        return warp_mask(region, "before", size, self.comparison.detections[0], framing)

    def _clear(self, side: Side) -> Mask:
        clear = np.zeros(self._size(side)[::-1], bool)
        for ids, detection in zip(self._ids[side], self.comparison.detections, strict=True):
            if detection.obstacle:
                continue
            if detection.filtered_out:  # What `look_for` left out is in the map, but not listed.
                clear |= np.isin(ids, [0, *(found.id for found in detection.lasting)])
            else:
                hiding = [one.id for one in detection.objects if one.mask_class != MaskClass.OBJECT]
                clear |= ~np.isin(ids, [NOT_IN_VIEW_ID, *hiding])
        return clear

    @cached_property
    def _ids(self) -> dict[Side, list[Labels]]:
        return {side: list(self._maps(side)) for side in SIDES}

    def _maps(self, side: Side) -> Iterator[Labels]:
        framing, size = self.comparison.framing, self._size(side)
        for view, detection in enumerate(self.comparison.detections):
            if framing.all_round:
                camera = replace(getattr(framing, side), size=size)
                ids = detection.ids(side)
                yield mask_on_source(ids, framing.views[view], camera, fill=NOT_IN_VIEW_ID)
            else:
                yield enlarged(detection.ids(side), size)

    def _size(self, side: Side) -> Size:
        framing = self.comparison.framing
        whole = size_on(self.comparison.detections[0], side)
        width, height = getattr(framing, side).size if framing.all_round else whole
        scale = SIDE_PX / max(width, height)
        return max(1, round(width * scale)), max(1, round(height * scale))


class _Series:
    def __init__(self, visits: int, look: Look) -> None:
        @lru_cache(maxsize=64)
        def step(earlier: int, later: int) -> _Step | None:
            comparison = look(earlier, later) if earlier >= 0 and later < visits else None
            return _Step(comparison) if comparison else None

        self._visits = visits
        self._step = step
        self._explained: set[tuple[int, ObjectKey]] = set()

    def starting_at(self, visit: int) -> Iterator[Track]:
        step = self._step(visit - 1, visit)
        if step is None:
            return
        for key, found in step.objects.items():
            if (visit, key) in self._explained:
                continue
            region = step.region(key, "after")
            # The views of a panorama overlap, so two of them can hold one object.
            self._explained |= {(visit, k) for k in step.inside(region, "after") if k[0] != key[0]}
            holds = self._holds(visit, found, step.region(key, "before"), region)
            yield Track(visit, key, found, holds, _status(holds), visit - 1)

    def checked(self, track: Track) -> Track:
        """Temporary after all, if the change depends on one photograph."""
        visit, step = track.visit, self._step(track.visit - 1, track.visit)
        if step is None or track.status == Status.TEMPORARY:
            return track
        before, after = (step.region(track.key, side) for side in SIDES)
        later = [other for other, holds in track.holds.items() if holds and other > visit]
        gone = _denial(later, lambda other: self._differs(visit - 1, other, before, "before"))
        if gone is not None:
            return replace(track, holds={visit: True, gone: False}, status=Status.TEMPORARY)
        if track.found.direction == "removed":
            earlier = range(visit - 2, -1, -1)
            absent = _denial(earlier, lambda other: self._differs(other, visit, after, "after"))
            if absent is not None:
                # What went had only just come, though its coming was missed.
                came = replace(track.found, direction="appeared")
                holds = {visit - 1: True, visit: False}
                return Track(visit, track.key, came, holds, Status.TEMPORARY, absent)
        return track

    def _holds(
        self, visit: int, found: ChangedObject, origin: Mask, region: Mask
    ) -> dict[int, bool]:
        """`origin` is the spot at the visit before the change, and `region` at `visit`."""
        holds, last = {visit: True}, visit
        # A thing cannot be undone by appearing twice: it has grown, or the detector is unsure.
        again = None if found.direction == "altered" else found.direction
        for later in range(visit + 1, self._visits):
            step = self._step(last, later)
            differs = step.differs(region, "before", again) if step else None
            if step is None or differs is None:
                continue
            if differs and self._differs(last, later + 1, region, "before") is False:
                continue  # Something stood in front of it for one visit.
            if differs:
                undoing = step.inside(region, "before")
                taken_away = found.direction == "appeared" and all(
                    step.objects[key].direction == "removed" for key in undoing
                )
                restored = taken_away or self._differs(visit - 1, later, origin, "before") is False
                if restored and last == later - 1:
                    self._explained |= {(later, key) for key in undoing}
                # What was pulled down stays down when something else is built on its site.
                if restored or found.direction != "removed":
                    return holds | {later: False}
            holds[later], last, region = True, later, step.onward(region)
        return holds

    def _differs(self, earlier: int, later: int, region: Mask, side: Side) -> bool | None:
        step = self._step(earlier, later)
        return step.differs(region, side) if step else None


def _status(holds: Mapping[int, bool]) -> Status:
    seen_again = sum(holds.values()) > 1
    if all(holds.values()):
        return Status.LASTING if seen_again else Status.UNCONFIRMED
    return Status.ENDED if seen_again else Status.TEMPORARY


def _denial(visits: Iterable[int], shows_change: Callable[[int], bool | None]) -> int | None:
    """The first of the first few visits that could tell, if none of them shows the change."""
    denial = None
    for visit in islice(visits, SECOND_LOOKS):
        if answer := shows_change(visit):
            return None
        if answer is False and denial is None:
            denial = visit
    return denial


def _share(region: Mask, other: Mask) -> float:
    return float(other[region].mean()) if region.any() else 0.0
