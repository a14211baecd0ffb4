"""A photograph at one level of one family, as a picture that is drawn only when it is needed."""

import threading
from dataclasses import dataclass, replace
from functools import lru_cache

from streetdiff.engine.keys import content_key
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.perturbations.families import FAMILIES, Level
from streetdiff.imagery.perturbations.scene import Regions, Scene
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Rgb

METHOD_VERSION = 1
"""Raise this with any change that alters a perturbed pixel, so that stored replies go stale."""

ASSUMED_HFOV_DEG = 70.0
"""For a photograph whose lens is unknown: a phone's main camera, across the longer side."""

# A level holds several copies of its photograph as floats, and a served model has many threads.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Base:
    """A photograph to perturb."""

    picture: Picture
    camera: Camera
    regions: Regions | None = None
    seed: int = 0

    @property
    def lens(self) -> Camera:
        """The camera without its pose, which plays no part."""
        return replace(self.camera, heading_deg=0.0, pitch_deg=0.0, roll_deg=0.0)

    @property
    def lens_is_assumed(self) -> bool:
        return self.camera == assumed_camera(self.camera.size)

    def obstacle(self, level: Level) -> str | None:
        """Why `level` cannot apply, if it cannot."""
        family = FAMILIES[level.family]
        if family.needs_regions and self.regions is None:
            return "it needs masks of the sky, ground and plants"
        if level.family == "foliage" and self.regions and not self.regions.has_plants:
            return "the source shows no plants"
        return family.obstacle(self.lens, level.value)


@dataclass(frozen=True)
class Perturbed:
    base: Base
    level: Level

    @property
    def name(self) -> str:
        return f"{self.base.picture.name} ({self.level})"

    @property
    def digest(self) -> str:
        base = self.base
        regions = base.regions if FAMILIES[self.level.family].needs_regions else None
        masks = regions and regions.png.hex()
        source = base.picture.digest, base.lens, masks
        return content_key("perturbed", METHOD_VERSION, source, self.level, base.seed)

    def load(self) -> Rgb:
        with _ONE_AT_A_TIME:
            scene = _scene(self.base, self.base.picture.digest)
            return FAMILIES[self.level.family].apply(scene, self.level.value)


def assumed_camera(size: tuple[int, int]) -> Camera:
    focal = Camera.pinhole((1, 1), ASSUMED_HFOV_DEG, 0).focal
    return Camera("perspective", size, focal)


@lru_cache(maxsize=2)
def _scene(base: Base, digest: str) -> Scene:
    """Levels arrive photograph by photograph. The digest tells a file from its replacement."""
    return Scene(base.picture.load(), base.lens, base.regions, base.seed)
