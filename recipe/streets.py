"""The training photographs, each with a map of its surfaces, and objects cut out of them."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from streetdiff.detect.detection import Surface
from streetdiff.detect.masks import PATCHES, on_grid
from streetdiff.engine.progress import track
from streetdiff.imagery.pictures import load_rgb
from streetdiff.imagery.pixels import Floats, Mask, Rgb, shrink_to, size_of
from streetdiff.models.dinov2 import Dinov2
from streetdiff.models.sam2 import Sam2

SEEDS = Path(__file__).with_name("seeds.csv")
"""Model-labelled points, as x:y in thousandths of the photograph. They list the photographs too."""


@dataclass(frozen=True)
class Street:
    pixels: Rgb
    surfaces: NDArray[np.uint8]
    """A Surface for each pixel."""

    @property
    def is_panorama(self) -> bool:
        width, height = size_of(self.pixels)
        return width == 2 * height

    @property
    def horizon_row(self) -> int:
        """The first row in which ground is common."""
        rows = np.flatnonzero((self.surfaces == Surface.GROUND).mean(axis=1) > 0.15)
        return int(rows[0]) if len(rows) else len(self.surfaces) * 2 // 3

    def remap(self, x: Floats, y: Floats) -> "Street":
        edge = cv2.BORDER_REFLECT
        return Street(
            np.asarray(cv2.remap(self.pixels, x, y, cv2.INTER_LINEAR, borderMode=edge), np.uint8),
            np.asarray(
                cv2.remap(self.surfaces, x, y, cv2.INTER_NEAREST, borderMode=edge), np.uint8
            ),
        )


@dataclass(frozen=True)
class Cutout:
    pixels: Rgb
    mask: Mask
    surface: Surface


def load_streets(folder: Path, features: Dinov2) -> dict[str, Street]:
    """Spread the seed points over every pixel, with a linear probe on the patch features."""
    seeds = _read_seeds()
    photographs, grids, samples, labels = {}, {}, [], []
    for name in track(seeds, "Mapping surfaces", len(seeds)):
        photograph = load_rgb(folder / name)
        panorama = photograph.shape[1] == 2 * photograph.shape[0]
        photographs[name] = shrink_to(photograph, 3072 if panorama else 1024)
        grids[name] = grid = features.patches(on_grid(photograph, PATCHES * (3 if panorama else 1)))
        for x, y, surface in seeds[name]:
            samples.append(grid[int(y * grid.shape[0]), int(x * grid.shape[1])])
            labels.append(surface)
    probe = LogisticRegression(C=0.01, max_iter=500).fit(samples, labels)

    def surfaces(name: str) -> NDArray[np.uint8]:
        grid = grids[name]
        odds = probe.predict_proba(grid.reshape(-1, grid.shape[2])).reshape(*grid.shape[:2], -1)
        # DINOv2 parks global information in scattered patches of sky and road; blur outvotes them.
        odds = cv2.GaussianBlur(odds.astype(np.float32), (3, 3), 0.7)
        return np.asarray(cv2.resize(odds, size_of(photographs[name])).argmax(axis=2), np.uint8)

    return {name: Street(photographs[name], surfaces(name)) for name in seeds}


def cut_out(street: Street, sam: Sam2, rng: np.random.Generator) -> Iterator[Cutout]:
    """Compact, cleanly outlined things of one surface each."""
    segmenter = sam.look_at(street.pixels)
    for surface, prompts in {Surface.BUILT: 14, Surface.MOVER: 3, Surface.PLANT: 2}.items():
        inside = np.argwhere(street.surfaces == surface)[:, ::-1]
        if len(inside) < 0.01 * street.surfaces.size:
            continue
        for readings in segmenter.at_points(rng.choice(inside, prompts).astype(np.float32)):
            mask = max(readings, key=lambda segment: segment.quality).mask
            left, top, width, height = cv2.boundingRect(mask.astype(np.uint8))
            box = np.s_[top : top + height, left : left + width]
            compact = mask.sum() > max(900, 0.4 * width * height) and 0.25 < width / height < 4
            if compact and (street.surfaces[mask] == surface).mean() > 0.8:
                yield Cutout(street.pixels[box], mask[box], surface)


def _read_seeds() -> dict[str, list[tuple[float, float, Surface]]]:
    seeds = defaultdict(list)
    for row in csv.DictReader(SEEDS.read_text().splitlines()):
        for point in row["points"].split():
            x, y = (int(part) / 1000 for part in point.split(":"))
            seeds[row["photo"]].append((x, y, Surface[row["surface"].upper()]))
    return seeds
