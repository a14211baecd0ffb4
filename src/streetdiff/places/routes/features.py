"""What the networks make of one frame, in a form small enough to store for every frame of a drive.

A place in a frame is a column and a row, as shares of the frame's width and height.
"""

from dataclasses import dataclass, fields
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load, load_file, save
from scipy import ndimage
from scipy.special import expit, log_softmax

from streetdiff.detect import kinds, networks
from streetdiff.detect.default.crops import SHARPNESS
from streetdiff.detect.default.evidence import GROUPS
from streetdiff.detect.default.features import WHOLE_WEIGHT
from streetdiff.detect.default.head import Head
from streetdiff.detect.default.temporary import TEMPORARY, smoothed, temporary_maps
from streetdiff.detect.default.things import Things, areas, coverage, distinct
from streetdiff.detect.detection import Surface
from streetdiff.detect.kinds import LABELS, LASTING_KINDS
from streetdiff.detect.masks import PATCHES, on_grid
from streetdiff.detect.settings import DetectorSettings
from streetdiff.drives.passes import Frame
from streetdiff.engine.stage import Stage, content_key, file_digest
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.keypoints import find_keypoints
from streetdiff.imagery.pixels import Floats, Mask
from streetdiff.models.hub import checkpoint
from streetdiff.models.runtime import Runtime, beside_networks

VERSION = 3
PROJECTION = Path(__file__).with_name("projection.safetensors")
"""For each of DINOv2's depths, the directions in which its features vary most in streets."""

BAND_DEG = 30
"""A panorama is looked at this far above and below its horizon."""
SUSPECTS, BOXES = 40, 120
"""How many of a frame's boxes are followed, and how many are kept for another pass to look at."""
KEYPOINTS, KEYPOINT_PX = 600, 512
"""The most that are kept of a flat frame, and the longer side at which they are sought."""
PANORAMA_SCALE = 3
"""A panorama gets this many times a flat frame's patches, keypoints, pixels and boxes."""
REGION_FROM = {"works": -0.5, "barrier": -1.5, "crane": -2.0, "advert": 0.0, "heap": 0.0}
LEAST_RISE = 0.5
"""In log-odds: where a region of each map ends, and how far its peak is above that. Chosen by eye
on London's `works` route."""
RULED_OUT = -100.0
"""The logit of a kind that a box cannot hold."""

_EVERYWHERE = [LABELS.index(kind) for kind in ("building", "door or window", "tree")]


@dataclass(frozen=True)
class Features:
    patches: Floats
    """Rows × columns × width: DINOv2's features, of unit length. The deepest are last."""
    surfaces: Floats
    """Rows × columns × Surface, as probabilities. What is masked out counts as a mover."""
    traffic: Floats
    """Rows × columns: the probability of being in the box of a person or vehicle."""
    colours: Floats
    """Rows × columns × CIELAB."""
    temporary: Floats
    """Rows × columns × TEMPORARY: the log-odds of showing works, a barrier and so on."""
    band: Floats
    """The top and bottom of what the patches cover."""
    boxes: Floats
    """Of the regions of `temporary`; then OWL-ViT's, the likeliest first."""
    groups: Floats
    """Of each of those regions: its number in TEMPORARY."""
    logits: Floats
    """Boxes × LABELS."""
    vectors: Floats
    keypoints: Floats
    """SIFT's places."""
    descriptors: Floats

    @property
    def shape(self) -> tuple[int, int]:
        return self.patches.shape[0], self.patches.shape[1]

    @cached_property
    def flat(self) -> Floats:
        """Patches × width."""
        return self.patches.reshape(-1, self.patches.shape[2])

    @cached_property
    def places(self) -> Floats:
        """Of each patch's centre."""
        return self.from_grid(np.indices(self.shape, np.float32)[::-1].reshape(2, -1).T)

    def surface(self, *kinds: Surface) -> Floats:
        """For each patch, the probability that it shows one of them."""
        return np.asarray(self.surfaces[..., list(kinds)].sum(axis=-1).ravel())

    def to_grid(self, places: NDArray[Any]) -> Floats:
        """Columns and rows of patches, whose centres lie on whole numbers."""
        top, bottom = self.band
        return np.asarray((places - (0, top)) / (1, bottom - top) * self.shape[::-1] - 0.5, "f")

    def from_grid(self, cells: NDArray[Any]) -> Floats:
        top, bottom = self.band
        return np.asarray((cells + 0.5) / self.shape[::-1] * (1, bottom - top) + (0, top), "f")

    def patch_at(self, places: NDArray[Any]) -> NDArray[np.intp]:
        """The nearest."""
        column, row = np.moveaxis(self.to_grid(places).clip(-1, 1e4).round().astype(int), -1, 0)
        return np.asarray(np.ravel_multi_index((row, column), self.shape, mode="clip"))

    def covers(self, boxes: NDArray[Any]) -> Floats:
        """Boxes × patches: the share of each patch that lies in each box."""
        in_band = (self.to_grid(boxes.reshape(-1, 2)) + 0.5) / self.shape[::-1]
        return coverage(in_band.reshape(-1, 4).astype("f"), self.shape).reshape(-1, len(self.flat))

    @classmethod
    def blank(cls) -> Self:
        """Of a frame that shows nothing."""
        grid, hidden = (
            np.ones((4, 4, 1), np.float32),
            np.eye(len(Surface), dtype="f")[Surface.MOVER],
        )
        boxes, logits, vectors, keypoints, descriptors = (
            np.empty((0, width), np.float32) for width in (4, len(LABELS), 512, 2, 128)
        )
        patches, band = np.zeros((4, 4, _projection()[1].size), "f"), np.array([0, 1], "f")
        maps = grid * hidden, grid[..., 0], grid.repeat(3, 2), grid.repeat(len(TEMPORARY), 2)
        return cls(
            patches, *maps, band, boxes, boxes[:, 0], logits, vectors, keypoints, descriptors
        )

    def packed(self) -> bytes:
        """Unit vectors keep a byte for each number, and all else two."""
        arrays = {one.name: getattr(self, one.name) for one in fields(self)}
        return save(
            {
                name: as_bytes(array) if name in _UNIT else np.ascontiguousarray(array, np.float16)
                for name, array in arrays.items()
            }
        )

    @classmethod
    def unpacked(cls, packed: bytes) -> Self:
        arrays = {name: array.astype(np.float32) for name, array in load(packed).items()}
        return cls(**arrays | {name: unit(arrays[name]) for name in _UNIT})


