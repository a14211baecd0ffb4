"""Sixteen ways in which a photograph can differ while its street does not.

`FAMILIES` lists them, with the 57 levels at which the reliability paper applies them. `Perturbed`
is a picture at one level.
"""

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from streetdiff.engine.stage import content_key
from streetdiff.errors import InputError
from streetdiff.imagery import effects
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.effects import Regions, Scene
from streetdiff.imagery.pictures import Picture
from streetdiff.imagery.pixels import Rgb


@dataclass(frozen=True)
class Family:
    apply: Callable[[Scene, float], Rgb]
    values: tuple[float, ...]
    unit: str = "strength"
    neutral: float | None = 0
    """The value that changes nothing. None where that is the source's own, and less is stronger."""
    needs_regions: bool = False
    obstacle: Callable[[Camera, float], str | None] = lambda camera, value: None
    """Why a value cannot apply to a photograph, if it cannot."""

    @property
    def strongest(self) -> tuple[float, ...]:
        """The far end of each side of neutral."""
        if self.neutral is None:
            return self.values[:1]
        return self.values[:1] * (self.values[0] < self.neutral) + self.values[-1:]


FAMILIES: Mapping[str, Family] = {
    "scattering": Family(effects.scattering, (0.5, 1, 2), "β", needs_regions=True),
    "motion_blur": Family(effects.motion_blur, (5, 11, 21), "px"),
    "defocus": Family(effects.defocus, (2, 4, 8), "px"),
    "yaw": Family(effects.yaw, (5, 10, 20), "degrees", obstacle=effects.why_no_yaw),
    "lens_contamination": Family(effects.contamination, (0.3, 0.6, 1)),
    "rain": Family(effects.rain, (0.3, 0.6, 1), needs_regions=True),
    "glare": Family(effects.glare, (0.15, 0.35, 0.6)),
    "reflection": Family(effects.reflection, (0.2, 0.4, 0.7)),
    "foliage": Family(effects.foliage, (0.33, 0.66, 1), needs_regions=True),
    "field_of_view": Family(
        effects.field_of_view, (45, 60, 75), "degrees", None, obstacle=effects.why_no_field
    ),
    "resolution": Family(
        effects.resolution,
        (0.5, 1, 2.1, 5.1, 8.3, 12),
        "megapixels",
        None,
        obstacle=effects.why_no_resolution,
    ),
    "jpeg": Family(effects.jpeg, (25, 40, 60, 80, 95), "quality", None),
    "exposure": Family(effects.exposure, (-1.5, -0.75, 0.75, 1.5), "EV"),
    "white_balance": Family(
        effects.white_balance, (4000, 5000, 8000, 10000), "K", effects.DAYLIGHT_K
    ),
    "contrast": Family(effects.contrast, (0.6, 0.8, 1.25, 1.6), "factor", 1),
    "saturation": Family(effects.saturation, (0.4, 0.7, 1.3, 1.8), "factor", 1),
}


@dataclass(frozen=True)
class Level:
    family: str
    value: float

    def __str__(self) -> str:
        return f"{self.family} {self.value:g}"


def levels_of(
    families: str | Iterable[str] | None = None, *, strongest: bool = False
) -> list[Level]:
    """The levels of the families named, or of all. One string may name several, with commas."""
    given = [families] if isinstance(families, str) else list(families or ())
    names = {"_".join(name.lower().split()) for text in given for name in text.split(",")}
    names = {name.replace("-", "_") for name in names if name}
    if unknown := sorted(names - FAMILIES.keys()):
        raise InputError(f"--families: {unknown[0]} is not one of {', '.join(FAMILIES)}.")
    return [
        Level(name, float(value))
        for name, family in FAMILIES.items()
        if name in names or not names
        for value in (family.strongest if strongest else family.values)
    ]


def need_lens(levels: Iterable[Level]) -> bool:
    return any(FAMILIES[level.family].unit == "degrees" for level in levels)


def need_regions(levels: Iterable[Level]) -> bool:
    return any(FAMILIES[level.family].needs_regions for level in levels)


# A photograph at one level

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
