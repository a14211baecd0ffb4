"""Two passes compared: what each says of the other's things, the changes, and the way covered."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from cachetools import LRUCache, cachedmethod
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from streetdiff.detect.detection import Side
from streetdiff.detect.kinds import LABELS
from streetdiff.drives.passes import on_one_plane
from streetdiff.drives.tracks import Array, Plane
from streetdiff.engine import running
from streetdiff.places.routes import naming, score
from streetdiff.places.routes.alignment import Abreast, align, facing_apart
from streetdiff.places.routes.coverage import BESIDE_M, COMPARED, Span, coverage
from streetdiff.places.routes.differences import Candidate, differences
from streetdiff.places.routes.findings import Answer, Difference, Sighting, Status, Thing
from streetdiff.places.routes.looks import Looking, Looks
from streetdiff.places.routes.mapping import PART, PassMap, Step
from streetdiff.places.routes.score import Evidence, Score
from streetdiff.places.routes.things import RADIUS_95, Followed, as_box
from streetdiff.results import RunLog

PLACED_SUPPORT, UNPLACED_SUPPORT, OWN_SUPPORT = 2.0, 6.0, 1.0
"""The weight of agreeing matches from which a frame is compared: over the frames around it, with
positions and without; and in the frame itself. Other London streets, given the same track, reach 2
in one frame of 85, and at most 2.5."""
CLEAR_FROM = 0.15
"""A thing's place was seen if some look at it has this clarity."""
SAME_BELOW = 0.25
"""A thing is the same if the probability that it differs is less."""
CLOSER_FROM = 0.03
"""The probability at the first look from which a thing gets a closer one."""
PLACE_CONTEXT = 0.35
"""The margin of the crop of a thing's place in the other pass, which is known only roughly."""
SAME_KIND = 1.0
"""In logits: how much less like a kind its place may look, and still hold one."""
FURTHEST_TWIN_M = 20.0
"""However badly two passes place a thing. Further apart, they are not known to show the same."""
EXTENDS_FROM = 0.5
"""The share of the threshold from which a thing may be part of a change."""


@dataclass(frozen=True)
class Revisit:
    answers: Mapping[str, Answer]
    """By the id of a listed thing of either pass. The other pass never faced one that is absent."""
    differences: list[Difference]
    spans: list[Span]


def revisit(old: PassMap, new: PassMap, log: RunLog) -> Revisit:
    """Compare two passes wherever both went, in either direction."""
    plane = new.route.plane or old.route.plane
    back, onward = questions(old, new)
    threshold = onward.threshold
    answers, candidates = dict[str, Answer](), list[Candidate]()
    for question in (back, onward):
        listed = {thing.id for thing in question.own.things()}
        for judged in question.judged(log):
            if judged.followed.thing.id in listed and (answer := question.answer(judged)):
                answers[judged.followed.thing.id] = answer
            if judged.probability >= EXTENDS_FROM * threshold:
                candidates.append(question.candidate(judged, plane))
    on_old = [
        None if status in (COMPARED, "cannot_tell", "opposite") else status
        for status in back.statuses
    ]
    spans = coverage(old.route, new.route, on_old, onward.statuses)
    return Revisit(answers, differences(candidates, threshold, plane), spans)


def questions(old: PassMap, new: PassMap) -> tuple["Question", "Question"]:
    """Of the old pass's things, and of the new one's."""

    def basis(_: None) -> object:
        return (
            [[*map(one.basis, range(len(one.poses)))] for one in (old, new)],
            [(one.route.plane, one.route.focal_error is None) for one in (old, new)],
        )

    step = Step(
        "Aligning the passes", list[dict[int, Abreast]], basis, lambda _: [*align(new, old)]
    )
    onward, back = running.run_one(step, None, new.store)
    return Question("before", old, new, back), Question("after", new, old, onward)