_UNIT = ("patches", "vectors", "descriptors")


def unit(vectors: NDArray[Any]) -> NDArray[Any]:
    """Along the last axis."""
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    return np.asarray(vectors / (lengths[..., None] + 1e-12))


def as_bytes(vectors: NDArray[Any]) -> NDArray[np.int8]:
    """Their directions."""
    largest = np.abs(vectors).max(axis=-1, keepdims=True) + 1e-9
    return np.ascontiguousarray((127 * vectors / largest).round(), np.int8)


class Describe(Stage[Frame, bytes]):
    """A frame's packed Features."""

    title = "Looking at frames"
    value_type = bytes
    device: str

    def __init__(self, settings: DetectorSettings, ignore: Mask | None) -> None:
        self.device, self._settings, self._ignore = settings.device, settings, ignore

    @cached_property
    def _fingerprint(self) -> str:
        settings = self._settings
        models = [
            checkpoint(one).revision for one in (settings.features, settings.movers, kinds.MODEL)
        ]
        weights = [file_digest(path) for path in (settings.head, PROJECTION, kinds.VECTORS)]
        return content_key(VERSION, models, weights, self._ignore)

    def key(self, item: Frame) -> str:
        return content_key(
            "frame features", self._fingerprint, item.picture.digest, band_of(item.camera)
        )

    def __call__(self, item: Frame) -> bytes:
        with beside_networks():
            return describe(item, self._ignore, self._settings).packed()


def scale_of(camera: Camera) -> int:
    return PANORAMA_SCALE if camera.is_panorama else 1


def band_of(camera: Camera) -> tuple[float, float]:
    if not camera.is_panorama:
        return 0.0, 1.0
    _, top, _, down = camera.crop
    first, last = ((0.5 + way * BAND_DEG / 180 - top) / down for way in (-1, 1))
    return max(first, 0.0), min(last, 1.0)


