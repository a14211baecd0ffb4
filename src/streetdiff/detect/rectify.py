"""The virtual views through which a pair is compared, and the way back to its photographs.

What the user asks to leave out, such as a bonnet or a timestamp, is seen through the same views.
"""

import io
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from streetdiff.detect.detection import NOT_IN_VIEW_ID, Detection, Ignored, Side, encode_map
from streetdiff.detect.masks import enlarged
from streetdiff.engine.stage import Stage, content_key
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import InMemory, PhotoFile, Picture
from streetdiff.imagery.pixels import Mask, Rgb, size_of
from streetdiff.imagery.rendering import (
    VirtualView,
    box_on_source,
    can_share_views,
    mask_on_source,
    share_outside,
    shared_views,
)
from streetdiff.panel.pairs import Pair

NEGLIGIBLE_TRIM = 0.02
"""A view that trims less than this share from both photographs is what they show already."""


class Decoded:
    """A picture that is decoded at most once, for as long as this object lives."""

    def __init__(self, source: Picture) -> None:
        self.source = source
        self._pixels: Rgb | None = None

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def digest(self) -> str:
        return self.source.digest

    def load(self) -> Rgb:
        # Before Python 3.12 a cached_property would let only one thread decode at a time.
        if self._pixels is None:
            self._pixels = self.source.load()
        return self._pixels


@dataclass(frozen=True)
class Framing:
    before: Camera | None
    after: Camera | None
    """The photographs' cameras, turned to each other where they share views. Headings are from
    true north only if neither camera's is None."""
    views: tuple[Camera, ...] = ()
    """Empty if the photographs are compared as they are."""
    obstacle: str | None = None
    """Why they cannot be compared at all."""

    @property
    def all_round(self) -> bool:
        """Whether it is of two panoramas, whose results stay on their views."""
        return bool(self.views) and all(
            camera and camera.is_panorama for camera in (self.before, self.after)
        )

    def shown(self, before: Picture, after: Picture) -> Iterator[tuple[Picture, Picture]]:
        """The two pictures that a detector or a VLM gets, for each view."""
        if not (self.views and self.before and self.after):
            yield before, after
            return
        for view in self.views:
            yield VirtualView(before, self.before, view), VirtualView(after, self.after, view)

    def reproject(self, detection: Detection) -> Detection:
        """A detection on the only view, as it lies on the photographs."""
        before, after = self.before, self.after
        if self.all_round or not (self.views and before and after):
            return detection
        (view,) = self.views
        ids = mask_on_source(detection.ids("after"), view, after, fill=NOT_IN_VIEW_ID)
        ids_before = mask_on_source(detection.ids("before"), view, before, fill=NOT_IN_VIEW_ID)
        objects = (
            replace(
                found,
                bbox=box_on_source(found.bbox, view, after),
                bbox_before=box_on_source(found.bbox_before, view, before),
            )
            for found in detection.objects
        )
        return replace(
            detection,
            objects=tuple(objects),
            object_map=encode_map(ids),
            object_map_before=encode_map(ids_before),
            common_view=detection.common_view * (1 - share_outside(view, after)),
            before_to_after=_affine_between(before, after, view, detection.before_to_after),
        )


class FramePairs(Stage[Pair, Framing]):
    title = "Lining up pairs"
    value_type = Framing

    def key(self, item: Pair) -> str:
        asked = [item.view] if item.view else []
        return content_key("framing", item.before.key, item.after.key, *asked)

    def __call__(self, item: Pair) -> Framing:
        before, after = item.before.camera(), item.after.camera()
        if item.view:
            return Framing(before, after, (item.view,))
        flat = not any(camera and camera.is_panorama for camera in (before, after))
        same_file = item.before.picture.digest == item.after.picture.digest
        if not can_share_views(before, after) or (flat and same_file):
            return Framing(before, after)
        shared = shared_views(item.before.picture.load(), before, item.after.picture.load(), after)
        if not (shared.views and shared.before and shared.after):
            # Compasses are often wrong, so flat photographs are left for the detector to judge.
            missed = "No view that both photographs show was found in the panorama."
            return Framing(before, after, obstacle=None if flat else missed)
        trim = max(share_outside(shared.views[0], side) for side in (shared.before, shared.after))
        if flat and trim < NEGLIGIBLE_TRIM:
            return Framing(before, after)
        return Framing(shared.before, shared.after, shared.views)


def _affine_between(
    before: Camera, after: Camera, view: Camera, within_view: tuple[float, ...] | None
) -> tuple[float, ...] | None:
    """The affine map between two flat photographs that comes nearest to one within their view."""
    if within_view is None or before.is_panorama or after.is_panorama:
        return None
    grid = np.meshgrid(*(np.linspace(0.1 * side, 0.9 * side, 9) for side in view.size))
    start = np.vstack([*map(np.ravel, grid), np.ones(grid[0].size)])
    end = np.reshape(within_view, (2, 3)) @ start
    source = before.project(view.rays(start[0], start[1]))[:2]
    target = after.project(view.rays(end[0], end[1]))[:2]
    fitted = np.linalg.lstsq(np.column_stack([*source, start[2]]), np.column_stack(target))[0]
    return tuple(fitted.T.ravel().tolist())


