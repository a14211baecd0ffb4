"""Photographs made ready to be perturbed: opened, given a lens, and masked."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import pandas as pd

from streetdiff.detect.settings import DetectorSettings
from streetdiff.detect.surfaces import Surface
from streetdiff.engine import running
from streetdiff.engine.keys import content_key
from streetdiff.engine.stage import Stage
from streetdiff.engine.store import Store
from streetdiff.experiments.tally import Tally
from streetdiff.imagery.calibration import camera_of
from streetdiff.imagery.loading import verify
from streetdiff.imagery.metadata import read_metadata
from streetdiff.imagery.perturbations.families import Level
from streetdiff.imagery.perturbations.geometry import view_ahead
from streetdiff.imagery.perturbations.perturbed import Base, Perturbed, assumed_camera
from streetdiff.imagery.perturbations.scene import Regions
from streetdiff.imagery.pictures import PhotoFile, Picture
from streetdiff.imagery.pixels import size_of
from streetdiff.imagery.rendering import VirtualView, share_outside

PANORAMA_VIEW_DEG = 90.0
"""As wide as the frames that a study scores."""


class FindRegions(Stage[Picture, Regions]):
    title = "Finding sky, ground and plants"
    value_type = Regions

    def __init__(self, settings: DetectorSettings) -> None:
        self.settings = settings
        self.device = settings.device

    @cached_property
    def _fingerprint(self) -> dict[str, Any]:
        return self.settings.fingerprint()

    def key(self, item: Picture) -> str:
        return content_key("regions", self._fingerprint, item.digest)

    def __call__(self, item: Picture) -> Regions:
        from streetdiff.detect.detector import detector_for  # A rerun never loads torch.

        surfaces = detector_for(self.settings).surfaces(item)
        sky, ground, plants = (surfaces == s for s in (Surface.SKY, Surface.GROUND, Surface.PLANT))
        return Regions.of(sky=sky, ground=ground, plants=plants)


def open_base(picture: Picture, stated: Mapping[str, Any], seed: int = 0) -> Base:
    """The picture with its camera, or with the assumed one. May raise ItemError."""
    if isinstance(picture, PhotoFile):
        verify(picture.path)
        size = read_metadata(picture.path).size
    else:
        size = size_of(picture.load())
    return Base(picture, camera_of(picture, stated) or assumed_camera(size), seed=seed)


def flat(base: Base) -> Base | str:
    """A flat photograph as it is, and a panorama as the view ahead, as a study would show it."""
    if not base.camera.is_panorama:
        return base
    view = view_ahead(base.camera, PANORAMA_VIEW_DEG)
    if share_outside(base.camera, view):
        return "a panorama too narrow for a whole view"
    return replace(base, picture=VirtualView(base.picture, base.camera, view), camera=view)


def with_regions(bases: Sequence[Base], device: str, store: Store, tally: Tally) -> list[Base]:
    stage = FindRegions(DetectorSettings(device=device))
    outcomes = running.run(stage, [base.picture for base in bases], store)
    found = {done.item.digest: done.value for done in tally.kept(outcomes)}
    return [replace(base, regions=found.get(base.picture.digest)) for base in bases]


def perturbations(
    bases: Iterable[Base], levels: Sequence[Level]
) -> tuple[list[Perturbed], pd.DataFrame]:
    """Each photograph at each level that can apply, and a table of those that cannot."""
    pictures, skipped = [], []
    for base in bases:
        for level in levels:
            if reason := base.obstacle(level):
                skipped.append((base.picture.name, level.family, level.value, reason))
            else:
                pictures.append(Perturbed(base, level))
    return pictures, pd.DataFrame(skipped, columns=["photograph", "family", "level", "reason"])