def describe(frame: Frame, ignore: Mask | None, settings: DetectorSettings) -> Features:
    """May raise ItemError."""
    (top, bottom), scale = band_of(frame.camera), scale_of(frame.camera)

    def in_band(image: NDArray[Any]) -> NDArray[Any]:
        return image[int(top * len(image)) : int(np.ceil(bottom * len(image)))]

    def in_frame(places: NDArray[Any]) -> Floats:
        return np.asarray(places * (1, bottom - top) + (0, top), np.float32)

    pixels = in_band(frame.picture.load())
    runtime = Runtime.choose(settings.device)
    grid = on_grid(pixels, scale * PATCHES)
    at_depths = networks.features(settings.features, runtime).at_depths(grid)
    surfaces = _head(settings.head).surface_logits(at_depths).softmax(0).permute(1, 2, 0).numpy()
    things = Things.of(networks.thing_finder(settings.movers, runtime).boxes(pixels))
    shape = at_depths.shape[0], at_depths.shape[1]
    masked: NDArray[Any] = np.zeros(shape, np.float32)
    if ignore is not None:
        masked = cv2.resize(in_band(ignore).astype("f"), shape[::-1], interpolation=cv2.INTER_AREA)
    surfaces[masked > 0.5] = np.eye(len(Surface))[Surface.MOVER]
    traffic = np.maximum(things.traffic(shape), masked)
    # A drive comes near to each thing in some frame, so a flat one needs no tiles.
    siglip = networks.image_embedder(kinds.MODEL, settings.device)
    meanings = siglip.patches(pixels, shape)
    if frame.camera.is_panorama:
        meanings = siglip.tiled_patches(pixels, shape) + WHOLE_WEIGHT * meanings
    smooth = smoothed(meanings, at_depths[:, :, -1])
    maps = temporary_maps(smooth, surfaces[..., Surface.GROUND] + traffic)
    groups, sites = _sites(maps, masked < 0.5)
    site_logits = _site_logits(
        groups, coverage(sites, shape) * expit(maps[groups]), meanings.numpy()
    )
    # A site's vector only names its group, so that it is the twin of no other sort of box.
    site_vectors = np.eye(len(TEMPORARY), things.vectors.shape[1], dtype="f")[groups]
    kept = _likeliest(things, masked)[: scale * BOXES]
    small = cv2.resize(pixels, shape[::-1], interpolation=cv2.INTER_AREA)
    found = find_keypoints(
        pixels, most=scale * KEYPOINTS, longest_side=scale * KEYPOINT_PX, within=masked < 0.5
    )
    return Features(
        patches=_projected(at_depths),
        surfaces=surfaces,
        traffic=traffic,
        colours=cv2.cvtColor(small.astype("f") / 255, cv2.COLOR_RGB2Lab).astype(np.float32),
        temporary=maps.transpose(1, 2, 0),
        band=np.array([top, bottom], np.float32),
        boxes=in_frame(np.vstack([sites, things.boxes[kept]]).reshape(-1, 2)).reshape(-1, 4),
        groups=groups.astype("f"),
        logits=np.vstack([site_logits, things.logits[kept] + things.level / 2]),
        vectors=np.vstack([site_vectors, things.vectors[kept]]),
        keypoints=in_frame((found.positions + 0.5) / found.size),
        descriptors=found.descriptors,
    )


def _projected(at_depths: torch.Tensor) -> Floats:
    directions, centre = _projection()
    by_depth = unit(torch.einsum("rcdw,dwk->rcdk", at_depths, directions).numpy() - centre)
    return unit(by_depth.reshape(*by_depth.shape[:2], -1))


def _sites(maps: Floats, shown: Mask) -> tuple[NDArray[np.intp], Floats]:
    """The group and the box of each region of the temporary maps."""
    found = []
    for number, (group, layer) in enumerate(zip(TEMPORARY, maps, strict=True)):
        regions, _ = ndimage.label(shown & (layer > REGION_FROM[group]), np.ones((3, 3)))
        found += [
            (number, columns.start, rows.start, columns.stop, rows.stop)
            for rows, columns in ndimage.find_objects(regions)
            if layer[rows, columns].max() > REGION_FROM[group] + LEAST_RISE
        ]
    table = np.array(found, int).reshape(-1, 5)
    return table[:, 0], (table[:, 1:] / (shown.shape[::-1] * 2)).astype(np.float32)


def _site_logits(groups: NDArray[np.intp], weights: Floats, meanings: Floats) -> Floats:
    """SigLIP's patches under each site's `weights` choose among the kinds of its group."""
    vectors = unit(np.tensordot(weights, meanings))
    logits = SHARPNESS * kinds.by_label(vectors @ kinds.description_vectors("siglip").T)
    possible = np.array([np.isin(LABELS, GROUPS[group]) for group in TEMPORARY])
    return np.asarray(log_softmax(np.where(possible[groups], logits, RULED_OUT), axis=1))


@cache
def _head(path: Path) -> Head:
    return Head.load(path)


@cache
def _projection() -> tuple[torch.Tensor, Floats]:
    stored = load_file(PROJECTION)
    return torch.tensor(stored["directions"]).float(), stored["centre"]


def _likeliest(things: Things, masked: Floats) -> list[int]:
    """The distinct boxes that may hold lasting things. Windows would crowd out all else."""
    logits = things.logits[:, : len(LASTING_KINDS)].copy()
    logits[:, _EVERYWHERE] -= 1
    covers = coverage(things.boxes, (masked.shape[0], masked.shape[1]))
    patches = covers.sum(axis=(1, 2))
    fit = (
        (patches > 0.5)
        & (areas(things.boxes) < 0.6)
        & ((covers * masked).sum(axis=(1, 2)) < patches / 2)
    )
    return [n for n in distinct(things.boxes, np.where(fit, logits.max(axis=1), -20)) if fit[n]]