Size = tuple[int, int]


def other(side: Side) -> Side:
    return "after" if side == "before" else "before"


def size_on(detection: Detection, side: Side) -> Size:
    """Of the picture on that side, without decoding its map."""
    png = detection.object_map if side == "after" else detection.object_map_before
    return Image.open(io.BytesIO(png)).size


def warp_mask(mask: Mask, side: Side, size: Size, detection: Detection, framing: Framing) -> Mask:
    """`mask` lies on the picture that `detection` has on `side`, at any scale.

    The result lies on the other picture, at `size`. Parallax is ignored.
    """
    layer = mask.astype(np.uint8)
    if detection.before_to_after:
        affine = np.vstack([np.reshape(detection.before_to_after, (2, 3)), (0, 0, 1)])
        onward = affine if side == "before" else np.linalg.pinv(affine)
        up = _scaling(size_of(mask), size_on(detection, side))
        down = _scaling(size_on(detection, other(side)), size)
        moved = cv2.warpAffine(layer, (down @ onward @ up)[:2], size, flags=cv2.INTER_NEAREST)
    elif framing.views and framing.before and framing.after and not framing.all_round:
        source, target = getattr(framing, side), getattr(framing, other(side))
        moved = mask_on_source(layer, source, replace(target, size=size), fill=0)
    else:
        moved = cv2.resize(layer, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return np.asarray(moved > 0)


def _scaling(source: Size, target: Size) -> np.ndarray:
    return np.diag([*np.divide(target, source), 1])


@dataclass(frozen=True)
class FramedPair:
    pair: Pair
    framing: Framing
    captions: tuple[str, ...] = ()
    """One for each view, for a detector that reads them."""

    @property
    def placed(self) -> bool:
        """Whether positions and headings are evidence that what is shown is of one place."""
        return self.pair.stood_together and (bool(self.framing.views) or not self.pair.faced_apart)

    def shown(self) -> Iterator[tuple[Picture, Picture]]:
        """As `Framing.shown`, decoding each photograph and rendering each view once."""
        photographs = Decoded(self.pair.before.picture), Decoded(self.pair.after.picture)
        for before, after in self.framing.shown(*photographs):
            yield Decoded(before), Decoded(after)


class ReadAhead:
    """Decodes the next pair's photographs in a thread, while this pair is being compared.

    Views are left to be rendered in their turn, since two more panoramas may not fit in memory.
    """

    def __init__(self, order: Sequence[FramedPair] = ()) -> None:
        self._next = {one.pair.id: then for one, then in pairwise(order) if not then.framing.views}
        self._order, self._places = order, {one.pair.id: n for n, one in enumerate(order)}
        self._begun: tuple[FramedPair, Future[list[tuple[Picture, Picture]]]] | None = None

    def shown(self, item: FramedPair) -> Iterable[tuple[Picture, Picture]]:
        """As `item.shown()`."""
        begun, self._begun = self._begun, None
        if following := self._next.pop(item.pair.id, None):
            self._begun = following, _READER.submit(_decoded, following)
        return begun[1].result() if begun and begun[0] is item else item.shown()

    def coming(self, item: FramedPair) -> Iterator[Picture]:
        """The pictures of this pair and of those after it, none of them decoded yet."""
        later = range(self._places.get(item.pair.id, len(self._order)) + 1, len(self._order))
        for one in chain([item], (self._order[place] for place in later)):
            yield from chain.from_iterable(one.shown())


_READER = ThreadPoolExecutor(1)


def _decoded(item: FramedPair) -> list[tuple[Picture, Picture]]:
    ((before, after),) = item.shown()
    before.load(), after.load()
    return [(before, after)]


MOST_IGNORED = 0.6
"""Of the frame. More than this is a mask made the other way round, white on what to keep."""


def read_ignore_mask(path: Path) -> Mask:
    try:
        brightness = PhotoFile(path).load().max(axis=2)
    except ItemError as error:
        raise InputError(f"--ignore: {error}") from None
    mask: Mask = brightness > brightness.max() / 2
    if not 0 < mask.mean() <= MOST_IGNORED:
        raise InputError(
            f"--ignore {path} would leave out {mask.mean():.0%} of each photograph. Make it white "
            "on what to leave out, and black on the street."
        )
    return mask


def ignored_in(mask: Mask, framing: Framing, before: Picture, after: Picture) -> Iterator[Ignored]:
    """The mask stretched over both photographs, and seen through each of the framing's views."""
    white = mask * np.uint8(255)
    stretched = (enlarged(white, size_of(picture.load())) for picture in (before, after))
    for old, new in framing.shown(*(InMemory(np.dstack([one] * 3)) for one in stretched)):
        yield {"before": old.load()[..., 0] > 127, "after": new.load()[..., 0] > 127}
