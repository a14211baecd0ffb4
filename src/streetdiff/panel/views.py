"""The fixed virtual cameras of each standpoint, through which all its visits are scored."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
import pandas as pd
from scipy.spatial.transform import Rotation, Slerp

from streetdiff.engine import running
from streetdiff.engine.stage import Done, Stage, content_key
from streetdiff.engine.store import Store
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.keypoints import Keypoints
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.imagery.rendering import (
    VirtualView,
    as_stated,
    common_view,
    keypoints,
    oriented,
    share_outside,
)
from streetdiff.panel.frames import photo_files
from streetdiff.panel.standpoints import PANORAMA

SIDE_PX = 640
PANORAMA_HFOV_DEG = 90
"""With SIDE_PX, the camera that Street View's API renders and the reliability study scored."""
MAX_OUTSIDE = 0.01


@dataclass(frozen=True)
class View:
    """What a study stores, so that later visits are scored through the same camera."""

    standpoint: str
    id: str
    camera: Camera | None
    """None where no lens is known, and whole photographs are scored."""
    founder: str
    """The key of its first frame, by which it is recognised if its standpoint is renamed."""
    reference: str | None
    """The key of the frame to which the others are turned."""


@dataclass(frozen=True)
class Sighting:
    """One frame in one view."""

    row: int
    view: str
    picture: Picture | None
    """None if the photograph does not cover the view."""


@dataclass(frozen=True)
class _Frame:
    row: int
    picture: PhotoFile
    camera: Camera | None

    @property
    def key(self) -> str:
        return content_key(self.picture.digest, self.camera)


@dataclass(frozen=True)
class _Group:
    """The frames of one direction at one standpoint, oldest first, then its panoramas."""

    standpoint: str
    name: str
    frames: list[_Frame]
    stored: list[View]

    @property
    def reference(self) -> _Frame | None:
        known = [frame for frame in self.frames if frame.camera]
        kept = {view.reference for view in self.stored}
        if kept == {None}:
            return None
        return min(known, key=lambda frame: frame.key not in kept, default=None)


@dataclass(frozen=True)
class _Turned:
    camera: Camera | None


_Against: TypeAlias = tuple[_Frame, _Frame]


class _Orient(Stage[_Against, _Turned]):
    title = "Lining up visits"
    value_type = _Turned

    def __init__(self) -> None:
        self._last_reference: tuple[str, Keypoints] | None = None

    def key(self, item: _Against) -> str:
        return content_key("orient", *(frame.key for frame in item))

    def __call__(self, item: _Against) -> _Turned:
        frame, reference = item
        assert reference.camera
        if self._last_reference is None or self._last_reference[0] != reference.key:
            points = keypoints(reference.picture.load(), reference.camera)
            self._last_reference = reference.key, points
        points = keypoints(frame.picture.load(), frame.camera)
        seen = oriented(points, frame.camera, self._last_reference[1], reference.camera)
        return _Turned(seen or as_stated(frame.camera, reference.camera))


def fix_views(
    frames: pd.DataFrame, stored: Sequence[View], headings_deg: Sequence[float], store: Store
) -> tuple[list[View], list[Sighting]]:
    """Every view, the `stored` ones unchanged, and each frame's picture in each of its views."""
    groups = list(_groups(frames, stored))
    against = [
        (frame, reference)
        for group in groups
        if (reference := group.reference)
        for frame in group.frames
        if not _already_aligned(frame, reference)
    ]
    turned = {
        (outcome.item[0].row, outcome.item[1].row): outcome.value.camera
        for outcome in running.run(_Orient(), against, store)
        if isinstance(outcome, Done)
    }
    views, sightings = list(stored), []
    for group in groups:
        reference_row = reference.row if (reference := group.reference) else -1
        settled = [
            replace(frame, camera=turned.get((frame.row, reference_row), frame.camera))
            for frame in group.frames
        ]
        for view in _views_of(group, settled, headings_deg):
            if view not in group.stored:
                views.append(view)
            for frame, original in zip(settled, group.frames, strict=True):
                whole = not (original.camera and original.camera.is_panorama)
                sightings.append(Sighting(frame.row, view.id, _picture(frame, view.camera, whole)))
    return views, sightings


