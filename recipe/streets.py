"""The open photographs, a map of each one's surfaces, and the objects cut out of them."""

import csv
import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from streetdiff.detect.detection import Surface
from streetdiff.detect.masks import on_grid
from streetdiff.engine.progress import track
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.pictures import load_rgb
from streetdiff.imagery.pixels import Floats, Mask, Rgb, resize, size_of
from streetdiff.imagery.rendering import render
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.sam2 import Sam2

SEEDS = Path(__file__).with_name("seeds.csv")
"""Model-labelled points, as x:y in thousandths of the photograph."""
SHORT_SIDE_PX = 480
SURVEY_PATCHES = 576
MIN_BRIGHTNESS = 40
"""Of 255. Some of the facades are black."""

POLYGON_SURFACES = {
    "facade": Surface.BUILT,
    "street": Surface.GROUND,
    "shop": Surface.BUILT,
    "vegetation": Surface.PLANT,
    "car": Surface.MOVER,
}
"""The facades' polygons that say what a surface is, from back to front."""


@dataclass(frozen=True)
class Photograph:
    name: str
    """Its path under the data folder and, for a view of a panorama, `@` and the heading."""
    pixels: Rgb
    polygons: dict[str, list[NDArray[np.int32]]] = field(default_factory=dict)

    @property
    def collection(self) -> str:
        return self.name.partition("/")[0]

    @property
    def exposure(self) -> str:
        """What the crops of one photograph, or the views of one panorama, have in common."""
        if self.collection == "panoramax_views":
            return self.name.rpartition("/")[0]
        return Path(self.name).name.partition("_scaled")[0].partition("@")[0]

    def mask_of(self, *polygons: NDArray[np.int32]) -> Mask:
        mask = np.zeros(self.pixels.shape[:2], np.uint8)
        for polygon in polygons:
            cv2.fillPoly(mask, [polygon], (1,))
        return mask > 0


@dataclass(frozen=True)
class Street(Photograph):
    surfaces: NDArray[np.uint8] = field(kw_only=True)
    """A Surface for each pixel."""

    @property
    def horizon_row(self) -> int:
        """The first row in which ground is common."""
        rows = np.flatnonzero((self.surfaces == Surface.GROUND).mean(axis=1) > 0.15)
        return int(rows[0]) if len(rows) else len(self.surfaces) * 9 // 10


@dataclass(frozen=True)
class Cutout:
    pixels: Rgb
    mask: Mask
    surface: Surface


def load_photographs(data: Path) -> list[Photograph]:
    seeded = list(_read_seeds())
    flat = [name for name in seeded if not name.startswith("panoramas")]
    flat += sorted(str(path.relative_to(data)) for path in data.glob("panoramax_views/*/*.jpg"))
    photographs = [Photograph(name, _scaled(load_rgb(data / name))) for name in flat]
    return [*photographs, *_panorama_views(data), *_facades(data)]


def survey(photographs: list[Photograph], network: Dinov2) -> list[NDArray[np.float16]]:
    """Each photograph's coarse features, rows × columns × depths × width."""
    return [
        network.at_depths(on_grid(photograph.pixels, SURVEY_PATCHES)).half().numpy()
        for photograph in track(photographs, "Surveying photographs", len(photographs))
    ]


def map_surfaces(
    data: Path, photographs: list[Photograph], grids: list[NDArray[np.float16]], network: Dinov2
) -> list[Street]:
    """Spread the seed points and the facades' polygons over every pixel, with a linear probe."""
    rng = np.random.default_rng(0)
    surveyed = {photograph.name: grid for photograph, grid in zip(photographs, grids, strict=True)}
    samples, labels = [], []
    for name, seeds in _read_seeds().items():
        grid = surveyed.get(name)
        if grid is None:
            grid = network.at_depths(on_grid(load_rgb(data / name))).numpy()
        for x, y, surface in seeds:
            samples.append(grid[int(y * grid.shape[0]), int(x * grid.shape[1]), -2:].ravel())
            labels.append(surface)
    for photograph, grid in zip(photographs, grids, strict=True):
        drawn = _drawn_surfaces(photograph)
        for surface in set(POLYGON_SURFACES.values()):
            share = cv2.resize(
                np.asarray(drawn == surface, np.float32), size_of(grid), None, 0, 0, cv2.INTER_AREA
            )
            inside = grid[share > 0.99][:, -2:]
            for sample in rng.permutation(inside)[:2]:
                samples.append(sample.ravel())
                labels.append(surface)
    probe = LogisticRegression(C=0.005, max_iter=300).fit(np.asarray(samples, np.float32), labels)

    def street(photograph: Photograph, grid: NDArray[np.float16]) -> Street:
        probs = probe.predict_proba(
            np.asarray(grid[:, :, -2:], np.float32).reshape(-1, probe.n_features_in_)
        )
        probs = _along_edges(
            np.asarray(probs, np.float32).reshape(*grid.shape[:2], -1), photograph.pixels
        )
        surfaces = probs.argmax(axis=2).astype(np.uint8)
        surfaces[_drawn_surfaces(photograph) == Surface.MOVER] = Surface.MOVER
        return Street(photograph.name, photograph.pixels, photograph.polygons, surfaces=surfaces)

    return list(map(street, photographs, grids))