@dataclass(frozen=True)
class Judged:
    followed: Followed
    looks: Looks
    own: Sighting
    place: Sighting
    """The best look: the thing in its own pass, and its place in the other."""
    evidence: Evidence
    seen: bool
    """Whether some look shows its place clearly."""
    logits: Array | None = None
    at_place: Array | None = None
    """SigLIP's, for the thing and for its place, if it had a closer look."""

    @cached_property
    def probability(self) -> float:
        return Score.load()(self.evidence) * self.seen

    @cached_property
    def thing(self) -> Thing:
        return naming.named(self.followed, self.logits)

    @property
    def in_both(self) -> bool:
        """Whether its place in the other pass shows a thing of its kind too."""
        if self.logits is None or self.at_place is None:
            return False
        kind = LABELS.index(self.thing.kind)
        return bool(self.at_place[kind] > max(self.logits[kind], self.at_place.max()) - SAME_KIND)


@dataclass(frozen=True, eq=False)
class Question:
    """What `other` says of the things of `own`."""

    side: Side
    own: PassMap
    other: PassMap
    abreast: Mapping[int, Abreast]
    _owners: LRUCache[range, dict[tuple[int, int], Thing]] = field(
        default_factory=lambda: LRUCache(4)
    )

    @property
    def threshold(self) -> float:
        return self.own.settings.alarm_threshold or Score.load().threshold

    @cached_property
    def _looking(self) -> Looking:
        def proven(frame: int, at: Abreast) -> bool:
            placed = self.own.route.placed[frame] and self.other.route.placed[at.frame]
            return at.support >= (PLACED_SUPPORT if placed else UNPLACED_SUPPORT)

        return Looking(
            self.own,
            self.other,
            {frame: at for frame, at in self.abreast.items() if proven(frame, at)},
        )

    @cached_property
    def statuses(self) -> list[str]:
        """For each frame: `compared`, or a key of REASONS."""
        here, there = on_one_plane(self.own.route, self.other.route)
        (placed,), alone = (
            np.nonzero(there.placed),
            "only_old" if self.side == "before" else "only_new",
        )
        tree = KDTree(there.points[placed])

        def status(frame: int) -> str:
            at = self.abreast.get(frame)
            if at and abs(at.along_m - self.other.along_m[at.frame]) < BESIDE_M:
                if frame in self._looking.abreast:
                    return (
                        COMPARED if self._looking.support(frame) >= OWN_SUPPORT else "cannot_tell"
                    )
                return "cannot_tell" if here.placed[frame] and there.placed[at.frame] else alone
            beside = placed[
                tree.query_ball_point(here.points[frame], BESIDE_M) if here.placed[frame] else []
            ]
            return (
                "opposite"
                if len(beside) and facing_apart(self.own, frame, self.other, beside).all()
                else alone
            )

        return [*map(status, range(len(here.frames)))]

    def judged(self, log: RunLog) -> Iterator[Judged]:
        """Each thing that the other pass came near."""
        for one, looks in self._looking.at_things():
            best = int(score.weights_of(looks).argmax())
            own = one.thing.sightings[looks["sighting"][best]]
            place = Sighting(int(looks["frame"][best]), as_box(looks["box"][best]))
            seen = bool(score.clarity(looks).max() >= CLEAR_FROM)
            judged = Judged(one, looks, own, place, score.first_look(one, looks), seen)
            if judged.probability >= CLOSER_FROM and not one.is_site:
                with log.noting(self.own.route.frames[own.frame].name):
                    judged = self._closer(judged)
            yield judged

    def _closer(self, first: Judged) -> Judged:
        """With a crop of the thing; and with one of its place, if that could make it a change."""
        logits = self.own.look_closer(first.own)
        judged = replace(first, evidence=score.closer_look(first.evidence, logits), logits=logits)
        if judged.probability < EXTENDS_FROM * self.threshold:
            return judged
        at_place = self.other.look_closer(first.place, PLACE_CONTEXT)
        evidence = score.closer_look(first.evidence, logits, at_place)
        return replace(judged, evidence=evidence, at_place=at_place)

    def answer(self, judged: Judged) -> Answer | None:
        """None if the other pass never faced the place."""
        if judged.looks["in_view"].max() < 0.5:
            return None
        if judged.probability >= self.threshold:
            status: Status = "altered" if judged.in_both else "empty"
            twin = self._twin(judged) if judged.in_both else None
            return Answer(status, round(judged.probability, 3), judged.place, twin)
        differs = Score.load().part("differs", judged.evidence)
        if judged.seen and differs < SAME_BELOW:
            return Answer("same", round(1 - differs, 3), judged.place, self._twin(judged))
        return Answer("not_seen", 1.0, judged.place)

    def candidate(self, judged: Judged, plane: Plane | None) -> Candidate:
        """Each pass's track is as likely to be wrong, so the thing is put halfway between them."""
        thing, own = judged.thing, self.own.route.plane
        footprint, frame = np.array(judged.followed.footprint), judged.own.frame
        if plane and own and thing.error_m:
            offset_m = self._offset_m(frame, plane)
            footprint = plane.metres(*np.transpose([*map(own.degrees, footprint)]))
            if offset_m is not None:
                footprint, thing = (
                    footprint + offset_m / 2,
                    self._moved(thing, frame, offset_m, plane),
                )
        return Candidate(
            self.side,
            thing,
            judged.probability,
            judged.in_both,
            judged.own,
            judged.place,
            footprint,
            judged.followed.width_m,
            None if thing.error_m else (self.side, self.own.run_of(frame).start),
            judged.followed.is_site,
        )

    def _offset_m(self, frame: int, plane: Plane) -> Array | None:
        """From where this pass has a place to where the other has it, if both have positions."""
        at, rotation = self.abreast[frame], self.own.poses[frame].rotation
        here, there = (
            plane.metres(*one.viewpoint(n)[:2])
            for one, n in ((self.own, frame), (self.other, at.frame))
        )
        ahead_m = at.way * (self.other.along_m[at.frame] - at.along_m)
        offset_m = (
            there
            - here
            - rotation.apply(np.array([at.right_m, 0, ahead_m]) @ self.own.axes(frame))[::2]
        )
        return None if np.isnan(offset_m).any() else offset_m

    def _moved(self, thing: Thing, frame: int, offset_m: Array, plane: Plane) -> Thing:
        # Two tracks halve the variance of one, unless they show by their gap that it is larger.
        camera_m = RADIUS_95 * (self.own.poses[frame].error_m or 0)
        variance = (
            (thing.error_m or 0) ** 2
            - camera_m**2
            + max(camera_m**2 / 2, float(offset_m @ offset_m) / 2)
        )
        line = tuple(map(plane.degrees, plane.metres(*np.transpose(thing.line)) + offset_m / 2))
        return replace(thing, line=line, error_m=round(float(np.sqrt(max(variance, 1))), 1))

    def _twin(self, judged: Judged) -> str | None:
        """The id of the other pass's thing whose boxes most of the looks found at the place."""
        votes, looks = Counter[Thing | None](), judged.looks
        for frame, number, weight in zip(
            looks["frame"], looks["twin_number"], score.weights_of(looks), strict=True
        ):
            parts = [part for part in self.other.parts if part.start - PART <= frame < part.stop]
            owners = (self._owners_in(part).get((int(frame), int(number))) for part in parts)
            votes[next(filter(None, owners), None)] += weight
        twin = votes.most_common(1)[0][0]
        return twin.id if twin and not self._stand_apart(judged, twin) else None

    def _stand_apart(self, judged: Judged, twin: Thing) -> bool:
        """Whether one is only behind the other, once the gap between the tracks is taken out."""
        thing, plane = judged.thing, self.own.route.plane
        if not (plane and thing.error_m and twin.error_m):
            return False
        if (offset_m := self._offset_m(judged.own.frame, plane)) is None:
            return False
        own, theirs = (plane.metres(*np.transpose(one.line)) for one in (thing, twin))
        reach_m = min(np.hypot(thing.error_m, twin.error_m), FURTHEST_TWIN_M)
        return bool(cdist(own + offset_m, theirs).min() > reach_m)

    @cachedmethod(lambda self: self._owners)
    def _owners_in(self, part: range) -> dict[tuple[int, int], Thing]:
        """Each listed thing, by the frame and number of each of its boxes."""
        listed = {thing.id for thing in self.other.listed(part)}
        return {
            (sighting.frame, number): one.thing
            for one in self.other.followed(part)
            if one.thing.id in listed
            for sighting, number in zip(one.thing.sightings, one.numbers, strict=True)
        }
