"""`perturb`: one photograph at each of the paper's 57 levels."""

import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

import pandas as pd

from streetdiff.audits.sample import FindRegions, open_base, perturbations
from streetdiff.detect.settings import DetectorSettings
from streetdiff.engine.paths import without_folders
from streetdiff.engine.progress import track
from streetdiff.engine.running import run_one
from streetdiff.engine.store import Store
from streetdiff.engine.writer import Writer
from streetdiff.errors import InputError, ItemError
from streetdiff.imagery.effects import Regions
from streetdiff.imagery.perturbations import (
    FAMILIES,
    Base,
    Level,
    Perturbed,
    levels_of,
    need_lens,
    need_regions,
)
from streetdiff.imagery.pictures import ImageLike, as_picture
from streetdiff.options import WEIGH, command
from streetdiff.panel.tables import write_table
from streetdiff.publishing.audits.parts import assumed_lens
from streetdiff.publishing.page import Card, Gallery, Note, Page, Photo, Section, write_page
from streetdiff.results import Result
from streetdiff.runs.blurring import Blur
from streetdiff.runs.folder import REPORT, OutputFolder, output_folder
from streetdiff.runs.overlays import quick_png
from streetdiff.wording import count, spaced

_LEVELS = "levels.csv"
_THUMBNAIL_SIDE = 400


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
    with ExitStack() as stack:
        folder = None
        if out is not None:
            writes = [REPORT, _LEVELS, *map(_file, levels)]
            claim = output_folder(
                out, "perturb", overwrite=overwrite, writes=writes, blur=Blur(blur, device=device)
            )
            folder = stack.enter_context(claim)
            _check_source(folder, base, levels)
        if regions is None and need_regions(levels):
            store = folder.results if folder else stack.enter_context(Store())
            device = folder.device(device) if folder else device
            regions = run_one(FindRegions(DetectorSettings(device=device)), base.picture, store)
        base = replace(base, regions=regions)
        pictures, skipped = perturbations([base], levels)
        rows = pd.DataFrame(
            (one.family, one.value, FAMILIES[one.family].unit, _file(one), base.obstacle(one))
            for one in levels
        ).set_axis(["family", "level", "unit", "path", "reason"], axis=1)
        rows["path"] = rows["path"].where(rows["reason"].isna())
        name = without_folders(base.picture.name)
        finding = f"{name} at {len(pictures)} of {count(len(levels), 'level')}."
        notes = [
            f"Skipped {spaced(one.family)} {one.level:g}: {one.reason}."
            for one in skipped.itertuples()
        ]
        if base.lens_is_assumed and need_lens(levels):
            notes.append(f"{assumed_lens('the photograph')} Pass --source-fov to say otherwise.")
        if folder:
            sections = _write_levels(folder.files, base, pictures)
            lead = [Note(note, "neutral") for note in notes]
            write_page(folder.files, Page("Perturbations", finding, sections, lead))
            write_table(folder.files, folder.path / _LEVELS, rows)
            folder.describe(camera=base.camera, seed=seed, levels=levels)
            notes.append(f"Report: {folder.path / REPORT}")
    return PerturbResult(
        headline="\n".join([finding, *notes]),
        summary={
            "levels": len(pictures),
            "skipped": skipped.drop(columns="photograph").to_dict("records"),
            "hfov_deg": base.camera.hfov_deg,
            "lens_assumed": base.lens_is_assumed,
        },
        pictures={(one.level.family, one.level.value): one for one in pictures},
        levels=rows,
    )


def _file(level: Level) -> str:
    return f"{level.family}/{level.value:g}.png"


def _check_source(folder: OutputFolder, base: Base, levels: Iterable[Level]) -> None:
    """Refuse to write over the photograph itself, or to drop an earlier run's levels."""
    name = base.picture.name
    if Path(name).resolve() in {(folder.path / _file(level)).resolve() for level in levels_of()}:
        raise InputError(f"{name} would be overwritten. Choose another --out.")
    source = f"{without_folders(name)} ({base.picture.digest[:8]})"
    folder.covers([source, *map(_file, levels)])


def _write_levels(files: Writer, base: Base, pictures: list[Perturbed]) -> list[Section]:
    """Replace the folder's images, and return a contact sheet of them."""
    source = Photo.of(base.picture, longest_side=_THUMBNAIL_SIDE)
    sections = [Section("source", [Gallery([Card("as given", [source])])])]
    drawn = track(pictures, "Perturbing", len(pictures))
    for family, own in groupby(drawn, lambda picture: picture.level.family):
        cards = []
        for picture in own:
            files.write(files.root / _file(picture.level), quick_png(picture.load()))
            title = f"{picture.level.value:g} ({FAMILIES[family].unit})"
            cards.append(Card(title, [Photo.of(picture, longest_side=_THUMBNAIL_SIDE)]))
        sections.append(Section(spaced(family), [Gallery(cards)]))
    drawn_now = {picture.level for picture in pictures}
    files.remove(*(files.root / _file(level) for level in levels_of() if level not in drawn_now))
    return sections