def _groups(frames: pd.DataFrame, stored: Sequence[View]) -> Iterator[_Group]:
    founded = defaultdict(list)
    for view in stored:
        founded[view.founder].append(view)
    rows = frames[frames["view"].notna()].sort_values(["standpoint", "date", "path"])
    standpoints = set(rows["standpoint"])
    pictures = dict(zip(rows.index, photo_files(rows), strict=True))
    for standpoint, visits in rows.groupby("standpoint"):
        by_view = defaultdict(list)
        for row in visits.itertuples():
            camera = row.camera if isinstance(row.camera, Camera) else None
            by_view[row.view].append(_Frame(row.Index, pictures[row.Index], camera))
        panoramas = by_view.get(PANORAMA, [])
        for name, own in by_view.items():
            if name == PANORAMA and len(own) == 1 and len(by_view) > 1:
                continue  # Its fixed headings would have nothing to be compared with.
            kept = [
                view
                for frame in own
                for view in founded.get(frame.key, [])
                if view.standpoint == standpoint or view.standpoint not in standpoints
            ]
            yield _Group(standpoint, name, own if name == PANORAMA else own + panoramas, kept)


def _already_aligned(frame: _Frame, reference: _Frame) -> bool:
    """A provider that renders on request returns the very same camera at every visit."""
    camera = frame.camera
    requested = camera and not camera.is_panorama and camera.heading_deg is not None
    return frame is reference or bool(requested and camera == reference.camera)


def _views_of(group: _Group, settled: list[_Frame], headings_deg: Sequence[float]) -> list[View]:
    cameras = [frame.camera for frame in settled if frame.camera]
    reference = group.reference

    def new(name: str, camera: Camera | None) -> View:
        anchor = reference.key if reference and camera else None
        return View(group.standpoint, name, camera, group.frames[0].key, anchor)

    if group.name != PANORAMA:
        flat = [camera for camera in cameras if not camera.is_panorama]
        if group.stored or not flat:
            return group.stored[:1] or [new(group.name, None)]
        shared = common_view(cameras, longest_side=SIDE_PX)
        return [new(group.name, shared or common_view(flat[:1], longest_side=SIDE_PX))]
    views = {view.id: view for view in group.stored}
    names = {f"panorama_{heading % 360:g}": heading for heading in headings_deg}
    for name in names.keys() - views.keys():
        window = Camera.pinhole((SIDE_PX, SIDE_PX), PANORAMA_HFOV_DEG, names[name])
        if all(share_outside(camera, window) == 0 for camera in cameras):
            views[name] = new(name, window)
        elif narrower := common_view(cameras, longest_side=SIDE_PX, within=window):
            views[name] = new(name, narrower)
    return [views[name] for name in names if name in views]


def _picture(frame: _Frame, view: Camera | None, may_be_whole: bool) -> Picture | None:
    """The frame in `view`. A later visit that misses it gets the nearest view that it covers."""
    if view is None or frame.camera is None:
        return frame.picture if may_be_whole else None
    if share_outside(frame.camera, view) < MAX_OUTSIDE:
        return VirtualView(frame.picture, frame.camera, view)
    if not frame.camera.is_panorama:
        towards_axis = Slerp([0, 1], Rotation.concatenate([view.rotation, frame.camera.rotation]))
        for share in np.linspace(0.05, 1, 20):
            nudged = view.turned_to(towards_axis(share))
            if share_outside(frame.camera, nudged) < MAX_OUTSIDE:
                return VirtualView(frame.picture, frame.camera, nudged)
    return None
