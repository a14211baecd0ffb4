"""`perturb`: one photograph at each of the paper's 57 levels."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from streetdiff.audits.sample import FindRegions, open_base, perturbations
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.paths import without_folders
from streetdiff.engine.running import run_one
from streetdiff.engine.store import Store
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.effects import Regions
from streetdiff.imagery.perturbations import (
    Base,
    Level,
    Perturbed,
    levels_of,
    need_regions,
)
from streetdiff.imagery.pictures import ImageLike, as_picture
from streetdiff.options import WEIGH, command
from streetdiff.publishing.audits import (
    LEVELS,
    LevelsRecord,
    draw_levels,
    level_file,
    levels_in_words,
    levels_table,
)
from streetdiff.publishing.overlays import quick_png
from streetdiff.results import Result
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import REPORT, OutputFolder, output_folder


@dataclass(frozen=True, kw_only=True)
class PerturbResult(Result):
    pictures: Mapping[tuple[str, float], Perturbed]
    """By family and level. `load()` draws one, as an array of RGB."""
    levels: pd.DataFrame
    """A row per level, with its `path` in the output folder or the `reason` that it was skipped."""


@command(WEIGH)
def perturb(
    image: ImageLike,
    *,
    out: str | os.PathLike[str] | None = None,
    families: str | Iterable[str] | None = None,
    source_fov_deg: float | None = None,
    regions: Regions | None = None,
    seed: int = 0,
    device: str = "auto",
    encoding: str | None = None,
    blur: bool = True,
    overwrite: bool = False,
) -> PerturbResult:
    """Write a photograph under fog, blur and 14 other degradations, at 57 levels.

    Args:
        image: A photograph or a panorama. In Python, also a PIL image or a uint8 RGB array.
        out (DIR; required): A folder in which to write each level as `FAMILY/LEVEL.png`.
        families (NAMES): Such as `scattering,exposure`. By default, all sixteen.
        source_fov_deg (--source-fov DEGREES): How wide the photograph is, if its tags do not say.
            360 is a panorama.
        regions (Python only): Your own masks of sky, ground and plants, from `Regions.of`. By
            default the detector finds them.
        seed (N): Places the dirt, drops, glare and reflection, and the patches of turning leaves.
        encoding (NAME): It has no effect, since no table is read.
        blur: Whether to blur people and number plates in the report. The levels' files are sharp.

    Returns:
        `pictures` by family and level, each drawn when it is loaded, and a table of the `levels`.

    Raises:
        InputError: The input or an option cannot be used.

    Example:
        >>> streetdiff.perturb("street.jpg").pictures["scattering", 1].load()
    """
    levels = levels_of(families)
    if source_fov_deg is not None and not 1 <= source_fov_deg <= 360:
        raise InputError(f"--source-fov {source_fov_deg:g}: give 1 to 360 degrees.")
    try:
        base = open_base(as_picture(image), {"hfov": source_fov_deg}, seed)
    except ItemError as error:
        raise InputError(str(error)) from None
    base, lacks_regions = replace(base, regions=regions), regions is None and need_regions(levels)
    if out is None:
        with Store() as store:
            return _result(_with_regions(base, device, store) if lacks_regions else base, levels)
    writes = [REPORT, LEVELS, *map(level_file, levels)]
    with output_folder(
        out, "perturb", overwrite=overwrite, writes=writes, blur=Blur(blur, device=device)
    ) as folder:
        _check_source(folder, base, levels)
        if lacks_regions:
            base = _with_regions(base, folder.device(device), folder.results)
        name, png = without_folders(base.picture.name), quick_png(base.picture.load())
        folder.describe(camera=base.camera, seed=seed, levels=levels)
        folder.keep(LevelsRecord(name, png, base.camera, base.regions, seed, tuple(levels)))
        draw_levels(folder)
    return _result(base, levels, f"Report: {folder.path / REPORT}")


def _check_source(folder: OutputFolder, base: Base, levels: Iterable[Level]) -> None:
    """Refuse to write over the photograph itself, or to drop an earlier run's levels."""
    name = base.picture.name
    if Path(name).resolve() in {
        (folder.path / level_file(level)).resolve() for level in levels_of()
    }:
        raise InputError(f"{name} would be overwritten. Choose another --out.")
    source = f"{without_folders(name)} ({base.picture.digest[:8]})"
    folder.covers([source, *map(level_file, levels)])


def _with_regions(base: Base, device: str, store: Store) -> Base:
    stage = FindRegions(DetectorSettings(device=device))
    return replace(base, regions=run_one(stage, base.picture, store))


def _result(base: Base, levels: Sequence[Level], *last_lines: str) -> PerturbResult:
    pictures, skipped = perturbations([base], levels)
    return PerturbResult(
        headline="\n".join([*levels_in_words(base, levels), *last_lines]),
        summary={
            "levels": len(pictures),
            "skipped": skipped.drop(columns="photograph").to_dict("records"),
            "hfov_deg": base.camera.hfov_deg,
            "lens_assumed": base.lens_is_assumed,
        },
        pictures={(one.level.family, one.level.value): one for one in pictures},
        levels=levels_table(base, levels),
    )
