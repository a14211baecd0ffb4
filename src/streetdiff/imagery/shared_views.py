"""The virtual cameras through which the two photographs of a pair are compared."""

from dataclasses import dataclass, replace

from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.framing import common_view
from streetdiff.imagery.orientation import keypoints, oriented
from streetdiff.imagery.pixels import Rgb

RING = tuple(Camera.pinhole((1000, 700), 100, heading) for heading in (0, 90, 180, 270))
"""All the way round, with 10° of overlap so that parallax leaves no gap. It spans 40° above and
below the horizon, which leaves out the mast or logo at the nadir."""


@dataclass(frozen=True)
class SharedViews:
    before: Camera | None
    after: Camera | None
    """The cameras to render from, with their orientations settled."""
    views: tuple[Camera, ...]
    """Empty if the photographs have no common view."""
    refined: bool
    """Whether the images gave the orientation. Otherwise it rests on the stated headings."""


def can_share_views(before: Camera | None, after: Camera | None) -> bool:
    """Both lenses are known, or one is a panorama, against which the other can be measured."""
    known = [camera for camera in (before, after) if camera]
    return len(known) == 2 or any(camera.is_panorama for camera in known)


def shared_views(
    before: Rgb,
    before_camera: Camera | None,
    after: Rgb,
    after_camera: Camera | None,
    *,
    longest_side: int = 1024,
) -> SharedViews:
    """One view if either photograph is flat, and a ring of them for two panoramas."""
    sides = [(before, before_camera), (after, after_camera)]
    swapped = anchorage(before_camera) > anchorage(after_camera)
    (pixels, stated), (reference_pixels, reference) = sides[::-1] if swapped else sides
    if reference is None:
        return SharedViews(None, None, (), refined=False)
    seen = oriented(
        keypoints(pixels, stated), stated, keypoints(reference_pixels, reference), reference
    )
    turned = seen or as_stated(stated, reference)
    views: list[Camera | None] = []
    if turned:
        windows = RING if turned.is_panorama else [None]
        pair = [turned, reference]
        views = [common_view(pair, longest_side=longest_side, within=each) for each in windows]
    first, second = (reference, turned) if swapped else (turned, reference)
    return SharedViews(first, second, tuple(filter(None, views)), refined=seen is not None)


def anchorage(camera: Camera | None) -> tuple[bool, bool, bool]:
    """Higher for the better camera to hold still while others are turned to it."""
    if camera is None:
        return False, False, False
    return True, camera.is_panorama, camera.heading_deg is not None


def as_stated(camera: Camera | None, reference: Camera) -> Camera | None:
    """The orientation to assume where the images give none, if there is a reasonable one."""
    if camera is None or None not in (camera.heading_deg, reference.heading_deg):
        return camera
    if camera.is_panorama != reference.is_panorama:
        return None
    return replace(camera, heading_deg=reference.heading_deg)