def cut_out(streets: list[Street], sam: Sam2) -> list[Cutout]:
    """Compact, cleanly outlined things of one surface each."""
    rng = np.random.default_rng(0)
    busy = [street for street in streets if street.collection in ("berlin", "streetscapes")]
    busy += [street for street in streets if street.collection == "panoramas"][::6]
    busy += [street for street in streets if street.collection == "panoramax_views"][::13]
    masks = [
        (street, mask, surface)
        for street in track(busy, "Cutting out objects", len(busy))
        for mask, surface in _segments(street, sam, rng)
    ]
    drawn = {
        "car": Surface.MOVER,
        "vegetation": Surface.PLANT,
        "fence": Surface.BUILT,
        "traffic-infrastructure": Surface.BUILT,
        "non-building-infrastructure": Surface.BUILT,
    }
    masks += [
        (street, street.mask_of(polygon), surface)
        for street in streets
        for category, surface in drawn.items()
        for polygon in street.polygons.get(category, [])[:2]
    ]
    cutouts = []
    for street, mask, surface in masks:
        left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
        box = np.s_[top : top + height, left : left + width]
        compact = mask.sum() > max(500, 0.4 * width * height) and 0.2 < width / height < 5
        if compact and (street.surfaces[mask] == surface).mean() > 0.7:
            cutouts.append(Cutout(street.pixels[box].copy(), mask[box].copy(), surface))
    return cutouts


def _segments(
    street: Street, sam: Sam2, rng: np.random.Generator
) -> Iterator[tuple[Mask, Surface]]:
    segmenter = sam.look_at(street.pixels)
    # Street furniture stands near the horizon; higher up, a point finds only walls.
    low = np.arange(len(street.surfaces))[:, None] > street.horizon_row - SHORT_SIDE_PX // 5
    for surface, prompts in {Surface.BUILT: 8, Surface.MOVER: 2, Surface.PLANT: 1}.items():
        inside = np.argwhere((street.surfaces == surface) & low)[:, ::-1]
        if len(inside) > 0.005 * street.surfaces.size:
            for readings in segmenter.at_points(rng.choice(inside, prompts).astype(np.float32)):
                yield max(readings, key=lambda segment: segment.quality).mask, surface


def _along_edges(probs: Floats, pixels: Rgb) -> Floats:
    """Patch probabilities at the photograph's size, by a guided filter (He et al., 2010)."""
    guide = np.asarray(pixels[..., 2:], np.float32) / 255
    probs = np.asarray(cv2.resize(probs, size_of(pixels)), np.float32)

    def mean(layers: NDArray[np.floating]) -> Floats:
        return np.asarray(cv2.blur(layers, (31, 31)).reshape(*pixels.shape[:2], -1), np.float32)

    slope = (mean(guide * probs) - mean(guide) * mean(probs)) / (
        mean(guide**2) - np.square(mean(guide)) + 2e-3
    )
    return np.asarray(mean(slope) * guide + mean(mean(probs) - slope * mean(guide)), np.float32)


def _drawn_surfaces(photograph: Photograph) -> NDArray[np.uint8]:
    """255 where no polygon says."""
    drawn = np.full(photograph.pixels.shape[:2], 255, np.uint8)
    for category, surface in POLYGON_SURFACES.items():
        drawn[photograph.mask_of(*photograph.polygons.get(category, []))] = surface
    return drawn


def _panorama_views(data: Path) -> Iterator[Photograph]:
    """Pinhole views, and stretches of the panorama itself, as a panoramic camera crops them."""
    headings = pd.read_csv(data / "panoramas" / "positions.csv", index_col="path")["heading"]
    size = (SHORT_SIDE_PX * 3 // 2, SHORT_SIDE_PX)
    for path in sorted(data.glob("panoramas/*.jpg")):
        pixels = load_rgb(path)
        camera = Camera("equirectangular", size_of(pixels), heading_deg=headings.get(path.name, 0))
        for heading in range(0, 360, 36):
            view = Camera.pinhole(size, 100, heading, 4)
            if heading % 108 == 72:
                crop = (0.3, 0.16, 0.4, 0.533)
                view = Camera("equirectangular", size, crop=crop, heading_deg=heading)
            yield Photograph(f"panoramas/{path.name}@{heading}", render(pixels, camera, view))


def _facades(data: Path) -> Iterator[Photograph]:
    for table in sorted(data.glob("facades/*/_annotations.coco.json")):
        coco = json.loads(table.read_text())
        categories = {category["id"]: category["name"] for category in coco["categories"]}
        outlines: dict[int, list[tuple[int, list[float]]]] = defaultdict(list)
        for drawn in coco["annotations"]:
            outlines[drawn["image_id"]] += [
                (drawn["category_id"], p) for p in drawn["segmentation"]
            ]
        for image in coco["images"]:
            path = table.with_name(image["file_name"])
            pixels, polygons = _scaled(load_rgb(path)), defaultdict(list)
            for category, points in outlines[image["id"]]:
                corners = np.reshape(points, (-1, 2)) * len(pixels) / image["height"]
                polygons[categories[category]].append(corners.round().astype(np.int32))
            if pixels.mean() > MIN_BRIGHTNESS:
                yield Photograph(str(path.relative_to(data)), pixels, dict(polygons))


def _scaled(pixels: Rgb) -> Rgb:
    width, height = size_of(pixels)
    scale = SHORT_SIDE_PX / min(width, height)
    return resize(pixels, (round(width * scale), round(height * scale)))


def _read_seeds() -> dict[str, list[tuple[float, float, Surface]]]:
    seeds = defaultdict(list)
    for row in csv.DictReader(SEEDS.read_text().splitlines()):
        for point in row["points"].split():
            x, y = (int(part) / 1000 for part in point.split(":"))
            seeds[row["photo"]].append((x, y, Surface[row["surface"].upper()]))
    return seeds
