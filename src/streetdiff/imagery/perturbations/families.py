"""The sixteen families, and the 57 levels at which the reliability paper applies them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from streetdiff.errors import InputError
from streetdiff.imagery.cameras import Camera
from streetdiff.imagery.perturbations import geometry, glass, tone, weather
from streetdiff.imagery.perturbations.scene import Scene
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
    "scattering": Family(weather.scattering, (0.5, 1, 2), "β", needs_regions=True),
    "motion_blur": Family(glass.motion_blur, (5, 11, 21), "px"),
    "defocus": Family(glass.defocus, (2, 4, 8), "px"),
    "yaw": Family(geometry.yaw, (5, 10, 20), "degrees", obstacle=geometry.why_no_yaw),
    "lens_contamination": Family(glass.contamination, (0.3, 0.6, 1)),
    "rain": Family(weather.rain, (0.3, 0.6, 1), needs_regions=True),
    "glare": Family(glass.glare, (0.15, 0.35, 0.6)),
    "reflection": Family(glass.reflection, (0.2, 0.4, 0.7)),
    "foliage": Family(weather.foliage, (0.33, 0.66, 1), needs_regions=True),
    "field_of_view": Family(
        geometry.field_of_view, (45, 60, 75), "degrees", None, obstacle=geometry.why_no_field
    ),
    "resolution": Family(
        geometry.resolution,
        (0.5, 1, 2.1, 5.1, 8.3, 12),
        "megapixels",
        None,
        obstacle=geometry.why_no_resolution,
    ),
    "jpeg": Family(tone.jpeg, (25, 40, 60, 80, 95), "quality", None),
    "exposure": Family(tone.exposure, (-1.5, -0.75, 0.75, 1.5), "EV"),
    "white_balance": Family(tone.white_balance, (4000, 5000, 8000, 10000), "K", tone.DAYLIGHT_K),
    "contrast": Family(tone.contrast, (0.6, 0.8, 1.25, 1.6), "factor", 1),
    "saturation": Family(tone.saturation, (0.4, 0.7, 1.3, 1.8), "factor", 1),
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
