"""The map of one pass: its cameras' poses, each frame's depth, and the things that it saw.

All of it is keyed by that pass's content alone, so a later drive costs only its own work. Only the
poses are held in memory. The rest is read from the store as it is needed.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import Generic

import numpy as np
from cachetools import LRUCache, cachedmethod
from scipy.spatial.transform import Rotation

from streetdiff.detect.settings import DetectorSettings
from streetdiff.drives.passes import Frame, Pass, on_one_plane
from streetdiff.drives.tracks import Array, distances_along
from streetdiff.engine import running
from streetdiff.engine.progress import track
from streetdiff.engine.stage import Item, Stage, Value, content_key
from streetdiff.engine.store import Store
from streetdiff.imagery.cameras import Camera
from streetdiff.places.routes import depth, naming, poses, things
from streetdiff.places.routes.features import Describe, Features, unit
from streetdiff.places.routes.findings import Answer, Box, Sighting, Spot, Thing
from streetdiff.places.routes.matches import View
from streetdiff.places.routes.poses import Pose
from streetdiff.places.routes.spots import answers_at
from streetdiff.places.routes.things import Followed, Posed
from streetdiff.results import RunLog

VERSION = 5
"""Raise it with any change to what the steps here or in `looks` store."""
BASELINE_M = 5.0
"""A frame's depth comes from its neighbours, and from those within this distance."""
PART, LOOK_BACK = 96, 20
"""In frames: how many have their things stored together, and how far back those are followed."""
REMEMBERED_FRAMES = 24


class Step(Stage[Item, Value], Generic[Item, Value]):
    """A stage of two functions. It reads other results from the store, and so runs here."""

    portable = False

    def __init__(
        self,
        title: str,
        value_type: type[Value],
        basis: Callable[[Item], object],
        work: Callable[[Item], Value],
    ) -> None:
        self.title, self.value_type, self._basis, self._work = title, value_type, basis, work

    def key(self, item: Item) -> str:
        return content_key(VERSION, self.title, self._basis(item))

    def __call__(self, item: Item) -> Value:
        return self._work(item)


def map_pass(route: Pass, settings: DetectorSettings, store: Store, log: RunLog) -> "PassMap":
    """Locate a pass's cameras and things. An unreadable frame is noted, and shows nothing."""
    (route,) = on_one_plane(route)
    describe = Describe(settings, route.ignore)
    keys = {
        done.item.picture.digest: done.key
        for done in log.kept(running.run(describe, route.frames, store))
    }
    found = PassMap(route, settings, store, [keys.get(one.picture.digest) for one in route.frames])
    for _ in running.run(found.following, found.parts, store):
        pass
    return found


