"""What static/viewer.js draws, in a report and on the review page: photographs and outlines.

Outlines are in pixels of the originals, scaled so that no side is above LONGEST_SIDE_PX.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias
from urllib.parse import quote

import numpy as np

from streetdiff.detect.detection import (
    NOT_IN_VIEW_ID,
    SIDES,
    Detection,
    Direction,
    MaskClass,
    Side,
)
from streetdiff.detect.masks import enlarged
from streetdiff.detect.rectify import Decoded, Size, size_on
from streetdiff.engine.files import as_json
from streetdiff.engine.stage import content_key
from streetdiff.engine.writer import Writer
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Mask, encode, shrink_to, size_of
from streetdiff.publishing.maps import Position
from streetdiff.publishing.overlays import COLOURS, LEGEND, polygons
from streetdiff.runs.blurring import Blurrer

LONGEST_SIDE_PX = 2048
SIDE_FILES = "figures/changes"
"""Beside a report: what it loads only when the reader asks."""
CLASSES = {int(one): {"name": LEGEND[one], "colour": COLOURS[one]} for one in sorted(LEGEND)}

Polygon: TypeAlias = Sequence[tuple[float, float]]
"""Its corners, in shares of a picture's width and height."""

_JPEG_QUALITY = 85


@dataclass(frozen=True)
class Region:
    """Pixels to be outlined in a colour of their own, such as those that a model missed."""

    name: str
    colour: str
    side: Side
    mask: Mask
    """At any scale."""


@dataclass(frozen=True)
class View:
    """Two photographs of one spot, outlined by a detection, or else by polygons or regions."""

    before: Picture
    after: Picture
    detection: Detection | None = None
    outlines: Mapping[Side, Sequence[Polygon]] = field(default_factory=dict)
    title: str = ""
    """Tells it from the other views of its change."""
    labels: tuple[str, str] = ("", "")
    """Such as the dates of the two photographs."""
    direction: Direction = "altered"
    """Of what is in `outlines`."""
    regions: Sequence[Region] = ()

    def picture(self, side: Side) -> Picture:
        return self.before if side == "before" else self.after

    def data(self, number: int = 0) -> dict[str, Any]:
        """All but the photographs. `number` is its place among the views. May raise ItemError."""
        about = {"title": self.title, "labels": dict(zip(SIDES, self.labels, strict=True))}
        if self.detection:
            return about | outlined(self.detection, number)
        sizes = {side: _shown(size_of(self.picture(side).load())) for side in SIDES}
        paths = {
            side: _rings(
                np.multiply(ring, sizes[side]).flat for ring in self.outlines.get(side, ())
            )
            for side in SIDES
        }
        found = {"key": (number, 1), "class": MaskClass.OBJECT, "direction": self.direction}
        objects = [found | {"paths": paths}] if self.outlines else []
        for index, region in enumerate(self.regions, start=2):
            mask = enlarged(region.mask.astype(np.uint8), sizes[region.side]) > 0
            own = {
                "key": (number, index),
                "look": {"name": region.name, "colour": region.colour},
                "paths": dict.fromkeys(SIDES, "") | {region.side: _path(mask)},
            }
            objects += [found | own] if mask.any() else []
        return about | {"sizes": sizes, "objects": objects}


@dataclass(frozen=True)
class Pictures:
    """Paths from the report's folder."""

    script: str
    """It holds the views. A page that is opened as a file may load a script, but not JSON."""
    photographs: tuple[str, ...]


@dataclass(frozen=True)
class Change:
    """What opens in a report's viewer."""

    id: str
    caption: str = ""
    pictures: Pictures | None = None
    links: Mapping[str, str] = field(default_factory=dict)
    """Paths from the report's folder, by the text to show."""
    position: Position | None = None
    originals: tuple[str, str] | None = None
    """In place of `pictures`: the paths of two photographs, to be shown as they are."""

    @property
    def data(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "caption": self.caption,
            "script": self.pictures and self.pictures.script,
            "links": [(text, quote(path)) for text, path in self.links.items()],
            "position": self.position and self.position.data,
            "originals": self.originals and list(map(quote, self.originals)),
        }


def write_views(files: Writer, views: Iterable[View], blur: Blurrer) -> Pictures:
    """Copy the photographs beside the report, unless they are there.

    May raise ItemError.
    """
    data = []
    photographs: list[str] = []
    for number, view in enumerate(views):
        view = replace(view, before=Decoded(view.before), after=Decoded(view.after))
        sources = {side: write_copy(files, view.picture(side), blur) for side in SIDES}
        data.append(view.data(number) | {"sources": sources})
        photographs += sources.values()
    return Pictures(write_script(files, as_json(data)), tuple(photographs))


def write_script(files: Writer, json: str) -> str:
    """Write data for `load` in static/report.js, and return its path from the report."""
    name = f"{SIDE_FILES}/{content_key(json)[:24]}.js"
    files.write(files.root / name, f"document.currentScript.data = {json};\n")
    return name


def jpeg(picture: Picture) -> bytes:
    """Just as it is, which suits the review page. A report takes `write_copy`."""
    return encode(shrink_to(picture.load(), LONGEST_SIDE_PX), "JPEG", quality=_JPEG_QUALITY)


def shown_sizes(detection: Detection) -> dict[Side, Size]:
    return {side: _shown(size_on(detection, side)) for side in SIDES}


def outlined(detection: Detection, number: int) -> dict[str, Any]:
    """The geometry of a detection that is view `number` of its pair."""
    sizes = shown_sizes(detection)
    ids = {side: enlarged(detection.ids(side), sizes[side]) for side in SIDES}
    objects = [
        {
            "key": (number, found.id),
            "class": found.mask_class,
            "label": found.label,
            "kind": found.kind,
            "direction": found.direction,
            "confidence": found.confidence,
            "paths": {side: _path(ids[side] == found.id) for side in SIDES},
        }
        for found in detection.objects
    ]
    compared = not detection.obstacle
    return {
        "sizes": sizes,
        "objects": objects,
        "alignment": _alignment(detection) if compared else None,
        "unseen": {side: _path(ids[side] == NOT_IN_VIEW_ID) if compared else "" for side in SIDES},
    }


def write_copy(files: Writer, picture: Picture, blur: Blurrer) -> str:
    """A copy that any browser shows, by its path from the report. May raise ItemError."""
    picture = blur(picture)
    name = f"{SIDE_FILES}/{content_key(picture.digest)[:24]}.jpg"
    if not files.owns(files.root / name):
        files.write(files.root / name, jpeg(picture))
    return name


def _scale(size: Size) -> float:
    return min(1, LONGEST_SIDE_PX / max(size))


def _shown(size: Size) -> Size:
    return max(1, round(size[0] * _scale(size))), max(1, round(size[1] * _scale(size)))


def _alignment(detection: Detection) -> list[float] | None:
    """The before picture's SVG matrix."""
    if detection.before_to_after is None:
        return None
    before, after = (_scale(size_on(detection, side)) for side in SIDES)
    affine = np.reshape(detection.before_to_after, (2, 3)) * after / (before, before, 1)
    return [float(value) for value in affine.T.flat]


def _path(mask: Mask) -> str:
    return _rings(polygons(mask, holes=True, tolerance_px=0.8))


def _rings(rings: Iterable[Iterable[float]]) -> str:
    return "".join("M" + " ".join(f"{value:.1f}" for value in ring) + "Z" for ring in rings)