@dataclass(frozen=True, eq=False)
class PassMap:
    route: Pass
    settings: DetectorSettings
    store: Store
    keys: Sequence[str | None]
    """Of each frame's features. None for one that could not be read."""
    _views: LRUCache[int, View] = field(default_factory=lambda: LRUCache(REMEMBERED_FRAMES))
    _posed: LRUCache[int, Posed] = field(default_factory=lambda: LRUCache(REMEMBERED_FRAMES))
    _bases: dict[int, str] = field(default_factory=dict)

    def things(self) -> Iterator[Thing]:
        """Those that are worth listing, in the order of the route."""
        return (thing for part in self.parts for thing in self.listed(part))

    def viewpoint(self, frame: int) -> tuple[float, float, float]:
        """Its latitude, longitude and heading. NaN if it has no position."""
        pose = self.poses[frame]
        if self.route.plane is None or pose.error_m is None:
            return np.nan, np.nan, np.nan
        return *self.route.plane.degrees(pose.point), self.camera(frame).heading_deg or 0.0

    def look_at(self, spots: Sequence[Spot]) -> list[Answer]:
        """What the pass shows at each spot. Several spots may name one thing."""
        return answers_at(spots, self.route, self.poses, self.posed, self.things())

    def camera(self, frame: int) -> Camera:
        """Turned as the adjustment found it."""
        return self.route.frames[frame].camera.turned_to(self.poses[frame].rotation)

    @cached_property
    def runs(self) -> list[range]:
        return poses.unbroken(self.route)

    def run_of(self, frame: int) -> range:
        return self.runs[bisect_right(self.runs, frame, key=lambda run: run.start) - 1]

    @cached_property
    def poses(self) -> list[Pose]:
        route = self.route

        def basis(window: range) -> object:
            frames = [
                (self.keys[n], route.frames[n].camera, route.frames[n].from_fix_m) for n in window
            ]
            track = route.points[window], np.diff(route.along_m[window]), route.headings_deg[window]
            return frames, [one.round(2) for one in track]

        def work(window: range) -> list[Pose]:
            return poses.locate(route, window, [*map(self.view, window)])

        step = Step("Locating the cameras", list[Pose], basis, work)
        found: dict[int, list[Pose]] = {run.start: [] for run in self.runs}
        windows = [*chain(*map(poses.windows, self.runs))]
        for window in track(windows, step.title, len(windows)):
            start, own = self.run_of(window.start).start, running.run_one(step, window, self.store)
            found[start] = poses.extended(found[start], window.start - start, own)
        return [*chain(*found.values())]

    @cached_property
    def positions(self) -> Array:
        return np.array([pose.position for pose in self.poses])

    @cached_property
    def along_m(self) -> Array:
        return distances_along(self.positions[:, ::2], self.route.spacing_m)

    @cached_property
    def headings_deg(self) -> Array:
        """NaN where a pose is not on the earth."""
        ahead = Rotation.from_quat([pose.quaternion for pose in self.poses]).apply([0, 0, 1])
        known = [pose.error_m is not None for pose in self.poses]
        return np.where(known, np.degrees(np.arctan2(ahead[:, 0], ahead[:, 2])) % 360, np.nan)

    def axes(self, frame: int) -> Array:
        """Rows in the camera's own axes: to the right of the road, down into it, and along it."""
        run, rotation = self.run_of(frame), self.poses[frame].rotation
        reach = np.searchsorted(
            self.along_m, self.along_m[frame] + np.array([-BASELINE_M, BASELINE_M])
        )
        behind, ahead = np.clip(reach - (1, 0), run.start, run.stop - 1)
        # A camera that stands still is taken to look along the road.
        along = unit(self.positions[ahead] - self.positions[behind] + rotation.apply([0, 0, 0.01]))
        right = unit(np.cross([0, 1, 0], along))
        return np.asarray(rotation.inv().apply([right, np.cross(along, right), along]))

    @cachedmethod(lambda self: self._views)
    def view(self, frame: int) -> View:
        if self.keys[frame] is None:
            return View.of(Features.blank(), self.route.frames[frame].camera)
        packed = running.run_one(self._describe, self.route.frames[frame], self.store)
        return View.of(Features.unpacked(packed), self.route.frames[frame].camera)

    @cachedmethod(lambda self: self._posed)
    def posed(self, frame: int) -> Posed:
        found = depth.Depth.unpacked(running.run_one(self._sweeping, frame, self.store))
        return Posed(
            frame,
            self.route.frames[frame].picture.digest,
            self.view(frame),
            self.poses[frame],
            found,
        )

    @cachedmethod(lambda self: self._bases)
    def basis(self, frame: int) -> str:
        """A key of all that `posed` depends on."""
        return self._sweeping.key(frame)

    @cached_property
    def parts(self) -> list[range]:
        return [
            run[start : start + PART] for run in self.runs for start in range(0, len(run), PART)
        ]

    def followed(self, part: range) -> list[Followed]:
        """The things that were last sighted in one of `parts`."""
        return running.run_one(self.following, part, self.store)

    def listed(self, part: range) -> list[Thing]:
        """Those of `followed` that are worth listing."""
        return running.run_one(self._listing, part, self.store)

    def look_closer(self, one: Sighting, context: float = naming.CONTEXT) -> Array:
        """SigLIP's logits over LABELS, for a crop with that margin. May raise ItemError."""
        crop = self.route.frames[one.frame], one.box, context
        return np.array(running.run_one(self._looking_closer, crop, self.store))

    @cached_property
    def _looking_closer(self) -> Step[tuple[Frame, Box, float], list[float]]:
        model = naming.fingerprint()
        return Step(
            "Looking closer",
            list[float],
            lambda crop: (model, crop[0].picture.digest, *crop[1:]),
            lambda crop: naming.crop_logits(*crop, self.settings.device),
        )

    @cached_property
    def _listing(self) -> Step[range, list[Thing]]:
        model = naming.fingerprint()
        return Step(
            "Naming things",
            list[Thing],
            lambda part: (self.following.key(part), model),
            lambda part: naming.listed(self.followed(part), self.look_closer),
        )

    @cached_property
    def following(self) -> Step[range, list[Followed]]:
        def around(part: range) -> range:
            run = self.run_of(part.start)
            return range(
                max(part.start - LOOK_BACK, run.start),
                min(part.stop + things.LONGEST_GAP, run.stop),
            )

        def lens_known(part: range) -> bool:
            return all(self.route.frames[n].lens_known for n in part)

        def basis(part: range) -> object:
            frames = [*map(self.basis, around(part))]
            return part.start, part.stop, self.route.plane, lens_known(part), frames

        def work(part: range) -> list[Followed]:
            tracks = things.follow(map(self.posed, around(part)))
            return [
                things.placed(one, self.route.plane, lens_known(part))
                for one in tracks
                if one[-1][0].index in part
            ]

        return Step("Placing things", list[Followed], basis, work)

    @cached_property
    def _describe(self) -> Describe:
        return Describe(self.settings, self.route.ignore)

    @cached_property
    def _sweeping(self) -> Step[int, bytes]:
        def neighbours(frame: int) -> list[int]:
            apart_m = np.abs(self.along_m[max(frame - 2, 0) : frame + 3] - self.along_m[frame])
            near = enumerate(apart_m, start=max(frame - 2, 0))
            chosen = [n for n, metres in near if abs(n - frame) == 1 or 0 < metres < 2 * BASELINE_M]
            return [n for n in chosen if n in self.run_of(frame)]

        def basis(frame: int) -> object:
            frames = [
                (self.keys[n], self.route.frames[n].camera, self.poses[n])
                for n in (frame, *neighbours(frame))
            ]
            return frames, self.axes(frame)

        def work(frame: int) -> bytes:
            own = self.poses[frame]
            others = [(self.view(n), own.motion_to(self.poses[n])) for n in neighbours(frame)]
            return depth.sweep(self.view(frame), others, self.axes(frame)[1], own.height_m).packed()

        return Step("Measuring depth", bytes, basis, work)
